"""A `Schema` as the JSON of a result folder."""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any

from irtlang.coding.schema import Schema
from irtlang.files import digest
from irtlang.grammar.diagnostics import Refusal, refusal

_SEAL = "sha256"  # of all the rest, in one spelling; the earliest folders have none
_hints = cache(typing.get_type_hints)
_PLAIN: dict[type, tuple[type, ...]] = {
    str: (str,),
    bool: (bool,),
    int: (int,),
    float: (float, int),
}


def schema_json(schema: Schema) -> bytes:
    plain = dataclasses.asdict(schema)
    return _json(plain | {_SEAL: digest(_json(plain))})


def read_schema(folder: Path) -> Schema:
    """Its parts refer to each other, so one that has been edited is refused, and not guessed at."""
    try:
        plain = json.loads((folder / "model.json").read_bytes())
        is_changed = _SEAL in plain and plain.pop(_SEAL) != digest(_json(plain))
        schema: Schema = _rebuilt(Schema, plain)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise damaged(folder, "it holds no readable model.json") from None
    if is_changed:
        raise damaged(folder, "model.json has been changed since it was saved")
    return schema


def damaged(folder: Path, problem: str) -> Refusal:
    hint = "restore it from a copy, or fit again into a new folder"
    return refusal("unreadable-file", f"{folder} is damaged: {problem}", hint=hint)


def _json(plain: Any) -> bytes:
    return json.dumps(plain, allow_nan=False).encode()


def _rebuilt(kind: Any, value: Any) -> Any:
    """The inverse of `dataclasses.asdict` and JSON, which turn dataclasses and tuples to plain."""
    arguments = typing.get_args(kind)
    if isinstance(kind, types.UnionType):
        return None if value is None else _rebuilt(arguments[0], value)
    if kind in _PLAIN and not isinstance(value, _PLAIN[kind]):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _rebuilt(_hints(kind)[name], part) for name, part in value.items()})
    if typing.get_origin(kind) is tuple:
        return tuple(_rebuilt(arguments[0], part) for part in value)
    if typing.get_origin(kind) is dict:
        return {key: _rebuilt(arguments[1], part) for key, part in value.items()}
    return value
