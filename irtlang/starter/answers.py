"""What the codes of a column mean, if it is an item."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from irtlang import text
from irtlang.coding.validation.missing_codes import CUSTOMARY, missing_codes, outlying_codes
from irtlang.graph.arrays import Floats
from irtlang.starter import association, vocabulary
from irtlang.starter.profiles import Profile

MOST_POINTS = 20
_MOST_OPTIONS = 8
_LETTERS = "abcdefgh"
_RARE = 0.02
_APART = "it lies apart from the others"
_FALSE_END = "its persons do not belong at that end of the scale"
_CREDITS = {0: 0.0, 1: 1.0, 2: 2.0, 3: 3.0, 7: 0.0}  # by the first of two digits, in PISA and TIMSS

# `points`, `digits` and `ratings` have an order. `options` need a key, and `words` either.
Form = Literal["points", "digits", "ratings", "options", "words"]


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """A column that may be an item, with what its codes seem to mean."""

    profile: Profile
    form: Form
    values: Mapping[str, float]  # the codes that are responses, with their order
    key: str | None = None
    certain: bool = False  # whether the key is
    better_key: str | None = None  # where the responses clearly contradict the file's key
    doubts: Mapping[str, str] = field(default_factory=dict)  # why a code may be no response

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(sorted(self.values, key=self.values.__getitem__))

    @property
    def missing(self) -> list[str]:
        return [code for code in self.profile.counts if code not in self.values]

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        return min(self.values.values(), default=0), max(self.values.values(), default=0)

    @property
    def answers(self) -> Floats:
        return self.profile.sampled(self.values)

    @property
    def scores(self) -> Floats:
        if self.key is None:
            return self.answers
        return self.profile.sampled({code: code == self.key for code in self.values})

    def without(self, codes: Sequence[str]) -> Item:
        return replace(self, values={c: v for c, v in self.values.items() if c not in codes})


def scores_of(items: Sequence[Item]) -> Floats:
    return np.column_stack([item.scores for item in items])


def says_missing(profile: Profile, code: str) -> bool:
    """Whether the code means no response, by its own word or by the file's label for it."""
    label = text.folded(profile.codebook.labels.get(code, code))
    is_wrong = label == "-" and "+" in profile.labels
    return not is_wrong and vocabulary.NO_RESPONSE.fullmatch(label) is not None


