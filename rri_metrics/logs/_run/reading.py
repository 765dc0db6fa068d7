"""Find stored series, and read them as a logdict or a table."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.logs._logdict.core import logdict
from rri_metrics.logs._run import arguments
from rri_metrics.logs._run.database import Database
from rri_metrics.logs._run.points import Points, changes
from rri_metrics.logs._run.series import (
    ALL_EPISODES,
    EPISODE,
    ML_STEP,
    SCALES,
    Key,
    Series,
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
) -> list[Series]:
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
    where = " AND ".join(["TRUE", *(f"{column} = ?" for column in wanted)])
    rows = database.rows("series", f"WHERE {where} ORDER BY id", *wanted.values())
    return [Series(database, Key(*row[:4])) for row in rows]


def find_one(database: Database, name: str, env: object, labels: object, scale: object) -> Series:
    scale = ML_STEP if env is None and scale is None else scale
    found = find(database, name, env, {} if labels is None else labels, scale)
    if env is None:
        found = [series for series in found if not series.key.env]
    if len(found) > 1:
        raise ValueError(f"Expected `scale` for {found[0].key}, which exists on two scales.")
    if not found:
        near = [series.key for series in find(database, name) or find(database)]
        listing = ", ".join(map(str, near[:5])) + (", ..." if len(near) > 5 else "")
        raise KeyError(
            f"No series `{name}` with env={env!r}, labels={labels} and scale={scale}. "
            f"The run has {listing or 'no series'}."
        )
    return found[0]


def info_of(series: Series) -> SeriesInfo:
    name, scale, labels, env = series.key
    return SeriesInfo(name, scale, json.loads(labels), env or None, series.points)


def logs_of(series: Series, episode: object) -> logdict:
    episodes = ALL_EPISODES if episode is None else (arguments.index("episode", episode),) * 2
    points, axes = _in_order(series, episodes)
    if episode is not None and "episode" not in axes:
        raise ValueError(f"Expected no `episode` for {series.key}, which has no episodes.")
    name = series.key.name
    return logdict({name: points.values}, **{axis: {name: steps} for axis, steps in axes.items()})


def frame_of(found: Sequence[Series]) -> Any:
    with needs_extra("report"):
        import pandas as pd
    columns = {"rl_step": "int64", "episode": "Int64", "env_step": "Int64"}
    columns |= {"timestamp": "datetime64[ms, UTC]", "value": "float64"}
    tables = []
    for series in found:
        points, axes = _in_order(series, ALL_EPISODES)
        times = points.timestamp.view("datetime64[ms]")
        table = pd.DataFrame({**axes, "timestamp": times, "value": points.values})
        table["timestamp"] = table["timestamp"].dt.tz_localize("UTC")
        tables.append(table.reindex(columns=list(columns)).astype(columns))
    empty = pd.DataFrame(columns=list(columns)).astype(columns)
    frame = pd.concat(tables, ignore_index=True) if tables else empty
    owner = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    for place, field in enumerate(Key._fields):
        texts = pd.Categorical([series.key[place] or None for series in found])
        frame.insert(place, field, pd.Series(texts[owner]))
    return frame


def _in_order(series: Series, episodes: tuple[int, int]) -> tuple[Points, dict[str, np.ndarray]]:
    """The points of a series, and the step axes that it has, sorted along those."""
    key, rules = series.key, series.rules
    points = series.read(episodes)
    if not rules.ordered or (points.episode[1:] < points.episode[:-1]).any():
        points = points.take(np.lexsort((points.minor, points.rl_step, points.episode)))
    axes = {"rl_step": points.rl_step}
    if key.scale == EPISODE or rules.episodic:
        axes["episode"] = points.episode
    if counts_steps(key.scale, rules):
        axes["env_step"] = _count_within(points.episode, int(rules.from_one), out=points.minor)
    elif rules.own_numbering:
        axes["env_step"] = points.minor
    return points, axes


def _count_within(episodes: np.ndarray, first: int, out: np.ndarray) -> np.ndarray:
    """`first`, `first + 1` and so on, starting again wherever the episode changes."""
    starts = np.flatnonzero(changes(episodes)) + 1
    out[:] = 1
    out[:1] = first
    out[starts] = 1 - np.diff(starts, prepend=0)
    return np.cumsum(out, out=out)
