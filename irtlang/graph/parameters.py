"""Named parameters, and the constraints that make them a function of the free ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from irtlang.families import ASYMPTOTES
from irtlang.graph.arrays import Floats, Ints, Sparse

Role = Literal[
    "location",
    "step",
    "slope",
    "asymptote",  # in [0, 1]: its kind is the name of one of `ASYMPTOTES`
    "intercept",
    "mean",
    "regression",
    "variance",
    "covariance",
    "probability",  # in [0, 1]: of a response in a state, or of mastering a skill
    "share",  # of a class or a profile
    "effect",  # of skills on a response, or of a covariate on the class
]
Status = Literal["free", "constrained", "fixed", "derived", "boundary", "not estimable"]
Distribution = Literal["normal", "lognormal", "logitnormal", "beta"]

ADDITIVE: tuple[Role, ...] = ("location", "step", "intercept", "mean", "regression")


@dataclass(frozen=True, slots=True)
class Key:
    """The parts of a name such as `item*step[q3,1]@AUS`."""

    kind: str
    levels: tuple[str, ...] = ()
    group: str | None = None

    def __str__(self) -> str:
        levels = ",".join(f'"{x}"' if "," in x or "]" in x else x for x in self.levels)
        return (
            self.kind
            + (f"[{levels}]" if self.levels else "")
            + ("" if self.group is None else f"@{self.group}")
        )


@dataclass(frozen=True, slots=True)
class Parameter:
    """A named parameter. `item` is the one item that it belongs to, if any."""

    key: Key
    role: Role
    item: str | None = None

    @property
    def usual_value(self) -> float:
        """What it is taken to be before the data say anything."""
        if self.role == "asymptote":
            return ASYMPTOTES[self.key.kind].start
        return float(self.role in ("slope", "variance"))


@dataclass(frozen=True, slots=True)
class Prior:
    parameter: int
    distribution: Distribution
    arguments: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Constraints:
    """The linear map from the free parameters to all of them.

    All values = `offset` + `matrix` @ the values of the parameters in `free`.

    For a covariance in `correlations`, the relation holds for its correlation.
    """

    free: Ints
    offset: Floats
    matrix: Sparse
    correlations: frozenset[int] = frozenset()
