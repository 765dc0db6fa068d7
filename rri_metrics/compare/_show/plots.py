"""Plots of estimates with their intervals."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._plotting import figure_and_axes, line_styles, plain_text, pyplot
from rri_metrics._wording import some
from rri_metrics.compare._show.tables import printable

# More dots than this in one row only hide each other.
_MOST_DOTS = 500
_MOST_PANELS = 400
# A dot shows no dashes, so its shape changes with them.
_MARKERS = {"--": "s", ":": "^", "-.": "D"}

Styles = dict[str, dict[str, Any]]


def plot_aggregate_scores(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `aggregate_scores`, or some of its rows.

    Returns:
        The figure and the axes.
    """
    _check(result, "aggregate_scores", "statistic")
    rows, statistics = pd.factorize(result["statistic"])
    places, policies = pd.factorize(result["policy"])
    styles = styles_of(result)
    figure, ax = _rows(ax, list(statistics), lines=len(result) * 0.6)
    for index, name in enumerate(policies):
        own, style = places == index, styles[str(name)]
        heights = rows[own] + 0.7 * ((index + 0.5) / len(policies) - 0.5)
        ax.hlines(heights, result["low"][own], result["high"][own], color=style["color"], lw=2)
        ax.plot(result["value"][own], heights, label=as_label(name), **_dot(style))
    ax.set(xlabel=f"{_score(result)}, with 95% interval", ylabel="statistic")
    _legend_outside(ax)
    return figure, ax


