"""`regression`, `categorise` and `caseweight`: the columns that describe a case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from irtlang import text
from irtlang.coding import names
from irtlang.coding.validation.missing_codes import missing_codes
from irtlang.conquest.lowering.coding import Coder
from irtlang.conquest.lowering.table import SpecTable, refuse_blanks
from irtlang.conquest.lowering.variables import facet
from irtlang.conquest.script.values import Categorise
from irtlang.data.column import Column
from irtlang.grammar.diagnostics import Refusal, Span, listed, refusal
from irtlang.graph.arrays import Flags, Floats, Ints
from irtlang.spec.values import Regression, Term, Variable, Weight, Word


@dataclass(frozen=True, slots=True)
class Regressor:
    name: str  # in the names of its coefficients
    label: str
    dimensions: frozenset[int]
    span: Span


@dataclass
class Population:
    """Reads the columns, and then holds the table, the statements and the regressors."""

    coder: Coder
    spec_table: SpecTable
    case: Ints  # of each row of the table
    regressors: list[Regressor] = field(default_factory=list)

    def __post_init__(self) -> None:
        analysis, self.table = self.coder.analysis, self.spec_table.table
        self.counts: Flags = self.spec_table.answered  # the rows that take part in the estimation
        self.weight: Weight | None = None
        self._terms: list[Term] = []
        self._valid: list[float] = []
        self._blanks: dict[str, Ints] = {}
        if word := analysis.caseweight:
            column = self._column(self.coder.records.explicit(word), word.span)
            refuse_blanks(self._blanks, self.table, word.span)
            self.counts = self.counts & (self._numbers(column, word, "") != 0)
            self.weight = Weight(Word(column, span=word.span), span=word.span)
        categorised = {self.coder.records.named(c.variable): c for c in analysis.categorised}
        chosen = self._listed()
        columns = {name: self._column(name, span) for name, (_, span) in chosen.items()}
        if first := next((name for name in chosen if len(self._blanks[name])), None):
            refuse_blanks(self._blanks, self.table, chosen[first][1])
        for name, (dimensions, span) in chosen.items():
            if statement := categorised.pop(name, None):
                added = list(self._indicators(name, columns[name], statement))
            else:
                added = [self._numeric(name, columns[name], span)]
            self.regressors += [Regressor(*pair, dimensions, span) for pair in added]
        for name, statement in categorised.items():
            self.coder.notify(statement.span, f"`{name}` is no regressor, so this has no effect.")

    @property
    def regressions(self) -> tuple[Regression, ...]:
        valid = tuple(dict.fromkeys(self._valid))
        return tuple(
            Regression(tuple(self._terms), valid=valid, span=t.span) for t in self._terms[:1]
        )

    def _listed(self) -> dict[str, tuple[frozenset[int], Span]]:
        analysis, records = self.coder.analysis, self.coder.records
        by_name: dict[str, tuple[frozenset[int], Span]] = {}
        for regressor in analysis.regressors:
            if isinstance(part := regressor.variable, Word):
                chosen = [records.explicit(part)]
            else:
                chosen = names.selected((part,), records.fields.columns, "variable")
            dimensions = frozenset(
                d - 1 for d in regressor.dimensions or range(1, analysis.dimensions + 1)
            )
            for name in chosen:
                by_name[name] = dimensions | by_name.get(name, (dimensions,))[0], regressor.span
        return by_name

    def _column(self, name: str, span: Span) -> str:
        """Gives all the rows of a case its first value, and notes the cases that have none."""
        column, case = self.spec_table.columns[name], self.case
        if name in self.coder.layout.of_items:
            column, original = self.spec_table.namer(name), self.coder.records.fields.cells[name]
            self._add(column, original.take(self.coder.layout.source))
        cells, index = self.table.cells[column], self.table.levels(column).index
        if case.max() + 1 < len(case):
            rows = np.flatnonzero(index >= 0)[::-1]
            source = np.unique(case, return_index=True)[1]
            source[case[rows]] = rows
            if (odd := (index != index[source[case]]) & (index >= 0)).any():
                where = f"{self.table.place(int(odd.argmax()))} of {self.table.name}"
                if name in self.coder.layout.in_model:
                    hint = "what varies within a case belongs in `model` alone"
                    raise refusal(
                        "contradiction", f"`{name}` changes within a case on {where}", span, hint
                    )
                self.coder.notify(
                    span, f"`{name}` changes within a case on {where}. The first holds."
                )
            self._add(column, cells.take(source[case]))
            index = index[source[case]]
        blank = np.flatnonzero((index < 0) & self.counts)
        self._blanks[name] = blank[np.unique(case[blank], return_index=True)[1]]
        return column

    def _add(self, column: str, cells: Column) -> None:
        self.table = replace(self.table, cells={**self.table.cells, column: cells})

    def _numbers(self, column: str, word: Word, advice: str) -> Floats:
        try:
            return self.table.numbers(column)
        except Refusal as refused:
            (diagnostic,) = refused.diagnostics
            hint = f"write a plain number without units or thousands separators{advice}"
            raise Refusal(replace(diagnostic, span=word.span, hint=hint)) from None

    def _numeric(self, name: str, column: str, span: Span) -> tuple[str, str]:
        word = Word(column, span=span)
        advice = f'; for categories, write `categorise {name}("a":"b");`'
        values = self._numbers(column, word, advice)
        for value in (codes := missing_codes(values)):
            others = values[~np.isin(values, codes)]
            low, high = np.nanmin(others), np.nanmax(others)
            self._valid.append(value)
            self.coder.notify(
                span,
                f"`{name}` is {value:.0f} for some cases and lies from {low:.4g} to {high:.4g} for "
                f"others. If that means no value, write `dropcases {value:.0f} ! {name};`.",
            )
        self._terms.append(Term((Variable(word, span=span),), span=span))
        return column, name

    def _indicators(
        self, name: str, column: str, statement: Categorise
    ) -> Iterator[tuple[str, str]]:
        """Adds the terms of a categorised regressor, against the first level that is listed."""
        span, word = statement.span, Word(column, span=statement.span)
        factor = Term((Variable(word, "factor", span=span),), span=span)
        if not self.coder.has_data:
            self._terms.append(factor)
            self.coder.notify(span, f"`{name}` is dummy coded here, against its lowest level.")
            return
        table = replace(self.table, cells={name: self.table.cells[column]})
        variable = facet(replace(self.coder.records, fields=table), name, {})
        order = list(dict.fromkeys(k for word in statement.levels for k in variable.chosen([word])))
        values = [level.value for level in variable.levels]
        shown = set(np.unique(variable.index[self.counts]).tolist())
        self._check_levels(name, statement, [values[k] for k in sorted(shown - set(order))])
        if len(order := [k for k in order if k in shown]) < len(statement.levels):
            self.coder.notify(
                span, f"No case is in some levels of `{name}`. They get no coefficient."
            )
        is_plain = statement.coding == "dummy" and order == sorted(order)
        if is_plain and len(set(map(text.code, values))) == len(values):
            self._terms.append(factor)
            yield from ((f"{column}={values[k]}", f"{name} {values[k]}") for k in order[1:])
            return
        for k in order[1:]:
            coded = 1 * (variable.index == k) - (statement.coding == "effect") * (
                variable.index == order[0]
            )
            made = self.spec_table.namer(f"{column}_{values[k]}")
            self._add(made, Column(pa.array(coded, mask=variable.index < 0)))
            self._terms.append(Term((Variable(Word(made, span=span), span=span),), span=span))
            yield made, f"{name} {values[k]}"

    def _check_levels(self, name: str, statement: Categorise, unlisted: Sequence[str]) -> None:
        if unlisted:
            raise refusal(
                "undeclared-code",
                f"`{name}` is {listed(unlisted)} for some cases, which `categorise` does not list",
                statement.span,
                f"add the level, or write `dropcases {unlisted[0]} ! {name};`",
            )
