"""What becomes of each code of each item: `respmiss`, `recode`, `codes`, `key`, then `score`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.validation.missing_codes import missing_codes
from irtlang.conquest.lowering.files import Notify
from irtlang.conquest.lowering.layout import Item, Layout
from irtlang.conquest.lowering.records import BLANK, DOT, Records
from irtlang.conquest.lowering.variables import selected
from irtlang.conquest.script.values import Analysis, Recode, Score
from irtlang.grammar.diagnostics import Diagnostic, Refusal, Span, listed, refusal
from irtlang.spec.values import Word

_MISSING = {"both": (BLANK, DOT), "blank": (BLANK,), "dot": (DOT,), "none": ()}
_MOST_CODES = 1000


@dataclass(frozen=True, slots=True)
class Treatment:
    """How one item is coded. A *code* is in the file; `recode` and `key` make it a *value*."""

    values: dict[str, str]  # of each valid code that the data or the script know
    shown: frozenset[str]  # the values that occur
    scores: dict[str, tuple[float, ...]]  # of the values that occur or that `score` lists
    recoded: frozenset[str]  # the codes that a `recode` names
    recode: Span | None
    score: Span | None
    is_pooled: bool = False  # with other items of its generalised item, whose values count too

    @property
    def is_unusable(self) -> bool:
        """Whether it shows a single value that is no number, so that no spec could scale it."""
        return len(set(self.scores.values())) < 2 and not all(map(_is_whole, self.shown))


def codes_of(words: Sequence[Word]) -> list[str]:
    return [word.text.strip() for word in words]


def spelled(code: str) -> str:
    """The code as a script would write it."""
    return code if re.fullmatch(r"[\w-]+", code) else f'"{code or " "}"'


@dataclass
class Coder:
    """Works out each item's `Treatment`. The later stages take their inputs from it too."""

    analysis: Analysis
    records: Records
    layout: Layout
    notify: Notify
    has_data: bool = True
    _remarks: dict[tuple[Span, str], list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        analysis, records = self.analysis, self.records
        # What an SPSS file declares missing has become a blank, and must never be scored.
        is_spss = analysis.datafile.filetype == "spss"
        self.missing = _MISSING["both" if is_spss else analysis.settings.respmiss]
        self.listed = codes_of(analysis.codes.codes) if analysis.codes else None
        if len(records.codes) > _MOST_CODES:
            raise refusal(
                "too-large",
                f"the responses hold {len(records.codes):,} different codes",
                (analysis.format or analysis.datafile).span,
                "check that `responses` names only columns of responses",
            )
        olds = [code for statement in analysis.recodes for code in codes_of(statement.old)]
        news = {code for statement in analysis.recodes for code in codes_of(statement.new)}
        # `codes` lists what `recode` makes, which the file itself need never hold.
        written = [code for code in self.listed or () if code not in news]
        answers = [code for key in analysis.keys for code in codes_of(key.answers)]
        answers = [code for code in answers if code not in news and not self._is_filler(code)]
        scored = [code for s in analysis.scores for code in codes_of(s.codes)]
        assumed = [] if self.has_data else (self.listed or []) + scored * (not analysis.keys)
        self.known = list(dict.fromkeys([*written, *olds, *answers, *assumed, *records.codes]))
        scoped: list[Recode | Score] = [*analysis.recodes, *analysis.scores]
        self._chosen: dict[int, tuple[str, set[int]]] = {}
        for part in (part for statement in scoped for part in statement.where):
            name = records.named(part.variable)
            self._chosen[id(part)] = name, selected(self.layout.facets[name], part, self.notify)

    def treatments(self) -> list[Treatment]:
        treatments = [self._treatment(item) for item in self.layout.items]
        items = [item.name for item in self.layout.items]
        for (span, words), members in self._remarks.items():
            self.notify(span, f"{names.runs(members, items)}: {words}")
        self._remark_on_missing()
        return treatments

    def could_be_valid(self, code: str) -> bool:
        """Whether the code would count as a response to some item."""
        olds = (old for statement in self.analysis.recodes for old in codes_of(statement.old))
        return code not in self.missing and (code in olds or self._is_valid(code))

    def _is_valid(self, code: str) -> bool:
        return code not in self.missing and (self.listed is None or code in self.listed)

    def _is_filler(self, answer: str) -> bool:
        return answer in ("x", "X") and answer not in (self.listed or ())

    def _remark(self, span: Span, item: Item, words: str) -> None:
        self._remarks.setdefault((span, words), []).append(item.name)

    def _treatment(self, item: Item) -> Treatment:
        counts = Counter(dict(zip(self.records.codes, np.bincount(item.answers).tolist())))
        seen = {code for code in self.known if counts[code] or not self.has_data}
        recodes = [s for s in self.analysis.recodes if self._applies(s, item)]
        recoded = {
            code: self._apply_recodes(item, code, recodes, code in seen)
            for code in self.known
            if code not in self.missing
        }
        values = {code: value for code, value in recoded.items() if self._is_valid(value)}
        if self.analysis.codes and (lost := sorted((seen & recoded.keys()) - values.keys())):
            self._remark_on_invalid(item, {x: recoded[x] for x in lost}, self.analysis.codes.span)
        if self.analysis.keys:
            values = {code: self._apply_keys(item, x, code in seen) for code, x in values.items()}
        shown = frozenset(value for code, value in values.items() if code in seen)
        scorings = [s for s in self.analysis.scores if self._applies(s, item)]
        stated = {code for statement in scorings for code in codes_of(statement.codes)}
        plain = {v: str(int(v)) for v in values.values() if _is_whole(v) and v not in stated}
        values = {code: plain.get(value, value) for code, value in values.items()}
        shown = frozenset(plain.get(value, value) for value in shown)
        if not self.has_data:
            shown = shown & stated or frozenset(filter(_is_whole, shown))
        scores = self._scores(item, scorings, shown)
        return Treatment(
            values,
            shown,
            {
                value: on_dimensions
                for value, on_dimensions in scores.items()
                if value in values.values()
            },
            frozenset(code for statement in recodes for code in codes_of(statement.old)),
            recodes[-1].span if recodes else None,
            scorings[-1].span if scorings else None,
        )

    def _applies(self, statement: Recode | Score, item: Item) -> bool:
        parts = [self._chosen[id(part)] for part in statement.where]
        holds = {item.levels[name] in levels for name, levels in parts}
        if len(holds) > 1:
            raise refusal(
                "ambiguous",
                f"this could mean the responses that are in all of {listed(n for n, _ in parts)} "
                "as given, or those in any",
                statement.span,
                "for any, write one statement for each variable; for all, give the responses a "
                "single implicit variable and list its levels",
            )
        return all(holds)

    def _apply_recodes(
        self, item: Item, code: str, statements: Sequence[Recode], occurs: bool
    ) -> str:
        """The value of a code, where each statement works on the result of those before it."""
        value, last = code, None
        for statement in statements:
            pairs = dict(zip(codes_of(statement.old), codes_of(statement.new)))
            if last and occurs and value not in pairs and pairs.get(code, value) != value:
                message = f"two statements recode `{code}` of `{item.name}` in different ways"
                hint = "limit each with `! items(...)`, so that only one holds for an item"
                raise Refusal(Diagnostic("contradiction", message, last.span, hint, statement.span))
            if pairs.get(value, value) != value:
                if last and occurs:
                    words = "this also recodes what an earlier `recode` has made."
                    self._remark(statement.span, item, words)
                value, last = pairs[value], statement
        return value

    def _apply_keys(self, item: Item, value: str, occurs: bool) -> str:
        answers = [(key, key.answers[item.position].text.strip()) for key in self.analysis.keys]
        right = [key for key, answer in answers if answer == value and not self._is_filler(answer)]
        if others := [key for key in right if key.value.text != right[0].value.text]:
            message = f"two keys give the response `{value}` to `{item.name}` different values"
            hint = "put an `x` in that place of one of them"
            raise Refusal(Diagnostic("contradiction", message, right[0].span, hint, others[0].span))
        for key, answer in answers if occurs and not right else ():
            if answer != value and text.code(answer) == text.code(value):
                words = f"the response `{value}` is not the key `{answer}`, and counts as wrong."
                self._remark(key.span, item, words)
        return right[0].value.text.strip() if right else self.analysis.settings.key_default

    def _scores(
        self, item: Item, statements: Sequence[Score], shown: frozenset[str]
    ) -> dict[str, tuple[float, ...]]:
        scores: dict[str, tuple[float, ...]] = {}
        source: dict[str, Score] = {}
        for statement in statements:
            for k, value in enumerate(codes_of(statement.codes)):
                on_dimensions = tuple(x[k] if x else 0.0 for x in statement.scores)
                if value in shown and scores.get(value, on_dimensions) != on_dimensions:
                    self._check_override(item, value, source[value], statement)
                scores[value], source[value] = on_dimensions, statement
        span = (statements[-1] if statements else self.analysis.codes or self.analysis.model).span
        strays = missing_codes([float(x) for x in shown if _is_whole(x)], real=(0,))
        for value in text.in_level_order(shown - scores.keys()):
            if not _is_whole(value) or self.analysis.dimensions > 1:
                raise self._unscored(item, value, statements, span)
            scores[value] = (float(value),)
            if statements or (float(value) in strays and self.listed is None):
                words = f"the code {value} has no `score`, so it scores {value}."
                self._remark(span, item, f"{words} If it means no response, omit it from `codes`.")
        if len(shown) > 1 and len({scores[value] for value in shown}) == 1:
            hint = f"correct the scores, or leave it out with `delete ! {self._selection(item)};`"
            raise refusal(
                "no-usable-item", f"every response to `{item.name}` has the same score", span, hint
            )
        return scores

    def _check_override(self, item: Item, value: str, earlier: Score, later: Score) -> None:
        if earlier.where and not later.where:
            message = f"two statements score `{value}` of `{item.name}` in different ways"
            hint = "put the one for all items first, or limit it with `! items(...)`"
            raise Refusal(Diagnostic("contradiction", message, earlier.span, hint, later.span))
        if bool(earlier.where) == bool(later.where):
            self._remark(later.span, item, f"this replaces the scores of line {earlier.span.line}.")

    def _unscored(self, item: Item, value: str, statements: Sequence[Score], span: Span) -> Refusal:
        if self.analysis.scores and not statements and _is_whole(value):
            selection = self._selection(item)
            hint = f"add `{selection}` to a `score` statement, or write `delete ! {selection};`"
            return refusal("incomplete", f"no `score` gives `{item.name}` a dimension", span, hint)
        where = ""
        if value in self.records.codes:
            at = np.flatnonzero(item.answers == self.records.codes.index(value))
            rows = self.layout.source[item.rows][at]
            where = f", first on {self.records.fields.place(rows[0])}" if len(rows) else ""
        return refusal(
            "undeclared-code",
            f"the response `{spelled(value)}` to `{item.name}` has no score{where}",
            span,
            "give it one with `key`, `recode` or `score`; if it means no response, write a `codes` "
            "statement that leaves it out",
        )

    def _selection(self, item: Item) -> str:
        name, k = next(iter(item.levels.items()))  # the main variable
        return f"{name}({self.layout.facets[name].levels[k].value})"

    def _remark_on_invalid(self, item: Item, lost: Mapping[str, str], span: Span) -> None:
        """Points out codes that are missing by a likely slip. `lost` has their recoded values."""
        spellings = {text.code(code): code for code in self.listed or ()}
        for code, value in lost.items():
            if code in (self.listed or ()) and value not in self.missing:
                words = (
                    f"`{code}` is recoded to `{value}`, which `codes` leaves out, and is missing."
                )
                self._remark(span, item, f"{words} For it to count, list `{spelled(value)}`.")
            elif (twin := spellings.get(text.code(code), code)) != code:
                self._remark(span, item, f"the code `{code}` is not `{twin}`, and is missing.")

    def _remark_on_missing(self) -> None:
        analysis = self.analysis
        naming = [(s.span, codes_of(s.old)) for s in analysis.recodes]
        naming += [(analysis.codes.span, self.listed or [])] if analysis.codes else []
        for span, codes in naming:
            if idle := [code for code in self.missing if code in codes]:
                what = listed("a blank" if code == BLANK else "a dot" for code in idle)
                words = f"{what} is missing before this applies; `set respmiss=none;` keeps both."
                self.notify(span, words[0].upper() + words[1:])


def with_ranks(treatment: Treatment, by_score: bool) -> Treatment:
    """The treatment with ranks for scores, for `bock`, which estimates the scores.

    `score` then tells only the dimensions and the order. A nominal item orders its values by name,
    so they trade names until that is their order.
    """
    loads = np.array([treatment.scores[value] for value in treatment.scores]).any(axis=0)
    if len(order := text.in_level_order(treatment.shown)) < 2:
        return treatment
    renamed = dict(zip(sorted(order, key=treatment.scores.__getitem__), order)) if by_score else {}
    return replace(
        treatment,
        values={code: renamed.get(value, value) for code, value in treatment.values.items()},
        scores={value: tuple((k * loads).astype(float).tolist()) for k, value in enumerate(order)},
    )


def with_unit_steps(treatment: Treatment) -> Treatment:
    """The treatment scored 0, 1, 2, ..., for `scoresfree`, where `score` gives only the order."""
    distinct = sorted(set(treatment.scores.values()))
    if treatment.score is None or len(distinct) < 2:
        return treatment
    loads = np.ptp(distinct, axis=0) > 0
    steps = {scores: tuple((k * loads).astype(float).tolist()) for k, scores in enumerate(distinct)}
    return replace(
        treatment, scores={value: steps[scores] for value, scores in treatment.scores.items()}
    )


def _is_whole(value: str) -> bool:
    return re.fullmatch(r"[-+]?\d{1,9}", value, re.ASCII) is not None
