"""`jax.numpy` with a few hints for XLA, and the running of a kernel on this machine's devices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from irtlang.backends.compile_cache import cached_jit
from irtlang.backends.libraries import Machine

Arguments = ParamSpec("Arguments")

_BRIEF = 1.5e6  # responses × nodes, for which optimising a kernel saves a millisecond or two a pass
_OWN_NODES = 20  # times the work, where each person has their own

_spec: Callable[..., PartitionSpec] = PartitionSpec  # its constructor has no types


@jax.custom_vjp
def product(left: Array, right: Array) -> Array:
    """`left @ right`, whose reverse derivative transposes the factors and never the result."""
    return left @ right


product.defvjp(lambda a, b: (a @ b, (a, b)), lambda ab, g: (g @ ab[1].mT, ab[0].mT @ g))


def barrier(values: Array) -> Array:
    """Has XLA finish these values, where it would redo them in each use, or out of order."""
    return jax.lax.optimization_barrier(values)  # type: ignore[no-any-return,no-untyped-call]


def in_float64(kernel: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Runs a kernel in float64, whatever JAX's setting is, and gives its results to NumPy."""

    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, kernel(*args, **kwargs))

    return run


def on_device(arrays: Any, sharding: NamedSharding | None = None) -> Any:
    with jax.enable_x64(True):
        return jax.device_put(arrays, sharding)


class Devices(Machine):
    """Compiles each kernel, and shards the blocks of a call over the devices."""

    def __init__(self, n_responses: float = math.inf) -> None:
        self._n_responses = n_responses
        self.n_devices, self.is_cpu = jax.local_device_count(), jax.default_backend() == "cpu"

    def put(self, blocks: Any) -> Any:
        return blocks if self.is_cpu and self.n_devices == 1 else on_device(blocks, _by_blocks())

    def run(self, kernel: Callable[..., Any], options: Any, grid: Any, *arguments: Any) -> Any:
        own_nodes = arguments[1].weights.shape[2] == 1
        work = self._n_responses * len(grid.points) * len(grid.inner_points)
        brief = work * (_OWN_NODES if own_nodes else 1) < _BRIEF
        return in_float64(over_blocks)(kernel, options, grid, arguments, brief)


@cached_jit("kernel", "options", "brief")
def over_blocks(
    kernel: Callable[..., Any],
    options: Any,
    grid: Any,
    arguments: tuple[Any, ...],
    brief: bool = False,
) -> Any:
    """`Machine.run` as a JAX function: each block runs on the device that holds it."""

    def on_one(grid: Any, arguments: tuple[Any, ...]) -> Any:
        def one(block: tuple[Any, ...]) -> Any:
            return kernel(options, grid, *block)

        n_blocks, _, n_sharing = arguments[1].weights.shape
        if n_blocks == 1:
            return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], arguments)))
        if Devices().in_turn(n_sharing):
            return jax.lax.map(one, arguments)
        return jax.vmap(one)(arguments)

    if jax.local_device_count() == 1:
        return on_one(grid, arguments)
    mesh, split = _by_blocks().mesh, _by_blocks().spec
    specs = _spec(), split
    sharded = jax.shard_map(on_one, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return sharded(grid, arguments)


def _by_blocks() -> NamedSharding:
    """Splits the first axis among this machine's devices."""
    return NamedSharding(Mesh(np.array(jax.local_devices()), "blocks"), _spec("blocks"))


class _ForFamilies:
    """`jax.numpy` for the families, whose categories all use the same costly logarithm."""

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def log(self, values: Array) -> Array:
        return barrier(jnp.log(values))


FOR_FAMILIES = _ForFamilies()
