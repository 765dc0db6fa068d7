"""Which point is nearest to which: indices only, by trees on the CPU and in blocks elsewhere."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from rri_metrics.geometry._arrays import FloatArray, IndexArray, PointArray
from rri_metrics.geometry._neighbours import PointSearch, closer_points, spatial_order

BLOCK = 2**25  # pairs of points that are compared at once, in 8 bytes each


class SceneTree:
    """One scene's true points, ready for searches in both directions."""

    def __init__(self, truth: PointArray, is_true: np.ndarray) -> None:
        rows = np.flatnonzero(is_true)
        self._rows = rows[spatial_order(truth[rows])] if len(rows) else rows
        self._samples = np.asfortranarray(truth[self._rows])
        self._search = PointSearch(truth[self._rows]) if len(rows) else None

    def nearest(
        self, points: PointArray, is_counted: np.ndarray, known: FloatArray
    ) -> tuple[IndexArray, IndexArray]:
        """As `nearest_in_blocks`, with -1 also where no point is closer than `known`."""
        to_truth, to_points = np.zeros(len(points), np.int64), np.full(len(known), -1, np.int64)
        if self._search is not None and len(rows := np.flatnonzero(is_counted)):
            cloud = points.take(rows, axis=0)
            to_truth[rows] = self._rows[self._search.nearest(cloud)[1]]
            samples, _, closer = closer_points(self._samples, cloud, known[self._rows])
            to_points[self._rows[samples]] = rows[closer]
        return to_truth, to_points


@torch.no_grad()
def nearest_in_blocks(
    points: Float[Tensor, "batch n 3"],
    is_counted: Bool[Tensor, "batch n"],
    truth: Float[Tensor, "batch m 3"],
    is_true: Bool[Tensor, "batch m"],
) -> tuple[Int64[Tensor, "batch n"], Int64[Tensor, "batch m"]]:
    """Each point's nearest true point, and each true point's nearest point, or -1 without any.

    One matrix product gives all of |p|^2 - 2 p.q + |q|^2. In float32 that would mistake neighbours
    within a thousandth of the scene's size. In float64, around the truth's median, it takes a
    hundred millionth, and autocast and TF32 leave it alone.
    """
    middle = (is_true.sum(1) // 2)[:, None, None].expand(-1, 1, 3)
    centre = truth.where(is_true[..., None], math.inf).sort(1).values.gather(1, middle)
    centre = centre.nan_to_num(posinf=0.0)
    p, p_squared = _around(centre, points, is_counted)
    q, q_squared = _around(centre, truth, is_true)
    left = torch.cat([-2 * p, p_squared, torch.ones_like(p_squared)], dim=2)
    right = torch.cat([q, torch.ones_like(q_squared), q_squared], dim=2).mT

    n, m = points.shape[1], truth.shape[1]
    scenes = max(1, BLOCK // (n * m))
    rows = math.ceil(n / math.ceil(n * m / BLOCK))  # in equal shares
    groups = zip(torch.split(left, scenes), torch.split(right, scenes), strict=True)
    found = [_smallest_products(own_left, own_right, rows) for own_left, own_right in groups]
    to_truth, to_points = map(torch.cat, zip(*found, strict=True))
    return to_truth, to_points.where(is_counted.any(1, keepdim=True), -1)


def _around(centre: Tensor, points: Tensor, is_counted: Tensor) -> tuple[Tensor, Tensor]:
    """The points from the centre, and their squared lengths. Padding is farther than any point."""
    points = (points - centre).where(is_counted[..., None], 0.0)
    far = torch.finfo(points.dtype).max / 4
    return points, points.square().sum(2, keepdim=True).where(is_counted[..., None], far)


def _smallest_products(left: Tensor, right: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Where each row and each column of `left @ right` is smallest, `rows` rows at a time."""
    of_rows = []
    least = torch.full_like(right[:, 0], math.inf)
    of_columns = torch.zeros_like(least, dtype=torch.int64)
    for start in range(0, left.shape[1], rows):
        block = left.new_empty(len(left), min(rows, left.shape[1] - start), right.shape[2])
        # Autocast skips calls with `out`.
        torch.bmm(left[:, start : start + rows], right, out=block)
        of_rows.append(block.argmin(2))
        values, indices = block.min(1)
        of_columns = (indices + start).where(values < least, of_columns)
        least = least.minimum(values)
        del block  # before the next one is allocated
    return torch.cat(of_rows, dim=1), of_columns
