"""What every kind of truth does: measure a cloud against it, in both directions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, wrong_shape
from rri_metrics._options import non_negative
from rri_metrics.geometry._arrays import (
    FloatArray,
    IndexArray,
    PointArray,
    finite_rows,
    of_shape,
    on_cpu,
    to_device,
    to_numpy,
    to_tensor,
)
from rri_metrics.geometry._fit import Fit, errors_between
from rri_metrics.geometry._neighbours import closer_points, nearest_distances
from rri_metrics.geometry._results import Distances, FScore, SurfaceError, harmonic_mean


class Reached(NamedTuple):
    """The parts of a truth that a cloud comes closer to than was known."""

    parts: IndexArray
    spots: PointArray  # where on each part
    points: IndexArray  # the nearest point of the cloud


class MeasuredView(NamedTuple):
    """One cloud against the truth, before it is merged with the earlier ones."""

    fit: Fit
    near: np.ndarray  # how many points are within each threshold of the truth


class Reference(ABC):
    """A truth, with samples that stand for it. Private methods take points relative to `centre`.

    Completeness is a mean over its parts, which are the samples unless a subclass has others.
    """

    def __init__(self, samples: PointArray, centre: FloatArray, squared: bool) -> None:
        # By columns, NumPy compares points with a box several times as fast.
        self._samples = np.asfortranarray(samples)
        self._centre, self._squared = centre, squared
        self._low, self._high = np.full(3, -np.inf), np.full(3, np.inf)

    @abstractmethod
    def _closest(self, cloud: PointArray) -> tuple[FloatArray, PointArray]:
        """The distance from each point to the truth, and the closest spot on it."""

    @property
    def _parts(self) -> int:
        return len(self._samples)

    def _reached(self, cloud: PointArray, known: FloatArray | float) -> Reached:
        """Search from each part toward `cloud`, no farther than its `known` distance."""
        samples, _, points = closer_points(self._samples, cloud, known)
        return Reached(samples, self._samples.T.take(samples, axis=1).T, points)

    def _to_samples(self, fit: Fit, cloud: PointArray, known: FloatArray | float) -> FloatArray:
        """The distances that coverage counts, after `cloud` was merged into `fit`."""
        return to_numpy(fit.known_distances(self._squared))

    def _located(self, to_points: Tensor) -> tuple[Tensor, PointArray]:
        """A value for each part in the order that users get, and where in the world those are."""
        return to_points, self._samples + self._centre

    def error(self, points: TensorLike) -> SurfaceError:
        """The accuracy, completeness and total error of `[N, 3]` points, with their gradients."""
        world, device = on_cpu("points", points)
        ((fit, _),) = self._measure([self._local(world)])
        return SurfaceError(*(to_device(own, device) for own in fit.error()))

    def fscore(self, points: TensorLike, threshold: TensorLike) -> FScore:
        """The precision, coverage and F-score of a cloud. They are counts, without a gradient.

        Args:
            points: `[N, 3]` coordinates.
            threshold: The largest distance that counts as near. It is never squared. With `[T]`
                thresholds each result is `[T]`, at the cost of the largest one alone.
        """
        given = as_tensor("threshold", threshold)
        if given.ndim > 1:
            raise wrong_shape("threshold", "[] or [T]", given)
        thresholds = [non_negative("threshold", value) for value in given.reshape(-1).tolist()]
        world, device = on_cpu("points", points)
        cloud = to_numpy(self._local(world))
        # Beyond the thresholds, the distance does not matter.
        bound = 2 * max(thresholds, default=0) or math.inf
        to_points = nearest_distances(self._samples, cloud, bound)
        near = _within(self._closest(cloud)[0], thresholds)
        scores = shares(near, len(cloud), to_points, thresholds)
        return FScore(*(to_tensor(own.reshape(given.shape), device) for own in scores.T))

    def distances(self, points: TensorLike) -> Distances:
        """The plain distances behind `error` of `[N, 3]` points, for a heat map or a percentile."""
        world, device = on_cpu("points", points)
        cloud, is_counted = self._local(world), torch.from_numpy(self._is_counted(to_numpy(world)))
        _, spots = self._closest(to_numpy(cloud))
        to_reference = torch.full_like(world[:, 0], math.nan)
        to_reference[is_counted] = errors_between(cloud, torch.from_numpy(spots), squared=False)
        reached = self._reached(to_numpy(cloud), math.inf)
        to_points, samples = self._located(self._to_points(cloud, reached, squared=False))
        found = to_reference, to_points, torch.from_numpy(np.ascontiguousarray(samples))
        return Distances(*(to_device(own, device) for own in found))

    def _is_counted(self, world: PointArray) -> np.ndarray:
        """Which points are finite and in the box."""
        if np.isinf([self._low, self._high]).all():
            return finite_rows(world)
        return np.asarray(finite_rows(world) & inside(world, self._low, self._high))

    def _local(self, world: Float64[Tensor, "given 3"]) -> Float64[Tensor, "points 3"]:
        """A copy of the points that count, relative to the centre."""
        if not (is_counted := self._is_counted(to_numpy(world))).all():
            world = world.index_select(0, torch.from_numpy(np.flatnonzero(is_counted)))
        return world - torch.from_numpy(self._centre)

    def _box(self, low: object, high: object) -> tuple[FloatArray, FloatArray]:
        """The corners of a crop, within those of earlier crops."""
        lows, highs = to_numpy(of_shape("low", low, 3)), to_numpy(of_shape("high", high, 3))
        if not (lows <= highs).all():
            raise ValueError(f"Expected `low` <= `high` on every axis, got {span(lows, highs)}.")
        return np.maximum(self._low, lows), np.minimum(self._high, highs)

    def _blank(self) -> Fit:
        """The fit of no points."""
        nearest = torch.full([self._parts], math.inf, dtype=torch.float64, device="cpu")
        return _fit(nearest[:0], nearest)

    def _measure(
        self,
        clouds: list[Tensor],
        known: FloatArray | float = math.inf,
        thresholds: Sequence[float] = (),
    ) -> list[MeasuredView]:
        """Each cloud against the truth. Each search toward it stops at its `known` distance."""
        arrays = [to_numpy(cloud) for cloud in clouds]
        if len(clouds) <= 1:
            found = [(*self._closest(own), self._reached(own, known)) for own in arrays]
        else:
            # libigl holds the GIL, but spreads one large query over threads of its own.
            ends = np.cumsum([len(own) for own in arrays[:-1]])
            apart = [np.split(own, ends) for own in self._closest(np.concatenate(arrays))]
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                back = pool.map(self._reached, arrays, [known] * len(arrays))
                found = list(zip(*apart, back, strict=True))
        views = []
        for cloud, (distances, spots, reached) in zip(clouds, found, strict=True):
            errors = errors_between(cloud, torch.from_numpy(spots), self._squared)
            fit = _fit(errors, self._to_points(cloud, reached, self._squared))
            views.append(MeasuredView(fit, _within(distances, thresholds)))
        return views

    def _to_points(self, cloud: Tensor, reached: Reached, squared: bool) -> Tensor:
        """The error from each part to its nearest point; infinite if it is not reached."""
        parts, spots, points = map(torch.from_numpy, reached)
        errors = errors_between(cloud.index_select(0, points), spots, squared)
        return cloud.new_full([self._parts], math.inf).scatter_(0, parts, errors)


def _fit(errors: Tensor, nearest: Tensor) -> Fit:
    points, parts = (torch.from_numpy(np.array(len(own))) for own in (errors, nearest))
    return Fit(points, errors.sum(), nearest, parts)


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
