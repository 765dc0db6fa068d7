import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rri_metrics.geometry._neighbours import nearest_distances, spaced_out
from rri_metrics.geometry._search import TriangleSearch
from tests.geometry.shapes import exact_distance


@pytest.mark.parametrize("height", [1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12, 1e-13, 1e-15, 0])
def test_slivers_are_exact(height):
    generator = np.random.default_rng(0)
    for along in (-0.5, 0, 1e-14, 1e-9, 0.3, 1) * 2:
        a, b, up = generator.normal(size=(3, 3))
        triangle = generator.permutation([a, b, a + along * (b - a) + height * up])
        offsets = generator.normal(size=(6, 3)) * 10 ** generator.uniform(-12, 1, (6, 1))
        points = generator.dirichlet([1, 1, 1], 6) @ triangle + offsets
        expected = [exact_distance(point, triangle) for point in points]
        found = TriangleSearch(triangle[None]).distances(points)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


@given(st.integers(0, 1000), st.integers(1, 200), st.sampled_from([1e-9, 1.0, 1e6]))
def test_the_pruned_search_equals_brute_force(seed, count, scale):
    generator = np.random.default_rng(seed)
    samples, old, new = (scale * generator.normal(size=(n, 3)) for n in (300, 50, count))
    new = np.concatenate([new / 2 + scale, samples[:2], samples[:2]])
    known = cdist(samples, old).min(axis=1)
    expected = cdist(samples, np.concatenate([old, new])).min(axis=1)
    np.testing.assert_allclose(nearest_distances(samples, new, known), expected, rtol=1e-12)


@given(st.integers(0, 1000), st.integers(0, 300), st.sampled_from([0.01, 0.3, 1.0, 9.0]))
def test_thinning_equals_a_plain_loop(seed, count, radius):
    points, kept = np.random.default_rng(seed).normal(size=(count, 3)).round(1), []
    radius += 1e-6  # no ties on the grid
    for point in points.tolist():
        if not kept or cdist([point], kept).min() > radius:
            kept.append(point)
    assert points[spaced_out(points, radius)].tolist() == kept


def test_thinning_a_crowd_does_not_list_all_its_pairs():
    assert len(spaced_out(np.random.default_rng(0).random((200_000, 3)), 2.0)) == 1
