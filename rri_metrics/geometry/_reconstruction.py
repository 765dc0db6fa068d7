"""A point cloud that grows view by view."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike
from rri_metrics._options import non_negative
from rri_metrics.functional import DEFAULT_RRI_EPSILON, endpoint_gain
from rri_metrics.geometry._arrays import Points, to_tensor
from rri_metrics.geometry._surface import Fit, ReferenceSurface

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
    """

    def __init__(
        self, surface: ReferenceSurface, points: TensorLike, *, eps: float = DEFAULT_RRI_EPSILON
    ) -> None:
        if not isinstance(surface, ReferenceSurface):
            raise ValueError(
                f"Expected `surface` to be a ReferenceSurface, got {type(surface).__name__}."
            )
        self._surface = surface
        self._eps = non_negative("eps", eps)
        cloud, self._device = surface._read("points", points)
        self._fit = surface._fit(cloud)
        self._errors: tuple[float, ...] = (self._total(self._fit),)
        # The candidates of the last `score`, by content. Their searches stopped at the distances
        # known then; those only shrink, so the fits stay good for merging.
        self._scored: dict[bytes, Fit] = {}

    @property
    def errors(self) -> Float64[Tensor, " views"]:
        """The total error at the start and after each `add`, on the device of the last view."""
        return to_tensor(self._errors, self._device)

    def add(self, points: TensorLike) -> None:
        """Commit a view of `[N, 3]` points."""
        cloud, self._device = self._surface._read("points", points)
        _, fit = self._measure(cloud)
        self._fit = self._fit.merge(fit)
        self._errors += (self._total(self._fit),)

    def score(self, candidates: Iterable[TensorLike]) -> CandidateScores:
        """Try each of K views on its own, and add none. An empty view has an RRI of 0.

        A view that the previous call had too, point for point, is not measured again.

        Args:
            candidates: Point clouds `[N, 3]` of any sizes. The results are on their device.
        """
        totals, device = [], self._device
        scored: dict[bytes, Fit] = {}
        for index, points in enumerate(candidates):
            cloud, own_device = self._surface._read(f"candidates[{index}]", points)
            device = own_device if isinstance(points, Tensor) else device
            key, fit = self._measure(cloud)
            totals.append(self._total(self._fit.merge(fit)))
            if (len(scored) + 1) * fit.nearest.nbytes <= REMEMBERED_BYTES:
                scored[key] = fit
        self._scored = scored
        before, after = self._errors[-1], to_tensor(totals, device)
        return CandidateScores(after, endpoint_gain(before, after, eps=self._eps))

    def _measure(self, cloud: Points) -> tuple[bytes, Fit]:
        key = hashlib.sha256(cloud.tobytes()).digest()
        return key, self._scored.get(key) or self._surface._fit(cloud, self._fit.nearest)

    def _total(self, fit: Fit) -> float:
        return sum(self._surface._means(fit))
