"""Finds the parameters that a name in `fix`, `equal`, `start`, `prior` or `free` means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from irtlang import text
from irtlang.coding import names
from irtlang.coding.schema import Schema
from irtlang.grammar.diagnostics import Span, refusal, suggestion
from irtlang.graph.parameters import Key, Parameter
from irtlang.spec.values import Reference, Scoped

_KINDS = (
    *("slope", "guess", "intercept", "design"),
    *("mean", "regression", "variance", "covariance", "correlation"),
)
_OF_CLASSES = ("share", "logit", "regression")
_DISCRETE_KINDS = {
    "classes": ("prob", *_OF_CLASSES),
    "mixture": ("slope", "design", "mean", "variance", *_OF_CLASSES),
    "diagnostic": (
        *("guess", "slip", "prob", "intercept", "effect"),
        *("share", "prevalence", "mastery", "attribute", "slope", "association"),
    ),
}
DERIVED = ("difficulty", "threshold")
_WHERE_FROM = {
    "slope": "slopes are parameters under `family 2pl;`, and `score` gives Rasch items fixed ones",
    "guess": "it belongs to `family 3pl;`",
    "intercept": "it belongs to `family nominal;`",
    "covariance": "it needs two `dimension`s that are not `independent`",
    "regression": "it needs a `regression` statement",
}


@dataclass(frozen=True, slots=True)
class Pattern:
    """A reference in the model's own spelling. A level of None matches any."""

    kind: str
    levels: tuple[str | None, ...]
    group: str | None
    items: frozenset[str] | None
    span: Span
    as_correlation: bool = False
    origin: str = ""  # the place in a file that it was read from
    owner: str | None = None  # the item of an anchor

    @property
    def precision(self) -> int:
        """Of two statements about one parameter, the more precise holds."""
        given = sum(level is not None for level in self.levels)
        return 2 * (given + (self.group is not None)) + (self.items is not None)

    def __str__(self) -> str:
        kind = "correlation" if self.as_correlation else self.kind
        return str(Key(kind, tuple(x for x in self.levels if x is not None), self.group))


def pattern(schema: Schema, reference: Reference, statement: Scoped | None = None) -> Pattern:
    items = None
    if statement is not None and statement.items is not None:
        items = frozenset(names.scope(statement, [item.name for item in schema.items]))
    kind = [text.folded(part) for part in reference.kind]
    for term in schema.terms:
        factors = [text.folded(str(factor)) for factor in term.factors]
        if sorted(factors) == sorted(kind):
            named = [part for part in kind if not part.startswith("numeric(")]
            given = dict(zip(named, reference.levels))
            levels = tuple(given.get(factor) for factor in factors if factor in named)
            levels += reference.levels[len(named) :]
            return Pattern(term.kind, levels, reference.group, items, reference.span)
    kinds = _KINDS if schema.kind == "irt" else _DISCRETE_KINDS[schema.kind]
    if len(kind) > 1 or kind[0] not in kinds:
        written = "*".join(reference.kind)
        hint = suggestion(written, [*(t.kind for t in schema.terms), *kinds], "kinds of parameter")
        if kind[0] in DERIVED:
            hint = f"`{kind[0]}` is derived; name `item`, `item*step` or `slope`"
        raise refusal(
            "unknown-name", f"the model has no parameter `{written}`", reference.span, hint
        )
    found = Pattern(kind[0], reference.levels, reference.group, items, reference.span)
    if kind[0] == "correlation":
        return replace(found, kind="covariance", as_correlation=True)
    return found


@dataclass(frozen=True)
class Finder:
    parameters: Sequence[Parameter]
    every_group: bool = False  # no value is common to the classes, so `item[q7]` is each one's

    @cached_property
    def _index(self) -> dict[tuple[str, int, str], list[int]]:
        """By kind, and by kind with one level, so that any reference is a short search."""
        index: dict[tuple[str, int, str], list[int]] = {}
        for i, parameter in enumerate(self.parameters):
            key = parameter.key
            index.setdefault((key.kind, -1, ""), []).append(i)
            for place, level in enumerate(key.levels):
                index.setdefault((key.kind, place, text.code(level)), []).append(i)
        return index

    def find(self, wanted: Pattern) -> list[int]:
        found = self._in_order(wanted)
        if wanted.kind == "covariance" and wanted.levels:
            mirrored = replace(wanted, levels=(*wanted.levels, None)[:2][::-1] + wanted.levels[2:])
            found = sorted({*found, *self._in_order(mirrored)})
        return found

    def require(self, wanted: Pattern) -> list[int]:
        if found := self.find(wanted):
            return found
        same_kind = [
            str(self.parameters[i].key) for i in self._index.get((wanted.kind, -1, ""), ())
        ]
        hint = suggestion(str(wanted), same_kind, f"`{wanted.kind}` parameters")
        if not same_kind:
            hint = "`irtlang check SPEC DATA` lists the parameters"
            hint = hint if self.every_group else _WHERE_FROM.get(wanted.kind, hint)
        if " to " in (first := "".join(filter(None, wanted.levels[:1]))):
            hint = f"a name holds one item; for several, write `{wanted.kind} ... ! items({first})`"
        elif wanted.levels[1:] and all(
            self.find(replace(wanted, levels=(x,))) for x in wanted.levels
        ):
            hint = "a name holds one level of each factor; write a name for each, or `! items(...)`"
        among = " for these items" * (wanted.items is not None)
        raise refusal(
            "unknown-name",
            f"the model has no parameter `{wanted}`{among}{wanted.origin}",
            wanted.span,
            hint,
        )

    def _in_order(self, wanted: Pattern) -> list[int]:
        given = [(place, level) for place, level in enumerate(wanted.levels) if level is not None]
        found = set(self._index.get((wanted.kind, -1, ""), ())) if not given else None
        for place, level in given:
            alike = self._index.get((wanted.kind, place, text.code(level)), [])
            exact = [i for i in alike if self.parameters[i].key.levels[place] == level]
            found = set(exact or alike) if found is None else found.intersection(exact or alike)

        def fits(parameter: Parameter) -> bool:
            group = parameter.key.group
            if wanted.group is not None:
                in_group = group is not None and text.cell_code(group) == text.cell_code(
                    wanted.group
                )
            else:  # `item[q7]` is the common value, and not those of groups that have their own
                in_group = self.every_group or None in (group, parameter.item) or not given
            return in_group and (wanted.items is None or parameter.item in wanted.items)

        return sorted(i for i in found or () if fits(self.parameters[i]))
