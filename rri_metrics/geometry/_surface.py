"""The true surface, and how far a point cloud is from it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, wrong_shape
from rri_metrics._options import non_negative, whole_number
from rri_metrics.geometry._arrays import (
    Points,
    Values,
    rows_of_three,
    to_numpy,
    to_tensor,
)
from rri_metrics.geometry._mesh import triangles_of
from rri_metrics.geometry._neighbours import nearest_distances
from rri_metrics.geometry._results import FScore, SurfaceError, harmonic_mean
from rri_metrics.geometry._search import TriangleSearch
from rri_metrics.geometry._triangles import areas, clip, sample_evenly


class Fit(NamedTuple):
    """All that must be kept of a cloud to know its error after more points are added."""

    points: int
    accuracy_sum: float
    nearest: Values  # from each surface sample to the nearest point

    def merge(self, other: "Fit") -> "Fit":
        """The fit of both clouds together."""
        return Fit(
            self.points + other.points,
            self.accuracy_sum + other.accuracy_sum,
            np.minimum(self.nearest, other.nearest),
        )


class ReferenceSurface:
    r"""A triangle mesh to measure point clouds against.

    For points $P$ and the surface $S$ of area $A$,

    $$\text{accuracy} = \frac{1}{|P|} \sum_{p \in P} d(p, S)^2, \qquad
    \text{completeness} = \frac{1}{A} \int_S d(s, P)^2 \, ds.$$

    The search structure and the samples for the integral are built once. Points that are not
    finite are left out. The work is done on the CPU in float64; results come back on the device of
    the points and carry no gradient.

    Args:
        vertices: `[V, 3]` coordinates.
        faces: `[F, 3]` integer indices into `vertices`.
        samples: How many surface points estimate completeness and coverage.
        seed: Fixes those points.
        squared: Whether `error` averages squared distances, or plain ones.

    Raises:
        ValueError: If an index is out of range, a corner is not finite, or there is no area.

    Examples:
        >>> floor = ReferenceSurface([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
        >>> floor.error([[0.25, 0.25, 2.0]]).accuracy
        tensor(4., dtype=torch.float64)
    """

    def __init__(
        self,
        vertices: TensorLike,
        faces: TensorLike,
        *,
        samples: int = 20_000,
        seed: int = 0,
        squared: bool = True,
    ) -> None:
        samples = whole_number("samples", samples)
        self._seed = whole_number("seed", seed, minimum=0)
        self._squared = squared
        self._low, self._high = np.full(3, -np.inf), np.full(3, np.inf)
        self._triangles = triangles_of(vertices, faces)
        # Near the origin, coordinates of a map frame lose no more digits.
        self._centre = (self._triangles.min(axis=(0, 1)) + self._triangles.max(axis=(0, 1))) / 2
        centred = self._triangles - self._centre
        self._search = TriangleSearch(centred)
        # By columns, NumPy compares points with a box several times as fast.
        self._samples = np.asfortranarray(sample_evenly(centred, samples, self._seed))

    def error(self, points: TensorLike) -> SurfaceError:
        """The accuracy, completeness and total error of `[N, 3]` points."""
        cloud, device = self._read("points", points)
        accuracy, completeness = self._means(self._fit(cloud))
        return SurfaceError(*_scalars(device, accuracy, completeness, accuracy + completeness))

    def fscore(self, points: TensorLike, threshold: float) -> FScore:
        """The precision, coverage and F-score of `[N, 3]` points.

        Args:
            points: The cloud.
            threshold: The largest distance that counts as near. It is never squared.
        """
        threshold = non_negative("threshold", threshold)
        cloud, device = self._read("points", points)
        if not len(cloud):
            return FScore(*_scalars(device, math.nan, 0.0, 0.0))
        # Beyond the threshold, the distance does not matter.
        nearest = nearest_distances(self._samples, cloud, 2 * threshold or math.inf)
        precision = (self._search.distances(cloud) <= threshold).mean()
        coverage = (nearest <= threshold).mean()
        fscore = harmonic_mean(precision, coverage)
        return FScore(*_scalars(device, precision, coverage, fscore))

    def crop(self, low: TensorLike, high: TensorLike) -> "ReferenceSurface":
        """The part of the surface inside a box. It ignores all points outside the box.

        Triangles are cut at the box's walls, which count as inside. The part gets as many samples
        as the whole had, and the whole is unchanged.

        Args:
            low: The box's lowest x, y and z. A bound may be infinite.
            high: Its highest x, y and z.

        Raises:
            ValueError: If no area of the surface is inside the box.
        """
        lows, highs = _corner("low", low), _corner("high", high)
        box = f"{lows.tolist()} to {highs.tolist()}"
        if not (lows <= highs).all():
            raise ValueError(f"Expected `low` <= `high` on every axis, got {box}.")
        triangles = clip(self._triangles, lows, highs)
        if not areas(triangles).any():
            raise ValueError(f"Expected some area of the surface in the box, got none in {box}.")
        part = ReferenceSurface(
            triangles.reshape(-1, 3),
            np.arange(3 * len(triangles)).reshape(-1, 3),
            samples=len(self._samples),
            seed=self._seed,
            squared=self._squared,
        )
        part._low, part._high = np.maximum(self._low, lows), np.minimum(self._high, highs)
        return part

    def _read(self, name: str, points: object) -> tuple[Points, torch.device]:
        """The points that count, relative to the centre, and the device that they came from."""
        rows = rows_of_three(name, points)
        cloud = np.asfortranarray(to_numpy(rows))
        counts = (np.isfinite(cloud) & (self._low <= cloud) & (cloud <= self._high)).all(axis=1)
        return (cloud - self._centre).compress(counts, axis=0), rows.device

    def _fit(self, cloud: Points, known: Values | float = math.inf) -> Fit:
        """The fit of `cloud`. The search from each sample stops at its `known` distance."""
        accuracy_sum = self._sum(self._search.distances(cloud))
        return Fit(len(cloud), accuracy_sum, nearest_distances(self._samples, cloud, known))

    def _means(self, fit: Fit) -> tuple[float, float]:
        """Accuracy and completeness."""
        if not fit.points:
            return math.nan, math.nan
        return fit.accuracy_sum / fit.points, self._sum(fit.nearest) / len(fit.nearest)

    def _sum(self, distances: Values) -> float:
        return float(np.sum(distances**2 if self._squared else distances))


def _corner(name: str, value: object) -> Values:
    corner = to_numpy(as_tensor(name, value))
    if corner.shape != (3,):
        raise wrong_shape(name, "[3]", corner)
    return corner


def _scalars(device: torch.device, *values: float) -> list[Tensor]:
    return [to_tensor(value, device) for value in values]
