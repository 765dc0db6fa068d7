"""The points of an RL series: in batches as they come, and in columns as they are stored."""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

NO_EPISODE = -1


class Batch(NamedTuple):
    """Points that share an RL step and an episode. Their minor steps increase strictly.

    A range and a single timestamp keep the usual batch cheap to make.
    """

    rl_step: int
    episode: int
    minors: range | np.ndarray
    timestamps: int | np.ndarray
    values: np.ndarray

    def take(self, index: slice | np.ndarray) -> "Batch":
        minors = self.minors
        if isinstance(minors, range):
            minors = np.arange(minors.start, minors.stop)
        timestamps = np.broadcast_to(self.timestamps, len(minors))
        return Batch(
            self.rl_step, self.episode, minors[index], timestamps[index], self.values[index]
        )


def cut_where_minors_fall(batch: Batch) -> list[Batch]:
    """Proper batches from one whose minor steps are in any order."""
    if isinstance(batch.minors, range):
        return [batch]
    return [batch.take(part) for part in stretches(batch.minors[1:] <= batch.minors[:-1])]


def stretches(is_cut: np.ndarray) -> list[slice]:
    """The parts of a sequence, given for each gap between its items whether it is cut there."""
    edges = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(is_cut) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]


class Points(NamedTuple):
    """One int64 column for each coordinate, and the float32 or float64 values."""

    rl_step: np.ndarray
    episode: np.ndarray
    minor: np.ndarray
    timestamp: np.ndarray
    values: np.ndarray

    def take(self, index: slice | np.ndarray) -> "Points":
        return Points(*(column[index] for column in self))


def join(parts: Sequence[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def points_of(batches: Sequence[Batch]) -> Points:
    rl_steps, episodes, minors, timestamps, values = zip(*batches, strict=True)
    counts = np.array([len(part) for part in values])
    starts = counts.cumsum() - counts

    def expand(parts: Sequence[Any], stride: int = 0) -> np.ndarray:
        """A part is a first value, from which the column goes on by `stride`, or an array."""
        firsts = [0 if type(part) is np.ndarray else part for part in parts]
        column = np.repeat(np.array(firsts, np.int64) - stride * starts, counts)
        if stride:
            column += stride * np.arange(len(column))
        for start, part in zip(starts.tolist(), parts, strict=True):
            if type(part) is np.ndarray:
                column[start : start + len(part)] = part
        return column

    return Points(
        np.repeat(rl_steps, counts),
        np.repeat(episodes, counts),
        expand([part.start if type(part) is range else part for part in minors], stride=1),
        expand(timestamps),
        np.concatenate(values),
    )


def encode(points: Points) -> tuple[bytes, bytes]:
    """The coordinates, and the values, as little-endian bytes.

    The four coordinate columns are laid end to end. Their differences are mostly long runs of 0
    or 1, so they are stored as the value of each run, then the length of each, compressed.
    """
    differences = np.concatenate(points[:-1])
    differences[1:] -= differences[:-1].copy()
    ends = np.append(np.flatnonzero(differences[1:] != differences[:-1]), len(differences) - 1)
    runs = np.array([differences[ends], np.diff(ends, prepend=-1)], "<i8")
    values = points.values.astype(f"<f{points.values.itemsize}", copy=False)
    return zlib.compress(runs.tobytes(), 1), values.tobytes()


def decode(coordinates: bytes, values: bytes) -> Points:
    differences, lengths = np.frombuffer(zlib.decompress(coordinates), "<i8").reshape(2, -1)
    rl_step, episode, minor, timestamp = np.repeat(differences, lengths).cumsum().reshape(4, -1)
    dtype = f"<f{len(values) // len(minor)}"
    return Points(rl_step, episode, minor, timestamp, np.frombuffer(values, dtype))
