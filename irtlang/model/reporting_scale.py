"""`scale`: what each dimension's reporting scale is, or how the fit is to set it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from irtlang import text
from irtlang.coding import names
from irtlang.coding.schema import Groups, Note, Scale, Schema
from irtlang.grammar.diagnostics import Span, counted, listed, refusal, suggestion
from irtlang.graph.model import ModelGraph
from irtlang.model import facets
from irtlang.model.anchors.reading import Anchors
from irtlang.model.common_scales import tied_dimensions
from irtlang.spec import values
from irtlang.spec.values import Spec, Word


@dataclass(frozen=True, slots=True)
class ScalePlan:
    """A dimension's scale. With `groups`, the fit sets the line that gives them its `standard`."""

    scale: Scale
    groups: tuple[int, ...] = ()
    span: Span | None = None
    follows: str | None = None  # the dimension whose line it takes, since items tie the two


def plan_scales(
    spec: Spec, schema: Schema, anchors: Sequence[Anchors], graph: ModelGraph
) -> tuple[tuple[ScalePlan, ...], list[Note]]:
    """The plan of each dimension that has a reporting scale, with notes on where it comes from."""
    for statement, testlet in itertools.product(spec.scales, schema.dimensions):
        if testlet.nested and _is_for(statement, testlet.name):
            message = f"`{testlet.name}` is a testlet, whose mean is 0 in every group"
            raise refusal(
                "invalid-value",
                message,
                statement.span,
                "give a scale to the dimensions that are reported",
            )
    if not (spec.scales or any(file.scales for file in anchors)):
        return (), []
    planned: dict[str, tuple[ScalePlan, str, str]] = {}
    for tied in tied_dimensions(spec, schema, graph, anchors):
        planned |= _plan_tied(tied, spec, schema, anchors)
    plans, notes = [], list[Note]()
    for name in (x.name for x in schema.dimensions if x.name in planned):
        plan, how, warning = planned[name]
        subject = "The scale" if len(schema.dimensions) == 1 else f"The scale of {name}"
        plans.append(plan)
        if plan.groups and (roles := listed(facets.unstated(schema))):
            warning = f"is not set, since no `facet` statement gives the role of {roles}"
        else:
            notes += [Note("model", f"{subject} {how}. {' '.join(_about_levels(plan.scale))}")]
        notes += [Note("caution", f"{subject} {warning}.")] * bool(warning)
    return tuple(plans), notes


def require_roles(schema: Schema, plans: Sequence[ScalePlan]) -> None:
    """Refuses to set a scale while a facet's role is unstated, since mean and SD depend on it."""
    for name, plan in itertools.product(facets.unstated(schema), plans):
        if plan.groups:
            raise facets.unstated_role(name, "the reporting scale depends", plan.span)


def _plan_tied(
    tied: Sequence[str], spec: Spec, schema: Schema, anchors: Sequence[Anchors]
) -> dict[str, tuple[ScalePlan, str, str]]:
    """Plans tied dimensions: they take the line of one of them, unless each is given its own."""
    general = [statement for statement in spec.scales if statement.dimension is None]
    specific = {name: [s for s in spec.scales if _is_for(s, name)] for name in tied}
    renewed = any(statement.anew for statement in general)
    settled = [
        name
        for name in tied
        if any(s.sd or s.slope for s in specific[name])
        or (not renewed and any(_inherited(name, schema, anchors)))
    ]
    anchored = [
        name for name in tied if any(_anchored_items(name, schema, file) for file in anchors)
    ]
    is_given = any(statement.slope for statement in general)
    leaders = settled or (anchored[:1] if is_given else []) or tied[:1]
    planned = {}
    for name in leaders:
        if outcome := _plan(name, stated := [*general, *specific[name]], schema, anchors):
            plan, how, warning = outcome
            planned[name] = replace(plan, scale=_with_levels(plan.scale, stated)), how, warning
    if not planned:
        for name in tied:  # which refuses levels without a line
            _plan(name, specific[name], schema, anchors)
        return {}
    leader, (line, _, _) = next(iter(planned.items()))
    for name in (name for name in tied if name != leader):
        if name not in planned:
            scale = _with_levels(replace(line.scale, dimension=name), specific[name])
            how = f"is that of {leader}, since items tie the two"
            planned[name] = replace(line, scale=scale, follows=leader), how, ""
        elif not _is_same(line.scale, (outcome := planned[name])[0].scale):
            warning = (
                f"is not that of {leader}, although items tie the two, so their points show no "
                "change. One `scale ! mean=500, sd=100, anew;` for all gives them one line"
            )
            planned[name] = outcome[0], outcome[1], warning
    return planned


def _is_for(statement: values.Scale, dimension: str) -> bool:
    return bool(statement.dimension and text.matches(statement.dimension.text, [dimension]))


