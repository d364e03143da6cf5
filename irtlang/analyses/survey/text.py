"""The text of `irtlang summarise`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from irtlang.analyses.linking.text import remarks
from irtlang.grammar.diagnostics import printable
from irtlang.render.text import WIDTH, number, p_value, section, table

Row = Mapping[str, Any]
_PARTS = ("sampling", "imputation", "link")
_MOST_PAIRS = 400


def population_text(summary: Row) -> str:
    by, lines = summary["by"], [printable(summary["title"])]
    for domain, of_domain in itertools.groupby(summary["estimates"], lambda row: row["domain"]):
        rows, of = list(of_domain), f"{domain}: " if domain else ""
        sd = max(row["estimate"] for row in rows if row["statistic"] == "sd")
        decimals = min(6, max(1, 3 - math.ceil(math.log10(sd / 2)))) if sd > 0 else 3
        decimals = min(decimals, 3) if sd > 0.2 else decimals
        lines += section(_titled(of, "means"), _means(rows, by, [], decimals))
        spread, shares = _by_kind(rows)
        lines += section(_titled(of, "SD and percentiles (se)"), _wide(spread, by, decimals))
        lines += section(_titled(of, "percent in each level (se)"), _wide(shares, by, 1))
        pairs = [row for row in summary["differences"] if row["domain"] == domain]
        for column, of_column in itertools.groupby(pairs, lambda row: row["compared"]):
            differences = [
                {**row, column: f"{row['focal']} - {row['reference']}"} for row in of_column
            ]
            title = _titled(of, f"differences by {column}")
            if (count := sum(row["statistic"] == "mean" for row in differences)) > _MOST_PAIRS:
                lines += section(title, [f"  {count:,} pairs; `--out` and `--json` hold them."])
                continue
            spread, shares = _by_kind(differences)
            lines += section(f"{title}, in means", _means(differences, by, ["p"], decimals))
            lines += section(f"{title}, in SD and percentiles (se)", _wide(spread, by, decimals))
            lines += section(f"{title}, in percent in each level (se)", _wide(shares, by, 1))
    return "\n".join([*lines, *remarks(summary)])


def _titled(domain: str, words: str) -> str:
    return domain + words if domain else words[0].upper() + words[1:]


def _by_kind(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    others = [row for row in rows if row["statistic"] != "mean"]
    return [r for r in others if r["level"] is None], [r for r in others if r["level"] is not None]


def _means(rows: Sequence[Row], by: Sequence[str], also: Sequence[str], decimals: int) -> list[str]:
    def cells(row: Row) -> Iterator[str]:
        yield from (row[column] for column in by)
        yield f"{row['n']:,}" if "n" in row else ""
        yield from (number(row[name], decimals) for name in ("estimate", "se"))
        ends = [number(row[name], decimals) for name in ("lower", "upper")]
        yield " to ".join(ends) if ends[0] else ""
        yield number(row["df"], 0)
        yield p_value(row.get("p"))
        yield from (f"{x:.0%}" if (x := row.get(f"{part}_share")) else "" for part in _PARTS)

    header = [*by, "n", "difference" if also else "mean", "se", "95% interval", "df", "p", *_PARTS]
    means = (list(cells(row)) for row in rows if row["statistic"] == "mean")
    return table(header, means, range(len(by)))


def _wide(rows: Sequence[Row], by: Sequence[str], decimals: int) -> list[str]:
    """A column for each statistic, in as many tables as the width of the page asks for."""
    columns: dict[str, list[str]] = {}
    for row in rows:
        error = f" ({number(row['se'], decimals)})" if row["se"] else ""
        name = row["level"] or row["statistic"].replace("sd", "SD")
        columns.setdefault(name, []).append(number(row["estimate"], decimals) + error)
    groups = [list(x) for x in dict.fromkeys(tuple(row[c] for c in by) for row in rows)]

    def part(names: Sequence[str]) -> list[str]:
        cells = (group + [columns[name][g] for name in names] for g, group in enumerate(groups))
        return table([*by, *names], cells, range(len(by)))

    names = list(columns)
    for size in range(len(names), 0, -1):
        size = math.ceil(len(names) / math.ceil(len(names) / size))
        parts = [part(names[at : at + size]) for at in range(0, len(names), size)]
        if size == 1 or max(len(lines[0]) for lines in parts) <= WIDTH:
            return [line for lines in parts for line in ("", *lines)][1:]
    return []
