"""`itanal`: classical item and test analysis, which needs no fit."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from irtlang import text
from irtlang.analyses.classical.discrimination import Discrimination, discrimination
from irtlang.analyses.classical.result import ItemAnalysis, stacked
from irtlang.analyses.classical.scales import Line, raw_responses, scales
from irtlang.analyses.classical.statistics import TIE, Analysis, Responses, analyse
from irtlang.analyses.inputs import DataSource, SpecSource, named_columns, read_spec
from irtlang.coding import names
from irtlang.coding.persons.sample_design import design_of
from irtlang.coding.reading import CodedTable, read_responses, split
from irtlang.coding.responses.codes import unanswered
from irtlang.coding.responses.not_reached import NOT_GIVEN
from irtlang.coding.schema import Note
from irtlang.coding.validation.redundant_items import dependent_items
from irtlang.data.reading import read_table
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Floats, Ints, ratio
from irtlang.graph.design import SampleDesign
from irtlang.results.flagging import CLEARLY
from irtlang.results.item_table import reversal
from irtlang.spec.values import span_of

WHOLE_TEST = "all"
_BANDS = {0.68: 1.0, 0.95: 1.96}  # confidence → standard errors on either side
Row = dict[str, Any]


def itanal(
    spec: SpecSource,
    data: DataSource,
    *,
    by: str | None = None,
    cut: float | None = None,
    abilities: ArrayLike | None = None,
    facets: bool = False,
) -> ItemAnalysis:
    """Statistics of each item and raw code, and of the total score, for each level of `by`.

    `cut` is the least total that passes. `abilities` has a value for each person, in the order of
    `Fit.persons`, or a column for each dimension; without it, a person's total stands in. With
    `facets`, an item is analysed apart at each level of the model's facets.
    """
    return item_analysis_of(spec, data, by, cut, abilities, facets)


def item_analysis_of(
    spec: SpecSource,
    data: DataSource,
    by: str | None = None,
    cut: float | None = None,
    abilities: ArrayLike | None = None,
    facets: bool = False,
    screens_complete: bool = False,
) -> ItemAnalysis:
    """As `itanal`. With `screens_complete`, complete data get correlations with ability too."""
    parsed = read_spec(spec)
    read = read_responses(parsed, read_table(data, named_columns(parsed)), for_model=False)
    groups, dimensions = split(read, by), scales(read.dimensions)
    ability, keyed = _abilities(read, abilities), _keyed(read)
    design = design_of(read.spec, read.rows, read.persons, read.weights)
    members = {
        label: chosen
        for g, label in enumerate(groups.labels)
        if len(chosen := np.flatnonzero((groups.index == g) & (read.weights > 0)))
    }
    parts: dict[str, dict[str, dict[str, pd.DataFrame]]] = {label: {} for label in members}
    wanted: list[str | None] = [*dimensions, *[None] * (len(dimensions) > 1)]
    for dimension in wanted:
        lines, everyone = raw_responses(read, dimension, facets)
        scale_cut = _checked_cut(cut, lines) if dimension == wanted[-1] else None
        if dimension == wanted[-1]:
            notes = [*read.notes, *_dependence_notes(read, lines, everyone)]
        is_split = len(members) > 1 and not everyone.is_complete
        overall = discrimination(everyone, design) if is_split and dimension else None
        for label, chosen in members.items():
            responses, theta = _of_persons(everyone, chosen), ability.get(dimension)
            analysis = analyse(responses, None if theta is None else theta[chosen])
            sampled = design and design.take(chosen)
            is_screened = screens_complete or not responses.is_complete
            screened = discrimination(responses, sampled) if is_screened else None
            analysis = _under_design(analysis, responses, sampled, screened)
            tables = _test_tables(lines, responses, analysis, scale_cut)
            tables["summary"]["targeted"] = bool(screened and screened.targeted)
            if dimension:
                tables |= _item_tables(lines, responses, analysis, screened, overall, keyed)
            whole = WHOLE_TEST if WHOLE_TEST not in dimensions else "all dimensions"
            parts[label][dimension or whole] = tables
    by_group = {label: stacked(by_scale, "dimension") for label, by_scale in parts.items()}
    return ItemAnalysis(
        **stacked(by_group, "group" if by is not None else None),
        notes=tuple(note.text for note in notes if note.topic != "caution"),
        cautions=tuple(note.text for note in notes if note.topic == "caution"),
        title=parsed.title,
        by=by,
        has_abilities=abilities is not None,
        spec_text=parsed.text,
    )


def _dependence_notes(
    read: CodedTable, lines: Sequence[Line], everyone: Responses
) -> Iterator[Note]:
    """Notes on items that follow from others. Subtasks are left out: they sum to their item."""

    def value(line: Line, code: str) -> float | None:
        category = None if line.part_of else line.coding.categories.get(code)
        return None if category is None else text.number(line.coding.labels[category])

    codes = np.array([[value(line, code) for code in line.codes] for line in lines], float)
    items, where = [line.name for line in lines], span_of(next(iter(read.spec.items), None))
    return dependent_items(items, everyone.chosen, codes, everyone.line, where)


def _abilities(read: CodedTable, abilities: ArrayLike | None) -> dict[str | None, Floats]:
    if abilities is None:
        return {}
    shape = len(read.persons), len(read.dimensions)
    try:
        values: Floats = pd.DataFrame(np.asarray(abilities)).to_numpy(float, na_value=np.nan)
        values = np.broadcast_to(values, shape) if len(values) == shape[0] else values
    except (ValueError, TypeError):
        values = np.empty(0)
    if values.shape != shape:
        raise refusal(
            "invalid-value",
            f"`abilities` needs a number for each of the {shape[0]:,} persons",
            hint="pass one column of `fit.persons`, or one for each dimension",
        )
    return {dimension.name: column for dimension, column in zip(read.dimensions, values.T)}


def _keyed(read: CodedTable) -> set[str]:
    """The items and subtasks whose codes are answers to choose from, and not scores."""
    sources = list(read.preparation.sources or read.codings)
    keyed = {name for key in read.spec.keys for name in names.scope(key, sources)}
    for name, coding in (read.codings | read.preparation.codings).items():
        answers = coding.categories.keys() - unanswered(coding)
        if set(coding.categories.values()) == {0, 1} and not any(map(_is_number, answers)):
            keyed.add(name)
    return keyed


def _is_number(code: str) -> bool:
    return text.number(code) is not None


def _checked_cut(cut: float | None, lines: Sequence[Line]) -> float | None:
    ranges = {line.name: line.scores for line in lines if line.scores and not line.part_of}
    count = max(1, len(lines) // len({line.name for line in lines}))
    low, high = (count * sum(end([0, *scores]) for scores in ranges.values()) for end in (min, max))
    if cut is not None and not low <= cut <= high:
        message = (
            f"the cut score {cut:g} lies outside the totals, which run from {low:g} to {high:g}"
        )
        raise refusal(
            "invalid-value", message, hint="give it as a total score, not as a percentage"
        )
    return cut


def _of_persons(everyone: Responses, chosen: Ints) -> Responses:
    if len(chosen) == len(everyone.weights):
        return everyone
    return replace(everyone, chosen=everyone.chosen[chosen], weights=everyone.weights[chosen])


def _under_design(
    analysis: Analysis,
    responses: Responses,
    design: SampleDesign | None,
    screened: Discrimination | None,
) -> Analysis:
    """Drops alpha if the design is targeted, and takes the mean's error from a sample design."""
    lines, test = dict(analysis.lines), dict(analysis.test)
    if screened and screened.targeted:
        test |= {"alpha": np.nan, "sem": np.nan}
        lines["alpha_without"] = np.full(len(responses.item), np.nan)
    if design and (weights := responses.weights * ~np.isnan(analysis.totals)).any():
        terms = weights * np.nan_to_num(analysis.totals - test["mean"]) / weights.sum()
        test["se_mean"] = math.sqrt(design.variances(terms[:, None])[0])
    return replace(analysis, lines=lines, test=test)


