"""Columns other than responses: facets, groups and covariates, with their own missing codes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.responses.codes import codes_of, with_labelled
from irtlang.coding.schema import MISSING_LEVEL, Column, Note
from irtlang.coding.validation.missing_codes import missing_codes
from irtlang.coding.validation.missing_names import among_capitals
from irtlang.data.table import Levels, Table
from irtlang.grammar.diagnostics import Refusal, counted, listed, refusal, suggestion
from irtlang.graph.arrays import Flags, Floats, Ints, distinct_rows
from irtlang.spec.values import Spec

_MOST_LABELS = 100


def describe(spec: Spec, table: Table, name: str, missing: str | None = None) -> Column:
    """The column as the spec treats it. `missing` is the option of the statement that uses it."""
    codes: list[str] = []
    for statement in spec.missing:
        if name in names.selected(statement.columns or (), table.columns, "column"):
            codes += with_labelled(codes_of(statement.codes), table.codebook(name))
    recode: dict[str, str] = {}
    recodes = [
        r for r in spec.recodes if name in names.selected(r.columns or (), table.columns, "column")
    ]
    for recoding in recodes:
        for old, new in zip(recoding.old, recoding.new):
            if recode.setdefault(old.text, new.text) != new.text:
                raise names.contradiction(
                    f"`{old.text}` in `{name}`", recodes[0].span, recoding.span
                )
    codes += [code for code in _declared(table, name, recode) if code not in codes]
    blank: Literal["refuse", "drop", "level"] = (
        "refuse" if missing is None else "drop" if missing == "drop" else "level"
    )
    return Column(name, tuple(codes), recode, blank)


def _declared(table: Table, name: str, recode: Iterable[str]) -> list[str]:
    """The codes that the file declares missing, but for those that `recode` gives a meaning."""
    recoded = set(map(text.code, recode))
    return [code for code in table.codebook(name).missing if code not in recoded]


def labels(table: Table, column: Column) -> Levels:
    """The column's labels after `missing` and `recode`, spelled as in the file."""
    if column.crossed:
        return _crossed(column, [labels(table, part) for part in column.crossed])
    raw = table.levels(column.name, keep_na=True, keep_declared=bool(column.recode))
    # NA is Namibia among codes of two capitals, and elsewhere a missing value. A row to score
    # cannot show which, but the fit's levels do.
    all_labels = {*raw.labels, *column.levels} - {MISSING_LEVEL}
    is_code = among_capitals(all_labels)
    is_code |= "NA" in column.levels or "na" in map(text.code, column.recode)
    missing = {*column.missing, *_declared(table, column.name, column.recode)}
    missing |= set() if is_code else {"na"}
    by_code = {text.code(old): new for old, new in column.recode.items() if old not in raw.labels}

    def treated(label: str) -> str:
        code = text.code(label)
        recoded = "" if code in missing else column.recode.get(label, by_code.get(code, label))
        return recoded or column.recode.get("", "")

    cleaned = [treated(label) for label in (*raw.labels, "")]
    if column.numeric:
        cleaned = [text.code(label) for label in cleaned]
    if column.blank == "level":
        cleaned = [label or MISSING_LEVEL for label in cleaned]
    distinct = {label: k for k, label in enumerate(dict.fromkeys(filter(None, cleaned)))}
    index = np.array([distinct.get(label, -1) for label in cleaned], np.int32)
    return Levels(tuple(distinct), index.take(raw.index))


def _crossed(column: Column, parts: Sequence[Levels]) -> Levels:
    """The crossed levels of several columns."""
    for name, part in zip(column.sources[:-1], parts):
        if label := next((x for x in part.labels if "*" in x), None):
            raise refusal(
                "invalid-value",
                f"`{label}` in `{name}` holds a `*`, which joins the levels of `{column.name}`",
                hint=f'rename it with `recode ("{label}") (...) ! columns({name});`',
            )
    combination, first = distinct_rows(*(part.index for part in parts))
    complete = np.all([part.index[first] >= 0 for part in parts], axis=0)
    joined = ("*".join(part.labels[part.index[row]] for part in parts) for row in first[complete])
    return Levels(tuple(joined), np.where(complete, complete.cumsum() - 1, -1)[combination])


