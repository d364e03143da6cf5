"""`bind`: a spec and a table become a checked model graph, with every decision in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from irtlang.coding.encoding import Encoded
from irtlang.coding.item_structure import check_design
from irtlang.coding.persons.sample_design import design_of
from irtlang.coding.persons.weights import with_likelihood_weights
from irtlang.coding.responses.answers import BLANK
from irtlang.coding.schema import Note, Schema
from irtlang.coding.validation.redundant_items import dependent_cells
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Ints
from irtlang.graph.design import SampleDesign
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import Parameter, Status
from irtlang.graph.sample import Sample
from irtlang.model import description, facets, misfit_search
from irtlang.model.anchors.reading import Anchors
from irtlang.model.constraints.combining import constrain
from irtlang.model.constraints.equations import Equation
from irtlang.model.design import predictors
from irtlang.model.discrete import constraints
from irtlang.model.discrete.identification import check_identified
from irtlang.model.identification.collinearity import refuse_collinear
from irtlang.model.identification.design_checks import Identification
from irtlang.model.identification.explaining import refuse_untested
from irtlang.model.identification.sparsity import check_responses_per_location
from irtlang.model.identification.symmetries import Symmetries
from irtlang.model.not_estimable import absent_parameters
from irtlang.model.reporting_scale import ScalePlan, plan_scales
from irtlang.model.schema_from_data import learn_schema
from irtlang.spec.values import Spec


@dataclass(frozen=True, slots=True)
class Bound:
    """A spec bound to its data: the graph and the sample to fit, and all that results report."""

    spec: Spec
    schema: Schema
    encoded: Encoded
    graph: ModelGraph
    sample: Sample  # the persons who calibrate; sampling weights have mean 1
    calibrating: Ints  # their numbers among everyone
    statuses: tuple[Status, ...]  # of the graph's parameters
    absent: Mapping[Parameter, str]  # what one would expect but is not estimable, and why
    code_counts: Mapping[str, Counter[str]]
    notes: tuple[Note, ...]
    restrictions: tuple[str, ...]
    freed: tuple[Equation, ...]  # the default constraints that are not in use
    anchors: tuple[Anchors, ...] = ()
    scales: tuple[ScalePlan, ...] = ()
    search: misfit_search.MisfitSearch | None = None
    design: SampleDesign | None = None  # of the `sample`; None for independent persons

    @property
    def n_persons(self) -> int:
        return round(float(self.sample.weights.sum()))

    @property
    def has_sampling_weights(self) -> bool:
        """Whether the weights are sampling weights, and not all equal."""
        return not self.schema.rows.frequencies and bool(np.ptp(self.sample.weights) > 1e-12)

    def without_table(self) -> Bound:
        """A copy to send to a cluster, which lacks the ids and all other columns of the file."""
        persons = self.encoded.persons
        persons = replace(persons, table=replace(persons.table, cells={}))
        return replace(self, encoded=replace(self.encoded, persons=persons))


def bind(spec: Spec, table: Table, checked: bool = True) -> Bound:
    """Builds the model of a spec on a table. One to simulate from need not be `checked`."""
    learned = learn_schema(spec, table)
    schema, encoded = learned.schema, learned.encoded
    everyone = encoded.everyone
    calibrating = np.flatnonzero((everyone.weights > 0) & (everyone.lengths > 0))
    if not len(calibrating):
        item, reason = next(iter(schema.dropped.items()))
        hint = _remedy(learned.code_counts)
        raise refusal(
            "no-usable-item", f"no item can be estimated; for `{item}`, {reason}", hint=hint
        )
    sample = with_likelihood_weights(schema.rows, everyone.take(calibrating))
    sample_design = design_of(spec, schema.rows, encoded.persons, everyone.weights, table)

    check_design(spec.design, schema, encoded.cells)
    if schema.kind == "irt":
        symmetries = Symmetries(predictors(schema, encoded.cells, encoded.steps), sample)
        cells = encoded.cells, encoded.steps
        anchored = [value for file in learned.anchors for value in file.values]
        constrained = constrain(learned.spec, schema, cells, symmetries, anchored)
    else:
        constrained = constraints.constrain(learned.spec, schema, encoded, learned.anchors)
    graph, notes = constrained.graph, [*learned.notes, *constrained.notes]
    if checked and graph.discrete:
        check_identified(learned.spec, schema, graph, encoded, sample)
        if schema.diagnosis:
            refuse_untested(learned.spec, schema, graph, encoded.cells, sample)
    elif checked:
        identification = Identification(learned.spec, schema, graph, encoded.cells, symmetries)
        table, first = encoded.persons.table, encoded.persons.first_row
        identification.check_group_sizes(
            lambda g: table.place(first[np.argmax(everyone.group == g)])
        )
        rows = first[calibrating]
        levels = {name: facet.index[rows].clip(-1) for name, facet in encoded.levels.items()}
        refuse_collinear(schema, graph, sample, levels)
        identification.check()
        notes += identification.links()
        notes += check_responses_per_location(learned.spec, graph, sample)
    if checked:
        notes += dependent_cells(
            learned.spec, schema, encoded.cells, encoded.steps, sample.responses
        )
    facets.check_roles(learned.spec, schema, graph)
    absent = absent_parameters(schema, encoded, graph.parameters, constrained.statuses)
    notes += description.about(schema, encoded, calibrating)
    notes += constraints.about(spec, schema, graph)
    plans, scale_notes = plan_scales(spec, schema, learned.anchors, graph)
    search = misfit_search.search_of(learned.spec, schema)
    notes += [*scale_notes, *misfit_search.about(spec, schema, search)]
    return Bound(
        spec,
        schema,
        encoded,
        graph,
        sample,
        calibrating,
        constrained.statuses,
        absent,
        learned.code_counts,
        tuple(notes),
        constrained.restrictions,
        constrained.freed,
        tuple(learned.anchors),
        plans,
        search,
        sample_design and sample_design.take(calibrating),
    )


def _remedy(code_counts: Mapping[str, Counter[str]]) -> str:
    """The hint for data in which no item varies."""
    if max(counts.total() for counts in code_counts.values()) < 5:
        return "a fit needs more persons; `irtlang score` scores a few from an earlier fit"
    if all(len(counts) <= 2 and BLANK in counts for counts in code_counts.values()):
        return 'a blank is read as not given; if it means 0, write `recode ("") (0);`'
    return "check the coding"
