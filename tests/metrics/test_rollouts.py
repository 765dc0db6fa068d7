import math

import numpy as np
import pytest
import torch

import rri_metrics
from rri_metrics.torchmetrics_multi import SelectedRolloutMetrics
from tests import oracles
from tests.support import raises


def numbers(result):
    return {key: value.item() for key, value in result.items()}


def test_both_import_paths():
    assert rri_metrics.SelectedRolloutMetrics is SelectedRolloutMetrics


def test_the_nine_attributes():
    metric = SelectedRolloutMetrics(0.5, 0.0)
    metric.update(
        [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], [4, 2, -1], [1, 0, 1], [[1, 1], [0, 0], [0, 1]]
    )
    expected = {
        "return_total": 5.0,
        "return_count": 2,
        "endpoint_gain_total": 1.75,
        "endpoint_gain_count": 2,
        "endpoint_log_gain_total": math.log(4),
        "endpoint_log_gain_count": 1,
        "valid_steps_total": 3,
        "rollout_count": 3,
        "valid_endpoint_count": 2,
    }
    for name, value in expected.items():
        torch.testing.assert_close(getattr(metric, name), torch.tensor(float(value)))


def test_every_accepted_shape():
    metric = SelectedRolloutMetrics()
    metric.update(torch.ones(3), 2.0, torch.ones(1), torch.tensor([2, 0, -1]))
    metric.update(torch.ones(2, 1), torch.full((2, 1), 2.0), np.float32(1))
    metric.update(torch.ones(0, 4), torch.ones(0), 1.0)
    metric.update(torch.ones(1, 0), [2], [1])
    metric.update(np.ones((1, 8))[::-1, ::-2], np.array([2], ">u2"), np.broadcast_to(1.0, 1))
    expected = [2.0, 0.5, math.log(2), 8 / 5, 1.0]
    assert list(numbers(metric.compute()).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shapes", "name"),
    [
        ([(2, 3), (5,), (5,), (2, 3)], "initial_error"),
        ([(2, 3), (2,), (1, 2), (2, 3)], "final_error"),
        ([(2, 3), (1,), (2,), (2, 3)], "initial_error"),
        ([(3,), (3,), (), (3,)], "initial_error"),
        ([(2, 2), (2,), (2,), (2,)], "valid_mask"),
        ([(2, 3, 1), (2,), (2,), (2, 3, 1)], "rewards"),
    ],
)
def test_other_shapes_are_refused(shapes, name):
    with raises(ValueError, f"`{name}` to have shape"):
        SelectedRolloutMetrics().update(*map(torch.ones, shapes))


@pytest.mark.parametrize("name", ["gamma", "eps", "min_initial_error"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf, "1"])
def test_bad_options(name, value):
    with raises(ValueError, name):
        SelectedRolloutMetrics(**{name: value})


@pytest.mark.parametrize(
    ("root", "options"),
    [(0.0, {}), (1e-8, {}), (0.0, {"eps": 0.0}), (1e-7, {"min_initial_error": 1e-6})],
)
@pytest.mark.parametrize("tracked", [False, True])
def test_a_solved_scene_stays_out_of_the_means(root, options, tracked):
    rewards = torch.tensor([[0.5], [-1e5]], requires_grad=tracked)
    metric = SelectedRolloutMetrics(**options)
    result = metric(rewards, [1.0, root], [0.5, 1e-3])
    assert list(numbers(result).values()) == pytest.approx([0.5, 0.5, math.log(2), 1.0, 0.5])
    assert metric.describe()["endpoint_gain"]["nonfinite"] == 1


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize("tracked", [False, True])
def test_large_batches_take_a_shortcut_to_the_same_result(call, tracked):
    generator = torch.Generator().manual_seed(0)
    rewards, errors = torch.randn(130, 1100, generator=generator), torch.rand(2, 1100)
    rewards[3, ::50] = math.nan
    batch = rewards.T.requires_grad_(tracked), *errors, (rewards.roll(1) > -1).T
    expected = oracles.rollout_means([batch], gamma=0.99)
    metric = SelectedRolloutMetrics(0.99)
    result = getattr(metric, call)(*batch)
    assert result is None or result["return_h"].requires_grad == tracked
    rewards.resize_(10**6).zero_()  # still the caller's to reuse
    assert numbers(metric.compute()) == pytest.approx(expected, rel=2e-7)


def test_a_check_is_skipped_only_for_arguments_that_passed_it_unchanged():
    metric, rewards, errors = SelectedRolloutMetrics(), torch.ones(2, 2), torch.ones(2)
    for mask in (rewards > 0, rewards * math.nan) * 2:
        metric.update(rewards, errors, errors, mask)
    for strange in (rewards.to_sparse(), torch.nested.nested_tensor([errors, errors]), rewards[:1]):
        with raises(ValueError, "`rewards`|`valid_mask`"):
            metric.update(strange, errors, errors, rewards > 0)
    assert (metric.rollout_count, metric.valid_steps_total) == (8, 8)


def test_a_long_run_of_single_trajectories():
    metric = SelectedRolloutMetrics()
    for step in range(100):
        metric.update(torch.full([2], step), torch.tensor(2.0), torch.tensor(1.0))
    assert (metric.return_total, metric.endpoint_gain_total, metric.rollout_count) == (
        9900,
        50,
        100,
    )


def test_an_empty_batch_can_go_backward():
    rewards = torch.ones(0, 3, requires_grad=True)
    SelectedRolloutMetrics()(rewards, 1.0, 0.5)["return_h"].backward()
    assert rewards.grad.shape == (0, 3)


def test_updates_inside_a_functional_gradient():
    metric = SelectedRolloutMetrics()

    def loss(rewards):
        metric.update(rewards.detach(), 1.0, 0.5)
        return rewards.sum()

    torch.func.grad(loss)(torch.ones(2**12, 8))
    torch.func.grad(loss)(torch.ones(2, 8))
    assert (metric.clone().return_total, len(metric.metric_state)) == (8 * (2**12 + 2), 1)


def test_a_subclass_computes_on_the_synced_attributes():
    class Total(SelectedRolloutMetrics):
        def compute(self):
            return super().compute() | {"total": self.return_total}

    two_ranks = {"dist_sync_fn": lambda x, group: [x, x], "distributed_available_fn": lambda: True}
    metric = Total(**two_ranks)
    assert metric([3.0], 1.0, 1.0)["total"] == 3
    assert metric.compute()["total"] == 6
