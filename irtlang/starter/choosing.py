"""Which columns of wide data are the test.

Columns are gathered into families by their names. A member is set aside only on two doubts, of its
name, its codes and its correlations, since a poor item is for the report to flag. Families join
where they are related, as one scale or as a dimension each.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from irtlang.graph.arrays import Flags, Floats
from irtlang.starter import answers, association, vocabulary
from irtlang.starter.answers import Item, scores_of
from irtlang.starter.profiles import Profile

FEWEST = 3  # items of a family
LONGEST_SCALE = 100  # points
_TOO_FEW_TO_TELL = 100  # persons
_GAPS = 5  # of every item, from which a column without any stands out
_RELATED, _SAME_TRAIT = 0.2, 0.5  # correlations of two families, free of error
_NEVER = frozenset({"process", "replicate", "total", "sex"})
_OF_ITEMS_TOO = (None, "id", "item", "score")  # as in `Essay 1`, `Task 2` and `Q17 marks`
_UNNUMBERED = "?"
_SUM = "a sum or a copy of other columns"
_RECODED = "the same answers as another column, in other codes"


@dataclass(frozen=True, slots=True)
class Test:
    """The columns that are taken as items, and what became of the other candidates."""

    items: Sequence[Item]  # in file order
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # its families, by their stems
    rivals: Sequence[Sequence[str]] = ()  # other families, which may be tests of their own
    rejected: Mapping[str, str] = field(default_factory=dict)  # why a likely column is no item
    doubtful: Sequence[str] = ()  # columns that are left out, but may be items
    traits_differ: bool = False  # whether two of the parts clearly measure different things

    @property
    def copies(self) -> set[str]:
        """The columns that are rejected as sums or recodings of others."""
        return {name for name, why in self.rejected.items() if why in (_SUM, _RECODED)}


def choose(profiles: Sequence[Profile], key: Mapping[str, str]) -> Test:
    """Finds the test. Each kind is sought only where the file has none of those before it."""
    likely = [profile for profile in profiles if profile.role not in _NEVER]
    attempts = (
        (likely, FEWEST, answers.MOST_POINTS),
        (profiles, FEWEST, answers.MOST_POINTS),  # with names such as `sum1` or `gender1`
        ([p for p in likely if re.search(r"\d", p.name)], FEWEST, LONGEST_SCALE),
        (likely, 2, answers.MOST_POINTS),  # such as two criteria
    )
    for columns, fewest, most in attempts:
        candidates = [item for p in columns if (item := answers.as_item(p, most))]
        if (test := _chosen(profiles, candidates, key, fewest)).items:
            return test
    return Test([])


def _chosen(
    profiles: Sequence[Profile], candidates: Sequence[Item], key: Mapping[str, str], fewest: int
) -> Test:
    stems = _stems([profile.name for profile in profiles])
    families, singles = _families(candidates, stems, fewest)
    everything = [*(item for members in families.values() for item in members), *singles]
    derived = _copies(everything)
    derived |= _totals([item for item in everything if item.name not in derived])
    rejected, accepted = dict(derived), dict[str, list[Item]]()
    for stem, members in families.items():
        members = answers.keyed([item for item in members if item.name not in rejected], key)
        rejected |= _outsiders(members, stem != _UNNUMBERED) if members else {}
        members = [item for item in members if item.name not in rejected]
        if len(members) >= fewest and (stem != _UNNUMBERED or _may_be_test(members)):
            accepted[stem] = members
    if not accepted:
        return Test([])

    # A short family alone says little about its key.
    marked = [item for members in accepted.values() for item in members if item.key]
    for stem in accepted:
        members = [item for item in families[stem] if item.name not in rejected]
        beside = [item for item in marked if stems[item.name] != stem and stem != _UNNUMBERED]
        again = answers.keyed(members, key, beside) if beside else []
        accepted[stem] = answers.with_ends_judged(
            again if any(i.key for i in again) else accepted[stem]
        )
    joined, traits_differ = _joined(accepted)
    items = [item for stem in joined for item in accepted[stem]]
    order = {profile.name: k for k, profile in enumerate(profiles)}
    settled = derived.keys() | {item.name for members in accepted.values() for item in members}
    loose = [i for i in everything if i.name not in settled and i.profile.role in _OF_ITEMS_TOO]
    near = _adjoining(loose, items, order)
    items += _strays([i for i in near if i in singles and i.profile.role != "score"], items, key)
    near = [i for i in near if i.form == "points" and all(i.name != x.name for x in items)]
    totals = [p for p in profiles if p.role in ("total", "score") or derived.get(p.name) == _SUM]
    items, overruled = _by_total(items, near, totals)
    taken = {item.name for item in items}
    summed = {*derived, *overruled, *(name for name, why in rejected.items() if why == _SUM)}
    akin = {p.name for p in profiles if not p.role and stems[p.name] in {*joined} - {_UNNUMBERED}}
    akin |= {i.name for i in near if stems[i.name] in joined and rejected.get(i.name)}
    doubtful = {*akin, *_typical([i for i in near if i.name not in summed], items)} - summed
    doubtful |= {
        item.name for members in accepted.values() for item in members if item.name in overruled
    }
    names = {
        s: [i.name for i in members if i.name not in overruled] for s, members in accepted.items()
    }
    return Test(
        sorted(items, key=lambda item: order[item.name]),
        {stem: members for stem, members in names.items() if stem in joined and members},
        [members for stem, members in names.items() if stem not in joined],
        {name: why for name, why in (rejected | overruled).items() if name not in taken},
        [p.name for p in profiles if p.name in doubtful - taken and p.n_distinct],
        traits_differ,
    )


def _stems(names: Sequence[str]) -> dict[str, str]:
    """Each name's part before its number. An ending that many share counts too: `q1_raw`."""
    parts = {name: vocabulary.words(name) for name in names}
    endings = Counter(words[-1] for words in parts.values() if words and len(words[-1]) > 1)
    openings = Counter(words[0] for words in parts.values() if 1 < len(words) < 4)

    def stem(words: list[str]) -> str:
        first = next((k for k, part in enumerate(words) if part.isdigit()), None)
        if first is None:
            return words[0] if 1 < len(words) < 4 and openings[words[0]] >= FEWEST else _UNNUMBERED
        shared = (
            not words[-1].isdigit() and endings[words[-1]] >= FEWEST and len(words) - first == 2
        )
        return "_".join(words[:first] + words[-1:] * shared)

    return {name: stem(words) for name, words in parts.items()}


