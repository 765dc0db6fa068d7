"""A line in a band for each policy, none of them hidden under another."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from rri_metrics._plotting import line_styles
from rri_metrics.compare._show.canvas import NAME_ROOM
from rri_metrics.compare._show.labels import as_label
from rri_metrics.compare._show.ticks import readable

# A dot shows no dashes, so its shape changes with them.
_MARKERS = {"--": "s", ":": "^", "-.": "D"}
# A line is hidden if most of it is within this share of the axes' height of later ones.
_NEAR = 0.008
_MOSTLY = 0.65

# The keywords of `Axes.plot` for each policy, by its name as text.
PolicyStyles = dict[str, dict[str, Any]]


class Backdrop(NamedTuple):
    """What a report draws behind the curves of one panel."""

    grid: np.ndarray
    runs: Mapping[str, np.ndarray]  # By policy, a row for each run.
    budget: float | None  # The step of the final scores, if the curves go on past it.


def styles(policies: Iterable[object]) -> PolicyStyles:
    """A colour and dashes for each policy, by its place among `policies`."""
    names = dict.fromkeys(map(str, policies))
    plain = {"color": "k", "linestyle": "-"}
    return {name: plain | style for name, style in zip(names, cycle(line_styles()))}


def styles_of(result: pd.DataFrame) -> PolicyStyles:
    """By a policy's place in the whole table, so that it looks the same in every plot of it."""
    return styles([*result.attrs.get("policies", []), *result["policy"].unique()])


def draw_dots(ax: Axes, x: object, y: object, style: Mapping[str, Any]) -> Line2D:
    marker = _MARKERS.get(style["linestyle"], "o")
    (dots,) = ax.plot(np.asarray(x), np.asarray(y), marker, markersize=5, color=style["color"])
    return dots


def draw_bands(ax: Axes, result: pd.DataFrame, x: str, backdrop: Backdrop | None = None) -> None:
    """A line in its band for each policy. `x` is the column of `result` that goes across."""
    lines, looks = [], styles_of(result)
    numbers = result[[x, "value", "low", "high"]].to_numpy(dtype=float)
    places, policies = pd.factorize(result["policy"])
    for index, name in enumerate(map(str, policies)):
        own, style = numbers[places == index], looks[name]
        at, value, low, high = own[own[:, 0].argsort()].T
        (line,) = ax.plot(at, value, label=as_label(name, NAME_ROOM))
        line.update(style)
        ax.fill_between(at, low, high, color=style["color"], alpha=0.17, lw=0)
        if len(own) == 1:  # A line of one point cannot be seen.
            ax.vlines(at, low, high, color=style["color"], lw=2)
            line = draw_dots(ax, at, value, style)
        lines.append(line)
    if backdrop is not None:
        _draw_backdrop(ax, backdrop, numbers[:, 1], looks)
    _widen_hidden(lines, _NEAR * np.ptp(ax.get_ylim()))
    readable(ax, ax.xaxis, numbers[:, 0] if x == "step" else None)
    readable(ax, ax.yaxis)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)


def legend_lines(result: pd.DataFrame) -> list[Line2D]:
    """Of the usual width, however wide a line had to be drawn."""
    shown, lines = set(map(str, result["policy"].unique())), []
    for name, style in styles_of(result).items():
        if name in shown:
            lines.append(Line2D([], [], label=as_label(name, NAME_ROOM)))
            lines[-1].update(style)
    return lines


def _draw_backdrop(ax: Axes, backdrop: Backdrop, values: np.ndarray, looks: PolicyStyles) -> None:
    for name, runs in backdrop.runs.items():
        paths = [np.column_stack([backdrop.grid, run]) for run in runs]
        ax.add_collection(LineCollection(paths, colors=looks[name]["color"], lw=0.5, alpha=0.55))
    ax.autoscale_view()
    if backdrop.budget is not None:
        ax.axvline(backdrop.budget, color="0.3", linewidth=1, linestyle=":")
    # The band of a few runs can be so wide that it would flatten the curves.
    drawn = np.concatenate([values, *map(np.ravel, backdrop.runs.values())])
    least, most = np.nanmin(drawn), np.nanmax(drawn)
    if room := (most - least) / 4:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, least - room), min(high, most + room))


def _widen_hidden(lines: Sequence[Line2D], near: float) -> None:
    """A line that later ones would cover is drawn wider than they are, so that its edges show."""
    points = [np.asarray(line.get_xydata()).T for line in lines]
    depths = np.zeros(len(lines))  # How many layers of lines lie on top of each.
    for index in reversed(range(len(lines) - 1)):
        x, y = points[index]
        later = np.array([np.interp(x, at, own, np.nan, np.nan) for at, own in points[index + 1 :]])
        covered = abs(later - y) <= near
        if covered.any(axis=0).mean() > _MOSTLY:
            shares = covered.mean(axis=1)
            on_top = shares >= shares.max() / 2  # Not those that only cross it.
            depths[index] = 1 + depths[index + 1 :][on_top].max()
    for line, depth in zip(lines, depths, strict=True):
        extra = depth * min(2.6, 12 / max(depths.max(), 1))  # In points, and at most 12.
        line.set(linewidth=line.get_linewidth() + extra, markersize=line.get_markersize() + extra)
