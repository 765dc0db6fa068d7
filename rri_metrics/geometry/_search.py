"""Exact nearest-neighbour queries: to triangles with libigl, to points with scipy."""

from typing import Any

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import Points, Triangles, Values
from rri_metrics.geometry._triangles import split_slivers

with needs_extra("geometry"):
    import igl
    from scipy.spatial import KDTree


class TriangleSearch:
    """A tree of bounding boxes over triangles, built once."""

    def __init__(self, triangles: Triangles) -> None:
        self._vertices = split_slivers(triangles).reshape(-1, 3)
        self._build()

    def _build(self) -> None:
        self._faces = np.arange(len(self._vertices), dtype=np.int64).reshape(-1, 3)
        self._tree = igl.AABB()
        self._tree.init(self._vertices, self._faces)

    def distances(self, points: Points) -> Values:
        """The distance from each point to the nearest triangle."""
        squared, _, _ = self._tree.squared_distance(self._vertices, self._faces, points)
        distances: Values = np.sqrt(squared)
        return distances

    def __getstate__(self) -> dict[str, Any]:
        return {"vertices": self._vertices}  # libigl's tree cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._vertices = state["vertices"]
        self._build()


def nearest_distances(samples: Points, points: Points, known: Values | float) -> Values:
    """The distance from each sample to the nearest point, or `known` where that is less."""
    nearest = np.full(len(samples), known)
    if not len(points):
        return nearest
    tree = KDTree(_distinct(points), leafsize=32, balanced_tree=False, compact_nodes=False)
    # A sample can only get closer if the points' bounding box is closer.
    gap = samples - samples.clip(tree.mins, tree.maxes)
    hopeful = np.flatnonzero(np.einsum("ij,ij->i", gap, gap) < nearest**2)
    # A search without a bound is slow far from the points, and scipy takes one bound per call.
    # So samples go in groups whose known distances are within a factor of two.
    _, octaves = np.frexp(nearest[hopeful])
    for octave in np.unique(octaves):
        group = hopeful[octaves == octave]
        found, _ = tree.query(samples[group], distance_upper_bound=nearest[group].max())
        nearest[group] = np.minimum(nearest[group], found)
    return nearest


def _distinct(points: Points) -> Points:
    """`points` without repeats, which a k-d tree cannot split and would scan for every query."""
    # One sort along a skew direction brings them together, at a fraction of `np.unique`'s cost.
    points = points.take(np.argsort(points @ np.sqrt([2.0, 3.0, 5.0])), axis=0)
    x, y, z = (points[1:] != points[:-1]).T
    return points.compress(np.concatenate([[True], x | y | z]), axis=0)
