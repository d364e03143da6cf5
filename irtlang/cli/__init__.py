"""The command line: a thin layer over the public functions.

Results go to standard output, and progress and notices to standard error. The exit status is 0 when
done, 1 for a refusal, 2 for a wrong command line, and 3 for a fit that did not converge.
"""

import gc
import io
import os
import sys
from typing import TYPE_CHECKING

from irtlang.cli import endings

if TYPE_CHECKING:
    from irtlang.cli.group import main

__all__ = ["main", "run"]


def __getattr__(name: str) -> object:
    """The commands load on first use, so that `run` can first prepare for Ctrl-C."""
    if name != "main":
        raise AttributeError(f"module 'irtlang.cli' has no attribute {name!r}")
    from irtlang.cli.group import main

    return main


def run() -> None:
    """The program: `main`, in a process set up for one short job."""
    endings.replace_tracebacks()
    if isinstance(raw := getattr(sys.stdout, "buffer", None), io.FileIO):
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short would raise no error.
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), sys.stdout.encoding)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a file or a pipe the system's code page, which lacks most letters.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # An idle BLAS thread would spin for 2^28 cycles after each product, on a core that XLA needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # JAX would take 75% of a GPU, and a second fit would find none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A thread that waits for Python between two calls of Arrow or NumPy gets it this soon.
    sys.setswitchinterval(0.001)
    # Collecting garbage during the imports, and tearing them down, takes a fifth of a small fit.
    gc.set_threshold(500_000, 20)
    from irtlang.cli.group import main

    try:
        main(prog_name="irtlang")
    except SystemExit as done:
        endings.leave(int(done.code or 0))