def _test_tables(
    lines: Sequence[Line], responses: Responses, analysis: Analysis, cut: float | None
) -> dict[str, pd.DataFrame]:
    is_item = np.array([not line.part_of for line in lines])
    asked = [[x.coding.missing.get(code) != NOT_GIVEN for code in x.codes] for x in lines]
    counts = analysis.codes["count"] * asked * is_item[:, None]
    test = dict(analysis.test)
    summary = {
        "n_persons": int(test.pop("n_persons")),
        "n_items": int((is_item & ~np.isnan(analysis.lines["mean"])).sum()),
        "mean_responses": test.pop("mean_responses"),
        "missing_share": float(ratio(counts[~responses.valid].sum(), counts.sum())),
        **test,
    }
    scored = ~np.isnan(analysis.totals)
    totals, index = np.unique(analysis.totals[scored].round(9) + 0.0, return_inverse=True)
    persons, mass = (
        np.bincount(index, values[scored]) for values in (responses.head_counts, responses.weights)
    )
    shares = ratio(mass.astype(float), mass.sum())
    scores = {"score": totals, "count": persons.round().astype(int), "share": shares}
    bands = list(_bands(totals, shares, cut, test["sem"])) if cut is not None else []
    columns = ["cut", "passing", "confidence", "low", "high", "below", "within", "above"]
    return {
        "summary": pd.DataFrame([summary]),
        "scores": pd.DataFrame(scores).assign(cumulative=shares.cumsum()),
        "bands": pd.DataFrame(bands, columns=columns, dtype=float),
    }


def _bands(totals: Floats, shares: Floats, cut: float, sem: float) -> Iterator[list[float]]:
    passing = shares[totals >= cut - TIE].sum()
    for confidence, errors in _BANDS.items():
        low, high = cut - errors * sem, cut + errors * sem
        sides = totals < low, (low <= totals) & (totals <= high), totals > high
        parts = [np.nan if math.isnan(sem) else shares[side].sum() for side in sides]
        yield [cut, passing, confidence, low, high, *parts]


