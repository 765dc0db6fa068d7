"""What measuring a cloud against a reference returns."""

from typing import NamedTuple

from jaxtyping import Float64
from torch import Tensor


class SurfaceError(NamedTuple):
    """The error of a point cloud. All three are NaN if it has no point.

    Attributes:
        accuracy: The mean distance from the points to the reference.
        completeness: The mean distance from the reference to the nearest point.
        total: Their sum. Against a `ReferenceCloud`, that is the Chamfer distance.
    """

    accuracy: Float64[Tensor, ""]
    completeness: Float64[Tensor, ""]
    total: Float64[Tensor, ""]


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
