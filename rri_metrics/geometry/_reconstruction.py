"""A point cloud that grows view by view."""

import hashlib
import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike, python_scalar
from rri_metrics._options import non_negative
from rri_metrics.functional import DEFAULT_RRI_EPSILON, endpoint_gain
from rri_metrics.geometry._arrays import FloatArray, PointArray, positive, read_rows, to_tensor
from rri_metrics.geometry._cloud import ReferenceCloud
from rri_metrics.geometry._reference import Fit, Reference, shares
from rri_metrics.geometry._results import FScore, SurfaceError
from rri_metrics.geometry._surface import ReferenceSurface
from rri_metrics.geometry._voxels import Occupancy

REMEMBERED_BYTES = 128 * 2**20


class CandidateScores(NamedTuple):
    """What each of K candidate views would do to a reconstruction.

    Attributes:
        error: The total error after adding the view.
        rri: The share of the present error that it removes; negative if it adds error.
    """

    error: Float64[Tensor, " candidates"]
    rri: Float64[Tensor, " candidates"]


class Reconstruction:
    r"""The running error of a growing point cloud, and the gain of views that could come next.

    $$\text{RRI} = \frac{\text{before} - \text{after}}{\text{before} + \epsilon}$$

    Every error equals `surface.error` of all the points together, but only new points are
    measured: accuracy is a running sum, and completeness a running minimum. Results are float64
    and carry no gradient. `copy.copy` gives a branch that shares the surface, for a look-ahead.

    Args:
        surface: The truth.
        points: The first view, `[N, 3]`. Without a point, the error and every RRI are NaN.
        eps: $\epsilon$ above.
        voxel_size: If given, every score is that of `voxel_downsample` of all the points so far.
            A repeated view then has an RRI of exactly 0.
        thresholds: `[T]` distances at which `history` gives precision, coverage and F-score.
    """

    def __init__(
        self,
        surface: ReferenceSurface | ReferenceCloud,
        points: TensorLike,
        *,
        eps: float = DEFAULT_RRI_EPSILON,
        voxel_size: float | None = None,
        thresholds: Iterable[float] = (),
    ) -> None:
        if not isinstance(surface, Reference):
            raise ValueError(
                "Expected `surface` to be a ReferenceSurface or a ReferenceCloud, "
                f"got {type(surface).__name__}."
            )
        self._surface = surface
        self._eps = non_negative("eps", eps)
        named = _named_thresholds(thresholds)
        self._thresholds = list(named.values())
        self._keys = [*SurfaceError._fields, *(f"{x}@{t}" for t in named for x in FScore._fields)]
        size = None if voxel_size is None else positive("voxel_size", voxel_size)
        # `add` replaces the state below and never changes it in place, so that a copy is a branch.
        self._voxels = None if size is None else Occupancy(size)
        (self._fit,) = surface._fits([np.empty((0, 3))], thresholds=self._thresholds)
        self._to_samples: FloatArray | float = math.inf
        self._rows: tuple[tuple[float, ...], ...] = ()
        # The candidates of the last `score`, by content. Their searches stopped at the distances
        # known then; those only shrink, so the fits stay good for merging.
        self._scored: dict[bytes, Fit] = {}
        self.add(points)

    @property
    def errors(self) -> Float64[Tensor, " views"]:
        """The total error at the start and after each `add`, on the device of the last view."""
        return to_tensor([total for _, _, total, *_ in self._rows], self._device)

    def history(self) -> dict[str, Float64[Tensor, " views"]]:
        """Each score at the start and after each `add`, on the device of the last view.

        The keys are `accuracy`, `completeness` and `total`, and for each threshold `t` also
        `f"precision@{t}"`, `f"coverage@{t}"` and `f"fscore@{t}"`, such as `coverage@0.05`.
        """
        columns = to_tensor(self._rows, self._device).T.contiguous()
        return dict(zip(self._keys, columns, strict=True))

    def add(self, points: TensorLike) -> None:
        """Commit a view of `[N, 3]` points."""
        world, device = read_rows("points", points)
        voxels = self._voxels
        if voxels is not None:
            world = voxels.newcomers(world)
            voxels = voxels.including(world)
        cloud = self._surface._local(world)
        ((_, own),) = self._measure([cloud])
        fit, to_samples = self._fit.merge(own), self._to_samples
        row: tuple[float, ...] = self._surface._errors(fit)
        if self._thresholds:
            to_samples = self._surface._to_points_for_coverage(fit, cloud, to_samples)
            row += tuple(shares(fit.near, fit.points, to_samples, self._thresholds).flat)
        self._voxels, self._fit, self._to_samples = voxels, fit, to_samples
        self._rows, self._device = (*self._rows, row), device

    def score(self, candidates: Iterable[TensorLike]) -> CandidateScores:
        """Try each of K views on its own, and add none. An empty view has an RRI of 0.

        The views are spread over `torch.get_num_threads()` threads. One that the previous call
        had too is not measured again, unless some of its voxels have been filled since.

        Args:
            candidates: K clouds `[N, 3]` of any sizes. The results are `[K]`, on their device.
        """
        totals, device = [], self._device
        scored: dict[bytes, Fit] = {}
        threads, numbered = torch.get_num_threads(), enumerate(candidates)
        while True:
            clouds = []
            for index, points in islice(numbered, 4 * threads if threads > 1 else 1):
                world, own_device = read_rows(f"candidates[{index}]", points)
                device = own_device if isinstance(points, Tensor) else device
                new = world if self._voxels is None else self._voxels.newcomers(world)
                clouds.append(self._surface._local(new))
            if not clouds:
                break
            for key, fit in self._measure(clouds):
                totals.append(self._surface._errors(self._fit.merge(fit))[-1])
                if (len(scored) + 1) * fit.nearest.nbytes <= REMEMBERED_BYTES:
                    scored[key] = fit
        self._scored = scored
        before, after = self._surface._errors(self._fit)[-1], to_tensor(totals, device)
        return CandidateScores(after, endpoint_gain(before, after, eps=self._eps))

    def _measure(self, clouds: list[PointArray]) -> list[tuple[bytes, Fit]]:
        keys = [hashlib.sha256(cloud.tobytes()).digest() for cloud in clouds]
        new = {key: own for key, own in zip(keys, clouds, strict=True) if key not in self._scored}
        fits = self._surface._fits(list(new.values()), self._fit.nearest, self._thresholds)
        found = dict(zip(new, fits, strict=True))
        return [(key, found.get(key) or self._scored[key]) for key in keys]


def _named_thresholds(thresholds: object) -> dict[str, float]:
    """Each threshold by the text that an f-string makes of it."""
    thresholds = python_scalar(thresholds)
    if not isinstance(thresholds, Iterable) or isinstance(thresholds, str):
        raise ValueError(f"Expected `thresholds` to be a list of distances, got {thresholds!r}.")
    return {f"{value}": non_negative("thresholds", python_scalar(value)) for value in thresholds}
