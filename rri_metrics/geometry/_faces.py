"""The exact distance from each triangle to its nearest point.

The points are put into nested balls. All triangles descend through them together, and each one
leaves a ball as soon as nothing in it can beat the nearest point that the triangle has met.
"""

import math

import numpy as np

from rri_metrics.geometry._arrays import FloatArray, IndexArray, PointArray, Triangles
from rri_metrics.geometry._neighbours import without_repeats

# Pairs of a triangle and a ball that are handled at once: few enough to stay in the cache.
CHUNK = 2**12
LEAF = 8  # the most points in a smallest ball


class FaceSearch:
    """Triangles, each in its own frame with the corners (0, 0), (base, 0) and (u, v)."""

    def __init__(self, triangles: Triangles) -> None:
        self.triangles = triangles
        edges = (triangles[:, 1:] - triangles[:, :1]).transpose(0, 2, 1)
        # Unlike cross products, QR gives orthonormal axes for a triangle without area too.
        axes, flat = np.linalg.qr(edges, mode="complete")
        signs = np.copysign(1, flat.diagonal(axis1=1, axis2=2))
        axes[:, :, :2] *= signs[:, None]
        flat[:, :2] *= signs[:, :, None]
        # The triangles' axis comes last throughout, so that each coordinate is contiguous.
        self._origins = triangles[:, 0].T.copy()
        self._axes = axes.transpose(2, 1, 0).copy()
        self._shapes = np.stack([flat[:, 0, 0], flat[:, 0, 1], flat[:, 1, 1]])

    def closer_points(
        self, points: PointArray, known: FloatArray | float
    ) -> tuple[IndexArray, PointArray, IndexArray]:
        """Which triangles have a point closer than `known`, their spot nearest to it, and which."""
        winners = self._nearest(points, known) if len(points) else np.full(len(self.triangles), -1)
        faces = np.flatnonzero(winners >= 0)
        found, axes = points[winners[faces]], self._axes.take(faces, axis=2)
        local = _turned(axes, (found.T - self._origins.take(faces, axis=1))[:, None])
        offsets = _from_triangle(local, *self._shapes.take(faces, axis=1))
        return faces, found - _turned(axes.swapaxes(0, 1), offsets)[:, 0].T, winners[faces]

    def _nearest(self, points: PointArray, known: FloatArray | float) -> IndexArray:
        """The index of each triangle's nearest point, or -1 if all are farther than `known`."""
        nearest, winners = np.full(len(self.triangles), known), np.full(len(self.triangles), -1)
        distinct, _ = without_repeats(points)
        levels = _nested_balls(np.vstack([points[distinct].T, distinct]))
        pending = [(0, np.arange(len(nearest)), np.zeros(len(nearest), dtype=np.int64))]
        while pending:
            level, faces, parents = pending.pop()
            if len(faces) > CHUNK:
                pending.append((level, faces[CHUNK:], parents[CHUNK:]))
                faces, parents = faces[:CHUNK], parents[:CHUNK]
            balls = levels[level].take(parents, axis=2)
            axes = self._axes.take(faces, axis=2)
            centres = _turned(axes, balls[:3] - self._origins.take(faces, axis=1)[:, None])
            offsets = _from_triangle(centres, *self._shapes.take(faces, axis=1))
            reached = np.sqrt(_dot(offsets, offsets))
            np.minimum.at(nearest, faces, reached.min(axis=0))  # A face may be in several pairs.
            best = nearest.take(faces)
            child, pair = np.divmod(np.flatnonzero(reached == best), len(faces))
            winners[faces[pair]] = balls[3, child, pair]
            if level + 1 < len(levels):
                lead = _lead(offsets, reached, _turned(axes, balls[4:7]), *balls[7:])
                pair, child = np.divmod(np.flatnonzero((reached - lead < best).T), len(reached))
                if len(pair):
                    pending.append((level + 1, faces[pair], parents[pair] * len(reached) + child))
        return winners


