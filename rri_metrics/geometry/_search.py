"""Exact queries of triangles, with libigl.

It both works in float64 and keeps its tree. Open3D 0.20 is float32, and 0.4 off at coordinates of
4e6; point-cloud-utils 0.34 builds a tree on every call. None of the three is right on slivers, so
those are first cut into right triangles.
"""

from types import ModuleType

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import FloatArray, PointArray, Triangles
from rri_metrics.geometry._triangles import split_slivers

# libigl lets a ray slip between two triangles if it meets their edge exactly, as the rays of a
# symmetric view do. This tilt, as a share of the ray's length, takes it off the edge.
TILT = 1e-9 * np.sqrt([2.0, 3.0, 5.0])


def libigl() -> ModuleType:
    """It is imported late, so that all that takes only points works without it."""
    with needs_extra("geometry"):
        import igl
    module: ModuleType = igl
    return module


class TriangleSearch:
    """A tree of bounding boxes over triangles, built once."""

    def __init__(self, triangles: Triangles) -> None:
        self._vertices = split_slivers(triangles).reshape(-1, 3)
        self._build()

    def _build(self) -> None:
        self._faces = np.arange(len(self._vertices), dtype=np.int64).reshape(-1, 3)
        self._size = np.ptp(self._vertices)
        self._tree = libigl().AABB()
        self._tree.init(self._vertices, self._faces)

    def closest(self, points: PointArray) -> tuple[FloatArray, PointArray]:
        """The distance from each point to the triangles, and the closest spot on them."""
        squared, _, spots = self._tree.squared_distance(self._vertices, self._faces, points)
        return np.sqrt(squared), spots

    def distances(self, points: PointArray) -> FloatArray:
        """The distance from each point to the nearest triangle."""
        return self.closest(points)[0]

    def cast(self, origins: PointArray, rays: PointArray) -> FloatArray:
        """How many times each ray fits between its origin and the first triangle, or NaN."""
        lengths = np.sqrt(np.einsum("ij,ij->i", rays, rays))
        # libigl misses a triangle if its area times the ray's length is below a fixed number.
        stretch = 1e12 / self._size**2
        probes = (rays / lengths[:, None] + TILT) * stretch
        faces, found, _ = self._tree.intersect_ray_first(
            self._vertices, self._faces, origins, probes
        )
        hits = np.flatnonzero(faces >= 0)
        rough = found[hits] * stretch / lengths[hits]
        # That has the digits of float32. The triangle's plane gives all, unless the ray lies in it.
        a, b, c = self._vertices.reshape(-1, 3, 3).take(faces[hits], axis=0).transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        heights = np.einsum("ij,ij->i", a - origins.take(hits, axis=0), normals)
        slopes = np.einsum("ij,ij->i", rays.take(hits, axis=0), normals)
        with np.errstate(divide="ignore", invalid="ignore"):
            exact = heights / slopes
        steps = np.full(len(rays), np.nan)
        steps[hits] = np.where(np.abs(exact - rough) < 1e-4 * rough, exact, rough)
        return steps

    def __getstate__(self) -> dict[str, PointArray]:
        return {"vertices": self._vertices}  # libigl's tree cannot be pickled.

    def __setstate__(self, state: dict[str, PointArray]) -> None:
        self._vertices = state["vertices"]
        self._build()
