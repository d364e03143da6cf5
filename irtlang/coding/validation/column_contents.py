"""Columns that are not what the spec takes them for: ids, measurements and dates."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from irtlang import text
from irtlang.data.table import Levels
from irtlang.grammar.diagnostics import Span, refusal

FEW_LEVELS = 20  # so many are taken as they come
_MOST_FRACTIONS = 40  # thinly filled levels, as codes such as `5.1` or ages in half years give
_DATE_OR_AMOUNT = re.compile(
    r"(\d{4}([-./])\d\d?\2\d\d?|\d\d?([-./])(\d\d?|[^\W\d]{3})\3(\d\d){1,2})([ T].*)?"
    r"|(\d+ days? )?\d+:\d\d(:[\d.]+)?"
    r"|[-+]?[$€£]? ?\d[\d,' ]*(\.\d{3})*([.,]\d+)? ?(%|[$€£]|[kcm]?[gm]|h|min|s|y|yrs|years)?"
)
_IF_NAMES = "; if the values are names, start each with a letter"


def refuse_as_levels(name: str, labelled: Levels, span: Span | None) -> None:
    """Refuses an id or a measurement as a factor. `labelled` has an entry for each person."""
    labels, sizes = labelled.labels, np.bincount(labelled.index + 1)[1:]
    if (count := np.count_nonzero(sizes)) <= FEW_LEVELS:
        return
    examples = [labels[k] for k in np.flatnonzero(sizes)[:1000]]
    values = [text.number(label) for label in examples]
    fractions = sum(not value.is_integer() for value in values if value is not None)
    is_thin = count > _MOST_FRACTIONS and np.median(sizes[sizes > 0]) < 10
    if None not in values and 2 * fractions > len(values) and is_thin:
        raise refusal(
            "suspect-data",
            f"`{name}` has {count:,} different values, such as {examples[0]}, and looks continuous",
            span,
            f"use it as a number, as in `regression {name};`, or cut it into a few groups"
            f"{_IF_NAMES}",
        )
    # Measurements tie by chance, a few at a time. Schools and raters may have one person each.
    may_measure = np.count_nonzero(sizes >= 10) < 5 and (
        None not in values or all(map(_DATE_OR_AMOUNT.fullmatch, examples))
    )
    if (alone := np.count_nonzero(sizes == 1)) > (0.25 if may_measure else 0.9) * sizes.sum():
        raise refusal(
            "suspect-data",
            f"`{name}` has {count:,} different values, {alone:,} of them for a single person, "
            f"and looks like an id{' or a measurement' if may_measure else ''}",
            span,
            "name a column whose levels the persons share; a number belongs in `regression`"
            f"{_IF_NAMES if alone <= 0.9 * sizes.sum() else ''}",
        )


def refuse_as_text(name: str, labels: Sequence[str], span: Span | None) -> None:
    """Refuses a covariate of dates or amounts, which would get a coefficient for each one."""
    if len(labels) > FEW_LEVELS // 2 and all(map(_DATE_OR_AMOUNT.fullmatch, labels[:1000])):
        raise refusal(
            "suspect-data",
            f"`{name}` holds {len(labels):,} dates, times or amounts as text, such as "
            f"`{labels[0]}`",
            span,
            "make it a plain number, such as an age or a count of days; if each value is a "
            f"level, write `factor({name})`",
        )
