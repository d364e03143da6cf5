"""The first half of coding, which needs no counts: `missing`, `codes`, `recode` and `key`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, repeat

from irtlang import text
from irtlang.coding import names
from irtlang.coding.responses.answers import BLANK, Answers
from irtlang.coding.schema import Coding
from irtlang.data.column import Codebook
from irtlang.data.table import MISSING, Table
from irtlang.families import FAMILIES
from irtlang.grammar.diagnostics import Diagnostic, Refusal, listed, refusal, refuse_any
from irtlang.spec.values import Codes, Key, Missing, Recode, Spec, Word

_MOST_CODES_NAMED = 5
_USUAL_CATEGORIES = frozenset("012345")
_LOGICAL = {"false": "0", "true": "1", "0": "0", "1": "1"}  # as R and Excel write right and wrong


@dataclass(frozen=True, slots=True)
class Recoding:
    """What becomes of each code that one item shows or declares."""

    values: dict[str, str]
    missing: dict[str, str]  # code → reason
    declared: frozenset[str]  # values that the spec names, and that need no vetting
    complete: bool  # the spec lists every value that the item can take
    stated: bool  # its range is its own: it is marked 0 or 1, or `codes` repeats the test's for it
    wrong: dict[str, str] = field(default_factory=dict)  # code → reason: no response, yet scored


AnyCoding = Coding | Recoding


def unanswered(known: AnyCoding) -> dict[str, str]:
    """Code → reason for all that is no response, even if it is scored."""
    return known.missing | known.wrong


@dataclass(frozen=True, slots=True)
class ObservedCodes:
    """The answers of all items with their counts, for messages that say where a code is."""

    table: Table
    answers: Mapping[str, Answers]
    counts: Mapping[str, Counter[str]]

    @classmethod
    def of(cls, table: Table, answers: Mapping[str, Answers]) -> ObservedCodes:
        return cls(table, answers, {item: a.counts() for item, a in answers.items()})

    def complaints(
        self, pairs: Sequence[tuple[str, str]], problem: str, hint: str
    ) -> list[Diagnostic]:
        """A diagnostic for each code among these (item, code) pairs. `hint` may hold `{code}`."""
        by_code: dict[str, list[str]] = {}
        for item, code in pairs:
            by_code.setdefault(code, []).append(item)
        complaints = []
        for code, items in list(by_code.items())[:_MOST_CODES_NAMED]:
            row, item = min((self.answers[item].first_row(code), item) for item in items)
            total = sum(self.counts[item][code] for item in items)
            place = f"{self.table.place(row)} of {self.table.name}"
            if total == 1:
                where = f"once, in `{item}` on {place}"
            elif len(items) == 1:
                where = f"{total:,} times in `{item}`, first on {place}"
            else:
                shares = listed(f"{item} ({self.counts[item][code]:,})" for item in items)
                where = f"{total:,} times in {shares}; first on {place}, in `{item}`"
            label = item in self.table.cells and self.table.codebook(item).labels.get(code)
            message = f"the code `{code}`{f' ({label})' if label else ''} {problem}"
            message += f". It occurs {where}"
            complaints.append(
                Diagnostic("undeclared-code", message, hint=hint.replace("{code}", _spelled(code)))
            )
        return complaints


def _spelled(code: str) -> str:
    """As a spec would write it."""
    return code if code.isalnum() or text.number(code) is not None else f'"{code}"'


def codes_of(words: Sequence[Word]) -> tuple[str, ...]:
    """The words of a spec as codes, in their one spelling."""
    return tuple(text.code(word.text) for word in words)


def recodings(spec: Spec, observed: ObservedCodes, dropped: Collection[str]) -> dict[str, Recoding]:
    """Each item's `Recoding`. Of a `dropped` item, only the missing codes matter."""
    items = list(observed.answers)
    _refuse_markers(spec, observed)
    response = spec.responses and names.named(
        spec.responses.column, observed.table.columns, "column"
    )
    codebooks = {item: observed.table.codebook(response or item) for item in items}
    missing, scored_wrong = _missing_codes(spec, codebooks)
    valid = names.governing(spec.codes, items, lambda s: repeat(frozenset(codes_of(s.codes))))
    lists = Counter(
        (i, *sorted(codes_of(s.codes))) for s in spec.codes for i in names.scope(s, items)
    )
    singled_out = {item for (item, *_), count in lists.items() if count > 1}
    of_items = [r for r in spec.recodes if r.columns is None]
    recodes = _recodes(of_items, items)
    for recode, statement in product(of_items, spec.missing):
        if statement.columns is None:
            _refuse_recoding_missing(recode, statement, items)

    def answers(key: Key) -> list[Word]:
        _refuse_joined_key(key, names.scope(key, items), valid)
        return [
            Word(text.code(w.text), span=w.span) for w in names.by_position(key, key.answers, items)
        ]

    keys = names.governing(spec.keys, items, answers)
    omissions = {i: codes_of(s.codes) for s in spec.unreached for i in names.scope(s, items)}

    has_words = spec.kind == "classes" or any(not FAMILIES[f.name].ordered for f in spec.families)
    has_words |= any("true" in codes_of(score.codes) for score in spec.scores)

    def recoding(item: str) -> Recoding:
        is_logical = not (
            has_words or item in valid or {"true", "false"}.isdisjoint(observed.counts[item])
        )
        recode = recodes.get(item, _LOGICAL if is_logical else {})
        recode, reasons = _with_declared(recode, codebooks[item].missing, missing[item])
        reasons = reasons if BLANK in recode else {BLANK: "blank", **reasons}
        if item in dropped:
            return Recoding({}, reasons, frozenset(), False, False)
        listing = valid[item][0] if item in valid else None
        codes = [*observed.counts[item], *sorted(listing or ()), *recode]
        values = {code: recode.get(code, code) for code in codes if code not in reasons}
        lost = {code: "missing" for code, value in values.items() if value == BLANK}
        values = {code: value for code, value in values.items() if code not in lost}
        if listing is not None:
            values = {c: v for c, v in values.items() if c in listing or c == BLANK}
        is_marked = recode.keys() >= values.keys() and set(values.values()) == {"0", "1"}
        if item in keys:
            values = _keyed(item, values, keys[item][0], listing is not None)
        complete = listing is not None or is_marked
        declared = frozenset(v for c, v in values.items() if complete or c in recode)
        stated = is_marked or item in keys or item in singled_out
        if listing is not None:
            lost = {code: reason for code, reason in lost.items() if code in listing}
        wrong = {code: reasons[code] for code in sorted(scored_wrong[item] & reasons.keys())}
        reasons = {code: reason for code, reason in reasons.items() if code not in wrong} | lost
        for code in sorted(values.keys() & recode.keys() & {BLANK, *omissions.get(item, ())}):
            if recode[code] != code:
                wrong[code] = "omitted" if code else "blank"
        return Recoding(values, reasons, declared, complete, stated, wrong)

    by_item = dict(zip(items, names.each(recoding, items)))
    _refuse_second_header(observed, by_item)
    undecided = [
        (item, code)
        for item, known in by_item.items()
        if BLANK in known.wrong
        for code in codebooks[item].missing
        if observed.counts[item][code] and code in known.missing and code not in missing[item]
    ]
    problem = "is declared missing in the file, and the spec scores empty cells but not this code"
    hint = "write `missing {code} ! wrong;` to score it too, or else `missing {code};`"
    refuse_any(observed.complaints(undecided, problem, hint))
    unlisted = [
        (item, code)
        for item, known in by_item.items()
        for code in observed.counts[item]
        if item not in dropped and code not in known.values and code not in unanswered(known)
    ]
    _refuse_other_format(
        observed, by_item, {item: valid[item][1] for item, _ in unlisted if item in valid}
    )
    hint = "add it to `codes` if it is a response, or write `missing {code};`"
    refuse_any(observed.complaints(unlisted, "is in neither `codes` nor `missing`", hint))
    return by_item


