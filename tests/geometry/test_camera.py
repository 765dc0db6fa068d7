import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rri_metrics.geometry import Camera
from tests.support import raises

K = np.array([[5.0, 0.1, 1.25], [0, 4, 0.75], [0, 0, 1]])
SIZE = {"width": 4, "height": 3}


def pose(seed):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(np.random.default_rng(seed).normal(size=3)).as_matrix()
    matrix[:3, 3] = 1, -2, 4e6
    return matrix


@given(st.integers(0, 1000), st.sampled_from(["opencv", "opengl"]), st.sampled_from([0, 0.5]))
def test_unproject_equals_a_loop_over_pixels(seed, axes, centre):
    generator = np.random.default_rng(seed)
    depth, matrix = generator.uniform(1, 9, (3, 4)), pose(seed)
    matrix[:3, :3] += generator.uniform(-1e-3, 1e-3, (3, 3))  # as a tracker's
    expected = []
    for (v, u), z in np.ndenumerate(0.5 * depth):
        y = (v + centre - 0.75) / 4 * z
        x = ((u + centre - 1.25) * z - 0.1 * y) / 5
        expected.append((matrix @ ([x, y, z, 1] if axes == "opencv" else [x, -y, -z, 1]))[:3])
    found = Camera(K, matrix, **SIZE, axes=axes, pixel_centre=centre).unproject(depth, scale=0.5)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-9)


@pytest.mark.parametrize(
    ("depth", "options", "kept"),
    [
        (np.array([0, 65535, 65534, 1], np.uint16), {"scale": 1e-3}, [65.534, 1e-3]),
        (np.array([255, 3], np.uint8), {"scale": 1}, [3]),
        (torch.tensor([32767, -1, 255], dtype=torch.int16), {"scale": 1}, [255]),
        (torch.tensor([math.nan, math.inf, -2, 0, 1.5], dtype=torch.bfloat16), {}, [1.5]),
        (np.array([4000, 4001, 65535], np.int32), {"scale": 1e-3, "far": 4}, [4]),
    ],
)
def test_holes_are_nan(depth, options, kept):
    points = Camera(K, np.eye(4), width=len(depth), height=1).unproject(depth[None], **options)
    assert points.isnan().sum() == 3 * (len(depth) - len(kept))
    assert points[points[:, 0].isfinite(), 2].tolist() == pytest.approx(kept)


def test_depth_along_the_rays():
    camera, depth = Camera(K, pose(0), **SIZE), np.arange(1.0, 13).reshape(3, 4)
    offsets = [camera.unproject(depth, along=own) - camera.pose[:3, 3] for own in ("ray", "axis")]
    expected = torch.nn.functional.normalize(offsets[1]) * torch.tensor(depth).reshape(-1, 1)
    np.testing.assert_allclose(offsets[0], expected, atol=1e-8)


def test_negated_depths_are_refused_and_empty_views_are_not():
    camera = Camera(K, np.eye(4), width=3, height=1)
    for negated in ([-2.0, -math.inf, -1], [-0.5, 0, math.inf]):
        with raises(ValueError, "Isaac Gym.*Negate it"):
            camera.unproject([negated])
    for empty in ([-1.0] * 3, [-math.inf] * 3, [-1, -math.inf, math.nan]):
        assert camera.unproject([empty]).isnan().all()


def test_gradients_reach_the_eye_the_target_and_the_depth():
    def points(eye, target, depth):
        return Camera.look_at(eye, target, width=2, height=1).unproject(depth).nan_to_num()

    inputs = [[1, 2, 3], [0, 0.5, 0], [[2, math.nan]]]
    inputs = [torch.tensor(own, dtype=torch.float64, requires_grad=True) for own in inputs]
    assert torch.autograd.gradcheck(points, inputs, fast_mode=True)


