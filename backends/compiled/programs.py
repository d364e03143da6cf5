"""`jax.jit`, with the machine code kept between processes.

JAX's own cache is keyed by the lowered program, so a hit still pays for tracing and lowering, and
it can only be switched on for a whole process. Here the key is all that the program follows from:
irtlang's source, the libraries and their settings, the devices, the static options and the shapes.
"""

from __future__ import annotations

import hashlib
import inspect
import io
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from itertools import compress
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import jax
import jaxlib.version
import numpy as np
from jax.experimental import serialize_executable
from jaxlib import xla_client

import irtlang
from irtlang.backends.compiled import shelf

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {
        "xla_cpu_use_fusion_emitters": False,  # the older ones compile in half the time and memory
        "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
        "xla_disable_hlo_passes": "cse_barrier_expander",  # it would drop `kernels.whole` too early
    },
    "gpu": {"xla_gpu_deterministic_ops": True},  # results are the same from run to run
}
_KEYED_CODE = {"irtlang", "jax", "jaxlib", "numpy", "builtins", "functools"}

# Each takes about 100 memory maps. Linux allows a process 65,530, and XLA crashes past that.
_MOST_IN_MEMORY = 200

_in_memory: list[Callable[[], None]] = []  # for each executable, what forgets its program's
_loaded: dict[str, Any] = {}
_locks: dict[str, threading.Lock] = {}
_used: list[str] = []
_jax_hits = [0]


def program(*static: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Stands for `jax.jit(function, static_argnames=static)`."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        jitted, parameters = jax.jit(function, static_argnames=static), inspect.signature(function)
        is_static = [name in static for name in parameters.parameters]
        is_array = [not own for own in is_static]
        ready: dict[object, Callable[..., Result]] = {}
        lock = threading.Lock()

        def forget() -> None:
            ready.clear()
            jitted.clear_cache()  # type: ignore[attr-defined]

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            given: tuple[object, ...] = args
            if kwargs or len(args) != len(is_static):
                (named := parameters.bind(*args, **kwargs)).apply_defaults()
                given = named.args
            options, arrays = tuple(compress(given, is_static)), list(compress(given, is_array))
            leaves, tree = jax.tree.flatten(arrays)
            if any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, leaves))):
                return jitted(*args, **kwargs)  # type: ignore[no-any-return]
            case = options, tree, *_context(), *map(_layout, leaves)
            if (found := ready.get(case)) is None:
                with lock:
                    if (found := ready.get(case)) is None:
                        _make_room(forget)
                        lower = partial(jitted.lower, *given)
                        ready[case], result = _first_call(_name(call, case), lower, arrays)
                        return result  # type: ignore[no-any-return]
            return found(*arrays)

        return call

    return decorate


def _make_room(forget: Callable[[], None]) -> None:
    """Counts one more executable. A full memory is emptied, and fills again from the disk."""
    if len(_in_memory) >= _MOST_IN_MEMORY:
        _loaded.clear()
        for each in set(_in_memory):
            each()
        _in_memory.clear()
    _in_memory.append(forget)


def _context() -> tuple[object, ...]:
    return jax.enable_x64.value, jax.default_device.value, jax.sharding.get_abstract_mesh()


def _layout(leaf: Any) -> tuple[object, ...]:
    if type(leaf) is np.ndarray:  # the usual case, which `typeof` would make slow
        return leaf.shape, leaf.dtype
    kind = jax.typeof(leaf)
    place = (leaf.sharding, leaf.committed) if isinstance(leaf, jax.Array) else None
    return kind.shape, kind.dtype, kind.weak_type, place


@contextmanager
def loading_ahead(job: str) -> Iterator[None]:
    """Meanwhile starts the devices and loads the programs that this `job` used last time."""

    def remembered() -> tuple[str, list[str]]:
        name = f"job-{hashlib.sha256(repr((job, _surroundings())).encode()).hexdigest()}"
        return name, (shelf.take(name) or b"").decode().split()

    def load() -> None:
        with suppress(Exception):  # the job itself will meet it, and report it
            for name in remembered()[1]:
                _load(name)

    if is_on := jax.config.values["jax_enable_compilation_cache"]:
        threading.Thread(target=load).start()
    start = len(_used)
    yield
    with suppress(OSError, RuntimeError):
        if is_on and (known := remembered())[1] != _used[start:]:
            shelf.put(known[0], " ".join(_used[start:]).encode())


