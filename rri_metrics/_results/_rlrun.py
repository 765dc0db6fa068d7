"""The per-update and episode series of an `RLRun` file."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._results import _limits
from rri_metrics._results._log import Log, as_points, settings
from rri_metrics._results._query import Query

_EPISODE, _ENVIRONMENT_STEP = "EPISODE", "ENVIRONMENT_STEP"


def read_run(path: str, query: Query) -> list[Log]:
    """A log for each scale, and for each value of the series' labels that `query` asks for."""
    from rri_metrics.logs import RLRun  # Not earlier: it loads torch.

    with RLRun(path, read_only=True) as run:
        config = list(settings(run.config()))
        by_env = "env" in query.labels and "env" not in dict(config)
        found = [series for series in run.list_series() if series.scale != _ENVIRONMENT_STEP]
        titles = _titles(found, query.labels)
        wanted = [(title, series) for title, series in titles if query.wants(title)]
        _limits.check_rows(sum(series.points for _, series in wanted) // max(len(dict(wanted)), 1))
        # All environments of a series are read at once.
        kinds = {(t, s.name, s.scale, tuple(s.labels.items())) for t, s in wanted}
        frames: defaultdict[Any, dict[str, pd.DataFrame]] = defaultdict(dict)
        for title, name, scale, labels in sorted(kinds):
            frame = run.to_frame(name, scale=scale, labels=dict(labels))
            asked = tuple(pair for pair in labels if pair[0] in query.labels)
            envs = frame.groupby("env", observed=True, dropna=False) if by_env else [(None, frame)]
            for env, rows in envs:
                frames[scale, (*asked, *[("env", env)] * by_env)][title] = rows
    names = list(dict(titles))
    logs = [
        Log("RLRun", names, _points(own, scale), [*config, *labels], episodic=scale == _EPISODE)
        for (scale, labels), own in frames.items()
    ]
    return logs or [Log("RLRun", names, {}, config)]


def _titles(found: Sequence[Any], labels: Sequence[str]) -> list[tuple[str, Any]]:
    """Series of one name must not mix, so what sets them apart follows it: `return[split=eval]`."""
    traits = [
        {
            ("scale", series.scale),
            *(pair for pair in series.labels.items() if pair[0] not in labels),
        }
        for series in found
    ]
    common: dict[str, set[tuple[str, str]]] = {}
    for series, own in zip(found, traits, strict=True):
        common[series.name] = common.get(series.name, own) & own
    titles = []
    for series, own in zip(found, traits, strict=True):
        apart = ",".join(map("=".join, sorted(own - common[series.name])))
        titles.append((f"{series.name}[{apart}]" if apart else series.name, series))
    return titles


def _points(frames: dict[str, pd.DataFrame], scale: str) -> dict[str, np.ndarray]:
    rows = pd.concat(frames.values(), ignore_index=True)
    slots = rows.groupby(["episode", "env"], observed=True).ngroup() if scale == _EPISODE else 0
    seconds = rows["timestamp"].to_numpy("datetime64[ms]").astype(np.int64) / 1000
    points = as_points(rows["rl_step"], slots, seconds, rows["value"])
    ends = np.cumsum([len(frame) for frame in frames.values()])
    return dict(zip(frames, np.split(points, ends[:-1]), strict=True))
