"""Points that wait for a commit, of any number of series, checked in one pass per call."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rri_metrics.logs._run.points import Points, changes, join, stretches
from rri_metrics.logs._run.series import Key, Refused, Rules, Series, counts_steps

# A `Key` as a plain tuple, which is several times cheaper to make.
PlainKey: TypeAlias = tuple[str, str, str, str]

_MAX_SECONDS = 5.0
_MAX_POINTS = 100_000
# A commit has a cost for each series, so thousands of environments get more room.
_POINTS_PER_SERIES = 250


class Call(NamedTuple):
    """The points of one call, sorted by the slots that their series have in the queue."""

    slots: np.ndarray
    points: Points
    rules: Rules
    ends: np.ndarray  # the position of each series' last point
    is_beyond: bool  # whether each point follows all earlier ones of its series


class Queue:
    """Holds only points that lie beyond all of their series, which no rule can refuse.

    For any other point, `Series.admit` decides.
    """

    def __init__(self, load: Callable[[Key], Series]) -> None:
        self._load = load
        self._slots: dict[PlainKey, int] = {}
        self._series: list[Series] = []  # as the file had them
        self._cursors = np.empty((4, 0), np.int64)  # as they are after the queue
        self._size = 0
        self._due = time.monotonic() + _MAX_SECONDS
        self.calls: list[Call] = []

    def prepare(self, keys: Sequence[PlainKey], rules: Rules, points: Points) -> Call:
        """Check points, of one key or of one each, and number them if the run counts."""
        slots = np.array([self._slot(key, rules) for key in keys])
        if len(slots) == 1:
            slots = slots.repeat(points.size)
        elif (slots[1:] < slots[:-1]).any():
            order = slots.argsort(kind="stable")
            slots, points = slots[order], points.take(order)
        edges = np.concatenate([[True], changes(slots), [True]]).nonzero()[0]
        starts, lengths = edges[:-1], edges[1:] - edges[:-1]
        rl_step, episode, minor, top_episode = self._cursors[:, slots[starts]]

        def previous(column: np.ndarray, cursor: np.ndarray) -> np.ndarray:
            shifted = np.concatenate([column[:1], column[:-1]])
            shifted[starts] = cursor
            return shifted

        last_episode = previous(points.episode, episode)
        follows = points.episode == last_episode
        if counts_steps(keys[0][1], rules):
            first = np.where(points.rl_step[starts] == rl_step, minor + 1, 0)
            points.minor[:] = np.arange(points.size) + (first - starts).repeat(lengths)
            if rules.ordered and (fall := (points.episode < last_episode).nonzero()[0]).size:
                key = self._series[slots[fall[0]]].key
                raise Refused(
                    f"Expected the episode of {key} never to decrease, "
                    f"got {points.episode[fall[0]]} after {last_episode[fall[0]]}."
                )
        else:
            follows &= points.minor > previous(points.minor, minor)
        follows |= points.episode > np.maximum(last_episode, top_episode.repeat(lengths))
        # A call has one RL step.
        is_beyond = bool(follows.all() and points.rl_step[0] >= rl_step.max())
        return Call(slots, points, rules, edges[1:] - 1, is_beyond)

    def can_hold(self, call: Call) -> bool:
        room = max(_MAX_POINTS, _POINTS_PER_SERIES * len(self._series)) - self._size
        return call.is_beyond and call.points.size < room and time.monotonic() < self._due

    def push(self, call: Call) -> None:
        slots, last = call.slots[call.ends], call.points.take(call.ends)
        for slot in slots.tolist():
            if not self._series[slot].is_fixed:
                self._series[slot].fix(call.rules)
        top_episode = np.maximum(self._cursors[3, slots], last.episode)
        self._cursors[:, slots] = last.rl_step, last.episode, last.minor, top_episode
        self._size += call.points.size
        self.calls.append(call)

    def by_series(self, calls: Sequence[Call]) -> Iterator[tuple[Series, Rules, list[Points]]]:
        """Each series of `calls` as it was loaded, and its points in parts of one precision."""
        if not calls:
            return
        slots = np.concatenate([call.slots for call in calls])
        points = join([call.points for call in calls])
        origin = np.arange(len(calls)).repeat([call.points.size for call in calls])
        widths = np.array([call.points.values.itemsize for call in calls])
        order = slots.argsort(kind="stable")
        for stretch in stretches(changes(slots[order])):
            own = order[stretch]
            parts = [own[part] for part in stretches(changes(widths[origin[own]]))]
            yield (
                self._series[slots[own[0]]],
                calls[origin[own[0]]].rules,
                [_cast(points.take(part), int(widths[origin[part[0]]])) for part in parts],
            )

    def _slot(self, key: PlainKey, rules: Rules) -> int:
        slot = self._slots.get(key)
        if slot is None:
            series, slot = self._load(Key(*key)), len(self._series)
            if slot == self._cursors.shape[1]:
                self._cursors = np.pad(self._cursors, [(0, 0), (0, slot + 1)])
            self._cursors[:, slot] = series.cursor
            self._series.append(series)
            self._slots[key] = slot
        if self._series[slot].rules != rules or not self._series[slot].is_fixed:
            self._series[slot].check(rules)
        return slot


def _cast(points: Points, width: int) -> Points:
    """Undo the exact widening that joining with float64 values did."""
    return points._replace(values=points.values.astype(f"f{width}", copy=False))
