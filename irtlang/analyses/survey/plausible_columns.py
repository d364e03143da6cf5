"""The plausible values that a file holds, found by the names that the large studies use."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from irtlang import text
from irtlang.coding import columns
from irtlang.coding.persons.design_columns import column_named, columns_matching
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
    selected: dict[str, list[str]] = {}
    for column in table.columns:
        parts = next(filter(None, (re.fullmatch(p, column, re.I) for p in _PLAUSIBLE)), None)
        if parts:
            name = next(iter(text.matches(parts["name"], list(selected))), parts["name"] or "")
            selected.setdefault(name, []).append(column)
    selected = {
        name: text.in_natural_order(domain) for name, domain in selected.items() if len(domain) > 1
    }
    if len(wanted) > 1 and all(text.matches(name, table.columns) for name in wanted):
        selected = {"": [column_named(table, name) for name in wanted]}
    elif not wanted:
        selected = _to_report(selected, table)
    else:
        domains, selected = selected, {}
        for name in wanted:
            columns = text.matches(name, list(domains))[:1]
            if not columns and domains and "*" not in name and not _starts(table, name):
                text.find(name, list(domains), "domain", where=f" in {table.name}")
            selected |= (
                {columns[0]: domains[columns[0]]}
                if columns
                else {name: columns_matching(table, name)}
            )
    if not selected or min(map(len, selected.values())) < 2:
        raise refusal(
            "unknown-name",
            f"{table.name} has no set of two or more plausible values"
            + (f" called {listed(wanted)}" if wanted else ", such as `pv1` and `pv2`"),
            hint="name their columns with `--values`, or put a saved fit before the data",
        )
    return selected


def _to_report(domains: dict[str, list[str]], table: Table) -> dict[str, list[str]]:
    """The domains to report. Of the forms that `score` writes, those in score points count."""
    forms: dict[tuple[bool, str], str] = {}
    for name in sorted(domains, key=len):
        if not re.match(r"(total_)?level(_|$)", name):
            stem = re.sub(r"^(total(_|$))?(scaled(_|$))?", "", name)
            forms[bool(re.match(r"total(_|$)", name)), stem] = name
    for (is_total, stem), name in forms.items():
        net = forms.get((False, stem), name)
        if is_total and table.text(domains[net][0]) != table.text(domains[name][0]):
            raise refusal(
                "ambiguous",
                f"in {table.name}, `{domains[net][0]}` is net of a facet's effect and "
                f"`{domains[name][0]}` keeps it, and nothing says which to report",
                hint=f"give `--values {net or 'pv'}` if the effect belongs to the test, or "
                f"`--values {name}` if to the persons; or fit with `facet ... ! of=test;` or "
                "`of=persons`",
            )
    stem_of = {name: stem for (_, stem), name in forms.items()}
    return {stem_of[name]: names for name, names in domains.items() if name in stem_of}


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
        where = columns.rows_in_words(table, np.flatnonzero(partly))
        raise refusal(
            "missing-value",
            f"only some of `{names[0]}` to `{names[-1]}` have a value in {where}",
            hint="give a person all plausible values or none",
        )
    return values
