import copy
import math
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.functional import rollouts_from_errors
from rri_metrics.geometry import Reconstruction, ReferenceSurface
from tests.geometry.shapes import SQUARE, on_sphere, sphere, uneven_square
from tests.support import raises, run_python


@pytest.fixture
def ball():
    return ReferenceSurface(*sphere(100), samples=500)


@given(st.booleans(), st.booleans(), st.lists(st.integers(0, 60), min_size=1, max_size=3))
def test_running_errors_equal_fresh_ones(squared, cropped, sizes):
    surface = ReferenceSurface(*sphere(30), samples=300, squared=squared)
    if cropped:
        surface = surface.crop([-0.5, -2, -2], [2, 2, 2])
    union = np.array([[1.0, 0, 0]])
    reconstruction = Reconstruction(surface, union)
    curve = [surface.error(union).total]
    for step, size in enumerate(sizes):
        views = [1.1 * on_sphere(size, step), union, [[math.nan, 0, 0], [0, 1, 0]], on_sphere(9, 9)]
        fresh = torch.stack([surface.error(np.concatenate([union, v])).total for v in views])
        error, rri = reconstruction.score(views)
        torch.testing.assert_close(error, fresh, rtol=1e-12, atol=0)
        torch.testing.assert_close(rri, (curve[-1] - fresh) / (curve[-1] + 1e-8))
        reconstruction.add(views[0])
        union = np.concatenate([union, views[0]])
        curve.append(fresh[0])
    torch.testing.assert_close(reconstruction.errors, torch.stack(curve), rtol=1e-12, atol=0)


def test_a_candidate_is_measured_once_unless_its_points_change(ball, monkeypatch):
    measured, fit = [], ball._fit
    reconstruction, views = Reconstruction(ball, on_sphere(3)), [on_sphere(5, 1), on_sphere(6, 2)]
    monkeypatch.setattr(ball, "_fit", lambda *args: measured.append(len(args[0])) or fit(*args))
    reconstruction.score(views)
    reconstruction.add(views[0])
    views[1][0] = 2
    error = reconstruction.score(views).error[1].item()
    assert measured == [5, 6, 6]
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
    reconstruction.add(view)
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
    assert not rri.requires_grad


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


def test_results_follow_the_device_of_the_points(ball):
    class Elsewhere(torch.Tensor):
        device = torch.device("meta")

    view = torch.ones(2, 3).as_subclass(Elsewhere)
    reconstruction = Reconstruction(ball, view)
    results = [*ball.error(view), *ball.fscore(view, 1), *reconstruction.score([view])]
    assert {result.device.type for result in [*results, reconstruction.errors]} == {"meta"}


TEN_TIMES = """
import re, resource
from pathlib import Path
from rri_metrics.geometry import Reconstruction, ReferenceSurface
from tests.geometry.shapes import on_sphere, uneven_square

mesh, views = uneven_square(317), [abs(on_sphere(50_000, seed)) * [1, 1, 0] for seed in range(3)]
held = int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (held + 500 * 2**20,) * 2)
reconstruction = Reconstruction(ReferenceSurface(*mesh, samples=200_000), views[0])
print(*reconstruction.score(views[1:]).error.tolist())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_ten_times_the_usual_size_fits_in_500_megabytes(monkeypatch):
    monkeypatch.setenv("IGL_NUM_THREADS", "1")  # Each thread's stack would count.
    # The points fill a quarter disc. The rest of the square is (r - 1) away from it.
    angles = (np.arange(1000) + 0.5) / 1000 * math.pi / 4
    beyond = 1 / np.cos(angles) - 1
    expected = np.mean(beyond**4 / 4 + beyond**3 / 3) * math.pi / 2
    errors = [float(word) for word in run_python("-c", TEN_TIMES).split()]
    assert errors == pytest.approx([expected] * 2, rel=5e-3)