def _nested_balls(points: np.ndarray) -> list[np.ndarray]:
    """Per level, an array [field, child, parent]. The last level holds the points.

    A point's fields, as given in [field, point], are x, y, z and its index. A ball has those of its
    centre, which is one of its points. Then come the normal of the plane that fits them, their
    largest distance from the centre, and the largest along the normal.
    """
    count = points.shape[1]
    halvings = max(0, math.ceil(math.log2(count / LEAF)))
    size = 2**halvings * math.ceil(count / 2**halvings)
    # A few points twice make all balls of a level equally full.
    groups = points.take(np.arange(size) * count // size, axis=1)[:, None]
    levels, parents = [], 1
    for left in range(halvings, -1, -1):
        if left % 2 == 0:  # four children to a ball
            levels.append(_balls(groups).reshape(9, parents, -1))
            parents = groups.shape[1]
        if left:
            widest = groups[np.ptp(groups[:3], axis=2).argmax(axis=0), np.arange(groups.shape[1])]
            order = widest.argpartition(half := widest.shape[1] // 2, axis=1)
            groups = np.take_along_axis(groups, order[None], axis=2).reshape(4, -1, half)
    return [level.transpose(0, 2, 1).copy() for level in (*levels, groups)]


def _balls(groups: np.ndarray) -> np.ndarray:
    """The fields [9, ball] of points [4, ball, member]."""
    spread = groups[:3] - groups[:3].mean(axis=2, keepdims=True)
    centres = groups[:, np.arange(groups.shape[1]), _dot(spread, spread).argmin(axis=1)]
    normals = np.linalg.eigh(np.einsum("ibm,jbm->bij", spread, spread))[1][:, :, 0].T
    arms = groups[:3] - centres[:3, :, None]
    radii = np.sqrt(_dot(arms, arms).max(axis=1))
    return np.vstack([centres, normals, radii, np.abs(_dot(arms, normals[..., None])).max(axis=1)])


def _lead(
    offsets: np.ndarray,
    lengths: np.ndarray,
    normals: np.ndarray,
    radii: np.ndarray,
    heights: np.ndarray,
) -> np.ndarray:
    """At most how much closer to the triangle a ball's points are than its centre.

    The distance to a triangle is convex, so a point gains no more than it lies ahead along the
    offset. Scans are flat: seen from the front, that is far less than the radius.
    """
    cosines = np.abs(_dot(offsets, normals)) / np.maximum(lengths, 1e-300)
    sines = np.sqrt(np.maximum(1 - cosines**2, 1e-15))  # Rounding must not make the bound too low.
    return np.asarray(np.minimum(radii, cosines * heights + sines * radii))


def _from_triangle(
    points: np.ndarray, base: FloatArray, u: FloatArray, v: FloatArray
) -> np.ndarray:
    """The step from the triangle's closest spot to each point, all in the triangle's frame."""
    x, y, z = points
    is_outside = (y <= 0) | (v * x <= u * y) | (v * (base - x) <= (base - u) * y)
    best_x, best_y = x - np.minimum(np.maximum(x, 0), base), y
    for start in (0, base):  # the two edges that end at (u, v)
        run, own_x = u - start, x - start
        square = np.maximum(run**2 + v**2, 1e-300)
        share = (own_x * (run / square) + y * (v / square)).clip(0, 1)
        step_x, step_y = own_x - share * run, y - share * v
        # As 0 or 1, it chooses exactly, and sooner than `np.where`.
        takes = (step_x**2 + step_y**2 < best_x**2 + best_y**2).astype(float)
        keeps = 1 - takes
        best_x, best_y = takes * step_x + keeps * best_x, takes * step_y + keeps * best_y
    return np.stack([best_x * is_outside, best_y * is_outside, z])


def _turned(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Vectors [3, child, pair] in the axes [3, 3, pair] of each pair's triangle."""
    return np.asarray(np.einsum("ijp,jcp->icp", axes, vectors))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    return np.asarray(np.einsum("i...,i...->...", a, b))
