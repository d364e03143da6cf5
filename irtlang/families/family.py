"""What an item family is: a link from linear predictors to probabilities, and some traits.

Code asks a family about its traits, and never compares its name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Tensor = Any  # a NumPy or a JAX array; `xp` is its library
Mastered = tuple[int, ...]  # positions among an item's skills
# By parameter, as its kind and then its levels after the item; None stands for a constant.
Weights = Mapping[tuple[str, ...] | None, float]

IMPOSSIBLE = -1e4  # stands in for log 0, and stays finite when multiplied by 0


@dataclass(frozen=True, slots=True)
class Link:
    """Turns an item's linear predictors into the log-probabilities of its categories.

    `log_probabilities(xp, predictors, exists)` takes and returns lists of arrays of one shape,
    which XLA fuses into few loops. Short items are padded, and `exists[k]` says where category k
    is real. It must be analytic in the predictors; no family writes a derivative.

    `predictors(xp, shares)` is a rough inverse for starting values, from (..., categories) to
    (..., categories - 1).
    """

    log_probabilities: Callable[[Any, Sequence[Tensor], Sequence[Tensor]], list[Tensor]]
    predictors: Callable[[Any, Tensor], Tensor]
    # Predictor k is the log odds of category k against the lowest, so it sums the steps up to k,
    # and a weighted total is a sufficient statistic.
    multinomial: bool = False
    per_step: bool = False  # predictor k belongs to step k alone, and no score multiplies it
    decreasing: bool = False  # each predictor must lie below the one before
    identity: bool = False  # the predictors are probabilities, and not logits

    def shares_steps(self, other: Link) -> bool:
        """Whether a step means the same under both links."""
        return self == other or not (self.per_step or other.per_step)


@dataclass(frozen=True, slots=True)
class Asymptote:
    """A bound on the probability of a right answer. It is a predictor, after the item's logit."""

    name: str
    cause: str  # the behaviour that it stands for
    absent: float  # the value, 0 or 1, at which it bounds nothing; it cannot be the other
    start: float
    beta_prior: tuple[float, float]  # the default


@dataclass(frozen=True, slots=True)
class SkillRule:
    """How a diagnostic item's predictor follows from the skills that a person has.

    `predictor(skills, mastered, possible)` gives it for one of the `possible` patterns of mastery.
    """

    predictor: Callable[[Sequence[str], Mastered, Sequence[Mastered]], Weights]
    kinds: tuple[str, ...]  # of its parameters
    condense: Callable[[Tensor], Tensor] | None = None  # (profiles, skills) to a single column
    of_effects: bool = False  # its parameters add up to the predictor; others are probabilities
    saturated: bool = False  # it has a parameter for each pattern
    monotone: bool = False  # one more skill never lowers the probability


@dataclass(frozen=True, slots=True)
class Family:
    """Two families are equal where they are one model under two names."""

    name: str = field(compare=False)  # as `family` spells it
    title: str = field(compare=False)  # as results print it
    link: Link
    has_slopes: bool = True
    ordered: bool = True  # its categories have scores
    asymptotes: tuple[Asymptote, ...] = ()  # only an item with two categories can have any
    rule: SkillRule | None = None  # where it depends on skills, and not on θ
    special_cases: tuple[Family, ...] = ()  # the families that nest in it
    step_location: str | None = None  # the name of a derived parameter for location + step

    @property
    def diagnostic(self) -> bool:
        return self.rule is not None

    @property
    def has_terms(self) -> bool:
        """Whether locations and steps describe it, and not a value for each category or state."""
        return self.ordered and not self.diagnostic

    @property
    def has_category_slopes(self) -> bool:
        """Whether each category has an intercept and slopes, in the place of terms."""
        return self.has_slopes and not self.ordered

    @property
    def of_classes(self) -> bool:
        """Whether it has a probability for each category and class. No spec names such a family."""
        return not (self.has_slopes or self.ordered)


def log_one_plus_exps(xp: Any, exponents: Sequence[Tensor]) -> Tensor:
    """log(1 + Σ exp(x)), without overflow."""
    shift = 0.0
    for exponent in exponents:
        shift = xp.maximum(shift, xp.real(exponent))
    shift = xp.ceil(shift)  # any shift is exact, and a whole one has no derivative to carry
    return shift + xp.log(sum((xp.exp(x - shift) for x in exponents), xp.exp(-shift)))
