"""The fit of any score over cells and categories, summed within the person before squaring."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang.analyses.item_fit.infit_outfit import cell_sums
from irtlang.analyses.item_fit.mean_squares import (
    N_TERMS,
    MeanSquares,
    mean_squares,
    moments,
    terms,
    weightings,
)
from irtlang.backends.queries import Query, placed
from irtlang.graph.arrays import Flags, Floats, Ints, Sparse, batches, membership
from irtlang.graph.sample import person_batches
from irtlang.results.calibration import Calibration, calibrated_on

_VALUES_AT_A_TIME = 500_000


def row_fit(calibration: Calibration, rows: Sparse) -> MeanSquares:
    """The mean squares of each of the `rows`, which are (rows, cells × categories) of scores.

    A cell belongs to a row if its categories differ in their scores there. A person counts if they
    answered such a cell.
    """
    row, cell, scores = scores_by_cell(calibration, rows)
    weights = weightings(calibration.sample.weights, calibration.schema.rows.frequencies)
    sums = np.zeros((rows.shape[0], len(weights), N_TERMS))
    summed = _has_several_responses(calibration, row, cell, len(sums))[row]
    if summed.any():
        entries = row[summed], cell[summed], scores[summed]
        _add_summed(_without_testlets(calibration), *entries, weights, sums)

    # Where no person has two responses in a row, each pass serves one row of every cell.
    waiting = np.flatnonzero(~summed)
    while len(waiting):
        first = np.unique(cell[waiting], return_index=True)[1]
        now, waiting = waiting[first], np.delete(waiting, first)
        cell_scores = np.zeros_like(calibration.scores)
        cell_scores[cell[now]] = scores[now]
        np.add.at(sums, row[now], cell_sums(calibration, cell_scores)[cell[now]])
    return mean_squares(sums)


def scores_by_cell(calibration: Calibration, rows: Sparse) -> tuple[Ints, Ints, Floats]:
    """Each pair of a row and a cell that belongs to it, with its scores (pairs, categories)."""
    cells, nonzero = calibration.graph.cells, sparse.coo_array(rows)
    place = nonzero.row.astype(np.int64) * len(cells) + nonzero.col // cells.width
    pairs, pair = np.unique(place, return_inverse=True)
    scores = np.zeros((len(pairs), cells.width))
    np.add.at(scores, (pair, nonzero.col % cells.width), nonzero.data)
    row, cell = np.divmod(pairs, len(cells))
    real = np.arange(cells.width) < cells.n_categories[cell, None]
    varies = (real & (scores != scores[:, :1])).any(axis=1)
    return row[varies], cell[varies], scores[varies]


def _has_several_responses(calibration: Calibration, row: Ints, cell: Ints, n_rows: int) -> Flags:
    """(rows,): whether anyone has several responses in the row."""
    responses, has_several = calibration.sample.responses, np.zeros(n_rows, bool)
    wide = np.bincount(row, minlength=n_rows)[row] > 1
    pairs = np.ones(wide.sum(), np.int32), (cell[wide], row[wide])
    members = sparse.csr_array(pairs, shape=(responses.shape[1], n_rows))
    for batch in person_batches(responses) if wide.any() else ():
        counts = responses[batch].astype(bool) @ members
        has_several[counts.indices[counts.data > 1]] = True
    return has_several


def _without_testlets(calibration: Calibration) -> Calibration:
    """The calibration with testlets as plain dimensions: a sum needs their joint posterior."""
    graph = calibration.graph
    if not graph.latent.specific:
        return calibration
    graph = replace(graph, latent=replace(graph.latent, specific=()))
    data = calibration.schema, calibration.encoded
    return calibrated_on(*data, graph, calibration.point, calibration.backend)


def _add_summed(
    calibration: Calibration, row: Ints, cell: Ints, scores: Floats, weights: Floats, sums: Floats
) -> None:
    """Adds to `sums` the rows in which a person has several responses.

    Means, variances and fourth cumulants add up, as responses are independent given θ.
    """
    graph, sample, rule = calibration.graph, calibration.sample, calibration.wide_rule
    coefficients = graph.cells.coefficients(calibration.point)
    entries_of = membership(cell, len(graph.cells)).T.tocsr()
    per_person = np.diff(entries_of.indptr)[sample.responses.indices].sum() / len(sample)
    size = int(_VALUES_AT_A_TIME / (len(rule.outer) * per_person))
    for part in calibration.expect(Query("person")):
        theta = placed(graph.latent, sample, calibration.point, rule, part.persons)[1][..., 0]
        for batch in batches(len(part.persons), size if rule.adaptive else 4 * size):
            answers = sample.responses[part.persons[batch]].tocoo()
            response, entry = entries_of[answers.col].nonzero()
            who = answers.row[response].astype(np.int64) + batch.start
            pairs, pair = np.unique(who * len(sums) + row[entry], return_inverse=True)
            observed = np.bincount(pair, scores[entry, answers.data[response] - 1], len(pairs))

            # One table for each entry under shared nodes, and for each response otherwise.
            if rule.adaptive:
                used, table, at = entry, np.arange(len(entry)), theta[:, who].swapaxes(0, 1)
            else:
                (used, table), at = np.unique(entry, return_inverse=True), theta[:, 0]
            of_entries = coefficients[cell[used]]
            predictors = (of_entries[:, :, :1] + of_entries[:, :, 1:] @ at).swapaxes(0, 1)
            p = np.exp(graph.cells.table(predictors, cell[used]))
            mean, variance, fourth = moments(list(p), list(scores[used].T[:, :, None]))
            adding = sparse.csr_array((np.ones(len(pair)), (pair, table)), (len(pairs), len(used)))
            mean, variance, cumulant = (
                adding @ x for x in (mean, variance, fourth - 3 * variance**2)
            )

            person, pair_row = np.divmod(pairs, len(sums))
            mass = part.values[person, -1, :, 0]
            addends = terms(observed[:, None] - mean, variance, cumulant + 3 * variance**2)
            means = np.column_stack([np.einsum("pq,pq->p", mass, x) for x in addends])
            np.add.at(sums, pair_row, weights.T[part.persons[person], :, None] * means[:, None])
