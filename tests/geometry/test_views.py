"""What cameras see of a surface: `render` and `visible_from`."""

import math

import numpy as np
import pytest
import torch

from rri_metrics.geometry import Camera, ReferenceSurface
from tests.geometry.shapes import MAP_FRAME, SQUARE, on_sphere, sphere, uneven_square
from tests.support import raises

# A floor, and at a height of 1 a roof over its half with x < 0.5.
SHED = np.vstack([SQUARE[0], SQUARE[0] * [0.5, 1, 1] + [0, 0, 1]]), [*SQUARE[1], *SQUARE[1] + 4]
FLOOR = [-1, -1, -1], [2, 2, 0.5]


def above(x=0.5, z=3, **options):
    return Camera.look_at([x, 0.5, z], [x, 0.5, 0], **{"width": 8, "height": 8} | options)


def first_hit(eye, ray, triangles):
    a, b, c = triangles.transpose(1, 0, 2)
    systems = np.stack([np.broadcast_to(ray, a.shape), a - b, a - c], axis=2)
    t, u, v = np.linalg.solve(systems, (a - eye)[..., None])[..., 0].T
    return min(t[(t > 0) & (u >= 0) & (v >= 0) & (u + v <= 1)], default=math.nan)


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-6, 0), (1e6, 0), (1, MAP_FRAME)])
def test_render_equals_brute_force(scale, origin):
    vertices = scale * np.random.default_rng(0).normal(size=(30, 3)) + origin
    surface = ReferenceSurface(vertices, np.arange(30).reshape(10, 3), samples=1)
    for offset in scale * on_sphere(3) * [[0.2], [2], [4]]:
        camera = Camera.look_at(offset + origin, np.zeros(3) + origin, width=12, height=9, fov=80)
        pose, inverse = camera.pose.numpy(), np.linalg.inv(camera.intrinsics.numpy())
        rays = [pose[:3, :3] @ inverse @ [u, v, 1] for v in range(9) for u in range(12)]
        expected = [first_hit(pose[:3, 3], ray, vertices.reshape(10, 3, 3)) for ray in rays]
        assert 0 < np.isnan(expected).mean() < 1
        np.testing.assert_allclose(surface.render(camera), np.reshape(expected, (9, 12)), rtol=1e-9)


def test_no_ray_slips_through_an_edge_or_a_tiny_face():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    vertices, faces = uneven_square()
    surface = ReferenceSurface(vertices @ turn, faces, samples=1)
    # The pixels on the image's diagonal meet edges. From close by, faces are 1e-5 long.
    for middle in (0.5, 2e-5):
        eye, target = np.array([[middle, middle, middle], [middle, middle, 0]]) @ turn
        camera = Camera.look_at(eye, target, width=99, height=99, up=turn[1])
        np.testing.assert_allclose(surface.render(camera), np.full((99, 99), middle), rtol=1e-9)


def test_a_tiny_object_hides_a_vast_floor():
    vertices = np.vstack([1e4 * (SQUARE[0] - [0.5, 0.5, 0]), 1e-4 * SQUARE[0] + [0, 0, 1]])
    camera = Camera.look_at([5e-5, 5e-5, 3], [5e-5, 5e-5, 0], width=1, height=1)
    assert ReferenceSurface(vertices, SHED[1], samples=1).render(camera).item() == pytest.approx(2)


def test_a_ray_in_the_plane_of_a_face_passes_it():
    wall = SQUARE[0][:, [2, 0, 1]] + [2, 0, -0.5]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    surface = ReferenceSurface(np.vstack([SQUARE[0], wall]) @ turn, SHED[1], samples=1)
    eye, target = np.array([[-1, 0.5, 0], [0, 0.5, 0]]) @ turn
    depth = surface.render(Camera.look_at(eye, target, width=200, height=1, fov=10, up=turn[2]))
    np.testing.assert_allclose(depth, np.full((1, 200), 3), rtol=1e-9)


def test_a_rendered_image_unprojects_onto_the_surface():
    surface = ReferenceSurface(*sphere(200), samples=1)
    pose = np.diag([1.001, 1, 0.999, 1])  # as inexact as a tracker's
    pose[2, 3] = 3
    camera = Camera([[9, 0, 4], [0, 7, 5], [0, 0, 1]], pose, width=10, height=12, axes="opengl")
    points = camera.unproject(surface.render(camera))
    points = points[points[:, 0].isfinite()]
    assert len(points) > 15
    assert points[:, 2].min() > 0
    assert surface.error(points).accuracy < 1e-28


