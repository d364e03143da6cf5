"""Finds the parameters that a name in `fix`, `equal`, `start`, `prior` or `free` means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from irtlang import text
from irtlang.coding import names
from irtlang.coding.class_names import join_group, split_group
from irtlang.coding.parameter_files import DERIVED
from irtlang.coding.schema import Schema
from irtlang.families import ASYMPTOTES, FAMILIES
from irtlang.grammar.diagnostics import Span, refusal, suggestion
from irtlang.graph.parameters import Key, Parameter
from irtlang.spec.values import Reference, Scoped

_KINDS = (
    *("slope", *ASYMPTOTES, "intercept", "design"),
    *("mean", "regression", "variance", "covariance", "correlation"),
)
_DISCRETE_KINDS = {
    "classes": ("prob", "share", "logit", "regression"),
    "mixture": (*_KINDS, "share", "logit"),
    "diagnostic": (
        *dict.fromkeys(kind for f in FAMILIES.values() if f.rule for kind in f.rule.kinds),
        *("share", "prevalence", "mastery", "attribute", "slope", "association"),
    ),
}
_WHERE_FROM = {
    "slope": "slopes are parameters under `family 2pl;`, and `score` gives Rasch items fixed ones",
    **{
        asymptote.name: f"it belongs to `family {family.name};`"
        for family in reversed(FAMILIES.values())
        for asymptote in family.asymptotes
    },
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
    latent_class: str | None = None  # None is every class

    @property
    def precision(self) -> int:
        """How much the name specifies. Of two statements on a parameter, the more precise holds."""
        named = sum(level is not None for level in self.levels)
        named += (self.group is not None) + (self.latent_class is not None)
        return 2 * named + (self.items is not None)

    def __str__(self) -> str:
        kind = "correlation" if self.as_correlation else self.kind
        levels = tuple(x for x in self.levels if x is not None)
        return str(Key(kind, levels, join_group(self.latent_class, self.group)))


def pattern(schema: Schema, reference: Reference, statement: Scoped | None = None) -> Pattern:
    """Resolves a name against the model's terms, within the items of its `statement`."""
    items = None
    if statement is not None and statement.items is not None:
        items = frozenset(names.scope(statement, schema.item_names))
    kind = [text.folded(part) for part in reference.kind]
    latent_class, group = split_group(reference.group, schema.classes)
    result = Pattern(
        kind[0], reference.levels, group, items, reference.span, latent_class=latent_class
    )
    for term in schema.terms:
        factors = [text.folded(str(factor)) for factor in term.factors]
        if sorted(factors) == sorted(kind):
            named = [part for part in kind if not part.startswith("numeric(")]
            level_of = dict(zip(named, reference.levels))
            levels = tuple(level_of.get(factor) for factor in factors if factor in named)
            levels += reference.levels[len(named) :]
            return replace(result, kind=term.kind, levels=levels)
    kinds = _KINDS if schema.kind == "irt" else _DISCRETE_KINDS[schema.kind]
    if len(kind) > 1 or kind[0] not in kinds:
        written = "*".join(reference.kind)
        hint = suggestion(written, [*(t.kind for t in schema.terms), *kinds], "kinds of parameter")
        if kind[0] in DERIVED:
            hint = f"`{kind[0]}` is derived; name `item`, `item*step` or `slope`"
        raise refusal(
            "unknown-name", f"the model has no parameter `{written}`", reference.span, hint
        )
    if kind[0] == "correlation":
        return replace(result, kind="covariance", as_correlation=True)
    return result


@dataclass(frozen=True)
class Finder:
    """Looks up the positions of the parameters that a `Pattern` matches."""

    parameters: Sequence[Parameter]
    classes: Sequence[str] = ()
    diagnostic: bool = False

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

    def find(self, target: Pattern) -> list[int]:
        matches = self._in_order(target)
        if target.kind == "covariance" and target.levels:
            mirrored = replace(target, levels=(*target.levels, None)[:2][::-1] + target.levels[2:])
            matches = sorted({*matches, *self._in_order(mirrored)})
        return matches

    def require(self, target: Pattern) -> list[int]:
        """As `find`, but refuses a pattern that matches nothing."""
        if matches := self.find(target):
            return matches
        same_kind = [
            str(self.parameters[i].key) for i in self._index.get((target.kind, -1, ""), ())
        ]
        hint = suggestion(str(target), same_kind, f"`{target.kind}` parameters")
        if not same_kind:
            hint = "`irtlang check SPEC DATA` lists the parameters"
            hint = hint if self.diagnostic else _WHERE_FROM.get(target.kind, hint)
        if " to " in (first := "".join(filter(None, target.levels[:1]))):
            hint = f"a name holds one item; for several, write `{target.kind} ... ! items({first})`"
        elif target.levels[1:] and all(
            self.find(replace(target, levels=(x,))) for x in target.levels
        ):
            hint = "a name holds one level of each factor; write a name for each, or `! items(...)`"
        among = " for these items" * (target.items is not None)
        raise refusal(
            "unknown-name",
            f"the model has no parameter `{target}`{among}{target.origin}",
            target.span,
            hint,
        )

    def _in_order(self, target: Pattern) -> list[int]:
        named = [(place, level) for place, level in enumerate(target.levels) if level is not None]
        matches = set(self._index.get((target.kind, -1, ""), ())) if not named else None
        for place, level in named:
            same_code = self._index.get((target.kind, place, text.code(level)), [])
            exact = [i for i in same_code if self.parameters[i].key.levels[place] == level]
            matches = (
                set(exact or same_code)
                if matches is None
                else matches.intersection(exact or same_code)
            )

        def fits(parameter: Parameter) -> bool:
            latent_class, group = split_group(parameter.key.group, self.classes)
            if self.classes and target.latent_class not in (None, latent_class):
                return False
            if target.group is not None:
                in_group = group is not None and text.cell_code(group) == text.cell_code(
                    target.group
                )
            else:  # `item[q7]` is the common value, and not those of groups that have their own
                in_group = None in (group, parameter.item) or not named
            return in_group and (target.items is None or parameter.item in target.items)

        return sorted(i for i in matches or () if fits(self.parameters[i]))
