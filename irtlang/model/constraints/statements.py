"""`fix`, `equal`, `anchor`, `prior` and `start`, as statements about numbered parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from irtlang.coding import names
from irtlang.coding.schema import Note, Schema
from irtlang.families import ASYMPTOTES
from irtlang.families.family import Family
from irtlang.grammar.diagnostics import Span, listed, refusal
from irtlang.graph.arrays import Flags, Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.parameters import ADDITIVE, Constraints, Distribution, Key, Parameter, Prior
from irtlang.model.anchors.reading import anchored_values
from irtlang.model.constraints.equations import Equation
from irtlang.model.constraints.references import Finder, Pattern, pattern
from irtlang.model.group_parameters import shared_values
from irtlang.spec.values import Equal, Reference, Scoped, Spec, span_of

Meaning = TypeVar("Meaning")

_SUPPORTS = {
    "beta": ("between 0 and 1", ("asymptote", "probability", "share")),
    "logitnormal": ("between 0 and 1", ("asymptote", "probability", "share")),
    "lognormal": ("above 0", ("slope", "variance", "asymptote")),
}
_RANGES = {"asymptote": (0.0, 1.0), "variance": (0.0, math.inf), "correlation": (-1.0, 1.0)}
_RANGES |= dict.fromkeys(("probability", "share"), (0.0, 1.0))


@dataclass(frozen=True, slots=True)
class Restrictions:
    """The stated equations, and the covariances that they state as correlations."""

    equations: list[Equation]
    correlations: frozenset[int]


def constrained_patterns(spec: Spec, schema: Schema) -> list[Pattern]:
    """The patterns of `fix`, `equal` and `prior`, which keep a parameter finite."""
    references: list[tuple[Reference, Scoped]] = []
    references += [(r, fix) for fix in spec.fixes for _, r in fix.terms]
    references += [(r, equal) for equal in spec.equals for r in equal.parameters]
    references += [(p.parameter, p) for p in spec.priors if p.distribution != "flat"]
    return names.each(lambda pair: pattern(schema, *pair), references)


def restrictions(
    spec: Spec, schema: Schema, finder: Finder, anchors: Sequence[tuple[Pattern, float]]
) -> Restrictions:
    """The equations of `fix`, `equal`, the anchors, and levels that share their values."""
    single = [(pattern(schema, f.terms[0][1], f), f.value) for f in spec.fixes if len(f.terms) == 1]
    fixed = [(i, *statement) for i, statement in _most_precise(schema, finder, single).items()]
    fixed += anchored_values(schema, finder, anchors)
    relations = [([(1.0, i, target)], value, target.span) for i, target, value in fixed]
    for i, target, value in fixed:
        _check_range(finder, i, target, value)
    for fix in (f for f in spec.fixes if len(f.terms) > 1):
        patterns = [(weight, pattern(schema, reference, fix)) for weight, reference in fix.terms]
        relations.append(
            ([(w, i, p) for w, p in patterns for i in finder.require(p)], fix.value, fix.span)
        )
    for equal in spec.equals:
        members = _members(schema, finder, equal)
        if len({i for i, _ in members}) < 2:
            name = finder.parameters[members[0][0]].key
            raise refusal(
                "invalid-value",
                f"this names only `{name}`",
                equal.span,
                "`equal` needs two parameters",
            )
        first = min(members, key=lambda member: member[0])
        relations += [
            ([(1.0, *m), (-1.0, *first)], 0.0, equal.span) for m in members if m[0] != first[0]
        ]

    equations, scale = [], dict[int, Pattern]()
    for terms, value, span in relations:
        weights: dict[int, float] = {}
        for weight, i, target in terms:
            weights[i] = weights.get(i, 0.0) + weight
            if scale.setdefault(i, target).as_correlation != target.as_correlation:
                raise names.contradiction(f"`{finder.parameters[i].key}`", scale[i].span, span)
        kinds = {_kind(finder, i, target) for _, i, target in terms}
        if len({"location" if kind in ADDITIVE else kind for kind in kinds}) > 1:
            message = f"one constraint cannot join parameters of the kinds {listed(sorted(kinds))}"
            raise refusal(
                "unsupported", message, span, "constrain each kind in a statement of its own"
            )
        equations.append(Equation(weights, value, span))
    sharing = next((free.span for free in spec.frees if free.shared), span_of(spec.population))
    equations += shared_values(schema, finder.parameters, sharing)
    return Restrictions(
        equations, frozenset(i for i, target in scale.items() if target.as_correlation)
    )


def _members(schema: Schema, finder: Finder, equal: Equal) -> list[tuple[int, Pattern]]:
    """The parameters of an `equal`. Refuses names that read like a pairing but would join all."""
    patterns = [pattern(schema, reference, equal) for reference in equal.parameters]
    matches = names.each(finder.require, patterns)
    step_places = {term.kind: term.place("step") for term in schema.step_terms}
    several = [(target, hits) for target, hits in zip(patterns, matches) if len(hits) > 1]
    for target, hits in several:
        is_all_steps = (
            target.kind in step_places and target.levels[step_places[target.kind]] is None
        )
        if is_all_steps or len(several) > 1:
            raise refusal(
                "invalid-value",
                f"`{target}` is {len(hits)} parameters, and `equal` would give them all one value",
                target.span,
                f"name each in full, as `{finder.parameters[hits[0]].key}`, with one `equal` for "
                "each value" + "; a `step` term gives items the same steps" * is_all_steps,
            )
    return [(i, target) for target, hits in zip(patterns, matches) for i in hits]


def released(spec: Spec, schema: Schema, finder: Finder, stated: Sequence[Equation]) -> set[int]:
    """The parameters of `free mean;` and the like. It lifts only default constraints."""
    pinned = {i: eq.span for eq in stated if len(eq.weights) == 1 for i in eq.weights}

    def parameters(reference: Reference) -> list[int]:
        matches = finder.require(pattern(schema, reference))
        # Beside a written `constraint`, only `free` makes room for a fixed value.
        if all(i in pinned for i in matches) and spec.constraint is None:
            name = f"`{finder.parameters[matches[0]].key}`"
            raise names.contradiction(name, pinned[matches[0]], reference.span)
        return matches

    return {i for matches in names.each(parameters, spec.released) for i in matches}


def check_possible(graph: ModelGraph, stated: Sequence[Equation]) -> None:
    """Refuses values that are each in range but impossible together."""
    constraints = graph.constraints
    spans = {i: eq.span for eq in stated for i in eq.weights}
    for i in (i for i in spans if graph.roles[i] in _RANGES):
        shares, offset = constraints.matrix[[i]].data, constraints.offset[i]
        if (shares < 0).all() and (offset < 0 or (offset == 0 and len(shares))):
            key = graph.parameters[i].key
            message = f"`{key}` cannot be negative, as these constraints would make it"
            raise refusal("impossible-values", message, spans[i], "correct the values")
    known = np.append(np.where(graph.varies, np.nan, constraints.offset), 0.0)
    _check_asymptotes(graph, known, spans)
    for lower in graph.latent.factor_index:
        index = np.maximum(lower, lower.T)
        written = [i for i in lower[np.tril_indices(len(lower), -1)] if i in spans]
        if written and not _is_possible(known[index], np.isin(index, [*constraints.correlations])):
            raise refusal(
                "impossible-values",
                "the fixed variances and covariances describe no population",
                spans[written[-1]],
                "choose correlations from -1 to 1 that are possible together",
            )


def _check_asymptotes(graph: ModelGraph, known: Floats, spans: Mapping[int, Span | None]) -> None:
    """Refuses fixed asymptotes that meet or cross. An item's are listed from the lowest up."""
    latest: dict[tuple[str | None, str | None], int] = {}
    for i in np.flatnonzero(graph.roles == "asymptote").tolist():
        parameter = graph.parameters[i]
        below = latest.get(curve := (parameter.item, parameter.key.group))
        if below is not None and known[i] <= known[below]:
            message = f"`{parameter.key}` must lie above `{graph.parameters[below].key}`"
            raise refusal("impossible-values", message, spans.get(i), "correct the values")
        latest[curve] = i


