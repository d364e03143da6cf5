"""The program as a process: the encoding of its output, Ctrl-C, and a lack of memory."""

import os
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT

SPEC = ROOT / "specs/reading/dif.irt"


def program(*arguments, before="", **settings):
    """`irtlang ARGUMENTS`, in a process that first runs the code `before`."""
    # A test run in the background would hand down its deafness to Ctrl-C.
    hearing = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code = f"{hearing}\n{dedent(before)}\nfrom irtlang.cli import run; run()"
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | settings,
        timeout=60,
        check=False,
    )


@pytest.mark.parametrize(("page", "unbuffered"), [("cp1252", ""), ("cp1250", "1")])
def test_what_is_piped_is_utf8_under_any_code_page(tmp_path, page, unbuffered):
    rng = np.random.default_rng(0)
    right = rng.logistic(size=(80, 4)) < rng.normal(size=(80, 1))
    names = ["część", "ślad", "größe", "数学"]
    pd.DataFrame(right.astype(int), columns=names).to_csv(data := tmp_path / "d.csv", index=False)
    (spec := tmp_path / "m.irt").write_text(f"items {', '.join(names)};", "utf-8")
    settings = {"PYTHONIOENCODING": page, "PYTHONUNBUFFERED": unbuffered}
    assert "część" in program("init", data, **settings).stdout.decode("utf-8")
    assert "`ślad.csv`" in program("check", spec, "ślad.csv", **settings).stderr.decode("utf-8")


@pytest.mark.parametrize("module", ["click", "lark"])
def test_an_interrupt_during_an_import_gives_one_line(module):
    """The import swallows what it can, as libraries do with their optional parts."""
    before = f"""
        import signal, sys
        class Interrupting:
            def find_spec(self, name, *_):
                try:
                    name == {module!r} and signal.raise_signal(signal.SIGINT)
                except BaseException:
                    pass
        sys.meta_path.insert(0, Interrupting())
    """
    done = program("check", SPEC, before=before)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"Aborted!\n")


def doing(action):
    return f"""
        import irtlang, signal, threading
        from concurrent.futures import ThreadPoolExecutor
        def fail(error):
            raise error
        class Dying:
            def __init__(self, error):
                self.error = error
            def __del__(self):
                raise self.error
        def in_thread(error):
            (thread := threading.Thread(target=fail, args=[error])).start()
            thread.join()
        irtlang.check = lambda *_: {action}
    """


@pytest.mark.parametrize(
    "action", ["signal.raise_signal(signal.SIGINT)", "Dying(KeyboardInterrupt()) and None"]
)
def test_an_interrupt_in_a_command_gives_one_line(action):
    done = program("check", SPEC, before=doing(action))
    assert (done.returncode, done.stderr) == (1, b"Aborted!\n")


@pytest.mark.parametrize(
    "action",
    [
        "fail(MemoryError())",
        "fail(__import__('pyarrow').ArrowMemoryError('malloc of size 64 failed'))",
        "fail(RuntimeError('INTERNAL: Error dispatching computation: Out of memory allocating'))",
        "fail(RuntimeError('can\\'t start new thread'))",
        "fail(ImportError('libx.so: failed to map segment from shared object'))",
        "fail(OSError(12, 'Kein Hauptspeicher'))",
        "ThreadPoolExecutor().submit(fail, MemoryError()).result()",
        "in_thread(MemoryError())",
        "Dying(MemoryError()) and None",
    ],
)
def test_a_lack_of_memory_gives_one_line(action):
    done = program("check", SPEC, before=doing(action))
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 1 and line.startswith("error: out of memory")


def test_a_fault_of_the_program_keeps_its_traceback():
    done = program("check", SPEC, before=doing("fail(RuntimeError('a slip'))"))
    assert b"Traceback" in done.stderr and done.stderr.endswith(b"RuntimeError: a slip\n")
