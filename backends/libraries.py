"""Lets one piece of code run on NumPy, at once, or on JAX, compiled.

Whatever needs no derivative, such as scoring, can then do without importing JAX or compiling.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from irtlang.graph.arrays import Tensor


class Machine:
    """Where the blocks of persons run: here on NumPy, and in `xla.Devices` on JAX."""

    n_devices, is_cpu = 1, True

    def put(self, blocks: Any) -> Any:
        """The blocks, in the memory in which they run."""
        return blocks

    def run(self, kernel: Callable[..., Any], options: Any, grid: Any, *arguments: Any) -> Any:
        """`kernel(options, grid, *one block's arguments)` for each block, stacked."""
        n_blocks = len(arguments[1].weights)
        results = [kernel(options, grid, *take(arguments, b)) for b in range(n_blocks)]
        return map_arrays(lambda *parts: np.stack(parts), *results)

    def in_turn(self, n_sharing: int) -> bool:
        """Whether a call's blocks run one after another, each within the processor's cache."""
        return n_sharing >= 128 and self.is_cpu


def map_arrays(function: Callable[..., Tensor], *trees: Any) -> Any:
    """`jax.tree.map` for nested tuples, without JAX."""
    if not isinstance(first := trees[0], tuple):
        return None if first is None else function(*trees)
    mapped = (map_arrays(function, *branches) for branches in zip(*trees))
    return getattr(first, "_make", tuple)(mapped)


def take(tree: Any, index: Any) -> Any:
    return map_arrays(lambda array: array[index], tree)


def barrier(values: Tensor) -> Tensor:
    return values if isinstance(values, np.ndarray) else _xla().barrier(values)


def product(left: Tensor, right: Tensor) -> Tensor:
    return left @ right if isinstance(left, np.ndarray) else _xla().product(left, right)


def without_gradient(values: Tensor) -> Tensor:
    return values if isinstance(values, np.ndarray) else _xla().jax.lax.stop_gradient(values)


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any) -> tuple[Any, Any]:
    """`jax.lax.scan`. `inputs` is an array, or a tuple that starts with one."""
    first = inputs[0] if isinstance(inputs, tuple) else inputs
    if not isinstance(first, np.ndarray):
        return _xla().jax.lax.scan(step, state, inputs)  # type: ignore[no-any-return]
    outputs = []
    for k in range(len(first)):
        state, output = step(state, take(inputs, k))
        outputs.append(output)
    return state, map_arrays(lambda *parts: np.stack(parts), *outputs)


def for_families(values: Tensor) -> Any:
    """The library of these values, as a family should use it in a kernel."""
    return np if isinstance(values, np.ndarray) else _xla().FOR_FAMILIES


def _xla() -> ModuleType:
    from irtlang.backends import xla

    return xla