def numbers(table: Table, column: Column) -> Floats:
    """The column as numbers, with NaN where missing. Refuses any other text."""
    declared = table.codebook(column.name).missing
    missing = [text.number(code) for code in column.missing if code not in declared]
    if not column.recode and None not in missing:
        values = table.numbers(column.name)
        return np.where(np.isin(values, np.array(missing, float)), np.nan, values)
    labelled = labels(table, replace(column, blank="refuse"))
    parsed = [text.number(label) for label in labelled.labels]
    if None in parsed:
        row = int((labelled.index == parsed.index(None)).argmax())
        raise refusal(
            "not-a-number",
            f"`{labelled.labels[parsed.index(None)]}` in `{column.name}`, on {table.place(row)} of "
            f"{table.name}, is not a number",
            hint=f"correct it, or declare it with `missing ... ! columns({column.name});`",
        )
    return np.array([*parsed, np.nan], float).take(labelled.index)


def with_levels(table: Table, column: Column, labelled: Levels, rows: Flags) -> Column:
    """The column with the levels that these rows show, in order."""
    sizes = np.bincount(labelled.index[rows] + 1, minlength=len(labelled.labels) + 1)[1:]
    levels = [labelled.labels[k] for k in np.flatnonzero(sizes)]
    # The level made for missing values comes last, so that it is never the default reference.
    added = [label for label in levels if column.blank == "level" and label == MISSING_LEVEL]
    levels = text.in_level_order(label for label in levels if label not in added) + added

    def place(label: str) -> str:
        return table.place(int((rows & (labelled.index == labelled.labels.index(label))).argmax()))

    spelling: dict[str, str] = {}
    for label in levels:
        if (other := spelling.setdefault(text.code(label), label)) != label:
            raise refusal(
                "ambiguous",
                f"`{column.name}` holds both `{other}` ({place(other)}) and `{label}` "
                f"({place(label)}), which may be one level or two",
                hint=f'merge or rename one, as in `recode ("{label}") ("{other}") '
                f"! columns({column.name});`",
            )
    values = [text.number(label) for label in levels]
    if column.numeric and None in values:
        label = levels[values.index(None)]
        raise refusal(
            "not-a-number", f"`{label}` in `{column.name}`, on {place(label)}, is not a number"
        )
    if column.numeric:
        counts = [sizes[labelled.labels.index(label)] for label in levels]
        codes = missing_codes(np.array(values, float), counts, stated_values(column))
    else:
        codes = suspect_levels(levels, stated_values(column))
    if codes:
        first = levels[values.index(codes[0])]
        raise refusal(
            "suspected-missing-code",
            f"`{first}` in `{column.name}`, first on {place(first)}, looks like a missing code",
            hint=f"write {declaring(codes, column.name)}, or {confirming(codes, column.name)}",
        )
    return replace(column, levels=tuple(levels))


def suspect_levels(levels: Sequence[str], real: Sequence[float] = ()) -> list[float]:
    """The levels that look like missing codes. Words count as the first numbers of the scale.

    Raters and booklets skip numbers, so the rows that pile up beyond a small gap are no evidence.
    """
    words = itertools.count(1)
    named = [label for label in levels if label != MISSING_LEVEL]
    values = [next(words) if (x := text.number(label)) is None else x for label in named]
    return missing_codes(values, real=(*real, *range(next(words))))


def stated_values(column: Column) -> tuple[float, ...]:
    """The values that the spec names as real, in `valid` or as what `recode` gives."""
    recoded = (text.number(new) for new in column.recode.values())
    return (*column.valid, *(value for value in recoded if value is not None))


def declaring(codes: Iterable[float], name: str) -> str:
    """The statement that declares these codes missing, for a hint."""
    return f"`missing {_spelled(codes)} ! columns({name});`"


