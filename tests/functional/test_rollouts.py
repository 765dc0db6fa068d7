import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close

from rri_metrics import functional as F
from rri_metrics._host import on_host
from rri_metrics.functional._rollouts import summarize
from rri_metrics.functional._rollouts_numpy import summarize_in_numpy
from tests import oracles
from tests.support import raises

NAN, INF = math.nan, math.inf
NUMBERS = st.floats(-4, 4, width=32) | st.sampled_from([0.0, NAN, INF, -INF])
GAMMAS = st.sampled_from([0.0, 0.5, 1.0, 1.5])


@st.composite
def rollouts(draw):
    shape = draw(st.integers(0, 4)), draw(st.integers(0, 5))
    errors = arrays(np.float64, shape[:1], elements=NUMBERS)
    rewards = draw(arrays(np.float64, shape, elements=NUMBERS))
    return rewards, draw(errors), draw(errors), draw(arrays(bool, shape))


def test_worked_example():
    rewards = torch.tensor([[1.0, NAN, 4.0], [5.0, 5.0, 5.0]])
    mask = torch.tensor([[1, 2, 1], [0, 0, 0]])
    summary = F.summarize_rollouts(rewards, [4.0, -1.0], 1.0, mask, gamma=0.5)
    assert_close(summary.return_h, torch.tensor([2.0, NAN]), equal_nan=True)
    assert_close(summary.endpoint_gain, torch.tensor([0.75, NAN]), equal_nan=True)
    assert_close(summary.endpoint_log_gain, torch.tensor([math.log(4), NAN]), equal_nan=True)
    assert summary.valid_steps.tolist() == [2, 0]
    assert summary.valid_endpoint.tolist() == [True, False]


@given(rollouts(), GAMMAS, st.sampled_from([0.0, 1.0]))
def test_against_a_plain_loop(batch, gamma, threshold):
    rewards, initial, final, mask = batch
    rows = list(zip(*(x.tolist() for x in batch), strict=True))
    for floor, got in {
        threshold: F.summarize_rollouts(*batch, gamma=gamma, min_initial_error=threshold),
        -1.0: (
            F.discounted_return(rewards, mask, gamma=gamma),
            F.endpoint_gain(initial, final),
            F.endpoint_log_gain(initial, final),
        ),
    }.items():
        expected = [oracles.rollout(*row, gamma, min_initial_error=floor) for row in rows]
        if floor < 0:  # `discounted_return` knows nothing of the errors
            returns = [oracles.rollout(row[0], 1.0, 1.0, row[3], gamma)[0] for row in rows]
            expected = [(own, *row[1:]) for own, row in zip(returns, expected, strict=True)]
        for index, column in enumerate(got):
            np.testing.assert_allclose(column, [row[index] for row in expected], atol=1e-12)


@given(
    rollouts(),
    GAMMAS.filter(lambda x: x <= 1),
    st.sampled_from([torch.float32, torch.float64]),
    st.booleans(),
    st.sampled_from([(0.0, 0.0), (1e-8, 1.0), (0.5, 0.0)]),
)
def test_the_numpy_twin_is_the_formula(batch, gamma, dtype, masked, floors):
    tensors = *(torch.tensor(x).to(dtype) for x in batch[:3]), torch.tensor(batch[3])
    arguments = *tensors[:3], tensors[3] if masked else None, gamma, *floors
    with np.errstate(all="ignore"):
        twin = summarize_in_numpy(*map(on_host, arguments))
    assert_close(list(twin), [x.double().numpy() for x in summarize(*arguments)], equal_nan=True)


@given(arrays(np.float64, (3, 5), elements=NUMBERS), arrays(bool, (3, 4)))
def test_rewards_from_errors_add_up_to_the_endpoint_gain(errors, mask):
    converted = F.rollouts_from_errors(errors, mask, eps=0.1)
    summary = F.summarize_rollouts(*converted, eps=0.1)
    stepped = converted.valid_mask.any(1)
    assert_close(summary.return_h[stepped], summary.endpoint_gain[stepped], equal_nan=True)
    assert summary.return_h[~stepped].isnan().all()
    for curve, flags, final in zip(errors, mask, converted.final_error, strict=True):
        valid = [x for x, flag in zip(curve[1:], flags, strict=True) if flag and 0 <= x < INF]
        np.testing.assert_equal(final.item(), [curve[0], *valid][-1])


