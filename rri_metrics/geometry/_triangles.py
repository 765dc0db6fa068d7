"""Measure, sample, clip and split triangles, each given by its three corners."""

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import FloatArray, PointArray, Triangles

with needs_extra("geometry"):
    from scipy.spatial import KDTree

GOLDEN_RATIO = (1 + 5**0.5) / 2
# A triangle is a sliver if its height is below this share of its longest edge.
SLIVER = 1e-2
# A length below this share of the largest coordinate has no reliable direction.
NOISE = 1e-11


def areas(triangles: Triangles) -> FloatArray:
    """Each triangle's area: exactly 0 if its corners are on a line, to within rounding."""
    a, b, c = triangles.transpose(1, 0, 2)
    twice = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    rounding = 4 * np.spacing(_largest_coordinate(triangles))
    return np.where(twice > rounding * _edge_lengths(triangles).max(axis=1), twice / 2, 0.0)


def sample_evenly(triangles: Triangles, count: int, seed: int) -> PointArray:
    """Points spread evenly by area.

    Neighbouring triangles are lined up and cut into `count` strips of equal area, with one point
    in each. Means over such points are unbiased, and vary far less than over independent ones.
    """
    generator = np.random.default_rng(seed)
    triangles = triangles[areas(triangles) > 0]
    triangles = triangles[KDTree(triangles.mean(axis=1), leafsize=1).indices]
    strips = np.arange(count)
    along = (strips + generator.random(count)) / count
    return _points_at(triangles, along, across=(strips * GOLDEN_RATIO + generator.random()) % 1)


def sample_independently(
    triangles: Triangles, count: int, generator: np.random.Generator
) -> PointArray:
    """Points that are each uniform by area."""
    along, across = generator.random((2, count))
    # Finding faces and corners in their order is far quicker, and a shuffle undoes it.
    points = _points_at(triangles, np.sort(along), across)
    return points.take(generator.permutation(count), axis=0)


def _points_at(triangles: Triangles, along: FloatArray, across: FloatArray) -> PointArray:
    """Map the unit square onto the triangles, lined up in their order, keeping shares of area."""
    bounds = np.concatenate([[0], areas(triangles).cumsum()])
    face, share = np.divmod(np.interp(along * bounds[-1], bounds, np.arange(len(bounds))), 1)
    a, b, c = triangles.take(face.astype(int), axis=0, mode="clip").transpose(1, 0, 2)
    points: PointArray = a + np.sqrt(share)[:, None] * (b - a + across[:, None] * (c - b))
    return points


def clip(triangles: Triangles, low: FloatArray, high: FloatArray) -> Triangles:
    """The parts of the triangles inside a closed box."""
    for axis in range(3):
        triangles = _clip_at(triangles, axis, low[axis], side=1)
        triangles = _clip_at(triangles, axis, high[axis], side=-1)
    return triangles


def _clip_at(triangles: Triangles, axis: int, bound: float, side: int) -> Triangles:
    def cut(inner: PointArray, outer: PointArray) -> PointArray:
        share = (bound - inner[:, axis]) / (outer[:, axis] - inner[:, axis])
        point: PointArray = inner + share[:, None] * (outer - inner)
        point[:, axis] = bound
        return point

    inside = side * triangles[:, :, axis] >= side * bound
    corners = inside.sum(axis=1)
    # With only `a` inside, a tip remains. With only `a` outside, a quadrilateral does.
    a, b, c = _corners_from(triangles[corners == 1], inside[corners == 1].argmax(axis=1))
    tips = _join(a, cut(a, b), cut(a, c))
    a, b, c = _corners_from(triangles[corners == 2], inside[corners == 2].argmin(axis=1))
    halves = _join(b, c, cut(c, a)), _join(b, cut(c, a), cut(b, a))
    return np.concatenate([triangles[corners == 3], tips, *halves])


def split_slivers(triangles: Triangles) -> Triangles:
    """The same surface, with each sliver cut into two right triangles.

    libigl finds the closest point from the two edges at a triangle's first corner. When they are
    nearly parallel, it can miss by the triangle's whole length. At a right angle it does not.
    """
    lengths = _edge_lengths(triangles)
    is_sliver = 2 * areas(triangles) < SLIVER * lengths.max(axis=1) ** 2
    slivers = triangles[is_sliver]
    a, b, apex = _corners_from(slivers, lengths[is_sliver].argmax(axis=1))
    along = ((apex - a) * (b - a)).sum(axis=1) / ((b - a) ** 2).sum(axis=1)
    foot = a + along[:, None] * (b - a)

    def snapped(corner: PointArray) -> PointArray:
        # Noise makes no right angle, and libigl is exact on equal corners.
        is_apart = np.linalg.norm(corner - foot, axis=1) > NOISE * _largest_coordinate(slivers)
        return np.where(is_apart[:, None], corner, foot)

    halves = [_join(foot, snapped(end), snapped(apex)) for end in (a, b)]
    return np.concatenate([triangles[~is_sliver], *halves])


def _edge_lengths(triangles: Triangles) -> np.ndarray:
    """The length from each corner to the next."""
    lengths: np.ndarray = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
    return lengths


def _largest_coordinate(triangles: Triangles) -> FloatArray:
    largest: FloatArray = np.abs(triangles).max(axis=(1, 2))
    return largest


def _corners_from(triangles: Triangles, first: np.ndarray) -> list[PointArray]:
    """The three corners in their order, starting at each triangle's corner `first`."""
    return [triangles[np.arange(len(triangles)), (first + turn) % 3] for turn in range(3)]


def _join(a: PointArray, b: PointArray, c: PointArray) -> Triangles:
    return np.stack([a, b, c], axis=1)
