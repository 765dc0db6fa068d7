"""What measuring a cloud against a reference returns."""

from typing import NamedTuple

from jaxtyping import Float64
from torch import Tensor


class SurfaceError(NamedTuple):
    """The error of a point cloud. All three are NaN if it has no point.

    Attributes:
        accuracy: The mean distance from the points to the triangles.
        completeness: The mean distance from the surface to the nearest point, weighted by area.
        total: Their sum.
    """

    accuracy: Float64[Tensor, ""]
    completeness: Float64[Tensor, ""]
    total: Float64[Tensor, ""]


class FScore(NamedTuple):
    """How much of a point cloud and of the surface lie within a threshold of each other.

    Attributes:
        precision: The share of the points near the surface; NaN if there is no point.
        coverage: The share of the surface's area near a point.
        fscore: Their harmonic mean; 0 if either is 0.
    """

    precision: Float64[Tensor, ""]
    coverage: Float64[Tensor, ""]
    fscore: Float64[Tensor, ""]


def harmonic_mean(precision: float, recall: float) -> float:
    """The F-score. It is 0 without recall, also if the precision is NaN for want of points."""
    return 2 * precision * recall / (precision + recall) if recall else 0.0