def plot_probability_of_improvement(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `probability_of_improvement`.

    Returns:
        The figure and the axes.
    """
    _check(result, "probability_of_improvement", "baseline")
    pairs = [f"{a} over {b}" for a, b in zip(result["policy"], result["baseline"], strict=True)]
    figure, ax = _rows(ax, pairs, lines=len(pairs), reference=0.5)
    _bars(ax, result, result["policy"], styles_of(result))
    ax.set(xlabel="probability of improvement, with 95% interval", ylabel="policy")
    ax.set_xlim(-0.02, 1.02)
    return figure, ax


def plot_performance_profile(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `performance_profile`, with its pointwise bands.

    Returns:
        The figure and the axes.
    """
    _check(result, "performance_profile", "threshold")
    figure, ax = figure_and_axes(ax, figsize=(6.4, 3.8))
    _bands(ax, result, "threshold")
    ax.set(xlabel=f"threshold on {_score(result)}", ylabel="share of runs above, with 95% band")
    ax.set_ylim(-0.02, 1.02)
    _legend_outside(ax)
    return figure, ax


def plot_learning_curves(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `learning_curves`, with its pointwise bands.

    A result made with `by_task=True` gets a panel per task. `ax` then holds as many axes.

    Returns:
        The figure and the axes, or a flat array of them with `by_task=True`.
    """
    _check(result, "learning_curves", "step")
    statistic = result.attrs.get("statistic", "value")
    xlabel = as_label(result.attrs.get("step", "step"))
    ylabel = f"{statistic_name(statistic)} of {_score(result)}, with 95% band"
    if "task" not in result:
        figure, ax = figure_and_axes(ax, figsize=(6.4, 3.8))
        draw_curves(ax, result)
        ax.set(xlabel=xlabel, ylabel=ylabel)
        _legend_outside(ax)
        return figure, ax

    tasks = dict(iter(result.groupby("task", sort=False)))
    if ax is None and len(tasks) > _MOST_PANELS:
        raise ValueError(f"Expected at most {_MOST_PANELS} tasks in a figure, got {len(tasks):,}.")
    axes = panels(pyplot().figure(layout="constrained"), len(tasks)) if ax is None else np.ravel(ax)
    if len(axes) < len(tasks):
        raise ValueError(f"Expected `ax` to hold {len(tasks)} axes, one per task, got {len(axes)}.")
    lines = {}
    for panel, (task, own) in zip(axes, tasks.items(), strict=False):
        lines.update(draw_curves(panel, own, task))
    figure = axes[0].get_figure()
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel(ylabel, fontsize="medium")
    handles = [lines[name] for name in styles_of(result) if name in lines]
    widest = max(len(line.get_label()) for line in handles)
    columns = max(1, int(figure.bbox.width / figure.dpi / (0.7 + 0.09 * widest)))
    where = "outside upper center" if figure.get_constrained_layout() else "upper center"
    figure.legend(handles=handles, loc=where, ncols=columns, frameon=False)
    return figure, axes


def _styles(policies: Iterable[object]) -> Styles:
    """The colour and dashes of each policy, by its name as text."""
    names = dict.fromkeys(map(str, policies))
    plain = {"color": "k", "linestyle": "-"}
    return {name: plain | style for name, style in zip(names, cycle(line_styles()))}


def plot_units(
    estimates: pd.DataFrame,
    units: Sequence[np.ndarray],
    policies: Sequence[object],
    label: str,
    legend: tuple[str, str],
    reference: float | None,
    ax: Any,
) -> tuple[Any, Any]:
    """A row per policy: its interval, over a dot for each unit. `policies` sets the colours."""
    figure, ax = _rows(ax, list(estimates.index), lines=1.5 * len(units), reference=reference)
    for row, values in enumerate(units):
        ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
        heights = row + np.resize([0.24, 0.3, 0.36], len(ranks))
        dots = ax.scatter(np.sort(values)[ranks], heights, s=10, color="0.55", alpha=0.7, lw=0)
    dots.set_label(as_label(legend[0]))
    estimates = estimates.rename(columns={"mean": "value", "difference": "value"})
    _bars(ax, estimates, estimates.index, _styles(policies), as_label(legend[1]))
    ax.set(xlabel=as_label(label), ylabel="policy")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return figure, ax


def _check(result: pd.DataFrame, source: str, key: str) -> None:
    columns = list(getattr(result, "columns", []))
    if not {"policy", key, "value", "low", "high"} <= set(columns) or result.empty:
        got = f"{len(result)} rows of {some(columns)}" if columns else type(result).__name__
        raise ValueError(f"Expected `result` to be rows from `{source}`, got {got}.")


def as_label(label: object) -> str:
    return plain_text(printable(label))


def _score(result: pd.DataFrame) -> str:
    return as_label(result.attrs.get("score", "score"))


def styles_of(result: pd.DataFrame) -> Styles:
    """By a policy's place in the whole table, so that it looks the same in every plot of it."""
    return _styles([*result.attrs.get("policies", []), *result["policy"].unique()])


def _legend_outside(ax: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _rows(
    ax: Any, labels: Sequence[object], lines: float, reference: float | None = None
) -> tuple[Any, Any]:
    """Axes with one labelled row under the other, tall enough for so many `lines`."""
    figure, ax = figure_and_axes(ax, figsize=(6.4, min(1.4 + 0.35 * lines, 40)))
    ax.set_yticks(range(len(labels)), [as_label(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    if reference is not None:
        ax.axvline(reference, color="0.3", linewidth=1, linestyle="--")
    return figure, ax


def panels(figure: Any, count: int) -> np.ndarray:
    """Size `figure` for so many axes, and add them."""
    rows = math.ceil(count / max(3, math.ceil(math.sqrt(count))))
    columns = math.ceil(count / rows)
    figure.set_size_inches(max(0.6 + 2.5 * columns, 5), max(1 + 1.9 * rows, 3.4))
    grid = figure.add_gridspec(rows, columns)
    return np.array([figure.add_subplot(grid[index]) for index in range(count)])


def _bands(ax: Any, result: pd.DataFrame, x: str) -> dict[str, Any]:
    """Draw a line in a band for each policy, and return the lines."""
    lines, styles = {}, styles_of(result)
    numbers = result[[x, "value", "low", "high"]].to_numpy(dtype=float)
    places, policies = pd.factorize(result["policy"])
    for index, name in enumerate(map(str, policies)):
        own, style = numbers[places == index], styles[name]
        at, value, low, high = own[own[:, 0].argsort()].T
        (lines[name],) = ax.plot(at, value, label=as_label(name), **style)
        ax.fill_between(at, low, high, color=style["color"], alpha=0.2, lw=0)
        if len(own) == 1:  # A line of one point cannot be seen.
            ax.vlines(at, low, high, color=style["color"], lw=2)
            ax.plot(at, value, **_dot(style))
    return lines


def draw_curves(ax: Any, result: pd.DataFrame, task: object = None) -> dict[str, Any]:
    """One panel of learning curves. Returns the line of each policy."""
    from matplotlib.ticker import EngFormatter

    lines = _bands(ax, result, "step")
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    if result["step"].max() >= 10_000:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if task is not None:
        ax.set_title(as_label(task), fontsize="medium")
    return lines


def draw_statistic(ax: Any, result: pd.DataFrame, statistic: str) -> None:
    """The rows of one statistic from `aggregate_scores`, a policy under the other."""
    _rows(ax, list(result["policy"]), lines=len(result))
    _bars(ax, result, result["policy"], styles_of(result))
    ax.set_title(statistic_name(statistic), fontsize="medium")
    ax.set_xlabel(_score(result))


def statistic_name(statistic: str) -> str:
    return "IQM" if statistic == "iqm" else statistic.replace("_", " ")


def _bars(
    ax: Any,
    rows: pd.DataFrame,
    policies: Iterable[object],
    styles: Styles,
    label: str | None = None,
) -> None:
    """In each labelled row, the interval in its policy's colour, and a tick at the estimate."""
    heights, colors = np.arange(len(rows)), [styles[str(name)]["color"] for name in policies]
    # Not `errorbar`: a bootstrap interval need not hold its estimate.
    ax.hlines(heights, rows["low"], rows["high"], colors=colors, linewidth=6)
    ax.plot(rows["value"], heights, "|", markersize=10, mew=1.3, color="0.1", label=label)


def _dot(style: dict[str, Any]) -> dict[str, Any]:
    marker = _MARKERS.get(style["linestyle"], "o")
    return {"marker": marker, "markersize": 5, "linestyle": "none", "color": style["color"]}
