"""What a reader returns, and how polygons and strips become its triangles."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import FaceArray, FloatArray, PointArray
from rri_metrics.geometry._mesh import check_indices


def no_faces() -> FaceArray:
    return np.empty((0, 3), dtype=np.int64)


class Part(NamedTuple):
    """A mesh or a cloud. Its faces are made on demand, so that bad ones cannot cost the points."""

    vertices: PointArray
    faces: Callable[[], FaceArray] = no_faces


def check_size(found: int, declared: int, what: str) -> None:
    """A file must hold what its header declares: less is a cut file, and more would be lost."""
    if found < declared:
        raise ValueError(f"it is cut: expected {declared:,} {what}, got {found:,}.")
    if found > declared:
        raise ValueError(f"it holds {found:,} {what}, but its header declares {declared:,}.")


def cut_polygons(vertices: PointArray, sizes: ArrayLike, corners: ArrayLike) -> FaceArray:
    """The triangles of polygons, in their order and facing their way.

    Args:
        vertices: What the corners refer to.
        sizes: How many corners each polygon has. One with fewer than three gives no triangle.
        corners: The indices of all polygons in a row.
    """
    sizes, corners = np.asarray(sizes, dtype=np.int64), np.asarray(corners, dtype=np.int64)
    check_indices(corners, vertices)
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    starts, counts = sizes.cumsum() - sizes, np.maximum(sizes - 2, 0)
    owners = np.repeat(np.arange(len(sizes)), counts)
    second = starts[owners] + 1 + np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    fans = corners[np.stack([starts[owners], second, second + 1], axis=1)]

    # A fan covers its polygon exactly, unless one of its triangles faces the other way.
    turns = _normals(vertices[fans])
    normals = np.stack([np.bincount(owners, axis, len(sizes)) for axis in turns.T], axis=1)
    folded = np.unique(owners[np.einsum("ij,ij->i", turns, normals[owners]) < 0])
    ears = [
        _ears(vertices, corners[starts[own] : starts[own] + sizes[own]], normals[own])
        for own in folded
    ]
    kept = ~np.isin(owners, folded)
    owners = np.concatenate([owners[kept], np.repeat(folded, [len(own) for own in ears])])
    faces: FaceArray = np.concatenate([fans[kept], *ears])[owners.argsort(kind="stable")]
    return faces


def _ears(vertices: PointArray, ring: np.ndarray, normal: FloatArray) -> FaceArray:
    with needs_extra("geometry"):
        from mapbox_earcut import triangulate_float64

    outline = np.delete(vertices[ring] - vertices[ring[0]], np.abs(normal).argmax(), axis=1)
    found = triangulate_float64(np.ascontiguousarray(outline), np.array([len(ring)], np.uint32))
    faces: FaceArray = ring[found.reshape(-1, 3)]
    return faces if _normals(vertices[faces]).sum(axis=0) @ normal >= 0 else faces[:, ::-1]


def _normals(triangles: np.ndarray) -> PointArray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def cut_strips(vertices: PointArray, indices: np.ndarray) -> FaceArray:
    """The triangles of strips that -1 separates, without those that only join two strips."""
    indices = indices.astype(np.int64)
    check_indices(indices[indices != -1], vertices)
    places = np.arange(len(indices))
    last_gap = np.maximum.accumulate(np.where(indices == -1, places, -1))
    is_odd = ((places - last_gap) % 2 == 0)[:-2]  # Every other triangle is listed backward.
    a, b, c = indices[:-2], indices[1:-1], indices[2:]
    faces = np.stack([a, np.where(is_odd, c, b), np.where(is_odd, b, c)], axis=1)
    return np.asarray(faces[(faces >= 0).all(axis=1) & (a != b) & (b != c) & (a != c)])