def _load(name: str) -> Any:
    """None where it is not kept."""
    with _locks.setdefault(name, threading.Lock()):
        if name not in _loaded and (kept := shelf.take(name)):
            (code, takes, gives), ids = pickle.loads(kept)
            devices = {device.id: device for device in jax.local_devices()}
            _loaded[name] = serialize_executable.deserialize_and_load(
                code, takes, gives, execution_devices=[devices[k] for k in ids]
            )
        return _loaded.get(name)


def _first_call(name: str | None, lower: Callable[[], Any], arrays: list[Any]) -> tuple[Any, Any]:
    """The executable and its result. Whatever is wrong with a kept one, it is compiled anew."""
    if name:
        _used.append(name)
        with suppress(Exception):
            if loaded := _load(name):
                return loaded, jax.block_until_ready(loaded(*arrays))  # type: ignore[no-untyped-call]
    hits, compiled = _jax_hits[0], _compile(lower())
    result = compiled(*arrays)
    # An executable that came out of JAX's own cache cannot be serialised whole a second time.
    if name and hits == _jax_hits[0]:
        with suppress(Exception):
            ids = [device.id for device in compiled.runtime_executable().local_devices()]
            shelf.put(name, pickle.dumps((serialize_executable.serialize(compiled), ids)))
    return compiled, result


def _compile(lowered: Any) -> Any:
    """XLA's options come and go. It names the one that it does not know, and the others stay."""
    options = _OPTIONS.get(jax.default_backend(), {})
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            known = {name: value for name, value in options.items() if name not in str(error)}
            if known == options:
                raise
            options = known


class _Describer(pickle.Pickler):
    """Writes equal values as equal bytes, and refuses code whose source is not in the key."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True

    def persistent_id(self, value: object) -> str | None:
        is_code = isinstance(value, FunctionType | type)
        if is_code and value.__module__.partition(".")[0] not in _KEYED_CODE:
            raise pickle.PicklingError(value)
        return repr(value) if isinstance(value, xla_client.Device) else None


def _name(function: Callable[..., object], case: object) -> str | None:
    """Where the program is kept; None for one that cannot be told from others by name."""
    settings = jax.config.values
    if not settings["jax_enable_compilation_cache"]:
        return None
    # Processes that compile together must not part ways over what one of them has kept.
    if any(not s.is_fully_addressable for s in jax.tree.leaves(case) if _is_sharding(s)):
        return None
    relevant = sorted((k, repr(v)) for k, v in settings.items() if "cache" not in k)
    try:
        _Describer(described := io.BytesIO()).dump((function, case, relevant, _surroundings()))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, OSError, RuntimeError):
        return None
    return f"{function.__name__}-{hashlib.sha256(described.getvalue()).hexdigest()}"


def _is_sharding(value: object) -> bool:
    return isinstance(value, jax.sharding.Sharding)


@cache
def _surroundings() -> tuple[object, ...]:
    """The topology holds the processor's instruction set, as a home folder may serve many."""
    devices = jax.local_devices()
    return (
        _source(),
        (jax.__version__, jaxlib.version.__version__, np.__version__, os.environ.get("XLA_FLAGS")),
        (devices[0].client.platform_version, [device.device_kind for device in devices]),
        xla_client.get_topology_for_devices(devices).fingerprint(),
    )


def _source() -> bytes:
    """Raises OSError where the files may not be the code that this process runs."""
    here, digest = Path(__file__).parent.parent, hashlib.sha256()
    paths = {irtlang.__file__}  # opening it fails in a program shipped without its source
    for root in (Path(irtlang.__file__).parent, here):
        paths.update(map(str, root.rglob("*.py")))
    for path in sorted(paths):
        with open(path, "rb", buffering=0) as file:
            digest.update(hashlib.sha256(file.read()).digest())
            if irtlang._IMPORTED_AT < os.fstat(file.fileno()).st_ctime <= time.time():
                raise OSError(f"{path} has changed")
    return digest.digest()


def _count_hit(event: str, **_: object) -> None:
    _jax_hits[0] += event == "/jax/compilation_cache/cache_hits"


jax.monitoring.register_event_listener(_count_hit)
