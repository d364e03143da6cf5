"""Observed proportions in bins of ability, to set against the curves.

Each person is spread over the bins by their posterior, so the proportions of an item that fits lie
on its curve. Bins of point estimates would not: a response moves the estimate that it is binned by.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.backends.queries import Query, placed
from irtlang.coding.encoding import by_person
from irtlang.coding.responses.answers import read_answers, response_matrix
from irtlang.coding.responses.preparation import prepare
from irtlang.data.deferred import pd
from irtlang.estimation import quadrature
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints, Sparse, membership
from irtlang.graph.rule import Rule
from irtlang.graph.sample import indicators
from irtlang.results.calibration import Calibration
from irtlang.results.labels import category_rows, cell_rows, person_groups, repeated

MOST_BINS = 100
_OUTER_EDGE = 2.0  # SDs from the mean, beyond which lie the two open bins
_NEGLIGIBLE = 1e-3  # of a person, in a bin


def observed_categories(
    calibration: Calibration, bins: int = 10, by: str | None = None
) -> pd.DataFrame:
    """Each category's share of an item's responses in each bin, for each level of a column `by`."""
    table, outcome = category_rows(calibration, *cell_rows(calibration, "item"))
    return _binned(calibration, calibration.sample.responses, table, outcome, bins, by)


def observed_scores(categories: pd.DataFrame) -> pd.DataFrame:
    """The mean score in each bin, from `observed_categories`."""
    table = categories.dropna(subset="score")
    keys = [*table.columns[: list(table.columns).index("category")], "bin", "theta", "n"]
    table = table.assign(mean=table["score"] * table["proportion"])
    return table.groupby(keys, sort=False)["mean"].sum().reset_index()


def observed_codes(calibration: Calibration, bins: int = 10, by: str | None = None) -> pd.DataFrame:
    """As `observed_categories`, for the codes as the data give them, and so for distractors."""
    schema, encoded = calibration.schema, calibration.encoded
    codes = [text.in_level_order(item.coding.categories) for item in schema.items]
    entries = encoded.by_row.tocoo()
    numbers = _code_numbers(calibration, codes)[entries.row, calibration.item_of[entries.col]]
    by_row = sparse.csr_array((numbers, (entries.row, entries.col)), entries.shape)
    chosen = by_person(encoded.persons, by_row)[calibration.calibrating]

    shown = np.zeros((len(codes), max(map(len, codes))), bool)
    shown[calibration.item_of[chosen.indices], chosen.data - 1] = True
    rows = []
    for i, k in np.argwhere(shown).tolist():
        item = schema.items[i]
        category = item.coding.categories[codes[i][k]]
        score = item.coding.scores[category] if item.model.ordered else np.nan
        rows.append((item.name, codes[i][k], category, score))
    table = pd.DataFrame(rows, columns=["item", "code", "category", "score"])
    outcome = np.where(shown, np.cumsum(shown).reshape(shown.shape) - 1, -1)[calibration.item_of]
    return _binned(calibration, chosen, table, outcome, bins, by)


def _code_numbers(calibration: Calibration, codes: list[list[str]]) -> Sparse:
    """(rows, items): the position of the response among the item's `codes`, + 1."""
    schema, persons = calibration.schema, calibration.encoded.persons
    sources, table = schema.source_codings, persons.table
    raw = read_answers(table, schema.rows, {x: x for x in sources if x in table.columns})
    raw = {name: a for x, a in raw.items() for name in text.matches(x, list(sources))}
    known = sources | {item.name: item.coding for item in schema.items}
    answers = prepare(schema.preparation, raw, known, persons, (schema.rows, schema.facets)).answers
    numbers = [{code: k for k, code in enumerate(of_item)} for of_item in codes]
    return response_matrix(
        [answers.get(i.name) for i in schema.items], numbers, np.ones(table.n_rows, bool)
    )


def _binned(
    calibration: Calibration,
    chosen: Sparse,
    table: pd.DataFrame,
    outcome: Ints,
    bins: int,
    by: str | None,
) -> pd.DataFrame:
    """Repeats each row of `table` for each level and bin, with its proportion.

    `chosen` is (persons, cells), and `outcome` (cells, values) names a row of `table`.
    """
    if not isinstance(bins, int | np.integer) or not 2 <= bins <= MOST_BINS:
        raise refusal(
            "invalid-value", f"`bins` is a whole number from 2 to {MOST_BINS}, not {bins}"
        )
    name, levels, level = person_groups(calibration, by)
    sums = _sums(calibration, chosen, outcome, bins, level, (len(levels), len(table)))
    item = pd.factorize(table["item"])[0]
    of_item = np.add.reduceat(sums, np.unique(item, return_index=True)[1], axis=1)
    n, total = np.moveaxis(of_item[:, item], 2, 0)
    divisor = np.where(n > _NEGLIGIBLE, n, np.nan)

    binned = repeated(
        pd.concat([table] * len(levels), ignore_index=True), bin=np.arange(1, bins + 1)
    )
    if name is not None:
        binned.insert(1, name, np.repeat(levels, len(table) * bins))
    columns = {"theta": total / divisor, "n": n, "proportion": sums[:, :, 0] / divisor}
    binned = binned.assign(**{column: values.ravel() for column, values in columns.items()})
    order = np.argsort(np.tile(np.repeat(item, bins), len(levels)), kind="stable")
    return binned.iloc[order].dropna(subset="proportion").reset_index(drop=True)


