import copy
import math
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.functional import rollouts_from_errors
from rri_metrics.geometry import Reconstruction, ReferenceCloud, ReferenceSurface, voxel_downsample
from tests.geometry.shapes import SQUARE, on_sphere, sphere, uneven_square
from tests.support import raises, run_script, unchecked


@pytest.fixture
def ball():
    return ReferenceSurface(*sphere(100), samples=500)


@given(st.booleans(), st.booleans(), st.lists(st.integers(0, 60), min_size=1, max_size=3))
@unchecked()
def test_running_errors_equal_fresh_ones(squared, cropped, sizes):
    surface = ReferenceSurface(*sphere(30), samples=300, squared=squared)
    if cropped:
        surface = surface.crop([-0.5, -2, -2], [2, 2, 2])
    union = np.array([[1.0, 0, 0]])
    reconstruction = Reconstruction(surface, union)
    curve = [surface.error(union).total]
    for step, size in enumerate(sizes):
        hole = [[math.nan, 0, 0], [0, 1, 0]]
        views = [1.1 * on_sphere(size, step), np.vstack([union, union]), hole, on_sphere(9, 9)]
        fresh = torch.stack([surface.error(np.concatenate([union, v])).total for v in views])
        error, rri = reconstruction.score(views)
        torch.testing.assert_close(error, fresh, rtol=1e-12, atol=0)
        torch.testing.assert_close(rri, (curve[-1] - fresh) / curve[-1])
        earned = reconstruction.add(views[0])
        expected = [fresh[0], rri[0], (curve[-1] - fresh[0]) / curve[0]]
        np.testing.assert_allclose(earned, expected, atol=1e-12)
        union = np.concatenate([union, views[0]])
        curve.append(fresh[0])
    torch.testing.assert_close(reconstruction.errors, torch.stack(curve), rtol=1e-12, atol=0)


REFERENCES = {
    "area": lambda: ReferenceSurface(*sphere(30), samples=300),
    "per_face": lambda: ReferenceSurface(*sphere(30), samples=300, completeness="per_face"),
    "cloud": lambda: ReferenceCloud(on_sphere(300, 7)),
}


@pytest.mark.parametrize("kind", REFERENCES)
@pytest.mark.parametrize("size", [None, 0.4])
def test_history_and_scores_equal_fresh_ones_of_the_thinned_union(kind, size):
    # The wall cuts through cells, so a point outside can take the cell of one inside.
    reference = REFERENCES[kind]().crop([-0.5, -2, -2], [2, 2, 2])
    views = [np.array([[math.nan, 0, 0]]), *(1.1 * on_sphere(40, seed) for seed in range(3))]

    def thinned(*clouds):
        return voxel_downsample(np.vstack(clouds), size) if size else np.vstack(clouds)

    reconstruction = Reconstruction(reference, [], voxel_size=size, thresholds=[0.15, 1])
    for step in range(1, len(views)):
        unions = [views[:step]] * step + [[*views[:step], view] for view in views[step:]]
        fresh = [reference.error(thinned(*union)).total for union in unions]
        np.testing.assert_allclose(reconstruction.score(views).error, fresh, rtol=1e-12)
        copy.copy(reconstruction).add(on_sphere(99))
        reconstruction.add(views[step])

    history = reconstruction.history()
    shares = [
        f"{name}@{at}" for at in ("0.15", "1") for name in ("precision", "coverage", "fscore")
    ]
    assert list(history) == ["accuracy", "completeness", "total", *shares]
    for step, row in enumerate(torch.stack(list(history.values()), dim=1)):
        union = thinned(*views[: step + 1])
        fresh = reference.error(union) + reference.fscore(union, 0.15) + reference.fscore(union, 1)
        np.testing.assert_allclose(row, fresh, rtol=1e-12)
    np.testing.assert_array_equal(history["total"], reconstruction.errors)


