import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.geometry import ReferenceSurface
from tests.geometry.shapes import (
    MAP_FRAME,
    SQUARE,
    exact_distance,
    on_sphere,
    sphere,
    uneven_square,
)
from tests.support import raises

INF = math.inf
SQUARES = pytest.mark.parametrize("mesh", [SQUARE, uneven_square()], ids=["even", "uneven"])


def floats(result):
    return [value.item() for value in result]


@SQUARES
@pytest.mark.parametrize("origin", [np.zeros(3), MAP_FRAME], ids=["near", "map frame"])
def test_a_point_over_a_square(mesh, origin):
    error = ReferenceSurface(mesh[0] + origin, mesh[1]).error(np.add([[0.5, 0.5, 2]], origin))
    assert error.accuracy.item() == pytest.approx(4, abs=1e-12)
    assert error.completeness.item() == pytest.approx(4 + 1 / 6, abs=2e-4)
    assert error.total == error.accuracy + error.completeness
    assert {(value.dtype, value.shape) for value in error} == {(torch.float64, ())}


@SQUARES
def test_plain_distances(mesh):
    surface = ReferenceSurface(*mesh, squared=False)
    from_corner = (2**0.5 + math.asinh(1)) / 3
    assert surface.error([[0, 0, 0]]).completeness.item() == pytest.approx(from_corner, rel=1e-3)
    assert surface.error([[4, 5, 0], [0.5, -1, 0]]).accuracy.item() == pytest.approx(3)


def test_a_sphere():
    surface = ReferenceSurface(*sphere(5000))
    assert floats(surface.error([[0, 0, 0]])) == pytest.approx([1, 1, 2], rel=1e-2)
    assert floats(surface.error([[0, 0, 3]])) == pytest.approx([4, 10, 14], rel=2e-3)
    assert floats(surface.error(1.5 * on_sphere(4000, 1))) == pytest.approx([0.25, 0.25, 0.5], 0.02)


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-9, 0), (1, MAP_FRAME)])
def test_accuracy_equals_brute_force(scale, origin):
    generator = np.random.default_rng(0)
    vertices, points = scale * generator.normal(size=(2, 12, 3)) + origin
    faces = generator.integers(12, size=(20, 3))
    expected = [min(exact_distance(p, t) for t in vertices[faces]) ** 2 for p in points]
    accuracy = ReferenceSurface(vertices, faces, samples=1).error(points).accuracy
    assert accuracy.item() == pytest.approx(np.mean(expected), rel=1e-12, abs=0)


def test_few_samples_are_unbiased_and_follow_the_seed():
    def completeness(seed):
        return ReferenceSurface(*SQUARE, samples=3, seed=seed).error([[1, 0, 0]]).completeness

    values = np.array([completeness(seed) for seed in range(300)])
    assert values.mean() == pytest.approx(2 / 3, abs=3 * values.std() / 300**0.5)
    assert completeness(0) == values[0] != values[1]


def test_faces_without_area_are_lines_and_points_that_get_no_samples():
    vertices = [*SQUARE[0], [0, 0, 5], [1, 0, 5], [3, 0, 5], [9, 9, 9], [math.nan] * 3]
    surface = ReferenceSurface(vertices, [*SQUARE[1], [4, 5, 6], [4, 4, 5], [7, 7, 7]])
    assert surface.error([[2, 1, 5], [9, 9, 10]]).accuracy.item() == pytest.approx(1)
    assert surface.error([[0.5, 0.5, 0]]).completeness.item() == pytest.approx(1 / 6, rel=1e-3)


def test_holes_are_left_out_and_duplicates_count_as_points():
    surface = ReferenceSurface(*SQUARE)
    clean = surface.error([[0, 0, 1], [1, 1, 2]])
    holes = [[math.nan, 0, 0], [0, INF, 0], [0, 0, -INF]]
    assert surface.error([[0, 0, 1], *holes, [1, 1, 2]]) == clean
    repeated = surface.error(np.tile([[0, 0, 1], [1, 1, 2], [0, 0, 1]], (10_000, 1)))
    assert (repeated.accuracy.item(), repeated.completeness) == (2, clean.completeness)


@pytest.mark.parametrize("points", [[], torch.zeros(0, 3), [[math.nan] * 3]])
def test_no_points(points):
    surface = ReferenceSurface(*SQUARE, samples=10)
    assert all(value.isnan() for value in surface.error(points))
    assert floats(surface.fscore(points, 1)) == pytest.approx([math.nan, 0, 0], nan_ok=True)


@pytest.mark.parametrize("squared", [True, False])
def test_fscore_has_a_plain_threshold(squared):
    surface = ReferenceSurface(*SQUARE, squared=squared)
    disc = math.pi * 0.25**2
    found = surface.fscore([[0.5, 0.5, 0], [0.5, 0.5, 0.25], [0.5, 0.5, 0.3], [9, 9, 9]], 0.25)
    assert floats(found) == pytest.approx([0.5, disc, disc / (0.5 + disc)], rel=5e-3)
    assert floats(surface.fscore([[9, 9, 9]], 0.25)) == [0, 0, 0]
    assert floats(surface.fscore([[0, 0, 0]], 0)) == [1, 0, 0]


def test_several_thresholds_equal_one_at_a_time():
    surface, points = ReferenceSurface(*sphere(50), samples=500), 1.1 * on_sphere(60)
    thresholds = [0.3, 0, 0.2, 5]
    each = [floats(surface.fscore(points, threshold)) for threshold in thresholds]
    assert torch.stack(surface.fscore(points, thresholds), dim=1).tolist() == each
    assert surface.fscore(points, np.array([0.3])).fscore.shape == (1,)
    assert surface.fscore(points, []).fscore.shape == (0,)


