"""Which dimensions their items put on one scale, as the waves of a panel or linked forms."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from irtlang import text
from irtlang.coding.schema import Schema
from irtlang.graph.arrays import components
from irtlang.graph.model import ModelGraph
from irtlang.model.anchors.reading import Anchors
from irtlang.model.constraints import statements
from irtlang.model.constraints.references import Finder
from irtlang.spec.values import Spec

Pairs = Iterator[tuple[int, int]]


def tied_dimensions(
    spec: Spec, schema: Schema, graph: ModelGraph, anchors: Sequence[Anchors]
) -> list[list[str]]:
    """The dimensions other than testlets, in sets that have one origin.

    Common slopes, steps or raters tie nothing, since each dimension's items still place its origin.
    """
    wide = {x.name: d for d, x in enumerate(schema.dimensions) if not x.nested}
    measured = {item.name: [wide[x] for x in item.dimensions if x in wide] for item in schema.items}
    of_item = {name: ds[0] for name, ds in measured.items() if len(ds) == 1}
    pairs = [(d, d) for d in wide.values()]
    if len(wide) > 1:
        pairs += _by_equations(spec, schema, graph, of_item)
        pairs += _by_locations(schema, graph)
        pairs += _by_calibrations(anchors, of_item)
    label = components(len(schema.dimensions), *np.transpose(pairs))
    sets: dict[int, list[str]] = {}
    for name, d in wide.items():
        sets.setdefault(label[d], []).append(name)
    return list(sets.values())


def _by_equations(
    spec: Spec, schema: Schema, graph: ModelGraph, of_item: Mapping[str, int]
) -> Pairs:
    """A stated equation that compares the locations of one dimension's items with another's."""
    for equation in statements.restrictions(spec, schema, Finder(graph.parameters), ()).equations:
        totals: dict[int, float] = {}
        for i, weight in equation.weights.items():
            kind, item = graph.parameters[i].key.kind, graph.parameters[i].item or ""
            if kind in ("item", "intercept") and item in of_item:
                totals[of_item[item]] = totals.get(of_item[item], 0) + weight
        rising, falling = ([d for d, x in totals.items() if sign * x > 0] for sign in (1, -1))
        yield from itertools.product(rising, falling)


def _by_locations(schema: Schema, graph: ModelGraph) -> Pairs:
    """Items whose location is the same sum of parameters, as in an LLTM, or the same fixed value.

    One fixed item only chooses an origin, and rounded values coincide by chance. So fixed values
    tie a dimension only if it has several, and another dimension has them all.
    """
    cells, constraints, primary = graph.cells, graph.constraints, list(graph.latent.primary)
    of_facets = {term.kind for term in schema.terms if "column" in term.sources}
    places = [
        p.role in ("location", "intercept") and p.key.kind not in of_facets
        for p in graph.parameters
    ]
    first_predictors = np.arange(len(cells)) * cells.constant[0].size
    locations = cells.design[first_predictors] @ sparse.diags_array(np.array(places, float))
    free, fixed = (locations @ constraints.matrix).sorted_indices(), locations @ constraints.offset
    sums: dict[int, set[Hashable]] = {d: set() for d in primary}
    values: dict[int, set[float]] = {d: set() for d in primary}
    loads = cells.loads[:, primary]
    for c in np.flatnonzero(loads.sum(axis=1) == 1).tolist():
        d, entries = primary[loads[c].argmax()], slice(*free.indptr[c : c + 2])
        if entries.start < entries.stop:
            sums[d].add((free.indices[entries].tobytes(), free.data[entries].tobytes()))
        else:
            values[d].add(float(fixed[c]))
    for d, e in itertools.permutations(primary, 2):
        if sums[d] & sums[e] or (len(values[d]) > 1 and values[d] <= values[e]):
            yield d, e


def _by_calibrations(anchors: Sequence[Anchors], of_item: Mapping[str, int]) -> Pairs:
    """Dimensions whose anchors measured one dimension in one earlier fit."""
    first: dict[Hashable, int] = {}
    for file in anchors:
        earlier = (
            {text.folded(i.name): i.dimensions for i in file.earlier.items} if file.earlier else {}
        )
        for item in dict.fromkeys(pattern.owner or "" for pattern, _ in file.values):
            if item in of_item and text.folded(item) in earlier:
                source = file.file.path, earlier[text.folded(item)]
                yield first.setdefault(source, of_item[item]), of_item[item]
