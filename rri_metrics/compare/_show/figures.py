"""The figures of a report: a PDF for the paper, and pictures that fit a page of any width."""

import io
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from rri_metrics.compare._show.canvas import NAME_ROOM, Canvas, em, height_of
from rri_metrics.compare._show.draw import add_panels, draw_bars, draw_panels, statistic_name
from rri_metrics.compare._show.labels import as_label, ems, printable
from rri_metrics.compare._show.lines import Backdrop, draw_bands, styles_of

# In inches. The text of a figure this wide can still be read on a phone.
_WIDTH = 4.4
_LINES_HEIGHT = 2.85
_LARGE_PANEL, _SMALL_PANEL, _FEW_PANELS = (3.4, 2.2), (2.2, 1.55), 9
_STATISTIC_WIDTH = 2.1
_DASH_ARRAYS = {"-": "none", "--": "7 3", ":": "2 3", "-.": "9 3 2 3"}
_FONT = "DejaVu Sans"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "font.sans-serif": [_FONT],
    "pdf.fonttype": 42,  # Many venues refuse the default, Type 3.
    "svg.fonttype": "none",  # The browser has letters that our font lacks.
    "svg.hashsalt": "rri-metrics",  # The same data gives the same bytes.
}
# The style is global. Two threads would each restore the other's, and so leave ours in place.
_ONE_AT_A_TIME = threading.Lock()


class Picture(NamedTuple):
    """One image on the page, and its width."""

    svg: bytes
    inches: float
    title: str = ""  # The page writes it, as it does the legend, since there it can wrap.


class Drawing(NamedTuple):
    """A figure as one PDF file, and as the pictures that show it on the page."""

    pdf: bytes
    pictures: list[Picture]
    legend: list[tuple[str, str, str]]  # Name, colour and dashes.
    has_cut_band: bool = False
    has_widened_line: bool = False


@contextmanager
def style() -> Iterator[None]:
    """The same look whatever the caller's settings are."""
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # One for each letter in each figure. `undrawable` finds the labels instead.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def undrawable(labels: Iterable[object]) -> list[object]:
    """Those with a letter that the font of the PDF files lacks."""
    letters = get_font(findfont(_FONT)).get_charmap()
    return [label for label in labels if any(ord(x) not in letters for x in printable(label))]


def rows(draw: Callable[[Figure], Axes]) -> Drawing:
    """Of a plot with one labelled row under the other."""
    figure = _figure(_WIDTH)
    draw(figure).set_ylabel("")
    _lay_out(figure)
    return Drawing(_saved(figure, "pdf"), [_picture(figure)], [])


def lines(draw: Callable[[Figure], Axes], result: pd.DataFrame) -> Drawing:
    """Of a plot with a line for each policy of `result`."""
    figure = _figure(_WIDTH)
    ax = draw(figure)
    pdf = _saved(figure, "pdf")
    ax.legend_ = None  # The page writes its own.
    figure.set_size_inches(_WIDTH, _LINES_HEIGHT + height_of(ax.get_xlabel()) * em())
    return Drawing(pdf, [_picture(figure)], _legend(result), *_oddities(ax, result))


def curves_by_task(result: pd.DataFrame, backdrops: Mapping[Hashable | None, Backdrop]) -> Drawing:
    """One PDF of all panels, and a picture of each, so that they can flow."""
    tasks, pictures, oddities = result.groupby("task", sort=False), [], []
    for task, own in tasks:
        panel = _figure(*(_LARGE_PANEL if tasks.ngroups <= _FEW_PANELS else _SMALL_PANEL))
        draw_bands(panel.add_subplot(), own, "step", backdrops[task])
        _lay_out(panel)
        pictures.append(_picture(panel, printable(task)))
        oddities.append(_oddities(panel.axes[0], own))
    figure = _figure(_WIDTH)
    _lay_out(draw_panels(add_panels(figure, result), result, backdrops))
    any_cut, any_widened = map(any, zip(*oddities, strict=True))
    return Drawing(_saved(figure, "pdf"), pictures, _legend(result), any_cut, any_widened)


def aggregates(result: pd.DataFrame) -> Drawing:
    """A panel for each statistic, with a row for each policy."""
    statistics, names = result.groupby("statistic", sort=False), list(result["policy"].unique())
    margin = max(ems(as_label(name, NAME_ROOM)) for name in names) * em()
    figure = _figure(margin + _STATISTIC_WIDTH * statistics.ngroups)
    axes = figure.subplots(1, statistics.ngroups, sharey=True, squeeze=False)[0]
    pictures = []
    for ax, (statistic, own) in zip(axes, statistics, strict=True):
        panel = _figure(margin + _STATISTIC_WIDTH)
        xlabel = f"{statistic_name(str(statistic))} of {result.attrs['score']}"
        for canvas in Canvas(ax), Canvas(panel):  # Once for the PDF, and once for the page.
            draw_bars(canvas.rows(names, xlabel, row=1.8), own, names, styles_of(result))
        ax.set_xlabel(panel.axes[0].get_xlabel())
        figure.set_figheight(max(panel.get_figheight(), figure.get_figheight()))
        _lay_out(panel)
        pictures.append(_picture(panel))
    _lay_out(figure)
    return Drawing(_saved(figure, "pdf"), pictures, [])


def _figure(width: float, height: float = 0.5) -> Figure:
    # Not through pyplot, which would keep it open and might show it.
    return Figure(figsize=(width, height), layout="constrained")


def _lay_out(figure: Figure) -> None:
    """Once and for all. Left to `savefig`, it would take a whole extra drawing for each file."""
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
    figure.set_layout_engine(None)


def _oddities(ax: Axes, result: pd.DataFrame) -> tuple[bool, bool]:
    """What a caption should explain: whether a band is cut, and whether a line was widened."""
    low, high = ax.get_ylim()
    cut = bool(result["low"].min() < low or result["high"].max() > high)
    usual_width = matplotlib.rcParams["lines.linewidth"]
    return cut, any(line.get_linewidth() > usual_width for line in ax.lines)


def _legend(result: pd.DataFrame) -> list[tuple[str, str, str]]:
    shown = set(map(str, result["policy"].unique()))
    return [
        (printable(name), to_hex(look["color"]), _DASH_ARRAYS[look["linestyle"]])
        for name, look in styles_of(result).items()
        if name in shown
    ]


def _picture(figure: Figure, title: str = "") -> Picture:
    return Picture(_saved(figure, "svg"), figure.get_figwidth(), title)


def _saved(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    # Without a date, the same data gives the same bytes.
    undated = {"CreationDate" if kind == "pdf" else "Date": None}
    figure.savefig(buffer, format=kind, metadata=undated)
    return buffer.getvalue()
