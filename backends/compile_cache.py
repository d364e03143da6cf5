"""`cached_jit`: `jax.jit`, with the executables kept on disk between processes.

JAX's own cache is keyed by the lowered program, so a hit still pays for tracing and lowering, a
third of a small fit. Here the key is all that an executable follows from: irtlang's source, the
libraries and their settings, the hardware, the static arguments and the shapes. Any number of
processes may use the folder, or delete it, at once.
"""

from __future__ import annotations

import hashlib
import inspect
import io
import os
import pickle
import platform
import tempfile
import threading
import time
import zlib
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
from jax.experimental.serialize_executable import deserialize_and_load, serialize

import irtlang

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

XLA_OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {
        "xla_cpu_use_fusion_emitters": False,  # the older ones compile in half the time and memory
        "xla_backend_optimization_level": 1,  # higher ones compile for longer, to gain about 4%
        "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
        "xla_disable_hlo_passes": "cse_barrier_expander",  # it would drop barriers too early
    },
    "gpu": {"xla_gpu_deterministic_ops": True},  # results are the same from run to run
}
MAX_BYTES = 200_000_000  # an executable takes about 100 kB
# Each takes about 100 memory maps. Linux allows a process 65,530, and XLA crashes past that.
MAX_IN_MEMORY = 200

_KEYED_PACKAGES = {"irtlang", "jax", "jaxlib", "numpy", "builtins", "functools"}
_SUFFIX = ".program"

_evictors: list[Callable[[], None]] = []  # for each executable in memory, what drops it
_loaded: dict[str, Any] = {}
_load_locks: dict[str, threading.Lock] = {}
_used_keys: list[str] = []
_jax_cache_hits = 0


def cached_jit(
    *static: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Like `jax.jit(function, static_argnames=static)`, and exactly that under a transformation.

    Where a static argument `brief` is true, the program is for so little work that it is not
    optimised: it compiles in a third of the time, and runs a quarter as fast.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        jitted, signature = jax.jit(function, static_argnames=static), inspect.signature(function)
        is_static = [name in static for name in signature.parameters]
        is_dynamic = [name not in static for name in signature.parameters]
        executables: dict[object, Callable[..., Result]] = {}
        lock = threading.Lock()

        def evict() -> None:
            executables.clear()
            jitted.clear_cache()  # type: ignore[attr-defined]

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            values: tuple[object, ...] = args
            if kwargs or len(args) != len(is_static):
                (bound := signature.bind(*args, **kwargs)).apply_defaults()
                values = bound.args
            arrays = list(compress(values, is_dynamic))
            leaves, tree = jax.tree.flatten(arrays)
            if any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, leaves))):
                return jitted(*args, **kwargs)  # type: ignore[no-any-return]
            case = tuple(compress(values, is_static)), tree, *_context(), *map(_array_type, leaves)
            if (executable := executables.get(case)) is None:
                with lock:
                    if (executable := executables.get(case)) is None:
                        _limit_memory(evict)
                        lower = partial(jitted.lower, *values)
                        brief = bool(dict(zip(signature.parameters, values)).get("brief"))
                        key, compile_ = _key(call, case), lambda: _compile(lower(), brief)
                        executables[case], result = _first_call(key, compile_, arrays)
                        return result  # type: ignore[no-any-return]
            return executable(*arrays)

        return call

    return decorate


@contextmanager
def preloading(job: str) -> Iterator[None]:
    """Starts the devices, and loads the executables that `job` used last time, on a thread."""

    def job_key() -> str:
        return f"job-{hashlib.sha256(repr((job, _environment())).encode()).hexdigest()}"

    def preload() -> None:
        with suppress(Exception):  # the job itself will meet it, and report it
            for key in _read(job_key()) or ():
                _load(key)

    if _is_enabled():
        threading.Thread(target=preload).start()
    start = len(_used_keys)
    yield
    with suppress(OSError, RuntimeError):
        if (keys := _used_keys[start:]) and _read(job_key()) != keys:
            _write(job_key(), keys)


# Executables


def _first_call(key: str | None, compile_: Callable[[], Any], arrays: list[Any]) -> tuple[Any, Any]:
    """The executable and its result. Whatever is wrong with a stored one, it is compiled anew."""
    if key:
        _used_keys.append(key)
        with suppress(Exception):
            if loaded := _load(key):
                return loaded, jax.block_until_ready(loaded(*arrays))  # type: ignore[no-untyped-call]
    hits, compiled = _jax_cache_hits, compile_()
    result = compiled(*arrays)
    # An executable that came out of JAX's own cache cannot be serialised whole a second time.
    if key and hits == _jax_cache_hits:
        with suppress(Exception):
            device_ids = [device.id for device in compiled.runtime_executable().local_devices()]
            _write(key, (*serialize(compiled), device_ids))
    return compiled, result


def _compile(lowered: Any, brief: bool = False) -> Any:
    """Compiles with those of `XLA_OPTIONS` that this XLA knows: its error names any other."""
    options = XLA_OPTIONS.get(jax.default_backend(), {})
    if brief and jax.default_backend() == "cpu":
        options = options | {"xla_backend_optimization_level": 0}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            known = {name: value for name, value in options.items() if name not in str(error)}
            if known == options:
                raise
            options = known


