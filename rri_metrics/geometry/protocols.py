"""The scores of reconstruction benchmarks, by the rules behind their published numbers.

Distances are from point to point, never to triangles. Points that are not finite are left out.
Each function returns a dict of 0-d float64 tensors on the device of the prediction, which
`ScoreTable.update` takes as one row. A prediction without points gets NaN for each mean distance
and for precision, and 0 for the other shares.
"""

import math

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike
from rri_metrics._options import whole_number
from rri_metrics.geometry._arrays import Points, finite_points, positive, to_tensor
from rri_metrics.geometry._mesh import Mesh, sampled
from rri_metrics.geometry._neighbours import mutual_distances, spaced_out
from rri_metrics.geometry._results import harmonic_mean
from rri_metrics.geometry._voxels import cells_of, centroids, first_of_each

__all__ = ["dtu", "gennbv", "nice_slam", "tanks_and_temples"]


def nice_slam(
    prediction: Mesh | TensorLike,
    truth: Mesh | TensorLike,
    *,
    samples: int = 200_000,
    seed: int = 0,
) -> dict[str, Float64[Tensor, ""]]:
    """The 3D scores of NICE-SLAM, which most neural SLAM papers report.

    The original first aligns the prediction to the truth by ICP, and is given meshes that were
    culled to what the cameras saw. Both are left to you.

    Args:
        prediction: A mesh or `[N, 3]` points, in metres.
        truth: Likewise.
        samples: How many random points stand for a mesh. The scores depend on it.
        seed: Fixes them. Each side has its own stream.

    Returns:
        `accuracy` and `completion`, the mean distances from the prediction and from the truth in
            centimetres, and `completion_ratio`, the percentage of the truth closer than 5 cm.

    Examples:
        >>> nice_slam([[0, 0, 0.02]], [[0, 0, 0], [0, 0, 1]])["completion_ratio"]
        tensor(50., dtype=torch.float64)
    """
    predicted, true, device = _clouds(prediction, truth, whole_number("samples", samples), seed)
    to_truth, to_prediction = mutual_distances(predicted, true)
    return _row(
        device,
        accuracy=100 * _mean(to_truth),
        completion=100 * _mean(to_prediction) if len(predicted) else math.nan,
        completion_ratio=100 * _mean(to_prediction < 0.05),
    )


def gennbv(
    prediction: Mesh | TensorLike,
    truth: Mesh | TensorLike,
    *,
    samples: int = 200_000,
    seed: int = 0,
) -> dict[str, Float64[Tensor, ""]]:
    """The reconstruction accuracy of GenNBV, a Chamfer distance.

    The prediction is rounded to two decimals, and repeats are dropped. The original scores the
    points of a whole episode against its data set's own cloud, in its simulator's frame and
    scale. Bringing both sides into that frame is left to you.

    Args:
        prediction: A mesh or `[N, 3]` points, in metres.
        truth: Likewise.
        samples: How many random points stand for a mesh. The score depends on it.
        seed: Fixes them. Each side has its own stream.

    Returns:
        `chamfer`: 100 times the sum of the mean squared distances in both directions.
    """
    predicted, true, device = _clouds(prediction, truth, whole_number("samples", samples), seed)
    hundredths = cells_of(np.rint(100 * predicted), 1)
    to_truth, to_prediction = mutual_distances(hundredths[first_of_each(hundredths)] / 100, true)
    return _row(device, chamfer=100 * (_mean(to_truth**2) + _mean(to_prediction**2)))


def tanks_and_temples(
    prediction: TensorLike, truth: TensorLike, *, threshold: float
) -> dict[str, Float64[Tensor, ""]]:
    """The F-score of the Tanks and Temples benchmark.

    Each cloud is replaced by the centroids of voxels of half the threshold. The original first
    aligns the prediction, by its camera path and then by ICP, and crops both clouds to the
    scene's volume. Both are left to you.

    Args:
        prediction: `[N, 3]` points.
        truth: `[M, 3]` points.
        threshold: The scene's distance threshold, in the unit of the points.

    Returns:
        `precision` and `recall`, the shares of the prediction and of the truth that are closer
            than the threshold to the other, and their harmonic mean `fscore`; all from 0 to 1.
    """
    threshold = positive("threshold", threshold)
    predicted, true, device = _clouds(prediction, truth)
    predicted, true = (centroids(cloud, threshold / 2) for cloud in (predicted, true))
    distances = mutual_distances(predicted, true, bound=2 * threshold)
    precision, recall = (_mean(own < threshold) for own in distances)
    return _row(device, precision=precision, recall=recall, fscore=harmonic_mean(precision, recall))


def dtu(
    prediction: TensorLike, truth: TensorLike, *, seed: int = 0
) -> dict[str, Float64[Tensor, ""]]:
    """The scores of the DTU multi-view stereo benchmark.

    The prediction is thinned in random order until no two points are within 0.2 mm, and
    distances of 20 mm or more are left out. The original also counts only predicted points in the
    scan's observability mask, and only true points above its ground plane. Both are left to you.

    Args:
        prediction: `[N, 3]` points, in millimetres.
        truth: `[M, 3]` points, in millimetres.
        seed: Fixes the order of the thinning.

    Returns:
        `accuracy` and `completeness`, the mean distances from the prediction and from the truth
            in millimetres, and their mean `overall`. They are NaN if no distance is under 20.
    """
    generator = np.random.default_rng(whole_number("seed", seed, minimum=0))
    predicted, true, device = _clouds(prediction, truth)
    thinned = spaced_out(predicted[generator.permutation(len(predicted))], 0.2)
    distances = mutual_distances(thinned, true, bound=21)
    accuracy, completeness = (_mean(own[own < 20]) for own in distances)
    overall = (accuracy + completeness) / 2
    return _row(device, accuracy=accuracy, completeness=completeness, overall=overall)


def _clouds(
    prediction: object, truth: object, samples: int | None = None, seed: int = 0
) -> tuple[Points, Points, torch.device]:
    """Both sides as points, and the prediction's device. Without `samples`, a mesh is refused."""
    streams = np.random.default_rng(whole_number("seed", seed, minimum=0)).spawn(2)
    predicted, device = _cloud("prediction", prediction, samples, streams[0])
    true, _ = _cloud("truth", truth, samples, streams[1])
    if not len(true):
        raise ValueError("Expected `truth` to hold a finite point, got none.")
    return predicted, true, device


def _cloud(
    name: str, side: object, samples: int | None, stream: np.random.Generator
) -> tuple[Points, torch.device]:
    if not isinstance(side, Mesh):
        return finite_points(name, side)
    if samples is None:
        raise ValueError(
            f"Expected `{name}` to be points, got a Mesh. This protocol depends on their density, "
            "so choose it yourself with `sample_points(mesh, count)`."
        )
    return sampled(side, samples, stream)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan


def _row(device: torch.device, **scores: float) -> dict[str, Tensor]:
    return {name: to_tensor(score, device) for name, score in scores.items()}