def test_look_at_is_upright_and_has_a_horizontal_field():
    camera = Camera.look_at([5, 0, 0], [4, 0, 0], width=4, height=2, fov=90)
    points = camera.unproject(torch.full([2, 4], 2.0))
    # The image's edges are 2 to each side, so the outer pixels' centres are at 1.5.
    np.testing.assert_allclose(points[[0, -1]], [[3, -1.5, 0.5], [3, 1.5, -0.5]])
    np.testing.assert_allclose(camera.intrinsics, [[2, 0, 1.5], [0, 2, 0.5], [0, 0, 1]])
    assert (camera.width, camera.height, camera.pose[:3, 3].tolist()) == (4, 2, [5, 0, 0])


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 2, 0), (1, 0, 0), (1, 1, 1)])
@pytest.mark.parametrize("side", [3, -3])
def test_look_at_works_along_up(up, side):
    eye = side * np.array(up)
    camera = Camera.look_at(eye, [0, 0, 0], width=1, height=1, up=up)
    np.testing.assert_allclose(camera.unproject([[np.linalg.norm(eye)]]), [[0, 0, 0]], atol=1e-14)


def test_a_camera_shares_nothing_and_answers_on_the_device_of_the_depth():
    matrix, depth = torch.eye(4, dtype=torch.float64), torch.ones(3, 4, requires_grad=True)
    camera = Camera(K, matrix, **SIZE)
    before = camera.unproject(depth)
    matrix += 1
    camera.pose.zero_()
    assert torch.equal(camera.unproject(depth), before)
    assert before.requires_grad
    assert camera.unproject(depth.to("meta")).device.type == "meta"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Camera(K, pose(0).T, **SIZE), "rigid motion.*transposed"),
        (lambda: Camera(K, np.diag([1.02, 1.02, 1.02, 1]), **SIZE), "rigid motion.*scale"),
        (lambda: Camera(K, np.diag([1, 1, -1, 1]), **SIZE), "rigid motion.*reflection"),
        (lambda: Camera(K, np.full((4, 4), -math.inf), **SIZE), "rigid motion.*not finite"),
        (lambda: Camera(K, pose(0)[:3], **SIZE), r"`pose` to have shape \[4, 4\]"),
        (lambda: Camera(K.T, pose(0), **SIZE), "`intrinsics` to be"),
        (lambda: Camera(np.diag([0, 1, 1]), pose(0), **SIZE), "`intrinsics` to be"),
        (lambda: Camera(K, pose(0), **SIZE, axes="ros"), "`axes`"),
        (lambda: Camera(K, pose(0), width=0, height=3), "`width`"),
        (lambda: Camera(K, pose(0), **SIZE).unproject(np.ones((4, 3))), r"shape \[3, 4\]"),
        (lambda: Camera(K, pose(0), **SIZE).unproject(np.ones((3, 4)) > 0), "booleans"),
        (lambda: Camera(K, pose(0), **SIZE).unproject(np.ones((3, 4), np.uint16)), "`scale`"),
        (lambda: Camera(K, pose(0), **SIZE).unproject(np.ones((3, 4)), along="z"), "`along`"),
        (lambda: Camera(K, pose(0), **SIZE, pixel_centre=32), "`pixel_centre`"),
        (lambda: Camera(K, pose(0), width=10**5, height=10**5), "at most 33,554,432 pixels"),
        (lambda: Camera(K, pose(0), **SIZE).unproject(np.ones((3, 4)), scale=0), "`scale`"),
        (lambda: Camera(K, pose(0), **SIZE).unproject(np.ones((3, 4)), far=math.nan), "`far`"),
        (lambda: Camera.look_at([1, 2, 3], [1, 2, 3], **SIZE), "`target` - `eye`"),
        (lambda: Camera.look_at([1, 2, 3], [0, 0, 0], **SIZE, up=[0, 0, 0]), "`up`"),
        (lambda: Camera.look_at([1, 2, 3], [0, 0, 0], **SIZE, fov=180), "`fov`"),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call()
