"""The tables of latent classes, mixtures and diagnostic models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from irtlang.coding.class_names import split_group
from irtlang.coding.parameter_files import OF_POPULATION
from irtlang.coding.schema import Diagnosis, Schema
from irtlang.grammar.diagnostics import counted, listed
from irtlang.render.text import number, p_value, paragraph, section, table
from irtlang.results.text.estimates import Row, error, estimate
from irtlang.spec.values import WITH_TRAIT

_Grid = dict[tuple[str, ...], dict[str, Row]]
_ACROSS = 5  # classes or groups side by side
_MOST_PROFILES = 32
_FIT = {  # headings and decimals
    "infit": ("infit", 2),
    "infit_t": ("t", 1),
    "outfit": ("outfit", 2),
    "outfit_t": ("t", 1),
    "rmsd": ("RMSD over the profiles", 3),
}
_TITLES = {
    "item": "Item locations",
    "slope": "Slopes",
    "design": "Design parameters",
    "difficulty": "Difficulties",
    "threshold": "Thresholds",
    "intercept": "Intercepts of nominal categories",
    "guess": "Guessing",
    "upper": "Upper asymptotes",
}


def overview(summary: Row) -> list[list[str]]:
    starts, rows = summary["starts"], []
    if starts["tried"] > 1:
        failed = f"; {starts['failed']} failed" * bool(starts["failed"])
        rows.append(
            ["Starts", f"{starts['recurred']} of {starts['tried']} reached this maximum{failed}"]
        )
    if summary.get("entropy") is not None:
        rows.append(["Entropy", f"{summary['entropy']:.3f} (1 if every person's class is certain)"])
    return rows


def enumeration(summary: Row) -> list[str]:
    if not (rows := summary.get("enumeration")):
        return []
    criteria = "aic", "bic", "adjusted_bic"
    best = {name: min(row[name] for row in rows if row[name] is not None) for name in criteria}
    lines = [
        [
            str(row["classes"]),
            number(row["n_parameters"], 0),
            number(row["deviance"], 2),
            *(number(row[name], 2) + " <"[row[name] == best[name]] for name in criteria),
            number(row["entropy"]),
            number(row["smallest_class"]),
            f"{row['recurred']} of {row['starts']}" if row["starts"] else "",
            number(row["bootstrap_p"]),
        ]
        for row in rows
    ]
    header = ["classes", "parameters", "deviance", "AIC ", "BIC ", "adj. BIC ", "entropy"]
    chosen = counted(next(row["classes"] for row in rows if row["chosen"]), "class", "classes")
    words = [f"< lowest. The fit with {chosen} has the lowest BIC, and is the one shown and saved."]
    if replicates := [row["replicates"] for row in rows if row["replicates"]]:
        span = " to ".join(map(str, sorted({min(replicates), max(replicates)})))
        words.append(f"p is the bootstrap test against one class fewer, from {span} replicates.")
    words += [
        f"{counted(r['classes'], 'class', 'classes')}: {r['note']}." for r in rows if r["note"]
    ]
    shown = table([*header, "smallest", "recurred", "p"], lines, ())
    return section("Number of classes", shown + [x for own in words for x in paragraph(own)])


def tables(summary: Row, schema: Schema) -> list[str]:
    if schema.diagnosis:
        return (
            _skills(summary, schema.diagnosis)
            + _items(summary, schema)
            + _item_fit(summary)
            + _profiles(summary)
        )
    grids: dict[str, _Grid] = {}
    for row in summary["parameters"]:
        kind, levels = row["kind"], tuple(row["levels"])
        if kind in ("logit", "regression"):
            kind, levels = "logit", levels or ("(constant)",)
        elif kind in OF_POPULATION:
            kind, levels = "ability", (kind, *levels)
        latent_class, group = split_group(row["group"], schema.classes)
        for name in [latent_class] if latent_class else schema.classes:
            if levels and kind != "odds_ratio":
                label = _in_group(levels[0], group), *levels[1:]
                grids.setdefault(kind, {}).setdefault(label, {})[name] = row
    titled = {
        "share": ("Shares of the classes in each group", ["group"]),
        "logit": ("Logits of the classes, against class1", ["covariate"]),
        "ability": ("Ability in each class", [""]),
        "prob": ("Response probabilities", ["item", "category"]),
    }
    names = {t.kind: [f.name for f in t.factors if not f.numeric] for t in schema.terms}
    titled |= {k: (_TITLES.get(k, k), names.get(k, [""])) for k in grids if k not in titled}
    lines = _classes(summary)
    for kind, (title, header) in titled.items():
        lines += section(title, _side_by_side(header, grids.get(kind, {})))
        lines += _odds_ratios(summary) if kind == "logit" else []
    return lines + _item_fit(summary)


def _item_fit(summary: Row) -> list[str]:
    if not (columns := [name for name in _FIT if name in summary["items"][0]]):
        return []
    rows = [
        [row["item"], f"{row['n']:,}", *(number(row[name], _FIT[name][1]) for name in columns)]
        for row in summary["items"]
    ]
    return section("Item fit", table(["item", "n", *(_FIT[name][0] for name in columns)], rows))


def _in_group(name: str, group: str | None) -> str:
    return name if group is None else f"{name} @{group}"


def _side_by_side(names: Sequence[str], grid: _Grid) -> list[str]:
    """Estimates and errors in columns. A label may have more parts than there are `names`."""
    columns, lines = list(dict.fromkeys(c for cells in grid.values() for c in cells)), list[str]()
    width = max([len(names), *map(len, grid)])

    def padded(label: Sequence[str]) -> list[str]:
        return [*label, *[""] * (width - len(label))]

    for first in range(0, len(columns), _ACROSS):
        shown = columns[first : first + _ACROSS]
        rows = [
            [*padded(label), *(f(cells.get(c)) for c in shown for f in (estimate, error))]
            for label, cells in grid.items()
        ]
        header = [*padded(names), *(x for c in shown for x in (f"{c} ", "se"))]
        lines += [""] * bool(lines) + table(header, rows, range(width))
    return lines


def _classes(summary: Row) -> list[str]:
    rows = [
        [
            r["class"],
            number(r["share"]),
            number(r["se"]),
            f"{r['n_modal']:,}",
            number(r["mean_posterior"]),
        ]
        for r in summary.get("classes", ())
    ]
    header = ["class", "share", "se", "persons assigned", "their mean posterior"]
    return section(f"Classes, {summary['class_order']}", table(header, rows)) if rows else []


def _odds_ratios(summary: Row) -> list[str]:
    rows = [
        [
            row["covariate"],
            row["class"],
            *(number(row[name]) for name in ("odds_ratio", "se")),
            "" if row["lower"] is None else f"{row['lower']:.3f} to {row['upper']:.3f}",
            p_value(row["p"]),
        ]
        for row in summary.get("odds_ratios", ())
    ]
    header = ["covariate", "class", "odds ratio", "se", "95% interval", "p"]
    return section("Odds ratios, against class1", table(header, rows, (0, 1)) if rows else [])


def _skills(summary: Row, diagnosis: Diagnosis) -> list[str]:
    rows = [
        [
            row["skill"],
            str(row["n_items"]),
            *(number(row[name]) for name in ("prevalence", "se", "mastered")),
            "" if row["identified"] else "rests on an equal split of merged profiles",
        ]
        for row in summary.get("skills", ())
    ]
    header = ["skill", "items", "prevalence", "se", f"share with p ≥ {diagnosis.threshold:g}", ""]
    by_group: _Grid = {}
    structure: _Grid = {}
    for row in summary["parameters"]:
        if row["kind"] == "prevalence" and row["group"] is not None:
            by_group.setdefault(tuple(row["levels"]), {})[row["group"]] = row
        elif row["kind"] in ("attribute", "slope", "mastery"):
            structure.setdefault((*row["levels"], row["group"] or ""), {})[row["kind"]] = row
    effects: _Grid = {}
    for row in (row for row in summary["parameters"] if row["kind"] == "association"):
        effects[(*row["levels"], row["group"] or "")] = {"association": row}
    higher_order = diagnosis.structure in WITH_TRAIT
    title = "Higher-order structure" if higher_order else "Mastery, given the prerequisites"
    levels = [[r["level"], str(r["from"]), number(r["share"])] for r in summary.get("levels", ())]
    shown = table(["level", "skills from", "share"], levels) if levels else []
    return [
        *section("Skills", table(header, rows, (0, 5)) if rows else []),
        *section("Prevalence in each group", _side_by_side(["skill"], by_group)),
        *section(title, _side_by_side(["skill", "group"], structure)),
        *section(
            "What mastering a skill adds to the logit of another",
            _side_by_side(["skill", "other", "group"], effects),
        ),
        *section(f"Achievement levels in {diagnosis.subject}", shown),
    ]


def _items(summary: Row, schema: Schema) -> list[str]:
    by_item: dict[str, dict[str | None, dict[str, list[Row]]]] = {}  # then by group, and by kind
    for row in summary["parameters"]:
        kind = "effect" if row["kind"] == "intercept" else row["kind"]
        by_group = by_item.setdefault("".join(row["levels"][:1]), {})
        by_group.setdefault(row["group"], {}).setdefault(kind, []).append(row)
    mixed = len({item.family for item in schema.items}) > 1
    noise, patterns, effects = [], [], []
    for item, row in zip(schema.items, summary["items"]):
        about = item.family * mixed, " ".join(item.skills), f"{row['n']:,}", number(row["mean"], 2)
        for k, (group, by_kind) in enumerate(by_item.get(item.name, {}).items()):
            label = [_in_group(item.name, group), *(x * (not k) for x in about)]
            if both := [*by_kind.get("guess", ()), *by_kind.get("slip", ())]:
                gap = 1 - sum(x["estimate"] or 0 for x in both)
                noise.append(
                    [*label, *(f(r) for r in both for f in (estimate, error)), number(gap)]
                )
            for j, r in enumerate(by_kind.get("prob", ())):
                patterns.append(
                    [*(x * (not j) for x in label), r["levels"][1], estimate(r), error(r)]
                )
            for j, r in enumerate(by_kind.get("effect", ())):
                name = "".join(r["levels"][1:]) or "(intercept)"
                effects.append([*(x * (not j) for x in label[:2]), name, estimate(r), error(r)])
    first = ["item", "family", "skills", "n", "mean"]
    return [
        line
        for title, header, rows in (
            ("Items", [*first, "guess ", "se", "slip ", "se", "1 - guess - slip"], noise),
            (
                "Probability of a right answer, by mastery of the item's skills",
                [*first, "pattern", "probability ", "se"],
                patterns,
            ),
            (
                "Effects (logits under LCDM, probabilities under A-CDM)",
                ["item", "family", "effect", "estimate ", "se"],
                effects,
            ),
        )
        for line in section(title, table(header, rows, (0, 1, 2)) if rows else [])
    ]


def _profiles(summary: Row) -> list[str]:
    grid: dict[tuple[str, ...], dict[str, Mapping[str, object]]] = {}
    for row in summary.get("profiles", ()):
        merged = row["merged"].split()
        label = row["block"] or "", row["profile"], listed(merged, 2)
        shown = {**row, "kind": "share", "estimate": row["share"]}
        grid.setdefault(label, {})[row["group"] or "share"] = shown
    size = {label: sum(float(str(r["share"])) for r in own.values()) for label, own in grid.items()}
    kept = sorted(
        sorted(grid, key=lambda x: -size[x])[:_MOST_PROFILES], key=lambda x: (x[0], -size[x])
    )
    lines = _side_by_side(
        ["skills", "profile", "together with"], {label: grid[label] for label in kept}
    )
    if rest := len(grid) - len(kept):
        lines += paragraph(f"And {rest:,} smaller ones, which fit.json and profiles.csv list.")
    return section("Profiles, largest first", lines)
