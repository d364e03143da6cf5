"""Linking constants: the line θ(base) = slope × θ(new) + shift that aligns the common items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from irtlang.families import LINKS, log_probabilities
from irtlang.families.family import Link
from irtlang.graph.arrays import Flags, Floats, Ints, membership

METHODS = ("mean-mean", "mean-sigma", "haebara", "stocking-lord")
_NODES = np.linspace(-4, 4, 41)  # in SDs of the base population
_DENSITY = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_REACH, _MOVES = 0.5, chebyshev.chebpts1(13)  # in logits of the steepest item, and shares of that
_NEWTON_STEPS = 6
_FLAT = 0.15  # of the median slope: the difficulty of an item below it could be anywhere


@dataclass(frozen=True)
class Curve:
    """One item on one dimension. Its predictors, those of `Link`, are intercepts + slopes × θ."""

    link: Link
    intercepts: Floats
    slopes: Floats
    scores: Floats  # of the categories; all 0 for a nominal item

    @property
    def slope(self) -> float:
        """For each score point; NaN for a nominal item."""
        if not np.ptp(self.scores):
            return np.nan
        return float(self.slopes @ self._gains / (self._gains @ self._gains))

    @property
    def _gains(self) -> Floats:
        """What a logit of ability adds to each predictor, at a slope of 1."""
        gains = (
            np.ones(len(self.slopes)) if self.link.per_step else self.scores[1:] - self.scores[0]
        )
        return np.pad(gains, (0, len(self.slopes) - len(gains)))

    def harder_by(self, logits: float) -> Curve:
        """The curve under a facet that adds so much to the item's location."""
        return replace(self, intercepts=self.intercepts - logits * self._gains)

    @property
    def difficulties(self) -> Floats:
        """Where neighbouring categories cross; or, with a logit for each step, where that is 0."""
        if not abs(self.slope) > 1e-9:
            return np.zeros(0)
        coefficients = np.array([self.intercepts, self.slopes])[:, : len(self.scores) - 1]
        intercepts, slopes = (
            coefficients if self.link.per_step else np.diff(coefficients, prepend=0)
        )
        crossing = np.abs(slopes) > 1e-9
        return np.asarray(-intercepts[crossing] / slopes[crossing])

    @property
    def difficulty(self) -> float:
        return float(crossings.mean()) if len(crossings := self.difficulties) else np.nan


@dataclass(frozen=True)
class Form:
    """The curves of several items, padded to one width."""

    link: Ints  # (items,)
    n_categories: Ints
    coefficients: Floats  # (2, predictors, items)
    scores: Floats  # (categories, items)
    slopes: Floats  # (items,)
    difficulties: Floats  # (predictors, items), with NaN where an item has fewer

    @classmethod
    def of(cls, curves: Sequence[Curve]) -> Form:
        width = max(2, *(len(curve.slopes) for curve in curves))

        def padded(rows: Sequence[Floats], size: int = width, fill: float = 0.0) -> Floats:
            return np.array([np.append(row, [fill] * (size - len(row))) for row in rows]).T

        return cls(
            np.array([LINKS.index(curve.link) for curve in curves]),
            np.array([len(curve.scores) for curve in curves]),
            np.array([padded([c.intercepts for c in curves]), padded([c.slopes for c in curves])]),
            padded([curve.scores for curve in curves], width + 1),
            np.array([curve.slope for curve in curves]),
            padded([curve.difficulties for curve in curves], fill=np.nan),
        )

    def discriminates(self) -> Flags:
        """Whether each item is steep enough for its difficulty to mean something."""
        sizes = np.abs(np.nan_to_num(self.slopes))
        return np.asarray(sizes > _FLAT * np.median(sizes[sizes > 0]) if sizes.any() else sizes > 0)

    def take(self, items: Flags) -> Form:
        return Form(*(field[..., items] for field in vars(self).values()))

    def probabilities(self, theta: Floats) -> Floats:
        """(categories, items, values of θ): the probability of each category."""
        intercepts, slopes = self.coefficients[..., None]
        links = tuple(LINKS[link] for link in np.unique(self.link).tolist())
        shapes = self.link[:, None], self.n_categories[:, None]
        return np.exp(log_probabilities(np, list(intercepts + slopes * theta), *shapes, links))


