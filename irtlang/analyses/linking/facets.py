"""Compares the items of two calibrations under the same raters, modes or other facets of the test.

Each fit centres its own raters, so an item's difficulty holds their mean severity. Where the
raters differ between the fits, that would pass for a difference in ability.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from irtlang import text
from irtlang.grammar.diagnostics import listed
from irtlang.graph.parameters import Key
from irtlang.model.facets import role_of
from irtlang.results.fit import Fit

Severities = Mapping[str, Mapping[str, float]]  # facet → level → what it adds to a difficulty


@dataclass(frozen=True, slots=True)
class FacetOrigin:
    """The logits that the facets add to the items of each calibration, where they are compared."""

    base: float
    new: float
    notes: list[str]
    cautions: list[str]


def severities_of(fit: Fit) -> Severities:
    """The main effects of the facets that the fit's abilities are net of."""
    schema, severities = fit.schema, {}
    for term in schema.location_terms:
        factor, *others = term.factors
        if others or factor.source != "column" or factor.numeric:
            continue
        if role_of(schema, term) != "persons":
            levels = next(facet.levels for facet in schema.facets if facet.name == factor.name)
            keys = {level: str(Key(term.kind, (level,))) for level in levels}
            severities[text.folded(factor.name)] = {
                level: term.sign * fit.values[key]
                for level, key in keys.items()
                if key in fit.values
            }
    return severities


def facet_origin(base: Severities, new: Severities) -> FacetOrigin:
    """Averages each facet over the levels that both know by name, or else over all of each."""
    origins, notes, cautions = [0.0, 0.0], [], []
    for facet in dict.fromkeys([*base, *new]):
        sides = base.get(facet, {}), new.get(facet, {})
        common = set(map(text.code, sides[0])) & set(map(text.code, sides[1]))
        for k, levels in enumerate(sides):
            origins[k] += fmean(list(_chosen(levels, common)) or [0.0])
        if not common:
            cautions.append(
                f"The calibrations share no {facet}, so the link takes the effects of {facet} to "
                "be equal on average. Any difference in them counts as one in ability."
            )
        elif max(map(len, sides)) > len(common):
            shared = listed(level for level in sides[0] if text.code(level) in common)
            notes.append(
                f"Items are compared at the mean effect of the {facet} levels that both "
                f"calibrations have: {shared}. The link error takes those effects as known."
            )
    return FacetOrigin(origins[0], origins[1], notes, cautions)


def _chosen(levels: Mapping[str, float], common: set[str]) -> Iterator[float]:
    return (x for level, x in levels.items() if not common or text.code(level) in common)