@pytest.mark.parametrize("kind", REFERENCES)
@pytest.mark.parametrize("size", [None, 0.05])
def test_a_repeated_view_gains_exactly_nothing_but_gets_its_row(kind, size):
    reference, noisy, clean = REFERENCES[kind](), 1.5 * on_sphere(50), on_sphere(50, 1)
    reconstruction = Reconstruction(reference, noisy, voxel_size=size, thresholds=[0.2])
    branch, error = copy.copy(reconstruction), reconstruction.add(clean).error
    repeats = [clean, [*clean[::-1], [math.nan, 0, 0]], noisy]
    assert reconstruction.score(repeats).rri.tolist() == [0, 0, 0]
    assert reconstruction.add(clean) == (error, 0, 0)
    assert all(curve[2] == curve[1] for curve in reconstruction.history().values())
    assert branch.add(clean).rri > 0
    assert (reconstruction.score([clean + 1e-9]).rri == 0) == (size is not None)


def test_rri_has_no_unit_and_is_zero_where_no_error_is_left():
    truth, first, second = on_sphere(99), on_sphere(5, 1), on_sphere(9, 2)
    small, large = (
        Reconstruction(ReferenceCloud(unit * truth), unit * first).add(unit * second)[1:]
        for unit in (1e-5, 1e3)
    )
    np.testing.assert_allclose(small, large, rtol=1e-12)
    done = Reconstruction(ReferenceCloud(truth), truth)
    assert done.score([first, truth[:9]]).rri.tolist() == [0, 0]
    assert done.add(first)[1:] == (0, 0)


