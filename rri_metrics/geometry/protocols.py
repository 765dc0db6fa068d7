"""The scores of reconstruction benchmarks, by the rules behind their published numbers.

Distances are from point to point, never to triangles. Points that are not finite are left out.
Each function returns a dict of 0-d float64 tensors on the device of the prediction, which
`ScoreTable.update` takes as one row. They carry no gradient. A prediction without points, or a mesh
without faces, gets NaN for each mean distance and 0 for each share.
"""

import math

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_flags, as_operand, wrong_shape
from rri_metrics._options import whole_number
from rri_metrics.geometry._alignment import aligned
from rri_metrics.geometry._arrays import (
    PointArray,
    finite_points,
    finite_rows,
    positive,
    read_rows,
    rows_of_three,
    sample_count,
    to_tensor,
)
from rri_metrics.geometry._mesh import Mesh, sampled
from rri_metrics.geometry._neighbours import distances_between, mutual_distances, spaced_out
from rri_metrics.geometry._results import harmonic_mean
from rri_metrics.geometry._voxels import cells_of, centroids, first_of_each

__all__ = ["dtu", "gennbv", "nice_slam", "tanks_and_temples"]

MANY_POINTS = 1000  # from which a cloud's extent tells its scale


def nice_slam(
    prediction: Mesh | TensorLike,
    truth: Mesh | TensorLike,
    *,
    align: bool = True,
    threshold: float = 0.05,
    samples: int = 200_000,
    seed: int = 0,
) -> dict[str, Float64[Tensor, ""]]:
    """The 3D scores of NICE-SLAM, which most neural SLAM papers report.

    As in the original, the prediction is first aligned by point-to-point ICP: from the identity,
    with pairs closer than 0.1 m, in at most 30 rounds. The original pairs vertices with vertices,
    which ruins a truth with large faces. Here the prediction's vertices or points are paired with
    the truth's samples or points.

    The original is given meshes that were culled to the cameras' frustums, which is left to you.
    That culling does not test for occlusion, so hidden faces count there too.

    Args:
        prediction: A mesh or `[N, 3]` points, in metres.
        truth: Likewise.
        align: Whether to align the prediction.
        threshold: The distance of `completion_ratio`, in metres. Some papers use 0.02.
        samples: How many random points stand for a mesh, up to 20 million. Scores depend on it.
        seed: Fixes them. Each side has its own stream.

    Returns:
        `accuracy` and `completion`, the mean distances from the prediction and from the truth in
            centimetres, and `completion_ratio`, the percentage of the truth that is closer than
            the threshold.

    Raises:
        ValueError: If both sides have 1,000 points or more and differ in scale: one is over twice
            as large as the other, and a tenth of its extent away from it. For a prediction over
            eight times as large, a tenth of the truth's extent is enough.

    Examples:
        >>> nice_slam([[0, 0, 0.02]], [[0, 0, 0], [0, 0, 1]])["completion_ratio"]
        tensor(50., dtype=torch.float64)
    """
    threshold = positive("threshold", threshold)
    predicted, true, device = _clouds(prediction, truth, sample_count("samples", samples), seed)
    _check_same_unit(predicted, true)
    if align and len(predicted):
        handles = predicted
        if isinstance(prediction, Mesh):
            handles, _ = finite_points("vertices", prediction.vertices)
        predicted = aligned(predicted, handles, true, reach=0.1, rounds=30)
    to_truth, to_prediction = mutual_distances(predicted, true)
    return _row(
        device,
        accuracy=100 * _mean(to_truth),
        completion=100 * _mean(to_prediction) if len(predicted) else math.nan,
        completion_ratio=100 * _mean(to_prediction < threshold),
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
        `chamfer_m2`, the sum of the mean squared distances in both directions, in square metres,
            and `chamfer`, 100 times that. The released script means to print `chamfer`, but it
            multiplies a tuple by 100, and so prints `chamfer_m2`.

    Raises:
        ValueError: If the sides differ in scale, as in `nice_slam`.
    """
    predicted, true, device = _clouds(prediction, truth, sample_count("samples", samples), seed)
    _check_same_unit(predicted, true)
    hundredths = cells_of(np.rint(100 * predicted), 1)
    to_truth, to_prediction = mutual_distances(hundredths[first_of_each(hundredths)] / 100, true)
    chamfer = _mean(to_truth**2) + _mean(to_prediction**2)
    return _row(device, chamfer=100 * chamfer, chamfer_m2=chamfer)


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
    precision, recall = (_mean(own < threshold) if len(own) else 0.0 for own in distances)
    return _row(device, precision=precision, recall=recall, fscore=harmonic_mean(precision, recall))


def dtu(
    prediction: TensorLike,
    truth: TensorLike,
    *,
    observed: TensorLike | None = None,
    above_ground: TensorLike | None = None,
    seed: int = 0,
) -> dict[str, Float64[Tensor, ""]]:
    """The scores of the DTU multi-view stereo benchmark.

    The prediction is thinned in random order until no two points are within 0.2 mm, and
    distances of 20 mm or more are left out. Accuracy goes from the observed predicted points to
    the whole truth, and completeness from the true points above the ground to the whole
    prediction. So pass the scan's masks as flags, and do not apply them to the clouds.

    The original also first crops the prediction to the scan's padded bounding box. That is left
    to you.

    Args:
        prediction: `[N, 3]` points, in millimetres.
        truth: `[M, 3]` points, in millimetres.
        observed: `[N]`, whether each predicted point is in the scan's observability mask. By
            default all are.
        above_ground: `[M]`, whether each true point is above the scan's ground plane. Likewise.
        seed: Fixes the order of the thinning.

    Returns:
        `accuracy` and `completeness`, the mean distances from the prediction and from the truth
            in millimetres, and their mean `overall`. They are NaN if no distance is under 20.

    Raises:
        ValueError: If the truth is under 10 units across, and so not in millimetres.
    """
    generator = np.random.default_rng(whole_number("seed", seed, minimum=0))
    predicted, true, device = _clouds(prediction, truth)
    if (extent := np.ptp(true, axis=0).max()) < 10:
        raise ValueError(
            f"Expected the truth in millimetres, got one that is {extent:.3g} units across. "
            "Multiply metres by 1000, on both sides."
        )
    is_observed = _flags("observed", observed, prediction)
    is_above = _flags("above_ground", above_ground, truth)
    order = generator.permutation(len(predicted))
    kept = order[spaced_out(predicted[order], 0.2)]
    if is_observed.all() and is_above.all():  # Two trees then serve both ways.
        distances = mutual_distances(predicted[kept], true, bound=21)
    else:
        distances = (
            distances_between(predicted[kept[is_observed[kept]]], true, bound=21),
            distances_between(true[is_above], predicted[kept], bound=21),
        )
    accuracy, completeness = (_mean(own[own < 20]) for own in distances)
    overall = (accuracy + completeness) / 2
    return _row(device, accuracy=accuracy, completeness=completeness, overall=overall)


def _clouds(
    prediction: object, truth: object, samples: int | None = None, seed: int = 0
) -> tuple[PointArray, PointArray, torch.device]:
    """Both sides as points, and the prediction's device. Without `samples`, a mesh is refused."""
    streams = np.random.default_rng(whole_number("seed", seed, minimum=0)).spawn(2)
    predicted, device = _cloud("prediction", prediction, samples, streams[0])
    true, _ = _cloud("truth", truth, samples, streams[1])
    if not len(true):
        raise ValueError("Expected `truth` to hold a finite point, got none.")
    return predicted, true, device


def _cloud(
    name: str, side: object, samples: int | None, stream: np.random.Generator
) -> tuple[PointArray, torch.device]:
    if not isinstance(side, Mesh):
        return finite_points(name, side)
    if name == "prediction" and not len(faces := rows_of_three("faces", side.faces)):
        return np.empty((0, 3)), faces.device
    if samples is None:
        raise ValueError(
            f"Expected `{name}` to be points, got a Mesh. This protocol depends on their density, "
            "so choose it yourself with `sample_points(mesh, count)`."
        )
    return sampled(side, samples, stream)


def _flags(name: str, value: object, points: object) -> np.ndarray:
    """One flag for each finite point, from one for each given point."""
    rows = np.empty((0, 3)) if isinstance(points, Mesh) else read_rows("points", points)[0]
    flags = np.ones(len(rows), dtype=bool)
    if value is not None:
        flags = as_flags(as_operand(name, value)).cpu().numpy()
    if flags.shape != (len(rows),):
        raise wrong_shape(name, f"[{len(rows)}], one flag per point", flags)
    return np.asarray(flags[finite_rows(rows)])


def _check_same_unit(predicted: PointArray, true: PointArray) -> None:
    """Refuse two scales: from the middle of a far larger cloud, each search tries every point."""
    if min(len(predicted), len(true)) < MANY_POINTS:
        return
    extent, true_extent = _extent(predicted), _extent(true)
    # The smaller side may be a part of the larger one, but it then lies on it.
    if extent > 8 * true_extent:
        differs = _gap(true, predicted) > true_extent / 10
    elif extent > 2 * true_extent:
        differs = _gap(true, predicted) > extent / 10
    elif true_extent > 2 * extent:
        differs = _gap(predicted, true) > true_extent / 10
    else:
        differs = False
    if differs:
        raise ValueError(
            f"Expected the prediction and the truth in metres, got extents of {extent:.3g} and "
            f"{true_extent:.3g}, and the smaller does not lie on the larger. Bring them to one "
            "scale and frame, and crop any background."
        )


def _extent(cloud: PointArray) -> float:
    """The longest side of the box around a cloud, without its strays."""
    low, high = np.quantile(_some(cloud, MANY_POINTS), [0.05, 0.95], axis=0)
    return float(np.max(high - low))


def _gap(cloud: PointArray, other: PointArray) -> float:
    """How far a typical point of `cloud` is from `other`."""
    return float(np.median(distances_between(_some(cloud, 25), other, math.inf)))


def _some(cloud: PointArray, count: int) -> PointArray:
    return cloud[np.random.default_rng(0).integers(len(cloud), size=count)]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan


def _row(device: torch.device, **scores: float) -> dict[str, Tensor]:
    return {name: to_tensor(score, device) for name, score in scores.items()}
