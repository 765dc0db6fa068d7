"""A whole mesh as something that cameras look at and must not fly into."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rri_metrics.geometry._arrays import FaceArray, FloatArray, PointArray, Triangles
from rri_metrics.geometry._edges import EdgeSearch
from rri_metrics.geometry._search import TriangleSearch, libigl
from rri_metrics.geometry._triangles import areas

# The winding number is 0 outside and 1 inside. Beside an open sheet it nears 0.5, give or take the
# error of libigl's approximation.
INSIDE = 0.51
ROUNDING = 1e-9  # as a share of the mesh's size: what comes this close touches it


class Obstacle:
    """It takes points in the world. What a query needs is built when it is first made."""

    def __init__(self, centred: Triangles, search: TriangleSearch, centre: FloatArray) -> None:
        self._triangles, self._search, self._centre = centred, search, centre
        self._size = float(np.ptp(centred))

    def cast(self, origin: FloatArray, rays: PointArray) -> FloatArray:
        """How many times each ray fits between `origin` and the first face, or NaN."""
        return self._search.cast(np.tile(origin - self._centre, (len(rays), 1)), rays)

    def contains(self, points: PointArray) -> np.ndarray:
        """Which points the faces wind around, either way."""
        local = (points - self._centre) / self._size
        in_box = np.abs(local).max(axis=1) <= 1  # and so finite, also in libigl's float32
        windings = np.zeros(len(points))
        windings[in_box] = self._winding_numbers(local[in_box])
        return np.asarray(np.abs(windings) > INSIDE)

    def blocks(self, starts: PointArray, ends: PointArray, radius: float) -> np.ndarray:
        """Which segments come within `radius` of a face.

        A segment that does not cross a triangle is nearest to it at one of its own ends, or at one
        of the triangle's edges.
        """
        starts, ends = starts - self._centre, ends - self._centre
        reach = radius + ROUNDING * self._size
        blocked = np.minimum(*map(self._search.distances, (starts, ends))) <= reach
        rest = np.flatnonzero(~blocked & (starts != ends).any(axis=1))
        blocked[rest] = self._search.cast(starts[rest], (ends - starts)[rest]) <= 1
        rest = rest[~blocked[rest]]
        blocked[rest] = self._edges.near(starts[rest], ends[rest], reach)
        return np.asarray(blocked)

    @cached_property
    def _welded(self) -> tuple[PointArray, FaceArray]:
        """The mesh with equal corners merged, so that faces know their neighbours."""
        vertices, _, indices = libigl().remove_duplicate_vertices(self._triangles.reshape(-1, 3), 0)
        return vertices, indices.reshape(-1, 3).astype(np.int64)

    @cached_property
    def _edges(self) -> EdgeSearch:
        vertices, faces = self._welded
        pairs = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
        low, high = np.divmod(np.unique(pairs[:, 0] * len(vertices) + pairs[:, 1]), len(vertices))
        return EdgeSearch(vertices[low], vertices[high])

    @cached_property
    def _winding_numbers(self) -> Callable[[PointArray], FloatArray]:
        vertices, faces = self._welded
        tree = libigl().FastWindingNumberBVH()
        tree.init(vertices / self._size, _oriented(vertices, faces))
        return lambda points: tree.winding_number(points, 4.0)

    def __getstate__(self) -> dict[str, object]:
        # libigl's tree cannot be pickled.
        return {name: own for name, own in vars(self).items() if name != "_winding_numbers"}


def _oriented(vertices: PointArray, faces: FaceArray) -> FaceArray:
    """The faces, with each connected patch facing the way that most of its area does."""
    faces = faces[areas(vertices[faces]) > 0]
    _, first, copies = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
    if copies.min() > 1:  # In a double-sided mesh, each face would cancel its twin.
        faces = faces[first]
    agreeing, patches = libigl().bfs_orient(faces)
    votes = np.where((agreeing == faces).all(axis=1), 1, -1) * areas(vertices[faces])
    is_backward = np.bincount(patches, votes)[patches] < 0
    oriented: FaceArray = np.where(is_backward[:, None], agreeing[:, ::-1], agreeing)
    return oriented.astype(np.int64)