def _refuse_markers(spec: Spec, observed: ObservedCodes) -> None:
    """Refuses a statement that gives `NA` or its like a meaning: they are read as blanks."""
    missing = {word for s in spec.missing for word in s.codes}
    lists = [tuple(word for word in s.codes if word not in missing) for s in spec.codes]
    lists += [s.codes for s in spec.unreached]
    lists += [s.codes for s in spec.missing if s.wrong]
    for recode in (recode for recode in spec.recodes if recode.columns is None):
        lists.append(tuple(old for old, new in zip(recode.old, recode.new) if new.text))
    for word in (
        w for words in lists for w in words if w.text in MISSING and BLANK not in codes_of(words)
    ):
        if not any(counts[text.code(word.text)] for counts in observed.counts.values()):
            raise refusal(
                "undeclared-code",
                f"`{word.text}` is read as a blank, so no response has this code",
                word.span,
                'for a blank, write `""`; if it is an answer, spell it otherwise in the data',
            )


def _refuse_other_format(
    observed: ObservedCodes, by_item: Mapping[str, Recoding], faulty: Mapping[str, Codes]
) -> None:
    """Refuses a `codes` for all items that suits only some, as when it reaches an essay too."""
    suited = [
        i
        for i, recoding in by_item.items()
        if observed.counts[i].keys() & recoding.values.keys() - {BLANK}
    ]
    unsuited = [
        item for item, codes in faulty.items() if codes.items is None and item not in suited
    ]
    if unsuited and suited:
        raise refusal(
            "undeclared-code",
            f"no response to {names.runs(unsuited, list(by_item))} is among these codes",
            faulty[unsuited[0]].span,
            f"limit the statement with `! items({names.runs(suited, list(by_item))})`",
        )


