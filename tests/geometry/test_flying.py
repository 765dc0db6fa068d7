"""Where a camera can be and go: `contains` and `blocked`."""

import math
import pickle

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.spatial import ConvexHull, Delaunay

from rri_metrics.geometry import ReferenceSurface
from rri_metrics.geometry._search import TriangleSearch
from tests.geometry.shapes import MAP_FRAME, SQUARE, sphere, uneven_square
from tests.support import raises, unchecked

CORNERS = np.array([[x, y, z] for x in (-1.0, 1) for y in (-1, 1) for z in (-1, 1)])


def outward(vertices, faces):
    is_inward = np.linalg.det(vertices[faces]) < 0
    return np.where(is_inward[:, None], faces[:, ::-1], faces)


CUBE = outward(CORNERS, ConvexHull(CORNERS).simplices)
FACINGS = {
    "outward": lambda faces: faces,
    "inward": lambda faces: faces[:, ::-1],
    "mixed": lambda faces: np.vstack([faces[::2], faces[1::2, ::-1]]),
    "both": lambda faces: np.vstack([faces, faces[:, ::-1]]),
}


@pytest.mark.parametrize("facing", FACINGS)
@pytest.mark.parametrize(("scale", "origin"), [(1e-6, 0), (1, MAP_FRAME)], ids=["tiny", "far"])
def test_contains_equals_the_convex_hull(facing, scale, origin):
    vertices, faces = sphere(60)
    corners = vertices[FACINGS[facing](outward(vertices, faces))].reshape(-1, 3)  # as in an STL
    faces = np.arange(len(corners)).reshape(-1, 3)
    surface = ReferenceSurface(scale * corners + origin, faces, samples=1)
    points = np.random.default_rng(0).uniform(-1.1, 1.1, (20, 50, 3))
    expected = Delaunay(vertices).find_simplex(points) >= 0
    assert surface.contains(scale * points + origin).tolist() == expected.tolist()


def test_cavities_overlaps_holes_and_sheets():
    line = [[0, 0, 0], [1.5, 0, 0], [2.5, 0, 0], [1e300, 0, 0], [math.nan, 0, 0]]
    hollow = np.vstack([2 * CORNERS, CORNERS]), np.vstack([CUBE, CUBE[:, ::-1] + 8])
    overlapping = hollow[0], np.vstack([CUBE, CUBE + 8])
    for mesh, inside in [(hollow, [1]), (overlapping, [0, 1]), ((CORNERS, CUBE[1:]), [0])]:
        assert ReferenceSurface(*mesh, samples=1).contains(line).nonzero()[:, 0].tolist() == inside
    sheet = ReferenceSurface(*uneven_square(), samples=1)
    near = np.random.default_rng(0).uniform([0, 0, -1e-4], [1, 1, 1e-4], (500, 3))
    assert not sheet.contains(near).any()


@unchecked()
def test_blocked_is_exact_at_each_moves_own_clearance():
    generator = np.random.default_rng(0)
    triangles = generator.normal(size=(40, 1, 3)) + 0.4 * generator.normal(size=(40, 3, 3))
    surface = ReferenceSurface(triangles.reshape(-1, 3), np.arange(120).reshape(-1, 3), samples=1)
    search, shares, crossings = TriangleSearch(triangles), np.linspace(0, 1, 500), 0
    for start, end in 1.5 * generator.normal(size=(30, 2, 3)):

        def gap(share, start=start, end=end):
            return search.distances(start + np.reshape(share, (-1, 1)) * (end - start))

        best = shares[gap(shares).argmin()]
        bounds = max(best - 0.003, 0), min(best + 0.003, 1)
        fine = minimize_scalar(lambda x: gap(x)[0], bounds=bounds, options={"xatol": 1e-9}).fun
        clearance = min(fine, gap(best)[0])
        crossings += clearance < 1e-6
        assert surface.blocked(start, end) == (clearance < 1e-6)
        assert surface.blocked(start, end, radius=clearance + 1e-6)
        assert clearance < 1e-6 or not surface.blocked(start, end, radius=clearance - 1e-6)
    assert 3 < crossings < 27


@pytest.mark.parametrize(
    ("start", "end", "radius", "expected"),
    [
        ([0.5, 0.5, 1], [0.5, 0.5, -1], 0, True),  # through the edge between two faces
        ([0.5, 0.2, 1], [0.5, 0.2, 0], 0, True),  # lands
        ([0.5, 0.2, 1], [0.5, 0.2, 1e-6], 0, False),
        ([-1, 0.3, 0], [2, 0.3, 0], 0, True),  # slides over it
        ([-1, 0.3, 1e-6], [2, 0.3, 1e-6], 0, False),
        ([-1, -0.25, 0], [2, -0.25, 0], 0.25, True),  # beside an edge
        ([-1, -0.25, 0], [2, -0.25, 0], 0.2499, False),
        ([0.5, 0.2, 1], [0.5, 0.2, 1], 0.9, False),  # hovers
        ([0.5, 0.2, 1], [0.5, 0.2, 1], 1, True),
        ([0.5, 0.2, 1], [math.nan, 0, 1], 0, True),
    ],
)
def test_moves_that_only_just_touch(start, end, radius, expected):
    assert ReferenceSurface(*SQUARE, samples=1).blocked(start, end, radius=radius) == expected


def test_a_crop_and_a_copy_answer_for_the_whole_mesh_and_all_pairs():
    cube = ReferenceSurface(CORNERS, CUBE, samples=1)
    spots = torch.tensor([[0, 0, 0], [0.5, 0, 0], [-3, 0, 0], [3, 0, 0], [-3, 6, 0]])
    assert cube.contains(spots).tolist() == [True, True, False, False, False]
    top = pickle.loads(pickle.dumps(cube.crop([-2, -2, 0.9], [2, 2, 2])))
    assert torch.equal(top.contains(spots), cube.contains(spots))
    free = ~top.blocked(spots[:, None], spots, radius=0.2)
    assert free.triu(1).nonzero().tolist() == [[0, 1], [2, 4], [3, 4]]
    assert torch.equal(free, free.T)
    assert top.blocked([0, 0, 5], []).shape == top.contains([]).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.contains([1, 2]), r"`points` to have shape \[..., 3\]"),
        (lambda s: s.blocked(np.ones((2, 3)), np.ones((4, 3))), r"`ends` to have shape \[2, 3\]"),
        (lambda s: s.blocked([0, 0, 1], [0, 0, 2], radius=-1), "`radius`"),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call(ReferenceSurface(*SQUARE, samples=1))