def _is_possible(covariance: Floats, is_correlation: Flags) -> bool:
    """Whether a covariance matrix can have these entries. NaN stands for a free one."""
    sd = np.sqrt(np.diag(covariance))
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled = covariance / np.outer(sd, sd)
    correlation = np.where(is_correlation | (covariance == 0), covariance, scaled)
    np.fill_diagonal(correlation, 1.0)
    if (np.abs(correlation) > 1 + 1e-9).any():
        return False
    return bool(np.isnan(correlation).any() or np.linalg.eigvalsh(correlation)[0] > -1e-9)


def priors(
    spec: Spec, schema: Schema, finder: Finder, constraints: Constraints
) -> tuple[tuple[Prior, ...], list[Note]]:
    """The stated priors and the families' default ones, with notes that list them."""
    stated = [(pattern(schema, p.parameter, p), (p.distribution, p.arguments)) for p in spec.priors]
    chosen = _most_precise(schema, finder, stated)
    families = {item.name: item.model for item in schema.items}
    by_value: dict[object, Prior] = {}
    by_prior: dict[str, list[str]] = {}
    unused: dict[Pattern | None, None] = {
        p: None for p, (name, _) in chosen.values() if name != "flat"
    }
    for i, parameter in enumerate(finder.parameters):
        family = families.get(parameter.item or "")
        default = _default_prior(parameter, family) if family else None
        target, prior = chosen.get(i, (None, default))
        if prior is None or prior[0] == "flat":
            continue
        if target:
            _check_prior(target, parameter.role, prior[0])
        row = constraints.matrix[[i]]
        if row.nnz:  # parameters that are equal are one, and have the prior once
            same = row.indices.tobytes(), row.data.tobytes(), constraints.offset[i]
            by_value.setdefault(same, Prior(i, prior[0], prior[1]))
            words = f"{prior[0]}({', '.join(f'{x:g}' for x in prior[1])})"
            words = f"{target or parameter.key.kind} ~ {words}"
            if family and not target:
                words += f", the {family.title} default"
            by_prior.setdefault(words, []).append(parameter.item or "")
            unused.pop(target, None)
    items = schema.item_names
    notes = [
        Note(
            "constraint",
            f"Prior: {words}{f', for {names.runs(members, items)}' if all(members) else ''}.",
        )
        for words, members in by_prior.items()
    ]
    notes += [Note("caution", f"The prior on {p} does nothing, as that is fixed.") for p in unused]
    return tuple(by_value.values()), notes


