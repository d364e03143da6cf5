"""`set` and `import` as the constraints and starting values of a spec, by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from irtlang.conquest.lowering.files import Files, Notify
from irtlang.conquest.lowering.idle import Levels, Numberings, Slot
from irtlang.conquest.lowering.imports import Value, read_values
from irtlang.conquest.lowering.matching import chosen_numbering, match_comments, steps_named
from irtlang.conquest.lowering.numbering import Entry, Slope, Sum
from irtlang.conquest.lowering.population import Regressor
from irtlang.conquest.script.values import Analysis, Import
from irtlang.grammar.diagnostics import Refusal, Span, counted, listed, refusal
from irtlang.graph.parameters import Key
from irtlang.model.constraints.defaults import Kind
from irtlang.spec.values import Constraint, Equal, Fix, Reference, Spec, Start


def reference(key: Key, span: Span) -> Reference:
    return Reference(tuple(key.kind.split("*")), key.levels, key.group, span=span)


def fix(weights: Sum, value: float, span: Span) -> Fix:
    """The statement that a weighted sum of parameters has this value."""
    if len(weights) == 1:
        ((key, weight),) = weights.items()
        return Fix(((1.0, reference(key, span)),), value / weight, span=span)
    return Fix(tuple((w, reference(key, span)) for key, w in weights.items()), value, span=span)


@dataclass
class Constraints:
    """Reads the imports of the population at once, and those of the items once numbered."""

    analysis: Analysis
    files: Files
    dimensions: Sequence[str]  # none where there is one
    regressors: Sequence[Regressor]
    notify: Notify
    anchored: set[Key] = field(default_factory=set)
    _fixes: list[Fix] = field(default_factory=list)
    _lifted: list[Key] = field(default_factory=list)
    _starts: list[Start] = field(default_factory=list)

    def __post_init__(self) -> None:
        analysis, count = self.analysis, self.analysis.dimensions
        levels: list[tuple[str, ...]] = [(name,) for name in self.dimensions] or [()]
        self.coefficients = [
            [
                Key("mean", of_dimension),
                *(Key("regression", (r.name, *of_dimension)) for r in self.regressors),
            ]
            for of_dimension in levels
        ]
        self.covariances = [
            [
                Key("covariance", a + b if d < e else b + a) if d != e else Key("variance", a)
                for e, b in enumerate(levels)
            ]
            for d, a in enumerate(levels)
        ]
        for statement in self._imports("reg_coefficients"):
            self._apply(statement, self._coefficients(statement))
        for statement in self._imports("covariance"):
            cells = {
                (d + 1, e + 1): self.covariances[d][e] for d in range(count) for e in range(count)
            }
            values = read_values(statement, self.files, self.notify)
            self._apply(
                statement,
                self._assign(statement, values, _population_slots(cells), _dimensions(count)),
            )
        for d, keys in enumerate(self.coefficients):
            for regressor, key in zip(self.regressors, keys[1:]):
                if d not in regressor.dimensions and key not in self.anchored:
                    self._fixes.append(fix({key: 1.0}, 0.0, regressor.span))
                    self.anchored.add(key)
        stated = analysis.settings.constraints or ("items" if self.files.is_early else "smart")
        all_anchored = self.anchored.issuperset(key for row in self.coefficients for key in row)
        self.kind: Kind = ("cases" if all_anchored else "items") if stated == "smart" else stated
        self.span = analysis.settings.spans.get("constraints", analysis.model.span)
        if self.kind == "items" and any(row[0] in self.anchored for row in self.coefficients):
            self.notify(
                self._imports("reg_coefficients")[-1].span,
                "The items sum to 0, although a constant is anchored. For the constant alone to "
                "set the origin, write `set constraints=cases;`.",
            )

    def number(self, numberings: Numberings) -> None:
        """Reads the imports that name the items' parameters by number."""
        anchors: dict[Levels, float] = {}
        for what in ("parameters", "tau"):
            for statement in self._imports(what):
                values = self._numbered(statement, numberings)
                self._apply(statement, values)
                if statement.is_start:
                    continue
                if unused := dict.fromkeys(slot.label for slot, _ in values if not slot.entry):
                    words = f"These anchors are for what has no estimate: {listed(unused)}."
                    self.notify(statement.span, words)
                if what == "parameters":
                    anchors |= {slot.levels: x for slot, x in values if not slot.is_step}
                    self._remark_on_origin(statement)
        self._shift(list(numberings.shifted_sums(anchors)))
        self._hold(numberings.slopes)

    def _numbered(self, statement: Import, numberings: Numberings) -> list[tuple[Slot, float]]:
        values, members = read_values(statement, self.files, self.notify), numberings.members
        if statement.what.endswith("tau"):
            read = match_comments(
                values, members, [[level.variable for level in members[0].levels]]
            )
            rivals = numberings.of_slopes(self.analysis.model.type == "scoresfree")
            extent = f"the model estimates {counted(len(rivals[0]), 'score')}"
        else:
            read = match_comments(values, members, numberings.terms)
            rivals = numberings.of_parameters(steps_named(read))
            extent = f"the model has {counted(len(rivals[0]), 'numbered parameter')}"
            if self.kind != "none":
                extent += "; constrained ones have no number, unless `set constraints=none;`"
        if self.files.is_early:
            rivals, read = rivals[:1], {}
        try:
            slots = chosen_numbering(
                rivals, values, read, numberings.idle, statement.span, self.notify
            )
        except Refusal as refused:
            if not statement.is_start:
                raise
            return self._unused(statement, refused.diagnostics[0].message)
        by_number: dict[tuple[int, ...], Slot] = {(k,): x for k, x in enumerate(slots, 1)}
        return self._assign(statement, values, by_number, extent)

    def _remark_on_origin(self, statement: Import) -> None:
        has_origin = self.kind == "cases" and all(x[0] in self.anchored for x in self.coefficients)
        if self.kind != "none" and not has_origin:
            self.notify(
                statement.span,
                f"Anchors do not lift the constraint on the {self.kind}. For them to set the "
                "origin, write `set constraints=none;`.",
            )

    def _shift(self, sums: Sequence[tuple[Sum, float]]) -> None:
        """Puts these sums in the place of the defaults, which `free` lifts."""
        if sums and self.analysis.model.type == "bock":
            raise refusal(
                "unsupported",
                "under `bock`, an anchored item that has no estimate cannot count in a sum",
                self.span,
                "write `set constraints=cases;`, or `delete` the item and number the anchors anew",
            )
        for weights, total in sums:
            self._lifted.append(list(weights)[-1])
            if not self.anchored.issuperset(weights):
                self._fixes.append(fix(weights, round(total, 12), self.span))

    def _hold(self, slopes: Sequence[Slope]) -> None:
        """Fixes the estimated scores that a fit has found beyond their bounds."""
        span, bounds = self.analysis.model.span, self.files.held
        for value in sorted(set(bounds.values())):
            entries = [slopes[k - 1].entry for k in sorted(bounds) if bounds[k] == value]
            self._fixes += [fix(entry.sum, value, span) for entry in entries]
            self.anchored.update(entry.key for entry in entries)
            option = "`set scoresmax`" if value else "`positivescores`"
            labels = listed(entry.label for entry in entries)
            self.notify(span, f"{labels}: the score is held at {value:g}, the bound of {option}.")

    def spec(self, spec: Spec, slopes: Sequence[Slope] = ()) -> Spec:
        """The spec with the constraints known so far. Only `sconstraint=items` needs `slopes`."""
        settings, span = self.analysis.settings, self.span
        fixes, released = [*spec.fixes, *self._fixes], list(dict.fromkeys(self._lifted))
        if self.kind == "cases":
            released += [row[0] for row in self.coefficients if row[0] in self.anchored]
        for d, row in enumerate(self.covariances if self.analysis.model.type != "rasch" else ()):
            is_unit = settings.sconstraint == "cases" and row[d] not in self.anchored
            if is_unit and self.kind == "none":
                fixes.append(fix({row[d]: 1.0}, 1.0, span))
            elif not is_unit and self.kind != "none":
                released.append(row[d])
            keys = [slope.entry.key for slope in slopes if slope.dimension == d]
            if settings.sconstraint == "items" and keys:
                fixes.append(fix(dict.fromkeys(keys, 1.0), len(keys), span))
        twins = [(slope.entry.key, *slope.twins) for slope in slopes if slope.twins]
        return replace(
            spec,
            constraint=Constraint(self.kind, span=span),
            fixes=tuple(fixes),
            equals=tuple(Equal(tuple(reference(k, span) for k in x), span=span) for x in twins),
            released=tuple(reference(key, span) for key in released),
            starts=tuple(start for start in self._starts if not self._is_fixed(start.parameter)),
        )

    def _is_fixed(self, name: Reference) -> bool:
        return Key("*".join(name.kind), name.levels, name.group) in self.anchored

    def _imports(self, what: str) -> list[Import]:
        return [s for s in self.analysis.imports if s.what.partition("_")[2] == what]

    def _coefficients(self, statement: Import) -> list[tuple[Slot, float]]:
        """Reads imported coefficients. The constant is regressor 0 in old files, and 1 in new."""
        values = read_values(statement, self.files, self.notify)
        first = int(all(value.numbers[1] for value in values))
        if values and first and self.regressors:
            self.notify(
                statement.span, "No line has a regressor 0, so regressor 1 is the constant."
            )
        cells = {
            (d, j): key
            for d, row in enumerate(self.coefficients, 1)
            for j, key in enumerate(row, first)
        }
        extent = _dimensions(self.analysis.dimensions)
        extent += f", with regressors from {first} (the constant) to {first + len(self.regressors)}"
        return self._assign(statement, values, _population_slots(cells), extent)

    def _assign(
        self,
        statement: Import,
        values: Sequence[Value],
        slots: Mapping[tuple[int, ...], Slot],
        extent: str,
    ) -> list[tuple[Slot, float]]:
        """Pairs each value with the slot of its numbers. `extent` says which numbers exist."""
        first_values: dict[object, Value] = {}
        assignments = []
        for value in values:
            numbers = " ".join(map(str, value.numbers))
            if (slot := slots.get(value.numbers)) is None:
                problem = f"{value.place} gives a value to `{numbers}`, which does not exist"
                if not statement.is_start:
                    raise refusal("unknown-name", problem, statement.span, extent)
                return self._unused(statement, problem)
            parameter = slot.entry.key if slot.entry else value.numbers
            if (earlier := first_values.setdefault(parameter, value)) is value:
                assignments.append((slot, value.value))
            elif earlier.value != value.value:
                problem = f"{value.place} gives `{numbers}` another value than {earlier.place}"
                raise refusal("contradiction", problem, statement.span, "keep one of them")
        return assignments

    def _unused(self, statement: Import, problem: str) -> list[tuple[Slot, float]]:
        self.notify(statement.span, f"These starting values are not used: {problem}.")
        return []

    def _apply(self, statement: Import, values: Sequence[tuple[Slot, float]]) -> None:
        for entry, value in ((slot.entry, value) for slot, value in values if slot.entry):
            if not statement.is_start:
                self._fixes.append(fix(entry.sum, value, statement.span))
                self.anchored.add(entry.key)
            elif entry.key in entry.sum:
                name = reference(entry.key, statement.span)
                self._starts.append(Start(name, value, span=statement.span))


def _population_slots(keys: Mapping[tuple[int, int], Key]) -> dict[tuple[int, ...], Slot]:
    return {numbers: Slot((), Entry(key, "", {key: 1.0})) for numbers, key in keys.items()}


def _dimensions(count: int) -> str:
    return f"the model has {counted(count, 'dimension')}"
