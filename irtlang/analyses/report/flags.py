"""Which statistics are past their limits, as a table and in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from irtlang.analyses.classical.scales import scales
from irtlang.analyses.dif.result import as_purified
from irtlang.analyses.report.evidence import Evidence, population
from irtlang.analyses.report.limits import FROM_BELOW, Limits
from irtlang.analyses.report.rival_models import FREE_SLOPES
from irtlang.grammar.diagnostics import listed
from irtlang.graph.arrays import components
from irtlang.results.flagging import CHANCE, CLEARLY, dependent, passed
from irtlang.results.item_table import NEGATIVE_REST, NEGATIVE_WITH_ABILITY, item_cautions

_COLUMNS = ["check", "level", "item", "other", "where", "value", "limit"]
_REVERSALS = NEGATIVE_REST, NEGATIVE_WITH_ABILITY
_MOST_ALIKE = 2  # phrases of one check about one subject
_GATHERED = {
    "infit_t": "t of the weighted mean square beyond ±{:g}",
    "item_rest": "item-rest correlation under {:g}",
    "distractor": "a distractor correlates over {:g} with the total",
}
_PHRASES = {  # what leads, and then each flag
    "infit": ("weighted mean square", "{value:.2f}"),
    "infit_t": ("t of the weighted mean square", "{value:.1f}"),
    "item_rest": ("item-rest correlation", "{value:.3f}"),
    "distractor": ("the total correlates", "{value:.2f} with distractor {where}"),
    "dif": ("DIF in logits of", "{value:.2f} by {where}"),
    "reliability": (
        "an EAP reliability of",
        "{value:.2f}, so the items are few or hardly go together; check the keys",
    ),
    "correlation": ("its dimensions differ; they correlate", "{value:.3f} ({where})"),
}
_WITH_ABILITY = " ({item_ability:.2f} with ability, where {item_ability_expected:.2f} is expected)"


@dataclass(frozen=True, slots=True)
class Finding:
    level: int
    subject: str
    words: str


def levels(check: str, table: pd.DataFrame, limits: Limits) -> pd.Series[int]:
    """How many limits each row of the table that a check looks at has passed."""
    count = passed(_values(check, table), limits[check], check in FROM_BELOW)
    if check == "infit":
        return count * (table["infit_t"] > CLEARLY)
    if check == "item_rest" and "of_expected" in limits:
        bar = limits["of_expected"][0] * table["item_ability_expected"]
        return count * (table["unexpected"].eq(True) & (table["item_ability"] < bar))
    if check == "distractor":
        draws = table["unexpected"] & (table["point_biserial_ability"] > limits[check][0])
        return count * (table["distractor"] & draws)
    if check == "dif":
        return count * ~(table["purified_p_adjusted"] >= CHANCE)
    return count * dependent(table, limits[check][0]) if check == "q3" else count


def flag_table(evidence: Evidence, limits: Limits) -> pd.DataFrame:
    """A row for each statistic past a limit, the gravest first."""
    parts = []
    for check, table in _checked(evidence):
        level = levels(check, table, limits)
        value = table["infit_t"] if check == "infit_t" else _values(check, table)
        limit = level.map(dict(enumerate(limits[check], start=1)))
        flagged = table.assign(check=check, level=level, value=value, limit=limit)[level > 0]
        parts.append(flagged.reindex(columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[2:5], "str")))
    flags = pd.concat(parts).astype({"level": int, "value": float, "limit": float})
    return flags.sort_values("level", ascending=False, kind="stable", ignore_index=True)


def unfitted(evidence: Evidence) -> list[Finding]:
    """What the report should have held and does not."""
    failed = {f"The model `{name}`": why for name, why in evidence.rivals.failures.items()}
    if evidence.dif:
        failed |= {f"DIF by `{name}`": why for name, why in evidence.dif.failures.items()}
    return [Finding(3, f"{what} could not be fitted:", f"{why}.") for what, why in failed.items()]


def findings(evidence: Evidence, flags: pd.DataFrame, limits: Limits) -> list[Finding]:
    """All that is amiss with one item, pair or model in one place, the gravest first."""
    about: dict[str, list[tuple[int, str]]] = {}
    for row in evidence.classical_items.dropna(subset="flag").to_dict("records"):
        is_subtask = pd.notna(row["part_of"])
        if is_subtask or pd.notna(row["suggested_key"]) or row["flag"] in _REVERSALS:
            which = f"subtask {row['item']}: " * is_subtask
            item = row["part_of" if is_subtask else "item"]
            words = "check the key: abler persons score lower"
            words = words if row["flag"] in _REVERSALS else row["flag"]
            about.setdefault(item, []).append((2, which + words))

    pairs, flags = flags[flags["check"] == "q3"], flags[flags["check"] != "q3"]
    subjects = flags["item"].fillna(flags["other"])
    # Many items with one mild flag each would bury the rest, so they share a line. A t is mild
    # without its mean square, since in a large sample any item has a large one.
    alone = ~subjects.duplicated(keep=False) & ~subjects.isin(about) & flags["item"].notna()
    is_mild = (flags["level"] == 1) | (flags["check"] == "infit_t")
    mild = flags[alone & is_mild & flags["check"].isin(_GATHERED)]
    mild = mild[mild.groupby("check")["level"].transform("size") > _MOST_ALIKE]
    gathered = [
        Finding(1, f"{len(rows):,} items", _gathered(str(check), rows))
        for check, rows in mild.groupby("check")
    ]
    by_slope, classical = (
        _explained_by_slope(evidence, limits),
        evidence.classical_items.set_index("item"),
    )
    for subject, of_subject in flags.drop(mild.index).groupby(subjects, sort=False):
        for check, rows in of_subject.groupby("check", sort=False):
            if check == "infit_t" and (of_subject["check"] == "infit").any():
                continue
            rows = rows.sort_values("value", ascending=check in FROM_BELOW)
            lead, each = _PHRASES[str(check)]
            words = f"{lead} {listed(map(each.format_map, rows.to_dict('records')), _MOST_ALIKE)}"
            if check == "dif" and subject in by_slope:
                words += ", which its slope and the levels' abilities may account for"
            if check == "item_rest" and "of_expected" in limits:
                words += _WITH_ABILITY.format_map(classical.loc[[subject]].to_dict("records")[0])
            about.setdefault(str(subject), []).append((int(rows["level"].max()), words))

    listing = [
        Finding(
            max(level for level, _ in phrases),
            subject,
            "; ".join(words for _, words in phrases) + ".",
        )
        for subject, phrases in sorted(about.items(), key=lambda pair: -len(pair[1]))
    ]
    listing = [*_dependent_sets(evidence.items, pairs), *listing, *gathered, *_cautions(evidence)]
    return sorted(listing, key=lambda finding: -finding.level)


def _dependent_sets(items: Sequence[str], pairs: pd.DataFrame) -> Iterator[Finding]:
    """One finding for each set of items that flagged pairs join, as a shared stem does."""
    first, second = (pd.Index(items).get_indexer(pd.Index(pairs[x])) for x in ("item", "other"))
    joined = components(len(items), first, second)
    sets = sorted(pairs.groupby(joined[first]), key=lambda group: -group[1]["value"].max())
    for number, rows in sets:
        members = [item for item, component in zip(items, joined) if component == number]
        words = f"they depend on each other, with a Q3 of {rows['value'].max():.2f}"
        if len(rows) > 1:
            top = rows.sort_values("value").iloc[-1]
            words += f" for {top['item']} with {top['other']}, the highest of {len(rows):,} pairs"
        subject = " with ".join(members) if len(rows) == 1 else listed(members)
        yield Finding(int(rows["level"].max()), subject, f"{words}.")


def _explained_by_slope(evidence: Evidence, limits: Limits) -> set[str]:
    """The items whose every DIF flag is about what a Rasch model makes of their free slope.

    A flat item lags behind in the abler level, by the gap in ability times what its slope lacks.
    """
    slopes = evidence.free_slopes["estimate"]
    if evidence.dif is None or slopes.empty or len(evidence.fit.schema.dimensions) > 1:
        return set()
    keys = ["variable", "reference", "focal"]
    gaps = evidence.dif.effects.query("model == 'DIF'").set_index(keys)[["difference", "d"]]
    rows = evidence.dif.items[levels("dif", evidence.dif.items, limits) > 0]
    gap = rows[keys].join(gaps, on=keys)
    lack = 1 - slopes.reindex(rows["item"]).to_numpy() / slopes.mean()
    # Real DIF moves the pooled slope too, by the share of variance that lies between the levels.
    left = (rows["difference"] - gap["difference"] * lack).abs() * (1 + gap["d"] ** 2 / 4)
    explained = (left < rows["difference"].abs() / 2) & (left < limits["dif"][0])
    return set(rows["item"]) - set(rows["item"][~explained])


def _gathered(check: str, rows: pd.DataFrame) -> str:
    lead = _GATHERED[check].format(rows.sort_values("level")["limit"].iloc[0])
    return f"{lead}: {listed(rows['item'], 20)}."


def _values(check: str, table: pd.DataFrame) -> pd.Series[float]:
    column = {"distractor": "point_biserial", "dif": "purified", "q3": "q3_posterior"}
    values = table[column.get(check, check)]
    return values.abs() if check in ("infit_t", "dif") else values


def _checked(evidence: Evidence) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each check with a table to look at, whose `item`, `other` and `where` place a flag."""
    facets = [t.assign(other=f"{name} " + t["level"]) for name, t in evidence.facet_fit.items()]
    for table in (evidence.item_fit, *facets):
        yield from (("infit", table), ("infit_t", table))
    items = evidence.classical_items
    yield "item_rest", items[items["part_of"].isna()]
    yield "distractor", evidence.options.assign(where=evidence.options["code"])
    if evidence.dif:
        rows = as_purified(evidence.dif.items)
        easier = rows["reference"].where(rows["difference"] > 0, rows["focal"])
        where = rows["variable"] + " (harder for " + rows["harder"] + " than " + easier + ")"
        yield "dif", rows.assign(where=where)
    yield "q3", evidence.q3
    yield "reliability", _reliabilities(evidence)
    rivals = {name: fit for name, fit in evidence.rivals.fits.items() if name != FREE_SLOPES}
    if len(rows := population(rivals, "correlation")):
        group = (" in " + rows["group"].astype("str")).fillna("")
        where = rows["dimension"] + " with " + rows["other"] + group
        yield "correlation", rows.assign(other="rival " + rows["model"], where=where)


def _reliabilities(evidence: Evidence) -> pd.DataFrame:
    """The reliabilities to check. Only they show a test whose items are all weak."""
    table, names = evidence.fit.reliability, scales(evidence.fit.schema.dimensions)
    other = "Dimension " + table["dimension"] if len(names) > 1 else "The test"
    return table.assign(reliability=table["eap"], other=other)[table["dimension"].isin(names)]


def _cautions(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.fit.summary
    # Reversed items have findings of their own.
    about_keys = set(item_cautions(summary["items"], _REVERSALS))
    for note in summary["notes"]:
        if note["topic"] == "caution" and note["text"] not in about_keys:
            yield Finding(2, "Model", note["text"])
    if evidence.dif:
        notes = evidence.dif.notes
        for note in notes[notes["topic"] == "caution"].to_dict("records"):
            yield Finding(0, f"DIF by {note['variable']}", note["text"])
