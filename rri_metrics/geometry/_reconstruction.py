"""A point cloud that grows view by view."""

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
from rri_metrics.geometry._arrays import FloatArray, on_cpu, positive, to_device, to_numpy
from rri_metrics.geometry._cloud import ReferenceCloud
from rri_metrics.geometry._fit import fingerprints, view_gain
from rri_metrics.geometry._reference import MeasuredView, Reference, shares
from rri_metrics.geometry._results import FScore, SurfaceError, ViewGain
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
    measured: accuracy is a running sum, and completeness a running minimum. A view that was added
    before, point for point in any order, adds nothing and earns 0. So does any view once no error
    is left.

    Results are float64, and errors and gains carry gradients to the points of all views so far.
    `copy.copy` gives a branch that shares the surface, for a look-ahead.

    Args:
        surface: The truth.
        points: The first view, `[N, 3]`. Without a point, the error is NaN.
        eps: $\epsilon$ above. At 0, RRI does not depend on the unit.
        voxel_size: If given, every score is that of `voxel_downsample` of all the points so far.
            A view that is repeated with a little noise then earns nothing either.
        thresholds: `[T]` distances at which `history` gives precision, coverage and F-score.
    """

    def __init__(
        self,
        surface: ReferenceSurface | ReferenceCloud,
        points: TensorLike,
        *,
        eps: float = 0.0,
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
        self._fit, self._near = surface._blank(), np.zeros(len(named), dtype=np.int64)
        self._to_samples: FloatArray | float = math.inf
        self._error = self._first_error = self._fit.error().total
        self._rows: tuple[Tensor, ...] = ()
        self._added: frozenset[int] = frozenset()  # the fingerprints of the views so far
        # The candidates of the last `score`, by fingerprint. Their searches stopped at the
        # distances known then; those only shrink, so the fits stay good for merging.
        self._scored: dict[int, MeasuredView] = {}
        self.add(points)

    @property
    def errors(self) -> Float64[Tensor, " views"]:
        """The total error at the start and after each `add`, on the device of the last view."""
        return self.history()["total"]

    def history(self) -> dict[str, Float64[Tensor, " views"]]:
        """Each score at the start and after each `add`, on the device of the last view.

        The keys are `accuracy`, `completeness` and `total`, and for each threshold `t` also
        `f"precision@{t}"`, `f"coverage@{t}"` and `f"fscore@{t}"`, such as `coverage@0.05`. Those
        are counts, without a gradient.
        """
        columns = to_device(torch.stack(self._rows, dim=1), self._device)
        return {
            key: columns[index] if key in SurfaceError._fields else columns[index].detach()
            for index, key in enumerate(self._keys)
        }

    def add(self, points: TensorLike) -> ViewGain:
        """Commit a view of `[N, 3]` points.

        Returns:
            The `error` after it, its `rri`, and its `gain`: the drop as a share of the first error.
                Both are 0 for the first view with points.
        """
        world, device = on_cpu("points", points)
        voxels = self._voxels
        if voxels is not None:
            world = voxels.newcomers(world)
            voxels = voxels.including(to_numpy(world))
        key, cloud = self._unless_repeated(world)
        (view,) = self._measure([(key, cloud)])
        fit, near, to_samples = self._fit.merge(view.fit), self._near + view.near, self._to_samples
        error = fit.error()
        row = torch.stack(error)
        if self._thresholds:
            to_samples = self._surface._to_samples(fit, to_numpy(cloud), to_samples)
            counted = shares(near, int(fit.points), to_samples, self._thresholds)
            row = torch.cat([row, torch.from_numpy(counted.ravel())])
        first = error.total if self._error.isnan() else self._first_error
        earned = view_gain(self._error, error.total, first, self._eps)

        self._voxels, self._fit, self._near, self._to_samples = voxels, fit, near, to_samples
        self._error, self._first_error, self._added = error.total, first, self._added | {key}
        self._rows, self._device = (*self._rows, row), device
        return ViewGain(*(to_device(own, device).clone() for own in earned))

    def score(self, candidates: Iterable[TensorLike]) -> CandidateScores:
        """Try each of K views on its own, and add none. An empty or repeated view has an RRI of 0.

        While the reconstruction has no point, there is no RRI to rank views by, and all are NaN.

        The views are spread over `torch.get_num_threads()` threads. One that the previous call
        had too is not measured again, unless it needs gradients or some of its voxels have been
        filled since. That takes 8 bytes for each view and sample, up to 128 MiB.

        Args:
            candidates: K clouds `[N, 3]` of any sizes. The results are `[K]`, on their device.
        """
        totals, device = [], self._device
        scored: dict[int, MeasuredView] = {}
        threads, numbered = torch.get_num_threads(), enumerate(candidates)
        while True:
            clouds = []
            for index, points in islice(numbered, 4 * threads if threads > 1 else 1):
                world, own_device = on_cpu(f"candidates[{index}]", points)
                device = own_device if isinstance(points, Tensor) else device
                new = world if self._voxels is None else self._voxels.newcomers(world)
                clouds.append(self._unless_repeated(new))
            if not clouds:
                break
            for (key, cloud), view in zip(clouds, self._measure(clouds), strict=True):
                totals.append(self._fit.merge(view.fit).error().total)
                has_room = (len(scored) + 1) * view.fit.nearest.nbytes <= REMEMBERED_BYTES
                if has_room and not cloud.requires_grad:
                    scored[key] = view
        self._scored = scored
        after = torch.stack(totals) if totals else self._error.new_empty(0)
        rri = view_gain(self._error, after, self._first_error, self._eps).rri
        rri = rri.where(~self._error.isnan(), math.nan)
        return CandidateScores(to_device(after, device), to_device(rri, device))

    def _unless_repeated(self, world: Tensor) -> tuple[int, Tensor]:
        """The fingerprint of the points that count, and those; none, if they were added before."""
        cloud = self._surface._local(world)
        key = int(fingerprints(cloud))
        return (0, cloud[:0]) if key in self._added else (key, cloud)

    def _measure(self, clouds: list[tuple[int, Tensor]]) -> list[MeasuredView]:
        """Each cloud, given with its fingerprint. What the last `score` measured is reused."""
        # A remembered fit has no graph.
        views = [None if cloud.requires_grad else self._scored.get(key) for key, cloud in clouds]
        new = [cloud for (_, cloud), view in zip(clouds, views, strict=True) if view is None]
        known = to_numpy(self._fit.known_distances(self._surface._squared)) if new else math.inf
        measured = iter(self._surface._measure(new, known, self._thresholds))
        return [next(measured) if view is None else view for view in views]


def _named_thresholds(thresholds: object) -> dict[str, float]:
    """Each threshold by the text that an f-string makes of it."""
    thresholds = python_scalar(thresholds)
    if not isinstance(thresholds, Iterable) or isinstance(thresholds, str):
        raise ValueError(f"Expected `thresholds` to be a list of distances, got {thresholds!r}.")
    return {f"{value}": non_negative("thresholds", python_scalar(value)) for value in thresholds}
