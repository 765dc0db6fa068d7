"""One stored series, and the rules that decide which points it takes."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from rri_metrics.logs._database import Database
from rri_metrics.logs._points import NO_EPISODE, Batch, Points, decode, encode, join, points_of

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

    rules: Rules
    rl_step: int
    episode: int
    minor: int
    top_episode: int


class Write(NamedTuple):
    """A batch on its way into a series."""

    key: Key
    rules: Rules
    batch: Batch


class Refused(ValueError):
    """Points that break a rule of their series."""


def check_rules(key: Key, rules: Rules) -> None:
    """Raise if no series can have these rules."""
    if key.scale != ENVIRONMENT_STEP and any(rules[1:]):
        raise Refused(f"Expected {key} to hold its episode numbers in the minor steps alone.")
    if (rules.own_numbering or rules.from_one) and not rules.ordered:
        raise Refused(f"Expected {key} to be ordered, to number its own steps or count from one.")
    if rules.from_one and (rules.own_numbering or not rules.episodic):
        raise Refused(f"Expected {key} to have episodes and no own numbering, to count from one.")


def counts_steps(key: Key, rules: Rules) -> bool:
    """Whether minor steps start again with each RL step."""
    return key.scale == ENVIRONMENT_STEP and not rules.own_numbering


def advance(cursor: Cursor | None, write: Write) -> Cursor | None:
    """The cursor after a batch that lies beyond all of its series; None for any other batch."""
    key, rules, (rl_step, episode, minors, _, _) = write
    top_episode = int(minors[-1]) if key.scale == EPISODE else episode
    if cursor is None:
        check_rules(key, rules)
    elif rules != cursor.rules:
        option, fixed = next(
            (o, a) for o, a, b in zip(Rules._fields, cursor.rules, rules, strict=True) if a != b
        )
        raise Refused(f"Expected {key} to keep {option}={fixed}, as fixed by its first write.")
    elif rl_step < cursor.rl_step:
        return None
    elif episode != cursor.episode:
        if episode <= cursor.top_episode:
            return None
    elif minors[0] > cursor.minor or (rl_step > cursor.rl_step and counts_steps(key, rules)):
        top_episode = max(top_episode, cursor.top_episode)
    else:
        return None
    return Cursor(rules, rl_step, episode, int(minors[-1]), top_episode)


class Series:
    """A series as one transaction sees it. `save` stores what `admit` took."""

    def __init__(self, database: Database, key: Key) -> None:
        self._database = database
        self._taken: list[Batch] = []
        self.key = key
        self.id: int | None = None
        self.cursor: Cursor | None = None
        self.points = 0
        self.last_message = ""
        where = "WHERE name = ? AND scale = ? AND labels = ? AND env = ?"
        for row in database.rows("series", where, *key):
            self.id, self.points, self.last_message = row[4], row[13], row[14]
            self.cursor = Cursor(Rules(*map(bool, row[5:9])), *row[9:13])

    def admit(self, write: Write) -> Batch | None:
        """Take the new points of `write`, and return the duplicates."""
        key, rules, batch = write
        if cursor := advance(self.cursor, write):
            self.cursor = cursor
            self._taken.append(batch)
            return None
        assert self.cursor is not None
        if batch.rl_step < self.cursor.rl_step:
            return batch
        if rules.ordered and batch.episode == self.cursor.episode:
            rivals = np.array([self.cursor.minor])
        else:
            rivals = self._stored_minors(write)
        last = int(rivals.max(initial=-1))
        if rules.own_numbering and rules.episodic and batch.minors[0] <= min(last, 1):
            self._discard(batch.episode)
            last = -1
        if rules.ordered:
            is_new = np.arange(len(batch.minors)) >= bisect_right(batch.minors, last)
        else:
            is_new = ~np.isin(batch.minors, rivals)
        if is_new.any():
            new = batch.take(is_new)
            self._taken.append(new)
            minor = max(last, int(new.minors[-1]))
            if key.scale == EPISODE:  # only the nearby episodes were looked up
                minor = max(minor, self.cursor.minor)
            top_episode = minor if key.scale == EPISODE else self.cursor.top_episode
            self.cursor = Cursor(rules, new.rl_step, new.episode, minor, top_episode)
        return None if is_new.all() else batch.take(~is_new)

    def save(self) -> None:
        assert self.cursor is not None
        if self.id is None:
            [[self.id]] = self._database.execute("SELECT ifnull(max(id), 0) + 1 FROM series")
        for _, batches in groupby(self._taken, lambda batch: batch.values.itemsize):
            points = points_of(list(batches))
            if self.key.scale == EPISODE:
                points = points._replace(episode=points.minor)
            self._append(points)
        self._taken = []
        rules, *position = self.cursor
        row = (*self.key, self.id, *map(int, rules), *position, self.points, self.last_message)
        self._database.put("series", *row)

    def chunk_numbers(self) -> list[int]:
        sql = "SELECT number FROM chunks WHERE series = ? ORDER BY number"
        return [number for [number] in self._database.execute(sql, self.id)]

    def chunks(self, clause: str, *parameters: object) -> Iterator[tuple[int, Points]]:
        """The number and the points of each chunk that `clause` selects, oldest first."""
        where = f"WHERE series = ? AND {clause} ORDER BY number"
        for row in self._database.rows("chunks", where, self.id, *parameters):
            yield row[1], decode(*row[-2:])

    def read(self, episodes: tuple[int, int] = ALL_EPISODES, since: int = 0) -> Points:
        """The points of a closed range of episodes from an RL step on, in order of arrival."""
        low, top = episodes
        clause = "top_episode >= ? AND low_episode <= ? AND top_rl_step >= ?"
        sql = f"SELECT ifnull(sum(points), 0), max(width) FROM chunks WHERE series = ? AND {clause}"
        [[room, width]] = self._database.execute(sql, self.id, low, top, since)
        # Filled in place: joining the chunks would need the memory twice.
        dtypes: list[Any] = [np.int64] * 4 + [np.float32 if width == 4 else np.float64]
        found, count = Points(*(np.empty(room, dtype) for dtype in dtypes)), 0
        for _, points in self.chunks(clause, low, top, since):
            if episodes != ALL_EPISODES or since:
                in_range = (low <= points.episode) & (points.episode <= top)
                points = points.take(in_range & (points.rl_step >= since))
            for column, part in zip(found, points, strict=True):
                column[count : count + len(part)] = part
            count += len(points.values)
        return found.take(slice(count))

    def _stored_minors(self, write: Write) -> np.ndarray:
        """The minor steps that those of `write` could repeat."""
        key, rules, batch = write
        self.save()
        if key.scale == EPISODE:
            return self.read((int(batch.minors[0]), int(batch.minors[-1]))).minor
        since = batch.rl_step if counts_steps(key, rules) else 0
        return self.read((batch.episode, batch.episode), since).minor

    def _discard(self, episode: int) -> None:
        self.save()
        for number, points in list(self.chunks("? BETWEEN low_episode AND top_episode", episode)):
            kept = points.take(points.episode != episode)
            self.points -= len(points.values) - len(kept.values)
            self._database.execute(
                "DELETE FROM chunks WHERE series = ? AND number = ?", self.id, number
            )
            if len(kept.values):
                self._put_chunk(number, kept)

    def _append(self, points: Points) -> None:
        self.points += len(points.values)
        sql = "SELECT ifnull(max(number), -1) FROM chunks WHERE series = ?"
        [[last]] = self._database.execute(sql, self.id)
        first, small = last + 1, "number = ? AND points < ? AND width = ?"
        for number, tail in list(self.chunks(small, last, _SMALL_CHUNK, points.values.itemsize)):
            first, points = number, join([tail, points])
        for number, start in enumerate(range(0, len(points.values), _CHUNK), first):
            self._put_chunk(number, points.take(slice(start, start + _CHUNK)))

    def _put_chunk(self, number: int, points: Points) -> None:
        size = len(points.values), points.values.itemsize
        bounds = map(int, (points.episode.min(), points.episode.max(), points.rl_step[-1]))
        self._database.put("chunks", self.id, number, *size, *bounds, *encode(points))
