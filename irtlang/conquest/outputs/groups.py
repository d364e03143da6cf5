"""The groups that `group` splits a report into. They play no part in the model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irtlang import text
from irtlang.conquest.lowering.values import Lowered
from irtlang.grammar.diagnostics import listed, printable, refusal
from irtlang.graph.arrays import Flags, distinct_rows
from irtlang.spec.values import Word

EVERYONE = "All Students"
_MOST_GROUPS = 1000


def groups_of(
    lowered: Lowered, variables: Sequence[Word], keep: Sequence[Word] = ()
) -> dict[str, Flags]:
    """Each combination of values that occurs, with its members among all persons.

    With `keep`, only those that hold one of its values.
    """
    if not variables:
        return {}
    cases, groups = lowered.cases, {}
    names = [text.find(v.text, list(cases.variables), "variable", v.span) for v in variables]
    columns = [cases.variables[name] for name in names]
    combination, first = distinct_rows(*(column.index for column in columns))
    if len(first) > _MOST_GROUPS:
        raise refusal(
            "too-large",
            f"that makes {len(first):,} groups, and the most for a report is {_MOST_GROUPS:,}",
            variables[0].span,
            "group by a variable with fewer values",
        )
    wanted = {text.code(value.text) for value in keep}
    for number, case in enumerate(first):
        values = [c.labels[c.index[case]] if c.index[case] >= 0 else "missing" for c in columns]
        if not wanted or wanted.intersection(map(text.code, values)):
            members = np.zeros(len(lowered.bound.encoded.everyone), bool)
            members[cases.persons[combination == number]] = True
            groups[" ".join(_named(lowered, *pair) for pair in zip(names, values))] = members
    if not groups:
        hint = f"the values are {listed(columns[0].labels)}"
        raise refusal(
            "unknown-name", f"no case has one of these values of `{names[0]}`", keep[0].span, hint
        )
    return groups


def with_everyone(lowered: Lowered, variables: Sequence[Word]) -> dict[str, Flags]:
    everyone = np.ones(len(lowered.bound.encoded.everyone), bool)
    return {EVERYONE: everyone, **groups_of(lowered, variables)}


def _named(lowered: Lowered, variable: str, value: str) -> str:
    label = lowered.labels.get(variable, {}).get(value)
    return printable(f"{variable.lower()} {value}" + (f" ({label})" if label else ""))
