"""A point cloud as the truth."""

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import TensorLike
from rri_metrics.geometry._arrays import FloatArray, PointArray, finite_points
from rri_metrics.geometry._neighbours import PointSearch, spatial_order
from rri_metrics.geometry._reference import Reference, inside, span


class ReferenceCloud(Reference):
    r"""A point cloud to measure others against. The `total` of `error` is the Chamfer distance.

    For points $P$ and the truth $Q$,

    $$\text{accuracy} = \frac{1}{|P|} \sum_{p \in P} d(p, Q)^2, \qquad
    \text{completeness} = \frac{1}{|Q|} \sum_{q \in Q} d(q, P)^2.$$

    The work is done on the CPU in float64; results come back on the device of the measured points.
    Errors and distances carry gradients to those points. The truth is a constant; for gradients to
    both sides, use `batched.chamfer_distance`.

    Args:
        points: `[M, 3]` coordinates. Those that are not finite are left out; repeats count.
        squared: Whether `error` averages squared distances, or plain ones.

    Examples:
        >>> ReferenceCloud([[0, 0, 0], [0, 0, 3]]).error([[0, 0, 1]]).total
        tensor(3.5000, dtype=torch.float64)
    """

    def __init__(self, points: TensorLike, *, squared: bool = True) -> None:
        cloud, _ = finite_points("points", points)
        if not len(cloud):
            raise ValueError("Expected `points` to hold a finite point, got none.")
        self._points, self._search = cloud, PointSearch(cloud)
        order = spatial_order(cloud)
        self._given_order = np.argsort(order)
        super().__init__(cloud[order], np.zeros(3), squared)

    def crop(self, low: TensorLike, high: TensorLike) -> "ReferenceCloud":
        """The part of the truth inside a box. It ignores all points outside the box.

        Args:
            low: `[3]`, the box's lowest x, y and z. The walls count as inside, and may be infinite.
            high: `[3]`, its highest x, y and z.

        Raises:
            ValueError: If no point of the truth is inside the box.
        """
        box, cloud = self._box(low, high), self._points
        if not (kept := inside(cloud, *box)).any():
            raise ValueError(f"Expected a point of the truth in the box, got none in {span(*box)}.")
        part = ReferenceCloud(cloud[kept], squared=self._squared)
        part._low, part._high = box
        return part

    def _closest(self, cloud: PointArray) -> tuple[FloatArray, PointArray]:
        distances, nearest = self._search.nearest(cloud, threads=torch.get_num_threads())
        return distances, self._points.take(nearest, axis=0)

    def _located(self, to_points: Tensor) -> tuple[Tensor, PointArray]:
        return to_points[torch.from_numpy(self._given_order)], self._points.copy()
