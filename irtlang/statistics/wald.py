"""Wald tests on estimates with a full covariance, and the adjustment of their p-values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from irtlang.estimation.sandwich import Covariance
from irtlang.graph.arrays import Floats, Sparse, batches


@dataclass(frozen=True, slots=True)
class Estimates:
    """Their covariance is `jacobian` @ `of_coordinates` @ `jacobian`'."""

    values: Floats
    jacobian: Sparse
    of_coordinates: Covariance

    def covariance(self, gradients: Sparse) -> Floats:
        moves = gradients @ self.jacobian
        found = moves @ (moves @ self.of_coordinates).T
        return np.asarray(found if isinstance(found, np.ndarray) else found.toarray())

    def errors(self, gradients: Sparse) -> Floats:
        """Of the functions with these (functions, parameters) gradients; NaN for a constant."""
        parts = (gradients[batch] @ self.jacobian for batch in batches(gradients.shape[0], 1000))
        found = [part.multiply(part @ self.of_coordinates).sum(axis=1) for part in parts]
        variances = np.concatenate([[], *found])
        return np.sqrt(np.where(variances > 1e-16, variances, np.nan))

    def test(self, contrasts: Sparse) -> tuple[float, int]:
        """Chi-square and degrees of freedom for all being 0. Some may follow from the others."""
        size, axes = np.linalg.eigh(self.covariance(contrasts))
        kept = size > max(1e-10 * size.max(initial=0.0), 1e-16)
        along = (contrasts @ self.values) @ axes[:, kept]
        return float((along**2 / size[kept]).sum()), int(kept.sum())


def hotelling(chi2: float, df: int, n_samples: int, size: float) -> float:
    """The p of a Wald test whose covariance was estimated from samples of this effective `size`.

    A sandwich of many parameters is noisy, so that chi-square rejects several times too often.
    """
    spare = size - df / (n_samples - 1) + 1
    return float(special.fdtrc(df, (n_samples - 1) * spare, max(spare, 0) / size * chi2 / df))


def two_sided(z: Floats) -> Floats:
    return np.asarray(2 * special.ndtr(-np.abs(z)))


def beyond(difference: Floats, error: Floats, negligible: float) -> Floats:
    """The chance of so large a difference, in either direction, if the true one is negligible."""
    size = np.abs(difference)
    return np.asarray(
        special.ndtr((negligible - size) / error) + special.ndtr((-negligible - size) / error)
    )


def holm(p: Floats) -> Floats:
    """Holm's adjustment, which holds whatever the dependence between the tests. NaN is no test."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
