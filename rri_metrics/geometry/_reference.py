"""What every kind of truth does: measure a cloud against it, in both directions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from rri_metrics._inputs import TensorLike, as_tensor, wrong_shape
from rri_metrics._options import non_negative
from rri_metrics.geometry._arrays import (
    FloatArray,
    PointArray,
    finite_rows,
    of_shape,
    read_rows,
    to_tensor,
)
from rri_metrics.geometry._neighbours import nearest_distances
from rri_metrics.geometry._results import Distances, FScore, SurfaceError, harmonic_mean


class Fit(NamedTuple):
    """All that must be kept of a cloud to know its scores after more points are added."""

    points: int
    accuracy_sum: float
    near: np.ndarray  # how many points are within each threshold of the reference
    nearest: FloatArray  # the distances to the cloud whose mean is the completeness

    def merge(self, other: "Fit") -> "Fit":
        """The fit of both clouds together."""
        return Fit(
            self.points + other.points,
            self.accuracy_sum + other.accuracy_sum,
            self.near + other.near,
            np.minimum(self.nearest, other.nearest),
        )


class Reference(ABC):
    """A truth, with samples that stand for it. Private methods take points relative to `centre`."""

    def __init__(self, samples: PointArray, centre: FloatArray, squared: bool) -> None:
        # By columns, NumPy compares points with a box several times as fast.
        self._samples = np.asfortranarray(samples)
        self._centre, self._squared = centre, squared
        self._low, self._high = np.full(3, -np.inf), np.full(3, np.inf)

    @abstractmethod
    def _to_reference(self, cloud: PointArray) -> FloatArray:
        """The distance from each point to the truth."""

    def _to_points(self, cloud: PointArray, known: FloatArray | float) -> FloatArray:
        """The distances that completeness averages, or `known` where that is less."""
        return nearest_distances(self._samples, cloud, known)

    def _to_points_for_coverage(
        self, fit: Fit, cloud: PointArray, known: FloatArray | float
    ) -> FloatArray:
        """The distances from the samples, after `cloud` was merged into `fit`."""
        return fit.nearest

    def _located(self, to_points: FloatArray) -> tuple[FloatArray, PointArray]:
        """The result of `_to_points` as users get it, and the world points that it starts from."""
        return to_points, self._samples + self._centre

    def error(self, points: TensorLike) -> SurfaceError:
        """The accuracy, completeness and total error of `[N, 3]` points."""
        world, device = read_rows("points", points)
        (fit,) = self._fits([self._local(world)])
        return SurfaceError(*(to_tensor(value, device) for value in self._errors(fit)))

    def fscore(self, points: TensorLike, threshold: TensorLike) -> FScore:
        """The precision, coverage and F-score of a cloud.

        Args:
            points: `[N, 3]` coordinates.
            threshold: The largest distance that counts as near. It is never squared. With `[T]`
                thresholds each result is `[T]`, at the cost of the largest one alone.
        """
        given = as_tensor("threshold", threshold)
        if given.ndim > 1:
            raise wrong_shape("threshold", "[] or [T]", given)
        thresholds = [non_negative("threshold", value) for value in given.reshape(-1).tolist()]
        world, device = read_rows("points", points)
        cloud = self._local(world)
        # Beyond the thresholds, the distance does not matter.
        bound = 2 * max(thresholds, default=0) or math.inf
        to_points = nearest_distances(self._samples, cloud, bound)
        near = _within(self._to_reference(cloud), thresholds)
        scores = shares(near, len(cloud), to_points, thresholds)
        return FScore(*(to_tensor(own.reshape(given.shape), device) for own in scores.T))

    def distances(self, points: TensorLike) -> Distances:
        """The plain distances behind `error` of `[N, 3]` points, for a heat map or a percentile."""
        world, device = read_rows("points", points)
        cloud, to_reference = self._local(world), np.full(len(world), np.nan)
        to_reference[self._counts(world)] = self._to_reference(cloud)
        found = to_reference, *self._located(self._to_points(cloud, math.inf))
        return Distances(*(to_tensor(values, device) for values in found))

    def _counts(self, world: PointArray) -> np.ndarray:
        """Which points are finite and in the box."""
        return np.asarray(finite_rows(world) & inside(world, self._low, self._high))

    def _local(self, world: PointArray) -> PointArray:
        """The points that count, relative to the centre."""
        world = np.asfortranarray(world)
        return np.asarray((world - self._centre).compress(self._counts(world), axis=0))

    def _box(self, low: object, high: object) -> tuple[FloatArray, FloatArray]:
        """The corners of a crop, within those of earlier crops."""
        lows, highs = of_shape("low", low, 3), of_shape("high", high, 3)
        if not (lows <= highs).all():
            raise ValueError(f"Expected `low` <= `high` on every axis, got {span(lows, highs)}.")
        return np.maximum(self._low, lows), np.minimum(self._high, highs)

    def _fits(
        self,
        clouds: list[PointArray],
        known: FloatArray | float = math.inf,
        thresholds: Sequence[float] = (),
    ) -> list[Fit]:
        """The fit of each cloud. Each search toward it stops at its `known` distance."""
        if len(clouds) <= 1:
            found = [(self._to_reference(own), self._to_points(own, known)) for own in clouds]
        else:
            # libigl holds the GIL, but spreads one large query over threads of its own.
            together = self._to_reference(np.concatenate(clouds))
            apart = np.split(together, np.cumsum([len(cloud) for cloud in clouds[:-1]]))
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                back = pool.map(self._to_points, clouds, [known] * len(clouds))
                found = list(zip(apart, back, strict=True))
        return [Fit(len(to), self._sum(to), _within(to, thresholds), fro) for to, fro in found]

    def _errors(self, fit: Fit) -> tuple[float, float, float]:
        """Accuracy, completeness and their total."""
        if not fit.points:
            return math.nan, math.nan, math.nan
        accuracy = fit.accuracy_sum / fit.points
        completeness = self._sum(fit.nearest) / len(fit.nearest)
        return accuracy, completeness, accuracy + completeness

    def _sum(self, distances: FloatArray) -> float:
        return float(np.sum(distances**2 if self._squared else distances))


def shares(
    near: np.ndarray, points: int, to_points: FloatArray, thresholds: Sequence[float]
) -> np.ndarray:
    """A row of precision, coverage and F-score for each threshold."""
    precision = near / (points or math.nan)
    coverage = _within(to_points, thresholds) / len(to_points)
    return np.stack([precision, coverage, list(map(harmonic_mean, precision, coverage))], axis=1)


def inside(points: PointArray, low: FloatArray, high: FloatArray) -> np.ndarray:
    """Which points are in a closed box."""
    x, y, z = ((low[axis] <= own) & (own <= high[axis]) for axis, own in enumerate(points.T))
    return np.asarray(x & y & z)


def span(low: FloatArray, high: FloatArray) -> str:
    return f"{low.tolist()} to {high.tolist()}"


def _within(distances: FloatArray, thresholds: Sequence[float]) -> np.ndarray:
    return np.array([np.count_nonzero(distances <= value) for value in thresholds], dtype=np.int64)
