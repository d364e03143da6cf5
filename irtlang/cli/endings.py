"""Ctrl-C and a lack of memory end the program with one line, wherever they strike.

This is loaded before anything else, so it imports only small parts of the standard library.
"""

import errno
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

_INTERRUPTED = "Aborted!"
_OUT_OF_MEMORY = "error: out of memory; free some, or fit fewer persons or parameters at once"
# How XLA, Arrow, the loader of libraries and Python's threads say it, in errors of other types.
_NO_MEMORY = (
    "resource_exhausted",
    "out of memory",
    "bad_alloc",
    "cannot allocate memory",
    "failed to map segment",
    "cannot map zero-fill pages",
    "can't start new thread",
    "can't allocate lock",
    "failed to launch worker thread",
)


def last_words(error: BaseException | None) -> str | None:
    """The line for an interrupt or a lack of memory, also where that led to another error."""
    if error is None:
        return None
    if isinstance(error, KeyboardInterrupt):
        return "\n" * sys.stderr.isatty() + _INTERRUPTED  # the terminal has just shown `^C`
    if (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(words in str(error).lower() for words in _NO_MEMORY)
    ):
        return _OUT_OF_MEMORY
    return last_words(error.__cause__ or error.__context__)


def replace_tracebacks() -> None:
    """For errors that no command catches: at start-up, in threads, and in callbacks."""
    uncaught, in_thread, in_callback = sys.excepthook, threading.excepthook, sys.unraisablehook

    def unless_ended(error: BaseException | None, usual: Any, *details: object) -> None:
        _end_on(error)
        usual(*details)

    sys.excepthook = lambda kind, error, trace: unless_ended(error, uncaught, kind, error, trace)
    threading.excepthook = lambda failure: unless_ended(failure.exc_value, in_thread, failure)
    sys.unraisablehook = lambda failure: unless_ended(failure.exc_value, in_callback, failure)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # background jobs ignore it
        signal.signal(signal.SIGINT, _interrupt)


def leave(status: int) -> NoReturn:
    """Ends the process without tearing Python down, or waiting for its threads."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # `echo` flushes, so a failure has been reported already
            stream.flush()
    os._exit(status)


def _end_on(error: BaseException | None) -> None:
    if line := last_words(error):
        try:
            os.write(2, f"{line}\n".encode())  # `sys.stderr` may be in the middle of a write
        finally:
            os._exit(1)


def _interrupt(_: int, frame: FrameType | None) -> None:
    """A library that is being imported may swallow the exception or crash, so none gets it."""
    while frame:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            _end_on(KeyboardInterrupt())
        frame = frame.f_back
    raise KeyboardInterrupt
