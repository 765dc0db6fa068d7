"""The per-update and episode series of an `RLRun` file."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rri_metrics._results import _limits
from rri_metrics._results._cells import as_label
from rri_metrics._results._errors import BadFile
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import (
    FileLog,
    LogWriter,
    RunConfig,
    configure,
    points_of,
)
from rri_metrics._wording import some

_EPISODE, _ENVIRONMENT_STEP = "EPISODE", "ENVIRONMENT_STEP"


class _SeriesName(NamedTuple):
    """What the series of all environments share."""

    name: str
    scale: str
    labels: tuple[tuple[str, str], ...]

    def title(self, *, without: Sequence[str] = (), with_scale: bool = False) -> str:
        """As in `return[split=eval]`."""
        pairs = [pair for pair in self.labels if pair[0] not in without]
        if with_scale:
            pairs.append(("scale", self.scale))
        return f"{self.name}[{','.join(map('='.join, sorted(pairs)))}]" if pairs else self.name

    def fits(self, score: str) -> bool:
        """Whether `score` is the name, with any of the labels or the scale in brackets."""
        if not (score.startswith(f"{self.name}[") and score.endswith("]")):
            return score == self.name
        rest = self._in_brackets(score)
        for key, value in (*self.labels, ("scale", self.scale)):
            rest = rest.replace(f",{key}={value},", ",", 1)
        return rest == ","

    def is_spelled_by(self, score: str, labels: Sequence[str]) -> bool:
        """Whether `score` and the `labels` that are asked for leave none of its own unsaid."""
        said = self._in_brackets(score)
        return all(key in labels or f",{key}={value}," in said for key, value in self.labels)

    def _in_brackets(self, score: str) -> str:
        """With a comma on either side of each pair. A label may hold commas, so it is not split."""
        return f",{score[len(self.name) + 1 : -1]},"


def read_run(path: str, query: Query) -> FileLog:
    from rri_metrics.logs import RLRun  # Not earlier: it loads torch.

    with RLRun(path, read_only=True) as run:
        config = configure({}, run.config())
        sizes: Counter[_SeriesName] = Counter()
        for info in run.list_series():
            if info.scale != _ENVIRONMENT_STEP:
                labels = tuple(sorted(info.labels.items()))
                sizes[_SeriesName(info.name, info.scale, labels)] += info.points
        titles = _titles(sizes)
        wanted = _wanted(titles, query)
        _limits.check_rows(sum(sizes[x] for _, x in wanted) // max(len(dict(wanted)), 1))
        frames = [
            (score, x, run.to_frame(x.name, scale=x.scale, labels=dict(x.labels)))
            for score, x in wanted
        ]
    return FileLog("RLRun", *_points(frames, config, query), list(titles.values()))


def _titles(found: Iterable[_SeriesName]) -> dict[_SeriesName, str]:
    """The scale is spelled out only where nothing else tells two series apart."""
    counts = Counter(series.title() for series in found)
    return {series: series.title(with_scale=counts[series.title()] > 1) for series in found}


def _wanted(titles: dict[_SeriesName, str], query: Query) -> list[tuple[str, _SeriesName]]:
    """Each score with each series that it fits."""
    if not query.scores:
        return [(title, series) for series, title in titles.items()]
    wanted = []
    for score in query.scores:
        fitting = [series for series in titles if series.fits(score)]
        fitting = [x for x in fitting if x.is_spelled_by(score, query.labels)] or fitting
        if len({series.scale for series in fitting}) > 1:
            names = some([series.title(with_scale=True) for series in fitting])
            raise BadFile(f"{score!r} fits more than one series. Name one of {names}.")
        wanted += [(score, series) for series in fitting]
    return wanted


def _points(
    frames: Sequence[tuple[str, _SeriesName, pd.DataFrame]], config: RunConfig, query: Query
) -> tuple[pd.DataFrame, list[LogWriter]]:
    """With a writer for each scale, and for each value of the labels that are asked for."""
    by_env = "env" in query.labels and "env" not in config
    groups = defaultdict(list)
    for score, series, frame in frames:
        is_spelled = series.is_spelled_by(score, query.labels)
        title = "" if is_spelled else series.title(without=query.labels)
        asked = tuple(pair for pair in series.labels if pair[0] in query.labels)
        envs = frame.groupby("env", observed=True, dropna=False) if by_env else [(None, frame)]
        for env, rows in envs:
            labels = (*asked, ("env", env)) if isinstance(env, str) else asked
            groups[series.scale, labels].append(rows.assign(name=score, title=title))
    if not any(len(frame) for *_, frame in frames):
        return points_of([]), [LogWriter(0, 0, config=config)]
    times = np.concatenate([x["timestamp"].to_numpy("datetime64[ms]") for *_, x in frames])
    start, end = (float(time.astype(np.int64)) / 1000 for time in (times.min(), times.max()))
    parts = []
    writers: list[LogWriter] = []
    for (scale, labels), own in groups.items():
        rows = pd.concat(own, ignore_index=True).rename(columns={"rl_step": "step"})
        has_episodes = scale == _EPISODE
        episodes = rows.groupby(["episode", "env"], observed=True).ngroup() if has_episodes else 0
        points = rows[["name", "title", "step", "value"]]
        parts.append(points.assign(writer=len(writers), episode=episodes))
        texts = {key: as_label(value) for key, value in labels}
        writers.append(LogWriter(start, end, 0, config, texts, has_episodes=has_episodes))
    return pd.concat(parts, ignore_index=True), writers
