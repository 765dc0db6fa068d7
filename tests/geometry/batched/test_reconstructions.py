import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rri_metrics.geometry import Mesh, Reconstruction, ReferenceCloud, ReferenceSurface
from rri_metrics.geometry._fit import fingerprints
from rri_metrics.geometry.batched import Reconstructions, _nearest, chamfer_distance
from tests.geometry.batched.clouds import batch, chamfer, close, finite
from tests.geometry.shapes import MAP_FRAME, sphere
from tests.support import raises, unchecked


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("origin", [0, MAP_FRAME], ids=["near", "map frame"])
def test_chamfer_equals_brute_force(searched_on, squared, origin):
    points, truth = (0.01 * batch(n, 4, n) + torch.tensor(origin) for n in (40, 30))
    points[1], truth[2], truth[3, 0], points[3, 0] = math.nan, math.nan, 3e38, 0
    found = chamfer_distance(points.to(searched_on), truth, squared=squared)
    assert found.total.device.type == searched_on
    close(found, [chamfer(*pair, squared) for pair in zip(points, truth, strict=True)], atol=0)


def test_float32_far_from_the_origin_and_under_autocast(searched_on):
    points, truth = (1000 + 0.01 * batch(n, 2, n).float().to(searched_on) for n in (40, 30))
    with torch.autocast(searched_on, torch.bfloat16):
        found = chamfer_distance(points, truth)
    assert found.total.dtype == torch.float32
    close(found, list(map(chamfer, points, truth)), rtol=1e-6, atol=0)


@given(seed=st.integers(0, 999), block=st.integers(1, 3000), n=st.integers(1, 30))
def test_blocks_find_what_the_trees_find(device, seed, block, n):
    points, truth = batch(seed, 3, n), batch(seed + 1, 3, 20)
    counts, is_true = points.isfinite().all(-1), truth.isfinite().all(-1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_nearest, "BLOCK", block)
        found = _nearest.nearest_in_blocks(
            *(x.to(device) for x in (points, counts, truth, is_true))
        )
    for scene, (to_truth, to_points) in enumerate(zip(*(x.cpu() for x in found), strict=True)):
        tree = _nearest.SceneTree(truth[scene].numpy(), is_true[scene].numpy())
        there, back = tree.nearest(
            points[scene].numpy(), counts[scene].numpy(), np.full(20, np.inf)
        )
        assert (to_truth == torch.from_numpy(there))[counts[scene]].all()
        assert (to_points == torch.from_numpy(back))[is_true[scene]].all()


def test_clouds_of_different_sizes_in_lists():
    found = chamfer_distance([[[0, 0, 1]], []], [[[0, 0, 0], [0, 0, 3]], [[1, 1, 1]]])
    close(found, [[1, 2.5, 3.5], [math.nan] * 3])
    assert chamfer_distance(torch.zeros(1, 0, 3), torch.zeros(1, 0, 3)).total.isnan().all()


