"""Which straight moves pass near an edge. The edges are put into nested balls."""

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import FloatArray, PointArray

with needs_extra("geometry"):
    from scipy.spatial import KDTree

CHILDREN = 8  # of each ball
CHUNK = 2**12  # pairs of a move and a ball that are opened at once
TINY = 1e-300  # in place of a length of zero


class EdgeSearch:
    """Edges in an order that keeps neighbours together, and balls around each run of them."""

    def __init__(self, starts: PointArray, ends: PointArray) -> None:
        order = KDTree(starts + ends, leafsize=CHILDREN).indices
        self._starts, self._ends = starts[order], ends[order]
        lows, highs = np.minimum(starts, ends)[order], np.maximum(starts, ends)[order]
        # The centres and radii of each level, from the balls of single edges up.
        self._levels = [((lows + highs) / 2, _length(highs - lows) / 2)]
        while len(lows) > CHILDREN:
            runs = np.arange(0, len(lows), CHILDREN)
            lows, highs = np.minimum.reduceat(lows, runs), np.maximum.reduceat(highs, runs)
            self._levels.append(((lows + highs) / 2, _length(highs - lows) / 2))

    def near(self, starts: PointArray, ends: PointArray, reach: float) -> np.ndarray:
        """Which moves come within `reach` of an edge."""
        found, steps = np.zeros(len(starts), dtype=bool), ends - starts
        pending = [(len(self._levels) - 1, np.arange(len(starts)), np.zeros(len(starts), np.int64))]
        while pending:
            level, moves, parents = pending.pop()
            if len(moves) > CHUNK:
                pending.append((level, moves[CHUNK:], parents[CHUNK:]))
                moves, parents = moves[:CHUNK], parents[:CHUNK]
            centres, radii = self._levels[level]
            balls = (parents[:, None] * CHILDREN + np.arange(CHILDREN)).ravel()
            moves = moves.repeat(CHILDREN)
            is_open = (balls < len(radii)) & ~found[moves]
            moves, balls = moves[is_open], balls[is_open]
            offsets, own = centres[balls] - starts[moves], steps[moves]
            is_near = _length(offsets - _share(offsets, own) * own) <= radii[balls] + reach
            moves, balls = moves[is_near], balls[is_near]
            if level:
                pending.append((level - 1, moves, balls))
            else:
                edges = self._ends[balls] - self._starts[balls]
                gaps = _gaps(self._starts[balls] - starts[moves], steps[moves], edges)
                found[moves[gaps <= reach]] = True
        return found


def _gaps(offsets: PointArray, moves: PointArray, edges: PointArray) -> FloatArray:
    """The distance between each move from the origin, and each edge from its offset."""
    # Start where the move is nearest to the edge's line. Each clamping can shift the other side.
    normals = np.cross(moves, edges)
    along = _dot(np.cross(offsets, edges), normals) / np.maximum(_dot(normals, normals), TINY)
    on_edge = offsets + _share(along.clip(0, 1)[:, None] * moves - offsets, edges) * edges
    return _length(on_edge - _share(on_edge, moves) * moves)


def _share(points: PointArray, segments: PointArray) -> np.ndarray:
    """How far along each segment from the origin its point is nearest, `[n, 1]` from 0 to 1."""
    shares = _dot(points, segments) / np.maximum(_dot(segments, segments), TINY)
    return np.asarray(shares.clip(0, 1)[:, None])


def _length(vectors: PointArray) -> FloatArray:
    return np.asarray(np.sqrt(_dot(vectors, vectors)))


def _dot(a: PointArray, b: PointArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", a, b))
