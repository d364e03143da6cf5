"""The result folder. It holds JSON and CSV only, and every later release must open it."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from irtlang import files
from irtlang.coding.schema import Schema
from irtlang.coding.schema_json import damaged, read_schema, schema_json
from irtlang.data.deferred import pd
from irtlang.data.writing import Columns, csv_bytes, unguarded
from irtlang.grammar.diagnostics import refusal
from irtlang.render.outputs import FINAL, FIT, SPEC
from irtlang.results.scale_summary import scale_rows
from irtlang.results.summary import FORMAT, Summary

FINAL_SPEC, ANCHORS, DESIGN, PROPERTIES = FINAL

_NUMBER = int | float
_FIGURE, _WORDS = _NUMBER | None, str | None
# What every `fit.json` of this format has.
_SHAPE = {
    "converged": bool,
    **dict.fromkeys(("n_parameters", "n_persons", "n_items", "n_responses", "iterations"), int),
    **dict.fromkeys(("deviance", "aic", "bic"), _NUMBER),
    **dict.fromkeys(("prior_penalty", "integration_error"), _FIGURE),
    **dict.fromkeys(("title", "failure"), _WORDS),
    **dict.fromkeys(("model", "stderr", "responses_hash"), str),
    "sampling_weights": bool,
    "design_effect": _NUMBER,
    "integration": {"adaptive": bool, "nodes": int, "testlet_nodes": int | None},
    "restrictions": [str],
    "reliability": [{"dimension": str, "eap": _FIGURE, "wle": _FIGURE}],
    "groups": [{"name": _WORDS, "n_persons": int}],
    "notes": [{"topic": str, "text": str}],
    "items": [{"item": str, "family": str, "n": int, "mean": _FIGURE, "flag": _WORDS}],
    "codes": [
        {"item": str, "code": str, "count": _NUMBER, "category": int | None, "score": _FIGURE}
    ],
    "parameters": [
        {
            **dict.fromkeys(("name", "status", "kind"), str),
            **dict.fromkeys(("estimate", "se"), _FIGURE),
            "levels": list,
            "group": _WORDS,
        }
    ],
}
# What that of a converged fit has too, by the kind of model.
_SHAPES: dict[str, dict[str, Any]] = {
    "irt": {"populations": [{"dimension": str, "mean": _NUMBER, "sd": _NUMBER}]},
    "diagnostic": {"profiles": [{"merged": str}]},
}


def content(
    fit_json: str, schema: Schema, spec_text: str, tables: Mapping[str, pd.DataFrame | Columns]
) -> dict[str, bytes]:
    return {
        "fit.json": f"{fit_json}\n".encode(),
        "model.json": schema_json(schema),
        SPEC: spec_text.encode(),
        **{f"{name}.csv": csv_bytes(table) for name, table in tables.items()},
    }


def read(folder: Path) -> tuple[Summary, Schema, str]:
    if not folder.exists():
        files.tidy(folder.parent)  # a killed run may have set it aside
    if (summary := FIT.summary(folder)) is None:
        if (folder / "model.json").is_file():
            raise damaged(folder, "it holds no readable fit.json")
        hint = "give a folder that `irtlang fit SPEC DATA --out FOLDER` wrote"
        raise refusal(
            "unreadable-file", f"{folder} holds no readable fit.json of irtlang's", hint=hint
        )
    if summary["format"] != FORMAT:
        raise refusal(
            "unreadable-file",
            f"{folder} has format {summary['format']}, and this release reads up to {FORMAT}",
            hint=f"install irtlang {summary['irtlang']} or later",
        )
    shape = _SHAPE | (_SHAPES.get(str(summary.get("kind")), {}) if summary.get("converged") else {})
    if flaw := next(flaws(summary, shape, "fit.json"), None):
        raise damaged(folder, f"{flaw} is missing or of the wrong kind")
    schema = read_schema(folder)
    if part := next(_differences(summary, schema), None):
        raise damaged(folder, f"fit.json and model.json have different {part}")
    try:
        return summary, schema, (folder / SPEC).read_text("utf-8-sig")
    except (OSError, ValueError):
        raise damaged(folder, f"it holds no readable {SPEC}") from None


def flaws(value: Any, shape: Any, place: str) -> Iterator[str]:
    """The places at which `value` does not have the `shape`, in which `...` is every key."""
    if isinstance(shape, dict) and isinstance(value, dict):
        for key, own in (dict.fromkeys(value, shape[...]) if ... in shape else shape).items():
            yield from flaws(value.get(key, ...), own, f"`{key}` in {place}")
    elif isinstance(shape, list) and isinstance(value, list):
        for row in value:
            yield from flaws(row, shape[0], place)
    elif isinstance(shape, dict | list) or not isinstance(value, shape):
        yield place


def _differences(summary: Summary, schema: Schema) -> Iterator[str]:
    """What both files state, and not alike: one is edited, or belongs to another fit."""
    items = [(item.name, item.family) for item in schema.items]
    if [(row["item"], row["family"]) for row in summary["items"]] != items:
        yield "items"
    if [row["name"] for row in summary["groups"]] != list(schema.groups.names):
        yield "groups"
    if summary.get("scales", []) != list(scale_rows(schema)):
        yield "reporting scales"
    codings = {item.name: item.coding for item in schema.items}
    if not set() < {row["item"] for row in summary["codes"]} <= codings.keys():
        yield "codes"
    for row in summary["codes"]:
        coding = codings[row["item"]]
        found = coding.categories.get(row["code"])
        score = next((own for k, own in enumerate(coding.scores) if k == found), None)
        if row["category"] != found or row["score"] not in (None, score):
            yield f"codes for `{row['item']}`"


def lacks_checksum(folder: Path) -> bool:
    """Whether this is one of the earliest fits, in which an edit of model.json goes unseen."""
    with suppress(OSError, ValueError, TypeError):
        return "sha256" not in json.loads((folder.expanduser() / "model.json").read_bytes())
    return False


def read_final(folder: Path) -> dict[str, bytes]:
    """The files of the final model, if `misfit` or `release` made one."""
    return {name: (folder / name).read_bytes() for name in FINAL if name in FIT.written_in(folder)}


def read_persons(folder: Path, schema: Schema, summary: Summary) -> pd.DataFrame:
    """Those of the fit whose `summary` was read from the folder, perhaps a while ago."""
    if FIT.summary(folder) != summary:
        hint = "load it again, or use `persons` before the folder changes"
        raise refusal(
            "unreadable-file",
            f"{folder} no longer holds the fit that was loaded from it",
            hint=hint,
        )
    try:
        content = (folder / "persons.csv").read_bytes()
        persons = _persons(content, schema)
    except (OSError, ValueError, KeyError, TypeError):
        why = "a spreadsheet may have saved it in a form of its own"
        raise damaged(folder, f"it holds no readable persons.csv; {why}") from None
    least = 1 if schema.rows.frequencies else summary["n_persons"]
    unended = content.rpartition(b"\n")[2]  # a spreadsheet may end the file with a whole row
    if len(persons) < least or (unended and unended.count(b",") < len(persons.columns) - 1):
        raise damaged(folder, "persons.csv is cut short")
    return persons


def _persons(content: bytes, schema: Schema) -> pd.DataFrame:
    header, has_ids = pd.read_csv(io.BytesIO(content), nrows=0).columns, bool(schema.rows.id)
    levels = {
        column: pd.CategoricalDtype(pd.Index(scale.levels), ordered=True)
        for scale in schema.scales
        for column in header
        if column.endswith("_level" + f"_{scale.dimension}" * (len(schema.dimensions) > 1))
    }
    text = {"note": "category", **dict.fromkeys(["id"] * has_ids + list(levels), "str")}
    text |= {column: "str" for column in header if column in ("profile", "mastery", "level")}
    text |= {c: "Int64" for c in header if c == "class" or c.startswith("n_mastered")}
    # Scores with a decimal comma or a stray word must not pass as text.
    text |= {c: "float" for c in header if c not in text and c.startswith(("eap", "wle", "p_"))}
    persons = pd.read_csv(
        io.BytesIO(content),
        dtype=text,
        keep_default_na=False,
        na_values={column: [""] for column in header if column != "note"},
    )
    if schema.diagnosis:  # a spreadsheet takes the profile 0101 for the number 101
        for column in header.intersection(["profile", "mastery"]):
            if (persons[column].dropna().str.len() != len(schema.diagnosis.skills)).any():
                raise ValueError(column)
    ids = unguarded(persons["id"]) if has_ids else persons["id"]
    named = {c: unguarded(persons[c]).astype(own) for c, own in levels.items()}
    return persons.assign(id=ids, **named)
