"""Gives work to the workers of a Dask cluster: values to hold, and tasks to run side by side.

Everything is an ordinary task, whose inputs the scheduler keeps. So Dask can compute again whatever
a lost worker held, which it cannot for an actor or for scattered data.
"""

from __future__ import annotations

import hashlib
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import metadata
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

from irtlang.threads import in_order

if TYPE_CHECKING:
    from distributed import Client, Future

Task = TypeVar("Task")
Result = TypeVar("Result")
Progress = Callable[[str], None]

_TASKS_AHEAD = 4  # for each worker, so that one slow task does not leave the others idle

# A worker's threads never see it, even in the client's process, so no task waits for other tasks.
active: ContextVar[Workers | None] = ContextVar("workers", default=None)


class ClusterError(Exception):
    """A message and a hint. It is no `Refusal`, which a search would take for a failed start."""


@dataclass(frozen=True)
class Workers:
    """The workers that a client had at first. Any other takes the place of one that is lost."""

    client: Client
    addresses: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.addresses)

    def hold(self, values: Iterable[object]) -> list[Future[Any]]:
        """Gives each worker one of the values, which it keeps for as long as the future lives."""
        return [self._submit(partial(_same, _packed(x)), place=k) for k, x in enumerate(values)]

    def call(
        self, functions: Iterable[Callable[..., Result]], *held: Sequence[Future[Any]]
    ) -> list[Result]:
        """Calls each function on its entry of each of the `held`, where those are."""
        calls = zip(map(_packed, functions), *held)
        futures = [self._submit(partial(_call, function), *values) for function, *values in calls]
        with _failing_clearly():
            return self.client.gather(futures)  # type: ignore[no-any-return]

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """The results in order. The function is sent once, with all that it refers to."""
        (sent,), running = self.hold([function]), deque["Future[Result]"]()
        with _failing_clearly():
            for k, task in enumerate(tasks):
                running.append(self._submit(partial(_apply, _packed(task)), sent, place=k))
                if len(running) > _TASKS_AHEAD * len(self):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _submit(
        self, function: Callable[..., Result], *inputs: Future[Any], place: int | None = None
    ) -> Future[Result]:
        options: dict[str, Any] = {"pure": False}
        if place is not None:
            options |= {"workers": [self.addresses[place % len(self)]], "allow_other_workers": True}
        with _failing_clearly():
            return self.client.submit(function, *inputs, **options)


def side_by_side(
    function: Callable[[Task, Progress], Result],
    tasks: Iterable[Task],
    progress: Progress,
    n_threads: int = 1,
) -> Iterator[Result]:
    """Maps a function over independent fits, in order: on the cluster's workers, or else here.

    The function reports through its second argument, and changes nothing outside itself. Tasks
    too few to occupy half of the workers run here in turn, and share their passes instead.
    """
    workers, tasks = active.get(), iter(tasks)
    enough = max(2, (len(workers) + 1) // 2) if workers else 2
    first = list(islice(tasks, enough))
    tasks, many, speaking = chain(first, tasks), len(first) == enough, Lock()

    def report(words: str) -> None:
        with speaking:
            progress(words)

    if workers and many:
        for k, result in enumerate(workers.map(partial(_silently, function), tasks), 1):
            progress(f"{k} finished on the cluster")
            yield result
    elif many and n_threads > 1:
        yield from in_order(lambda task: function(task, report), tasks, n_threads)
    else:
        yield from (function(task, progress) for task in tasks)


@dataclass(frozen=True)
class _Parcel:
    """A pickled value. The scheduler leaves it closed, and so needs neither JAX nor its memory."""

    contents: bytes
    sender: str  # its `_installation`

    def __reduce__(self) -> tuple[object, ...]:
        return _Parcel, (self.contents, self.sender)

    def __sizeof__(self) -> int:
        """Dask moves tasks to their inputs, where those are large."""
        return len(self.contents)

    def __repr__(self) -> str:
        """Dask logs the arguments of a task that fails, and responses belong in no log."""
        return f"<{len(self.contents):,} bytes>"

    @cached_property
    def value(self) -> Any:
        return self.copy()

    def copy(self) -> Any:
        if self.sender != _installation():
            raise ClusterError(
                f"this machine has {self.sender}, but a worker has {_installation()}",
                "install the same versions on every machine",
            )
        return pickle.loads(self.contents)


def _packed(value: object) -> _Parcel:
    import cloudpickle

    return _Parcel(cloudpickle.dumps(value), _installation())


def _same(parcel: _Parcel) -> _Parcel:
    return parcel


def _call(function: _Parcel, *held: _Parcel) -> Any:
    return function.value(*(parcel.value for parcel in held))


def _apply(task: _Parcel, function: _Parcel) -> Any:
    """On copies, as a worker may run several tasks at once."""
    return function.copy()(task.copy())


def _silently(function: Callable[[Task, Progress], Result], task: Task) -> Result:
    return function(task, lambda _: None)


@cache
def _installation() -> str:
    """Names the code that runs here: two checkouts can differ under one version number."""
    specs = filter(None, map(find_spec, ("irtlang", "irtlang.backends", "irtlang.grammar")))
    files = {path for spec in specs for path in Path(spec.origin or "").parent.rglob("*.py")}
    code = "".join(sorted(path.read_text("utf-8") for path in files))
    digest = hashlib.sha256(code.encode()).hexdigest()[:8]
    return f"irtlang's code {digest} with JAX {metadata.version('jax')}"


@contextmanager
def _failing_clearly() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker:
        raise ClusterError(
            "several workers died on one task, perhaps for lack of memory",
            "read their logs, and raise their `--memory-limit` or add more of them",
        ) from None
    except (CancelledError, ClosedClientError, CommClosedError):
        raise ClusterError(
            "lost the cluster's scheduler", "check that it is running, and start again"
        ) from None