def _load(key: str) -> Any:
    """The stored executable, or None."""
    with _load_locks.setdefault(key, threading.Lock()):
        if key not in _loaded and (entry := _read(key)):
            code, in_tree, out_tree, device_ids = entry
            by_id = {device.id: device for device in jax.local_devices()}
            devices = [by_id[device_id] for device_id in device_ids]
            _loaded[key] = deserialize_and_load(code, in_tree, out_tree, execution_devices=devices)
        return _loaded.get(key)


def _limit_memory(evict: Callable[[], None]) -> None:
    """Counts one more executable. A full memory is emptied, and fills again from the disk."""
    if len(_evictors) >= MAX_IN_MEMORY:
        _loaded.clear()
        for evictor in set(_evictors):
            evictor()
        _evictors.clear()
    _evictors.append(evict)


def _count_jax_cache_hit(event: str, **_: object) -> None:
    global _jax_cache_hits
    _jax_cache_hits += event == "/jax/compilation_cache/cache_hits"


jax.monitoring.register_event_listener(_count_jax_cache_hit)


# Keys


def _is_enabled() -> bool:
    return bool(jax.config.values["jax_enable_compilation_cache"])


def _context() -> tuple[object, ...]:
    return jax.enable_x64.value, jax.default_device.value, jax.sharding.get_abstract_mesh()


def _array_type(leaf: Any) -> tuple[object, ...]:
    if type(leaf) is np.ndarray:  # the usual case, which `typeof` would make slow
        return leaf.shape, leaf.dtype
    aval = jax.typeof(leaf)
    placement = (leaf.sharding, leaf.committed) if isinstance(leaf, jax.Array) else None
    return aval.shape, aval.dtype, aval.weak_type, placement


def _key(function: Callable[..., object], case: object) -> str | None:
    """The executable's name on disk. None if it cannot be told from others, as with a lambda."""
    if not _is_enabled():
        return None
    settings = sorted((k, repr(v)) for k, v in jax.config.values.items() if "cache" not in k)
    pickler = _KeyPickler(buffer := io.BytesIO())
    pickler.fast = True  # no memo, so that equal values give equal bytes
    try:
        pickler.dump((_name(function), case, settings, _environment()))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, OSError, RuntimeError):
        return None
    return f"{function.__name__}-{hashlib.sha256(buffer.getvalue()).hexdigest()}"


def _name(function: Callable[..., object]) -> tuple[str, str]:
    """Pickle would refuse a function whose name stands for a further decorator's wrapper."""
    if "<" in function.__qualname__ or not _is_keyed(function):
        raise pickle.PicklingError(function)
    return function.__module__, function.__qualname__


def _is_keyed(code: object) -> bool:
    return code.__module__.partition(".")[0] in _KEYED_PACKAGES


class _KeyPickler(pickle.Pickler):
    """Writes devices by name, and refuses code whose source is not in the key."""

    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, FunctionType | type) and not _is_keyed(value):
            raise pickle.PicklingError(value)
        return repr(value) if isinstance(value, jax.Device) else None


@cache
def _environment() -> tuple[object, ...]:
    devices = jax.local_devices()
    return (
        _source_digest(),
        (jax.__version__, jaxlib.version.__version__, np.__version__, os.environ.get("XLA_FLAGS")),
        (devices[0].client.platform_version, [device.device_kind for device in devices]),
        _processor(),
    )


def _processor() -> object:
    """Its model and instruction set, as a home folder may serve many machines; else the host."""
    with suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        lines = file.read(16384).partition(b"\n\n")[0].splitlines()
        if traits := [x for x in lines if x.startswith((b"model", b"flags", b"Features", b"CPU"))]:
            return traits
    return platform.machine(), platform.node()


def _source_digest() -> bytes:
    """Raises OSError where the files may not be the code that this process runs."""
    paths = {irtlang.__file__}  # opening it fails in a program shipped without its source
    for root in (Path(irtlang.__file__).parent, Path(__file__).parent):
        paths.update(map(str, root.rglob("*.py")))
    digest = hashlib.sha256()
    for path in sorted(paths):
        with open(path, "rb", buffering=0) as file:
            digest.update(hashlib.sha256(file.read()).digest())
            if irtlang._IMPORTED_AT < os.fstat(file.fileno()).st_ctime <= time.time():
                raise OSError(f"{path} has changed")
    return digest.digest()


# The folder


def cache_folder() -> Path:
    parent = os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    if not parent or "://" in parent:
        parent = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(parent).expanduser() / "irtlang"


def _read(key: str) -> Any:
    """What this user stored under the key, or None. zlib's checksum shows a damaged file."""
    with suppress(Exception), open(path := cache_folder() / (key + _SUFFIX), "rb") as file:
        # It will be run, so another user's file in a common folder is left alone.
        if os.name != "posix" or os.fstat(file.fileno()).st_uid == os.geteuid():
            with suppress(OSError):
                os.utime(path)
            return pickle.loads(zlib.decompress(file.read()))
    return None


def _write(key: str, value: object) -> None:
    """Stores the value, and makes room by dropping the entries used least recently."""
    (folder := cache_folder()).mkdir(0o700, parents=True, exist_ok=True)
    # With the suffix, what a killed process leaves behind is dropped in its turn.
    handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder)
    with open(handle, "wb") as file:
        file.write(zlib.compress(pickle.dumps(value), 1))
    os.replace(draft, folder / (key + _SUFFIX))
    entries, total = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")], 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (total := total + status.st_size) > MAX_BYTES:
            path.unlink(missing_ok=True)