def _default_prior(
    parameter: Parameter, family: Family
) -> tuple[Distribution, tuple[float, ...]] | None:
    """Without these, an item with asymptotes runs away on all but very large samples."""
    if parameter.role == "asymptote":
        return "beta", ASYMPTOTES[parameter.key.kind].beta_prior
    return ("normal", (1.0, 2.0)) if parameter.role == "slope" and family.asymptotes else None


def _check_prior(target: Pattern, role: str, distribution: str) -> None:
    if target.as_correlation:
        raise refusal(
            "invalid-value",
            "a correlation takes no prior",
            target.span,
            "put it on the `covariance`",
        )
    support, roles = _SUPPORTS.get(distribution, ("", (role,)))
    if role not in roles:
        raise refusal(
            "invalid-value",
            f"a {distribution} prior is for values {support}, which `{target}` need not be",
            target.span,
            "use `normal(mean, sd)`",
        )


def starts(spec: Spec, schema: Schema, finder: Finder) -> dict[int, float]:
    """The stated starting values, by parameter. A correlation becomes its covariance."""
    stated = [(pattern(schema, start.parameter, start), start.value) for start in spec.starts]
    chosen = _most_precise(schema, finder, stated)
    for i, (target, value) in chosen.items():
        _check_range(finder, i, target, value, strictly=True)
    variances = {p.key: chosen[i][1] for i, p in enumerate(finder.parameters) if i in chosen}

    def start_of(i: int) -> float:
        key = finder.parameters[i].key
        if not chosen[i][0].as_correlation:
            return chosen[i][1]
        of_pair = (variances.get(Key("variance", (d,), key.group), 1.0) for d in key.levels)
        return float(chosen[i][1] * np.sqrt(math.prod(of_pair)))

    return {i: start_of(i) for i in chosen}


def _most_precise(
    schema: Schema, finder: Finder, stated: Sequence[tuple[Pattern, Meaning]]
) -> dict[int, tuple[Pattern, Meaning]]:
    """For each parameter, the statement that names it most precisely."""
    chosen: dict[int, tuple[Pattern, Meaning]] = {}

    def apply(statement: tuple[Pattern, Meaning]) -> None:
        target, meaning = statement
        if not finder.find(target) and schema.dropped.keys() & {
            *target.levels,
            *(target.items or ()),
        }:
            return  # the notes say why that item has no parameters
        for i in finder.require(target):
            if (
                i in chosen
                and chosen[i][0].precision == target.precision
                and chosen[i][1] != meaning
            ):
                raise names.contradiction(
                    f"`{finder.parameters[i].key}`", chosen[i][0].span, target.span
                )
            chosen[i] = statement

    names.each(apply, sorted(stated, key=lambda statement: statement[0].precision))
    return chosen


def _kind(finder: Finder, i: int, target: Pattern) -> str:
    return "correlation" if target.as_correlation else finder.parameters[i].role


def _check_range(
    finder: Finder, i: int, target: Pattern, value: float, strictly: bool = False
) -> None:
    kind = _kind(finder, i, target)
    low, high = _RANGES.get(kind, (-math.inf, math.inf))
    if (
        not low <= value <= high
        or (strictly and value in (low, high))
        or (kind == "asymptote" and value == 1 - ASYMPTOTES[finder.parameters[i].key.kind].absent)
    ):
        span = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise refusal(
            "invalid-value",
            f"`{target}` cannot be {value:g}{target.origin}",
            target.span,
            f"{'an' if kind == 'asymptote' else 'a'} {kind} lies {span}",
        )
