import gc
import os
import tempfile
from pathlib import Path

# Many tests fit models of one shape, and commands start new processes: compile each shape once.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir()) / "irtlang-tests")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("XDG_CACHE_HOME", os.environ["JAX_COMPILATION_CACHE_DIR"])

# The tests run in as many processes as there are cores, so further threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Python would search all that is imported for garbage, again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20)
