"""The refusals and notes of binding, with their advice in ConQuest's syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from irtlang.conquest.script.values import Analysis
from irtlang.grammar.diagnostics import Diagnostic, Refusal
from irtlang.model.build import Bound

_ANCHOR = "`import anchor_parameters << file;`"
_VARIANCE = "anchor the variance with `import anchor_covariance << file;`"
_SHARED = "the term that they share"
_SPARSE = (
    "too few of their levels show the same categories; merge rare categories with `recode`, or "
    "take one of these terms out of `model`"
)
_UNANCHORED = (
    "under `constraints=none` no term sums to 0, and the anchors leave these open; anchor more, "
    "take a term out of `model`, or write `set constraints=items;`"
)
# The first pattern that is in a message or its hint gives the new hint.
_HINTS = (
    (_SHARED, f"add {_SHARED}, such as `step`, to `model`"),
    ("leave the default constraints", f"write `set constraints=cases;`, or give {_ANCHOR}"),
    (
        "out of the design",
        "drop a column of the design matrix, or write `set constraints=cases;`",
    ),
    ("links these sets", f"give the sets common items, or anchor some of each with {_ANCHOR}"),
    ("not identified", f"take one of these terms out of `model`, or give {_ANCHOR}"),
    ("unit of the scale", "write `set sconstraint=cases;`, or give `import anchor_tau << file;`"),
    ("can be rotated", "give each dimension items of its own in `score`"),
    ("it takes to identify", f"add items, or {_VARIANCE}"),
    ("degrees of freedom", "add items, or fit a model without free scores"),
    ("a variance needs", f"add cases, or {_VARIANCE}"),
    ("has no usable item", "take its list out of every `score` statement"),
    ("dimensions would have", "fit them in smaller sets"),
    ("no item can be estimated", "check `format`, `codes` and `key`; letter case counts"),
    ("categories, and the most", "leave its stray codes out of `codes`, or `delete` it"),
    ("a response that counts", "check `codes` and `caseweight`"),
    ("looks like a missing code", "leave those cases out with `dropcases`"),
    ("a perfect step", "`delete` an item that repeats another, or lower `set scoresmax`"),
    ("all lowest or all highest", "`delete` a level whose responses are all lowest or all highest"),
    ("without any error", f"`delete` items that repeat one another, or {_VARIANCE}"),
    ("describe no valid model", "imported variances must be positive, and correlations below 1"),
    ("shares `step` with items", "write `set skipwtzero=yes;`, or merge categories with `recode`"),
    ("breaks the rule", "correct the anchors, or write `set constraints=none;`"),
    ("nothing but zeros", "take out those columns, and correct the number of parameters"),
)
_OF_SPECS = re.compile(
    r"`(fix|free|equal|anchor|missing|population|family|dimension|property|constraint|items?|id|"
    r"recode|collapse|prior|irtlang)\b|\bspec\b|`!"
)


@contextmanager
def in_conquest_terms(analysis: Analysis) -> Iterator[None]:
    has_step = any([x.text for x in term.variables] == ["step"] for term in analysis.model.terms)
    is_anchored = any(each.what == "anchor_parameters" for each in analysis.imports)

    def translated(found: Diagnostic) -> Diagnostic:
        words = f"{found.message} {found.hint}"
        hint = next((hint for pattern, hint in _HINTS if pattern in words), found.hint)
        if _SHARED in words and has_step:
            hint = _SPARSE
        elif "leave the default constraints" in words and is_anchored:
            hint = _UNANCHORED
        elif hint == found.hint and _OF_SPECS.search(hint or ""):
            hint = "check `model`, `score` and the imports against the data"
        return replace(found, span=found.span or analysis.span, hint=hint)

    try:
        yield
    except Refusal as refused:
        raise Refusal(*map(translated, refused.diagnostics)) from None


def remarks(bound: Bound, has_own_items: bool) -> Iterator[str]:
    """The notes that give no advice. Items that are split by a facet only seem to be unlinked."""
    wanted = ["Persons who are not counted", "nobody is in category", "has the single level"]
    wanted += ["No person links"] * has_own_items
    return (note.text for note in bound.notes if any(words in note.text for words in wanted))
