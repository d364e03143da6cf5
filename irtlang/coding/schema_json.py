"""A `Schema` as the `model.json` of a result folder, and the validation of saved JSON."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any, TypeVar

from irtlang.coding.schema import Schema
from irtlang.coding.schema_references import first_conflict
from irtlang.files import digest
from irtlang.grammar.diagnostics import Refusal, refusal

Shape = TypeVar("Shape")

_CHECKSUM = "sha256"  # of all the other entries; the format allows a file without one


def schema_json(schema: Schema) -> bytes:
    entries = _fields(schema)
    return _json(entries | {_CHECKSUM: digest(_json(entries))})


def read_schema(folder: Path) -> Schema:
    """The schema saved in a folder. Its parts refer to each other, so an edited one is refused."""
    path = folder / "model.json"
    try:
        entries = json.loads(path.read_bytes())
        has_checksum = _CHECKSUM in entries
        is_changed = has_checksum and entries.pop(_CHECKSUM) != digest(_json(entries))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        raise damaged(folder, "it holds no readable model.json") from None
    if is_changed:
        raise damaged(folder, "model.json has been changed since it was saved")
    schema = validated(entries, Schema, path)
    if _has_unknown_field(entries, schema):
        hint = "install the release of irtlang that saved it, which its fit.json names"
        message = f"{path} has an entry that this release does not know"
        raise refusal("unreadable-file", message, hint=hint)
    if not has_checksum and (place := first_conflict(schema)):
        raise damaged(folder, f"model.json: `{place}` does not agree with the rest of the file")
    return schema


def validated(entries: object, shape: type[Shape], path: Path) -> Shape:
    """The parsed JSON of the file at `path` as a `shape`, or a refusal that names the flaw."""
    import msgspec

    try:
        return msgspec.convert(entries, shape)
    except msgspec.ValidationError as error:
        raise damaged(path.parent, f"{path.name}: {error}") from None


def damaged(folder: Path, problem: str) -> Refusal:
    hint = "restore it from a copy, or fit again into a new folder"
    return refusal("unreadable-file", f"{folder} is damaged: {problem}", hint=hint)


def _has_unknown_field(saved: Any, value: Any) -> bool:
    """msgspec skips a field that a dataclass lacks, and scores might then be silently wrong."""
    if isinstance(saved, list):
        return any(map(_has_unknown_field, saved, value))
    if not isinstance(saved, dict):
        return False
    if isinstance(value, dict):
        return any(map(_has_unknown_field, saved.values(), value.values()))
    return any(
        not hasattr(value, name) or _has_unknown_field(part, getattr(value, name))
        for name, part in saved.items()
    )


def _json(entries: Any) -> bytes:
    return json.dumps(entries, allow_nan=False, default=_fields).encode()


def _fields(value: Any) -> dict[str, Any]:
    """One level of `dataclasses.asdict`, which would copy every text and number."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
