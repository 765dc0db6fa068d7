"""Find stored series, and read them as a logdict or a table."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics._typing import DataFrame
from rri_metrics.logs._logdict.core import logdict
from rri_metrics.logs._run import arguments
from rri_metrics.logs._run.chunks import ALL_EPISODES
from rri_metrics.logs._run.database import Database
from rri_metrics.logs._run.points import SeriesPoints, count_within
from rri_metrics.logs._run.series import (
    EPISODE,
    ML_STEP,
    SCALES,
    SeriesKey,
    StoredSeries,
    counts_steps,
)


class SeriesInfo(NamedTuple):
    """One series of a run. `env` is None for a per-update metric."""

    name: str
    scale: str
    labels: dict[str, str]
    env: str | None
    points: int


def find(
    database: Database,
    name: object = None,
    env: object = None,
    labels: object = None,
    scale: object = None,
) -> Iterator[StoredSeries]:
    """The series that match all arguments but None, oldest first."""
    if scale not in (None, *SCALES):
        raise ValueError(f"Expected `scale` to be one of {', '.join(SCALES)}; got {scale!r}.")
    wanted = {
        "name": None if name is None else arguments.text("name", name),
        "env": None if env is None else arguments.env_name(env),
        "labels": None if labels is None else arguments.labels_json(labels),
        "scale": scale,
    }
    wanted = {column: value for column, value in wanted.items() if value is not None}
    # With the scale left open, SQLite could use no more of the primary key than the name.
    where = " AND ".join([f"scale IN {SCALES}", *(f"{column} = ?" for column in wanted)])
    rows = database.rows("series", f"WHERE {where} ORDER BY id", *wanted.values())
    return (StoredSeries.of_row(database, row) for row in rows)


def find_one(
    database: Database, name: str, env: object, labels: object, scale: object
) -> StoredSeries:
    scale = ML_STEP if env is None and scale is None else scale
    found = list(find(database, name, env, {} if labels is None else labels, scale))
    if env is None:
        found = [series for series in found if not series.key.env]
    if len(found) > 1:
        raise ValueError(f"Expected `scale` for {found[0].key}, which exists on two scales.")
    if not found:
        near = [series.key for series in list(find(database, name)) or find(database)]
        listing = ", ".join(map(str, near[:5])) + (", ..." if len(near) > 5 else "")
        raise KeyError(
            f"No series `{name}` with env={env!r}, labels={labels} and scale={scale}. "
            f"The run has {listing or 'no series'}."
        )
    return found[0]


def info_of(series: StoredSeries) -> SeriesInfo:
    name, scale, labels, env = series.key
    return SeriesInfo(name, scale, json.loads(labels), env or None, series.points)


def logs_of(series: StoredSeries, episode: object) -> logdict:
    episodes = ALL_EPISODES if episode is None else (arguments.index("episode", episode),) * 2
    points, axes = _in_order(series, episodes)
    if episode is not None and "episode" not in axes:
        raise ValueError(f"Expected no `episode` for {series.key}, which has no episodes.")
    name = series.key.name
    return logdict({name: points.values}, **{axis: {name: steps} for axis, steps in axes.items()})


def frame_of(found: Iterable[StoredSeries]) -> DataFrame:
    with needs_extra("report"):
        import pandas as pd
    keys, parts = [], []
    for series in found:
        points, axes = _in_order(series, ALL_EPISODES)
        keys.append(series.key)
        parts.append({**axes, "timestamp": points.timestamp, "value": points.values})
    sizes = np.array([len(part["value"]) for part in parts], np.int64)

    def joined(column: str, dtype: type = np.int64) -> np.ndarray:
        """The column over all series. No step is negative, so -1 marks those that lack it."""
        own = (
            part[column] if column in part else np.full(size, -1)
            for part, size in zip(parts, sizes, strict=True)
        )
        return np.concatenate([np.empty(0, dtype), *own], dtype=dtype)

    owner = np.arange(len(keys)).repeat(sizes)
    columns: dict[str, object] = {
        field: pd.Categorical([key[place] or None for key in keys])[owner]
        for place, field in enumerate(SeriesKey._fields)
    }
    columns["rl_step"] = joined("rl_step")
    for axis in "episode", "env_step":
        steps = joined(axis)
        columns[axis] = pd.arrays.IntegerArray(steps, steps < 0)
    columns["timestamp"] = pd.DatetimeIndex(joined("timestamp").view("datetime64[ms]"), tz="UTC")
    columns["value"] = joined("value", np.float64)
    return pd.DataFrame(columns, copy=False)


def _in_order(
    series: StoredSeries, episodes: tuple[int, int]
) -> tuple[SeriesPoints, dict[str, np.ndarray]]:
    """The points of a series, and the step axes that it has, sorted along those."""
    key, rules = series.key, series.rules
    points = series.chunks.read(episodes)
    if not rules.ordered or (points.episode[1:] < points.episode[:-1]).any():
        points = points.take(np.lexsort((points.minor, points.rl_step, points.episode)))
    axes = {"rl_step": points.rl_step}
    if key.scale == EPISODE or rules.episodic:
        axes["episode"] = points.episode
    if counts_steps(key.scale, rules):
        axes["env_step"] = count_within(points.episode, int(rules.from_one), out=points.minor)
    elif rules.own_numbering:
        axes["env_step"] = points.minor
    return points, axes
