"""One chart of the report, drawn by Matplotlib as SVG. Matplotlib is imported only when the first chart is made."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from speaker_platform.corpora.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, GREY = "#1c2330", "#6b7484"
# Okabe and Ito's colours, which most colour-blind readers tell apart, and three of Paul Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288")
# In points, of which one is a pixel on a phone.
_WIDTH, _HEIGHT, _RIGHT, _TOP, _BOTTOM = 360, 240, 10, 6, 38
LONGEST_ROW_LABEL = 35
# More dots than this are stored as one picture, which keeps the page small without leaving any out.
_MOST_VECTOR_DOTS = 150
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    # Users' labels may hold dollar signs.
    "text.parse_math": False,
    "font.size": 10.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9ecf1",
    **{f"axes.spines.{side}": False for side in ("top", "right")},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), "#5b6576"),
}

Mark = Literal["dot", "ring", "line", "star"]


@dataclass(frozen=True)
class Key:
    """One entry of a legend."""

    label: str
    mark: Mark
    colour: str = GREY


class Chart:
    """A pair of axes to draw on, inside `with drawing():`. The page sets the title, legend and notes as text."""

    def __init__(self, title: str, x_label: str, y_label: str = "", *, height: int = _HEIGHT, left: int = 56) -> None:
        from matplotlib.figure import Figure

        self.title, self.description = title, f"{y_label or title} by {x_label}"
        self.keys: list[Key] = []
        self.notes: list[str] = []
        self._figure = Figure(figsize=(_WIDTH / 72, height / 72))
        # Fixed margins, since working them out would draw everything twice.
        box = (left / _WIDTH, _BOTTOM / height, 1 - (left + _RIGHT) / _WIDTH, 1 - (_BOTTOM + _TOP) / height)
        self.axes: Axes = self._figure.add_axes(box, xlabel=shortened(x_label, 56), ylabel=shortened(y_label, 40))
        self.axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        self.axes.yaxis.set_label_coords((13 - left) / (_WIDTH - left - _RIGHT), 0.5)

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, *, hollow: bool = False, alpha: float = 0.55) -> None:
        fill = "none" if hollow else colour
        self.axes.plot(x, y, "o", color=colour, markerfacecolor=fill, markersize=4, markeredgewidth=0.8, alpha=alpha)

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, **style: Any) -> None:
        self.axes.plot(x, y, color=colour, linewidth=1.8, zorder=3, **style)

    def name_x_ticks(self, names: Sequence[str]) -> None:
        """For categories, which lie at 0, 1 and so on."""
        room = max(48 // len(names), 3)
        self.axes.set_xticks(range(len(names)), [shortened(name, room) for name in names])
        self.axes.set_xlim(-0.5, len(names) - 0.5)

    def row_label(self, y: float, text: str, **style: Any) -> None:
        """At the chart's left edge, for a chart whose wide left margin names its rows."""
        coordinates = ("figure points", "data")
        self.axes.annotate(
            shortened(text, LONGEST_ROW_LABEL), (0, y), xycoords=coordinates, va="center", size=10, color=INK, **style
        )

    def use_log_x(self) -> None:
        from matplotlib.ticker import LogLocator, NullLocator

        self.axes.set_xscale("log")
        low, high = self.axes.dataLim.intervalx
        if high < 20 * low:
            digits = [1, 2, 5]
        elif high < 300 * low:
            digits = [1, 3]
        else:
            digits = [1]
        self.axes.xaxis.set_major_locator(LogLocator(subs=digits, numticks=7))
        self.axes.xaxis.set_minor_locator(NullLocator())
        self.axes.xaxis.set_major_formatter("{x:g}")

    def svg(self) -> str:
        """Matplotlib escapes the text in it."""
        dotted = [line for line in self.axes.lines if line.get_linestyle() == "None" and line.get_alpha()]
        if sum(np.size(line.get_xdata()) for line in dotted) > _MOST_VECTOR_DOTS:
            for line in dotted:
                line.set_rasterized(True)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        text = io.StringIO()
        self._figure.savefig(text, format="svg", dpi=144, metadata=no_metadata)
        return text.getvalue()[text.getvalue().index("<svg") :]


@contextmanager
def drawing() -> Iterator[None]:
    """The report's style, whatever the user's own Matplotlib settings are."""
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, so Matplotlib's font need not have every script.
        warnings.filterwarnings("ignore", message=".*(missing from font|does not support)")
        yield


def shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"
