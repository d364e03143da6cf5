"""Yen's Q3: the correlations of items' residuals, which local dependence raises.

Residuals about an estimate of ability share its error, and how much depends on which items a
person got and why. Given θ they share nothing, under any design. So the posterior mean of their
product has mean 0: it is the product of the plain residuals, plus the posterior covariance of the
two expected scores. `q3_posterior` rests on that.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from irtlang.analyses.item_fit.mean_squares import expected_score
from irtlang.analyses.item_fit.states import state_correlations
from irtlang.backends.queries import Part, Query
from irtlang.data.deferred import pd
from irtlang.graph.arrays import (
    Floats,
    Ints,
    Sparse,
    Tensor,
    batches,
    distinct_rows,
    membership,
    ratio,
)
from irtlang.graph.design import VALUES_AT_A_TIME, SampleDesign
from irtlang.results.calibration import Calibration
from irtlang.results.flagging import critical

FEWEST_PERSONS = 10  # a correlation over fewer is noise, and would swamp the means
COLUMNS = ("q3", "q3_adjusted", "q3_wle", "q3_wle_adjusted", "q3_posterior")
_RESPONSES_AT_A_TIME = 200_000


class _CrossProducts(NamedTuple):
    """(items, items): sums over the persons who answered both. x is the row's value."""

    n: Sparse
    w: Sparse
    wx: Sparse
    wxx: Sparse
    wxy: Sparse
    ww: Sparse


@dataclass(frozen=True, slots=True)
class _Pairs:
    first: Ints
    second: Ints
    correlation: Floats  # of what they measure, in the posterior
    mean: Floats  # of the product of their residuals


def q3_pairs(calibration: Calibration) -> pd.DataFrame:
    """One row for each pair of scored items that someone answered, over those who answered both."""
    residuals, spreads = _cross_products(calibration, _posterior_residuals(calibration), 2)
    (at_wle,) = _cross_products(calibration, calibration.at_wle(_residual), 1)
    pairs = sparse.triu(residuals.n, 1, format="csr").sorted_indices().tocoo()
    names = pd.Index([item.name for item in calibration.schema.items])
    table = pd.DataFrame({"item": names[pairs.row], "other": names[pairs.col]})
    table["n"] = np.round(pairs.data).astype(np.int64)
    table["n_effective"] = _effective_size(residuals, pairs) if pairs.nnz else np.zeros(0)
    for name, sums in (("q3", residuals), ("q3_wle", at_wle)):
        table[name] = _correlations(sums, pairs) if pairs.nnz else np.zeros(0)
        table[f"{name}_adjusted"] = table[name] - table[name].mean()
    table["q3_posterior"] = table["p"] = np.nan
    if pairs.nnz:
        correlation = _posterior_correlations(calibration, pairs.row, pairs.col)
        table["q3_posterior"], means = _posterior_q3(residuals, spreads, pairs, correlation)
        z, df = table["q3_posterior"].to_numpy() * table["n_effective"].to_numpy() ** 0.5, np.inf
        if design := calibration.design:
            # A design only takes significance away, and costs too much for all pairs.
            tested, df = np.flatnonzero(z > critical(len(z))), design.df
            chosen = _Pairs(
                pairs.row[tested], pairs.col[tested], correlation[tested], means[tested]
            )
            z[tested] /= np.sqrt(np.fmax(_design_effects(calibration, design, chosen), 1))
        table["p"] = special.stdtr(df, -z)
    table.attrs["items"] = tuple(names[np.unique(calibration.item_of[calibration.scored])])
    return table


