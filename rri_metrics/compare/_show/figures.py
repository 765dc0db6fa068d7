"""The figures of a report: a PDF for the paper, and pictures that fit a page of any width."""

import base64
import io
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import matplotlib.style
import pandas as pd
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from rri_metrics.compare._show import plots
from rri_metrics.compare._show.tables import printable

# In inches. The text of a figure this wide can still be read on a phone.
_WIDTH = 4.8
_FEW_PANELS = 9
_DASH_ARRAYS = {"-": "none", "--": "7 3", ":": "2 3", "-.": "9 3 2 3"}
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "pdf.fonttype": 42,  # Many venues refuse the default, Type 3.
    "svg.fonttype": "none",  # The browser has letters that our font lacks.
    "svg.hashsalt": "rri-metrics",  # The same data gives the same bytes.
}


class Picture(NamedTuple):
    source: str
    description: str
    inches: float


class Drawing(NamedTuple):
    pdf: bytes
    pictures: list[Picture]
    # The page draws the legend, since there it can wrap: name, colour and dashes.
    legend: list[tuple[str, str, str]]


def style() -> AbstractContextManager[None]:
    """The same look whatever the caller's settings are."""
    return matplotlib.style.context(["default", _STYLE])


def rows(plot: Callable[[Any], object], labels: Iterable[object], description: str) -> Drawing:
    """Of a plot with one labelled row under the other."""
    names = list(labels)
    figure = _figure(3.2 + max(_label_width(names), 0.6), 1.1 + 0.28 * len(names))
    ax = figure.subplots()
    plot(ax)
    ax.set_ylabel("")
    return Drawing(_saved(figure, "pdf"), [_picture(figure, description)], [])


def lines(plot: Callable[..., object], result: pd.DataFrame, description: str) -> Drawing:
    """Of a plot with a line for each policy."""
    figure = _figure(_WIDTH + 0.7 + _label_width(result["policy"].unique()), 3.1)
    ax = figure.subplots()
    plot(result, ax)
    pdf = _saved(figure, "pdf")
    ax.legend_ = None
    figure.set_figwidth(_WIDTH)
    return Drawing(pdf, [_picture(figure, description)], _legend(result))


def curves_by_task(result: pd.DataFrame) -> Drawing:
    """One PDF of all panels, and a picture of each, so that they can flow."""
    figure, tasks = _figure(1, 1), dict(iter(result.groupby("task", sort=False)))
    axes = plots.plot_learning_curves(result, plots.panels(figure, len(tasks)))[1]
    width, height = (3.4, 2.3) if len(tasks) <= _FEW_PANELS else (2.1, 1.65)
    pictures = []
    for twin, (task, own) in zip(axes, tasks.items(), strict=True):
        panel = Figure(figsize=(width, height))
        # Fixed margins line the panels up, and take half the time of a layout.
        ax = panel.add_axes((0.48 / width, 0.26 / height, 1 - 0.63 / width, 1 - 0.5 / height))
        plots.draw_curves(ax, own, task)
        ax.tick_params(labelsize="small")
        # The band of a few runs can be so wide that it would flatten the curves.
        if room := (own["value"].max() - own["value"].min()) / 3:
            low, high = ax.get_ylim()
            for target in ax, twin:
                target.set_ylim(
                    max(low, own["value"].min() - room), min(high, own["value"].max() + room)
                )
        pictures.append(_picture(panel, f"Learning curves on {task!s}"))
    return Drawing(_saved(figure, "pdf"), pictures, _legend(result))


def aggregates(result: pd.DataFrame) -> Drawing:
    """A panel for each statistic, with a row for each policy."""
    statistics = dict(iter(result.groupby("statistic", sort=False)))
    names = result["policy"].unique()
    margin, height = _label_width(names), 0.8 + 0.2 * len(names)
    figure = _figure(margin + 2 * len(statistics), height)
    axes = figure.subplots(1, len(statistics), sharey=True)
    pictures = []
    for ax, (name, own) in zip(axes, statistics.items(), strict=True):
        panel = _figure(margin + 1.7, height)
        for target in ax, panel.subplots():
            plots.draw_statistic(target, own, str(name))
        pictures.append(_picture(panel, f"The {name!s} of each policy, with its interval"))
    return Drawing(_saved(figure, "pdf"), pictures, [])


def _figure(width: float, height: float) -> Figure:
    # Not through pyplot, which would keep it open and might show it.
    return Figure(figsize=(width, height), layout="constrained")


def _label_width(labels: Iterable[object]) -> float:
    return 0.072 * max(len(printable(label)) for label in labels)


def _legend(result: pd.DataFrame) -> list[tuple[str, str, str]]:
    shown = set(map(str, result["policy"].unique()))
    return [
        (printable(name), to_hex(look["color"]), _DASH_ARRAYS[look["linestyle"]])
        for name, look in plots.styles_of(result).items()
        if name in shown
    ]


def _picture(figure: Figure, description: str) -> Picture:
    """As an image, an SVG can run no script, and its ids cannot clash with another's."""
    encoded = base64.b64encode(_saved(figure, "svg")).decode()
    return Picture(
        f"data:image/svg+xml;base64,{encoded}", printable(description), figure.get_figwidth()
    )


def _saved(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"CreationDate" if kind == "pdf" else "Date": None}
    figure.savefig(buffer, format=kind, metadata=undated)
    return buffer.getvalue()