def _item_tables(
    lines: Sequence[Line],
    responses: Responses,
    analysis: Analysis,
    screened: Discrimination | None,
    overall: Discrimination | None,
    keyed: Collection[str],
) -> dict[str, pd.DataFrame]:
    """The tables of items and of codes, with the flags on keys.

    Totals can judge a key only where everyone has the same items, and else ability does. `overall`
    is of all the groups together, where these are one group's responses.
    """
    of_lines, of_codes = dict(analysis.lines), dict(analysis.codes)
    screened = screened or Discrimination.undefined(responses)
    for columns, name, correlations, sign in (
        (of_lines, "item_ability", screened.lines, -1),
        (of_codes, "point_biserial_ability", screened.codes, 1),
    ):
        columns |= {name: correlations.observed, f"{name}_expected": correlations.expected}
        columns["unexpected"] = 1.0 * correlations.departs(sign)
    if responses.is_complete:
        item_r, code_r = of_lines["item_rest"], of_codes["point_biserial_rest"]
        margin = CLEARLY * np.sqrt(ratio(responses.design_effect, of_lines["n"]))
        is_reversed = item_r < -margin
    else:
        item_r = screened.lines.observed
        code_r = np.where(screened.codes.departs(1), screened.codes.observed, np.nan)
        margin, is_reversed = CLEARLY / np.sqrt(screened.lines.n_effective), screened.reversed
    if overall and overall.targeted and not screened.targeted:
        # The groups are the forms. Those of a multistage test were chosen by a total, which
        # sets the items in that total against each other.
        confirmed = overall.lines.departs(-1)
        is_reversed, code_r = is_reversed & confirmed, np.where(confirmed[:, None], code_r, np.nan)
    rival_r = np.where(code_r > (margin + np.fmax(item_r, 0))[:, None], code_r, np.nan)

    items, codes = [], []
    for k, line in enumerate(lines):
        is_keyed = line.name in keyed and bool(line.scores)
        code_rows = list(_code_rows(line, {x: v[k] for x, v in of_codes.items()}, is_keyed))
        if code_rows or not line.levels:
            statistics = {name: float(values[k]) for name, values in of_lines.items()}
            by_code = {code: r for code, r in zip(line.codes, rival_r[k]) if not np.isnan(r)}
            wrong = [
                row["code"] for row in code_rows if row["distractor"] and row["code"] in by_code
            ]
            suggested = max(wrong, key=by_code.__getitem__, default=None)
            items.append(
                (line, _item_row(line, statistics, is_keyed, suggested, bool(is_reversed[k])))
            )
            codes += [(line, row) for row in code_rows]
    return {"items": _frame(items), "codes": _frame(codes)}


def _frame(rows: Sequence[tuple[Line, Row]]) -> pd.DataFrame:
    def record(line: Line, row: Row) -> Row:
        taken = {*row, "item", "part_of", "group", "dimension"}
        levels = {f"{x} (facet)" if x in taken else x: level for x, level in line.levels.items()}
        return {"item": line.name, **levels, "part_of": line.part_of, **row}

    frame = pd.DataFrame([record(*pair) for pair in rows])
    words = ("part_of", "key", "suggested_key", "flag", "missing")
    return frame.astype({name: "str" for name in words if name in frame})


def _code_rows(line: Line, statistics: dict[str, Floats], is_keyed: bool) -> Iterator[Row]:
    reasons = unanswered(line.coding)
    for k in np.flatnonzero(statistics["count"] > 0):
        code = line.codes[k]
        is_wrong = code not in reasons and line.coding.categories[code] == 0
        yield {
            "code": code,
            "score": line.score(code),
            "missing": reasons.get(code),
            "distractor": is_keyed and is_wrong,
            **{name: float(values[k]) for name, values in statistics.items()},
            "count": int(statistics["count"][k]),
            "unexpected": bool(statistics["unexpected"][k]),
        }


def _item_row(
    line: Line,
    statistics: dict[str, float],
    is_keyed: bool,
    suggested: str | None,
    is_reversed: bool,
) -> Row:
    low, high = (min(line.scores), max(line.scores)) if line.scores else (np.nan, np.nan)
    keys = [code for code, category in line.coding.categories.items() if category and is_keyed]
    flags = {
        "no responses": not statistics["n"],
        f"check the key: abler persons choose {suggested}": suggested is not None,
        reversal(statistics["item_rest"]): is_reversed,
        "everyone has the same score": statistics["sd"] < 1e-6,
    }
    return {
        "key": "/".join(keys) or None,
        "n": int(statistics["n"]),
        "mean": statistics["mean"],
        "sd": statistics["sd"],
        "max_score": high,
        "p": float(ratio(statistics["mean"] - low, high - low)),
        "item_total": statistics["item_total"],
        "item_rest": statistics["item_rest"],
        "upper_lower": float(ratio(statistics["upper"] - statistics["lower"], high - low)),
        "alpha_without": statistics["alpha_without"],
        "item_ability": statistics["item_ability"],
        "item_ability_expected": statistics["item_ability_expected"],
        "unexpected": bool(statistics["unexpected"]),
        "suggested_key": suggested,
        "flag": next((words for words, holds in flags.items() if holds), None),
    }
