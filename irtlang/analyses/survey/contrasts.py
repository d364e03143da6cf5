"""The results of groups as tables: their order, the pairs to compare, and each pair's error."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.linking.common_scale import CommonScale, Domain
from irtlang.analyses.survey.statistics import Estimates, Pooled, inference
from irtlang.coding.schema import MISSING_LEVEL
from irtlang.grammar.diagnostics import counted, listed, refusal
from irtlang.graph.arrays import Floats

MOST_PAIRS = 50_000
COLUMNS = (
    "domain compared reference focal n total_weight statistic level estimate se df lower upper p "
    "sampling_share imputation_share link_share"
)


@dataclass(frozen=True)
class GroupResult:
    """The estimates of one group in one domain."""

    domain: Domain
    levels: tuple[str, ...]  # the cycle comes last
    block: tuple[int, int]  # groups of one block have the same replicates
    samples: frozenset[int]
    n: int
    total_weight: float
    estimates: Estimates
    pooled: Pooled
    link_variances: list[Floats]  # for each of the domain's link errors


def sorted_results(results: Sequence[GroupResult]) -> tuple[list[GroupResult], list[list[str]]]:
    """The results in order, with one spelling of each level, and each column's levels.

    Cycles go file by file.
    """
    spelling: dict[tuple[int, str], str] = {}

    def respelled(levels: Sequence[str]) -> tuple[str, ...]:
        return tuple(spelling.setdefault((c, text.code(x)), x) for c, x in enumerate(levels))

    results = [replace(r, levels=respelled(r.levels)) for r in results]
    *others, _ = zip(*(r.levels for r in results))
    order = [
        [*text.in_level_order(set(column) - {MISSING_LEVEL}), MISSING_LEVEL] for column in others
    ]
    by_file = (
        text.in_level_order({r.levels[-1] for r in of_file})
        for _, of_file in itertools.groupby(results, lambda r: r.block[0])
    )
    order.append(list(dict.fromkeys(label for of_file in by_file for label in of_file)))
    ranks = [{label: k for k, label in enumerate(column)} for column in order]
    domains = list(dict.fromkeys(r.domain.name for r in results))
    results.sort(
        key=lambda r: (domains.index(r.domain.name), *(k[x] for k, x in zip(ranks, r.levels)))
    )
    for one, other in itertools.pairwise(results):
        if (one.domain.name, one.levels) == (other.domain.name, other.levels):
            raise refusal(
                "duplicate",
                f"two data files both hold the group {', '.join(one.levels)}",
                hint="name their cycles with `--cycles`, or add what tells them apart to `--by`",
            )
    return results, order


def compared_pairs(
    results: Sequence[GroupResult],
    headings: Sequence[str],
    order: Sequence[Sequence[str]],
    compared: Sequence[tuple[str, str]],
    common_scale: CommonScale,
) -> tuple[list[tuple[int, GroupResult, GroupResult]], list[str]]:
    """(column, reference, focal) for each difference, and a caution if the trends are left out."""
    last, cycles, references = len(headings) - 1, order[-1], dict[int, str | None]()
    for name, level in compared:
        c = next((k for k, x in enumerate(headings) if text.matches(name, [x])), last)
        levels = {text.code(x): x for x in order[c]}
        stated = level and (levels.get(text.code(level)) or text.find(level, order[c], "level"))
        references[c] = stated or None
    cautions = []
    if common_scale.n_links and common_scale.n_links != max(
        len(cycles) - 1, bool(common_scale.moved)
    ):
        raise refusal(
            "wrong-length",
            f"there are {counted(common_scale.n_links, 'link error')} for "
            f"{counted(len(cycles), 'cycle')} ({listed(cycles)})",
            hint="give one for each cycle before the last; `--cycle` names the cycles' column",
        )
    if common_scale.n_links:
        references.setdefault(last, None)
    elif len(cycles) > 1:
        hint = "give `--link DIR` or `--link-error POINTS`, which is 0 only if no item changed"
        if last in references:
            raise refusal(
                "incomplete", "cycles cannot be compared without the link error", hint=hint
            )
        cautions.append(f"The cycles are not compared, as that needs the link error: {hint}.")

    pairs: list[tuple[int, GroupResult, GroupResult]] = []
    for c, reference in references.items():
        peers: dict[tuple[str, ...], list[GroupResult]] = {}
        for r in results:
            if r.levels[c] != MISSING_LEVEL:
                peers.setdefault((r.domain.name, *r.levels[:c], *r.levels[c + 1 :]), []).append(r)
        if (
            not reference
            and sum(math.comb(len(members), 2) for members in peers.values()) > MOST_PAIRS
        ):
            hint = f"compare with one level, as in `--compare {headings[c]}={order[c][0]}`"
            raise refusal(
                "too-large", f"`{headings[c]}` makes more than {MOST_PAIRS:,} pairs", hint=hint
            )
        for members in peers.values():
            firsts = [a for a in members if a.levels[c] == reference]
            every = (
                itertools.product(firsts, members)
                if reference
                else itertools.combinations(members, 2)
            )
            pairs += [
                (c, a, b)
                for a, b in every
                if a is not b and (c != last or cycles[-1] in (a.levels[c], b.levels[c]))
            ]
    domains = list(dict.fromkeys(r.domain.name for r in results))
    return sorted(pairs, key=lambda pair: domains.index(pair[1].domain.name)), cautions


def group_labels(result: GroupResult, shown: Sequence[str]) -> dict[str, object]:
    return {**dict(zip(shown, result.levels)), "n": result.n, "total_weight": result.total_weight}


def pair_difference(
    c: int, reference: GroupResult, focal: GroupResult, shown: Sequence[str], cycles: Sequence[str]
) -> tuple[GroupResult, dict[str, object], Pooled]:
    """The focal group, the labels of its difference from the reference, and that difference."""
    if reference.block == focal.block and reference.samples & focal.samples:
        pooled = focal.estimates.minus(reference.estimates).pooled()
    else:
        pooled = focal.pooled.minus(reference.pooled)
    if reference.levels[-1] != focal.levels[-1]:
        earlier, later = sorted((reference, focal), key=lambda r: cycles.index(r.levels[-1]))
        k = cycles.index(earlier.levels[-1])
        pooled = pooled.linked(later.link_variances[k], later.domain.link_errors[k].df)
    labels: dict[str, object] = {**dict(zip(shown, focal.levels)), shown[c]: None}
    pair = {"compared": shown[c], "reference": reference.levels[c], "focal": focal.levels[c]}
    return focal, labels | pair, pooled


def results_table(
    rows: Sequence[tuple[GroupResult, dict[str, object], Pooled]],
    statistics: Sequence[str],
    without: Sequence[str],
    shown: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each statistic of each group or pair, `without` some columns."""
    if not rows:
        ours = [name for name in COLUMNS.split() if name not in ("n", "total_weight")]
        return pd.DataFrame(columns=[ours[0], *shown, *ours[1:]])
    labels = pd.DataFrame([{"domain": r.domain.name or None, **columns} for r, columns, _ in rows])
    labels = labels.loc[labels.index.repeat([len(pooled.estimate) for *_, pooled in rows])]
    levels = [level for r, *_ in rows for level in (*[None] * len(statistics), *r.domain.levels)]
    names = [x for r, *_ in rows for x in (*statistics, *["percent"] * len(r.domain.levels))]
    stacked = (np.hstack(parts) for parts in zip(*(vars(pooled).values() for *_, pooled in rows)))
    table = labels.assign(statistic=names, level=pd.array(levels, "str"), **inference(*stacked))
    if without:  # a group's own share, unlike a difference, has bounds
        bounded = table["statistic"] == "percent"
        table.loc[bounded, ["lower", "upper"]] = table.loc[bounded, ["lower", "upper"]].clip(0, 100)
    return table.drop(columns=list(without)).reset_index(drop=True)
