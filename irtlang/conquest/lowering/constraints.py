"""`set` and `import` as the constraints and starting values of a spec, by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from irtlang.conquest.lowering.files import Files, Say
from irtlang.conquest.lowering.idle import Levels, Numberings, Slot
from irtlang.conquest.lowering.imports import Value, read_values
from irtlang.conquest.lowering.matching import chosen_numbering, steps_named, witnesses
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
    say: Say
    anchored: set[Key] = field(default_factory=set)
    _fixes: list[Fix] = field(default_factory=list)
    _lifted: list[Key] = field(default_factory=list)
    _starts: list[Start] = field(default_factory=list)

    def __post_init__(self) -> None:
        analysis, count = self.analysis, self.analysis.dimensions
        levels: list[tuple[str, ...]] = [(name,) for name in self.dimensions] or [()]
        self.coefficients = [
            [Key("mean", own), *(Key("regression", (r.name, *own)) for r in self.regressors)]
            for own in levels
        ]
        self.covariances = [
            [
                Key("covariance", a + b if d < e else b + a) if d != e else Key("variance", a)
                for e, b in enumerate(levels)
            ]
            for d, a in enumerate(levels)
        ]
        for statement in self._imports("reg_coefficients"):
            self._take(statement, self._coefficients(statement))
        for statement in self._imports("covariance"):
            cells = {
                (d + 1, e + 1): self.covariances[d][e] for d in range(count) for e in range(count)
            }
            values = read_values(statement, self.files, self.say)
            self._take(statement, self._found(statement, values, _plain(cells), _dimensions(count)))
        for own, keys in enumerate(self.coefficients):
            for regressor, key in zip(self.regressors, keys[1:]):
                if own not in regressor.dimensions and key not in self.anchored:
                    self._fixes.append(fix({key: 1.0}, 0.0, regressor.span))
                    self.anchored.add(key)
        stated = analysis.settings.constraints or ("items" if self.files.is_early else "smart")
        all_anchored = self.anchored.issuperset(key for own in self.coefficients for key in own)
        self.kind: Kind = ("cases" if all_anchored else "items") if stated == "smart" else stated
        self.span = analysis.settings.spans.get("constraints", analysis.model.span)
        if self.kind == "items" and any(own[0] in self.anchored for own in self.coefficients):
            self.say(
                self._imports("reg_coefficients")[-1].span,
                "The items sum to 0, although a constant is anchored. For the constant alone to "
                "set the origin, write `set constraints=cases;`.",
            )

    def number(self, numberings: Numberings) -> None:
        anchors: dict[Levels, float] = {}
        for what in ("parameters", "tau"):
            for statement in self._imports(what):
                values = self._numbered(statement, numberings)
                self._take(statement, values)
                if statement.is_start:
                    continue
                if unused := dict.fromkeys(slot.label for slot, _ in values if not slot.entry):
                    words = f"These anchors are for what has no estimate: {listed(unused)}."
                    self.say(statement.span, words)
                if what == "parameters":
                    anchors |= {slot.levels: x for slot, x in values if not slot.is_step}
                    self._remark_on_origin(statement)
        self._shift(list(numberings.shifted_sums(anchors)))
        self._hold(numberings.slopes)

    def _numbered(self, statement: Import, numberings: Numberings) -> list[tuple[Slot, float]]:
        values, members = read_values(statement, self.files, self.say), numberings.members
        if statement.what.endswith("tau"):
            read = witnesses(values, members, [[level.variable for level in members[0].levels]])
            rivals = numberings.of_slopes(self.analysis.model.type == "scoresfree")
            extent = f"the model estimates {counted(len(rivals[0]), 'score')}"
        else:
            read = witnesses(values, members, numberings.terms)
            rivals = numberings.of_parameters(steps_named(read))
            extent = f"the model has {counted(len(rivals[0]), 'numbered parameter')}"
            if self.kind != "none":
                extent += "; constrained ones have no number, unless `set constraints=none;`"
        if self.files.is_early:
            rivals, read = rivals[:1], {}
        try:
            slots = chosen_numbering(
                rivals, values, read, numberings.idle, statement.span, self.say
            )
        except Refusal as refused:
            if not statement.is_start:
                raise
            return self._unused(statement, refused.diagnostics[0].message)
        by_number: dict[tuple[int, ...], Slot] = {(k,): x for k, x in enumerate(slots, 1)}
        return self._found(statement, values, by_number, extent)

    def _remark_on_origin(self, statement: Import) -> None:
        has_origin = self.kind == "cases" and all(x[0] in self.anchored for x in self.coefficients)
        if self.kind != "none" and not has_origin:
            self.say(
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
        span, held = self.analysis.model.span, self.files.held
        for value in sorted(set(held.values())):
            entries = [slopes[k - 1].entry for k in sorted(held) if held[k] == value]
            self._fixes += [fix(entry.sum, value, span) for entry in entries]
            self.anchored.update(entry.key for entry in entries)
            option = "`set scoresmax`" if value else "`positivescores`"
            labels = listed(entry.label for entry in entries)
            self.say(span, f"{labels}: the score is held at {value:g}, the bound of {option}.")

    def spec(self, spec: Spec, slopes: Sequence[Slope] = ()) -> Spec:
        """With all that is known so far. `slopes` are needed only for `sconstraint=items`."""
        settings, span = self.analysis.settings, self.span
        fixes, released = [*spec.fixes, *self._fixes], list(dict.fromkeys(self._lifted))
        if self.kind == "cases":
            released += [own[0] for own in self.coefficients if own[0] in self.anchored]
        for d, own in enumerate(self.covariances if self.analysis.model.type != "rasch" else ()):
            is_unit = settings.sconstraint == "cases" and own[d] not in self.anchored
            if is_unit and self.kind == "none":
                fixes.append(fix({own[d]: 1.0}, 1.0, span))
            elif not is_unit and self.kind != "none":
                released.append(own[d])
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
        """The constant is regressor 0 in old files, and 1 in new ones."""
        values = read_values(statement, self.files, self.say)
        first = int(all(value.numbers[1] for value in values))
        if values and first and self.regressors:
            self.say(statement.span, "No line has a regressor 0, so regressor 1 is the constant.")
        cells = {
            (d, j): key
            for d, own in enumerate(self.coefficients, 1)
            for j, key in enumerate(own, first)
        }
        extent = _dimensions(self.analysis.dimensions)
        extent += f", with regressors from {first} (the constant) to {first + len(self.regressors)}"
        return self._found(statement, values, _plain(cells), extent)

    def _found(
        self,
        statement: Import,
        values: Sequence[Value],
        slots: Mapping[tuple[int, ...], Slot],
        extent: str,
    ) -> list[tuple[Slot, float]]:
        held: dict[object, Value] = {}
        found = []
        for value in values:
            numbers = " ".join(map(str, value.numbers))
            if (slot := slots.get(value.numbers)) is None:
                problem = f"{value.place} gives a value to `{numbers}`, which does not exist"
                if not statement.is_start:
                    raise refusal("unknown-name", problem, statement.span, extent)
                return self._unused(statement, problem)
            parameter = slot.entry.key if slot.entry else value.numbers
            if (earlier := held.setdefault(parameter, value)) is value:
                found.append((slot, value.value))
            elif earlier.value != value.value:
                problem = f"{value.place} gives `{numbers}` another value than {earlier.place}"
                raise refusal("contradiction", problem, statement.span, "keep one of them")
        return found

    def _unused(self, statement: Import, problem: str) -> list[tuple[Slot, float]]:
        self.say(statement.span, f"These starting values are not used: {problem}.")
        return []

    def _take(self, statement: Import, values: Sequence[tuple[Slot, float]]) -> None:
        for entry, value in ((slot.entry, value) for slot, value in values if slot.entry):
            if not statement.is_start:
                self._fixes.append(fix(entry.sum, value, statement.span))
                self.anchored.add(entry.key)
            elif entry.key in entry.sum:
                name = reference(entry.key, statement.span)
                self._starts.append(Start(name, value, span=statement.span))


def _plain(keys: Mapping[tuple[int, int], Key]) -> dict[tuple[int, ...], Slot]:
    return {numbers: Slot((), Entry(key, "", {key: 1.0})) for numbers, key in keys.items()}


def _dimensions(count: int) -> str:
    return f"the model has {counted(count, 'dimension')}"
