"""Refuses anchors that mean something else in this model of classes or skills."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from irtlang import text
from irtlang.coding.class_names import ANY_CLASS, split_group
from irtlang.coding.schema import MODEL_NAMES, Schema
from irtlang.grammar.diagnostics import Span, counted, listed, refusal
from irtlang.graph.parameters import Parameter
from irtlang.model.constraints.references import Pattern


def check_model(
    schema: Schema, earlier: Schema | None, groups: Iterable[str | None], span: Span
) -> None:
    """Refuses another kind of model, and more classes. A mixture may take an ability model's."""
    if earlier and earlier.kind not in (schema.kind, {"mixture": "irt"}.get(schema.kind)):
        then, now = (MODEL_NAMES.get(s.kind, "an item response model") for s in (earlier, schema))
        message = f"the anchors come from {then}, and this is {now}"
        raise refusal("anchor-mismatch", message, span, "write the model as it was calibrated")
    named = {split_group(group, ANY_CLASS)[0] for group in groups} if schema.n_classes else set()
    if extra := text.in_natural_order(filter(None, named.difference(schema.classes))):
        raise refusal(
            "anchor-mismatch",
            f"the anchors have `{extra[-1]}`, and the spec has only "
            f"{counted(schema.n_classes, 'class', 'classes')}",
            span,
            f"write `classes {extra[-1].removeprefix('class')};`",
        )


def check_skills(schema: Schema, earlier: Schema, anchors: Sequence[Pattern], span: Span) -> None:
    """Refuses an anchored item whose family or row of the Q-matrix has changed."""
    calibrated = {text.folded(item.name): item for item in earlier.items}
    anchored = {anchor.owner for anchor in anchors}
    by_position = {anchor.owner for anchor in anchors if anchor.kind == "prob"}
    for item in (item for item in schema.items if item.name in anchored):
        before = calibrated.get(text.folded(item.name), item)
        then, now = (list(map(text.folded, each.skills)) for each in (before, item))
        if before.family != item.family:
            message = f"`{item.name}` was calibrated as {before.family}, and is {item.family} here"
            hint = f"write `family {before.family} ! items({item.name});`"
            raise refusal("anchor-mismatch", message, span, hint)
        if {*then} != {*now} or (item.name in by_position and then != now):
            raise refusal(
                "anchor-mismatch",
                f"`{item.name}` was calibrated with the attributes {listed(before.skills)}, and "
                f"has {listed(item.skills)} here",
                span,
                "give it those attributes in that order, or leave it out with `! items(...)`",
            )


def check_categories(parameters: Sequence[Parameter], anchors: Sequence[Pattern]) -> None:
    """Refuses a category that an anchored item of latent classes has no probability for."""
    spans = {anchor.owner: anchor.span for anchor in anchors}
    categories = {(p.owner, text.code(level or "")) for p in anchors for level in p.levels[1:]}
    with_categories = {item for item, _ in categories}
    for parameter in (p for p in parameters if p.item in with_categories):
        if (parameter.item, text.code(parameter.key.levels[1])) not in categories:
            raise refusal(
                "anchor-mismatch",
                f"`{parameter.item}` is anchored, but the anchors lack `{parameter.key}`",
                spans[parameter.item],
                "code the item as it was calibrated, or leave it out with `! items(...)`",
            )
