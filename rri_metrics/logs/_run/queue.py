"""Points that wait for a commit, of any number of series, checked in one pass per call."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rri_metrics.logs._run.points import Coordinate, SeriesPoints, changes, stretches
from rri_metrics.logs._run.series import Cursor, Rules, SeriesKey, StoredSeries, counts_steps

Load: TypeAlias = Callable[[list[SeriesKey]], list[StoredSeries]]

_MAX_POINTS = 100_000
# A commit has a cost for each series, so thousands of environments get more room.
_POINTS_PER_SERIES = 250

_UNREACHABLE = Cursor(rl_step=2**63 - 1)


class Call(NamedTuple):
    """A value for each name and environment, name by name; or all values for one such pair.

    Its arrays are its own, since the caller may refill theirs while it waits.
    """

    names: Sequence[str]
    scale: str
    labels: str
    envs: Sequence[str]
    rules: Rules
    values: np.ndarray
    rl_step: int
    episode: Coordinate
    minor: Coordinate  # unused where the run counts steps, which it does at the commit
    timestamp: Coordinate


class Slot(NamedTuple):
    """A series, the rules that its queued points assume, and its cursor as the file had it."""

    key: SeriesKey
    rules: Rules
    cursor: Cursor


class Staged(NamedTuple):
    """A call, and what the queue has found out about it."""

    call: Call
    slots: np.ndarray  # one for each value
    is_beyond: bool  # whether each point follows all earlier ones of its series
    total: int  # the points in the queue, up to and including these


class PointQueue:
    """Holds only points that lie beyond all of their series, which no rule can refuse.

    For any other point, `StoredSeries.admit` decides. A call is held by appending it to `held`,
    and all else is derived from that, so an interrupt leaves all of the call or none.
    """

    def __init__(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds
        self._slots: list[Slot] = []
        self._numbers: dict[tuple[str, str, str, Rules], dict[str, int]] = {}  # slots by env
        self._rules: dict[SeriesKey, Rules] = {}
        self._recent: tuple[object, np.ndarray, bool] = None, np.empty(0), False
        # A column per slot, which may lack the last held call. `top_episode` stays as in the file.
        self._cursors = np.empty((4, 0), np.int64)
        self.held: list[Staged] = []
        self.has_new_series = False

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def can_hold(self, staged: Staged) -> bool:
        room = max(_MAX_POINTS, _POINTS_PER_SERIES * len(self._slots))
        return staged.is_beyond and staged.total < room and not self.is_due

    def stage(self, call: Call, load: Load) -> Staged:
        """Compare `call` with the held points and those in the file."""
        slots, has_repeats = self._slots_of(call, load)
        if len(slots) < len(call.values):
            slots, has_repeats = slots.repeat(len(call.values)), True
        goes_on = not has_repeats and self._goes_on(call, slots)
        is_beyond = goes_on or self._is_beyond(call, slots, has_repeats)
        total = len(slots) + (self.held[-1].total if self.held else 0)
        return Staged(call, slots, is_beyond, total)

    def with_new_episodes(self, call: Call, load: Load) -> Call:
        """`call`, with each episode number raised until it is new under all of the names."""
        _, episode, _, top_episode = self._cursors_of(self._slots_of(call, load)[0])
        tops = np.maximum(episode, top_episode)
        taken = dict(zip(call.envs, tops.reshape(len(call.names), -1).max(0).tolist(), strict=True))
        numbers = np.array(call.episode, ndmin=1)
        for place, env in enumerate(call.envs):
            taken[env] = numbers[place] = max(taken[env] + 1, numbers[place])
        numbers = np.tile(numbers, len(call.names))
        return call._replace(episode=numbers, minor=numbers)

    def by_series(
        self, staged: Sequence[Staged]
    ) -> Iterator[tuple[Slot, SeriesPoints, np.ndarray]]:
        """Each series of some calls, its points, and the bytes that each value came in."""
        if not staged:
            return
        calls, slots_of_calls, _, _ = zip(*staged, strict=True)
        sizes = list(map(len, slots_of_calls))
        # In a small type, NumPy sorts by radix.
        small = np.min_scalar_type(len(self._slots))
        slots = np.concatenate(slots_of_calls, dtype=small, casting="unsafe")
        origin = np.arange(len(calls), dtype=np.int32).repeat(sizes)
        *_, values, rl_steps, episodes, minors, timestamps = zip(*calls, strict=True)
        widths = [part.itemsize for part in values]
        columns = [
            _joined(x, sizes) for x in (rl_steps, episodes, minors, timestamps, values, widths)
        ]
        order = slots.argsort(kind="stable")
        for stretch in stretches(changes(slots[order])):
            own = order[stretch]
            own_calls = origin[own].astype(np.intp)
            *points, width = (x[own if len(x) == len(slots) else own_calls] for x in columns)
            yield self._slots[slots[own[0]]], SeriesPoints(*points), width

    def _goes_on(self, call: Call, slots: np.ndarray) -> bool:
        """The usual vector step: the environments of the last call, each in the same episode."""
        if not self.held or slots is not self.held[-1].slots:
            return False
        last = self.held[-1].call
        return (
            counts_steps(call.scale, call.rules)
            and call.rl_step >= last.rl_step
            and np.asarray(call.episode).tobytes() == np.asarray(last.episode).tobytes()
        )

    def _is_beyond(self, call: Call, slots: np.ndarray, has_repeats: bool) -> bool:
        before = self._cursors_of(slots)
        rl_step, episode, minor, top_episode = before[0], before[1], before[2], before[3]
        if has_repeats:  # each is compared with the one before it in the call
            order = slots.argsort(kind="stable")
            is_repeat = ~changes(slots[order])
            later, earlier = order[1:][is_repeat], order[:-1][is_repeat]
            for last, column in (episode, call.episode), (minor, call.minor):
                last[later] = column if isinstance(column, int) else column[earlier]
        follows = episode == call.episode
        if not counts_steps(call.scale, call.rules):
            follows &= minor < call.minor
        follows |= np.maximum(episode, top_episode) < call.episode
        # On short arrays, these are several times as fast as `all` and `max`.
        return bool(follows[follows.argmin()] and rl_step[rl_step.argmax()] <= call.rl_step)

    def _cursors_of(self, slots: np.ndarray) -> np.ndarray:
        """A copy of the cursors after all held points. Catching up twice does no harm."""
        if self.held:
            call, held, _, _ = self.held[-1]
            for row, column in enumerate((call.rl_step, call.episode, call.minor)):
                self._cursors[row][held] = column
        return self._cursors.take(slots, axis=1)

    def _slots_of(self, call: Call, load: Load) -> tuple[np.ndarray, bool]:
        """The slot of each name and environment, and whether any of them comes twice."""
        series = call.names, call.scale, call.labels, call.envs, call.rules
        if series != self._recent[0]:
            try:
                slots = self._look_up(call)
            except KeyError:
                self._add_slots(call, load)
                slots = self._look_up(call)
            has_repeats = len(set(slots)) < len(slots)
            self._recent = series, np.fromiter(slots, np.intp, len(slots)), has_repeats
        return self._recent[1:]

    def _look_up(self, call: Call) -> list[int]:
        slots: list[int] = []
        for name in call.names:
            numbers = self._numbers[name, call.scale, call.labels, call.rules]
            slots += map(numbers.__getitem__, call.envs)
        return slots

    def _add_slots(self, call: Call, load: Load) -> None:
        family = call.scale, call.labels, call.rules
        numbers = {name: self._numbers.setdefault((name, *family), {}) for name in call.names}
        keys = [
            SeriesKey(name, call.scale, call.labels, env)
            for name in call.names
            for env in dict.fromkeys(call.envs)
            if env not in numbers[name]
        ]
        if len(self._slots) + len(keys) > (room := self._cursors.shape[1]):
            self._cursors = np.pad(self._cursors, [(0, 0), (0, room + len(keys))])
        for series in load(keys):
            key, slot = series.key, len(self._slots)
            series.check(call.rules)
            # Whether an earlier call has fixed other rules shows once the queue is in the file.
            is_contested = self._rules.setdefault(key, call.rules) != call.rules
            self._cursors[:, slot] = _UNREACHABLE if is_contested else series.cursor
            self._slots.append(Slot(key, call.rules, series.cursor))
            self.has_new_series |= series.id is None
            numbers[key.name][key.env] = slot


def _joined(parts: Sequence[Coordinate], sizes: list[int]) -> np.ndarray:
    """One column of many calls: an item per call if each has one number, else one per point."""
    if set(map(type, parts)) == {int}:
        return np.array(parts, np.int64)
    pairs = zip(parts, sizes, strict=True)
    return np.concatenate([np.full(n, x, np.int64) if isinstance(x, int) else x for x, n in pairs])