@dataclass(frozen=True)
class CommonItems:
    """The same items in two calibrations. Curves are compared over the base population."""

    base: Form
    new: Form
    mean: float
    sd: float
    free_slope: bool
    located: Flags  # the items that have a difficulty in both, and point the same way

    @classmethod
    def of(cls, base: Form, new: Form, mean: float, sd: float, free_slope: bool) -> CommonItems:
        located = base.discriminates() & new.discriminates() & (base.slopes * new.slopes > 0)
        return cls(base, new, mean, sd, free_slope, located)

    def take(self, items: Flags) -> CommonItems:
        base, new = self.base.take(items), self.new.take(items)
        return replace(self, base=base, new=new, located=self.located[items])

    def constants(self, method: str, start: Floats | None = None) -> Floats:
        """The slope and the shift, or NaN where these items do not determine them."""
        if method not in METHODS[:2]:
            return self._by_curves(method == "stocking-lord", start)
        both = np.isfinite(self.base.difficulties + self.new.difficulties) & self.located
        base, new, items = self.base.difficulties[both], self.new.difficulties[both], both.any(0)
        if not len(base):
            return np.full(2, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            if not self.free_slope:
                slope = 1.0
            elif method == "mean-mean":
                slope = abs(self.new.slopes[items]).mean() / abs(self.base.slopes[items]).mean()
            else:
                slope = base.std() / new.std()
        slope = slope if 0 < slope < np.inf else np.nan
        return np.array([slope, base.mean() - slope * new.mean()])

    def _by_curves(self, of_total: bool, start: Floats | None) -> Floats:
        """Stocking and Lord's constants if `of_total`, and else Haebara's."""
        from scipy import optimize  # slow to import, and scoring by a saved link needs none

        if not (self.base.scores.any() if of_total else len(self.base.link)):
            return np.full(2, np.nan)
        if start is None:
            start = self.constants("mean-mean")
            # Difficulties are far off where an item hardly discriminates.
            start = start if abs(start[1] - self.mean) < 4 * self.sd else np.array([1.0, 0.0])
        target = self.base.probabilities(self._theta)

        def line(x: Floats) -> Floats:
            return np.array([np.exp(x[1]) if self.free_slope else 1.0, x[0]])

        def residuals(x: Floats) -> Floats:
            gaps = self._linked(line(x)) - target
            gaps = np.einsum("kiq,ki->q", gaps, self.base.scores) if of_total else gaps
            return np.asarray((gaps * np.sqrt(_DENSITY)).ravel())

        first = np.array([start[1], np.log(start[0])])[: 1 + self.free_slope]
        solution = optimize.least_squares(residuals, first, ftol=1e-15, xtol=1e-10, gtol=1e-12)
        return line(solution.x) if solution.success else np.full(2, np.nan)

    def jackknife(self, method: str, constants: Floats, unit: Ints) -> Floats:
        """The covariance of the slope and the shift, from leaving out each unit in turn."""
        units = np.unique(unit[self.used(method)])
        if len(units) < 2 or np.isnan(constants).any():
            return np.full((2, 2), np.nan)
        lines = np.full((len(units), 2), np.nan)
        if method not in METHODS[:2]:
            lines = self._leave_one_out(method == "stocking-lord", constants, unit)[units]
        for k in np.flatnonzero(np.isnan(lines[:, 0])):
            lines[k] = self.take(unit != units[k]).constants(method, constants)
        moved = lines - constants
        return np.asarray(moved.T @ moved * (len(units) - 1) / len(units))

    def _leave_one_out(self, of_total: bool, constants: Floats, unit: Ints) -> Floats:
        """(units, 2): the constants without each unit, or NaN where they move far.

        A search for each unit would take time in the square of the items. Close to the constants,
        the loss at each node is a polynomial, to rounding, in how far that node moves.
        """
        theta = (self._theta - constants[1]) / constants[0]
        reach = _REACH / max(np.abs(self.new.coefficients[1]).max(), 1e-9)
        target, members = self.base.probabilities(self._theta), membership(unit, unit.max() + 1).T
        losses = []
        for move in reach * _MOVES:
            gaps = self.new.probabilities(theta + move) - target
            terms = gaps * (self.base.scores[..., None] if of_total else gaps)
            of_unit = members @ terms.sum(axis=0)
            losses.append((of_unit.sum(axis=0) - of_unit) ** (1 + of_total) * _DENSITY)
        fitted = polynomial.polyfit(_MOVES, np.reshape(losses, (len(_MOVES), -1)), len(_MOVES) - 1)
        design = np.array([np.ones_like(_NODES), _NODES])[: 1 + self.free_slope]
        moves = (
            reach
            * _minimise_polynomials(fitted.reshape(len(_MOVES), -1, len(theta)), design)
            @ design
        )
        ends = (theta + moves)[:, [0, -1]]
        slopes = np.ptp(self._theta) / (ends[:, 1] - ends[:, 0])
        return np.column_stack([slopes, self._theta[0] - slopes * ends[:, 0]])

    def used(self, method: str) -> Flags:
        """The items that a method uses. Nominal ones have no scores, so only Haebara's has them."""
        if method in METHODS[:2]:
            return self.located
        return np.asarray(self.base.scores.any(axis=0) | (method == "haebara"))

    def distances(self, constants: Floats) -> Floats:
        """(items,): the root mean square gap between the curves, averaged over the categories."""
        gaps = self._linked(constants) - self.base.probabilities(self._theta)
        return np.asarray(np.sqrt((gaps**2 @ _DENSITY).sum(axis=0) / self.base.n_categories))

    @property
    def _theta(self) -> Floats:
        return self.mean + self.sd * _NODES

    def _linked(self, constants: Floats) -> Floats:
        return self.new.probabilities((self._theta - constants[1]) / constants[0])


def _minimise_polynomials(polynomials: Floats, design: Floats) -> Floats:
    """For each row of (degrees, rows, nodes), the x that minimises their sum at x @ `design`.

    NaN unless Newton's method finds a clear minimum with all of those values from −1 to 1.
    """
    x = np.zeros((polynomials.shape[1], len(design)))
    for _ in range(_NEWTON_STEPS):
        at = (x @ design).clip(-1, 1)
        rise, bend = (
            polynomial.polyval(at, polynomial.polyder(polynomials, k), tensor=False) for k in (1, 2)
        )
        hessian = (bend[:, None] * design) @ design.T
        step = (np.linalg.pinv(hessian) @ (rise @ design.T)[..., None])[..., 0]
        x -= step
    clear = np.linalg.eigvalsh(hessian)[:, 0] > 1e-6 * np.abs(bend).sum(axis=1).max()
    settled = (np.abs(step).max(axis=1) < 1e-9) & (np.abs(x @ design).max(axis=1) < 1)
    return np.where((clear & settled)[:, None], x, np.nan)
