"""Wald tests on estimates with a full covariance, and the adjustment of their p-values."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from irtlang.estimation.sandwich import Covariance, Sandwich
from irtlang.graph.arrays import Floats, Sparse, batches


@dataclass(frozen=True, slots=True)
class Effects:
    """How a sample design inflates a chi-square that takes the persons as independent.

    The test is Rao and Scott's: it is divided by the `mean` design effect, and referred to F.
    """

    mean: float
    df: float  # of the design
    evenness: float = 1.0  # the share of the test's degrees of freedom that unequal effects leave

    def test(self, chi2: float, df: int) -> tuple[float, float]:
        """The corrected chi-square and its p."""
        chi2, even = chi2 / self.mean, max(1.0, self.evenness * df)
        return chi2, float(special.fdtrc(even, even * self.df, chi2 / df))


@dataclass(frozen=True, slots=True)
class Estimates:
    """Estimates whose covariance is `jacobian` @ `of_coordinates` @ `jacobian`'."""

    values: Floats
    jacobian: Sparse
    of_coordinates: Covariance

    def covariance(self, gradients: Sparse) -> Floats:
        moves = gradients @ self.jacobian
        product = moves @ (moves @ self.of_coordinates).T
        return np.asarray(product if isinstance(product, np.ndarray) else product.toarray())

    def errors(self, gradients: Sparse) -> Floats:
        """The standard errors of functions with these gradients; NaN for a constant."""
        parts = (gradients[batch] @ self.jacobian for batch in batches(gradients.shape[0], 1000))
        by_batch = [part.multiply(part @ self.of_coordinates).sum(axis=1) for part in parts]
        variances = np.concatenate([[], *by_batch])
        return np.sqrt(np.where(variances > 1e-16, variances, np.nan))

    def test(self, contrasts: Sparse) -> tuple[float, int]:
        """Wald's chi-square and its degrees of freedom. Contrasts may be redundant."""
        variances, axes = np.linalg.eigh(self.covariance(contrasts))
        positive = variances > max(1e-10 * variances.max(initial=0.0), 1e-16)
        along = (contrasts @ self.values) @ axes[:, positive]
        return float((along**2 / variances[positive]).sum()), int(positive.sum())

    @property
    def as_independent(self) -> Estimates:
        """The estimates with the model's covariance in place of the sample design's."""
        assert isinstance(self.of_coordinates, Sandwich)
        return replace(self, of_coordinates=self.of_coordinates.model)

    def effects(self, contrasts: Sparse, df: int) -> Effects:
        """The design effects on these contrasts, where the design has `df` degrees of freedom."""
        variances, axes = np.linalg.eigh(self.as_independent.covariance(contrasts))
        positive = variances > max(1e-10 * variances.max(initial=0.0), 1e-16)
        whitening, count = axes[:, positive] / np.sqrt(variances[positive]), int(positive.sum())
        ratios = whitening.T @ self.covariance(contrasts) @ whitening
        # Few clusters spread the estimated effects apart, which Huynh and Feldt correct.
        even = np.trace(ratios) ** 2 / (ratios**2).sum()
        even = ((df + 1) * even - 2) / (df - even) if even < df else count
        return Effects(float(np.trace(ratios)) / count, df, min(1.0, even / count))

    def test_in_design(self, contrasts: Sparse, df: int) -> tuple[float, int, float]:
        """Chi-square, its degrees of freedom and p, where the design has `df` of its own.

        Inverting the covariance of many contrasts takes far more clusters than contrasts.
        Without them, the model's own test is corrected instead.
        """
        chi2, count = self.as_independent.test(contrasts)
        if not count:
            return 0.0, 0, np.nan
        if count > 1 and 5 * count > df:
            chi2, p = self.effects(contrasts, df).test(chi2, count)
            return chi2, count, p
        chi2 = self.test(contrasts)[0]
        return chi2, count, hotelling(chi2, count, 2, df)


def hotelling(chi2: float, df: int, n_samples: int, size: float) -> float:
    """The p of a Wald test whose covariance was estimated from samples of this effective `size`.

    A sandwich of many parameters is noisy, so that chi-square rejects several times too often.
    """
    spare = size - df / (n_samples - 1) + 1
    return float(special.fdtrc(df, (n_samples - 1) * spare, max(spare, 0) / size * chi2 / df))


def two_sided(z: Floats, df: Floats | float = np.inf) -> Floats:
    """The two-sided p of z, or of t with `df` degrees of freedom."""
    return np.asarray(2 * special.stdtr(df, -np.abs(z)))


def beyond(
    difference: Floats, error: Floats, negligible: float, df: Floats | float = np.inf
) -> Floats:
    """The chance of so large a difference, in either direction, if the true one is negligible."""
    size = np.abs(difference)
    ends = (negligible - size) / error, (-negligible - size) / error
    return np.asarray(special.stdtr(df, ends[0]) + special.stdtr(df, ends[1]))


def holm(p: Floats) -> Floats:
    """Holm's adjustment, which holds whatever the dependence between the tests. NaN is no test."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
