"""The points of RL series as columns, and their form on disk."""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

Coordinate: TypeAlias = int | np.ndarray  # one number for all points, or one for each

NO_EPISODE = -1


class SeriesPoints(NamedTuple):
    """One int64 column for each coordinate, and the float32 or float64 values.

    On the episode scale, `episode` and `minor` are the same.
    """

    rl_step: np.ndarray
    episode: np.ndarray
    minor: np.ndarray
    timestamp: np.ndarray
    values: np.ndarray

    @property
    def size(self) -> int:
        return len(self.values)

    def take(self, index: slice | np.ndarray) -> "SeriesPoints":
        return SeriesPoints(*[column[index] for column in self])


def points_of(values: np.ndarray, *coordinates: Coordinate) -> SeriesPoints:
    columns = np.empty((4, len(values)), np.int64)
    for place, coordinate in enumerate(coordinates):
        columns[place] = coordinate
    return SeriesPoints._make([*columns, values])


def join(parts: Sequence[SeriesPoints]) -> SeriesPoints:
    return (
        parts[0]
        if len(parts) == 1
        else SeriesPoints(*map(np.concatenate, zip(*parts, strict=True)))
    )


def changes(column: np.ndarray) -> np.ndarray:
    """For each gap between the items of `column`, whether they differ."""
    return np.asarray(column[1:] != column[:-1])


def stretches(is_cut: np.ndarray) -> list[slice]:
    """The parts of a sequence, given for each gap between its items whether it is cut there."""
    edges = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(is_cut) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def count_within(column: np.ndarray, first: int, out: np.ndarray) -> np.ndarray:
    """`first`, `first + 1` and so on, starting again wherever `column` changes."""
    starts = changes(column).nonzero()[0] + 1
    out[:] = 1
    out[:1] = first
    out[starts] = 1 - _gaps(starts, 0)
    return out.cumsum(out=out)


def encode(points: SeriesPoints) -> tuple[bytes, bytes]:
    """The coordinates, and the values, as little-endian bytes.

    The four coordinate columns are laid end to end. Their differences are mostly long runs of 0
    or 1, so they are stored as the value of each run, then the length of each, compressed.
    """
    differences = np.concatenate(points[:-1])
    differences[1:] -= differences[:-1].copy()
    ends = np.concatenate([changes(differences).nonzero()[0], [len(differences) - 1]])
    runs = np.array([differences[ends], _gaps(ends, -1)], "<i8")
    values = points.values.astype(f"<f{points.values.itemsize}", copy=False)
    return zlib.compress(runs.tobytes(), 1), values.tobytes()


def decode(coordinates: bytes, values: bytes) -> SeriesPoints:
    differences, lengths = np.frombuffer(zlib.decompress(coordinates), "<i8").reshape(2, -1)
    rl_step, episode, minor, timestamp = np.repeat(differences, lengths).cumsum().reshape(4, -1)
    dtype = f"<f{len(values) // len(minor)}"
    return SeriesPoints(rl_step, episode, minor, timestamp, np.frombuffer(values, dtype))


def _gaps(places: np.ndarray, before: int) -> np.ndarray:
    """`np.diff` with `prepend`, which takes several times as long on the small arrays here."""
    return np.asarray(places - np.concatenate([[before], places])[:-1])