def _refuse_second_header(observed: ObservedCodes, by_item: Mapping[str, Recoding]) -> None:
    """Refuses a row of text in every item: survey tools put the wording under the column names."""
    rows: set[int] | None = None
    for item, known in by_item.items():
        meant = {*unanswered(known), *(c for c, v in known.values.items() if v in known.declared)}
        once = [c for c, n in observed.counts[item].items() if n == 1 < len(c) and c not in meant]
        words = [code for code in once if text.number(code) is None][:_MOST_CODES_NAMED]
        text_rows = set(map(observed.answers[item].first_row, words))
        if not (rows := text_rows if rows is None else rows & text_rows):
            return
    if rows and len(by_item) > 1 and observed.table.n_rows > _MOST_CODES_NAMED:
        raise refusal(
            "malformed-data",
            f"{observed.table.place(min(rows))} of {observed.table.name} holds text in every "
            "item's column, like a second header",
            hint="remove it, so that the responses follow the column names",
        )


def _missing_codes(
    spec: Spec, codebooks: Mapping[str, Codebook]
) -> tuple[dict[str, dict[str, str]], dict[str, set[str]]]:
    """Each item's codes with their reasons, and those of them that are scored wrong."""
    items = list(codebooks)
    missing: dict[str, dict[str, str]] = {item: {} for item in items}
    wrong: dict[str, set[str]] = {item: set() for item in items}
    of_items = [statement for statement in spec.missing if statement.columns is None]
    for statement in sorted(of_items, key=lambda s: (s.items is not None, s.wrong)):
        named = codes_of(statement.codes)
        for item in names.scope(statement, items):
            codes, labels = with_labelled(named, codebooks[item]), codebooks[item].labels
            for code in codes:
                earlier = missing[item].get(code) or labels.get(code) or "missing"
                missing[item][code] = statement.reason or earlier
            (wrong[item].update if statement.wrong else wrong[item].difference_update)(codes)
    return missing, wrong


def with_labelled(codes: Sequence[str], codebook: Codebook) -> list[str]:
    """A word also stands for the codes that have it as their value label."""
    words = {code for code in codes if text.number(code) is None}
    return [*codes, *(c for c, label in codebook.labels.items() if text.folded(label) in words)]


