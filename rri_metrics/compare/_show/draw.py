"""Each kind of plot, on a user's axes or in a report's figure."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rri_metrics.compare._show.canvas import (
    NAME_ROOM,
    Canvas,
    PlotTarget,
    em,
    height_of,
    legend_size,
)
from rri_metrics.compare._show.labels import as_label, line_count
from rri_metrics.compare._show.lines import (
    Backdrop,
    PolicyStyles,
    draw_bands,
    draw_dots,
    legend_lines,
    styles,
    styles_of,
)

# More dots than this in one row only hide each other.
_MOST_DOTS = 500
# In font sizes.
_LINES_HEIGHT = 25
_PANEL_WIDTH, _PANEL_HEIGHT, _TITLE_ROOM = 20, 13, 13


def draw_aggregates(target: PlotTarget, result: pd.DataFrame) -> Axes:
    """A row for each statistic, and within it an interval for each policy."""
    rows, statistics = pd.factorize(result["statistic"])
    places, policies = pd.factorize(result["policy"])
    looks, (width, height) = styles_of(result), legend_size(list(policies))
    row = max(1.5 * len(policies), height / len(statistics), 2.2)
    xlabel = _score(result) + with_level(result, "interval")
    ax = Canvas(target).rows(list(statistics), xlabel, row, beside=width)
    for index, name in enumerate(policies):
        own, style = places == index, looks[str(name)]
        # The policies are spread evenly over the middle of the row.
        heights = rows[own] + 0.7 * ((index + 0.5) / len(policies) - 0.5)
        ax.hlines(heights, result["low"][own], result["high"][own], color=style["color"], lw=2)
        draw_dots(ax, result["value"][own], heights, style).set_label(as_label(name, NAME_ROOM))
    ax.set_ylabel("statistic")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def draw_units(
    target: PlotTarget,
    estimates: pd.DataFrame,
    units: Sequence[np.ndarray],
    policies: Sequence[object],
    label: str,
    legend: tuple[str, str],
    reference: float | None,
) -> Axes:
    """A row per policy: its interval, over a dot for each unit. `policies` sets the colours."""
    dot, tick = (as_label(text, NAME_ROOM) for text in legend)
    ax = Canvas(target).rows(list(estimates.index), label, row=3, above=height_of(dot) + 1.5)
    if reference is not None:
        _reference_line(ax, reference)
    for row, values in enumerate(units):
        # Evenly spaced ranks keep the shape of the distribution, on three heights under the bar.
        ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
        heights = row + np.resize([0.24, 0.3, 0.36], len(ranks))
        dots = ax.scatter(np.sort(values)[ranks], heights, s=10, color="0.55", alpha=0.7, lw=0)
    dots.set_label(dot)
    estimates = estimates.rename(columns={"mean": "value", "difference": "value"})
    draw_bars(ax, estimates, estimates.index, styles(policies), tick)
    ax.set_ylabel("policy")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, handlelength=0.5)
    return ax


def draw_chances(target: PlotTarget, result: pd.DataFrame) -> Axes:
    """A bar for each pair of policies. One that all rows share is named once, under them."""
    policies, baselines = result["policy"], result["baseline"]
    names, claim = [f"{a} over {b}" for a, b in zip(policies, baselines, strict=True)], ""
    if len(result) > 1 and baselines.nunique() == 1:
        names, claim = list(policies), f" over {baselines.iloc[0]}"
    elif len(result) > 1 and policies.nunique() == 1:
        names, claim, policies = list(baselines), f" of {policies.iloc[0]} over each", baselines
    ax = Canvas(target).rows(
        names, f"probability of improvement{claim}{with_level(result, 'interval')}"
    )
    _reference_line(ax, 0.5)
    draw_bars(ax, result, policies, styles_of(result))
    ax.set_xlim(-0.02, 1.02)
    return ax


def draw_profile(target: PlotTarget, result: pd.DataFrame) -> Axes:
    labels = f"threshold on {_score(result)}", f"share of runs above{with_level(result, 'band')}"
    ax = _beside_legend(target, result, *labels)
    ax.set_ylim(-0.02, 1.02)
    draw_bands(ax, result, "threshold")
    return ax


def draw_curves(target: PlotTarget, result: pd.DataFrame, backdrop: Backdrop | None = None) -> Axes:
    ax = _beside_legend(target, result, *_curve_labels(result))
    draw_bands(ax, result, "step", backdrop)
    return ax


def add_panels(figure: Figure, result: pd.DataFrame) -> np.ndarray:
    """Size `figure` for the tasks and the legend of `result`, and add axes for each task."""
    titles = [as_label(task, _TITLE_ROOM) for task in result["task"].unique()]
    rows = math.ceil(len(titles) / max(3, math.ceil(math.sqrt(len(titles)))))
    columns = math.ceil(len(titles) / rows)
    width = max(5 + _PANEL_WIDTH * columns, 36)
    height = rows * (_PANEL_HEIGHT + height_of(max(titles, key=line_count)))
    figure.set_size_inches(
        width * em(), (max(height, 20) + 4 + _legend_rows(result, width)[1]) * em()
    )
    grid = figure.add_gridspec(rows, columns)
    return np.array([figure.add_subplot(grid[index]) for index in range(len(titles))])


def draw_panels(
    axes: np.ndarray, result: pd.DataFrame, backdrops: Mapping[Hashable | None, Backdrop]
) -> Figure:
    """The curves of each task in one of `axes`, with one legend and one pair of axis labels."""
    for ax, (task, own) in zip(axes, result.groupby("task", sort=False), strict=False):
        draw_bands(ax, own, "step", backdrops.get(task))
        ax.set_title(as_label(task, _TITLE_ROOM), fontsize="medium")
    figure: Figure = axes[0].get_figure()
    width, height = np.divide(figure.bbox.size, figure.dpi) / em()
    columns, legend_height = _legend_rows(result, width)
    xlabel, ylabel = _curve_labels(result)
    figure.supxlabel(as_label(xlabel, width - 8), fontsize="medium")
    figure.supylabel(as_label(ylabel, max(height - 2 * legend_height, 14)), fontsize="medium")
    figure.legend(
        handles=legend_lines(result),
        loc="outside upper center" if figure.get_constrained_layout() else "upper center",
        ncols=columns,
        frameon=False,
    )
    return figure


def draw_bars(
    ax: Axes,
    rows: pd.DataFrame,
    policies: Iterable[object],
    looks: PolicyStyles,
    label: str | None = None,
) -> None:
    """In each labelled row, the interval in its policy's colour, and a tick at the estimate."""
    heights, colors = np.arange(len(rows)), [looks[str(name)]["color"] for name in policies]
    # Not `errorbar`: a bootstrap interval need not hold its estimate.
    ax.hlines(heights, rows["low"], rows["high"], colors=colors, linewidth=6)
    ax.plot(rows["value"], heights, "|", markersize=10, mew=1.3, color="0.1", label=label)


