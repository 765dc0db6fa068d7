"""Exact queries of triangles, with libigl."""

from typing import Any

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import Points, Triangles, Values
from rri_metrics.geometry._triangles import split_slivers

with needs_extra("geometry"):
    import igl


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
