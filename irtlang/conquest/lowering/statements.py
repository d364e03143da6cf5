"""The treatments of the items as the statements of a spec, one for all items that agree."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from irtlang import text
from irtlang.coding.responses.categories import MOST_CATEGORIES
from irtlang.conquest.lowering.coding import Coder, Treatment
from irtlang.conquest.lowering.naming import Namer
from irtlang.conquest.lowering.records import BLANK
from irtlang.data.table import MISSING
from irtlang.grammar.diagnostics import Span, refusal
from irtlang.spec.values import Codes, Dimension, Key, Missing, Recode, Score, Selection, Spec, Word

Meaning = TypeVar("Meaning", bound=Hashable)
# Codes with their scores, a score for each step, whether equal scores stay apart.
_Scoring = tuple[tuple[tuple[str, float], ...], float | None, bool]


def words(names: Iterable[str], span: Span) -> tuple[Word, ...]:
    return tuple(Word(name, span=span) for name in names)


@dataclass(frozen=True, slots=True)
class Spelling:
    """For each code and each value, one that a spec cannot confuse with another."""

    codes: dict[str, str]
    values: dict[str, str]


def spell(coder: Coder, treatments: Sequence[Treatment]) -> Spelling:
    """Chooses spellings. Codes such as `a` and `A` stay alike if every item treats them alike."""
    namer, codes, first = Namer(), {BLANK: BLANK}, dict[Hashable, str]()
    blank_is_missing = not any(BLANK in treatment.values for treatment in treatments)
    for code in filter(None, coder.known):
        fate = tuple(treatment.values.get(code) for treatment in treatments)
        if code in MISSING and not any(fate) and blank_is_missing:
            codes[code] = BLANK
        else:
            twin = first.setdefault((text.code(code), fate), code)
            codes[code] = (
                namer(code) if twin == code else code if codes[twin] == twin else codes[twin]
            )
    scored = (value for treatment in treatments for value in treatment.scores)
    every = (value for treatment in treatments for value in treatment.values.values())
    namer = Namer()
    return Spelling(codes, {value: namer(value) for value in dict.fromkeys([*scored, *every])})


@dataclass(frozen=True)
class Writer:
    """Writes the coding statements of a spec."""

    coder: Coder
    treatments: Sequence[Treatment]
    spelling: Spelling
    dimensions: Sequence[str]  # none where there is one

    def spec(self) -> Spec:
        """A spec of the coding and the dimensions alone."""
        analysis, treatments = self.coder.analysis, self.treatments
        span = (analysis.codes or analysis.format or analysis.datafile).span
        valid = {code for treatment in treatments for code in treatment.values}
        invalid = set(self.coder.records.codes) - valid
        is_open = not self.coder.has_data and not analysis.codes and not analysis.keys
        missing = [
            Missing(everywhere, span=span)
            for everywhere in [self._codes(invalid, span)]
            if everywhere
        ]
        missing += [
            Missing(self._codes(codes, span), items=items, span=span)
            for codes, items, _ in self._groups(lambda t: frozenset(valid - t.values.keys()))
            if self._codes(codes, span)
        ]
        return Spec(
            codes=() if is_open else (Codes(self._codes(valid, span), span=span),),
            missing=tuple(missing),
            keys=tuple(self._keys()),
            recodes=tuple(self._recodes()),
            scores=tuple(self._scores()),
            dimensions=tuple(self._dimensions()),
        )

    def _codes(self, codes: Iterable[str], span: Span) -> tuple[Word, ...]:
        return words(self._in_order(codes).values(), span)

    def _in_order(self, codes: Iterable[str]) -> dict[str, str]:
        """One of each set of codes that a spec takes for the same, with its spelling."""
        spelled = self.spelling.codes
        alike = {text.code(spelled[code]): code for code in sorted(codes) if spelled[code]}
        return {code: spelled[code] for code in text.in_level_order(alike.values())}

    def _scope(
        self, members: Sequence[int], span: Span, in_order: bool = False
    ) -> Selection | None:
        """The items of a statement; None for all, unless a long table leaves their order open."""
        layout = self.coder.layout
        if len(members) == len(layout.items) and not (in_order and layout.is_long):
            return None
        return words((layout.items[i].name for i in members), span)

    def _groups(
        self,
        meaning: Callable[[Treatment], Meaning],
        span: Callable[[Treatment], Span | None] = lambda _: None,
    ) -> Iterator[tuple[Meaning, Selection | None, Span]]:
        """Each distinct `meaning`, with the items that have it and a place in the script."""
        members: dict[Meaning, list[int]] = {}
        for i, treatment in enumerate(self.treatments):
            members.setdefault(meaning(treatment), []).append(i)
        for shared, chosen in members.items():
            place = span(self.treatments[chosen[0]]) or self.coder.analysis.model.span
            yield shared, self._scope(chosen, place), place

    def _answer(self, treatment: Treatment) -> str | None:
        """The right answer, where there is just one and `key` can say all."""
        values = treatment.values
        right = self._in_order(code for code, value in values.items() if value != "0")
        is_plain = len(right) == 1 and set(values.values()) <= {"0", "1"} and BLANK not in values
        return right.popitem()[1] if self.coder.analysis.keys and is_plain else None

    def _keys(self) -> Iterator[Key]:
        answers = {i: x for i, t in enumerate(self.treatments) if (x := self._answer(t))}
        if answers:
            span = self.coder.analysis.keys[0].span
            every = list(answers.values())
            every = every[:1] if len(set(every)) == 1 else every
            scope = self._scope(list(answers), span, in_order=len(every) > 1)
            yield Key(words(every, span), items=scope, span=span)

    def _recodes(self) -> Iterator[Recode]:
        keys, spelling = self.coder.analysis.keys, self.spelling

        def pairs(treatment: Treatment) -> tuple[tuple[str, str], ...]:
            codes = self._in_order(treatment.values) | {BLANK: BLANK}
            every = {
                c: (codes[c], spelling.values[treatment.values[c]])
                for c in codes
                if c in treatment.values
            }
            changed = {code for code, pair in every.items() if len(set(map(text.code, pair))) > 1}
            if not changed or self._answer(treatment):
                return ()
            return tuple(x for c, x in every.items() if keys or c in changed | treatment.recoded)

        for recoding, items, span in self._groups(
            pairs, lambda t: keys[0].span if keys else t.recode
        ):
            if recoding:
                old, new = (words(codes, span) for codes in zip(*recoding))
                yield Recode(old, new, items=items, span=span)

    def _scoring(self, treatment: Treatment, dimension: int) -> _Scoring:
        order = text.in_level_order(treatment.scores)
        scores = np.array([treatment.scores[value][dimension] for value in order])
        reached = [text.number(self.spelling.values[value]) for value in treatment.values.values()]
        numbers = [text.number(self.spelling.values[value]) for value in order]
        if all(x is not None and x == int(x) for x in numbers):
            known = [x for x in reached if x is not None]
            steps = np.diff(scores) / np.diff(np.array(numbers))
            is_even = np.allclose(steps, steps[:1], rtol=1e-12, atol=0) and (steps > 0).all()
            if is_even and max(known, default=0) - min(known, default=0) < MOST_CATEGORIES:
                return (), float(f"{steps[0]:.12g}") if len(steps) else 1.0, False
        return self._listing(treatment, dimension)

    def _listing(self, treatment: Treatment, dimension: int) -> _Scoring:
        order = text.in_level_order(treatment.scores)
        pairs = tuple((self.spelling.values[x], treatment.scores[x][dimension]) for x in order)
        tied = len({treatment.scores[value] for value in treatment.shown}) < len(treatment.shown)
        return pairs, None, tied

    def _scorings(self, treatment: Treatment) -> dict[int | None, _Scoring]:
        """An item's scorings by dimension. The first, under None, multiplies its location too."""
        if len(set(treatment.scores.values())) < 2:
            return {}
        by_dimension = {d: self._scoring(treatment, d) for d in loaded(treatment)}
        if treatment.is_pooled or any(pairs for pairs, _, _ in by_dimension.values()):
            by_dimension = {d: self._listing(treatment, d) for d in by_dimension}
        first = next(iter(by_dimension.values()))
        others: dict[int | None, _Scoring] = {d: x for d, x in by_dimension.items() if x != first}
        return {} if first == ((), 1.0, False) and not others else {None: first, **others}

    def _scores(self) -> Iterator[Score]:
        scorings = {id(treatment): self._scorings(treatment) for treatment in self.treatments}
        for d in (None, *range(len(self.dimensions))):
            meanings = self._groups(lambda t, d=d: scorings[id(t)].get(d), lambda t: t.score)  # type: ignore[misc]
            for scoring, items, span in meanings:
                if scoring is not None:
                    pairs, per_step, apart = scoring
                    codes, scores = words((c for c, _ in pairs), span), tuple(s for _, s in pairs)
                    name = None if d is None else Word(self.dimensions[d], span=span)
                    yield Score(codes, scores, per_step, name, apart, items=items, span=span)

    def _dimensions(self) -> Iterator[Dimension]:
        statements = self.coder.analysis.scores
        for d, name in enumerate(self.dimensions):
            members = [i for i, treatment in enumerate(self.treatments) if d in loaded(treatment)]
            if not members:
                hint = "take its list out of every `score` statement"
                raise refusal(
                    "incomplete",
                    f"no item has scores on dimension {d + 1}",
                    statements[0].span,
                    hint,
                )
            span = self.treatments[members[0]].score or statements[0].span
            yield Dimension(Word(name, span=span), items=self._scope(members, span), span=span)


def loaded(treatment: Treatment) -> list[int]:
    """The dimensions on which the scores differ. An item that shows nothing is put on the first."""
    values = treatment.shown if len(treatment.shown) > 1 else treatment.scores
    by_dimension = zip(*(treatment.scores[value] for value in values))
    return [d for d, scores in enumerate(by_dimension) if len(set(scores)) > 1] or [0]
