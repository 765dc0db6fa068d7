import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.geometry import ReferenceCloud
from rri_metrics.geometry.batched import VoxelCoverage
from tests.geometry.batched.clouds import batch, close, finite
from tests.geometry.shapes import MAP_FRAME
from tests.support import raises


def cells(cloud, size):
    return set(map(tuple, np.floor(finite(cloud) / size)))


@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([0.3, 1, 5]),
    is_far=st.booleans(),
    steps=st.lists(st.sampled_from(["add", "reset", "swap", "swap all"]), min_size=1, max_size=4),
)
def test_coverage_equals_sets_of_cells(device, seed, size, is_far, steps):
    def clouds(seed, *shape):  # Many points lie on the cells' walls.
        return batch(seed, *shape).round(decimals=1) + torch.tensor(is_far * MAP_FRAME)

    truth = list(clouds(seed, 3, 30))
    voxels, seen = VoxelCoverage(truth, size).to(device), [set(), set(), set()]
    for index, step in enumerate(steps, start=seed + 1):
        new = clouds(index + 50, 3, 10 + 40 * (index % 2))
        if step != "add":
            given = {"reset": None, "swap": new[1:].to(device), "swap all": new.to(device)}[step]
            voxels.reset(torch.tensor([False, True, True], device=device), given)
            truth[1:], seen[1:] = truth[1:] if given is None else new[1:], [set(), set()]
        views, expected = clouds(index, 3, 60), []
        views[:, 0], views[:, 1] = 1e300, -1e30
        for scene, true in enumerate(cells(own, size) for own in truth):
            before = len(seen[scene])
            seen[scene] |= cells(views[scene], size) & true
            expected.append([len(seen[scene]) / len(true), (len(seen[scene]) - before) / len(true)])
        close(voxels.add(views.to(device)), expected)


def test_empty_views_and_truths_types_and_modes(device):
    truth = torch.tensor([[[0.0, 0, 0], [1, 0, 0]], [[math.nan, 0, 0]] * 2], device=device)
    with torch.inference_mode():
        voxels = VoxelCoverage(truth, 1)
    close(voxels.add([[], []]), [[0, 0], [math.nan] * 2])
    found = voxels.add(truth[:, :1].clone().requires_grad_())
    close(found, [[0.5, 0.5], [math.nan] * 2])
    assert (found.gain.dtype, found.gain.requires_grad) == (torch.float32, False)
    close(voxels.add(truth[:, :1]), [[0.5, 0], [math.nan] * 2])
    voxels.reset(truth=[ReferenceCloud(truth[0])])
    close(voxels.add(truth[:1]), [[1, 1]])


def test_a_grid_past_the_limit_is_refused():
    truth = torch.tensor([[[0.0, 0, 0], [99_999, 99_999, 99_999]]])
    voxels = VoxelCoverage(truth, 1)
    with raises(ValueError, "at most 100,000 cells along each axis, got 199,999"):
        voxels.reset([True], 2 * truth)
    with raises(ValueError, "`size`"):
        VoxelCoverage(truth, 0)
    close(voxels.add([[[99_999.5] * 3, [100_000, 99_999, 99_999], [0, 0, -1]]]), [[0.5, 0.5]])