def confirming(codes: Sequence[float], name: str) -> str:
    """The statement that confirms these codes as real values, for a hint."""
    return f"for real values, `recode ({_spelled(codes)}) ({_spelled(codes)}) ! columns({name});`"


def _spelled(codes: Iterable[float]) -> str:
    return ", ".join(f"{code:.0f}" for code in codes)


def positions(labelled: Levels, levels: Sequence[str]) -> Ints:
    """Each row's position among `levels`: -1 where it is missing, -2 where it is none of them."""
    position = {text.cell_code(label): k for k, label in enumerate(levels)}
    index = [position.get(text.cell_code(label), -2) for label in labelled.labels]
    return np.array([*index, -1], np.int32).take(labelled.index)


def row_positions(table: Table, column: Column) -> Ints:
    """The `positions` of a table's rows among the column's own levels."""
    return positions(labels(table, column), column.levels)


def refuse_new_level(table: Table, column: Column, rows: Flags) -> None:
    """Refuses a level in these rows that the fit does not have."""
    labelled = labels(table, column)
    if (new := (positions(labelled, column.levels) == -2) & rows).any():
        label = labelled.labels[labelled.index[new.argmax()]]
        raise refusal(
            "fit-mismatch",
            f"the fit has no {column.name} `{label}`, which is on "
            f"{table.place(int(new.argmax()))} of {table.name}",
            hint=suggestion(label, column.levels, "levels"),
        )


def rows_in_words(table: Table, rows: Ints) -> str:
    """Rows in words: how many they are, and the first few."""
    first = [table.place(row) for row in rows[:5]]
    shown = listed(first) if len(rows) <= 5 else ", ".join([*first, "..."])
    return f"{counted(len(rows), 'row')} of {table.name}: {shown}"


def missing_refusal(table: Table, column: Column, rows: Ints, statement: str, keep: str) -> Refusal:
    """The refusal for rows without a value. `keep` is the option that would keep them."""
    means = "a missing indicator" if keep == "indicator" else f"a {keep} of their own"
    return refusal(
        "missing-value",
        f"`{column.name}` is missing in {rows_in_words(table, rows)}",
        hint=f"add `! missing=drop` to `{statement}` to leave them out, or `! missing={keep}` to "
        f"keep them, with {means}",
    )


def file_notes(table: Table, used: Iterable[Column]) -> Iterator[Note]:
    """Notes on how these columns were read, and on what an SPSS or Stata file says of them."""
    parts = {part.name: part for column in used for part in column.parts}
    for name, column in parts.items():
        if "NA" in column.levels:
            words = f"NA is taken as a level of {name}. If it means no value, write "
            yield Note("caution", f"{words}`missing NA ! columns({name});`.")
        codebook, codes = table.codebook(name), list(map(text.code, column.levels))
        known = {c: label for c, label in codebook.labels.items() if c not in codebook.missing}
        if named := [f"{code} = {known[code]}" for code in codes if code in known]:
            yield Note("coding", f"Levels of {name}: {listed(named, _MOST_LABELS)}.")
        if declared := _declared(table, name, column.recode):
            labelled = table.levels(name, keep_declared=True)
            sizes = zip(labelled.labels, np.bincount(labelled.index[labelled.index >= 0]).tolist())
            counts = [f"{n:,} {codebook.missing[c]} ({c})" for c, n in sizes if c in declared]
            if counts:
                yield Note("coding", f"Declared missing in {name}: {listed(counts)}.")


def unused_recodes(spec: Spec, table: Table) -> Iterator[Note]:
    """Cautions on labels that `recode` names and no row has. One spec may serve several files."""
    for statement in spec.recodes:
        if chosen := names.selected(statement.columns or (), table.columns, "column"):
            by_column = (
                table.levels(name, keep_na=True, keep_declared=True).labels for name in chosen
            )
            present = {
                "",
                *(text.code(label) for column_labels in by_column for label in column_labels),
            }
            if unused := [old.text for old in statement.old if text.code(old.text) not in present]:
                words = f"`recode` names {listed(unused)}, which no row has in {listed(chosen)}."
                yield Note("caution", words)
