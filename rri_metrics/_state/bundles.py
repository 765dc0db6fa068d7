"""The states that consist of several accumulators."""

from dataclasses import dataclass

from rri_metrics._state.accumulator import Bundle
from rri_metrics._state.counts import Counts
from rri_metrics._state.moments import Moments
from rri_metrics._state.recent import Recent
from rri_metrics._state.windows import Windows


@dataclass(frozen=True, eq=False)
class Tracked(Bundle):
    """What an agent logged. `progress` is filled only to report."""

    scalars: Moments
    windows: Windows
    progress: Moments


@dataclass(frozen=True, eq=False)
class Collected(Bundle):
    """A collector's telemetry."""

    sampling: Moments  # one sample per call, keyed by result and role
    episodes: Moments
    windows: Windows


@dataclass(frozen=True, eq=False)
class Sketch(Bundle):
    """A distribution in buckets."""

    moments: Moments
    counts: Counts


@dataclass(frozen=True, eq=False)
class EpisodeState(Bundle):
    """Finished episodes: in `totals` without a window, and in `recent` with one."""

    totals: Moments
    recent: Recent
    had: Counts  # for each extra, nonzero once some step has had a value
