"""The rows that hold one series' points, in order of arrival."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from rri_metrics.logs._run.database import Database, SqlRow
from rri_metrics.logs._run.points import NO_EPISODE, SeriesPoints, decode, encode, join

_CHUNK = 8192  # the most points in a chunk
_SMALL_CHUNK = 1024  # a last chunk with fewer points is rewritten together with the next ones
ALL_EPISODES = (NO_EPISODE, 2**63 - 1)


class Chunks(NamedTuple):
    """The chunks of the series with the id `series`, which is None if it was never stored."""

    database: Database
    series: int | None

    def numbers(self) -> list[int]:
        sql = "SELECT number FROM chunks WHERE series = ? ORDER BY number"
        return [number for [number] in self.database.execute(sql, self.series)]

    def select(self, clause: str, *parameters: object) -> Iterator[tuple[int, SeriesPoints]]:
        """The number and the points of each chunk that `clause` selects, oldest first."""
        where = f"WHERE series = ? AND {clause} ORDER BY number"
        for row in self.database.rows("chunks", where, self.series, *parameters):
            yield row[1], decode(*row[-2:])

    def read(self, episodes: tuple[int, int] = ALL_EPISODES, since: int = -1) -> SeriesPoints:
        """The points of a closed range of episodes from an RL step on."""
        low, top = episodes
        clause = "top_episode >= ? AND low_episode <= ? AND top_rl_step >= ?"

        def wanted(points: SeriesPoints) -> SeriesPoints:
            if episodes == ALL_EPISODES and since < 0:
                return points
            in_range = (low <= points.episode) & (points.episode <= top)
            return points.take(in_range & (points.rl_step >= since))

        parts = (wanted(points) for _, points in self.select(clause, low, top, since))
        first = list(islice(parts, 2))
        if len(first) == 1:
            return first[0]
        room, width = self.measure("ifnull(sum(points), 0), max(width)", clause, low, top, since)
        # Filled in place: joining the chunks would need the memory twice.
        dtypes: list[type] = [np.int64] * 4 + [np.float32 if width == 4 else np.float64]
        found, count = SeriesPoints(*(np.empty(room, dtype) for dtype in dtypes)), 0
        for points in chain(first, parts):
            for column, part in zip(found, points, strict=True):
                column[count : count + len(part)] = part
            count += points.size
        return found.take(slice(count))

    def measure(self, aggregates: str, clause: str = "TRUE", *parameters: object) -> SqlRow:
        """SQL aggregates over the chunks that `clause` selects."""
        sql = f"SELECT {aggregates} FROM chunks WHERE series = ? AND {clause}"
        return tuple(self.database.execute(sql, self.series, *parameters).fetchone())

    def append(self, points: SeriesPoints) -> None:
        [last] = self.measure("ifnull(max(number), -1)")
        first, small = last + 1, "number = ? AND points < ? AND width = ?"
        for number, tail in list(self.select(small, last, _SMALL_CHUNK, points.values.itemsize)):
            first, points = number, join([tail, points])
        for number, start in enumerate(range(0, points.size, _CHUNK), first):
            self._put(number, points.take(slice(start, start + _CHUNK)))

    def drop(
        self, is_dropped: Callable[[SeriesPoints], np.ndarray], clause: str, value: int
    ) -> int:
        """Drop points from the chunks that `clause` selects, and return how many they were."""
        sql = f"SELECT number FROM chunks WHERE series = ? AND {clause}"
        count = 0
        for [number] in self.database.execute(sql, self.series, value).fetchall():
            [(_, points)] = self.select("number = ?", number)
            kept = points.take(~is_dropped(points))
            count += points.size - kept.size
            self.database.execute(
                "DELETE FROM chunks WHERE series = ? AND number = ?", self.series, number
            )
            if kept.size:
                self._put(number, kept)
        return count

    def _put(self, number: int, points: SeriesPoints) -> None:
        size = points.size, points.values.itemsize
        bounds = map(int, (points.episode.min(), points.episode.max(), points.rl_step[-1]))
        self.database.put("chunks", self.series, number, *size, *bounds, *encode(points))