def _families(
    candidates: Sequence[Item], stems: Mapping[str, str], fewest: int
) -> tuple[dict[str, list[Item]], list[Item]]:
    """The columns by their stems, and the numbered ones that have too few relatives."""
    by_role = Counter((stems[item.name], item.profile.role) for item in candidates)
    sizes = Counter(stems[item.name] for item in candidates)
    numbered = {stem for stem, size in sizes.items() if size >= fewest} - {_UNNUMBERED}
    families: dict[str, list[Item]] = defaultdict(list)
    singles = []
    for item in candidates:
        stem = stems[item.name]
        # A word that a whole family has in its names, as in `score1`, says nothing about a member.
        if stem in numbered and by_role[stem, item.profile.role] >= fewest:
            item = replace(item, profile=replace(item.profile, role=None))
        if numbered and stem not in (*numbered, _UNNUMBERED):
            singles += answers.vetted([item])
        else:
            families[stem if numbered else _UNNUMBERED].append(item)
    return {stem: answers.vetted(members) for stem, members in families.items()}, singles


def _copies(items: Sequence[Item]) -> dict[str, str]:
    """The raw twins of scored columns, such as `q1` beside `q1_scored`, with the reason."""
    numbered: dict[tuple[int, ...], list[Item]] = defaultdict(list)
    for item in items:
        if numbers := re.findall(r"\d{1,18}", item.name):
            numbered[tuple(map(int, numbers))].append(item)
    reasons: dict[str, str] = {}
    for same_number in numbered.values():
        same_number.sort(key=lambda item: (-len(item.values), item.form == "points"))
        cells = {item.name: item.answers for item in same_number}
        for raw, scored in combinations(cells, 2):
            if raw not in reasons and association.determines(
                cells[raw][:1000], cells[scored][:1000]
            ):
                reasons[raw] = _RECODED
    return reasons


