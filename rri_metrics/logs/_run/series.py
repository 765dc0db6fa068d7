"""One stored series, and the rules that decide which points it takes."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from rri_metrics.logs._run.chunks import ALL_EPISODES, Chunks
from rri_metrics.logs._run.database import Database, SqlRow
from rri_metrics.logs._run.points import NO_EPISODE, SeriesPoints, changes, join, stretches

ML_STEP, EPISODE, ENVIRONMENT_STEP = SCALES = ("ML_STEP", "EPISODE", "ENVIRONMENT_STEP")

_WHERE_KEY = "WHERE name = ? AND scale = ? AND labels = ? AND env = ?"


class SeriesKey(NamedTuple):
    """The identity of a series. `labels` is canonical JSON, and `env` is empty per update."""

    name: str
    scale: str
    labels: str
    env: str

    def __str__(self) -> str:
        labels = f" {self.labels}" if json.loads(self.labels) else ""
        return f"`{self.name}`{labels}" + (f" of environment {self.env!r}" if self.env else "")


class Rules(NamedTuple):
    """What the first write fixes for the life of a series."""

    ordered: bool = True
    episodic: bool = False
    own_numbering: bool = False
    from_one: bool = False


class Cursor(NamedTuple):
    """Where a series stands: its last RL step and episode, and the highest minor step there."""

    rl_step: int = -1
    episode: int = NO_EPISODE
    minor: int = -1
    top_episode: int = NO_EPISODE


class Write(NamedTuple):
    """Points for one series, and the rules that they assume."""

    key: SeriesKey
    rules: Rules
    points: SeriesPoints


class Refused(ValueError):
    """Points that break a rule of their series."""


def counts_steps(scale: str, rules: Rules) -> bool:
    """Whether minor steps start again with each RL step."""
    return scale == ENVIRONMENT_STEP and not rules.own_numbering


def batch_edges(points: SeriesPoints, rules: Rules) -> np.ndarray:
    """For each gap between points, whether a batch ends there, at a new RL step or episode."""
    return np.asarray(changes(points.rl_step) | (changes(points.episode) & rules.episodic))


class Places:
    """The episodes and minor steps that an unordered series holds, from an episode and RL step on.

    Shuffled episodes overlap every chunk, so asking the file each time would take quadratic time.
    """

    def __init__(self, chunks: Chunks, low_episode: int, since: int) -> None:
        self.low_episode, self.since = low_episode, since
        self.row: SqlRow = ()  # the series as last saved; another row means another writer
        self._taken: set[tuple[int, int]] = set()
        self.top_minor: dict[int, int] = {}  # by episode
        self.add(chunks.read((low_episode, ALL_EPISODES[1]), since))

    def add(self, points: SeriesPoints) -> None:
        for episode, minor in _places(points):
            self._taken.add((episode, minor))
            self.top_minor[episode] = max(minor, self.top_minor.get(episode, -1))

    def lacks(self, points: SeriesPoints) -> np.ndarray:
        return np.array([place not in self._taken for place in _places(points)])


class StoredSeries:
    """A series as one transaction sees it. `save` stores what the other methods changed."""

    def __init__(self, database: Database, key: SeriesKey) -> None:
        self._database = database
        self._taken: list[SeriesPoints] = []
        self._offered: dict[int, int] = {}  # for each episode, the last minor step given to `admit`
        self._places: Places | None = None
        self._row: SqlRow = ()
        self.key = key
        self.id: int | None = None
        self.is_fixed = False
        self.rules = Rules()
        self.cursor = Cursor()
        self.points = 0
        self.last_message = ""

    @staticmethod
    def load(database: Database, key: SeriesKey) -> "StoredSeries":
        """The stored series, or an empty one."""
        rows = list(database.rows("series", _WHERE_KEY, *key))
        return StoredSeries.of_row(database, rows[0]) if rows else StoredSeries(database, key)

    @staticmethod
    def of_row(database: Database, row: SqlRow) -> "StoredSeries":
        series = StoredSeries(database, SeriesKey(*row[:4]))
        series._row, series.id, series.points, series.last_message = row, row[4], row[13], row[14]
        series.rules, series.is_fixed = Rules(*map(bool, row[5:9])), True
        series.cursor = Cursor(*row[9:13])
        return series

    @property
    def chunks(self) -> Chunks:
        return Chunks(self._database, self.id)

    def check(self, rules: Rules) -> None:
        """Raise unless this series can take points under `rules`."""
        if self.is_fixed and rules == self.rules:
            return
        key = self.key
        for option, fixed, given in zip(Rules._fields, self.rules, rules, strict=True):
            if self.is_fixed and given != fixed:
                raise Refused(f"Expected {key} to keep {option}={fixed}, as in its first write.")
        if key.scale != ENVIRONMENT_STEP and any(rules[1:]):
            raise Refused(
                f"Expected {key} to have its episode numbers as minor steps, and no flags."
            )
        if (rules.own_numbering or rules.from_one) and not rules.ordered:
            raise Refused(f"Expected {key} to be ordered, to have own numbering or count from one.")
        if rules.from_one and (rules.own_numbering or not rules.episodic):
            raise Refused(
                f"Expected {key} to have episodes and no own numbering, to count from one."
            )

    def fix(self, rules: Rules) -> None:
        self.check(rules)
        self.rules, self.is_fixed = rules, True

    def admit(
        self, points: SeriesPoints, *, restarts: Literal["any", "first", "none"]
    ) -> list[SeriesPoints]:
        """Take the new ones of `points`, and return the duplicates.

        `restarts` says which steps may restart their episode: any that are not merely sent again,
        only the first of that episode (so that a call discards nothing of itself), or none.
        """
        duplicates = []
        if not self.rules.ordered and self._places is None:
            places = self._database.memo.pop(self.key, None)
            if isinstance(places, Places) and places.row == self._row and not self._taken:
                self._places = places
        falls = points.minor[1:] <= points.minor[:-1]
        for part in stretches(batch_edges(points, self.rules) | falls):
            batch = points.take(part)
            is_new = self._admit_batch(batch, restarts)
            self._offered[int(batch.episode[0])] = int(batch.minor[-1])
            if not is_new.all():
                duplicates.append(batch.take(~is_new))
        return duplicates

    def extend(self, points: SeriesPoints, last_minor: int = -1) -> None:
        """Take points that are known to be new. Their episode may hold `last_minor` already."""
        self._taken.append(points)
        rl_step, episode, minor = (int(column[-1]) for column in points[:3])
        if self._places is not None and self._places.since == self._since(rl_step):
            self._places.add(points)
        top_episode = max(episode, self.cursor.top_episode)
        self.cursor = Cursor(rl_step, episode, max(minor, last_minor), top_episode)

    def rewind(self, rl_step: int) -> None:
        """Drop the stored points after `rl_step`."""
        chunks = self.chunks
        self.points -= chunks.drop(lambda p: p.rl_step > rl_step, "top_rl_step > ?", rl_step)
        self.cursor = Cursor()
        if self.points:
            rl_step, top_episode = chunks.measure("max(top_rl_step), max(top_episode)")
            newest = chunks.read(since=rl_step)
            episode = int(newest.episode[-1])
            minor = int(newest.minor[newest.episode == episode].max())
            self.cursor = Cursor(rl_step, episode, minor, top_episode)

    def save(self, last_message: str = "") -> None:
        """`last_message` is the digest of the message that made this change, if one did."""
        if self.id is None:
            [[self.id]] = self._database.execute("SELECT ifnull(max(id), 0) + 1 FROM series")
        for _, alike in groupby(self._taken, lambda points: points.values.itemsize):
            points = join(list(alike))
            self.chunks.append(points)
            self.points += points.size
        self._taken = []
        state = (*map(int, self.rules), *self.cursor, self.points, last_message)
        self._row = (*self.key, self.id, *state)
        if self.points:
            self._database.put("series", *self._row)
        else:
            self._database.execute(f"DELETE FROM series {_WHERE_KEY}", *self.key)
        self._database.memo.pop(self.key, None)
        if self._places is not None:
            self._places.row = self._row
            self._database.memo[self.key] = self._places

    def _admit_batch(self, batch: SeriesPoints, restarts: str) -> np.ndarray:
        """Which points were new, of some that share an RL step and whose minor steps increase."""
        if batch.rl_step[0] < self.cursor.rl_step:
            return np.zeros(batch.size, bool)
        is_new, last = self._compare(batch)
        if batch.minor[0] <= min(last, 1) and self._is_restart(batch, restarts):
            episode = int(batch.episode[0])
            clause = "? BETWEEN low_episode AND top_episode"
            self.points -= self._saved().drop(lambda p: p.episode == episode, clause, episode)
            is_new[:], last = True, -1
        if is_new.any():
            self.extend(batch.take(is_new), last)
        return is_new

    def _compare(self, batch: SeriesPoints) -> tuple[np.ndarray, int]:
        """Which points are not stored yet, and the highest minor step that they could repeat."""
        rl_step, episode, minor = (int(column[0]) for column in batch[:3])
        cursor, ordered, since = self.cursor, self.rules.ordered, self._since(rl_step)
        if episode > cursor.top_episode or since > cursor.rl_step:
            last = -1
        elif self.key.scale == EPISODE and ordered:
            last = cursor.top_episode
        elif episode == cursor.episode and (ordered or minor > cursor.minor):
            last = cursor.minor
        elif ordered:
            last = int(self._saved().read((episode, episode), since).minor.max(initial=-1))
        else:
            places = self._places
            if places is None or places.since != since or episode < places.low_episode:
                # Twice as far back as needed, so that falling episodes are not read each time.
                low = max(2 * episode - cursor.top_episode, NO_EPISODE)
                places = self._places = Places(self._saved(), low, since)
            return places.lacks(batch), places.top_minor.get(episode, -1)
        return batch.minor > last, last

    def _is_restart(self, batch: SeriesPoints, restarts: str) -> bool:
        """Whether a batch that goes back to step 0 or 1 starts its episode anew."""
        episode = int(batch.episode[0])
        if restarts == "none" or not (self.rules.own_numbering and self.rules.episodic):
            return False
        if restarts == "first":
            return episode not in self._offered
        if episode in self._offered and batch.minor[0] > self._offered[episode]:
            return False  # the sender went on from step 0, and not back
        stored = self._saved().read((episode, episode), int(batch.rl_step[0]))
        stored = stored.take(stored.minor >= batch.minor[0])
        both = slice(min(stored.size, batch.size))
        is_resent = stored.size and all(
            np.array_equal(ours, theirs, equal_nan=True)
            for ours, theirs in zip(stored.take(both), batch.take(both), strict=True)
        )
        return not is_resent

    def _since(self, rl_step: int) -> int:
        """The first RL step that may hold a duplicate of a point at `rl_step`."""
        return rl_step if counts_steps(self.key.scale, self.rules) else -1

    def _saved(self) -> Chunks:
        self.save()
        return self.chunks


def _places(points: SeriesPoints) -> Iterator[tuple[int, int]]:
    return zip(points.episode.tolist(), points.minor.tolist(), strict=True)