def q3_items(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each item's mean absolute value of every Q3, over the `n_pairs` that have one."""
    sizes = pairs[list(COLUMNS)].abs()
    both = pd.concat([sizes.assign(item=pairs[side]) for side in ("item", "other")])
    by_item = both.groupby("item", sort=False)
    table = by_item.mean().reindex(list(pairs.attrs.get("items", both["item"].unique())))
    table.insert(0, "n_pairs", by_item["q3"].count().reindex(table.index, fill_value=0))
    return table.reset_index()


def _residual(
    xp: Any, p: Sequence[Tensor], scores: Sequence[Tensor], observed: Tensor
) -> list[Tensor]:
    return [observed - expected_score(p, scores)]


def _residual_and_square(
    xp: Any, p: Sequence[Tensor], scores: Sequence[Tensor], observed: Tensor
) -> list[Tensor]:
    residual = observed - expected_score(p, scores)
    return [residual, residual**2]


def _posterior_residuals(calibration: Calibration) -> Iterator[Part]:
    """The posterior mean and SD of each response's residual."""
    for part in calibration.expect(Query("response", _residual_and_square, calibration.scores)):
        mean, square = part.values.T
        yield replace(part, values=np.column_stack([mean, np.sqrt((square - mean**2).clip(0))]))


def _residual_tables(
    calibration: Calibration, parts: Iterable[Part]
) -> Iterator[tuple[Ints, Ints, list[list[Tensor]]]]:
    """Batches of persons, with their items and the `_powers` of each of the parts' values."""
    for part in _in_large_batches(parts):
        scored = calibration.scored[part.cells]
        persons, items = part.persons[scored], calibration.item_of[part.cells[scored]]
        (person, first), (item, first_of_item) = distinct_rows(persons), distinct_rows(items)
        shape = len(first), len(first_of_item)
        powers = [_powers(values, person, item, shape) for values in part.values[scored].T]
        yield persons[first], items[first_of_item], powers


def _cross_products(
    calibration: Calibration, parts: Iterable[Part], n_values: int
) -> list[_CrossProducts]:
    """The sums that correlations need, for each of the `n_values` that the parts hold."""
    n_items = len(calibration.schema.items)
    totals = [sparse.csr_array((n_items, n_items))] * (3 + 3 * n_values)
    is_weighted = (calibration.sample.weights != 1).any()
    for persons, items, powers in _residual_tables(calibration, parts):
        answered, weights = powers[0][0], calibration.sample.weights[persons, None]
        weighted = answered * weights
        factors = [(answered, weighted)]
        for _, x, square in powers:
            factors += [(x, weighted), (square, weighted), (x, x * weights)]
        if is_weighted:
            counts = calibration.counts[persons, None]
            factors += [(answered, answered * counts), (answered, weighted * (weights / counts))]
        for k, (left, right) in enumerate(factors):
            products = sparse.coo_array(left.T @ right)
            places = items[products.row], items[products.col]
            totals[k] = totals[k] + sparse.csr_array((products.data, places), (n_items, n_items))
    w, *moments, n, squared = (total.sorted_indices() for total in totals)
    n, squared = (n, squared) if is_weighted else (w, w)
    by_value = (moments[3 * k : 3 * k + 3] for k in range(n_values))
    return [_CrossProducts(n, w, x, xx, xy, squared) for x, xx, xy in by_value]


def _posterior_q3(
    residuals: _CrossProducts, spreads: _CrossProducts, pairs: Sparse, correlation: Floats
) -> tuple[Floats, Floats]:
    """`q3_posterior` and its numerator, the mean product. The model centres the residuals."""
    upper, lower = (pairs.row, pairs.col), (pairs.col, pairs.row)
    products = residuals.wxy[upper] + correlation * spreads.wxy[upper]
    squares = residuals.wxx + spreads.wxx
    sizes = np.sqrt(squares[upper] * squares[lower]) * (pairs.data >= FEWEST_PERSONS)
    return ratio(products, sizes), products / residuals.w[upper]


def _posterior_correlations(calibration: Calibration, first: Ints, second: Ints) -> Floats:
    """The correlation of what two items measure, in the average posterior; ±1 on one dimension."""
    if calibration.graph.discrete:
        return state_correlations(calibration, first, second)
    latent, sample, posterior = calibration.graph.latent, calibration.sample, calibration.posterior
    primary, specific = list(latent.primary), list(latent.specific)
    shares = sample.weights / sample.weights.sum()
    # A testlet is independent of the rest, so its posteriors undo what its means share with them.
    of_u = -(posterior.mean.T * shares) @ posterior.mean
    of_u[np.ix_(primary, primary)] = np.tensordot(shares, posterior.covariance, 1)
    of_u[specific, specific] = shares @ posterior.specific_variance
    factors = latent.factors(calibration.point)
    of_theta = np.average(factors @ of_u @ factors.mT, 0, sample.group_sizes)

    steepest = calibration.cell_bank.steepest_loadings
    axes = membership(calibration.item_of, len(calibration.schema.items)).T @ steepest
    covariances = axes @ of_theta
    sd = np.sqrt((covariances * axes).sum(axis=1).clip(0))
    correlation = ratio((covariances[first] * axes[second]).sum(axis=1), sd[first] * sd[second])
    return np.nan_to_num(correlation).clip(-1, 1)


def _design_effects(calibration: Calibration, design: SampleDesign, pairs: _Pairs) -> Floats:
    """The variance of each pair's summed products, over that for independent persons."""
    totals, squares = np.zeros((design.n_totals, len(pairs.first))), np.zeros(len(pairs.first))
    if not len(squares):
        return squares
    for persons, items, powers in _residual_tables(calibration, _posterior_residuals(calibration)):
        column = np.full(len(calibration.schema.items), -1)
        column[items] = np.arange(len(items))
        tables = [sparse.csc_array(x) for x in (powers[0][0], powers[0][1], powers[1][1])]
        present = np.flatnonzero((column[pairs.first] >= 0) & (column[pairs.second] >= 0))
        for batch in batches(len(present), VALUES_AT_A_TIME // len(persons)):
            chosen = present[batch]
            both, products, spreads = (
                (x[:, column[pairs.first[chosen]]] * x[:, column[pairs.second[chosen]]]).toarray()
                for x in tables
            )
            terms = products + pairs.correlation[chosen] * spreads - pairs.mean[chosen] * both
            terms *= calibration.sample.weights[persons, None]
            rows, sums = design.sums(persons, terms)
            totals[np.ix_(rows, chosen)] += sums
            squares[chosen] += (1 / calibration.counts[persons]) @ terms**2
    return ratio((design.finished(totals) ** 2).sum(axis=0), squares)


def _powers(residuals: Floats, person: Ints, item: Ints, shape: tuple[int, int]) -> list[Tensor]:
    """(persons, items): 1, x and x² where there is a response. Ratings count by their mean."""
    if len(person) > 0.1 * (size := shape[0] * shape[1]):
        counts, sums = (np.bincount(person * shape[1] + item, x, size) for x in (None, residuals))
        means = sums / np.maximum(counts, 1)
        return [table.reshape(shape) for table in (1.0 * (counts > 0), means, means**2)]
    x = sparse.csr_array((residuals + 1j, (person, item)), shape=shape)  # the imaginary part counts
    means = x.data.real / x.data.imag
    return [sparse.csr_array((means**power, x.indices, x.indptr), shape) for power in range(3)]


def _in_large_batches(parts: Iterable[Part]) -> Iterator[Part]:
    pending: list[tuple[Tensor, ...]] = []
    size = 0
    for part in parts:
        pending.append((part.persons, part.cells, part.values))
        if (size := size + len(part.persons)) >= _RESPONSES_AT_A_TIME:
            yield Part(*map(np.concatenate, zip(*pending)))
            pending, size = [], 0
    if size:
        yield Part(*map(np.concatenate, zip(*pending)))


def _effective_size(sums: _CrossProducts, pairs: Sparse) -> Floats:
    """Kish's sample size, which unequal sampling weights bring below the count."""
    return np.asarray(sums.w[pairs.row, pairs.col] ** 2 / sums.ww[pairs.row, pairs.col])


def _correlations(sums: _CrossProducts, pairs: Sparse) -> Floats:
    n, w, x, xx, xy = (
        total[pairs.row, pairs.col] for total in (sums.n, sums.w, sums.wx, sums.wxx, sums.wxy)
    )
    y, yy = (total[pairs.col, pairs.row] for total in (sums.wx, sums.wxx))
    left, right = w * xx - x**2, w * yy - y**2
    defined = (n >= FEWEST_PERSONS) & (left > 1e-12 * w * xx) & (right > 1e-12 * w * yy)
    return np.asarray((w * xy - x * y) / np.sqrt(np.where(defined, left * right, np.nan)))
