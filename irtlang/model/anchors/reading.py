"""`anchor`: the item parameters of an earlier result, as values to fix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.class_names import split_group
from irtlang.coding.parameter_files import (
    OF_ONE_ITEM,
    OF_POPULATION,
    OF_STATES,
    Value,
    anchor_table,
    earlier_schema,
    estimates_among,
    item_of,
    kind_of,
    rounding_error,
    rows_with_status,
    without_structure,
)
from irtlang.coding.schema import SCALE_ROWS, Coding, Note, Scale, Schema
from irtlang.families import FAMILIES
from irtlang.grammar.diagnostics import Span, counted, listed, refusal, suggestion
from irtlang.graph.parameters import Parameter
from irtlang.model import facets
from irtlang.model.constraints.references import Finder, Pattern, pattern
from irtlang.model.discrete.anchors import check_model
from irtlang.spec.values import File, Free, Reference

_WIDEST = 50  # logits between two items


@dataclass(frozen=True, slots=True)
class Anchors:
    """What one `anchor` brings."""

    file: File
    values: list[tuple[Pattern, float]]
    unestimated: list[Pattern]  # what the earlier result lists as not estimable
    groups: tuple[str, ...]  # of its population
    scales: tuple[Scale, ...]
    earlier: Schema | None  # where the file lies in its result folder
    notes: list[Note]
    frees: tuple[Free, ...] = ()  # what its group-specific values imply for these data
    effects: tuple[tuple[Pattern, float], ...] = ()  # of raters and the like, which set an origin

    @property
    def name(self) -> str:
        """The result folder or the file, as messages call it."""
        path = self.file.path
        return path.parent.name or path.name if self.earlier and path.is_file() else path.name


def read_anchors(schema: Schema, file: File, by_default: bool) -> Anchors:
    """Reads and checks one `anchor`. Facets' effects count only under constraints `by_default`."""
    table, items = anchor_table(file), schema.item_names
    chosen = set(names.scope(file, items))
    shared = {"design", "step"}
    shared |= {text.folded(term.kind) for term in schema.terms if "column" not in term.sources}
    anchors, anchored, skipped = [], set[str](), list[tuple[Reference, float]]()
    rows = without_structure(rows_with_status(table, file.span), schema.kind)
    earlier = earlier_schema(file)
    check_model(schema, earlier, (value[0].group for value, _ in rows), file.span)
    for reference, value, origin in estimates_among(
        [row for row in rows if row[1] != "undetermined"]
    ):
        kind = kind_of(reference)
        if kind in OF_POPULATION:
            continue
        item = None
        if (written := item_of(reference)) is not None:
            item = next(iter(text.matches(written, items)), None)
            is_dropped = item is None and text.matches(written, schema.preparation.dropped)
            if is_dropped or (item not in chosen and file.items is not None):
                continue
            if item is None:
                raise refusal(
                    "unknown-name",
                    f"the spec has no item `{written}`{origin}",
                    file.span,
                    "`! items(...)` anchors only some items; "
                    + suggestion(written, items, "items"),
                )
            anchored.add(item)
        elif kind not in shared:
            _refuse_misnamed(schema, reference, origin)
            skipped.append((reference, value))
            continue
        _refuse_other_model(schema, reference, origin)
        anchors.append((_anchor(schema, reference, item, origin), value))
    kinds = {*OF_ONE_ITEM, *OF_STATES, *(text.folded(term.kind) for term in schema.terms)}
    unestimated = [
        _anchor(schema, reference, item, origin)
        for (reference, _, origin), status in rows
        if status in ("not estimable", "undetermined")
        if kind_of(reference) in kinds
        for item in chosen.intersection(text.matches(item_of(reference) or "", items))
    ]
    anew = {str(p.owner) for p in unestimated} - anchored
    if not anchors or (file.items is not None and chosen - anchored - anew):
        lacking = names.runs(chosen - anchored - anew or chosen, items)
        hint = "name each value as `parameters.csv` does, such as `item[q3]`"
        raise refusal(
            "anchor-mismatch", f"{table.name} has no parameters for {lacking}", file.span, hint
        )
    _check_families(schema, file, anchors, earlier)
    _check_logits(schema, anchors)
    if earlier:
        _check_meanings(schema, file, anchors, earlier)
    words = f"{counted(len(anchors), 'value')} anchored from {file.path.name}"
    words += f", for {names.runs(anchored, items)}" if anchored else ""
    is_located = any(p.kind == term.kind for term in schema.location_terms for p, _ in anchors)
    effects = _test_effects(schema, earlier, skipped) if by_default and is_located else ()
    unused = dict.fromkeys(
        f"`{kind}`"
        for kind in ("*".join(reference.kind) for reference, _ in skipped)
        if not text.matches(kind, [p.kind for p, _ in effects])
    )
    words += f"; not its {listed(unused)}, as that describes no item" if unused else ""
    words += f". Not estimable there, and so free here: {names.runs(anew, items)}" * bool(anew)
    notes = [Note("constraint", f"{words}."), *_slope_cautions(schema, anchored, anchors)]
    if schema.kind != "irt":  # there, no group has a mean, and no scale is reported
        return Anchors(file, anchors, unestimated, (), (), earlier, notes, effects=effects)
    all_values = [value for value, _ in rows]
    groups = dict.fromkeys(r.group for r, _, _ in all_values if r.group and r.kind == ("mean",))
    scales = earlier.scales if earlier else _listed_scales(all_values, file.span)
    return Anchors(
        file, anchors, unestimated, tuple(groups), scales, earlier, notes, effects=effects
    )


