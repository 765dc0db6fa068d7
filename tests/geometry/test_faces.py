"""Completeness per face."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.geometry import Reconstruction, ReferenceSurface, _faces
from rri_metrics.geometry._search import TriangleSearch
from tests.geometry.shapes import MAP_FRAME, SQUARE, exact_distance, on_sphere, uneven_square
from tests.support import raises


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-9, 0), (1, MAP_FRAME)])
def test_completeness_equals_rational_arithmetic(scale, origin):
    generator = np.random.default_rng(0)
    vertices, points = generator.normal(size=(2, 10, 3))
    vertices[2] = 0.3 * vertices[0] + 0.7 * vertices[1] + 1e-9
    vertices, points = scale * vertices + origin, scale * points + origin
    faces = [*generator.integers(10, size=(12, 3)), [0, 1, 2], [2, 0, 1], [3, 3, 4], [5, 5, 5]]
    expected = np.array([min(exact_distance(p, t) for p in points) for t in vertices[faces]])
    surface = ReferenceSurface(vertices, faces, samples=1, completeness="per_face")
    found = surface.distances(points)
    np.testing.assert_allclose(found.to_points, expected, rtol=1e-12)
    np.testing.assert_allclose(found.samples, vertices[faces].mean(axis=1), rtol=1e-12)
    assert surface.error(points).completeness == pytest.approx(np.mean(expected**2), 1e-12, 0)


@given(
    st.integers(0, 1000),
    st.sampled_from([1, 8, 9, 33, 700, 2500]),
    st.sampled_from([0.02, 3]),
    st.sampled_from(["ball", "shell", "plane", "grid"]),
)
def test_the_descent_skips_no_nearest_point(seed, count, size, shape):
    generator = np.random.default_rng(seed)
    triangles = generator.normal(size=(12, 1, 3)) + size * generator.normal(size=(12, 3, 3))
    ball = generator.normal(size=(count, 3))
    points = {"ball": ball, "shell": on_sphere(count), "plane": ball * [1, 1, 0]}.get(shape)
    points = ball.round() if points is None else points
    known = generator.choice([0, 0.3, math.inf, math.inf], 12)
    expected = [TriangleSearch(triangle[None]).distances(points).min() for triangle in triangles]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_faces, "CHUNK", 50)
        faces, spots, nearest = _faces.FaceSearch(triangles).closer_points(points, known)
    found = known.copy()
    found[faces] = np.linalg.norm(points[nearest] - spots, axis=1)
    np.testing.assert_allclose(found, np.minimum(expected, known), rtol=0, atol=1e-10)


def test_faces_and_area_rank_views_differently_and_share_coverage():
    # Nearly all faces are near the first view; most area is near the second.
    views, mesh = [[[0.02, 0.02, 0]], [[0.4, 0.4, 0]]], uneven_square()
    area, faces = (ReferenceSurface(*mesh, completeness=kind) for kind in ("area", "per_face"))
    assert Reconstruction(area, [[1, 1, 0]]).score(views).rri.argmax() == 1
    assert Reconstruction(faces, [[1, 1, 0]]).score(views).rri.argmax() == 0
    assert faces.fscore(views[1], 0.2) == area.fscore(views[1], 0.2)


def test_a_face_that_only_touches_a_crop_does_not_count():
    vertices, faces = uneven_square(cells=4)
    wall, point = 0.5**4, [[0, 0, 0.01]]
    within = faces[(vertices[faces] <= wall).all(axis=(1, 2))]
    expected = ReferenceSurface(vertices, within, completeness="per_face").error(point)
    part = ReferenceSurface(vertices, faces, completeness="per_face").crop([0] * 3, [wall] * 3)
    assert len(part.distances(point).to_points) == len(within) == 8
    assert part.error(point).completeness == pytest.approx(expected.completeness.item())


def test_a_crop_keeps_the_definition():
    half = ReferenceSurface(*SQUARE, completeness="per_face").crop([0, 0, 0], [0.5, 1, 1])
    assert half.distances([[0.5, 0.5, 1]]).to_points.tolist() == pytest.approx([1, 1, 1], abs=0.07)
    with raises(ValueError, "`completeness` to be one of"):
        ReferenceSurface(*SQUARE, completeness="faces")
