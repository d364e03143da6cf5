"""Figures draw the numbers that they are given, keep labels as text, and fit their page."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from irtlang.analyses.classical.missing_figure import missing_by_position
from irtlang.analyses.curves import scale_figure
from irtlang.analyses.curves.item_figure import item_curves
from irtlang.analyses.dif.figure import dif_intervals
from irtlang.analyses.item_fit.q3_figure import q3_map
from irtlang.render import canvas
from tests.support import ROOT

AWKWARD = [r"$\frac$ 5$", "<script>&amp;", "_hidden", "読解"]
GRID = np.linspace(-3, 3, 7)


def curves(items, lines=("",)):
    rows = [(i, line, x, 1 / (1 + np.exp(-x))) for i in items for line in lines for x in GRID]
    return pd.DataFrame(rows, columns=["item", "line", "ability", "value"])


def wright(items):
    thresholds = pd.DataFrame({"item": items, "threshold": np.linspace(2, -2, len(items))})
    return scale_figure.wright_map(pd.DataFrame({"ability": GRID}), thresholds)


def dif(items):
    columns = {"reference": "a", "focal": "b", "se": 0.1, "p_adjusted": 0.01}
    gaps = np.linspace(-0.9, 0.3, len(items))
    return dif_intervals(pd.DataFrame({"item": items, "difference": gaps, **columns}))


def q3(items):
    pair = {"item": items[0], "other": items[2], "value": 0.4, "flagged": True}
    return q3_map(items, pd.DataFrame([pair]))


FIGURES = {
    "curves": lambda items: item_curves(curves(items[:4], items[:2])),
    "wright": wright,
    "dif": lambda items: dif(items[:60]),
    "missing": lambda items: missing_by_position(pd.DataFrame({items[2]: 0.1}, items)),
    "q3": q3,
    "information": lambda items: scale_figure.information_curves(curves(["test"], items[:4])),
}


@pytest.mark.parametrize("name", FIGURES)
def test_labels_stay_text_whatever_the_settings(name):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "#123456"}):
        before = {k: matplotlib.rcParams[k] for k in matplotlib.rcParams if k != "backend"}
        svg = canvas.render(FIGURES[name](AWKWARD))
        assert {k: matplotlib.rcParams[k] for k in before} == before
    assert set(AWKWARD) <= set(ElementTree.fromstring(svg).itertext())
    assert b"<script" not in svg and b"#123456" not in svg
    assert canvas.render(FIGURES[name](AWKWARD)) == svg
    FIGURES[name]([*AWKWARD[:3], "bell\a"]).savefig(io.BytesIO(), format="png")


@pytest.mark.parametrize("count", [31, 240])
@pytest.mark.parametrize("name", FIGURES)
def test_no_text_overlaps_or_leaves_the_figure(name, count):
    figure = FIGURES[name]([f"CM{k:03}Q01_READING_unit_of_the_main_study" for k in range(count)])
    FigureCanvasAgg(figure).draw()
    texts = [*figure.texts, *(t for legend in figure.legends for t in legend.findobj(Text))]
    for axes in figure.axes:
        texts += [axes.xaxis.label, axes.yaxis.label, *axes.texts]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            pairs = zip(axis.get_ticklocs(), axis.get_ticklabels())
            texts += [label for at, label in pairs if low <= at <= high]
    boxes = [t.get_window_extent().padded(-1) for t in texts if t.get_text()]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_sheet_drawn_over_another_keeps_nothing_of_it():
    earlier = item_curves(curves(list("abc"), ["x", "y"]), remarks={"a": "odd"})
    later = item_curves(curves(["d", "e"]), over=earlier)
    assert canvas.render(later) == canvas.render(item_curves(curves(["d", "e"])))
    numbers = [(t.get_text(), t.get_position()) for t in later.axes[1].texts]
    assert [(words, x) for words, (x, y) in numbers if y < 0] == [("−2", -2), ("0", 0), ("2", 2)]
    assert [(words, y) for words, (x, y) in numbers if x < -3] == [("0", 0), ("0.5", 0.5), ("1", 1)]


def test_long_names_are_cut_where_they_do_not_differ():
    names = [f"{'x' * 25}{k}{'y' * 25}" for k in range(3)]
    cut = canvas.labels(names)
    assert len(set(cut)) == 3 and max(map(len, cut)) == 30


def test_the_wright_map_sorts_the_items_and_weighs_the_persons():
    persons = pd.DataFrame({"ability": [-1.0, 1.0], "weight": [1.0, 3.0]})
    thresholds = pd.DataFrame({"item": ["hard", "easy", "far"], "threshold": [0.5, -0.5, 90.0]})
    left, right = scale_figure.wright_map(persons, thresholds, span=(-2, 2)).axes
    assert [label.get_text() for label in right.get_xticklabels()] == ["easy", "hard", "far"]
    assert right.lines[0].get_xydata().tolist() == [[1, 0.5], [0, -0.5]]
    assert right.lines[-1].get_xydata().tolist() == [[2, 2]]
    shares = left.patches[0].get_data().values
    assert shares[shares > 0].tolist() == [0.25, 0.75]


def test_dif_points_to_the_group_that_finds_an_item_harder():
    figure = dif(["easier for b", "alike"])
    marked = next(line for line in figure.axes[0].lines if line.get_marker() == "D")
    assert marked.get_xydata().tolist() == [[-0.9, 0]]
    assert {"← a", "b →"} <= {text.get_text() for text in figure.texts}
    interval = figure.axes[0].collections[-1].get_segments()[0]
    assert interval[:, 0] == pytest.approx([-0.9 - 0.196, -0.9 + 0.196])


def test_matplotlib_loads_late_and_pyplot_never():
    program = (
        "import sys, irtlang;"
        "fit = irtlang.fit('specs/essays/raters.irt', 'specs/essays/data.csv', backend='numpy');"
        "assert '<table' in fit._repr_html_() and 'matplotlib' not in sys.modules;"
        "assert '<svg' in fit.plot_wright_map()._repr_svg_();"
        "sys.exit('matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