def with_level(result: pd.DataFrame, noun: str) -> str:
    """Such as ", with 95% band", or nothing if no row has one."""
    if result["low"].isna().all():
        return ""
    level = result.attrs.get("level")
    return f", with {level} {noun}" if level else f", with {noun}"


def statistic_name(statistic: str) -> str:
    return "IQM" if statistic == "iqm" else statistic.replace("_", " ")


def _score(result: pd.DataFrame) -> str:
    return str(result.attrs.get("score", "score"))


def _curve_labels(result: pd.DataFrame) -> tuple[str, str]:
    statistic = statistic_name(result.attrs.get("statistic", "value"))
    ylabel = f"{statistic} of {_score(result)}{with_level(result, 'band')}"
    return result.attrs.get("step", "step"), ylabel


def _reference_line(ax: Axes, x: float) -> None:
    ax.axvline(x, color="0.3", linewidth=1, linestyle="--")


def _beside_legend(target: PlotTarget, result: pd.DataFrame, xlabel: str, ylabel: str) -> Axes:
    """Axes for lines, with their legend at the right."""
    width, height = legend_size(list(result["policy"].unique()))
    canvas = Canvas(target)
    xlabel = as_label(xlabel, max(canvas.width - 12, 10))
    ax = canvas.axes(max(_LINES_HEIGHT, height + 4) + height_of(xlabel), wider=width)
    ax.set_xlabel(xlabel)
    ax.set_ylabel(as_label(ylabel, _LINES_HEIGHT - 5))
    ax.legend(handles=legend_lines(result), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _legend_rows(result: pd.DataFrame, room: float) -> tuple[int, float]:
    """How many columns of a legend fit side by side in `room`, and how high it is then."""
    names = list(result["policy"].unique())
    columns = max(1, min(int(room / (legend_size(names)[0] + 1)), len(names)))
    tallest = max(legend_size([name])[1] for name in names)
    return columns, (tallest - 1) * math.ceil(len(names) / columns) + 1
