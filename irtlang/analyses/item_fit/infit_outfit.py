"""Infit and outfit of items, of the levels of a facet, and of persons."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from irtlang.analyses.item_fit.mean_squares import (
    N_TERMS,
    MeanSquares,
    mean_squares,
    response_terms,
    t_value,
    weightings,
)
from irtlang.analyses.item_fit.states import state_rmsd
from irtlang.backends.queries import Part, Query
from irtlang.data.deferred import pd
from irtlang.data.writing import as_frame
from irtlang.graph.arrays import Floats, Ints, distinct_rows, membership, ratio
from irtlang.graph.design import SampleDesign
from irtlang.graph.sample import category_counts
from irtlang.results.calibration import Calibration, calibrated_on
from irtlang.results.labels import cell_rows, person_ids

_Z = 1.96


def cell_sums(calibration: Calibration, scores: Floats) -> Floats:
    """(cells, weightings, terms): posterior means of the terms for these `scores`, summed."""
    weights = weightings(calibration.sample.weights, calibration.schema.rows.frequencies)
    sums = np.zeros((len(scores), len(weights), N_TERMS))
    for part in calibration.expect(Query("cell", response_terms, scores, weights)):
        np.add.at(sums, part.cells, part.values)
    return sums


def item_squares(calibration: Calibration) -> dict[str, Floats]:
    """Each item's infit and outfit with their t, as `fit` lists them. They cost one pass.

    A free probability for each state makes both 1. So latent classes and lone skills have nothing
    to list. Linked skills have the RMSD, which shows a wrong rule or row of the Q-matrix.
    """
    rows = calibration.item_of, len(calibration.schema.items)
    discrete, kind = calibration.graph.discrete, calibration.schema.kind
    if discrete and kind != "mixture":
        has_profiles = kind == "diagnostic" and discrete.n_states > 2
        return {"rmsd": state_rmsd(calibration, *rows)} if has_profiles else {}
    return _columns(_row_mean_squares(calibration, *rows))


def item_fit(calibration: Calibration, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """One row for each item, or for each level of the facets `by`, among which may be `item`.

    Every response is squared alone. The intervals surround 1, the value of a row that fits.
    """
    sample, n_cells = calibration.sample, len(calibration.scored)
    table, row = cell_rows(calibration, "item" if by is None else by)
    counts = category_counts(sample.responses, sample.width, calibration.counts).sum(axis=(0, 2))
    table["n"] = np.round(membership(row, len(table)).T @ counts).astype(np.int64)

    at_wle = np.zeros((N_TERMS, n_cells))
    for part in calibration.at_wle(response_terms):
        _add(at_wle, part.cells, part.values.T * sample.weights[part.persons])
    members = membership(np.where(calibration.scored, row, -1), len(table)).T
    squares = _row_mean_squares(calibration, row, len(table))
    rmsd = {"rmsd": state_rmsd(calibration, row, len(table))} if calibration.graph.discrete else {}
    return table.assign(
        **_columns(squares, intervals=True),
        **_wle_columns(_pooled(members, at_wle.T[:, None])),
        **rmsd,
    )


def person_fit(calibration: Calibration) -> pd.DataFrame:
    """One row for each person of the data, whatever their weight."""
    encoded, everyone = calibration.encoded, calibration.encoded.everyone
    sums = np.zeros((2, len(everyone), 1, N_TERMS))

    def add(persons: Calibration) -> None:
        query = Query("response", response_terms, persons.scores)
        sums[0, persons.calibrating, 0] = _by_person(persons, persons.expect(query))
        sums[1, persons.calibrating, 0] = _by_person(persons, persons.at_wle(response_terms))

    add(calibration)
    unweighted = (everyone.lengths > 0).astype(float)
    unweighted[calibration.calibrating] = 0.0
    if unweighted.any():
        others = replace(encoded, everyone=replace(everyone, weights=unweighted))
        model = calibration.graph, calibration.point, calibration.backend
        add(calibrated_on(calibration.schema, others, *model))
    return as_frame(
        {
            "id": person_ids(encoded.persons, calibration.schema.rows),
            "n_responses": everyone.lengths.astype(np.int64),
            **_columns(mean_squares(sums[0])),
            **_wle_columns(mean_squares(sums[1])),
        }
    )


def _row_mean_squares(calibration: Calibration, row: Ints, n_rows: int) -> MeanSquares:
    """Pools the cells into rows. `row` has each cell's, or -1."""
    row = np.where(calibration.scored, row, -1)
    squares = _pooled(membership(row, n_rows).T, cell_sums(calibration, calibration.scores))
    design = calibration.design
    return squares if design is None else _under_design(calibration, design, row, squares)


def _under_design(
    calibration: Calibration, design: SampleDesign, row: Ints, squares: MeanSquares
) -> MeanSquares:
    """Raises each q to that under the sample design, where that is higher.

    Both mean squares are ratios of totals. The model's q stays as a floor, since that of a few
    clusters is often too small by chance.
    """
    n_rows, weights = len(squares.n), calibration.sample.weights
    infit, outfit = np.nan_to_num([squares.infit, squares.outfit])
    totals = np.zeros((design.n_totals, 2 * n_rows))
    for part in calibration.expect(Query("response", response_terms, calibration.scores)):
        in_row = row[part.cells] >= 0
        rows, persons = row[part.cells[in_row]], part.persons[in_row]
        square, variance, _, standardised, *_ = part.values[in_row].T * weights[persons]
        terms = square - infit[rows] * variance, standardised - outfit[rows] * weights[persons]
        person, first = distinct_rows(persons)
        places = np.tile(person, 2), np.append(rows, rows + n_rows)
        by_person = sparse.csr_array((np.concatenate(terms), places), (len(first), 2 * n_rows))
        reached, sums = design.sums(persons[first], by_person)
        totals[reached] += sums
    errors = np.sqrt((design.finished(totals) ** 2).sum(axis=0)).reshape(2, -1)
    errors *= special.stdtrit(design.df, 0.975) / _Z  # so that t and the interval read as normal
    return replace(
        squares,
        infit_q=np.maximum(squares.infit_q, ratio(errors[0], squares.variance)),
        outfit_q=np.maximum(squares.outfit_q, ratio(errors[1], squares.n)),
    )


def _by_person(calibration: Calibration, parts: Iterable[Part]) -> Floats:
    sums = np.zeros((N_TERMS, len(calibration.sample) + 1))  # the last is for unscored responses
    for part in parts:
        _add(sums, np.where(calibration.scored[part.cells], part.persons, -1), part.values.T)
    return sums[:, :-1].T


def _add(sums: Floats, index: Ints, terms: Floats) -> None:
    """Adds each term to its row of `sums`; `add.at` is only quick in one dimension."""
    for total, values in zip(sums, terms):
        np.add.at(total, index, values)


def _pooled(members: Floats, sums: Floats) -> MeanSquares:
    return mean_squares((members @ sums.reshape(len(sums), -1)).reshape(-1, *sums.shape[1:]))


def _columns(squares: MeanSquares, intervals: bool = False) -> dict[str, Floats]:
    columns = {}
    for name, value, q in (
        ("infit", squares.infit, squares.infit_q),
        ("outfit", squares.outfit, squares.outfit_q),
    ):
        columns[name] = value
        if intervals:
            columns |= {f"{name}_low": np.maximum(1 - _Z * q, 0.0), f"{name}_high": 1 + _Z * q}
        columns[f"{name}_t"] = t_value(value, q)
    return columns


def _wle_columns(at_wle: MeanSquares) -> dict[str, Floats]:
    return {"infit_wle": at_wle.infit, "outfit_wle": at_wle.outfit}