@pytest.mark.parametrize("squared", [True, False])
def test_gradients_to_both_sides_equal_differences(searched_on, squared):
    def gains(views, truth):
        scenes = Reconstructions(truth, squared=squared)
        return tuple(own for view in views for own in scenes.add(view))

    inputs = [batch(1, 3, 2, 4), batch(2, 2, 6)]
    inputs = [x.to(searched_on).requires_grad_() for x in inputs]
    with unchecked():
        assert torch.autograd.gradcheck(gains, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("squared", [True, False])
def test_missing_points_and_exact_hits_poison_no_gradient(searched_on, squared):
    views, truth = batch(0, 3, 4, 9).to(searched_on), batch(1, 4, 9).to(searched_on)
    views[0, 0], views[:, 1], truth[2], views[:, 3] = math.nan, math.nan, math.nan, truth[3]
    scenes = Reconstructions(truth.requires_grad_(), squared=squared)
    earned = torch.stack([torch.stack(scenes.add(view)) for view in views.requires_grad_()])
    assert earned[:, 1:, [1, 3]].eq(0).all()
    assert earned[:, :, 2].isnan().all()
    earned.nansum().backward()
    for own in (views, truth):
        assert own.grad.isfinite().all()
        assert own.grad.any()
        assert not own.grad[~own.isfinite().all(-1)].any()


STEPS = st.lists(
    st.sampled_from(["new", "empty", "repeat", "reset", "swap"]), min_size=2, max_size=5
)


@settings(max_examples=20)
@given(seed=st.integers(0, 999), squared=st.booleans(), steps=STEPS)
@unchecked()
def test_a_scene_equals_a_single_reconstruction_and_brute_force(device, seed, squared, steps):
    def single(cloud):
        return Reconstruction(ReferenceCloud(cloud, squared=squared), [])

    truth = list(batch(seed, 2, 20))
    scenes = Reconstructions(torch.stack(truth), squared=squared).to(device)
    singles, taken, last = list(map(single, truth)), [[], []], batch(seed + 99, 2, 8)
    for index, step in enumerate(steps, start=seed + 1):  # These happen to scene 0 alone.
        views = batch(index, 2, 8)
        if step == "swap":
            truth[0] = batch(index + 50, 10 + 20 * (index % 2))
        if step in ("reset", "swap"):
            scenes.reset([True, False], truth[:1] if step == "swap" else None)
            singles[0], taken[0] = single(truth[0]), []
        views[0] = {"empty": math.nan, "repeat": last[0].flip(0)}.get(step, views[0])
        last, views = views, views.clone().requires_grad_()

        scored = scenes.score(torch.stack([batch(0, 2, 8), views], dim=1).to(device))
        found = scenes.add(views.to(device))
        expected = torch.stack([torch.stack(x.add(y)) for x, y in zip(singles, views, strict=True)])
        close(found, expected.detach())
        close([own[:, 1] for own in scored], expected.detach())
        for scene in (0, 1):
            if sorted(finite(views[scene]).tolist()) not in taken[scene]:
                taken[scene].append(sorted(finite(views[scene]).tolist()))
            union = torch.tensor([p for view in taken[scene] for p in view], dtype=torch.float64)
            close(found.error[scene], chamfer(union.reshape(-1, 3), truth[scene], squared)[2])
        gradients = (
            torch.autograd.grad(own.sum(), views, retain_graph=True)[0]
            for own in (found.gain, expected[:, 2])
        )
        close(*gradients)


def test_gains_sum_to_the_endpoint_gain_from_the_first_view_with_points(searched_on):
    scenes, views = Reconstructions(batch(0, 2, 30).to(searched_on)), batch(1, 4, 2, 9)
    views[0, 1] = math.nan
    error, rri, gain = (torch.stack(x).cpu() for x in zip(*map(scenes.add, views), strict=True))
    assert rri[0].tolist() == gain[0].tolist() == [rri[1, 1], gain[1, 1]] == [0, 0]
    close(gain.sum(0), 1 - error[-1] / error[[0, 1], [0, 1]])
    close(rri[2:], 1 - error[2:] / error[1:-1])
    more_padding = torch.cat([views[1], torch.full([2, 5, 3], math.nan)], dim=1)
    assert scenes.add(more_padding).gain.tolist() == [0, 0]


def test_mirrored_views_have_different_fingerprints(device):
    signs = torch.cartesian_prod(*[torch.tensor([1.0, -1])] * 3).double()
    corner = torch.tensor([[1.0, 2, 4], [2, 4, 1], [0.5, 0.5, 0.5]], dtype=torch.float64)
    views = torch.cartesian_prod(*[torch.arange(8)] * 3)
    assert len(fingerprints((signs[views] * corner).to(device)).unique()) == 8**3


def test_the_state_does_not_grow_and_shares_no_memory():
    truth, views = batch(0, 2, 9), batch(1, 6, 2, 5)
    scenes, twin = Reconstructions(truth), Reconstructions(truth.clone())
    shapes = [own.shape for own in (*scenes._fit, *scenes._history)]
    for view in views:
        found, expected = scenes.add(view.clone()), twin.add(view)
        close(found, torch.stack(expected, dim=1))
        for own in (*found, truth):
            own.zero_()
    assert [own.shape for own in (*scenes._fit, *scenes._history)] == shapes


def test_a_reset_of_all_lets_go_of_the_graph_in_any_mode():
    scenes, views = Reconstructions(batch(0, 2, 9)), batch(1, 2, 2, 5).requires_grad_()
    gradients = []
    for _ in range(2):
        scenes.add(views[0])
        gradients += torch.autograd.grad(scenes.add(views[1]).gain.sum(), views)
        with torch.inference_mode():
            scenes.reset()
    assert torch.equal(*gradients)
    scenes.reset(truth=batch(2, 3, 4))
    assert scenes.add(batch(3, 3, 4)).error.shape == (3,)


def test_references_may_be_meshes():
    pytest.importorskip("igl")
    references = [
        ReferenceSurface(*sphere(30), samples=50).crop([0, -2, -2], [2, 2, 2]),
        ReferenceSurface(*sphere(20), completeness="per_face", samples=1),
        ReferenceCloud(batch(0, 70)),
    ]
    views = batch(1, 4, 3, 12).float().requires_grad_()
    found = chamfer_distance(views[0], references)
    expected = [torch.stack(x.error(y)) for x, y in zip(references, views[0], strict=True)]
    assert found.total.dtype == torch.float32
    close(found, torch.stack(expected).detach(), rtol=1e-6)

    scenes, singles = Reconstructions(references), [Reconstruction(x, []) for x in references]
    for step, view in enumerate(views):
        if step == 2:  # The largest truth goes.
            scenes.reset([0, 0, 1], references[:1])
            singles[2] = Reconstruction(references[0], [])
        found = scenes.add(view)
        expected = torch.stack([torch.stack(x.add(y)) for x, y in zip(singles, view, strict=True)])
        close(found, expected.detach(), rtol=1e-6)
    gradients = (torch.autograd.grad(x.sum(), views)[0] for x in (found.gain, expected[:, 2]))
    close(*gradients, rtol=1e-5)


CLOUD = ReferenceCloud([[0, 0, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.add(torch.ones(3, 5, 3)), r"`points` to have shape \[2, N, 3\]"),
        (lambda s: s.add(torch.ones(2, 3)), r"`points` to have shape \[2, N, 3\]"),
        (lambda s: s.add(torch.ones(2, 5, 3, device="meta")), r"on cpu.*to\(device\)"),
        (lambda s: s.score(torch.ones(2, 5, 3)), r"\[2, K, N, 3\]"),
        (lambda s: s.reset([True]), r"`mask` to have shape \[2\]"),
        (lambda s: s.reset([0, 2]), "flags, not indices"),
        (lambda s: s.reset([1, 1], torch.ones(1, 5, 3)), "of the 2 that are reset, got 1"),
        (lambda s: s.reset([1, 0], [CLOUD]), "to be points, like the old"),
        (lambda s: Reconstructions([CLOUD]).reset([1], torch.ones(1, 5, 3)), "list of references"),
        (lambda s: Reconstructions([CLOUD]).to("meta"), "the CPU for a list of references"),
        (lambda s: Reconstructions([CLOUD], squared=False), "Pass the same to both"),
        (lambda s: Reconstructions(CLOUD), "a reference for each scene"),
        (lambda s: Reconstructions([CLOUD, torch.ones(5, 3)]), "got both"),
    ],
)
def test_a_bad_call_changes_nothing(call, message):
    scenes = Reconstructions(batch(0, 2, 9))
    scenes.add(batch(1, 2, 5))
    twin = copy.deepcopy(scenes)
    with raises(ValueError, message):
        call(scenes)
    close(scenes.add(batch(2, 2, 5)), torch.stack(twin.add(batch(2, 2, 5)), dim=1))


def test_detach_keeps_the_views_and_allows_the_next_backward_pass():
    generator = torch.Generator().manual_seed(0)
    truth, first, second, third = torch.rand(4, 2, 9, 3, generator=generator)
    scenes, constant = Reconstructions(truth), Reconstructions(truth)
    for view in (first, second):
        constant.add(view)
        scenes.add(view.clone().requires_grad_()).error.sum().backward()
        assert scenes.detach() is scenes
    third.requires_grad_()
    found, expected = (own.add(third).gain.sum() for own in (scenes, constant))
    found.backward()
    torch.testing.assert_close(
        (found, third.grad), (expected, *torch.autograd.grad(expected, third))
    )


def test_a_bare_mesh_as_a_truth_is_pointed_to_a_reference():
    with raises(ValueError, "got a Mesh.*ReferenceSurface"):
        Reconstructions([Mesh(torch.eye(3), torch.tensor([[0, 1, 2]]))])
