"""The matrix of covariates, and the principal components that stand for many background variables.

Columns are coded for one group at a time, since all of them for all persons may not fit in memory.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from irtlang.coding.persons import group_baselines
from irtlang.coding.persons.groups import person_positions
from irtlang.coding.persons.identifiers import Persons
from irtlang.coding.schema import Column, Components, Covariate, Groups, Part, Projection, Schema
from irtlang.graph.arrays import Floats, Ints, batches, members_of
from irtlang.threads import serial_blas

_NO_VARIANCE = 1e-9  # as a share of one standardised column's
_VALUES_AT_A_TIME = 4_000_000


@dataclass(frozen=True)
class _Coder:
    described: Sequence[Column]
    persons: Persons
    numbers: Mapping[str, Floats]

    @cached_property
    def _factors(self) -> dict[str, tuple[tuple[str, ...], Ints]]:
        return {
            c.name: (c.levels, person_positions(self.persons, c))
            for c in self.described
            if not c.numeric
        }

    def _values(self, part: Part, who: Ints | slice) -> Floats:
        if part.level is not None:
            levels, position = self._factors[part.column]
            return np.where((at := position[who]) < 0, np.nan, at == levels.index(part.level))
        blank = np.isnan(values := self.numbers[part.column][who])
        return 1.0 * blank if part.indicates_missing else np.where(blank, part.fill, values)

    def column(self, covariate: Covariate, who: Ints | slice = slice(None)) -> Floats:
        """NaN for a level that the fit does not know."""
        return np.asarray(np.prod([self._values(part, who) for part in covariate.parts], axis=0))

    def unfilled(self, covariates: Sequence[Covariate], who: Ints) -> Floats:
        """(covariates, persons), where a missing number stays NaN unless it is in a product."""
        matrix = np.empty((len(covariates), len(who)))
        for row, covariate in zip(matrix, covariates):
            part, *others = covariate.parts
            is_plain = not others and part.level is None and not part.indicates_missing
            row[:] = self.numbers[part.column][who] if is_plain else self.column(covariate, who)
        return matrix


def covariate_matrix(
    schema: Schema, persons: Persons, numbers: Mapping[str, Floats], group: Ints
) -> Floats:
    """(persons, covariates), with NaN for a level that the fit does not know."""
    coder = _Coder(schema.covariate_columns, persons, numbers)
    matrix = np.zeros((len(persons), len(schema.covariates)))
    first = len(schema.covariates) - sum(reduced.most for reduced in schema.components)
    for j, covariate in enumerate(schema.covariates[:first]):
        matrix[:, j] = coder.column(covariate)
    for reduced in schema.components:
        members = _members(group, schema.groups)
        for projection in reduced.projections:
            used = [reduced.columns[j] for j in projection.varying]
            centres = _unpacked(projection.centres, "<f8").reshape(len(projection.groups), -1)
            loadings = _unpacked(projection.loadings, "<f4").reshape(len(used), projection.count)
            for g, centre in zip(projection.groups, centres):
                for batch in _in_batches(members[g], len(used)):
                    centred = _about(coder.unfilled(used, batch), centre)
                    matrix[batch, first : first + projection.count] = centred.T @ loadings
        first += reduced.most
    for column in schema.covariate_columns:
        matrix[group_baselines.in_foreign_level(column, persons, group)] = np.nan
    return matrix


def with_components(
    schema: Schema,
    requested: Sequence[Components],
    persons: Persons,
    numbers: Mapping[str, Floats],
    group: Ints,
    weights: Floats,
) -> Schema:
    """The schema with a covariate for each principal component that some group keeps."""
    coder = _Coder(schema.covariate_columns, persons, numbers)
    direct = schema.covariates
    for reduced in requested:
        members = _members(np.where(weights > 0, group, -1), schema.groups)
        # A component that only repeats what is already in the regression would not be estimable.
        earlier = [
            j for j, c in enumerate(schema.covariates) if reduced.by is None or c.by == reduced.by
        ]
        present = covariate_matrix(schema, persons, numbers, group)[:, earlier]
        with serial_blas():  # the matrices are too small for threads to pay
            projections = tuple(
                _project(reduced, sharing, coder, present, members, weights)
                for sharing in group_baselines.groups_by_level(schema.groups, reduced.by).values()
            )
        reduced, first = (
            replace(reduced, projections=projections),
            len(schema.covariates) - len(direct),
        )
        added = tuple(
            Covariate(
                (),
                reduced.by,
                first + k + 1,
                tuple(g for p in projections if p.count <= k for g in p.groups),
            )
            for k in range(reduced.most)
        )
        schema = replace(
            schema, covariates=schema.covariates + added, components=(*schema.components, reduced)
        )
    return schema


def _members(group: Ints, groups: Groups) -> list[Ints]:
    """Without those in no group."""
    return members_of(group + 1, len(groups.cells) + 1)[1:]


def _project(
    reduced: Components,
    groups: tuple[int, ...],
    coder: _Coder,
    present: Floats,
    members: Sequence[Ints],
    weights: Floats,
) -> Projection:
    """The components of these groups' weighted correlations. A missing number is its group mean."""
    size = len(reduced.columns) + present.shape[1]
    centres, gram, largest = np.zeros((len(groups), size)), np.zeros((size, size)), np.zeros(size)

    def coded(who: Ints) -> Floats:
        return np.vstack([coder.unfilled(reduced.columns, who), present[who].T])

    for g, centre in zip(groups, centres):
        parts = _in_batches(members[g], size)
        first_batch = [
            coded(who) for who in parts[:1]
        ]  # most groups are a single batch, coded once
        totals, sizes = np.zeros((2, size))
        for k, who in enumerate(parts):
            matrix = coded(who) if k else first_batch[0]
            known = ~np.isnan(matrix)
            totals += np.where(known, matrix, 0.0) @ weights[who]
            sizes += known @ weights[who]
        centre[:] = totals / np.maximum(sizes, 1e-300)
        largest = np.maximum(largest, np.abs(centre))
        for k, who in enumerate(parts):
            scaled = _about(coded(who) if k else first_batch[0], centre) * np.sqrt(weights[who])
            gram += scaled @ scaled.T
    gram /= max(sum(weights[members[g]].sum() for g in groups), 1e-300)

    sd = np.sqrt(np.diag(gram))
    varying, others = np.split(
        nonconstant := np.flatnonzero(sd > 1e-12 * largest),
        [np.searchsorted(nonconstant, len(reduced.columns))],
    )
    correlation = gram / np.outer(*[np.where(sd > 0, sd, 1.0)] * 2)
    variances, axes = _principal(correlation[np.ix_(varying, varying)], reduced.share)
    share, axes = variances.sum() / max(len(varying), 1), axes / np.sqrt(variances)
    cross = correlation[np.ix_(others, varying)] @ axes
    axes = axes[:, _independent(correlation[np.ix_(others, others)], cross)]
    return Projection(
        groups,
        axes.shape[1],
        float(min(share, 1.0)),
        tuple(varying.tolist()),
        _packed(centres[:, varying], "<f8"),
        _packed(axes / sd[varying, None], "<f4"),
    )


