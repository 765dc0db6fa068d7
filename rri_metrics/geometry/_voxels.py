"""Thin a cloud on a grid of cubic cells."""

import numpy as np
import torch
from jaxtyping import Float64, Shaped
from torch import Tensor

from rri_metrics._inputs import TensorLike
from rri_metrics.geometry._arrays import PointArray, finite_rows, positive, rows_of_three, to_numpy


def voxel_downsample(points: TensorLike, size: float) -> Shaped[Tensor, "kept 3"]:
    """The first of the `[N, 3]` points in each cell `floor(point / size)`.

    The points keep their order, type, device and gradients. Those that are not finite are left out.

    Examples:
        >>> voxel_downsample([[1, 0, 0], [3, 0, 0], [0, 1, 0]], 2).tolist()
        [[1, 0, 0], [3, 0, 0]]
    """
    rows = rows_of_three("points", points)
    cloud = to_numpy(rows)
    finite = np.flatnonzero(finite_rows(cloud))
    first = first_of_each(cells_of(cloud[finite], positive("size", size)))
    return rows[torch.from_numpy(finite[first])]


class Occupancy:
    """The cells that hold a point. It never changes, so branches can share it."""

    def __init__(self, size: float) -> None:
        self._size = size
        # Sorted. No cell has the last key, which keeps every search inside the array.
        self._keys = np.array([b"\xff" * 24])

    def newcomers(self, points: Float64[Tensor, "given 3"]) -> Float64[Tensor, "new 3"]:
        """Those of `points` that `voxel_downsample` would keep after all earlier ones."""
        cloud = to_numpy(points)
        finite = np.flatnonzero(finite_rows(cloud))
        cells = cells_of(cloud.take(finite, axis=0), self._size)
        first = first_of_each(cells)
        keys = _as_bytes(cells.take(first, axis=0))
        is_new = self._keys[self._keys.searchsorted(keys)] != keys
        return points.index_select(0, torch.from_numpy(finite[first[is_new]]))

    def including(self, newcomers: PointArray) -> "Occupancy":
        """These cells and those of `newcomers`."""
        keys = np.sort(_as_bytes(cells_of(newcomers, self._size)))
        grown = Occupancy(self._size)
        grown._keys = np.insert(self._keys, self._keys.searchsorted(keys), keys)
        return grown


def cells_of(points: PointArray, size: float) -> PointArray:
    """Each point's cell. As floats, the indices cannot wrap around."""
    cells: PointArray = np.floor(points / size) + 0.0  # -0.0 has other bytes than 0.0
    return cells


def first_of_each(cells: PointArray) -> np.ndarray:
    """The rising indices of the rows that differ from all before them."""
    return np.sort(np.unique(_labels(cells), return_index=True)[1])


def centroids(points: PointArray, size: float) -> PointArray:
    """The mean of each cell's points, on a grid that starts half a cell below their minimum."""
    if not len(points):
        return points
    origin = points.min(axis=0) - size / 2
    # Measured from a very distant stray, all other points would round to one. The grid is the same.
    origin = np.where(np.abs(origin) > 2**32 * size, origin % size, origin)
    _, cell = np.unique(_labels(cells_of(points - origin, size)), return_inverse=True)
    sums = np.stack([np.bincount(cell, column) for column in points.T], axis=1)
    means: PointArray = sums / np.bincount(cell)[:, None]
    return means


def _labels(cells: PointArray) -> np.ndarray:
    """One value per cell that sorts quickly: a number if the occupied box allows it."""
    if len(cells):
        x, y, z = (column - column.min() for column in cells.T)
        rows, columns = y.max() + 1, z.max() + 1
        if (x.max() + 1) * rows * columns < 2**53:
            return np.asarray((x * rows + y) * columns + z)
    return _as_bytes(cells)


def _as_bytes(cells: PointArray) -> np.ndarray:
    return np.ascontiguousarray(cells).view("S24").ravel()
