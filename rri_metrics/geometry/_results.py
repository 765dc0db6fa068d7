"""What measuring a cloud against a reference returns."""

from typing import NamedTuple

from jaxtyping import Float, Float64
from torch import Tensor


class SurfaceError(NamedTuple):
    """The error of a point cloud, or of one for each scene. All three are NaN if it has no point.

    Attributes:
        accuracy: The mean distance from the points to the reference.
        completeness: The mean distance from the reference to the nearest point.
        total: Their sum. Against a `ReferenceCloud`, that is the Chamfer distance.
    """

    accuracy: Float[Tensor, "*scenes"]
    completeness: Float[Tensor, "*scenes"]
    total: Float[Tensor, "*scenes"]


class ViewGain(NamedTuple):
    """What a view does to a reconstruction. Both shares are 0 for the first view with points.

    Attributes:
        error: The total error after the view; NaN while there is no point.
        rri: The drop in the error, as a share of the error before the view.
        gain: The drop as a share of the first error. A rollout's gains sum to its endpoint gain.
    """

    error: Float[Tensor, "*scenes"]
    rri: Float[Tensor, "*scenes"]
    gain: Float[Tensor, "*scenes"]


class CoverageGain(NamedTuple):
    """What a view does to each scene's voxels.

    Attributes:
        coverage: The share of the truth's cells that hold a point, after the view.
        gain: How much the view has raised it.
    """

    coverage: Float[Tensor, " scenes"]
    gain: Float[Tensor, " scenes"]


class FScore(NamedTuple):
    """How much of a point cloud and of the reference lie within a threshold of each other.

    Attributes:
        precision: The share of the points near the reference; NaN if there is no point.
        coverage: The share of the surface's area, or of the true points, near a point.
        fscore: Their harmonic mean; 0 if either is 0.
    """

    precision: Float64[Tensor, " *thresholds"]
    coverage: Float64[Tensor, " *thresholds"]
    fscore: Float64[Tensor, " *thresholds"]


class Distances(NamedTuple):
    """The distances between a point cloud and a reference, never squared.

    Attributes:
        to_reference: From each given point; NaN for a hole, or a point outside the crop.
        to_points: From each sample to the nearest point that counts; infinite if there is none.
        samples: Where those start: a surface's samples, or a true cloud's points in their order.
            With `completeness="per_face"`, `to_points` starts from whole faces, and these are
            their centroids.
    """

    to_reference: Float64[Tensor, " points"]
    to_points: Float64[Tensor, " samples"]
    samples: Float64[Tensor, "samples 3"]


def harmonic_mean(precision: float, recall: float) -> float:
    """The F-score. It is 0 without recall, also if the precision is NaN for want of points."""
    return 2 * precision * recall / (precision + recall) if recall else 0.0
