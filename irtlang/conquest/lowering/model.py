"""`lower`: a ConQuest analysis and its files become a bound spec.

The stages are `records`, `cases` and `layout` for the data; `coding`, `statements`, `table`,
`population` and `structure` for the spec; and `gins`, `numbering`, `idle`, `matching` and
`constraints` for ConQuest's parameters. An import gives parameters by number, so the spec is bound
once without it to learn their names.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from irtlang.conquest.lowering import advice, cases, gins, numbering, structure, variables
from irtlang.conquest.lowering.coding import Coder, Treatment, with_ranks, with_unit_steps
from irtlang.conquest.lowering.constraints import Constraints
from irtlang.conquest.lowering.files import Files
from irtlang.conquest.lowering.idle import Numberings
from irtlang.conquest.lowering.imports import read_design
from irtlang.conquest.lowering.layout import lay_out, model_terms
from irtlang.conquest.lowering.naming import Namer
from irtlang.conquest.lowering.numbering import Entry, Numbering, Slope
from irtlang.conquest.lowering.population import Population
from irtlang.conquest.lowering.records import assumed_records, read_records
from irtlang.conquest.lowering.statements import Writer, spell, words
from irtlang.conquest.lowering.table import tabulate
from irtlang.conquest.lowering.values import (
    Gin,
    Lowered,
    Outline,
    Parameter,
    Tau,
    TermTable,
    Variable,
    label,
)
from irtlang.conquest.script import paths
from irtlang.conquest.script.values import Analysis, Notice
from irtlang.grammar.diagnostics import Span, listed, refusal
from irtlang.graph.parameters import Key
from irtlang.model.build import Bound, bind
from irtlang.spec.values import Select, Spec


def lower(analysis: Analysis, files: Mapping[str, str] | None = None) -> Lowered:
    """Turns an analysis into a spec, binds it to its data, and numbers it as ConQuest does.

    `files` holds contents by the names that the script gives, in place of those on disk.
    """
    draft = _Draft(analysis, Files(dict(files or {})), has_data=True)
    is_final = not draft.needs_numbers()
    spec = draft.constraints.spec(draft.spec)
    with advice.in_conquest_terms(analysis):
        bound = bind(spec, draft.table, checked=is_final)
    model_gins = gins.with_cells(
        draft.coder, draft.treatments, draft.tally.gins, draft.spec_table, bound
    )
    spec, numbers, slopes = draft.numbered(bound, model_gins)
    if not is_final:
        draft.constraints.number(draft.numberings(model_gins, numbers, slopes))
        spec = draft.constraints.spec(spec, slopes)
        with advice.in_conquest_terms(analysis):
            bound = bind(spec, draft.table)
    return draft.lowered(bound, model_gins, numbers, slopes)


def holding(lowered: Lowered, bounds: Mapping[int, float]) -> Lowered:
    """The same analysis, with the estimated scores of these numbers held at these bounds too."""
    return lower(lowered.analysis, Files(lowered.stored()).holding(bounds).texts)


def outline(analysis: Analysis) -> Outline:
    """As much of a spec as can be made without the data file."""
    implicit = [variable.name.text for variable in analysis.implicit] or ["item"]
    deletes = tuple(
        s for s in analysis.deletes if all(x.variable.text in implicit for x in s.where)
    )
    known = ("covariance",) if analysis.categorised else ("covariance", "coefficients")
    imports = tuple(
        s for s in analysis.imports if s.what.endswith(known) and paths.located(s.file).exists()
    )
    draft = _Draft(replace(analysis, imports=imports, deletes=deletes), Files({}), has_data=False)
    spec, span = draft.constraints.spec(draft.spec), analysis.model.span
    for place in [s.span for s in analysis.imports if s not in imports]:
        draft.notify(place, "Left out: this needs its file, and the data to tell what it numbers.")
    others = [s.span for s in analysis.deletes if s not in deletes]
    for s in analysis.filters:
        if s.keep and not s.variables[1:] and all(m.kind in ("number", "text") for m in s.values):
            values = words((match.text for match in s.values), s.span)
            select = Select(s.variables[0], "=", values, span=s.span)
            spec = replace(spec, selects=(*spec.selects, select))
        else:
            others.append(s.span)
    for place in others:
        draft.notify(
            place, "Left out: say this with `select`, or take the records out of the data."
        )
    if not analysis.codes:
        draft.notify(span, "Without `codes` or the data, the valid responses are not known.")
    if analysis.model.type == "bock":
        draft.notify(span, "Left out: what the terms and constraints fix among the intercepts.")
        spec = replace(structure.as_nominal_spec(spec, (), span), fixes=spec.fixes)
    return Outline(spec, tuple(draft.notices))


class _Draft:
    """A spec and its table, but for all that depends on ConQuest's numbering."""

    def __init__(self, analysis: Analysis, files: Files, has_data: bool) -> None:
        self.analysis, self.files, notify = analysis, files, self.notify
        self.notices: dict[Notice, None] = {}
        records = read_records(analysis, files, notify) if has_data else assumed_records(analysis)
        records, undeleted = variables.without_deleted(analysis, records, notify)
        self.case_index = cases.join(analysis, records, notify)
        self.labels = variables.labels_of(analysis, records, files.labels(analysis))
        layout = lay_out(analysis, records, undeleted, self.labels)
        self.coder = coder = Coder(analysis, records, layout, notify, has_data)
        self.treatments = treatments = self._treatments()
        self.spelling = spell(coder, treatments)
        self.spec_table = spec_table = tabulate(
            coder, treatments, self.spelling.codes, self.case_index
        )
        self.case = self.case_index.of_row[layout.source]
        self.population = population = Population(coder, spec_table, self.case)
        counts = population.counts if analysis.settings.skipwtzero else spec_table.answered
        self.tally = gins.tally(coder, treatments, counts)

        dimension_labels, namer = self.labels.get("dimension", {}), Namer()
        self.dimensions = tuple(
            dimension_labels.get(str(d + 1)) for d in range(analysis.dimensions)
        )
        names = [namer(x or f"dimension{d}") for d, x in enumerate(self.dimensions, 1)]
        names = names if len(names) > 1 else []
        self.constraints = Constraints(analysis, files, names, population.regressors, notify)
        structure.check_model(coder, treatments, self.constraints.kind)
        coding = Writer(coder, self._usable(), self.spelling, names).spec()
        spec = replace(
            coding,
            title=analysis.title,
            id=spec_table.spec.id,
            facets=spec_table.spec.facets,
            items=spec_table.spec.items,
            responses=spec_table.spec.responses,
            properties=spec_table.spec.properties,
            recodes=coding.recodes + spec_table.spec.recodes,
            weight=population.weight,
            regressions=population.regressions,
        )
        spec = structure.with_model(spec, coder, treatments, spec_table, self.tally)
        self.spec, self.table = structure.with_slopes_by_cell(
            spec, population.table, coder, spec_table, self.tally
        )

    def notify(self, span: Span, message: str) -> None:
        self.notices.setdefault(Notice(message, span=span))

    def _treatments(self) -> list[Treatment]:
        analysis, layout = self.analysis, self.coder.layout
        scoped = [s.span for s in analysis.recodes if s.where]
        scoped += [s.span for s in analysis.scores if s.where]
        if not self.coder.has_data and layout.is_long and scoped:
            hint = "put the data file in its place"
            raise refusal(
                "incomplete", "only the data can tell which items these are", scoped[0], hint
            )
        treatments = gins.pooled(self.coder, self.coder.treatments())
        if analysis.model.type == "bock":
            return [with_ranks(treatment, self.files.ranks_by_score) for treatment in treatments]
        if analysis.model.type == "rasch":
            return treatments
        even = list(map(with_unit_steps, treatments))
        words = "Under `scoresfree` category k scores k × slope, so this gives only their order."
        for old, new in zip(treatments, even):
            if old.score and old != new:
                self.notify(old.score, words)
        return even

    def _usable(self) -> list[Treatment]:
        """The treatments, with no valid code for a constant item that a spec would not drop."""
        constant = {i for gin in self.tally.gins if len(gin.values) < 2 for i in gin.items}
        return [
            replace(treatment, values={}, scores={}, shown=frozenset())
            if (self.analysis.design and i in constant) or treatment.is_unusable
            else treatment
            for i, treatment in enumerate(self.treatments)
        ]

    def needs_numbers(self) -> bool:
        """Whether the final spec depends on ConQuest's numbering, and so must be bound again."""
        analysis, model = self.analysis, self.analysis.model
        is_shared = any(gin.items[1:] for gin in self.tally.gins)
        return (
            any(s.what.endswith(("parameters", "tau", "designmatrix")) for s in analysis.imports)
            or model.type == "bock"
            or bool(self.files.held)
            or (model.type != "rasch" and (is_shared or analysis.settings.sconstraint == "items"))
        )

    def numbered(
        self, bound: Bound, model_gins: Sequence[Gin]
    ) -> tuple[Spec, Numbering, list[Slope]]:
        """The spec with its design or its nominal items, and its parameters in order."""
        analysis, spec, kind = self.analysis, self.spec, self.constraints.kind
        slopes = numbering.slopes(bound, model_gins) if analysis.model.type == "scoresfree" else []
        if statement := analysis.design:
            blocks = read_design(statement, self.files, model_gins)
            spec, names = structure.with_design(
                spec, statement, blocks, bound, model_gins, self.spec_table
            )
            if len(self.coder.layout.in_model) > 1:
                first = "; then ".join(label(gin.levels) for gin in model_gins[:3])
                self.notify(
                    statement.span, f"The rows are taken in this order: {first}; and so on."
                )
            numbers = numbering.number_design(blocks, model_gins, names)
        else:
            terms = model_terms(analysis, self.coder.records)
            numbers = numbering.number_terms(bound, model_gins, terms, kind)
        if analysis.model.type == "bock":
            spelling, span = self.spelling.values, analysis.model.span
            numbers, ties = numbering.as_nominal(numbers, bound, model_gins, spelling, span)
            slopes = numbering.category_slopes(bound, model_gins, spelling)
            spec = structure.as_nominal_spec(spec, ties, span)
        return spec, numbers, slopes

    def numberings(
        self, model_gins: Sequence[Gin], numbers: Numbering, slopes: Sequence[Slope]
    ) -> Numberings:
        layout = self.coder.layout
        members = gins.members(layout, self.treatments, self.tally.gins, model_gins)
        terms = [] if self.analysis.design else model_terms(self.analysis, self.coder.records)
        kind, of_items = self.constraints.kind, frozenset(layout.of_items)
        return Numberings(members, terms, kind, of_items, numbers, slopes)

    def lowered(
        self, bound: Bound, model_gins: tuple[Gin, ...], numbers: Numbering, slopes: Sequence[Slope]
    ) -> Lowered:
        analysis, coder, constraints = self.analysis, self.coder, self.constraints
        position = {parameter.key: i for i, parameter in enumerate(bound.graph.parameters)}
        number = {entry.key: k for k, entry in enumerate(numbers.xsi, 1)}
        number |= {slope.entry.key: k for k, slope in enumerate(slopes, 1)}

        def parameter(entry: Entry) -> Parameter:
            key, weights = entry.key, {position[key]: w for key, w in entry.sum.items()}
            anchored = key in constraints.anchored
            return Parameter(str(key), weights, entry.label, number.get(key), anchored)

        def of_population(key: Key, label: str) -> Parameter:
            is_fixed = bound.statuses[position[key]] == "fixed"
            return Parameter(str(key), {position[key]: 1.0}, label, None, is_fixed)

        regressors = tuple(regressor.label for regressor in self.population.regressors)
        headings = zip(model_terms(analysis, coder.records), (t.sign for t in analysis.model.terms))
        self._remark_on(bound, model_gins)
        return Lowered(
            analysis=analysis,
            table=self.table,
            bound=bound,
            constraints=constraints.kind,
            cases=cases.in_order(coder.records, self.case_index),
            labels=self.labels,
            variables=tuple(
                self._variable(k, model_gins) for k in range(len(coder.layout.in_model))
            ),
            dimensions=self.dimensions,
            regressors=regressors,
            gins=model_gins,
            terms=tuple(
                TermTable(
                    *heading,
                    tuple(replace(r, parameter=parameter(e) if e else None) for r, e in rows),
                )
                for heading, rows in zip([((), 1)] if analysis.design else headings, numbers.tables)
            ),
            xsi=tuple(map(parameter, numbers.xsi)),
            taus=tuple(Tau(parameter(s.entry), s.gin, s.dimension, s.category) for s in slopes),
            coefficients=tuple(
                tuple(map(of_population, row, ("constant", *regressors)))
                for row in constraints.coefficients
            ),
            covariances=tuple(
                tuple(of_population(key, key.kind) for key in row)
                for row in constraints.covariances
            ),
            n_held=len(self.files.held),
            design=numbers.design,
            responses=gins.response_reader(coder, self.treatments, self.tally, self.case),
            stored=self.files.stored,
            notices=tuple(self.notices),
        )

    def _variable(self, k: int, model_gins: Sequence[Gin]) -> Variable:
        facet = self.coder.layout.facets[gins.fastest_first(self.coder.layout)[k]]
        levels = sorted({gin.levels[k] for gin in model_gins}, key=lambda level: level.number)
        return Variable(facet.name, facet.implicit, tuple(levels))

    def _remark_on(self, bound: Bound, model_gins: Sequence[Gin]) -> None:
        span, layout = self.analysis.model.span, self.coder.layout
        if idle := [label(gin.levels) for gin in model_gins if not gin.cells]:
            self.notify(
                span, f"Every response is the same, so there is no estimate: {listed(idle)}."
            )
        answered = {i for gin in self.tally.gins for i in gin.items}
        if empty := [item.name for i, item in enumerate(layout.items) if i not in answered]:
            self.notify(span, f"No response is valid, so there is no estimate: {listed(empty)}.")
        for remark in advice.remarks(bound, len(layout.of_items) == 1):
            self.notify(span, remark)
