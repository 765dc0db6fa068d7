"""Meshes with known answers, and distances found the slow way."""

from fractions import Fraction

import numpy as np
from scipy.spatial import ConvexHull

SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]), np.array([[0, 1, 2], [0, 2, 3]])
MAP_FRAME = np.array([4e6, -5e5, 4e6])


def on_sphere(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def sphere(count):
    vertices = on_sphere(count)
    return vertices, ConvexHull(vertices).simplices


def uneven_square(cells=30):
    """`SQUARE` again, with nearly all faces in one corner."""
    ticks = np.linspace(0, 1, cells + 1) ** 4
    vertices = np.array([[x, y, 0] for x in ticks for y in ticks])
    first = [x * (cells + 1) + y for x in range(cells) for y in range(cells)]
    faces = [[i, i + step, i + cells + 2] for i in first for step in (1, cells + 1)]
    return vertices, np.array(faces)


def exact_distance(point, triangle):
    """In rational arithmetic: the nearest of three edges, or the plane if it is hit inside."""
    p, a, b, c = (np.array([Fraction(x) for x in row]) for row in (point, *triangle))
    closest = [a]
    for start, edge in ((a, b - a), (b, c - b), (c, a - c)):
        if edge.any():
            closest.append(start + edge * min(max((p - start) @ edge / (edge @ edge), 0), 1))
    u, v, w = b - a, c - a, p - a
    if determinant := (u @ u) * (v @ v) - (u @ v) ** 2:
        s = ((w @ u) * (v @ v) - (w @ v) * (u @ v)) / determinant
        t = ((w @ v) * (u @ u) - (w @ u) * (u @ v)) / determinant
        if min(s, t, 1 - s - t) >= 0:
            closest.append(a + s * u + t * v)
    return float(min((p - q) @ (p - q) for q in closest)) ** 0.5
