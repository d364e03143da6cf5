"""The tables of a model with classes or skills: its persons, and the rows that `fit.json` gains."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from irtlang.coding import names
from irtlang.coding.class_names import split_group
from irtlang.coding.encoding import Encoded
from irtlang.coding.schema import Diagnosis, Schema
from irtlang.data.arrays import among, flags, from_numpy, only, strings
from irtlang.data.deferred import pd
from irtlang.data.writing import Columns
from irtlang.estimation.mml import Maximum
from irtlang.grammar.diagnostics import listed
from irtlang.graph.arrays import Floats
from irtlang.graph.latent.discrete import Discrete
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import ADDITIVE
from irtlang.model.build import Bound
from irtlang.model.discrete.skills import digits
from irtlang.results.person_table import person_ids, person_notes
from irtlang.scoring.states import Classification, classify

Row = dict[str, Any]
COLUMNS = {
    "classes": ("class", "share", "se", "n_modal", "mean_posterior"),
    "probabilities": ("item", "category", "state", "estimate", "se", "status", "group"),
    "odds_ratios": ("covariate", "class", "odds_ratio", "se", "lower", "upper", "p"),
    "skills": ("skill", "n_items", "prevalence", "se", "mastered", "identified"),
    "profiles": ("profile", "group", "share", "se", "status", "merged", "block"),
    "enumeration": (
        *("classes", "n_parameters", "deviance", "aic", "bic", "adjusted_bic", "entropy"),
        *("smallest_class", "recurred", "starts", "bootstrap_p", "replicates", "chosen", "note"),
    ),
}
_Z = float(special.ndtri(0.975))


def state_columns(schema: Schema, encoded: Encoded, graph: ModelGraph, point: Floats) -> Columns:
    """One row for each person. Whoever has no responses gets the prior, and is assigned nothing."""
    assert graph.discrete is not None
    everyone = replace(encoded.everyone, weights=np.ones(len(encoded.everyone)))
    posterior = classify(graph, everyone, point, states=schema.diagnosis is None)
    if schema.diagnosis:
        columns = _mastery(schema.diagnosis, graph.discrete, posterior)
    else:
        assert posterior.states is not None
        columns = {"class": posterior.states.argmax(axis=1) + 1}
        columns |= {f"p_{name}": p for name, p in zip(schema.classes, posterior.states.T)}
    suffixes = [f"_{d.name}" for d in schema.dimensions] if schema.dimensions[1:] else [""]
    for d, suffix in enumerate(suffixes) if posterior.trait is not None else ():
        moments = {suffix: np.asarray(posterior.trait)[:, d]}
        if posterior.within is not None:
            by_class = enumerate(schema.classes)
            moments |= {f"{suffix}_{name}": posterior.within[:, c, d] for c, name in by_class}
        for ending, values in moments.items():
            columns |= {f"eap{ending}": values[:, 0], f"eap_se{ending}": values[:, 1]}
    unanswered = everyone.lengths == 0
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            values[
                unanswered & ~encoded.has_prior if name.startswith(("p_", "eap")) else unanswered
            ] = None
        else:
            assigned = from_numpy(values) if isinstance(values, np.ndarray) else values
            columns[name] = only(assigned, from_numpy(~unanswered))
    leading: dict[str, Any] = {"id": person_ids(encoded.persons, schema.rows)}
    leading["n_responses"] = everyone.lengths.astype(np.int64)
    return leading | columns | {"note": person_notes(schema, encoded)}


def _mastery(diagnosis: Diagnosis, discrete: Discrete, posterior: Classification) -> dict[str, Any]:
    """The persons' columns on skills, profiles and achievement levels."""
    assert posterior.likeliest is not None
    characters = np.empty(posterior.mastery.shape, np.uint8)
    for block, states in zip(discrete.blocks, posterior.likeliest.T):
        undetermined = block.mastery % 1 > 0
        characters[:, block.skills] = np.where(undetermined, ord("*"), ord("0") + block.mastery)[
            states
        ]
    # A probability that equals the threshold survives rounding.
    credited = posterior.shown if diagnosis.on_evidence else posterior.mastery
    mastered = credited >= diagnosis.threshold - 1e-9

    def count(skills: Sequence[str]) -> Any:
        return mastered[:, [diagnosis.skills.index(skill) for skill in skills]].sum(axis=1)

    columns: dict[str, Any] = {f"p_{x}": p for x, p in zip(diagnosis.skills, posterior.mastery.T)}
    columns["profile"], columns["profile_probability"] = (
        _texts(characters),
        posterior.likeliest_probability,
    )
    columns["mastery"] = _texts(mastered.astype(np.uint8) + ord("0"))
    columns["n_mastered"] = total = count(diagnosis.subject_skills)
    for name, skills in diagnosis.standards.items():
        columns[f"n_mastered_{name}"] = count(skills)
    if diagnosis.cuts:
        level = np.searchsorted(diagnosis.cuts, total, side="right")
        columns["level"] = strings(diagnosis.levels).take(from_numpy(level))
    return columns


