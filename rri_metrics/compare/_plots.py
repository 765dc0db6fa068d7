"""Plots of estimates with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._plotting import figure_and_axes, plain_text
from rri_metrics._wording import some
from rri_metrics.compare._tables import printable

# More dots than this in one row only hide each other.
_MOST_DOTS = 500


def plot_aggregate_scores(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `aggregate_scores`, or some of its rows.

    Returns:
        The figure and the axes.
    """
    _check(result, "aggregate_scores", "statistic")
    rows, statistics = pd.factorize(result["statistic"])
    colours, policies = pd.factorize(result["policy"])
    figure, ax = _rows(ax, list(statistics), lines=len(result) * 0.6)
    for index, name in enumerate(policies):
        own = colours == index
        offset = 0.7 * ((index + 0.5) / len(policies) - 0.5)
        _intervals(ax, rows[own] + offset, result[own], color=f"C{index}", label=_text(name))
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
    _intervals(ax, np.arange(len(pairs)), result, color="C0")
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
    for name, own in result.sort_values("threshold", kind="stable").groupby("policy", sort=False):
        (line,) = ax.plot(own["threshold"], own["value"], label=_text(name))
        ax.fill_between(
            own["threshold"], own["low"], own["high"], color=line.get_color(), alpha=0.2, lw=0
        )
    ax.set(xlabel=f"threshold on {_score(result)}", ylabel="share of runs above, with 95% band")
    ax.set_ylim(-0.02, 1.02)
    _legend_outside(ax)
    return figure, ax


def plot_units(
    estimates: pd.DataFrame,
    units: Sequence[np.ndarray],
    label: str,
    legend: tuple[str, str],
    reference: float | None,
    ax: Any,
) -> tuple[Any, Any]:
    """A row per policy: its interval, over a dot for each unit."""
    figure, ax = _rows(ax, list(estimates.index), lines=1.5 * len(units), reference=reference)
    for row, values in enumerate(units):
        ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
        heights = row + np.resize([0.16, 0.22, 0.28], len(ranks))
        dots = ax.scatter(np.sort(values)[ranks], heights, s=10, color="0.55", alpha=0.7, lw=0)
    dots.set_label(_text(legend[0]))
    estimates = estimates.rename(columns={"mean": "value", "difference": "value"})
    _intervals(ax, np.arange(len(units)), estimates, color="C0", label=_text(legend[1]))
    ax.set(xlabel=_text(label), ylabel="policy")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return figure, ax


def _check(result: pd.DataFrame, source: str, key: str) -> None:
    columns = list(getattr(result, "columns", []))
    if not {"policy", key, "value", "low", "high"} <= set(columns) or result.empty:
        got = f"{len(result)} rows of {some(columns)}" if columns else type(result).__name__
        raise ValueError(f"Expected `result` to be rows from `{source}`, got {got}.")


def _text(label: object) -> str:
    return plain_text(printable(label))


def _score(result: pd.DataFrame) -> str:
    return _text(result.attrs.get("score", "score"))


def _legend_outside(ax: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _rows(
    ax: Any, labels: Sequence[object], lines: float, reference: float | None = None
) -> tuple[Any, Any]:
    """Axes with one labelled row under the other, tall enough for so many `lines`."""
    figure, ax = figure_and_axes(ax, figsize=(6.4, min(1.4 + 0.35 * lines, 40)))
    ax.set_yticks(range(len(labels)), [_text(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    if reference is not None:
        ax.axvline(reference, color="0.3", linewidth=1, linestyle="--")
    return figure, ax


def _intervals(ax: Any, heights: np.ndarray, rows: pd.DataFrame, **style: str) -> None:
    # Not `errorbar`: a bootstrap interval need not hold its estimate.
    ax.hlines(heights, rows["low"], rows["high"], color=style["color"], linewidth=2)
    ax.plot(rows["value"], heights, "o", markersize=5, **style)
