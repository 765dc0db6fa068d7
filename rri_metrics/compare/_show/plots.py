"""Plots of estimates with their intervals. Matplotlib is slow to import, so that waits for one."""

from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._extras import needs_extra
from rri_metrics._plotting import pyplot
from rri_metrics._wording import some

_MOST_PANELS = 400


def plot_aggregate_scores(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `aggregate_scores`, or some of its rows.

    Returns:
        The figure and the axes.
    """
    with needs_extra("report"):
        from rri_metrics.compare._show.draw import draw_aggregates

    _check(result, "aggregate_scores", "statistic")
    ax = draw_aggregates(ax, result)
    return ax.figure, ax


def plot_probability_of_improvement(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `probability_of_improvement`.

    Returns:
        The figure and the axes.
    """
    with needs_extra("report"):
        from rri_metrics.compare._show.draw import draw_chances

    _check(result, "probability_of_improvement", "baseline")
    ax = draw_chances(ax, result)
    ax.set_ylabel("policy")
    return ax.figure, ax


def plot_performance_profile(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `performance_profile`, with its pointwise bands.

    A curve that others would hide is drawn wider than they are.

    Returns:
        The figure and the axes.
    """
    with needs_extra("report"):
        from rri_metrics.compare._show.draw import draw_profile

    _check(result, "performance_profile", "threshold")
    ax = draw_profile(ax, result)
    return ax.figure, ax


def plot_learning_curves(result: pd.DataFrame, ax: Any = None) -> tuple[Any, Any]:
    """Draw the result of `learning_curves`, with its pointwise bands.

    A result made with `by_task=True` gets a panel per task. `ax` then holds as many axes. A curve
    that others would hide is drawn wider than they are.

    Returns:
        The figure and the axes, or a flat array of them with `by_task=True`.
    """
    with needs_extra("report"):
        from rri_metrics.compare._show.draw import add_panels, draw_curves, draw_panels

    _check(result, "learning_curves", "step")
    if "task" not in result:
        ax = draw_curves(ax, result)
        return ax.figure, ax
    tasks = result["task"].unique()
    if ax is None and len(tasks) > _MOST_PANELS:
        raise ValueError(f"Expected at most {_MOST_PANELS} tasks in a figure, got {len(tasks):,}.")
    axes = add_panels(pyplot().figure(layout="constrained"), result) if ax is None else np.ravel(ax)
    if len(axes) < len(tasks):
        raise ValueError(f"Expected `ax` to hold {len(tasks)} axes, one per task, got {len(axes)}.")
    return draw_panels(axes, result, {}), axes


def _check(result: pd.DataFrame, source: str, key: str) -> None:
    columns = list(getattr(result, "columns", []))
    if not {"policy", key, "value", "low", "high"} <= set(columns) or result.empty:
        got = f"{len(result)} rows of {some(columns)}" if columns else type(result).__name__
        raise ValueError(f"Expected `result` to be rows from `{source}`, got {got}.")