def _totals(items: Sequence[Item]) -> dict[str, str]:
    points = [item for item in items if item.form == "points" or item.key]
    points.sort(key=lambda item: 0 if item.key else len(item.values))
    flags = association.sums(scores_of(points)) if points else ()
    return {i.name: _SUM for i, flag in zip(points, flags) if flag}


def _kind(item: Item) -> str:
    if item.values.keys() == {"false", "true"} or item.form == "digits":
        return "from 0"
    if item.form != "points":
        return item.form
    return "from 0" if item.span[0] <= 0 else "from 1" if len(item.values) > 2 else "two codes"


def _are_gapless(scores: Floats, typical: Flags) -> Flags:
    """0/1 columns that alone are filled for everyone. A very easy item may be so too."""
    gaps = np.isnan(scores).sum(axis=0)
    is_even = np.isin(scores, (0, 1)).all(axis=0) & (np.abs(scores.mean(axis=0) - 0.5) < 0.35)
    return np.asarray(is_even & ~typical & (typical.any() and gaps[typical].min() >= _GAPS))


def _outsiders(family: Sequence[Item], is_numbered: bool) -> dict[str, str]:
    """Why each member that is no item is none; empty where the reason is the column's role."""
    r, error = association.item_rest(scores := scores_of(family))
    weak, typical = association.are_weak(r, error), association.are_typical(r)
    related = association.are_related(scores)
    gapless = _are_gapless(scores, typical)
    is_mixed = any(item.key for item in family) and not all(item.key for item in family)
    derived = _totals(family) if is_mixed else {}
    spans, kinds = Counter(item.span for item in family), Counter(map(_kind, family))
    scales = [span for span, n in spans.items() if n >= min(FEWEST, max(spans.values()))]
    middle = np.median([item.span[1] for item in family])

    def reason(k: int, item: Item) -> str | None:
        role, kind, (low, high) = item.profile.role, _kind(item), item.span
        is_wider = item.form == "points" and not any(a <= low and high <= b for a, b in scales)
        is_alone = kinds[kind] < (FEWEST if kind == "words" else min(FEWEST, max(kinds.values())))
        # Among numbered marks a longer item is usual, and nobody may have scored 0 on an easy one.
        is_open = is_numbered and kind == "from 0" and not kinds["from 1"] > len(family) / 2
        is_odd = (is_wider and not is_open) or (is_alone and kind != "from 1")
        if item.name in derived:
            return derived[item.name]
        if is_open and typical[k] and role in _OF_ITEMS_TOO:
            return None
        # `school` may be a rating among `work` and `family`, but `migrant` is no 0/1 item.
        is_plain = not is_numbered and (len(item.values) < 3 or role == "score")
        if role and (role in _NEVER or is_plain or is_wider or is_alone or weak[k]):
            return ""
        if is_wider and r[k] > 0.9 and high > 2 * middle:
            return "close to a sum of the items"
        if is_odd and (weak[k] or not is_numbered):
            return "coded unlike the items" + ", and hardly related to them" * bool(weak[k])
        if gapless[k]:
            return "less related to the items than they are, and without their gaps"
        if weak[k] and not related[k] and not is_numbered and len(scores) >= _TOO_FEW_TO_TELL:
            return "related to none of the items"
        return None

    return {item.name: why for k, item in enumerate(family) if (why := reason(k, item)) is not None}


def _may_be_test(unnumbered: Sequence[Item]) -> bool:
    scores = scores_of(unnumbered)
    if len(unnumbered) < FEWEST:
        return bool(association.correlations(scores)[0][0, 1] > association.PAIRED)
    return len(scores) < _TOO_FEW_TO_TELL or association.coherence(scores)[1]


