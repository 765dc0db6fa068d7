import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rri_metrics.geometry import Mesh, sample_points, voxel_downsample
from tests.geometry.shapes import SQUARE, uneven_square
from tests.support import raises


@pytest.mark.parametrize("mesh", [SQUARE, uneven_square()], ids=["even", "uneven"])
def test_samples_are_uniform_and_independent(mesh):
    def pvalue(first, second):
        counts, _, _ = np.histogram2d(first, second, bins=5, range=[[0, 1], [0, 1]])
        return stats.chisquare(counts.ravel()).pvalue

    clouds = [sample_points(Mesh(*mesh), 2000, seed=seed).numpy().T for seed in range(60)]
    # The p-values of evenly spread points would crowd near 1, and those of biased ones near 0.
    assert stats.kstest([pvalue(x, y) for x, y, _ in clouds], "uniform").pvalue > 0.01
    assert stats.kstest([pvalue(x[::2], x[1::2]) for x, _, _ in clouds], "uniform").pvalue > 0.01


def test_samples_follow_the_seed_and_avoid_faces_without_area():
    mesh = Mesh([*SQUARE[0], [0, 0, 9]], [[4, 4, 0], *SQUARE[1], [4, 4, 4]])
    first, again, other = (sample_points(mesh, 500, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert {z for _, _, z in first} == {0}
    assert sample_points(mesh, 0).shape == (0, 3)


@given(st.integers(0, 1000), st.sampled_from([0.3, 1, 1e-12]), st.sampled_from([0, 4e6]))
def test_voxels_keep_the_first_point_of_each_cell(seed, size, origin):
    points = np.random.default_rng(seed).normal(size=(200, 3)).round(1)[np.arange(300) % 200]
    points = points + origin if origin else points  # Adding zero would turn -0.0 into 0.0.
    first = {}
    for point in points.tolist():
        first.setdefault(tuple(math.floor(x / size) for x in point), point)
    assert voxel_downsample(points, size).tolist() == list(first.values())


def test_voxels_drop_holes_and_keep_the_type():
    kept = voxel_downsample(torch.tensor([[math.nan, 0, 0], [0.5, 0, 0], [0, math.inf, 0]]), 1)
    assert (kept.tolist(), kept.dtype) == ([[0.5, 0, 0]], torch.float32)
    assert voxel_downsample([], 1).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample_points(SQUARE[0], 5), "`mesh` to be Mesh"),
        (lambda: sample_points(Mesh(*SQUARE), 1.5), "`count`"),
        (lambda: sample_points(Mesh(SQUARE[0], []), 5), "with an area"),
        (lambda: voxel_downsample(SQUARE[0], 0), "`size`"),
        (lambda: voxel_downsample(SQUARE[0], math.nan), "`size`"),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call()