def test_a_simulators_pixel_centres_are_obeyed_everywhere():
    surface, pose = ReferenceSurface(*sphere(50), samples=500), above(x=0, z=2).pose
    opencv, simulator = (
        Camera([[9, 0, at], [0, 9, at], [0, 0, 1]], pose, width=6, height=6, pixel_centre=centre)
        for at, centre in ((2.5, 0), (3, 0.5))
    )
    np.testing.assert_allclose(surface.render(simulator), surface.render(opencv))
    seen = [surface.visible_from([own]).distances([]).samples for own in (opencv, simulator)]
    assert torch.equal(*seen)


def test_rendered_points_move_with_their_camera():
    eye = torch.tensor([0.5, 0.5, 1], requires_grad=True)
    camera = Camera.look_at(eye, eye - torch.tensor([0, 0, 1]), width=2, height=2)
    depth = ReferenceSurface(*SQUARE, samples=1).render(camera)
    camera.unproject(depth).mean(0).sum().backward()
    assert not depth.requires_grad
    assert eye.grad.tolist() == pytest.approx([1, 1, 1])


def test_a_sphere_shows_a_cap():
    whole = ReferenceSurface(*sphere(2000), samples=4000)
    top, bottom = (Camera.look_at([0, 0, z], [0, 0, 0], width=2, height=2) for z in (4, -4))
    cap = whole.visible_from([top])
    # From a distance of 4 the heights above 1 / 4 are seen, and height is uniform on a sphere.
    assert len(cap.distances([]).samples) == pytest.approx(4000 * 3 / 8, rel=0.02)
    assert cap.error([[0, 0, 1]]).completeness.item() == pytest.approx(0.75, rel=0.03)
    assert cap.fscore([[0, 0, 1]], 1).coverage.item() == pytest.approx(2 / 3, rel=0.03)
    assert cap.error([[0, 0, -2]]).accuracy == whole.error([[0, 0, -2]]).accuracy
    both = whole.visible_from(iter([top, bottom]))
    assert len(both.distances([]).samples) == pytest.approx(3000, rel=0.02)
    assert len(whole.distances([]).samples) == 4000


def test_only_what_is_in_the_image_is_seen():
    camera = above(z=1, width=4, height=2, fov=2 * math.degrees(math.atan(0.25)))
    seen = ReferenceSurface(*SQUARE).visible_from([camera]).distances([]).samples
    assert len(seen) == pytest.approx(20_000 / 8, rel=0.02)
    np.testing.assert_allclose((seen - 0.5).abs().amax(0), [0.25, 0.125, 0.5], atol=2e-3)


@pytest.mark.parametrize("origin", [np.zeros(3), MAP_FRAME], ids=["near", "map frame"])
def test_what_is_outside_a_crop_still_hides_it(origin):
    shed, box = ReferenceSurface(SHED[0] + origin, SHED[1], samples=1000), np.add(FLOOR, origin)
    camera = Camera.look_at(*np.add([[0.5, 0.5, 3], [0.5, 0.5, 0]], origin), width=8, height=8)
    one, other = shed.crop(*box).visible_from([camera]), shed.visible_from([camera]).crop(*box)
    seen = one.distances([]).samples
    assert torch.equal(seen, other.distances([]).samples)
    assert len(seen) == pytest.approx(500, abs=15)
    assert seen[:, 0].min() > 0.5 + origin[0]
    np.testing.assert_array_equal(one.render(camera), shed.render(camera))


def test_a_face_counts_if_its_centroid_is_seen():
    shed = ReferenceSurface(*SHED, samples=50, completeness="per_face").visible_from([above()])
    # The two faces of the roof, and the floor's face that is mostly in the open.
    assert shed.distances([[0, 1, 0]]).to_points.tolist() == pytest.approx([0.5**0.5, 1.2**0.5, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.render(np.eye(4)), "`camera` to be a Camera"),
        (lambda s: s.visible_from(above()), "list of Cameras"),
        (lambda s: s.visible_from([]), "list of Cameras"),
        (lambda s: s.visible_from([above(x=9)]), "see none"),
        (
            lambda s: s.visible_from([Camera.look_at([0, 0, 1], [0, 0, 2], width=2, height=2)]),
            "none",
        ),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call(ReferenceSurface(*SQUARE, samples=10))