def _joined(families: Mapping[str, Sequence[Item]]) -> tuple[list[str], bool]:
    """The largest family that hangs together and those related to it, and whether traits differ."""
    scores = {stem: scores_of(members) for stem, members in families.items()}
    scores = {stem: matrix * association.directions(matrix) for stem, matrix in scores.items()}
    clear = {stem: association.coherence(matrix)[1] for stem, matrix in scores.items()}
    first = max(families, key=lambda s: (clear[s], len(families[s]), s != _UNNUMBERED))
    if first == _UNNUMBERED:
        return [first], False
    stems = [first, *(stem for stem in families if stem not in (first, _UNNUMBERED))]
    r, error = association.trait_correlations([scores[stem] for stem in stems])
    may_be_same = r + association.CLEAR * error >= _SAME_TRAIT

    def is_rating(stem: str) -> bool:
        """A questionnaire beside a test is no part of it, however closely they are related."""
        rated = [i.key is None and i.span[0] != 0 and len(i.values) > 2 for i in families[stem]]
        return 2 * sum(rated) > len(rated)

    def belongs(k: int) -> bool:
        stem = stems[k]
        is_alike = is_rating(stem) == is_rating(first)
        is_same_time = vocabulary.occasion(stem) == vocabulary.occasion(first)
        # Scales of one questionnaire need not be related, but unrelated 0/1 columns are background.
        is_long = all(np.median([len(i.values) for i in families[s]]) > 2 for s in (stem, first))
        is_related = clear[stem] and (is_long or np.abs(r[k, joined]).max() >= _RELATED)
        return is_alike and is_same_time and bool(is_related or may_be_same[k, joined].any())

    joined = [0]
    while more := [k for k in range(len(stems)) if k not in joined and belongs(k)]:
        joined += more
    is_marked = all(i.certain for k in joined for i in families[stems[k]] if i.key)
    return [stems[k] for k in joined], is_marked and not may_be_same[np.ix_(joined, joined)].all()


def _adjoining(loose: Sequence[Item], test: Sequence[Item], order: Mapping[str, int]) -> list[Item]:
    """The `loose` columns that stand among the items, or continue their run."""
    places, others = ({order[item.name] for item in items} for items in (test, loose))
    first, last = min(places), max(places)
    while first - 1 in others:
        first -= 1
    while last + 1 in others:
        last += 1
    return [item for item in loose if first <= order[item.name] <= last]


def _strays(near: Sequence[Item], test: Sequence[Item], key: Mapping[str, str]) -> list[Item]:
    """Numbered columns without a family, where they act like the items."""
    if not near:
        return []
    names = {item.name for item in near}
    together = answers.keyed([*test, *near], key)
    weak = association.are_weak(*association.item_rest(scores_of(together)))
    doubtful = {*_outsiders(together, True), *(i.name for i, x in zip(together, weak) if x)}
    return [item for item in together if item.name in names and item.name not in doubtful]


def _by_total(
    test: list[Item], near: Sequence[Item], totals: Sequence[Profile]
) -> tuple[list[Item], dict[str, str]]:
    """The items as the file's own total counts them, and why each other column is out.

    A sound item stays even if it is not counted, as it may be on trial.
    """
    derived = _totals([*test, *near]) if near else {}
    near = [item for item in near if item.name not in derived]
    scores, names = scores_of([*test, *near]), {item.name for item in (*test, *near)}
    totals = [p for p in totals if p.name not in names]
    for total in [p for p in totals if p.is_numeric and p.n_distinct > FEWEST][:10]:
        counts = association.summands(total.sampled(), scores)
        if counts[: len(test)].mean() >= 0.8:  # or else it is that of a part
            typical = association.are_typical(association.item_rest(scores[:, : len(test)])[0])
            out = ~counts & np.append(~typical, np.ones(len(near), bool))
            why = f"not counted in {total.name}"
            reasons = {item.name: why for item, x in zip([*test, *near], out) if x}
            return [item for item in (*test, *near) if item.name not in reasons], derived | reasons
    return test, derived


def _typical(near: Sequence[Item], test: Sequence[Item]) -> list[str]:
    if not near:
        return []
    typical = association.are_typical(association.item_rest(scores_of([*test, *near]))[0])
    return [item.name for item, ok in zip(near, typical[len(test) :]) if ok]
