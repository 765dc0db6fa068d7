"""What users' subclasses may do, though `compute` and `forward` run on a view of the metric."""

import gc

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.utilities.exceptions import TorchMetricsUserError

import rri_metrics as rm
from rri_metrics._state import Moments, MomentsMetric
from tests.state.cases import CASES, saved
from tests.support import raises


def test_data_added_within_compute_is_refused():
    class Flushing(rm.AgentMetrics):
        def compute(self):
            self.log("late", 1.0)
            return super().compute()

    with raises(TorchMetricsUserError, "within `compute`"):
        Flushing().compute()


def test_get_mean_within_compute_is_over_all_ranks():
    class Reading(rm.AgentMetrics):
        def compute(self):
            return self.get_mean("a")

    def gather(own, group):
        messages.append(own)
        return messages

    messages = []
    for value, expected in ((1.0, 1), (3.0, 2)):
        metrics = Reading(dist_sync_fn=gather, distributed_available_fn=lambda: True)
        metrics.log("a", value)
        assert metrics.compute() == expected


def test_a_finalizer_runs_for_the_metric_alone():
    class Closing(rm.ScalarMetrics):
        def __del__(self):
            closed.append(1)

    closed, metric = [], Closing()
    assert metric({"a": 1.0}) == metric.compute() == {"a": 1}
    gc.collect()
    assert not closed


def test_a_table_keeps_its_own_keywords_in_a_collection():
    class Scaled(rm.ScoreTable):
        def update(self, scores, scale=1.0, **labels):
            super().update({name: x * scale for name, x in scores.items()}, **labels)

    assert MetricCollection([Scaled(keys=["row"])])({"a": 1.0}, scale=9, row=0, other=1) == {"a": 9}


def test_episodes_with_a_preset_option():
    class Windowed(rm.EpisodeMetrics):
        def __init__(self, window=100):
            super().__init__(1, autoreset="same_step", window=window)

    plain = rm.EpisodeMetrics(1, autoreset="same_step")
    with raises(ValueError, "`window` is 100 here, but None"):
        Windowed().load_state_dict(saved(plain))


@pytest.mark.parametrize("empty", [torch.ones(0), []])
def test_the_default_device_stays_out_of_the_state(empty):
    metric = rm.ScalarMetrics()
    metric.update({"a": empty})
    with torch.device("meta"):
        metric.compute()
    metric.update({"a": 1.0})
    assert metric.compute() == {"a": 1}


@pytest.mark.parametrize(
    "case", [case for case in CASES.values() if isinstance(case.make(), MomentsMetric)]
)
def test_a_wrapper_gets_each_rows_samples_and_the_metric_nothing(case):
    metric, batch = case.make(), case.batch(0, rows=7)
    samples = metric._samples_of(batch, {}, gradients=False)
    assert {own.values.shape[1] for own in samples} == {7}
    moments = Moments.empty().merge(*(own.moments() for own in samples))
    case.check(metric._in_results(moments).means(finite_only=metric._finite_only), [batch])
    case.check(metric.compute(), [])
