"""`Link`: the tables of `link`, saved and read back. docs/linking.md describes every column."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from irtlang.analyses.linking.text import link_text
from irtlang.coding.schema import Scale
from irtlang.coding.schema_json import validated
from irtlang.files import recover
from irtlang.grammar.diagnostics import Refusal, refusal
from irtlang.render import outputs
from irtlang.render.tables import FORMAT, Tabular
from irtlang.results.reporting_scale import scaled_columns

_SCORE = r"((?:eap|wle|map|ml|pv\d+)(?:_total|(_se))?)"


# What is needed to apply a link, and so what `load_link` validates.
class _Marks(TypedDict):
    base: dict[str, float]
    new: dict[str, float]


class _Line(TypedDict):
    dimension: str | None
    new_dimension: str | None
    suffix: str | None
    slope: float | None
    shift: float | None
    slope_variance: float | None
    shift_variance: float | None
    covariance: float | None
    df: float | None
    sd: float | None


class _SavedLink(TypedDict):
    marks: _Marks
    scales: dict[str, Scale]
    lines: list[_Line]


@dataclass(frozen=True, eq=False, repr=False)
class Link(Tabular):
    """Printing it gives the text of `irtlang link`."""

    FOLDER = outputs.LINK
    method: str
    marks: dict[str, dict[str, float]]  # by which the `base` and the `new` fit are recognised
    scales: dict[str, dict[str, Any]]  # the base fit's reporting scale, by dimension
    constants: pd.DataFrame  # a row for each dimension and method
    items: pd.DataFrame  # the common items, on the base scale
    lines: pd.DataFrame  # for each dimension: the chosen line and its covariance

    def scale(self, dimension: str | None) -> Scale | None:
        """The base fit's reporting scale, for a `dimension` of the tables."""
        saved = self.scales.get(dimension or "")
        return Scale(**saved) if saved else None

    def apply(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Puts the new fit's `persons`, or scores from it, on the base scale.

        Scores on a dimension that has no link are left out.
        """
        linked: dict[str, Any] = {}
        for line in self.lines.to_dict("records"):
            suffix, scale = line["suffix"], self.scale(line["dimension"])
            logits = {
                match[1]: line["slope"] * scores[name].to_numpy() + line["shift"] * (not match[2])
                for name in scores.columns
                if (match := re.fullmatch(_SCORE + re.escape(suffix), name))
            }
            columns = {**logits, **(scaled_columns(scale, logits) if scale else {})}
            linked |= {name + suffix: values for name, values in columns.items()}
        if not linked:
            hint = "give the persons of the link's new fit, or the result of `score` from it"
            raise refusal(
                "fit-mismatch", "the table has no scores that this link is for", hint=hint
            )
        others = [name for name in scores.columns if not re.match(f"{_SCORE}(_|$)", name)]
        last = [name for name in others if name == "note"]
        result = scores[others].assign(**linked)
        return result[[*(name for name in result.columns if name not in last), *last]]

    def __str__(self) -> str:
        return link_text(self.summary)


def load_link(folder: Link | str | os.PathLike[str]) -> Link:
    """Reads the link that `Link.save` wrote to a folder."""
    if isinstance(folder, Link):
        return folder
    path = Path(folder).expanduser()
    file = path / "link.json" if path.is_dir() else path
    recover(file.parent)
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] != FORMAT:
            hint = f"install irtlang {saved['irtlang']} or later"
            raise refusal(
                "unreadable-file", f"{folder} has a later format than this release reads", hint=hint
            )
        validated(saved, _SavedLink, file)
        parts: dict[str, Any] = {
            f.name: pd.DataFrame(saved[f.name]) if f.type == "pd.DataFrame" else saved[f.name]
            for f in fields(Link)
        }
    except Refusal:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        hint = "give a folder that `irtlang link BASE NEW --out FOLDER` wrote"
        raise refusal(
            "unreadable-file", f"{folder} holds no readable link.json of irtlang's", hint=hint
        ) from None
    return Link(**parts)
