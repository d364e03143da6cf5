"""The executables that are kept between processes."""

import os
import subprocess
import sys
import time
from unittest.mock import Mock

import jax
import numpy as np
import pytest

import irtlang
from irtlang.backends import compile_cache
from irtlang.backends.xla import in_float64
from tests.support import ROOT

pytestmark = pytest.mark.slow

X = np.arange(6.0).reshape(2, 3) + 1e-12
TRACED = []


def _powers(x, shift, exponent):
    TRACED.append(exponent)
    return {"y": (x + shift) ** (exponent() if callable(exponent) else exponent)}


powers = None  # `anew` decorates `_powers`, and puts it here so that it can be found by name


@pytest.fixture
def anew(tmp_path, monkeypatch):
    """Gives `powers` as a new process would have it."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compile_cache, "_KEYED_PACKAGES", {*compile_cache._KEYED_PACKAGES, "tests"})
    monkeypatch.setattr(compile_cache, "_source_digest", lambda: b"one release")
    least = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)  # JAX's own stays out
    TRACED.clear()

    def fresh():
        compile_cache._loaded.clear()
        compile_cache._environment.cache_clear()
        twin = type(_powers)(_powers.__code__, globals())  # JAX remembers no trace of this one
        twin.__qualname__ = "powers"
        globals()["powers"] = compile_cache.cached_jit("exponent")(twin)
        return powers

    with jax.enable_x64(True):
        yield fresh
    jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
    compile_cache._environment.cache_clear()


def assert_right(function, x=X, shift=1.0, exponent=2):
    expected = (x + shift) ** (exponent() if callable(exponent) else exponent)
    actual = function(x, shift, exponent=exponent)["y"]
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=10 * np.finfo(x.dtype).eps)


def test_a_later_process_neither_traces_nor_confuses_cases(anew):
    cases = [{}, {"exponent": 3}, {"x": X.T}, {"x": X.astype("f")}, {"shift": X}]
    for _ in range(2):
        function = anew()
        for case in cases:
            assert_right(function, **case)
        assert_right(function, shift=5.0)
        with jax.enable_x64(False):
            assert function(X, 1.0, 2)["y"].dtype == np.float32
    assert len(TRACED) == len(cases) + 1


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of maps")
def test_a_kernel_under_a_further_decorator_is_kept_too(anew, monkeypatch):
    for _ in range(2):
        monkeypatch.setitem(globals(), "powers", in_float64(anew()))
        assert_right(powers)
    assert TRACED == [2]


def test_a_long_process_does_not_run_out_of_memory_maps(anew, monkeypatch):
    def maps_after(sizes):
        for size in sizes:
            assert_right(function, x=np.ones(size))
        with open("/proc/self/maps") as maps:
            return sum(1 for _ in maps)

    function = anew()
    monkeypatch.setattr(compile_cache, "_evictors", [])
    first, growing = maps_after([1]), maps_after(range(2, 22))
    monkeypatch.setattr(compile_cache, "MAX_IN_MEMORY", 3)
    assert maps_after(range(22, 42)) - first < (growing - first) / 2


@pytest.mark.parametrize("part", ["_source_digest", "_processor"])
def test_another_release_or_processor_compiles_its_own(anew, monkeypatch, part):
    assert_right(anew())
    monkeypatch.setattr(compile_cache, part, lambda: b"another")
    assert_right(anew())
    assert len(TRACED) == 2


def test_source_that_changed_since_the_import_is_no_key(monkeypatch):
    monkeypatch.setattr(irtlang, "_IMPORTED_AT", 0.0)
    with pytest.raises(OSError, match="has changed"):
        compile_cache._source_digest()


def test_options_without_a_name_are_not_kept(anew):
    for exponent in (2, 3):
        assert_right(anew(), exponent=lambda exponent=exponent: exponent)
    assert not compile_cache.cache_folder().exists()


@pytest.mark.parametrize("damage", ["emptied", "cut short", "no program"])
def test_a_damaged_file_is_made_anew(anew, damage):
    assert_right(anew())
    (path,) = compile_cache.cache_folder().iterdir()
    if damage == "no program":
        compile_cache._write(path.stem, b"whole, and yet of no use")
    else:
        path.write_bytes(path.read_bytes()[: -1 if damage == "cut short" else 0])
    TRACED.clear()
    for _ in range(2):
        assert_right(anew())
    assert len(TRACED) == 1


def test_a_folder_that_cannot_be_made_costs_only_time(anew):
    compile_cache.cache_folder().write_text("mine")
    assert_right(anew())
    assert compile_cache.cache_folder().read_text() == "mine"


def test_a_program_can_be_differentiated(anew):
    function = anew()
    np.testing.assert_allclose(jax.grad(lambda x: function(x, 1.0, 2)["y"].sum())(X), 2 * X + 2)


def test_a_job_finds_its_programs_loaded(anew):
    with compile_cache.preloading("job"):
        assert_right(anew())
    function, deadline = anew(), time.monotonic() + 60
    with compile_cache.preloading("job"):
        while not compile_cache._loaded:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert_right(function)
    assert len(TRACED) == 1


def test_the_folder_drops_what_was_used_least_lately(anew, monkeypatch):
    monkeypatch.setattr(compile_cache, "MAX_BYTES", 3500)
    content = np.random.default_rng(0).bytes(1000)
    for age, name in enumerate("abc"):
        compile_cache._write(name, content)
        os.utime(compile_cache.cache_folder() / f"{name}.program", (age, age))
    (compile_cache.cache_folder() / "notes.txt").write_bytes(content * 9)
    assert compile_cache._read("a") == content
    compile_cache._write("d", content)
    assert sorted(path.stem for path in compile_cache.cache_folder().iterdir()) == [
        "a",
        "c",
        "d",
        "notes",
    ]


def test_the_command_traces_once_and_never_imports_pandas(tmp_path):
    settings = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    settings |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "irtlang",
        "fit",
        "--out",
        tmp_path / "out",
    ]
    command += ["specs/science/rasch.irt", "specs/science/data.csv"]
    runs, saved = [], []
    for _ in range(2):
        runs.append(
            subprocess.run(
                command, capture_output=True, text=True, cwd=ROOT, env=settings, check=True
            )
        )
        saved.append({path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()})
        imported = {line.rpartition("|")[2].strip() for line in runs[-1].stderr.splitlines()}
        assert "jax" in imported and "pandas" not in imported
    assert ["Finished tracing" in run.stderr for run in runs] == [True, False]
    assert saved[0] == saved[1] and "persons.csv" in saved[0]


def test_an_option_that_xla_does_not_know_leaves_the_others(monkeypatch):
    valid = {"xla_disable_hlo_passes": "cse_barrier_expander"}
    options = {"xla_gone": True, **valid, "xla_never_was": 1}
    monkeypatch.setitem(compile_cache.XLA_OPTIONS, jax.default_backend(), options)
    lowered = Mock(wraps=jax.jit(lambda x: x + 1).lower(1.0))
    assert compile_cache._compile(lowered)(1.0) == 2
    assert lowered.compile.call_args.args == (valid,)
