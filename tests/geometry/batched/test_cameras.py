import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.geometry import Camera
from rri_metrics.geometry.batched import look_at, unproject
from tests.geometry.batched.clouds import batch, close
from tests.support import raises, unchecked

K = torch.tensor([[5.0, 0.1, 1.25], [0, 4, 0.75], [0, 0, 1]], dtype=torch.float64)
SIZE = {"width": 4, "height": 3}
POSES = torch.eye(4).expand(2, 4, 4)


@given(
    seed=st.integers(0, 1000),
    axes=st.sampled_from(["opencv", "opengl"]),
    centre=st.sampled_from([0, 0.5]),
    along=st.sampled_from(["axis", "ray"]),
    shared=st.booleans(),
)
def test_each_scene_equals_a_camera(device, seed, axes, centre, along, shared):
    eyes, targets = batch(seed, 2, 2, holes=0)
    targets[1] = eyes[1] - torch.tensor([0, 0, 1])  # straight down
    depth = 1 + batch(seed, 2, 4).mT
    depth[:, 0, 0] = 1
    intrinsics = K if shared else torch.stack([K, K * torch.tensor([[2], [1], [1]])])
    camera, image = {"axes": axes, "pixel_centre": centre}, {"scale": 2, "far": 4, "along": along}
    poses = look_at(eyes.to(device), targets.to(device))
    points = unproject(depth.to(device), intrinsics, poses, **camera, **image)
    assert points.device.type == device
    for scene, lens in enumerate(intrinsics.expand(2, 3, 3)):
        pose = Camera.look_at(eyes[scene], targets[scene], **SIZE).pose
        close(poses[scene], pose)
        close(points[scene], Camera(lens, pose, **SIZE, **camera).unproject(depth[scene], **image))


def test_gradients_equal_differences(device):
    def points(eyes, targets, depth, top_rows):
        intrinsics = torch.cat([top_rows.triu(), K[2:].to(device)])
        return unproject(depth, intrinsics, look_at(eyes, targets), along="ray")

    inputs = *batch(0, 2, 2, holes=0), 4 + batch(1, 2, 2, holes=0), K[:2]
    with unchecked():
        assert torch.autograd.gradcheck(
            points, [x.to(device).clone().requires_grad_() for x in inputs]
        )


def test_holes_and_missing_cameras_poison_no_gradient(device):
    eyes = torch.tensor([[0, 0, 2], [math.nan, 0, 0], [0, 0, 0]], device=device, requires_grad=True)
    depth = torch.tensor([[[1, math.nan], [math.inf, 0]]] * 3, device=device, requires_grad=True)
    target = torch.zeros(3, device=device, requires_grad=True)
    intrinsics = K.to(device).clone().requires_grad_()
    points = unproject(depth, intrinsics, look_at(eyes, target))
    assert points.isfinite().all(-1).tolist() == [[True, False, False, False], *[[False] * 4] * 2]
    points.square().nansum().backward()  # which sends NaN back into the holes
    assert all(x.grad.isfinite().all() and x.grad.any() for x in (eyes, depth, target, intrinsics))


def test_types_follow_the_inputs_and_not_autocast(device):
    eyes, depth = batch(0, 2, holes=0).float().to(device), torch.ones(2, 3, 4, device=device)
    expected = unproject(depth, K, look_at(eyes, [0.5, 0, 0]))
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(unproject(depth, K, look_at(eyes, [0.5, 0, 0])), expected)
    assert expected.dtype == unproject(depth.half(), K, POSES).dtype == torch.float32
    assert unproject(depth.short(), K, POSES.double(), scale=1).dtype == torch.float64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: look_at([0, 0, 1], [0, 0, 0]), r"`eyes` to have shape \[B, 3\]"),
        (lambda: look_at(torch.ones(2, 3), torch.ones(3, 3)), r"\[3\] or \[2, 3\]"),
        (lambda: look_at(torch.ones(2, 3), [0, 0, 0], up=[0, 0, 0]), "`up`"),
        (lambda: unproject(torch.ones(3, 4), K, POSES), r"\[B, H, W\]"),
        (lambda: unproject(torch.ones(3, 3, 4), K, POSES), r"`poses`.*\[3, 4, 4\]"),
        (lambda: unproject(torch.ones(2, 3, 4), K.T, POSES), "`intrinsics` to be"),
        (lambda: unproject(torch.ones(2, 3, 4), K, 2 * POSES), "`poses` to be a rigid"),
        (lambda: unproject(np.ones((2, 3, 4), np.uint16), K, POSES), "`scale`"),
        (lambda: unproject([[[1.0]], [[-2.0]]], K, POSES), "Negate it"),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call()