def _plan(
    name: str, stated: Sequence[values.Scale], schema: Schema, anchors: Sequence[Anchors]
) -> tuple[ScalePlan, str, str] | None:
    """One dimension's plan, how it comes about, and a warning if it cannot show trends."""
    setting = next((s for s in reversed(stated) if s.sd or s.slope), None)
    inherited = dict(_inherited(name, schema, anchors))
    earlier, source = next(iter(inherited.items()), (None, ""))
    if setting and setting.slope:
        scale = Scale(name, setting.intercept or 0.0, setting.slope)
        differs = earlier is not None and not _is_same(scale, earlier)
        warning = f"is not that of {source}, so the points of the two cannot be compared" * differs
        if anchors and not any(_anchored_items(name, schema, file) for file in anchors):
            warning = "rests on no anchor, so its points are not those of the earlier result"
        scale = earlier if earlier and not differs else scale
        return ScalePlan(scale), f"is given: {formula(scale)}", warning
    if earlier and not (setting and setting.anew):
        if rivals := [other for s, other in inherited.items() if not _is_same(s, earlier)]:
            raise refusal(
                "contradiction",
                f"the anchors of {source} and of {rivals[0]} have different reporting scales",
                anchors[-1].file.span,
                "say which holds, as in `scale ! intercept=500, slope=100;`",
            )
        if setting and earlier.standard not in ((), (setting.mean, setting.sd)):
            raise refusal(
                "contradiction",
                f"the anchors of {source} bring a scale that was set to mean "
                f"{earlier.standard[0]:g} and SD {earlier.standard[1]:g}",
                setting.span,
                "leave `mean` and `sd` out to stay on it, or add `anew` to start another",
            )
        return (
            ScalePlan(earlier),
            f"is that of {source}, and is not set again: {formula(earlier)}",
            "",
        )
    if setting is None:
        if stated:
            message = f"nothing says what the scale of `{name}` is, and no anchor brings one"
            raise refusal("incomplete", message, stated[-1].span, "add `mean=500, sd=100`")
        return None
    groups = _reference_groups(setting.reference, schema.groups)
    chosen = listed(schema.groups.names[g] for g in groups)
    who = f"{chosen} together, each counting equally," if groups[1:] else chosen
    standard = setting.mean or 0.0, setting.sd or 0.0
    how = f"gives {who if schema.groups.columns else 'the population'} mean {standard[0]:g} and SD "
    warning = (
        "is set on these data although the fit is anchored, so its points show no change since the "
        "earlier result. To keep an earlier scale, anchor to a fit that has one, or give its "
        "`intercept` and `slope`"
    ) * bool(anchors)
    scale = Scale(name, math.nan, math.nan, standard=standard)
    return ScalePlan(scale, groups, setting.span), f"{how}{standard[1]:g}", warning


def _inherited(
    name: str, schema: Schema, anchors: Sequence[Anchors]
) -> Iterator[tuple[Scale, str]]:
    """The scales of the dimensions that this one's anchor items measured, and their files."""
    for file in anchors:
        anchored = _anchored_items(name, schema, file)
        if not anchored and any(p.owner for p, _ in file.values):
            continue
        items = file.earlier.items if file.earlier else ()
        measured = {
            d for item in items if text.folded(item.name) in anchored for d in item.dimensions
        }
        scales = [scale for scale in file.scales if scale.dimension in measured or not measured]
        named = [scale for scale in scales if text.matches(scale.dimension, [name])]
        yield from ((replace(scale, dimension=name), f"`{file.name}`") for scale in named or scales)


def _anchored_items(name: str, schema: Schema, anchors: Anchors) -> set[str]:
    """The dimension's items that these anchors hold, with folded names."""
    members = {item.name for item in schema.items if name in item.dimensions}
    return {text.folded(p.owner) for p, _ in anchors.values if p.owner in members}


def _is_same(a: Scale, b: Scale) -> bool:
    """Whether two lines agree to the digits that the output prints."""
    return max(abs(a.intercept - b.intercept), abs(a.slope - b.slope)) < 1e-4 * a.slope


def formula(scale: Scale) -> str:
    return f"points = {scale.intercept:.7g} + {scale.slope:.7g} × logits"


def _reference_groups(words: Sequence[Word], groups: Groups) -> tuple[int, ...]:
    """The cells that are named, and those with one of the named levels of each column named."""
    labels = [str(name) for name in groups.names]
    cells, levels = set[int](), dict[int, set[str]]()
    for word in words:
        code = text.cell_code(word.text)
        places = [k for k, c in enumerate(groups.columns) if code in map(text.cell_code, c.levels)]
        if len(places) > 1:
            columns = listed(f"`{groups.columns[k].name}`" for k in places)
            hint = f"name the groups in full, as `{labels[0]}`"
            raise refusal(
                "ambiguous", f"`{word.text}` is a level of both {columns}", word.span, hint
            )
        if places:
            levels.setdefault(places[0], set()).add(code)
        elif "*" in code:
            cells.add(labels.index(names.level(word.text, labels, "group", word.span)))
        else:
            hint = suggestion(word.text, [x for c in groups.columns for x in c.levels], "levels")
            raise refusal("unknown-name", f"there is no group `{word.text}`", word.span, hint)
    if levels or not words:
        cells |= {
            g
            for g, cell in enumerate(groups.cells)
            if all(text.cell_code(cell[k]) in chosen for k, chosen in levels.items())
        }
    if not cells:
        hint = suggestion(words[0].text, labels, "groups")
        raise refusal("unknown-name", "no group has these levels together", words[0].span, hint)
    return tuple(sorted(cells))


def _with_levels(scale: Scale, stated: Sequence[values.Scale]) -> Scale:
    for statement in stated:
        if statement.cuts:
            levels = [word.text for word in statement.levels] or range(len(statement.cuts) + 1)
            scale = replace(scale, cuts=statement.cuts, levels=tuple(map(str, levels)))
        scale = replace(scale, probability=statement.probability or scale.probability)
    return scale


def _about_levels(scale: Scale) -> Iterator[str]:
    if scale.cuts:
        cuts = listed((f"{cut:g}" for cut in scale.cuts), 12)
        yield f"Its {counted(len(scale.levels), 'level')} are cut at {cuts}."
    yield f"Items are located at a response probability of {scale.probability:g}."