def _principal(correlation: Floats, share: float) -> tuple[Floats, Floats]:
    """The fewest eigenvalues that reach the share. Each axis has its largest entry above 0."""
    if not len(correlation):
        return np.zeros(0), correlation
    variances, axes = (x[..., ::-1] for x in np.linalg.eigh(correlation))
    before = np.cumsum(variances) - variances
    retained = (before < (share - 1e-12) * len(variances)) & (variances > _NO_VARIANCE)
    axes = axes[:, retained]
    largest = np.abs(axes).round(9).argmax(axis=0)
    return variances[retained], axes * np.sign(axes[largest, np.arange(axes.shape[1])])


def _independent(among_others: Floats, cross: Floats) -> list[int]:
    """The components that the other covariates and the earlier components do not determine."""
    left = np.eye(cross.shape[1]) - cross.T @ np.linalg.pinv(among_others, 1e-10) @ cross
    if np.linalg.eigvalsh(left).min(initial=1.0) > _NO_VARIANCE:
        return list(range(len(left)))
    retained = []
    for k in range(len(left)):
        if left[k, k] > _NO_VARIANCE:
            retained.append(k)
            left = left - np.outer(left[k], left[k] / left[k, k])
    return retained


def _in_batches(members: Ints, n_columns: int) -> list[Ints]:
    return [
        members[batch] for batch in batches(len(members), _VALUES_AT_A_TIME // max(n_columns, 1))
    ]


def _about(matrix: Floats, centre: Floats) -> Floats:
    centred = matrix - centre[:, None]
    centred[np.isnan(centred)] = 0.0
    return centred


def _packed(values: Floats, kind: str) -> str:
    return base64.b64encode(values.astype(kind).tobytes()).decode()


def _unpacked(text: str, kind: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), kind).astype(float)
