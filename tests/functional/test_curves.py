import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.functional import area_under_curve, path_length, resample_curves, steps_to_reach
from tests.support import raises

NAN = math.nan


def test_steps_to_reach():
    curves = [[0.5, 0.9, 0.1], [0.1, NAN, 0.2], [math.inf, 0.0, 1.0]]
    assert [x.tolist() for x in steps_to_reach(curves, 0.9)] == [[1, 3, 2], [True, False, True]]
    assert steps_to_reach(curves, [0.5, 0.0, 0.0], higher_is_better=False).steps.tolist() == [
        0,
        3,
        1,
    ]
    assert steps_to_reach(torch.tensor([0.0, 0.9]), 0.9) == (1, True)  # 0.89999998 in float32
    with raises(ValueError, "`target`"):
        steps_to_reach(curves, [0.5, 0.5])


@given(st.integers(0, 10**6))
def test_resample_curves_against_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    costs, values = rng.integers(3, size=(3, 5)).cumsum(1) * 1.0, rng.normal(size=(3, 5))
    costs[rng.random((3, 5)) < 0.2], values[rng.random((3, 5)) < 0.2] = NAN, NAN
    grid = rng.integers(-1, 9, 6)

    def last(own, curve, limit):
        return [NAN, *(x for c, x in zip(own, curve, strict=True) if c <= limit and x == x)][-1]

    expected = [[last(*row, limit) for limit in grid] for row in zip(costs, values, strict=True)]
    np.testing.assert_array_equal(resample_curves(costs, values, grid), expected)


def test_resample_curves_with_shared_costs_and_gradients():
    values = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    resampled = resample_curves(torch.tensor([0.0, 0.1]), values, [0.05, 0.1, 7])
    resampled.sum().backward()
    assert (resampled.tolist(), values.grad.tolist()) == ([[1, 2, 2], [3, 4, 4]], [[1, 2]] * 2)


@pytest.mark.parametrize(
    ("costs", "grid", "message"),
    [([0, 2, 1], [1], "never fall"), ([0, 1], [1], "`costs`"), ([0, 1, 2], 1, "`grid`")],
)
def test_bad_costs(costs, grid, message):
    with raises(ValueError, message):
        resample_curves(costs, [1.0, 2.0, 3.0], grid)


@pytest.mark.parametrize(
    ("auc", "areas"),
    [("mean", [2.5, math.nan]), ("trapezoid", [8 / 3, math.nan]), ("skip_first", [10 / 3, 2])],
)
def test_areas_hold_the_last_value(auc, areas):
    values = torch.tensor([[0.0, 2.0, 4.0, 99.0], [math.nan, 2.0, math.nan, 2.0]])
    mask = [[1, 1, 1, 0], [1] * 4]
    assert area_under_curve(values, mask, auc=auc).tolist() == pytest.approx(areas, nan_ok=True)
    assert area_under_curve([0.0, 1.0, math.inf], auc=auc) == math.inf
    with raises(ValueError, "H >= 1"):
        area_under_curve([1.0], auc=auc)


def test_a_path_has_gradients_through_holes_and_stops():
    path = torch.tensor([[0, 0, 0], [math.nan] * 3, [3, 4, 0], [3, 4, 0], [9, 9, 9]])
    length = path_length(path.requires_grad_(), [1, 1, 1, 1, 0])
    length.backward()
    assert (length.item(), length.dtype) == (5, torch.float32)
    expected = [[-0.6, -0.8, 0], [0, 0, 0], [0.6, 0.8, 0], [0, 0, 0], [0, 0, 0]]
    torch.testing.assert_close(path.grad, torch.tensor(expected))
    lengths = path_length(path.expand(2, 5, 3), [[0] * 5, [1, 0, 0, 0, 0]])
    assert lengths.tolist() == pytest.approx([math.nan, 0], nan_ok=True)
