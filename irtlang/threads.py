"""How many threads irtlang starts, and how many it leaves to BLAS."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain, islice
from threading import Lock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


def _cores() -> int:
    """The cores that this process may use: a cluster's job gets a few of its node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


WORKERS = min(_cores(), 8)  # more would wait for the interpreter

_lock, _limits, _holders = Lock(), ExitStack(), 0


def in_order(
    function: Callable[[Task], Result], tasks: Iterable[Task], n_threads: int = WORKERS
) -> Iterator[Result]:
    """`map` on threads. Unlike a pool's, it stays only a few results ahead of its reader."""
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[Result]] = deque()
        for task in tasks:
            running.append(pool.submit(function, task))
            if len(running) > 2 * n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def on_threads(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """`in_order`, but without the cost of starting threads for one or two tasks."""
    first = list(islice(tasks := iter(tasks), 3))
    return in_order(function, chain(first, tasks)) if len(first) > 2 else map(function, first)


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """The loaded BLAS libraries. Finding them takes a millisecond; only an import adds one."""
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS on one thread, for small products or where irtlang's own threads fill the cores.

    The limit is the whole process's, so the caller's setting returns when the last thread leaves.
    """
    global _holders
    with _lock:
        _limits.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()