def _test_effects(
    schema: Schema, earlier: Schema | None, rows: Sequence[tuple[Reference, float]]
) -> tuple[tuple[Pattern, float], ...]:
    """The earlier main effects of the facets that belong to the test, in this model's signs.

    Item locations are those at an effect of 0, so they hold the scale only together with these.
    """
    before = {text.folded(term.kind): term for term in earlier.terms} if earlier else {}
    effects = []
    for term in schema.location_terms:
        if term.sources != {"column"} or term.factors[1:] or term.factors[0].numeric:
            continue
        old, role = before.get(text.folded(term.kind)), facets.role_of(schema, term)
        if earlier and old and role is None:  # one rater a person now, where they had several
            role = facets.role_of(earlier, old)
        effects += [
            (pattern(schema, reference), value * term.sign * (old or term).sign)
            for reference, value in rows
            if role == "test" and text.matches("*".join(reference.kind), [term.kind])
        ]
    return tuple(effects)


def with_effects(schema: Schema, anchors: Sequence[Anchors]) -> Schema:
    """The schema with the earlier effects of each facet's levels, averaged over the files."""
    earlier: dict[str, dict[str, list[float]]] = {}
    for named, value in (effect for file in anchors for effect in file.effects):
        level = text.code(named.levels[0] or "")
        earlier.setdefault(named.kind, {}).setdefault(level, []).append(value)
    updated = (
        replace(
            f, anchored={x: float(np.mean(values)) for x, values in earlier.get(f.name, {}).items()}
        )
        for f in schema.facets
    )
    return replace(schema, facets=tuple(updated)) if earlier else schema


def _refuse_misnamed(schema: Schema, reference: Reference, origin: str) -> None:
    """Refuses a row of an unknown kind that seems meant for an item. A facet's effect passes."""
    kind, items = "*".join(reference.kind), schema.item_names
    if "numeric(" in text.folded(kind) or text.matches(kind, [term.kind for term in schema.terms]):
        return
    # Numbers name raters as readily as items.
    named = [x for x in reference.levels if text.number(x) is None and text.matches(x, items)]
    if named or not reference.levels:
        example = [*named, *text.matches(kind, items), *items][0]
        raise refusal(
            "unknown-name",
            f"there is no kind of parameter `{kind}`{origin}",
            reference.span,
            f"name each value as `parameters.csv` does, such as `item[{example}]`",
        )


def _refuse_other_model(schema: Schema, reference: Reference, origin: str) -> None:
    factors = sorted(map(text.folded, reference.kind))
    terms = (sorted(text.folded(str(factor)) for factor in term.factors) for term in schema.terms)
    if {"item", "step"}.intersection(factors) and factors not in terms:
        raise refusal(
            "unknown-name",
            f"the model has no parameter `{'*'.join(reference.kind)}`{origin}",
            reference.span,
            "the anchors come from another model; write its terms in `model`, or calibrate them "
            "with this one",
        )


def _listed_scales(rows: Sequence[Value], span: Span) -> tuple[Scale, ...]:
    """The reporting scales that a copy of `parameters.csv` lists. It has no levels."""
    by_dimension: dict[str, dict[str, float]] = {}
    for reference, value, _ in (row for row in rows if row[0].kind[0] in SCALE_ROWS):
        by_dimension.setdefault("".join(reference.levels), {})[reference.kind[0]] = value
    lines = {
        name: [entries.get(kind, np.nan) for kind in SCALE_ROWS]
        for name, entries in by_dimension.items()
    }
    if not all(np.isfinite(line).all() and line[1] > 0 for line in lines.values()):
        message = "the anchors' reporting scale is incomplete"
        raise refusal(
            "incomplete", message, span, "give `scale_intercept`, and a `scale_slope` above 0"
        )
    return tuple(Scale(name, intercept, slope) for name, (intercept, slope) in lines.items())