def _texts(characters: Any) -> pa.Array:
    """Each row of bytes as one text."""
    (count, width), data = characters.shape, pa.py_buffer(characters.ravel())
    return pa.Array.from_buffers(pa.binary(width), count, [None, data]).cast(pa.string())


def state_summary(bound: Bound, maximum: Maximum, summary: Row, persons: Columns | None) -> Row:
    """`summary` with the tables of classes or skills. Without a maximum there are no `persons`."""
    schema, weights = bound.schema, bound.sample.weights
    by_kind: dict[str, list[Row]] = {}
    for row in summary["parameters"]:
        by_kind.setdefault(row["kind"], []).append(row)
    failed = sum(deviance is None for deviance in maximum.starts)
    penalty = summary["n_parameters"] * math.log((bound.n_persons + 2) / 24)
    added: Row = {
        "adjusted_bic": maximum.deviance + penalty,
        "starts": {"tried": len(maximum.starts), "failed": failed, "recurred": maximum.recurred},
        "probabilities": list(_probabilities(schema, summary["parameters"])),
    }
    if persons is None:
        return summary | added
    if schema.diagnosis:
        added |= _of_skills(bound, schema.diagnosis, by_kind, persons)
    else:
        posterior = np.array([persons[f"p_{name}"][bound.calibrating] for name in schema.classes]).T
        added |= _of_classes(schema, by_kind, posterior, weights)
    cautions = [{"topic": "caution", "text": words} for words in _cautions(bound, added)]
    return summary | added | {"notes": [*cautions, *summary["notes"]]}


def _probabilities(schema: Schema, parameters: Sequence[Row]) -> Iterator[Row]:
    """The response probabilities by state. A DINA or DINO state is named by one pattern."""
    items = {item.name: item for item in schema.items}
    kinds = ("prob", "guess", "slip") if schema.diagnosis else ("prob",)
    for row in (row for row in parameters if row["kind"] in kinds):
        latent_class, group = split_group(row["group"], schema.classes)
        item, estimate = items[row["levels"][0]], row["estimate"]
        category, state = item.coding.labels[1], row["levels"][-1]
        if schema.diagnosis is None:
            category, state = row["levels"][1], latent_class
        elif row["kind"] != "prob":
            state = "01"[row["kind"] == "slip"] * len(item.skills)
            estimate = 1 - estimate if row["kind"] == "slip" and estimate is not None else estimate
        values = item.name, category, state, estimate, row["se"], row["status"], group
        yield dict(zip(COLUMNS["probabilities"], values))


def groups_as_items(probabilities: pd.DataFrame) -> pd.DataFrame:
    """The table without `group`, whose values make items of their own, such as `q1 @DEU`."""
    suffix = (" @" + probabilities["group"].astype("string")).fillna("")
    return probabilities.assign(item=probabilities["item"] + suffix).drop(columns="group")


def _of_classes(
    schema: Schema, by_kind: Mapping[str, list[Row]], posterior: Floats, weights: Floats
) -> Row:
    shares = [row for row in by_kind["share"] if not row["levels"]]
    modal, rows = posterior.argmax(axis=1), []
    for c, share in enumerate(shares):
        size = float(weights[modal == c].sum())
        certainty = float(weights[modal == c] @ posterior[modal == c, c]) / size if size else None
        values = share["group"], share["estimate"], share["se"], round(size), certainty
        rows.append(dict(zip(COLUMNS["classes"], values)))
    entropy = float(np.average(special.entr(posterior).sum(axis=1), weights=weights))
    by_size = (np.diff([share["estimate"] for share in shares]) < 1e-6).all()
    return {
        "classes": rows,
        "class_order": "largest first"
        if by_size
        else "as the spec's values and constraints have it",
        "entropy": 1 - entropy / math.log(schema.n_classes) if schema.n_classes > 1 else None,
        "odds_ratios": [_odds_ratio(row) for row in by_kind.get("odds_ratio", ())],
    }


