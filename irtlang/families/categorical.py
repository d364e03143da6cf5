"""Items of latent classes: the predictors are the probabilities of all categories but 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irtlang.families.family import Family, Link, Tensor

FLOOR = 1e-10  # of a probability, which keeps a slope at the boundary


def _log_probabilities(
    xp: Any, predictors: Sequence[Tensor], exists: Sequence[Tensor]
) -> list[Tensor]:
    above = [xp.where(real, p, 0.0) for p, real in zip(predictors, exists[1:])]
    total = 1 + FLOOR * sum(exists)
    # Rounding can leave a probability just under 0. It counts as 0, and keeps its derivative.
    inside = (p - _deficit(xp, p) for p in (1 - sum(above), *above))
    return [xp.log((p + FLOOR) / total) for p in inside]


def _deficit(xp: Any, p: Tensor) -> Tensor:
    """min(p, 0) to the last digit that counts beside `FLOOR`, in steps that have no derivative."""
    return xp.floor(xp.minimum(xp.real(p), 0.0) * 2.0**100) / 2.0**100


def _upper_shares(xp: Any, shares: Tensor) -> Tensor:
    return shares[..., 1:]


IDENTITY = Link(_log_probabilities, _upper_shares, identity=True)

CATEGORICAL = Family("categorical", "categorical", IDENTITY, has_slopes=False, ordered=False)
