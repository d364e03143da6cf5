"""The limits of the flags, and the formats of the figures. It loads neither JAX nor pandas."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from irtlang import text
from irtlang.grammar.diagnostics import refusal

Limits: TypeAlias = Mapping[str, tuple[float, ...]]
GivenLimits: TypeAlias = Mapping[str, float | Sequence[float | str]]

# Each check's limits, from the mildest on. All but `of_expected` and `reliability` are those of
# NEPS's technical reports.
DEFAULTS: Limits = {
    "infit": (1.15, 1.20),
    "infit_t": (6.0, 8.0),
    "item_rest": (0.30, 0.20),
    "of_expected": (0.6,),
    "distractor": (0.00, 0.05),
    "dif": (0.4, 0.6, 1.0),
    "q3": (0.20,),
    "reliability": (0.50, 0.30),
    "correlation": (0.95,),
}
# These are flagged under their limits, and the others over them.
FROM_BELOW = ("item_rest", "of_expected", "reliability", "correlation")
_CORRELATIONS = ("item_rest", "distractor", "q3", "reliability", "correlation")
_MOST_LEVELS = 3
FORMATS: tuple[Literal["svg", "pdf", "png"], ...] = ("svg", "pdf", "png")


def with_defaults(stated: GivenLimits | None) -> Limits:
    """Checks the limits, and adds the defaults.

    An `item_rest` that is stated without `of_expected` is a rule for every item as it stands.
    """
    limits: dict[str, tuple[float, ...]] = {}
    for word, values in (stated or {}).items():
        name = text.find(word.replace("-", "_"), list(DEFAULTS), "limit")
        several = isinstance(values, Iterable) and not isinstance(values, str)
        numbers = [text.number(str(value)) for value in (values if several else [values])]  # type: ignore[union-attr]
        least = -1 if name in _CORRELATIONS and name != "q3" else 0
        most = 1 if name in _CORRELATIONS else math.inf
        valid = {x for x in numbers if x is not None and least < x <= most}
        if not valid.issuperset(numbers) or not 0 < len(valid) <= _MOST_LEVELS:
            upper = " and at most 1" if most == 1 else ""
            raise refusal(
                "invalid-value",
                f"the limit `{name}` needs one to three numbers over {least}{upper}",
                hint=f"the default is `{name}={spelled(DEFAULTS[name])}`",
            )
        limits[name] = tuple(sorted(valid, reverse=name in FROM_BELOW))
    is_absolute = "item_rest" in limits and "of_expected" not in limits
    names = (name for name in DEFAULTS if not (is_absolute and name == "of_expected"))
    return {name: limits.get(name, DEFAULTS[name]) for name in names}


def checked_formats(requested: str | Sequence[str]) -> list[Literal["svg", "pdf", "png"]]:
    """The formats of the figures. The page itself needs SVG."""
    words = [requested] if isinstance(requested, str) else requested
    chosen = {"svg", *(text.find(word, FORMATS, "format") for word in words)}
    return [kind for kind in FORMATS if kind in chosen]


def spelled(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)