def _odds_ratio(row: Row) -> Row:
    """An odds ratio with Wald's interval and test, on the logarithm."""
    ratio, error = row["estimate"], row["se"]
    values = [row["levels"][0], row["group"], ratio, error, None, None, None]
    if error and ratio and (log_error := error / ratio) < 100:
        p = 2 * float(special.ndtr(-abs(math.log(ratio)) / log_error))
        values[4:] = ratio * math.exp(-_Z * log_error), ratio * math.exp(_Z * log_error), p
    return dict(zip(COLUMNS["odds_ratios"], values))


def _of_skills(
    bound: Bound, diagnosis: Diagnosis, by_kind: Mapping[str, list[Row]], persons: Columns
) -> Row:
    schema, discrete, weights = bound.schema, bound.graph.discrete, bound.sample.weights
    assert discrete is not None
    unidentified, merged_with = set[str](), dict[tuple[str, ...], list[str]]()
    for block in discrete.blocks:
        skills = [diagnosis.skills[k] for k in block.skills]
        unidentified |= {x for x, p in zip(skills, block.mastery.T) if (p % 1).any()}
        for state in range(block.n_states) if block.state is not None else ():
            profiles = [digits(x) for x in np.asarray(block.profiles)[block.state == state]]
            merged_with[(*skills[: len(discrete.blocks) > 1], profiles[0])] = profiles
    members = {diagnosis.skills[b.skills[0]]: b.skills for b in discrete.blocks}
    prevalence = {r["levels"][0]: r for r in by_kind["prevalence"] if r["group"] is None}

    digit_rows = persons["mastery"].take(from_numpy(bound.calibrating)).to_pylist()
    reported = np.frombuffer("".join(digit_rows).encode(), np.uint8).reshape(
        len(weights), -1
    ) == ord("1")

    def skill(name: str) -> Row:
        count = sum(name in i.skills and i.name not in schema.dropped for i in schema.items)
        above = reported[:, diagnosis.skills.index(name)]
        row, mastered = prevalence[name], float(np.average(above, weights=weights))
        values = name, count, row["estimate"], row["se"], mastered, name not in unidentified
        return dict(zip(COLUMNS["skills"], values))

    def profile(row: Row) -> Row:
        *first, name = row["levels"]
        block = " ".join(diagnosis.skills[k] for k in members[first[0]]) if first else None
        merged = " ".join(merged_with.get(tuple(row["levels"]), [])[1:])
        values = name, row["group"], row["estimate"], row["se"], row["status"], merged, block
        return dict(zip(COLUMNS["profiles"], values))

    def share(level: str) -> float:
        at_level = flags(among(persons["level"], [level]))[bound.calibrating]
        return float(np.average(at_level, weights=weights))

    levels = [
        {"level": name, "from": cut, "share": share(name)}
        for name, cut in zip(diagnosis.levels, (0, *diagnosis.cuts))
    ]
    return {
        "skills": [skill(name) for name in diagnosis.skills],
        "profiles": [profile(row) for row in by_kind.get("share", ())],
        "levels": levels,
    }


def _cautions(bound: Bound, added: Row) -> Iterator[str]:
    starts, schema = added["starts"], bound.schema
    if starts["recurred"] == 1 < starts["tried"]:
        yield (
            f"Only one of {starts['tried']} starts reached this maximum, so a better one may "
            f"exist. Try `estimate ! starts={min(1000, 5 * starts['tried'])};`."
        )
    if small := [r["class"] for r in added.get("classes", ()) if r["share"] * bound.n_persons < 10]:
        yield f"Under 10 persons are expected in {listed(small)}; consider fewer classes."
    ends: dict[tuple[str, str | None], dict[str, float]] = {}
    for row in added["probabilities"] if schema.diagnosis else ():
        if len(set(row["state"])) == 1 and row["estimate"] is not None:
            ends.setdefault((row["item"], row["group"]), {})[row["state"][0]] = row["estimate"]
    if falling := [item for (item, _), p in ends.items() if p.get("1", 1) < p.get("0", 0)]:
        where = names.runs(falling, [item.name for item in schema.items])
        yield f"Masters do worse than others on {where}; check the key and the Q-matrix."
    freed_origins = sum(bound.graph.roles[min(eq.weights)] in ADDITIVE for eq in bound.freed)
    n_scales = sum(not dimension.nested for dimension in schema.dimensions)
    if schema.kind == "mixture" and freed_origins < (schema.n_classes - 1) * n_scales:
        yield (
            "Each class has its own origin, so θ cannot be compared between classes; `eap` "
            "averages over them. `equal item[NAME];` for a common item gives them one origin."
        )