def as_item(profile: Profile, most: int = MOST_POINTS) -> Item | None:
    """The column as an item, or None if it cannot hold responses. Numbers are not yet `vetted`."""
    counts = {c: n for c, n in profile.counts.items() if not says_missing(profile, c)}
    numbers = {code: x for code in counts if (x := text.number(code)) is not None}
    words = {code: n for code, n in counts.items() if code not in numbers}
    plain = [code for code, x in numbers.items() if x == 0 or (x > 0 and x not in CUSTOMARY)]
    if sum(words.values()) > sum(counts[code] for code in plain):
        return _in_words(profile, words)
    credits = vocabulary.credits(profile.codebook.labels)
    if credits.keys() >= set(plain) and not _rise_together(plain, numbers, credits):
        return Item(profile, "ratings", {code: credits[code] for code in plain})
    if _has_two_digits({numbers[code]: counts[code] for code in plain}):
        return Item(profile, "digits", {code: _CREDITS[int(numbers[code] // 10)] for code in plain})
    odd = [code for code in plain if numbers[code] > most or numbers[code] % 0.25]
    runs_on = most in numbers.values() and most + 1 in numbers.values()
    is_rare = sum(counts[code] for code in odd) <= max(1, _RARE * sum(counts.values()))
    if len(odd) == len(plain) or runs_on or not is_rare:
        return None
    return Item(profile, "points", {code: x for code, x in numbers.items() if code not in odd})


def _has_two_digits(counts: Mapping[float, int]) -> bool:
    """Whether the first digit is the credit, and the second says which answer was given."""
    tens: Counter[float] = Counter()
    for x, count in counts.items():
        tens[x // 10] += count
    if not tens or any(x % 1 for x in counts) or not tens.keys() <= _CREDITS.keys():
        return False
    if tens[7]:
        return not tens[0] and bool(tens[1] or tens[2] or counts.keys() <= {70, 71, 72, 73, 79})
    is_credited = tens.total() - tens[0] > max(2, _RARE * tens.total())
    return bool(tens[0] and tens[1]) and is_credited and all(x % 10 < 5 for x in counts)


def _rise_together(codes: Sequence[str], *values: Mapping[str, float]) -> bool:
    first, second = (sorted(codes, key=mapping.__getitem__) for mapping in values)
    return first == second


def _in_words(profile: Profile, counts: Mapping[str, int]) -> Item | None:
    total = sum(counts.values())
    letters = {code: float(_LETTERS.index(code)) for code in counts if code in tuple(_LETTERS)}
    if {"a", "b", "c", "d"} & letters.keys() and sum(counts[c] for c in letters) > 0.7 * total:
        return Item(profile, "options", letters)
    common = [code for code, n in counts.items() if n > max(1, _RARE * total)]
    if common and vocabulary.ranks(common):
        known = [code for code in counts if vocabulary.ranks([*common, code])]
        return Item(profile, "ratings", vocabulary.ranks(known) or vocabulary.ranks(common) or {})
    if len(counts) > _MOST_OPTIONS or not common:
        return None
    return Item(profile, "words", {code: float(k) for k, code in enumerate(sorted(counts))})


def vetted(family: Sequence[Item]) -> list[Item]:
    """The items without the numbers that are no responses: as a rule, those `fit` asks about."""
    numeric = [item for item in family if item.form == "points"]
    pooled = sum(map(_whole_counts, numeric), Counter[int]())
    suspects = set(missing_codes(list(pooled), list(pooled.values()), real=[0]))
    # Beside two-digit codes, 6 is to one digit what 96 is to two.
    if any(item.form == "digits" and "96" in item.missing for item in family):
        suspects.add(6)
    ordered = sorted(pooled)
    top = next((a for a, b in pairwise(ordered) if b > a + 1), max(ordered, default=0))
    # -2 to 2 is a scale, and so is -1 against 1; -1 beside 0 and 1 is more often a gap.
    negatives = {x for item in numeric for x in item.values.values() if -top <= x < 0}
    mirrored = {-x for x in ordered if 0 < x <= top} == negatives
    usually_full = 2 * sum(top in item.values.values() for item in numeric) > len(numeric)
    least = -top if mirrored and usually_full and (top > 1 or 0 not in pooled) else 0

    def cleaned(item: Item) -> Item:
        item = item.without([c for c, x in item.values.items() if x < least or x in suspects])
        apart = outlying_codes(_whole_counts(item), pooled)
        # A common code that is no customary one may be the marks of a weighted item.
        rare = [x for x in apart if pooled[int(x)] <= 2 + pooled.total() / 1000]
        gone = [x for x in apart if x in rare or (x in CUSTOMARY and len(pooled) > 2)]
        doubts = {c: _APART for c, x in item.values.items() if x in apart and x not in gone}
        item = item.without([code for code, x in item.values.items() if x in gone])
        return replace(item, doubts=doubts)

    return [cleaned(item) if item.form == "points" else item for item in family]


def _whole_counts(item: Item) -> Counter[int]:
    counts = item.profile.counts
    return Counter({int(x): counts[c] for c, x in item.values.items() if x >= 0 and x % 1 == 0})


def keyed(
    family: Sequence[Item], stated: Mapping[str, str], beside: Sequence[Item] = ()
) -> list[Item]:
    """The items, with a key on those that hold the option chosen. `stated` is the file's row of
    keys.

    Numbers are options where marking one of them right makes the items agree much better than their
    order does, with each other and with the marked items `beside` them.
    """
    choices = _true_or_false(family)
    family = [replace(item, form="options") if item in choices else item for item in family]
    lettered = [item for item in family if item.form in ("options", "words")]
    numbered = [
        item
        for item in family
        if item.form == "points"
        and len(item.values) > 2
        and all(x in range(_MOST_OPTIONS + 1) for x in item.values.values())
    ]
    from_one = [item for item in numbered if item.span[0] >= 1]
    numbered = from_one if len(from_one) > 2 else numbered
    by_name = {item.name: item for item in _guessed(lettered, family)}
    if len(by_name) > 2 and _are_ordered(
        [i for i in lettered if i.name in by_name], [*by_name.values()]
    ):
        by_name = {item.name: replace(item, form="words") for item in lettered}
    if len(numbered) > 2:
        guessed = _guessed(numbered, [*family, *beside])
        as_options, is_clear = association.coherence(scores_of([*guessed, *beside]), len(guessed))
        as_ordered, is_ordered = association.coherence(
            scores_of([*numbered, *beside]), len(guessed)
        )
        # In a small class neither is clear, and it is safer to ask for a key.
        is_open = numbered is from_one and not is_ordered and len(guessed[0].answers) < 100
        if (is_clear or is_open) and as_options > 1.5 * as_ordered:
            by_name |= {item.name: replace(item, form="options") for item in guessed}
            # Where a distractor drew nobody, only two codes are left.
            low = min(item.span[0] for item in numbered)
            short = [i for i in family if len(i.values) < 3 and i.span[0] >= low > 0]
            by_name |= {i.name: replace(i, form="options") for i in _guessed(short, guessed)}
    for item in _stated(family, stated):
        guess = by_name.get(item.name, item)
        is_better = guess.certain and guess.key != item.key
        by_name[item.name] = replace(item, better_key=guess.key if is_better else None)
    return [by_name.get(item.name, item) for item in family]


def _true_or_false(family: Sequence[Item]) -> list[Item]:
    """The true/false items that hold the answer given, and not whether it was right.

    Spelled in full, the words more often say the latter.
    """
    short, full = (
        [item for item in family if item.form == "ratings" and item.values.keys() <= words]
        for words in ({"t", "f"}, {"true", "false"})
    )
    if len(full) > 1 and not any(item.form == "options" for item in family):
        against = np.count_nonzero(association.directions(scores := scores_of(full)) < 0)
        if against < max(2, len(full) / 5) or not association.coherence(scores)[1]:
            return short
    return short + full


def _are_ordered(letters: Sequence[Item], marked: Sequence[Item]) -> bool:
    """Whether the letters are grades or ratings, and not options."""
    as_ordered, is_clear = association.coherence(scores_of(letters))
    return is_clear and as_ordered > 1.5 * association.coherence(scores_of(marked))[0]


def _stated(family: Sequence[Item], stated: Mapping[str, str]) -> list[Item]:
    """The items that the row of keys gives a key, and not just their full marks."""
    pairs = [(i, key) for i in family if i.values and (key := stated.get(i.name))]
    from_zero = [(i, key) for i, key in pairs if i.form == "points" and i.span[0] == 0]
    if all((text.number(key) or 0) >= item.span[1] for item, key in from_zero):
        pairs = [pair for pair in pairs if pair not in from_zero]
    return [
        Item(item.profile, "options", {key: text.number(key) or -1.0, **item.values}, key, True)
        for item, key in pairs
    ]


def _guessed(items: Sequence[Item], family: Sequence[Item]) -> list[Item]:
    """The items, each with its likeliest key."""
    items = [item for item in items if not np.isnan(item.answers).all()]
    if not items:
        return []
    answers = np.column_stack([item.answers for item in items])
    marked = [
        i for i in family if i not in items and (i.key or i.span == (0, 1) or i.form == "digits")
    ]
    key = association.likeliest_key(answers, scores_of(marked) if marked else answers[:, :0])
    return [
        replace(item, key=next((c for c, x in item.values.items() if x == best), None), certain=ok)
        for item, best, ok in zip(items, key.options, key.certain.tolist())
    ]


def with_ends_judged(family: Sequence[Item]) -> list[Item]:
    """Marks an end code whose persons clearly belong further in, as a 6 for "don't know" does.

    Careless answers make a rare rating look the same, so the code is taken out only if it is
    common, and is 0 or lies above 5.
    """
    items = list(family)
    ordered = [k for k, item in enumerate(items) if item.form == "points" and len(item.values) > 2]
    while len(ordered) > 2 and (end := _false_end(items, ordered)) is not None:
        scores = scores_of([items[k] for k in ordered])
        is_common = np.count_nonzero(scores == end) > _RARE * np.count_nonzero(~np.isnan(scores))
        is_gone = bool(is_common) and (end == 0 or end > 5)
        for k in ordered:
            doubts = {code: _FALSE_END for code, x in items[k].values.items() if x == end}
            items[k] = replace(
                items[k].without([*doubts] * is_gone), doubts={**items[k].doubts, **doubts}
            )
        if not is_gone:
            break
    return items


def _false_end(items: Sequence[Item], ordered: Sequence[int]) -> float | None:
    scores = scores_of(items)
    signs = association.directions(scores)
    rest = (association.rest_scores(scores * signs) * signs)[:, ordered]
    scores = scores[:, ordered]
    codes = np.unique(scores[~np.isnan(scores)])
    if len(codes) < 3:
        return None
    # Two missing codes may stand side by side, so an end is compared with several within it.
    pairs = [(codes[-1], code, 1) for code in codes[-4:-1]] + [(codes[0], codes[1], -1)]
    for end, inner, outwards in pairs:
        # Compared within items, and only where most of them have the code.
        a, b = scores == end, scores == inner
        na, nb = a.sum(axis=0), b.sum(axis=0)
        both = (na > 0) & (nb > 0)
        if 2 * both.sum() > len(ordered):
            gaps = (rest * a).sum(axis=0)[both] / na[both] - (rest * b).sum(axis=0)[both] / nb[both]
            weights = 1 / (1 / na[both] + 1 / nb[both])
            if outwards * (weights @ gaps) / np.sqrt(weights.sum()) < -association.CLEAR:
                return float(end)
    return None
