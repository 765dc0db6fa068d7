import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.functional import resample_curves, steps_to_reach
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