def _anchor(schema: Schema, reference: Reference, item: str | None, origin: str) -> Pattern:
    """The pattern of an anchor. A slope named with its dimension suits a model with only one."""
    result = replace(pattern(schema, reference), origin=origin, owner=item)
    is_nominal = any(x.name == item and x.model.has_category_slopes for x in schema.items)
    if result.kind == "slope" and len(schema.dimensions) == 1 and not is_nominal:
        return replace(result, levels=result.levels[:1])
    return result


def _check_logits(schema: Schema, anchors: Sequence[tuple[Pattern, float]]) -> None:
    """Refuses locations too far apart for logits: points of a scale, or a code for no value."""
    rasch = {item.name: item for item in schema.items if not item.model.has_slopes}
    by_dimensions: dict[tuple[str, ...], list[tuple[float, Pattern]]] = {}
    for named, value in anchors:
        if named.kind == "item" and named.owner in rasch:
            by_dimensions.setdefault(rasch[named.owner].dimensions, []).append((value, named))
    for located in by_dimensions.values():
        located.sort(key=lambda pair: pair[0])
        (low, first), (high, last) = located[0], located[-1]
        coding = rasch[str(last.owner)].coding
        scores = [*coding.scores, *(x for each in coding.dimension_scores.values() for x in each)]
        if (high - low) * min(filter(None, map(abs, scores)), default=0) > _WIDEST:
            far = first if abs(low) > abs(high) else last
            raise refusal(
                "suspect-data",
                f"the anchors run from {low:g} for `{first.owner}` to {high:g} for `{last.owner}`, "
                f"too far for logits; see `{far.owner}`{far.origin}",
                far.span,
                "give them in logits, not in points of a reporting scale, and delete the rows "
                "that have no value",
            )


def _check_families(
    schema: Schema, file: File, anchors: Sequence[tuple[Pattern, float]], result: Schema | None
) -> None:
    """Refuses the steps of another kind of model, such as graded ones under partial credit."""
    earlier = {item.name: item.family for item in result.items} if result else {}
    step_kinds = {term.kind for term in schema.step_terms}
    stepped = {level for p, _ in anchors if p.kind in step_kinds for level in p.levels}
    for item in (item for item in schema.items if item.name in stepped):
        family = earlier.get(item.name, item.family)
        if not item.model.link.shares_steps(FAMILIES[family].link):
            raise refusal(
                "anchor-mismatch",
                f"`{item.name}` was calibrated as {family}, and its steps mean something else "
                f"under {item.family}",
                file.span,
                f"write `family {family} ! items({item.name});`",
            )


def _check_meanings(
    schema: Schema, file: File, anchors: Sequence[tuple[Pattern, float]], result: Schema
) -> None:
    """Refuses anchors whose sign, scores or merged categories have changed since calibration."""
    signs, kinds = {term.kind: term.sign for term in result.terms}, {p.kind for p, _ in anchors}
    for term in schema.terms:
        if term.kind in kinds and signs.get(term.kind, term.sign) != term.sign:
            sign = "-" if term.sign > 0 else "+"
            message = f"`{term.kind}` was calibrated with the other sign"
            raise refusal(
                "anchor-mismatch", message, file.span, f"write `{sign} {term.kind}` in `model`"
            )
    codings = {text.folded(item.name): item.coding for item in result.items}
    owners = {p.owner for p, _ in anchors}
    for item in (item for item in schema.items if item.name in owners):
        now, old_coding = item.coding, codings.get(text.folded(item.name), item.coding)
        if np.ptp([a - b for a, b in zip(now.scores, old_coding.scores)]) > 1e-9:
            old, new = (listed(f"{x:g}" for x in coding.scores) for coding in (old_coding, now))
            raise refusal(
                "anchor-mismatch",
                f"`{item.name}` was calibrated with the scores {old}, and has {new} here",
                file.span,
                "give it the same `score` statement as then",
            )
        (first, before), (start, after) = _merges(old_coding, now), _merges(now, old_coding)
        if first == start and before and after and before != after:
            raise refusal(
                "anchor-mismatch",
                f"`{item.name}` was calibrated with the codes {before} merged, and has {after} "
                "merged here",
                file.span,
                f"merge them as then, as with `collapse {before} ! items({item.name});`",
            )


