"""Work and memory grow no faster than the job, over all keys together. Nothing here is timed."""

import sys
import tracemalloc

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rri_metrics as rm
from rri_metrics._state import batches, queue
from tests.support import unchecked


class Work(TorchDispatchMode):
    """Counts Python's calls, and the elements that torch's operations give."""

    calls = elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not func.is_view:
            self.elements += result.numel()
        return result

    def count_call(self, *_):
        self.calls += 1

    def of(self, job, *args):
        with unchecked(), self:
            sys.setprofile(self.count_call)
            try:
                job(*args)
            finally:
                sys.setprofile(None)
        return self


def one_name_at_a_time(names):
    metrics = rm.AgentMetrics()
    for name in names * 2:
        metrics.log(name, 1.0)
    metrics.compute()
    assert all(metrics.get_mean(name) == 1 for name in names)


def agents(names):
    metrics = rm.MultiAgentMetrics(names)
    metrics.update({agent: {"loss": 1.0} for agent in names})
    assert len(metrics.compute()) == len(names)


def scalars(names):
    metric = rm.ScalarMetrics()
    for name in names:
        metric.update({name: 1.0})
    assert len(metric.compute()) == len(names)


def sparse_table(names):
    table = rm.ScoreTable(keys=["row"])
    for name in names:
        table.update({name: 1.0}, row=name)
    assert len(table.compute()) == len(names)


def groups(names):
    metric = rm.EpisodeMetrics(len(names), autoreset="same_step", groups=names, window=2)
    metric.update(*torch.ones(3, 4, len(names)))
    assert metric.compute()["episodes"] == 2 * len(names)


@pytest.mark.parametrize("job", [one_name_at_a_time, agents, scalars, sparse_table, groups])
def test_eight_times_the_keys_are_about_eight_times_the_work(job, monkeypatch):
    monkeypatch.setattr(queue, "MAX_BATCHES", 2)  # as if the keys were many times the queue
    Work().of(job, ["warm", "up"])
    small, large = (Work().of(job, [f"k{i}" for i in range(count)]) for count in (16, 128))
    assert large.calls < 11 * small.calls
    assert large.elements < 14 * small.elements


def test_floats_under_many_names_share_one_bound(monkeypatch):
    monkeypatch.setattr(queue, "MAX_BATCHES", 8)
    metrics, peaks = rm.AgentMetrics(), []
    with unchecked():
        metrics.log("a", 0.0)
        tracemalloc.start()
        for _ in range(2):
            for step in range(12_000):
                for name in "abcd":
                    metrics.log(name, float(step))
            peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] < 8 * 4 * 12_000
    assert metrics.get_mean("d") == 5999.5


def test_a_fold_holds_few_large_parts_at_a_time(monkeypatch):
    monkeypatch.setattr(batches, "MAX_ROWS", 10)
    batches.layout_of.cache_clear()
    metric, merged = rm.Distribution(relative_error=1e-4), []
    merge = metric._store._merge
    metric._store._merge = lambda *parts: merged.append(len(parts)) or merge(*parts)
    metric.update(torch.arange(80.0))
    batches.layout_of.cache_clear()
    assert metric.compute()["count"] == 80
    assert max(merged) <= 3


def test_changing_horizons_wait_for_more_of_their_kind_but_not_for_ever():
    metric, lengths = rm.SelectedRolloutMetrics(), []
    for step in range(600):
        metric.update(torch.ones(256, 17 + step % 32), 2.0, 1.0)
        lengths.append(metric._store.now.queue.length)
    assert 8 * 32 < max(lengths) < 16 * 32
    assert metric.compute()["return_h"] == sum(17 + step % 32 for step in range(600)) / 600
