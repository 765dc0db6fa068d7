"""Exact nearest-neighbour queries among points, with scipy's k-d tree."""

import math

import numpy as np
import torch

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import FloatArray, IndexArray, PointArray

with needs_extra("geometry"):
    from scipy.spatial import KDTree


class PointSearch:
    """A k-d tree without repeated points, which it could not split and would scan in each query."""

    def __init__(self, points: PointArray, leafsize: int = 64) -> None:
        self._distinct, self._repeats = without_repeats(points)
        distinct = points.take(self._distinct, axis=0)
        self.tree = KDTree(distinct, leafsize, balanced_tree=False, compact_nodes=False)

    def nearest(
        self, points: PointArray, bound: float = math.inf, threads: int = 1
    ) -> tuple[FloatArray, IndexArray]:
        """The distance from each point to the nearest one here, and the index of that one.

        From `bound` on, the distance is infinite and the index means nothing.
        """
        distances, found = self.tree.query(points, distance_upper_bound=bound, workers=threads)
        return np.asarray(distances), self._distinct.take(found, mode="clip")

    def distances_to(self, other: "PointSearch", bound: float) -> FloatArray:
        """The distances from all points here to `other`, in no particular order."""
        # In the tree's order, each query finds in the cache what the one before it needed.
        order, threads = self.tree.indices, torch.get_num_threads()
        found, _ = other.nearest(self.tree.data.take(order, axis=0), bound, threads)
        return found.repeat(self._repeats[order])


def mutual_distances(
    a: PointArray, b: PointArray, bound: float = math.inf
) -> tuple[FloatArray, FloatArray]:
    """The distances from `a` to `b` and back, in no particular order; infinite from `bound` on."""
    if not len(a):
        return np.empty(0), np.full(len(b), math.inf)
    first, second = PointSearch(a), PointSearch(b)
    return first.distances_to(second, bound), second.distances_to(first, bound)


def distances_between(a: PointArray, b: PointArray, bound: float) -> FloatArray:
    """The first half of `mutual_distances`."""
    if not len(a) or not len(b):
        return np.full(len(a), math.inf)
    return PointSearch(a).distances_to(PointSearch(b), bound)


def closer_points(
    samples: PointArray, points: PointArray, known: FloatArray | float
) -> tuple[IndexArray, FloatArray, IndexArray]:
    """Which samples have a point closer than `known`, and the nearest one's distance and index."""
    if not len(points):
        return np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)
    search = PointSearch(points, leafsize=32)  # Smaller leaves suit bounded searches.
    known = np.full(len(samples), known)
    # A sample can only get closer if the points' bounding box is closer.
    gap = samples - samples.clip(search.tree.mins, search.tree.maxes)
    hopeful = np.flatnonzero(np.einsum("ij,ij->i", gap, gap) < known**2)
    # A search without a bound is slow far from the points, and scipy takes one bound per call.
    # So samples go in groups whose known distances are within a factor of two.
    octaves = np.frexp(known.take(hopeful))[1].astype(np.int16)  # which sort in linear time
    order = octaves.argsort(kind="stable")
    hopeful, starts = hopeful.take(order), np.flatnonzero(np.diff(octaves.take(order))) + 1
    queries, bounds = samples.T.take(hopeful, axis=1).T, known.take(hopeful)
    groups = map(slice, [0, *starts], [*starts, None])
    found = [search.nearest(queries[own], bounds[own].max(initial=0)) for own in groups]
    distances, nearest = map(np.concatenate, zip(*found, strict=True))
    closer = np.flatnonzero(distances < bounds)
    return hopeful.take(closer), distances.take(closer), nearest.take(closer)


def nearest_distances(
    samples: PointArray, points: PointArray, known: FloatArray | float
) -> FloatArray:
    """The distance from each sample to the nearest point, or `known` where that is less."""
    closer, distances, _ = closer_points(samples, points, known)
    nearest = np.full(len(samples), known)
    nearest[closer] = distances
    return nearest


def spaced_out(points: PointArray, radius: float) -> IndexArray:
    """Which points remain if each in turn is kept unless a kept one is within `radius`.

    The points must be in random order. They are taken in batches that double. Most of a crowd is
    then ruled out by earlier batches, so the close pairs within a batch stay few.
    """
    kept, start = np.arange(min(len(points), 1)), 1
    while start < len(points):
        gaps, _ = PointSearch(points[kept]).nearest(points[start : 2 * start], bound=2 * radius)
        batch = start + np.flatnonzero(gaps > radius)
        tree = KDTree(points[batch], balanced_tree=False)
        pairs = tree.query_pairs(radius, output_type="ndarray")
        stays = np.ones(len(batch), dtype=bool)
        while len(pairs):
            earlier, later = pairs.T
            # A point that waits for no earlier neighbour stays, and rules out its later ones.
            stays[later[~np.isin(earlier, later)]] = False
            pairs = pairs[stays[earlier] & stays[later]]
        kept, start = np.concatenate([kept, batch[stays]]), 2 * start
    return kept


def spatial_order(points: PointArray) -> np.ndarray:
    """An order in which neighbours follow each other, and queries from them are quick."""
    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False).indices


def without_repeats(points: PointArray) -> tuple[IndexArray, IndexArray]:
    """An index of each distinct point, of which there must be one, and how often it occurs."""
    # One sort along a skew direction brings them together, at a fraction of `np.unique`'s cost.
    along = points @ np.sqrt([2.0, 3.0, 5.0])
    # Most clouds have no repeat, and a sort without indices shows that sooner.
    if np.diff(np.sort(along)).all():
        return np.arange(len(points)), np.ones(len(points), dtype=np.int64)
    order = np.argsort(along)
    points = points.take(order, axis=0)
    x, y, z = (points[1:] != points[:-1]).T
    starts = np.flatnonzero(np.concatenate([[True], x | y | z]))
    return order[starts], np.diff(starts, append=len(points))
