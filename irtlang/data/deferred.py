"""pandas, imported when it is first used: that takes a tenth of a small fit, which needs none."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

__all__ = ["pd"]


class _DeferredPandas:
    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module("pandas"), name)


if TYPE_CHECKING:
    import pandas as pd
else:
    pd = _DeferredPandas()
