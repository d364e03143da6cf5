"""The result folder. It holds JSON and CSV only, and every later release must open it."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from irtlang.coding.schema import Schema
from irtlang.coding.schema_json import damaged, read_schema, schema_json, validated
from irtlang.data.deferred import pd
from irtlang.data.writing import Columns, csv_bytes, unguarded
from irtlang.grammar.diagnostics import refusal
from irtlang.render.outputs import FINAL, FIT, SPEC
from irtlang.results.scale_summary import scale_rows
from irtlang.results.summary import FORMAT, Summary

FINAL_SPEC, ANCHORS, DESIGN, PROPERTIES = FINAL


# What analyses read from `fit.json`, and so what `read` validates.
class _Item(TypedDict):
    item: str
    family: str
    n: int
    mean: float | None
    flag: str | None


class _Code(TypedDict):
    item: str
    code: str
    count: float
    category: int | None
    score: float | None


class _Integration(TypedDict):
    adaptive: bool
    nodes: int
    testlet_nodes: int | None


class _Reliability(TypedDict):
    dimension: str
    eap: float | None
    wle: float | None


class _Group(TypedDict):
    name: str | None
    n_persons: int


class _Note(TypedDict):
    topic: str
    text: str


class _Population(TypedDict):
    dimension: str
    mean: float
    sd: float


class _Profile(TypedDict):
    merged: str


class _Parameter(TypedDict):
    name: str
    status: str
    kind: str
    estimate: float | None
    se: float | None
    levels: list[Any]
    group: str | None


class _Fit(TypedDict):
    title: str | None
    model: str
    converged: bool
    failure: str | None
    iterations: int
    n_parameters: int
    n_persons: int
    n_items: int
    n_responses: int
    deviance: float
    aic: float
    bic: float
    prior_penalty: float | None
    integration_error: float | None
    integration: _Integration
    stderr: str
    responses_hash: str
    sampling_weights: bool
    design_effect: float
    restrictions: list[str]
    reliability: list[_Reliability]
    groups: list[_Group]
    notes: list[_Note]
    items: list[_Item]
    codes: list[_Code]
    parameters: list[_Parameter]


class _ConvergedIrtFit(_Fit):
    populations: list[_Population]


class _ConvergedDiagnosticFit(_Fit):
    profiles: list[_Profile]


_CONVERGED: dict[str, type] = {"irt": _ConvergedIrtFit, "diagnostic": _ConvergedDiagnosticFit}


def content(
    fit_json: str, schema: Schema, spec_text: str, tables: Mapping[str, pd.DataFrame | Columns]
) -> dict[str, bytes]:
    """The files of a result folder, by name."""
    return {
        "fit.json": f"{fit_json}\n".encode(),
        "model.json": schema_json(schema),
        SPEC: spec_text.encode(),
        **{f"{name}.csv": csv_bytes(table) for name, table in tables.items()},
    }


def read(folder: Path) -> tuple[Summary, Schema, str]:
    """The summary, schema and spec text of a saved fit, once they are found to agree."""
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
    shape = _CONVERGED.get(str(summary.get("kind")), _Fit) if summary.get("converged") else _Fit
    validated(summary, shape, folder / FIT.marker)
    schema = read_schema(folder)
    if part := next(_differences(summary, schema), None):
        raise damaged(folder, f"fit.json and model.json have different {part}")
    try:
        return summary, schema, (folder / SPEC).read_text("utf-8-sig")
    except (OSError, ValueError):
        raise damaged(folder, f"it holds no readable {SPEC}") from None


def _differences(summary: Summary, schema: Schema) -> Iterator[str]:
    """What the two files disagree on, where one is edited or belongs to another fit."""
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
        category = coding.categories.get(row["code"])
        score = next((score for k, score in enumerate(coding.scores) if k == category), None)
        if row["category"] != category or row["score"] not in (None, score):
            yield f"codes for `{row['item']}`"


def read_final(folder: Path) -> dict[str, bytes]:
    """The files of the final model, if `misfit` or `release` made one."""
    return {name: (folder / name).read_bytes() for name in FINAL if name in FIT.written_in(folder)}


def read_persons(folder: Path, schema: Schema, summary: Summary) -> pd.DataFrame:
    """The table of persons, if the folder still holds the fit that `summary` was read from."""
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
    dtypes = {"note": "category", **dict.fromkeys(["id"] * has_ids + list(levels), "str")}
    dtypes |= {column: "str" for column in header if column in ("profile", "mastery", "level")}
    dtypes |= {c: "Int64" for c in header if c == "class" or c.startswith("n_mastered")}
    # Scores with a decimal comma or a stray word must not pass as text.
    dtypes |= {c: "float" for c in header if c not in dtypes and c.startswith(("eap", "wle", "p_"))}
    persons = pd.read_csv(
        io.BytesIO(content),
        dtype=dtypes,
        keep_default_na=False,
        na_values={column: [""] for column in header if column != "note"},
    )
    if schema.diagnosis:  # a spreadsheet takes the profile 0101 for the number 101
        for column in header.intersection(["profile", "mastery"]):
            if (persons[column].dropna().str.len() != len(schema.diagnosis.skills)).any():
                raise ValueError(column)
    ids = unguarded(persons["id"]) if has_ids else persons["id"]
    level_columns = {c: unguarded(persons[c]).astype(dtype) for c, dtype in levels.items()}
    return persons.assign(id=ids, **level_columns)