@pytest.mark.parametrize("kind", REFERENCES)
@pytest.mark.parametrize("size", [None, 0.4])
def test_gradients_equal_differences(kind, size):
    reference = REFERENCES[kind]().crop([-0.5, -2, -2], [2, 2, 2])

    def results(views):
        reconstruction = Reconstruction(reference, views[0], voxel_size=size, thresholds=[0.5])
        reconstruction.score(views.detach())  # What this remembers has no graph.
        scores = *reconstruction.score(views), *reconstruction.add(views[1]), reconstruction.errors
        there, back, _ = reference.distances(views[2])
        return *scores, *reference.error(views[2]), there.nan_to_num(), back

    views = torch.tensor(1.2 * on_sphere(18, 1)).reshape(3, 6, 3)
    views[:, 0, 0] = math.nan
    with unchecked():
        assert torch.autograd.gradcheck(results, views.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("kind", REFERENCES)
def test_threads_change_no_bit_even_if_the_views_share_a_buffer(kind):
    def views():
        buffer = np.empty((30, 3))
        for seed in range(20):
            buffer[:] = on_sphere(30, seed % 17)
            yield buffer[: 30 * (seed != 3)]

    reference = REFERENCES[kind]()
    alone = Reconstruction(reference, on_sphere(5)).score(views())
    torch.set_num_threads(2)
    try:
        spread = Reconstruction(reference, on_sphere(5)).score(views())
    finally:
        torch.set_num_threads(1)
    assert spread.error.tolist() == alone.error.tolist()
    assert len(alone.error.unique()) == 17


@pytest.mark.parametrize(
    "options", [{"voxel_size": 0}, {"thresholds": 0.1}, {"thresholds": [-1]}, {"thresholds": "1"}]
)
def test_bad_options(ball, options):
    with raises(ValueError, f"`{next(iter(options))}`"):
        Reconstruction(ball, [], **options)


def test_a_candidate_is_measured_once_unless_its_points_change(ball, monkeypatch):
    measured, search = [], ball._closest
    reconstruction, views = Reconstruction(ball, on_sphere(3)), [on_sphere(5, 1), on_sphere(6, 2)]
    monkeypatch.setattr(ball, "_closest", lambda new: measured.append(len(new)) or search(new))
    reconstruction.score(views)
    reconstruction.add(views[0])
    views[1][0] = 2
    error = reconstruction.score(views).error[1].item()
    assert [count for count in measured if count] == [5, 6, 6]
    assert error == pytest.approx(ball.error(np.concatenate([on_sphere(3), *views])).total.item())


def test_remeshing_keeps_the_best_view():
    # Nearly all faces of the uneven mesh are near the first candidate; most area is not.
    views = [[[0.02, 0.02, 0]], [[0.4, 0.4, 0]], [[0.9, 0.2, 0]]]
    even, uneven = (
        Reconstruction(ReferenceSurface(*mesh), [[1, 1, 0]]).score(views).rri
        for mesh in (SQUARE, uneven_square())
    )
    assert even.argmax() == uneven.argmax() == 1
    torch.testing.assert_close(even, uneven, rtol=0, atol=1e-3)


def test_an_empty_candidate_gains_exactly_nothing(ball):
    reconstruction = Reconstruction(ball, on_sphere(10))
    error, rri = reconstruction.score([[], torch.zeros(0, 3), [[math.inf, 0, 0]]])
    assert rri.tolist() == [0, 0, 0]
    assert error.tolist() == reconstruction.errors.tolist() * 3
    assert reconstruction.score([]).rri.shape == (0,)


def test_an_empty_reconstruction_has_no_error_until_its_first_view(ball):
    reconstruction, view = Reconstruction(ball, []), on_sphere(10)
    error, rri = reconstruction.score([view])
    assert reconstruction.add(view)[1:] == (0, 0)
    assert rri.isnan().all()
    assert reconstruction.errors[0].isnan()
    assert reconstruction.errors[1] == error[0] == ball.error(view).total


def test_errors_feed_rollouts_from_errors(ball):
    reconstruction = Reconstruction(ball, on_sphere(3), eps=0.5)
    views = torch.tensor(on_sphere(40, 1), requires_grad=True).reshape(2, 20, 3)
    rri = reconstruction.score(views).rri
    reconstruction.add(views[1])
    rewards, *_ = rollouts_from_errors(reconstruction.errors[None], eps=0.5)
    assert rewards.item() == pytest.approx(rri[1].item())
    assert rewards.requires_grad


def test_a_copy_branches_and_a_refused_view_changes_nothing(ball):
    trunk = Reconstruction(ball, on_sphere(3))
    before = trunk.score([on_sphere(9)])
    copy.copy(trunk).add(on_sphere(50))
    trunk.errors.zero_()
    with raises(ValueError, "`points` to have shape"):
        trunk.add(torch.zeros(4, 2))
    with raises(ValueError, r"`candidates\[0\]` to have shape \[N, 3\], got \[3\]"):
        trunk.score(on_sphere(9))
    assert (len(trunk.errors), trunk.score([on_sphere(9)])) == (1, before)


def test_results_follow_the_device_of_the_points(ball, monkeypatch):
    monkeypatch.setattr("rri_metrics._inputs._plain", lambda _, tensor: tensor)

    class Elsewhere(torch.Tensor):
        device = torch.device("meta")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    view = torch.ones(2, 3).as_subclass(Elsewhere)
    reconstruction = Reconstruction(ball, view)
    results = [*ball.error(view), *ball.fscore(view, 1), *reconstruction.score([view])]
    results += [*ball.distances(view), *reconstruction.history().values()]
    assert {result.device.type for result in [*results, reconstruction.errors]} == {"meta"}


TEN_TIMES = """
import os, re, resource
from pathlib import Path
from rri_metrics.geometry import Reconstruction, ReferenceSurface
from tests.geometry.shapes import on_sphere, uneven_square

os.environ["IGL_NUM_THREADS"] = "1"  # Each thread's stack would count.
mesh, views = uneven_square(317), [abs(on_sphere(50_000, seed)) * [1, 1, 0] for seed in range(3)]
held = int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (held + 500 * 2**20,) * 2)
reconstruction = Reconstruction(ReferenceSurface(*mesh, samples=200_000), views[0])
print(*reconstruction.score(views[1:]).error.tolist())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_ten_times_the_usual_size_fits_in_500_megabytes(save):
    # The points fill a quarter disc. The rest of the square is (r - 1) away from it.
    angles = (np.arange(1000) + 0.5) / 1000 * math.pi / 4
    beyond = 1 / np.cos(angles) - 1
    expected = np.mean(beyond**4 / 4 + beyond**3 / 3) * math.pi / 2
    errors = [float(word) for word in run_script(save("script.py", TEN_TIMES)).split()]
    assert errors == pytest.approx([expected] * 2, rel=5e-3)
