"""Replicate weights: how they were made, and so what turns their spread into a variance.

A *change* is a replicate weight over the full weight, less 1. Under every method a person's
squared changes, each times its replicate's factor, sum to about 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irtlang.graph.arrays import Floats
from irtlang.graph.design import MOVED

_LOOKED_AT = 2000  # persons
_LEFT_OUT = -0.99
_UNMOVED = 0.05  # a sum of squared changes, as of a school that was certain to be sampled


@dataclass(frozen=True)
class Method:
    """A way to make replicate weights, with Fay's factor if it has one."""

    name: str
    fay: float = 0.0


def recognised(changes: Floats) -> Method | None:
    """The method that one sample's (persons, replicates) changes show, if they show one."""
    if not len(change := _moved(changes)):
        return None
    size, count = np.abs(change), change.shape[1]
    spread, left_out = _spread(change), (change < _LEFT_OUT).sum(axis=1)
    moved = float(np.median((size > MOVED * size.max(axis=1, keepdims=True)).sum(axis=1)))
    if count > 2 and (left_out == 1).mean() > 0.85 and spread < 2.5:
        return Method(_deleting(change))
    if moved <= 2 and count > 2 * moved:
        doubled = (change.max(axis=1) > 0.7).mean() > 0.15
        return Method("jk2") if doubled and abs(spread / moved - 1) < 0.25 else None
    if np.median(size.std(axis=1) / size.mean(axis=1)) < 0.3:  # half samples move everyone alike
        # Adjusting each replicate for non-response blurs the factor, so it is taken to be round.
        typical = float(np.median(size))
        fay = round(1 - typical, 3 if np.median(np.abs(size - typical)) < 2e-4 else 1) + 0.0
        if 0 <= fay < 1 and abs(spread / (count * (1 - fay) ** 2) - 1) < 0.15:
            return Method("fay", fay) if fay else Method(_halving(change))
    resampled = np.median(left_out) > count / 5
    if resampled and (_are_counts(change) or abs(spread / count - 1) < 0.15):
        return Method("bootstrap")
    return None


def factors_of(changes: Floats, method: Method) -> tuple[str, Floats]:
    """The method in words, and the factor of each replicate's squared change of an estimate."""
    count, change = changes.shape[1], _moved(changes)
    match method.name:
        case "fay" | "brr":
            name = f"Fay's BRR with factor {method.fay:g}" if method.fay else "BRR"
            factor = 1 / (count * (1 - method.fay) ** 2)
        case "jk1":
            # A sample with fewer clusters than columns repeats its full weight in the rest.
            clusters = max(2, int((np.maximum(changes.max(0), -changes.min(0)) > 1e-3).sum()))
            name, factor = "JK1", (clusters - 1) / clusters
        case "jk2" if round(_spread(change)) == 2:
            name, factor = "JK2 with both halves of each zone", 0.5
        case "jk2":
            name, factor = "JK2", 1.0
        case "jkn":
            return "the stratified jackknife (JKn)", _within_strata(changes)
        case _ if _are_counts(change):
            # Drawing n of a stratum's n clusters gives only (n − 1) / n of the variance.
            share = float(np.mean(np.unique(change.round(), axis=0) ** 2))
            name, factor = f"the bootstrap, rescaled by {1 / share:.3g}", 1 / (count - 1) / share
            name = "the bootstrap" if round(share, 3) == 1 else name
        case _:
            name, factor = "the bootstrap", 1 / (count - 1)
    return name, np.full(count, factor)


def _moved(changes: Floats) -> Floats:
    """Some of the persons whom the replicates move."""
    some = changes[:: 1 + len(changes) // _LOOKED_AT]
    return np.asarray(some[(some**2).sum(axis=1) > _UNMOVED])


def _spread(change: Floats) -> float:
    """The median over persons of the sum of their squared changes."""
    return float(np.median((change**2).sum(axis=1))) if len(change) else 0.0


def _deleting(change: Floats) -> str:
    """Which jackknife leaves each cluster out once, and so raises the others of its stratum."""
    spreads = (change**2).sum(axis=1)
    if (np.abs(spreads - 2) < 0.25).all():
        return "jk2"
    used = change[:, np.abs(change).max(axis=0) > 1e-3]
    is_one = (np.abs(used) > 1e-6).all() and spreads.mean() < 1.05 + 1 / max(1, used.shape[1] - 1)
    return "jk1" if is_one else "jkn"


def _within_strata(changes: Floats) -> Floats:
    """The factor (n − 1) / n of each replicate of a stratified jackknife.

    It comes from the persons whom the replicate moves most: their spread is n / (n − 1).
    """
    spreads = np.einsum("pr,pr->p", changes, changes)
    sizes = []
    for column in changes.T:
        size = np.abs(column)
        excess = np.median(spreads[size >= 0.75 * size.max()]) - 1
        sizes.append(max(2, round(1 + 1 / excess)) if excess > 1e-6 else np.inf)
    return np.asarray(1 - 1 / np.array(sizes))


def _halving(change: Floats) -> str:
    """Whether half samples are `brr` or a `bootstrap`.

    Balanced halves are orthogonal from stratum to stratum, and random ones only roughly so.
    """
    signs, count = np.unique(np.sign(change), axis=0), change.shape[1]
    products = np.abs(signs @ signs.T)
    others = products[products < count]
    return "bootstrap" if len(others) and np.median(others) > 0.3 * np.sqrt(count) else "brr"


def _are_counts(change: Floats) -> bool:
    """Whether each weight is a whole multiple of the full one."""
    return bool(len(change) and np.abs(change - change.round()).max() < 0.01)