def test_rewards_bridge_gaps():
    errors = torch.tensor([[8.0, 4.0, 1.0, -1.0, 2.0, NAN]])
    rewards, initial, final, mask = F.rollouts_from_errors(errors, [[1, 0, 1, 1, 1]], eps=0.0)
    assert rewards.tolist() == [[0.5, 0.0, 0.0, 0.25, 0.0]]
    assert (initial.tolist(), final.tolist()) == ([8.0], [2.0])
    assert mask.tolist() == [[True, False, False, True, False]]
    assert F.rollouts_from_errors([[3.0]]).final_error.tolist() == [3.0]


def test_gradcheck():
    generator = torch.Generator().manual_seed(0)
    errors = (torch.rand(2, 4, dtype=torch.float64, generator=generator) + 0.5).requires_grad_()
    mask = torch.tensor([[True, False, True], [True, True, False]])

    def everything(x):
        converted = F.rollouts_from_errors(x, mask)
        return (
            *converted[:3],
            *F.summarize_rollouts(*converted, gamma=0.9, min_initial_error=0.1)[:3],
            F.discounted_return(x, gamma=1.1),
            F.endpoint_gain(x[0], x[1]),
            F.endpoint_log_gain(x[0, 0], x[1]),
        )

    assert torch.autograd.gradcheck(everything, errors)


@pytest.mark.parametrize("absent", [NAN, INF, -INF])
def test_an_absent_entry_has_no_gradient_and_poisons_no_other(absent):
    rewards = torch.tensor([[1.0, absent], [absent, absent]], requires_grad=True)
    initial = torch.tensor(2.0, requires_grad=True)
    final = torch.tensor([1.0, absent], requires_grad=True)
    summary = F.summarize_rollouts(rewards, initial, final, eps=0.0)
    sum(column.square().nansum() for column in summary[:2]).backward()
    assert rewards.grad.tolist() == [[2.0, 0.0], [0.0, 0.0]]
    assert (initial.grad.item(), final.grad.tolist()) == (0.25, [-0.5, 0.0])
    errors = torch.tensor([[2.0, absent, 1.0], [absent, 1.0, 1.0]], requires_grad=True)
    F.rollouts_from_errors(errors, eps=0.0).rewards.nansum().backward()
    assert errors.grad.tolist() == [[0.25, 0.0, -0.5], [0.0, 0.0, 0.0]]


def test_an_infinite_gain_has_no_gradient():
    final = torch.tensor([0.0, 1.0], requires_grad=True)
    gain = F.endpoint_log_gain(2.0, final, eps=0.0)
    gain[1].backward()
    assert (gain[0].item(), final.grad.tolist()) == (INF, [0.0, -1.0])


def test_an_overflowing_discount_does_not_reach_masked_steps():
    assert F.discounted_return(torch.ones(2000), torch.arange(2000) < 2, gamma=2.0) == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64])
def test_narrow_types_are_widened(dtype):
    one, two = torch.ones(3001, dtype=dtype), torch.tensor(2, dtype=dtype)
    assert_close(F.discounted_return(one), torch.tensor(3001.0))
    assert_close(F.endpoint_gain(one[0], two), torch.tensor(-1.0))
    assert_close(F.endpoint_log_gain(two, 0 * two), torch.tensor(math.log(2e8)))
    assert F.endpoint_gain(0 * two, 0 * two).isnan()


def test_vmap():
    rewards = torch.arange(12.0).view(2, 2, 3)
    assert torch.vmap(F.discounted_return)(rewards).tolist() == [[3, 12], [21, 30]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.discounted_return(1.0), r"`rewards` to have shape \[B, H\] or \[H\], got \[\]"),
        (lambda: F.discounted_return([[1.0], [1.0, 2.0]]), "`rewards` to be an array"),
        (lambda: F.discounted_return([1j]), "real numbers"),
        (lambda: F.discounted_return([1.0], gamma=-1), "`gamma`"),
        (lambda: F.endpoint_gain([1.0, 2.0], [[1.0], [2.0]]), "`final_error`"),
        (lambda: F.endpoint_log_gain(1.0, 1.0, eps=NAN), "`eps`"),
        (lambda: F.rollouts_from_errors([[1.0, 2.0]], [[1, 1]]), r"`valid_mask`.*\[1, 1\]"),
        (lambda: F.rollouts_from_errors([[]]), "`errors`"),
    ],
)
def test_bad_arguments(call, message):
    with raises(ValueError, message):
        call()
