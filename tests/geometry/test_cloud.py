import math
import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rri_metrics.geometry import Mesh, Reconstruction, ReferenceCloud, voxel_downsample
from tests.geometry.shapes import MAP_FRAME, SQUARE
from tests.support import raises

HOLE = [[math.nan, 0, 0]]


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_scores_equal_brute_force(seed, squared, in_map_frame):
    generator = np.random.default_rng(seed)
    truth, points = generator.normal(size=(2, 80, 3)).round(1) + in_map_frame * MAP_FRAME
    truth = truth[generator.integers(80, size=100)]
    reference = ReferenceCloud([*HOLE, *truth], squared=squared)
    there, back = (cdist(points, truth).min(axis=axis) for axis in (1, 0))
    means = [np.mean(own ** (1 + squared)) for own in (there, back)]
    np.testing.assert_allclose(reference.error(points), [*means, sum(means)], rtol=1e-12)
    p, c = (np.mean(own <= 0.555) for own in (there, back))
    np.testing.assert_allclose(reference.fscore(points, 0.555), [p, c, 2 * p * c / (p + c)])
    found = reference.distances([*points, *HOLE])
    np.testing.assert_allclose(found.to_reference, [*there, math.nan], rtol=1e-12)
    np.testing.assert_allclose(found.to_points, back, rtol=1e-12)
    assert found.samples.tolist() == truth.tolist()


def test_a_crop_drops_points_on_both_sides():
    line = np.outer([4, 3, 2, 1, 0], [1.0, 0, 0])
    whole = ReferenceCloud(line)
    line[:] = 9
    part = whole.crop([1, -1, -1], [9, 1, 1]).crop([-9, -1, -1], [3, 1, math.inf])
    found = pickle.loads(pickle.dumps(part)).distances([[0.9, 0, 0], [3, 0, 0], [3, 0, 2]])
    np.testing.assert_array_equal(found.to_reference, [math.nan, 0, math.nan])
    assert (found.to_points.tolist(), found.samples[:, 0].tolist()) == ([0, 1, 2], [3, 2, 1])
    assert whole.error([[0, 0, 0]]).completeness == 6


def test_a_truth_needs_a_point():
    with raises(ValueError, "`points` to hold a finite point"):
        ReferenceCloud(HOLE)
    with raises(ValueError, "a point of the truth in the box"):
        ReferenceCloud([[0, 0, 0]]).crop([1, 1, 1], [2, 2, 2])


def test_a_mesh_in_place_of_points_is_named():
    mesh, truth = Mesh(*SQUARE), ReferenceCloud(SQUARE[0])
    for call in (
        ReferenceCloud,
        truth.error,
        Reconstruction(truth, []).add,
        lambda points: voxel_downsample(points, 1),
    ):
        with raises(ValueError, "`points` to have shape.*got a Mesh.*sample_points"):
            call(mesh)
