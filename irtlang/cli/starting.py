"""The start of `irtlang fit`, in the order that lets its slow steps overlap.

Imports keep Python busy, while Arrow reads the data and XLA loads programs without it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from irtlang.analyses.inputs import named_columns
from irtlang.spec.values import Spec

if TYPE_CHECKING:
    from irtlang.data.table import Table


@contextmanager
def started(spec_file: Path, spec: Spec, data: Path, with_jax: bool) -> Iterator[Table]:
    """The data, once all that a fit needs is imported."""
    from irtlang.data.reading import read_table

    reader = ThreadPoolExecutor(1)
    table = reader.submit(read_table, data, named_columns(spec))
    reader.shutdown(wait=False)  # an interrupt must not wait for standard input
    if with_jax:
        from irtlang.backends.compile_cache import preloading

    job = f"{os.path.abspath(spec_file)} {os.path.abspath(data)}"
    with preloading(job) if with_jax else nullcontext():
        import irtlang.analyses.calibration.fit  # noqa: F401

        yield table.result()
