"""One stored series, and the rules that decide which points it takes."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from rri_metrics.logs._run.database import Database
from rri_metrics.logs._run.points import (
    NO_EPISODE,
    Points,
    changes,
    decode,
    encode,
    join,
    stretches,
)

ML_STEP, EPISODE, ENVIRONMENT_STEP = SCALES = ("ML_STEP", "EPISODE", "ENVIRONMENT_STEP")

_CHUNK = 8192  # the most points in a chunk
_SMALL_CHUNK = 1024  # a last chunk with fewer points is rewritten together with the next ones
ALL_EPISODES = (NO_EPISODE, 2**63 - 1)


class Key(NamedTuple):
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

    key: Key
    rules: Rules
    points: Points


class Refused(ValueError):
    """Points that break a rule of their series."""


def counts_steps(scale: str, rules: Rules) -> bool:
    """Whether minor steps start again with each RL step."""
    return scale == ENVIRONMENT_STEP and not rules.own_numbering


def batch_edges(points: Points, rules: Rules) -> np.ndarray:
    """For each gap between points, whether a batch ends there, at a new RL step or episode."""
    return np.asarray(changes(points.rl_step) | (changes(points.episode) & rules.episodic))


class Series:
    """A series as one transaction sees it. `save` stores what `admit` and `extend` took."""

    def __init__(self, database: Database, key: Key) -> None:
        self._database = database
        self._taken: list[Points] = []
        self.key = key
        self.id: int | None = None
        self.is_fixed = False
        self.rules = Rules()
        self.cursor = Cursor()
        self.points = 0
        self.last_message = ""
        where = "WHERE name = ? AND scale = ? AND labels = ? AND env = ?"
        for row in database.rows("series", where, *key):
            self.id, self.points, self.last_message = row[4], row[13], row[14]
            self.cursor = Cursor(*row[9:13])
            self.fix(Rules(*map(bool, row[5:9])))

    def check(self, rules: Rules) -> None:
        """Raise unless this series can take points under `rules`."""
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

    def admit(self, points: Points, *, restarts: Literal["any", "first", "none"]) -> list[Points]:
        """Take the new ones of `points`, and return the duplicates.

        `restarts` says which steps may restart their episode: any, only the first of that episode
        in `points` (so that `points` discards nothing of itself), or none.
        """
        duplicates, seen = [], set()
        falls = points.minor[1:] <= points.minor[:-1]
        for part in stretches(batch_edges(points, self.rules) | falls):
            batch = points.take(part)
            episode = int(batch.episode[0])
            may_restart = restarts == "any" or (restarts == "first" and episode not in seen)
            seen.add(episode)
            is_new = self._admit_batch(batch, may_restart)
            if not is_new.all():
                duplicates.append(batch.take(~is_new))
        return duplicates

    def extend(self, points: Points, last_minor: int = -1) -> None:
        """Take points that are known to be new. Their episode may hold `last_minor` already."""
        self._taken.append(points)
        rl_step, episode, minor = (int(column[-1]) for column in points[:3])
        top_episode = max(episode, self.cursor.top_episode)
        self.cursor = Cursor(rl_step, episode, max(minor, last_minor), top_episode)

    def save(self) -> None:
        if self.id is None:
            [[self.id]] = self._database.execute("SELECT ifnull(max(id), 0) + 1 FROM series")
        for _, alike in groupby(self._taken, lambda points: points.values.itemsize):
            self._append(join(list(alike)))
        self._taken = []
        state = (*map(int, self.rules), *self.cursor, self.points, self.last_message)
        self._database.put("series", *self.key, self.id, *state)

    def chunk_numbers(self) -> list[int]:
        sql = "SELECT number FROM chunks WHERE series = ? ORDER BY number"
        return [number for [number] in self._database.execute(sql, self.id)]

    def chunks(self, clause: str, *parameters: object) -> Iterator[tuple[int, Points]]:
        """The number and the points of each chunk that `clause` selects, oldest first."""
        where = f"WHERE series = ? AND {clause} ORDER BY number"
        for row in self._database.rows("chunks", where, self.id, *parameters):
            yield row[1], decode(*row[-2:])

    def read(self, episodes: tuple[int, int] = ALL_EPISODES, since: int = -1) -> Points:
        """The points of a closed range of episodes from an RL step on, in order of arrival."""
        low, top = episodes
        clause = "top_episode >= ? AND low_episode <= ? AND top_rl_step >= ?"
        sql = f"SELECT ifnull(sum(points), 0), max(width) FROM chunks WHERE series = ? AND {clause}"
        [[room, width]] = self._database.execute(sql, self.id, low, top, since)
        # Filled in place: joining the chunks would need the memory twice.
        dtypes: list[Any] = [np.int64] * 4 + [np.float32 if width == 4 else np.float64]
        found, count = Points(*(np.empty(room, dtype) for dtype in dtypes)), 0
        for _, points in self.chunks(clause, low, top, since):
            if episodes != ALL_EPISODES or since >= 0:
                in_range = (low <= points.episode) & (points.episode <= top)
                points = points.take(in_range & (points.rl_step >= since))
            for column, part in zip(found, points, strict=True):
                column[count : count + len(part)] = part
            count += points.size
        return found.take(slice(count))

    def _admit_batch(self, batch: Points, may_restart: bool) -> np.ndarray:
        """Which points were new, of some that share an RL step and whose minor steps increase."""
        if batch.rl_step[0] < self.cursor.rl_step:
            return np.zeros(batch.size, bool)
        rules, rivals = self.rules, self._rivals(batch)
        last = int(rivals.max(initial=-1))
        goes_back_to_start = batch.minor[0] <= min(last, 1)
        if may_restart and rules.own_numbering and rules.episodic and goes_back_to_start:
            self._discard(int(batch.episode[0]))
            last = -1
        is_new = batch.minor > last if rules.ordered else ~np.isin(batch.minor, rivals)
        if is_new.any():
            self.extend(batch.take(is_new), last)
        return is_new

    def _rivals(self, batch: Points) -> np.ndarray:
        """The stored minor steps that `batch` could repeat, or the highest where that will do."""
        rl_step, episode, minor = (int(column[0]) for column in batch[:3])
        cursor, ordered = self.cursor, self.rules.ordered
        since = rl_step if counts_steps(self.key.scale, self.rules) else -1
        if episode > cursor.top_episode or since > cursor.rl_step:
            return np.empty(0, np.int64)
        if self.key.scale == EPISODE:
            if ordered:
                return np.array([cursor.top_episode])
        elif episode == cursor.episode and (ordered or minor > cursor.minor):
            return np.array([cursor.minor])
        self.save()
        return self.read((episode, int(batch.episode[-1])), since).minor

    def _discard(self, episode: int) -> None:
        self.save()
        for number, points in list(self.chunks("? BETWEEN low_episode AND top_episode", episode)):
            kept = points.take(points.episode != episode)
            self.points -= points.size - kept.size
            self._database.execute(
                "DELETE FROM chunks WHERE series = ? AND number = ?", self.id, number
            )
            if kept.size:
                self._put_chunk(number, kept)

    def _append(self, points: Points) -> None:
        self.points += points.size
        sql = "SELECT ifnull(max(number), -1) FROM chunks WHERE series = ?"
        [[last]] = self._database.execute(sql, self.id)
        first, small = last + 1, "number = ? AND points < ? AND width = ?"
        for number, tail in list(self.chunks(small, last, _SMALL_CHUNK, points.values.itemsize)):
            first, points = number, join([tail, points])
        for number, start in enumerate(range(0, points.size, _CHUNK), first):
            self._put_chunk(number, points.take(slice(start, start + _CHUNK)))

    def _put_chunk(self, number: int, points: Points) -> None:
        size = points.size, points.values.itemsize
        bounds = map(int, (points.episode.min(), points.episode.max(), points.rl_step[-1]))
        self._database.put("chunks", self.id, number, *size, *bounds, *encode(points))