def _sums(
    calibration: Calibration,
    chosen: Sparse,
    outcome: Ints,
    bins: int,
    level: Ints,
    shape: tuple[int, int],
) -> Floats:
    """(levels, outcomes, 2, bins): the weight in each bin, and that times θ."""
    graph, sample, rule = calibration.graph, calibration.sample, fine_rule(calibration.rule, bins)
    axes, axis = np.unique(cell_axes(calibration), axis=0, return_inverse=True)

    steps = np.linspace(-_OUTER_EDGE, _OUTER_EDGE, bins - 1) if bins > 2 else np.zeros(1)
    edges = bin_edges(calibration, axes, steps)
    testlet = graph.testlet[np.unique(axis, return_index=True)[1]]
    axis_of = np.repeat(axis, outcome.shape[1])

    sums = np.zeros((shape[0] * shape[1], 2 * bins))
    for part in calibration.expect(Query("person"), rule):
        theta = placed(graph.latent, sample, calibration.point, rule, part.persons)[1]
        entries = indicators(chosen[part.persons], outcome.shape[1]).tocoo()
        persons, on = part.persons[entries.row], axis_of[entries.col]
        target = level[persons] * shape[1] + outcome.ravel()[entries.col]
        on[level[persons] < 0] = -1
        for a in np.flatnonzero(np.bincount(on + 1)[1:]):
            along = np.tensordot(axes[a], theta, 1).reshape(theta.shape[1], -1)
            mass = part.values[:, testlet[a]].reshape(len(part.persons), -1)
            shares = bin_shares(mass, along, np.searchsorted(edges[a], along), bins)
            on_axis = on == a
            places = sample.weights[persons[on_axis]], (target[on_axis], entries.row[on_axis])
            sums += sparse.coo_array(places, (len(sums), len(mass))) @ shares
    return sums.reshape(*shape, 2, bins)


def bin_edges(calibration: Calibration, axes: Floats, steps: Floats) -> Floats:
    """(axes, steps): the θ that lies so many of the population's SDs from its mean."""
    mean, covariance = calibration.population
    sd = np.sqrt((axes @ covariance * axes).sum(axis=1))
    return np.asarray((axes @ mean)[:, None] + sd[:, None] * steps)


def bin_shares(mass: Floats, along: Floats, place: Ints, bins: int) -> Floats:
    """(persons, 2 × bins): each person's mass in each bin, and that times θ.

    `mass` is (persons, nodes). The nodes' θ and their bin are (1 or persons, nodes).
    """
    if len(along) == 1:
        members = membership(place[0], bins).toarray()
        return np.asarray(mass @ np.hstack([members, members * along.T]))
    index = (place + bins * np.arange(len(mass))[:, None]).ravel()
    sums = (np.bincount(index, x.ravel(), len(mass) * bins) for x in (mass, mass * along))
    return np.hstack([x.reshape(-1, bins) for x in sums])


def cell_axes(calibration: Calibration) -> Floats:
    """(cells, dimensions): the blend of dimensions that each cell's curve runs along."""
    steepest = calibration.cell_bank.steepest_loadings
    primary = list(calibration.graph.latent.primary)
    flat = np.abs(steepest[:, primary].sum(axis=1, keepdims=True)) < 1e-9
    blend = np.where(flat, calibration.graph.cells.loads, steepest)
    return np.asarray(np.round(blend / blend[:, primary].sum(axis=1, keepdims=True), 10))


def fine_rule(rule: Rule, bins: int) -> Rule:
    """The rule with several nodes for each bin, if it has one dimension."""
    if rule.outer.points.shape[1] > 1 or len(rule.inner) > 1:
        return rule
    count = max(len(rule.outer), 40 if rule.adaptive else 9 * bins + 6)
    reach = 5.5 if rule.adaptive else max(6.0, float(np.abs(rule.outer.points).max()))
    return replace(rule, outer=quadrature.equally_spaced(count, reach))
