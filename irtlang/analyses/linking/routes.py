"""Which fits are on one scale as they stand, and through which links the others reach it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from irtlang.analyses.linking.calibrations import ItemCalibration, calibration_of
from irtlang.analyses.linking.result import Link
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import components
from irtlang.results.fit import Fit

# The links to apply, the last one first: each one's number, and whether it is taken backwards.
Route = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class Routes:
    """Each fit's route to the scale of the results. A concurrent fit has none from its links'."""

    of_fits: Mapping[Fit, Route]
    of_bases: Sequence[Route | None]  # for each link


def routes(of_files: Sequence[Fit | None], links: Sequence[Link]) -> Routes:
    """Finds the routes to the first link's base, unless the cycles share a scale already."""
    fits = list(dict.fromkeys(filter(None, of_files)))
    if len(fits) < 2 and not links:
        return Routes(dict.fromkeys(fits, ()), ())
    label = _scale_labels([calibration_of(fit, "") for fit in fits], links)
    of_fits, ends = label[: len(fits)], list(zip(label[len(fits) :: 2], label[len(fits) + 1 :: 2]))
    on_one_scale = len(set(of_fits)) == 1
    reached = _routes_from(ends[0][0], ends) if ends else {}
    if on_one_scale and (of_fits[0] not in reached or (len(of_files) > 1 and all(of_files))):
        reached = _routes_from(of_fits[0], ends)
    if not reached.keys() >= set(of_fits):
        raise refusal(
            "not-linked",
            "the fits are separate calibrations, and "
            + ("the links given do not join them" if links else "so not on one scale"),
            hint="run `irtlang link BASE NEW --out DIR` and give `--link DIR`, or `anchor` one",
        )
    of_bases = [reached.get(base) if fits else None for base, _ in ends]
    return Routes({fit: reached[k] for fit, k in zip(fits, of_fits)}, of_bases)


def _scale_labels(fits: Sequence[ItemCalibration], links: Sequence[Link]) -> list[int]:
    """For each fit, and then each link's base and new fit, a number that is equal on one scale."""
    ends = list(enumerate((x.marks[role] for x in links for role in ("base", "new")), len(fits)))
    pairs = [(i, j) for (i, a), (j, b) in combinations(enumerate(fits), 2) if _on_one_scale(a, b)]
    pairs += [(i, j) for i, fit in enumerate(fits) for j, marks in ends if fit.shares_scale(marks)]
    pairs += [(i, j) for (i, a), (j, b) in combinations(ends, 2) if a == b]
    return list(components(len(fits) + len(ends), *np.array(pairs, int).reshape(-1, 2).T).tolist())


def _on_one_scale(first: ItemCalibration, second: ItemCalibration) -> bool:
    """Whether two fits share a scale. Anchors pass one on, and it outlasts every trend item."""
    inherited = first.scales == second.scales and any(s.standard for s in first.scales.values())
    return (
        inherited
        or first.shares_scale(second.fingerprint)
        or second.shares_scale(first.fingerprint)
    )


def _routes_from(start: int, ends: Sequence[tuple[int, int]]) -> dict[int, Route]:
    reached: dict[int, Route] = {start: ()}
    for _ in ends:
        for k, (base, new) in enumerate(ends):
            for known, other in ((base, new), (new, base)):
                if known in reached:
                    reached.setdefault(other, (*reached[known], (k, known == new)))
    return reached
