"""Rewords the advice of the model's refusals and notes in ConQuest's syntax."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from irtlang.conquest.script.values import Analysis
from irtlang.grammar.diagnostics import Cause, Code, Diagnostic, Refusal
from irtlang.model.build import Bound

_ANCHOR = "`import anchor_parameters << file;`"
_VARIANCE = "anchor the variance with `import anchor_covariance << file;`"
_TOO_FEW_ANCHORS = (
    "under `constraints=none` no term sums to 0, and the anchors leave these open; anchor more, "
    "take a term out of `model`, or write `set constraints=items;`"
)
_GENERAL = "check `model`, `score` and the imports against the data"
# The hint of a diagnostic's cause, or else that of its code.
_HINTS: dict[Cause | Code, str] = {
    "collinear": "take one of these out of `regression`; the constant is always there",
    "impossible-values": "imported variances must be positive, and correlations below 1",
    "broken-sum": "correct the anchors, or write `set constraints=none;`",
    "no-finite-estimate": "`delete` a level whose responses are all lowest or all highest",
    "endless-slope": "`delete` an item that repeats another, or lower `set scoresmax`",
    "endless-variance": f"`delete` items that repeat one another, or {_VARIANCE}",
    "no-responses": "check `codes` and `caseweight`",
    "no-usable-item": "check `format`, `codes` and `key`; letter case counts",
    "empty-dimension": "take its list out of every `score` statement",
    "not-identified": f"take one of these terms out of `model`, or give {_ANCHOR}",
    "design-column": "drop a column of the design matrix, or write `set constraints=cases;`",
    "empty-column": "take out those columns, and correct the number of parameters",
    "no-common-steps": "add the term that they share, such as `step`, to `model`",
    "no-constraint": f"write `set constraints=cases;`, or give {_ANCHOR}",
    "no-unit": "write `set sconstraint=cases;`, or give `import anchor_tau << file;`",
    "rotation": "give each dimension items of its own in `score`",
    "sparse-steps": "too few of their levels show the same categories; merge rare categories "
    "with `recode`, or take one of these terms out of `model`",
    "too-few-items": f"add items, or {_VARIANCE}",
    "too-many-slopes": "add items, or fit a model without free scores",
    "not-linked": f"give the sets common items, or anchor some of each with {_ANCHOR}",
    "small-sample": f"add cases, or {_VARIANCE}",
    "suspected-missing-code": "leave those cases out with `dropcases`",
    "too-large": "fit a smaller model; a continuous variable belongs in `regression`",
    "too-many-categories": "leave its stray codes out of `codes`, or `delete` it",
    "too-many-dimensions": "fit them in smaller sets",
    "unequal-categories": "write `set skipwtzero=yes;`, or merge categories with `recode`",
}


@contextmanager
def in_conquest_terms(analysis: Analysis) -> Iterator[None]:
    """Gives a refusal from the block a hint for a command file, in place of that for a spec."""
    hints = _HINTS
    if any(each.what == "anchor_parameters" for each in analysis.imports):
        hints = hints | {"no-constraint": _TOO_FEW_ANCHORS}

    def reworded(diagnostic: Diagnostic) -> Diagnostic:
        hint = hints.get(diagnostic.cause or diagnostic.code, _GENERAL)
        return replace(diagnostic, span=diagnostic.span or analysis.span, hint=hint)

    try:
        yield
    except Refusal as refused:
        raise Refusal(*map(reworded, refused.diagnostics)) from None


def remarks(bound: Bound, has_own_items: bool) -> Iterator[str]:
    """The notes that give no advice. Items that are split by a facet only seem to be unlinked."""
    wanted = ["uncounted-category", "empty-category", "single-level"] + ["unlinked"] * has_own_items
    return (note.text for note in bound.notes if note.code in wanted)
