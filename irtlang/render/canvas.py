"""What all figures share: the style, a layout in inches, users' labels, and writing to a file.

Sizes are worked out from the labels, because matplotlib's layout engines draw a figure twice.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from irtlang.grammar.diagnostics import printable

Format = Literal["svg", "pdf", "png"]
_Box = tuple[float, float, float, float]

WIDTH = 7.0  # inches: the text width of a page
SMALL = 7.0  # points
ABILITY = "Ability (logits)"
INK, GREY, PALE = "#1a1a1a", "#767676", "#e4e4e4"
# Okabe and Ito's colours. Each has its own dashes and marker as well, for printing in grey.
BLUE, RED = "#0072b2", "#d55e00"
_COLOURS = (BLUE, RED, "#009e73", "#a8508a", "#b87f00", "#3d9bd1", "#555555")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 2.5)))
_MARKERS = "os^Dv<>P"
_OTHER_SCRIPTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Nirmala UI")
_STYLE = {
    "font.size": 8,
    "text.parse_math": False,
    "text.color": INK,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.7,
    **{f"{axis}tick.labelsize": SMALL for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
    "svg.fonttype": "none",
    "svg.hashsalt": "irtlang",
    "pdf.fonttype": 42,
}
_UNDATED: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}


class Picture(Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

    def _repr_svg_(self) -> str:
        return render(self).decode()

    def box(self, left: float, top: float, width: float, height: float) -> _Box:
        """Converts a rectangle in inches from the top left corner to figure coordinates."""
        across, down = self.get_size_inches()
        return left / across, 1 - (top + height) / down, width / across, height / down

    def panel(self, left: float, top: float, width: float, height: float) -> Axes:
        return self.add_axes(self.box(left, top, width, height))

    def blank(self, size: tuple[float, float], count: int) -> list[Axes]:
        """Clears the figure to `count` empty panels without ticks, reusing those that it has."""
        self.set_size_inches(size)
        artists = [x for axes in self.axes for x in (*axes.lines, *axes.collections, *axes.texts)]
        for artist in (*artists, *self.texts, *self.legends, *self.axes[count:]):
            artist.remove()
        for _ in range(count - len(self.axes)):
            self.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
        return self.axes

    def write(self, left: float, top: float, words: str, **style: Any) -> None:
        """Puts text at a place in inches from the top left corner, centred by default."""
        across, down = self.get_size_inches()
        self.text(left / across, 1 - top / down, words, {"ha": "center", "va": "center"} | style)

    def colour_bar(
        self,
        place: tuple[float, float, float],
        colours: Colormap,
        span: tuple[float, float],
        label: str,
        most_ticks: int = 6,
    ) -> None:
        """Draws the scale of a heat map. `place` is its left, top and height."""
        left, top, height = place
        bar, ticks = self.panel(left, top, 0.12, height), round_numbers(*span, most_ticks)
        pixels = colours(np.linspace(0, 1, 255)[::-1, None])
        bar.imshow(pixels, aspect="auto", interpolation="none", extent=(0, 1, *span))
        bar.yaxis.set(ticks_position="right", label_position="right")
        bar.set_yticks(ticks, numerals(ticks))
        bar.set(xticks=[], ylabel=label, frame_on=False)

    def key(self, handles: Sequence[Any], names: Sequence[str]) -> None:
        """A legend along the top, as tall as `key_height` says."""
        if names:
            self.legend(handles, names, loc="upper center", ncols=_key_columns(names))


@contextmanager
def styled() -> Iterator[None]:
    """Applies irtlang's style in place of the user's settings. Also a decorator."""
    with matplotlib.rc_context(_settings()), warnings.catch_warnings():
        # In SVG the text stays text, and the viewer's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


@styled()
def render(figure: Figure, kind: Format = "svg") -> bytes:
    """The figure as the content of a file, the same from run to run."""
    figure.savefig(file := io.BytesIO(), format=kind, dpi=300, metadata=_UNDATED.get(kind))
    return file.getvalue()


def series(k: int, **changes: Any) -> dict[str, Any]:
    """The colour, dashes and marker of the `k`th of several lines."""
    return {
        "color": _COLOURS[k % len(_COLOURS)],
        "linestyle": _DASHES[k % len(_DASHES)],
        "marker": _MARKERS[k % len(_MARKERS)],
        **changes,
    }


def lines_of(frame: pd.DataFrame) -> pd.Series[str]:
    """The name of each row's line, which is empty where there is only one."""
    return frame["line"].fillna("").astype(str) if "line" in frame else pd.Series("", frame.index)


def labels(names: Iterable[object], most: int = 30) -> list[str]:
    """Users' names, with long ones cut to about `most` characters but still distinct."""
    full = [printable(str(name)) for name in names]
    for head in sorted(range(most), key=lambda head: abs(head - most // 2)):
        cut = [n if len(n) <= most else f"{n[:head]}…{n[len(n) - most + head + 1 :]}" for n in full]
        if len(set(cut)) == len(set(full)):
            return cut
    return labels(full, most + 10)


def fitted(names: Iterable[object], inches: float) -> list[str]:
    """`labels` that are cut, as far as they can be, to fit into this width in bold."""
    full = list(names)
    cuts = (labels(full, most) for most in range(60, 7, -2))
    return next((cut for cut in cuts if extent(cut, 8, "bold") <= inches), labels(full, 8))


def extent(names: Iterable[str], size: float = SMALL, weight: str = "normal") -> float:
    """The width of the widest name, in inches."""
    font = font_manager.FontProperties(size=size, weight=weight)
    longest = sorted(names, key=len)[-8:]
    widths = (text_to_path.get_text_width_height_descent(n, font, False)[0] for n in longest)
    return max(widths, default=0.0) / 72


def key_height(names: Sequence[str]) -> float:
    """The inches that `Picture.key` takes for these names."""
    return 0.12 + 0.16 * -(-len(names) // _key_columns(names)) if names else 0.0


def round_numbers(low: float, high: float, most: int = 6) -> NDArray[np.float64]:
    """Up to about `most` round values within the range, for ticks."""
    ticks = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
    return ticks[(ticks >= low - 1e-9) & (ticks <= high + 1e-9)]


def numerals(values: ArrayLike) -> list[str]:
    """Tick labels, with a true minus sign."""
    return [f"{round(v, 9) + 0.0:g}".replace("-", "\N{MINUS SIGN}") for v in np.ravel(values)]


def _key_columns(names: Sequence[str]) -> int:
    return max(1, min(len(names), int(WIDTH / (extent(names, 7.5) + 0.6))))


@cache
def _settings() -> dict[Any, Any]:
    installed = set(font_manager.get_font_names())
    fonts = ["sans-serif", *(name for name in _OTHER_SCRIPTS if name in installed)]
    defaults = {
        name: matplotlib.rcParamsDefault[name]
        for name in matplotlib.rcParamsDefault
        if not name.startswith(("backend", "interactive", "_"))
    }
    faces = {"font.family": fonts, "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"]}
    return {**defaults, **_STYLE, **faces}
