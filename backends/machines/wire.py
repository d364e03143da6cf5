"""Values as bytes: NumPy's array format, and JSON for the rest. Decoding them runs no code."""

from __future__ import annotations

import dataclasses
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from irtlang.graph import design, discrete, model, parameters, rule, sample

_CLASSES: dict[str, Any] = {
    name: value
    for module in (design, discrete, model, parameters, rule, sample)
    for name, value in vars(module).items()
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}


def encode(value: object) -> bytes:
    arrays = io.BytesIO()

    def tree(x: Any) -> Any:
        """A plain value, or a list of a tag and the parts."""
        if isinstance(x, np.ndarray):
            np.save(arrays, x, allow_pickle=False)
            return ["array"]
        if sparse.issparse(x):
            x = x.tocsr()
            return ["sparse", *map(tree, (x.data, x.indices, x.indptr, *x.shape))]
        if (name := type(x).__name__) in _CLASSES:
            return [name, *(tree(getattr(x, f.name)) for f in dataclasses.fields(x) if f.init)]
        if isinstance(x, Mapping):
            return ["dict", *map(tree, x.items())]
        if isinstance(x, tuple | list | frozenset):
            return ["frozenset" if isinstance(x, frozenset) else "tuple", *map(tree, x)]
        return x.item() if isinstance(x, np.generic) else x

    return json.dumps(tree(value)).encode() + b"\n" + arrays.getbuffer()


def decode(data: bytes) -> Any:
    stream = io.BytesIO(data)

    def value(tree: Any) -> Any:
        if not isinstance(tree, list):
            return tree
        tag, parts = tree[0], tuple(map(value, tree[1:]))
        if tag == "array":
            return np.load(stream, allow_pickle=False)
        if tag == "sparse":
            return sparse.csr_array(parts[:3], shape=parts[3:])
        if tag in _CLASSES:
            return _CLASSES[tag](*parts)
        return {"tuple": tuple, "frozenset": frozenset, "dict": dict}[tag](parts)

    return value(json.loads(stream.readline()))