def _with_declared(
    recode: Mapping[str, str], declared: Mapping[str, str], missing: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """`recode` and `missing` with the file's own missing codes, which `recode` can bring back."""

    def is_gone(old: str, new: str) -> bool:
        return new in declared and (new == old or new not in _USUAL_CATEGORIES)

    recode = {old: BLANK if is_gone(old, new) else new for old, new in recode.items()}
    still_missing = {code: reason for code, reason in declared.items() if not recode.get(code)}
    return recode, {**still_missing, **missing}


def in_known_codes(
    table: Table, response: str | None, raw: Mapping[str, Answers], known: Mapping[str, Coding]
) -> dict[str, Answers]:
    """New answers in the fit's codes: a declared missing code is a blank, and `TRUE` is 1.

    Both yield to a meaning that the fit's spec gave them. `response` is the column of long data.
    """

    def heeding(item: str, answers: Answers) -> Answers:
        coding = known[item]
        recoded = (code for code, k in coding.categories.items() if coding.labels[k] != code)
        meant = {*unanswered(coding), *recoded}
        spelled = dict.fromkeys(table.codebook(response or item).missing.keys() - meant, BLANK)
        if {*coding.categories, *meant} & _LOGICAL.keys() == {"0", "1"}:
            spelled = _LOGICAL | spelled
        return replace(answers, codes=tuple(spelled.get(code, code) for code in answers.codes))

    return {item: heeding(item, answers) for item, answers in raw.items()}


def _recodes(statements: Sequence[Recode], items: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each item's mapping. Statements that name it add up, and override those that do not."""
    by_item: dict[str, tuple[dict[str, str], bool]] = {}
    source: dict[tuple[str, str], Recode] = {}
    for statement in sorted(statements, key=lambda s: s.items is not None):
        scoped = statement.items is not None
        for item in names.scope(statement, items):
            if item not in by_item or by_item[item][1] != scoped:
                by_item[item] = {}, scoped
            for old, new in zip(codes_of(statement.old), codes_of(statement.new)):
                if by_item[item][0].setdefault(old, new) != new:
                    about = f"the code `{old}` of `{item}`"
                    raise names.contradiction(about, source[item, old].span, statement.span)
                source[item, old] = statement
    return {item: mapping for item, (mapping, _) in by_item.items()}


def _refuse_recoding_missing(recode: Recode, missing: Missing, items: Sequence[str]) -> None:
    """Refuses a `recode` from or to a missing code, since `missing` runs first."""
    if set(names.scope(recode, items)).isdisjoint(names.scope(missing, items)):
        return
    missing_codes = codes_of(missing.codes)
    overridden = missing.items is not None and recode.items is None
    for old, new in zip(codes_of(recode.old), codes_of(recode.new)):
        if old in missing_codes and new not in (*missing_codes, BLANK) and not overridden:
            problem = f"these statements contradict each other about the code `{old}`"
            hint = "limit `missing` with `! items(...)` to the items where it means no response"
        elif (
            old not in missing_codes
            and new in missing_codes
            and new not in {*_USUAL_CATEGORIES, BLANK}
        ):
            problem = f"this would make `{new}` a category, as `missing` runs before `recode`"
            hint = f"if `{old}` means no response, write `missing {_spelled(old)};` instead"
        else:
            continue
        raise Refusal(Diagnostic("contradiction", problem, recode.span, hint, missing.span))


def _refuse_joined_key(
    key: Key, items: Sequence[str], valid: Mapping[str, tuple[frozenset[str], Codes]]
) -> None:
    """Refuses a key in one word with a character for each item, as ConQuest writes it."""
    joined = key.answers[0].text
    codes = {code for item in items if item in valid for code in valid[item][0]}
    fits = len(key.answers) == 1 < len(joined) == len(items) and set(text.folded(joined)) <= codes
    if fits and all(len(code) == 1 for code in codes):
        raise refusal(
            "wrong-length",
            "this key is a single answer, where each item needs its own",
            key.answers[0].span,
            f"separate them: `key ({', '.join(joined)});`",
        )


def _keyed(item: str, values: dict[str, str], answer: Word, has_codes: bool) -> dict[str, str]:
    if not has_codes:
        raise refusal(
            "incomplete",
            f"`{item}` has a key but no `codes`, so a missing code could be marked wrong",
            answer.span,
            f"list its valid answers, as in `codes a, b, c, d ! items({item});`",
        )
    if answer.text not in values.values():
        raise refusal(
            "undeclared-code",
            f"the key `{answer.text}` is not a valid code of `{item}`",
            answer.span,
            f"its codes are {listed(sorted(set(values.values())), 12)}",
        )
    return {code: str(int(value == answer.text)) for code, value in values.items()}
