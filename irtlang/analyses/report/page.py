"""The report as one HTML file, which needs neither a network nor scripts."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from irtlang.analyses.report.blocks import Listing
from irtlang.grammar.diagnostics import printable
from irtlang.render import html

_MOST_ROWS = 1000

# How the page heads and rounds the columns that the CSV files name in full.
_HEADINGS = {
    "n": "N",
    "n_persons": "N",
    "n_parameters": "Parameters",
    "n_missing": "Missing",
    "n_in_small_levels": "In too small levels",
    "name": "Parameter",
    "se": "SE",
    "sd": "SD",
    "sem": "SEM",
    "aic": "AIC",
    "bic": "BIC",
    "chi2": "χ²",
    "df": "df",
    "wald_df": "df",
    "wald_p": "p",
    "p": "p",
    "d": "d",
    "eap": "EAP reliability",
    "wle": "WLE reliability",
    "infit": "WMNSQ",
    "infit_t": "t",
    "outfit": "UMNSQ",
    "outfit_t": "t",
    "item_total": "Item-total r",
    "item_rest": "Item-rest r",
    "item_ability": "r with ability",
    "item_ability_expected": "Expected r",
    "point_biserial_ability": "r with ability",
    "point_biserial_ability_expected": "Expected r",
    "upper_lower": "Upper-lower",
    "max_score": "Max",
    "mean_abs_q3": "Mean |Q3|",
    "share_valid": "Share",
    "point_biserial": "r with total",
    "point_biserial_rest": "r with rest",
    "sd_ability": "SD ability",
    "sd_per_person": "SD per person",
    "persons_with_any": "Share of persons with any",
    "share_over": "Share over 1.5",
    "share_erratic": "Share with t > 2",
    "share_predictable": "Share with t < −2",
    "total_sd": "Total SD",
    "person_sd": "Person SD",
    "share_below": "Share below all",
    "share_above": "Share above all",
    "p_adjusted": "p against 0",
    "p_negligible_adjusted": "p against negligible",
    "purified_se": "SE",
    "purified_p_adjusted": "Its p against 0",
    "purified_ets": "Its ETS",
    "mh_delta": "MH delta",
    "mh_smd": "SMD",
    "ets": "ETS",
    "other": "With",
    "q3_adjusted": "Adjusted Q3",
    "q3_posterior": "Posterior Q3",
    "flag": "Note",
    "adjusted_bic": "Adjusted BIC",
    "n_modal": "Most likely in it",
    "n_items": "Items",
    "n_skills": "Skills",
    "n_levels": "Levels",
}
_ONE = "deviance aic bic adjusted_bic chi2 wald infit_t outfit_t score max_score"
_TWO = (
    "infit outfit item_total item_rest upper_lower free_slope mean_abs_q3 point_biserial "
    "point_biserial_rest mean_ability sd_ability mean sd total_mean total_sd sem mean_per_person "
    "sd_per_person person_mean person_sd threshold_mean lowest highest mh_delta mh_smd d d_se "
    "item_ability item_ability_expected point_biserial_ability point_biserial_ability_expected"
)
_DECIMALS = dict.fromkeys(_ONE.split(), 1) | dict.fromkeys(_TWO.split(), 2)


def page(pictures: Mapping[str, bytes], **content: Any) -> str:
    """Renders the page. `pictures` are SVG; as images they can run nothing and share no ids."""
    folder = resources.files(__package__)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["with_code"] = _with_code
    environment.filters["kind"] = lambda block: type(block).__name__
    encoded = {name: base64.b64encode(svg).decode() for name, svg in pictures.items()}
    return environment.get_template("page.html").render(content, pictures=encoded, table=_table)


def _with_code(words: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(words)))))


def _table(listing: Listing) -> tuple[Markup, str]:
    """The table, and what was cut from one too long for a page: never a flagged row first."""
    frame, cut = listing.frame.drop(columns=list(listing.hidden), errors="ignore"), ""
    if len(frame) > _MOST_ROWS:
        level = sum(listing.marks.values(), pd.Series(0, frame.index))
        shown = level[level > 0] if level.any() else level
        shown = shown.sort_values(ascending=False, kind="stable").head(_MOST_ROWS // 4)
        which = "the most flagged" if level.any() else "the first"
        cut = f"Of {len(frame):,} rows, {which} {len(shown):,} are shown; the file has all."
        frame = frame[frame.index.isin(shown.index)]
    headings = {str(column): _heading(str(column)) for column in frame}
    marks = {column: levels[frame.index] for column, levels in listing.marks.items()}
    return Markup(html.table(frame, headings, marks, _DECIMALS)), cut


def _heading(column: str) -> str:
    if column in _HEADINGS or ": " in column:  # the latter is a user's variable with two levels
        return _HEADINGS.get(column, column)
    return "SE" if column.endswith("_se") else column[:1].upper() + column[1:].replace("_", " ")