def test_distances_are_plain_and_keep_their_rows():
    part = ReferenceSurface(SQUARE[0] + 7, SQUARE[1], samples=50).crop([0, 0, 0], [9, 9, 9])
    found = part.distances([[math.nan, 7, 7], [7.5, 7.5, 9], [7, 7, 10]])
    np.testing.assert_allclose(found.to_reference, [math.nan, 2, math.nan])
    np.testing.assert_allclose(
        found.to_points, np.linalg.norm(found.samples.numpy() - [7.5, 7.5, 9], axis=1)
    )
    assert found.samples[:, 2].tolist() == [7] * 50
    assert part.distances([]).to_points.tolist() == [INF] * 50


@SQUARES
@pytest.mark.parametrize("origin", [np.zeros(3), MAP_FRAME], ids=["near", "map frame"])
def test_crop_cuts_triangles_and_drops_points(mesh, origin):
    whole = ReferenceSurface(mesh[0] + origin, mesh[1])
    points = np.add([[0.5, 0.5, 0.5], [0.8, 0.5, 0], [0.5, 0.5, 0.6]], origin)
    before = whole.error(points)
    part = whole.crop(np.add([0.25, 0.4, 0], origin), np.add([0.75, 0.6, 0.5], origin))
    assert part.error(points).accuracy.item() == pytest.approx(0.25)
    assert part.error(points).completeness.item() == pytest.approx(0.25 + 0.29 / 12, abs=1e-4)
    assert part.fscore(points, 0.51).precision == 1
    assert whole.error(points) == before


def test_crop_of_a_sphere_is_a_cap():
    cap = ReferenceSurface(*sphere(5000)).crop([-INF, -INF, 0.5], [INF] * 3)
    # Height is uniform on a sphere, and the squared distance to the pole is 2 - 2z.
    assert cap.error([[0, 0, 1]]).completeness.item() == pytest.approx(0.5, rel=3e-3)


@given(st.lists(st.integers(-2, 10), min_size=2, max_size=2, unique=True).map(sorted))
def test_crops_of_crops_intersect(ticks):
    low, high = min(ticks[0], 7) / 8, max(ticks[1], 1) / 8
    surface = ReferenceSurface(*SQUARE, samples=2000)
    part = surface.crop([low, -1, -1], [2, 2, 1]).crop([-1, -1, -1], [high, 2, 1])
    left, right = max(low, 0), min(high, 1)
    error = part.error([[left, 0, 0], [low - 0.01, 0, 1], [high + 0.01, 0, 1]])
    assert floats(error)[:2] == pytest.approx([0, ((right - left) ** 2 + 1) / 3], abs=3e-3)


def test_inputs_are_widened_and_the_mesh_is_a_constant_copy():
    vertices = torch.tensor(SQUARE[0], requires_grad=True)
    surface = ReferenceSurface(vertices, SQUARE[1].astype(np.uint32), samples=100)
    expected = surface.error([[0.5, 0.25, 1]])
    vertices.detach().zero_()
    error = surface.error(torch.tensor([[0.5, 0.25, 1]], dtype=torch.bfloat16, requires_grad=True))
    assert error == expected
    error.total.backward()
    assert vertices.grad is None
    assert surface.crop([0, 0, 0], [1, 1, 1]).error([[0.5, 0.25, 1]]) == expected


def test_pickle_keeps_the_box_and_the_samples():
    surface = ReferenceSurface(*sphere(50), samples=100).crop([0, -1, -1], [1, 1, 1])
    assert pickle.loads(pickle.dumps(surface)).error(on_sphere(99)) == surface.error(on_sphere(99))


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (SQUARE[0], [[0, 1, 4]], "indices from 0 to 3, got 4"),
        (SQUARE[0], [[0, 1, -1]], "indices from 0 to 3, got -1"),
        (SQUARE[0], [[0.0, 1, 2]], "`faces` to hold integers"),
        (SQUARE[0], [[0, 1, 2, 3]], r"`faces` to have shape \[N, 3\], got \[1, 4\]"),
        (SQUARE[0][:, :2], SQUARE[1], "`vertices` to have shape"),
        ([[0, 0, 0], [1, 0, 0], [0, INF, 0]], [[0, 1, 2]], "finite, got .* in row 2"),
        (SQUARE[0], [], "with an area"),
        (SQUARE[0], [[0, 1, 1]], "with an area"),
        (np.outer([1, 2, 7], [0.1, 0.2, 0.3]) + MAP_FRAME, [[0, 1, 2]], "with an area"),
    ],
)
def test_bad_meshes(vertices, faces, message):
    with raises(ValueError, message):
        ReferenceSurface(vertices, faces)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.error([1, 2, 3]), "`points` to have shape"),
        (lambda s: s.error(torch.zeros(2, 5, 3)), "`points` to have shape"),
        (lambda s: s.fscore([[0, 0, 0]], -1), "`threshold`"),
        (lambda s: s.fscore([[0, 0, 0]], [1, math.nan]), "`threshold`"),
        (lambda s: s.fscore([[0, 0, 0]], [[1]]), "`threshold` to have shape"),
        (lambda s: s.crop(0, 1), r"`low` to have shape \[3\]"),
        (lambda s: s.crop([1, 0, 0], [0, 1, 1]), "`low` <= `high`"),
        (lambda s: s.crop([math.nan, 0, 0], [1, 1, 1]), "`low` <= `high`"),
        (lambda s: s.crop([1, 0, 0], [2, 1, 1]), "some area of the surface in the box"),
        (lambda s: s.crop([5, 5, 5], [6, 6, 6]), "some area of the surface in the box"),
        (lambda s: ReferenceSurface(*SQUARE, samples=0), "`samples`"),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call(ReferenceSurface(*SQUARE, samples=10))