def _merges(coding: Coding, other: Coding) -> tuple[str, str]:
    """The lowest code, and which of the codes of both share a category; none under a key."""
    codes = text.in_level_order(coding.categories.keys() - coding.wrong.keys())
    shared = [code for code in codes if code in other.categories]
    groups = [list(group) for _, group in itertools.groupby(shared, coding.categories.get)]
    order = [coding.categories[group[0]] for group in groups]
    merged = (f"({', '.join(group)})" for group in groups if group[1:] and order == sorted(order))
    return "".join(codes[:1]), " ".join(merged)


def _slope_cautions(
    schema: Schema, anchored: set[str], anchors: Sequence[tuple[Pattern, float]]
) -> list[Note]:
    with_slope = {
        text.folded(p.levels[0] or "") for p, _ in anchors if p.kind == "slope" and p.levels
    }
    slopeless = [
        item.name
        for item in schema.items
        if item.name in anchored
        and item.model.has_slopes
        and text.folded(item.name) not in with_slope
    ]
    words = (
        f"The anchors give no slope for {names.runs(slopeless, schema.item_names)}. A "
        "location is slope × difficulty, so it does not hold the difficulty unless the slope is "
        "fixed too."
    )
    return [Note("caution", words)] if slopeless else []


def anchored_values(
    schema: Schema, finder: Finder, anchors: Sequence[tuple[Pattern, float]]
) -> list[tuple[int, Pattern, float]]:
    """Each anchor with its parameter, or with that of every class if it names none.

    An anchored item must have the anchor's steps.
    """
    step_kinds = {term.kind for term in schema.step_terms}

    def parameters(anchor: Pattern) -> list[int]:
        matches = finder.find(anchor)
        if not matches and anchor.kind in step_kinds:
            raise refusal(
                "unknown-name",
                f"the data give no step `{anchor}`{anchor.origin}",
                anchor.span,
                "code the item as it was calibrated, and leave no category out of `codes`",
            )
        most = 1 if anchor.latent_class else max(1, schema.n_classes)
        if len(matches := matches or finder.require(anchor)) > most:
            example = finder.parameters[matches[0]].key
            raise refusal(
                "ambiguous",
                f"`{anchor}` could be several parameters{anchor.origin}",
                anchor.span,
                f"name it in full, as `{example}`",
            )
        return matches

    def is_idle(anchor: Pattern, value: float) -> bool:
        """Printed tables have a step of 0 for category 0, or as the only one of a 0/1 item."""
        is_void = (
            anchor.kind in step_kinds and value == 0 and not {"0", "1"}.isdisjoint(anchor.levels)
        )
        is_dropped = bool(schema.dropped.keys() & set(anchor.levels))
        return is_dropped or (is_void and not finder.find(anchor))

    used = [(p, value) for p, value in anchors if not is_idle(p, value)]
    matched = names.each(parameters, (p for p, _ in used))
    values = [(i, *anchor) for matches, anchor in zip(matched, used) for i in matches]
    _refuse_lacking_steps(schema, finder.parameters, values)
    return values


def _refuse_lacking_steps(
    schema: Schema, parameters: Sequence[Parameter], values: Sequence[tuple[int, Pattern, float]]
) -> None:
    """Refuses anchors that lack a step, unless it is the last and follows from a sum of 0."""
    value_of = {i: value for i, _, value in values}
    located = {
        (parameters[i].item, parameters[i].key.group): p
        for i, p, _ in values
        if parameters[i].role == "location"
    }
    classes = schema.classes
    places = {t.kind: t.place("step") for t in schema.step_terms if "column" not in t.sources}
    sets: dict[tuple[object, ...], list[int]] = {}
    for i, parameter in enumerate(parameters):
        key = parameter.key
        if (at := places.get(key.kind)) is not None and split_group(key.group, classes)[1] is None:
            others = key.levels[:at] + key.levels[at + 1 :]
            sets.setdefault((key.kind, key.group, *others), []).append(i)
    for steps in sets.values():
        anchored, lacking = (
            [value_of[i] for i in steps if i in value_of],
            [i for i in steps if i not in value_of],
        )
        is_closed = len(anchored) > 1 and abs(sum(anchored)) <= rounding_error(
            anchored, len(anchored)
        )
        item = parameters[steps[0]].item
        location = located.get((item, parameters[steps[0]].key.group))
        if lacking and (is_closed or (item and location and lacking != steps[-1:])):
            anchor = location or next(p for i, p, _ in values if i in steps)
            raise refusal(
                "anchor-mismatch",
                f"{f'`{item}` is' if item else 'the steps are'} anchored, but the anchors lack "
                f"the step `{parameters[lacking[0]].key}`",
                anchor.span,
                "code the item as it was calibrated, or add the step to the file; steps sum to 0",
            )
