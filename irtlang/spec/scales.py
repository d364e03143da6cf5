"""`scale`: the reporting scale."""

from __future__ import annotations

from itertools import pairwise

from irtlang.grammar.diagnostics import counted, refusal
from irtlang.grammar.syntax import Statement
from irtlang.spec import lists
from irtlang.spec.lists import Context
from irtlang.spec.options import Options
from irtlang.spec.values import Scale

_PAIRS = (("mean", "sd"), ("intercept", "slope"))
_USAGE = "write `scale ! mean=500, sd=100;`, or `scale ! intercept=500, slope=100;` for a known one"


def scale(statement: Statement[tuple[()]], options: Options, _: Context) -> Scale:
    spans = statement.option_spans
    if not spans.keys() - {"dimension"}:
        raise refusal(
            "incomplete", "`scale` does not say what the scale is", statement.span, _USAGE
        )
    for pair in _PAIRS:
        for present, lacking in (pair, pair[::-1]):
            if present in spans and lacking not in spans:
                raise refusal(
                    "incomplete", f"`{present}` needs `{lacking}` beside it", statement.span, _USAGE
                )
    if "mean" in spans and "slope" in spans:
        message = "a scale is set by `mean` and `sd`, or by `intercept` and `slope`, not by both"
        raise refusal("contradiction", message, spans["slope"], "keep one pair")
    for name in ("reference", "anew"):
        if name in spans and "mean" not in spans:
            hint = "add them, or leave this option out"
            raise refusal("incomplete", f"`{name}` needs `mean` and `sd`", spans[name], hint)
    cuts, levels = options.get("cuts", ()), options.get("levels", ())
    for low, high in pairwise(cuts):
        if low >= high:
            message = f"the cut points must rise, but {high:g} follows {low:g}"
            raise refusal(
                "invalid-value", message, spans["cuts"], "list each once, from the lowest"
            )
    if levels and (len(levels) != len(cuts) + 1 or not cuts) and (cuts or "cuts" not in spans):
        raise refusal(
            "wrong-length",
            f"this names {counted(len(levels), 'level')} for {counted(len(cuts), 'cut point')}",
            spans["levels"],
            'name the level below the first cut too: `cuts(400, 500), levels("below 1", 1, 2)`',
        )
    lists.named_once(levels, "the level `{}` is named twice")
    return Scale(span=statement.span, **options)
