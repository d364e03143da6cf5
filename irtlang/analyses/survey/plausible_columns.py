"""The plausible values that a file holds, found by the names that the large studies use."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.persons.design_columns import matching, named
from irtlang.coding.validation.missing_codes import CUSTOMARY
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Floats

_PLAUSIBLE = (
    r"pv[_.]?(?P<k>\d+)[_.]?(?P<name>.*)",  # PV1MATH, pv1_reading
    r"(?P<name>.+?)[_.]?pv[_.]?(?P<k>\d+)",  # math_pv1
    r"pv[_.]?(?P<name>\D+?)[_.]?(?P<k>\d+)",  # PVLIT1
    r"(?P<name>[abmp]s[mpsr](?!ibm)[a-z]{3})(?P<k>0[1-5])",  # BSMMAT01; IBM holds benchmarks
)


def plausible_columns(table: Table, wanted: Sequence[str]) -> dict[str, list[str]]:
    """Each domain's columns. `wanted` holds domains, names with `*`, or one domain's columns."""
    found: dict[str, list[str]] = {}
    for column in table.columns:
        parts = next(filter(None, (re.fullmatch(p, column, re.I) for p in _PLAUSIBLE)), None)
        if parts:
            name = next(iter(text.matches(parts["name"], list(found))), parts["name"] or "")
            found.setdefault(name, []).append(column)
    found = {name: text.in_natural_order(own) for name, own in found.items() if len(own) > 1}
    if len(wanted) > 1 and all(text.matches(name, table.columns) for name in wanted):
        found = {"": [named(table, name) for name in wanted]}
    elif not wanted:
        found = _to_report(found, table)
    else:
        domains, found = found, {}
        for name in wanted:
            own = text.matches(name, list(domains))[:1]
            if not own and domains and "*" not in name and not _starts(table, name):
                text.find(name, list(domains), "domain", where=f" in {table.name}")
            found |= {own[0]: domains[own[0]]} if own else {name: matching(table, name)}
    if not found or min(map(len, found.values())) < 2:
        raise refusal(
            "unknown-name",
            f"{table.name} has no set of two or more plausible values"
            + (f" called {listed(wanted)}" if wanted else ", such as `pv1` and `pv2`"),
            hint="name their columns with `--values`, or put a saved fit before the data",
        )
    return found


def _to_report(domains: dict[str, list[str]], table: Table) -> dict[str, list[str]]:
    """Of the forms in which `score` writes a dimension's values, those in score points count."""
    forms: dict[tuple[bool, str], str] = {}
    for name in sorted(domains, key=len):
        if not re.match(r"(total_)?level(_|$)", name):
            plain = re.sub(r"^(total(_|$))?(scaled(_|$))?", "", name)
            forms[bool(re.match(r"total(_|$)", name)), plain] = name
    for (is_total, plain), name in forms.items():
        net = forms.get((False, plain), name)
        if is_total and table.text(domains[net][0]) != table.text(domains[name][0]):
            raise refusal(
                "ambiguous",
                f"in {table.name}, `{domains[net][0]}` is net of a facet's effect and "
                f"`{domains[name][0]}` keeps it, and nothing says which to report",
                hint=f"give `--values {net or 'pv'}` if the effect belongs to the test, or "
                f"`--values {name}` if to the persons; or fit with `facet ... ! of=test;` or "
                "`of=persons`",
            )
    plain_of = {name: plain for (_, plain), name in forms.items()}
    return {plain_of[name]: names for name, names in domains.items() if name in plain_of}


def _starts(table: Table, name: str) -> bool:
    return any(text.folded(column).startswith(text.folded(name)) for column in table.columns)


def plausible_values(table: Table, names: Sequence[str]) -> Floats:
    """(rows, values), with NaN for persons who have none, or a missing code such as 9997 in all."""
    values = np.column_stack([table.numbers(name) for name in names])
    first = values[:, 0]
    coded = np.isin(first, CUSTOMARY) & (values == first[:, None]).all(axis=1)
    values[coded & ((first > 96) | (first < -6))] = np.nan
    blank = np.isnan(values)
    if (partly := blank.any(axis=1) & ~blank.all(axis=1)).any():
        where = columns.places(table, np.flatnonzero(partly))
        raise refusal(
            "missing-value",
            f"only some of `{names[0]}` to `{names[-1]}` have a value in {where}",
            hint="give a person all plausible values or none",
        )
    return values
