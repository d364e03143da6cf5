"""Which fits are on one scale as they stand, and through which links the others reach it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from irtlang.analyses.linking.calibrations import Calibrated, of_fit
from irtlang.analyses.linking.result import Link
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import components
from irtlang.results.fit import Fit

# The links to apply, the last one first: each one's number, and whether it is taken backwards.
Route = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class Routes:
    """To the scale of the results. A concurrent fit has none from its links' fits."""

    of_fits: Mapping[Fit, Route]
    of_bases: Sequence[Route | None]  # for each link


def routes(of_files: Sequence[Fit | None], links: Sequence[Link]) -> Routes:
    """Results are on the scale of the first link's base, unless the cycles share one already."""
    fits = list(dict.fromkeys(filter(None, of_files)))
    if len(fits) < 2 and not links:
        return Routes(dict.fromkeys(fits, ()), ())
    label = _scales([of_fit(fit, "") for fit in fits], links)
    own, ends = label[: len(fits)], list(zip(label[len(fits) :: 2], label[len(fits) + 1 :: 2]))
    alike = len(set(own)) == 1
    found = _reached(ends[0][0], ends) if ends else {}
    if alike and (own[0] not in found or (len(of_files) > 1 and all(of_files))):
        found = _reached(own[0], ends)
    if not found.keys() >= set(own):
        raise refusal(
            "not-linked",
            "the fits are separate calibrations, and "
            + ("the links given do not join them" if links else "so not on one scale"),
            hint="run `irtlang link BASE NEW --out DIR` and give `--link DIR`, or `anchor` one",
        )
    of_bases = [found.get(base) if fits else None for base, _ in ends]
    return Routes({fit: found[k] for fit, k in zip(fits, own)}, of_bases)


def _scales(fits: Sequence[Calibrated], links: Sequence[Link]) -> list[int]:
    """For each fit, and then each link's base and new fit, a number that is equal on one scale."""
    ends = list(enumerate((x.marks[role] for x in links for role in ("base", "new")), len(fits)))
    pairs = [(i, j) for (i, a), (j, b) in combinations(enumerate(fits), 2) if _on_one_scale(a, b)]
    pairs += [(i, j) for i, fit in enumerate(fits) for j, marks in ends if fit.shares_scale(marks)]
    pairs += [(i, j) for (i, a), (j, b) in combinations(ends, 2) if a == b]
    return list(components(len(fits) + len(ends), *np.array(pairs, int).reshape(-1, 2).T).tolist())


def _on_one_scale(first: Calibrated, second: Calibrated) -> bool:
    """A scale that was set on one cycle is passed on by anchors, and outlasts every trend item."""
    inherited = first.scales == second.scales and any(s.standard for s in first.scales.values())
    return inherited or first.shares_scale(second.marks) or second.shares_scale(first.marks)


def _reached(start: int, ends: Sequence[tuple[int, int]]) -> dict[int, Route]:
    found: dict[int, Route] = {start: ()}
    for _ in ends:
        for k, (base, new) in enumerate(ends):
            for known, other in ((base, new), (new, base)):
                if known in found:
                    found.setdefault(other, (*found[known], (k, known == new)))
    return found
