import copy
import math
import pickle
import time
from collections import deque
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from rri_metrics import AgentMetrics, BaseMetrics, MultiAgentMetrics, ScalarMetrics
from rri_metrics._state import queue
from rri_metrics._state.devices import Streams
from tests.state.cases import saved
from tests.support import raises, run_ranks, unchecked


def numbers(result):
    return {key: value.tolist() for key, value in result.items()}


def busy():
    metrics = MultiAgentMetrics(["a", "b"], fitness_window=2)
    metrics.log("loss", 0.1, "a")
    metrics.log("nan", math.nan, "b")
    metrics.log_histogram("action", np.array([1, 2]))
    metrics.add_scores([1.0, [2.0, 3.0], torch.tensor(4.0, requires_grad=True) * 1])
    metrics.add_fitness(np.array([5.0, math.nan]))
    metrics.increment_steps(7)
    return metrics


@pytest.mark.parametrize("kind", [int, np.float32, np.uint8, np.array, torch.tensor])
def test_scores_of_any_number_type_need_no_tensor_each(kind, monkeypatch):
    metrics = AgentMetrics()
    metrics.scores += [kind(1), kind(2), 6.0]
    monkeypatch.setattr("rri_metrics.metrics._progress.as_tensor", None)
    assert metrics.compute() == {"agent/score": 3}


def test_the_base_is_abstract():
    assert isinstance(busy(), BaseMetrics)
    with raises(TypeError, "abstract"):
        BaseMetrics()


def test_log_takes_numbers_and_counts_each_element():
    metrics = AgentMetrics()
    values = [
        1.0,
        2,
        True,
        np.float32(3),
        torch.tensor(4.0),
        torch.ones(2, 2),
        np.array([5]),
        [6.0],
    ]
    for value in values:
        metrics.log("loss", value)
    assert metrics.get_mean("loss") == 26 / 11
    assert metrics.describe()["loss"]["count"] == 11


def test_many_floats_are_folded_as_they_come(monkeypatch):
    monkeypatch.setattr(queue, "MAX_BATCHES", 16)
    single, multi = AgentMetrics(), MultiAgentMetrics(["a"])
    with unchecked():
        for index in range(70_001):
            single.log("x", float(index))
            multi.log("x", float(index), "a")
    assert max(single._store.now.queue.length, multi._store.now.queue.length) < 16
    assert single.get_mean("x") == multi.get_mean("x", "a") == 35_000


def test_a_subclass_keeps_its_own_log_and_a_copy_its_own_floats():
    class Doubling(AgentMetrics):
        def log(self, name, value):
            super().log(name, 2 * value)

    for metrics, factor in ((Doubling(), 2), (AgentMetrics(), 1)):
        metrics.log("x", 1.0)
        twin = copy.copy(metrics)
        for _ in range(3):
            twin.log("x", 5.0)
        assert (metrics.get_mean("x"), twin.get_mean("x")) == (factor, 4 * factor)


def test_log_inside_a_compiled_function():
    metrics = AgentMetrics()

    @torch.compile(backend="eager")
    def step(x, rate):
        metrics.log("rate", rate)
        metrics.log("loss", x.sum())
        metrics.log_histogram("x", x + 1)

    with unchecked():
        for index in range(5):
            step(torch.tensor([index]), float(index))
    assert (metrics.get_mean("rate"), metrics.get_mean("loss")) == (2, 2)
    assert metrics.get_histogram("x").tolist() == [1, 2, 3, 4, 5]


def test_a_nan_does_not_hide():
    metrics = AgentMetrics()
    metrics.update({"loss": [1.0, math.nan, 3.0], "grad": math.inf})
    assert math.isnan(metrics.get_mean("loss"))
    assert metrics.compute()["loss"].isnan()
    assert metrics.compute()["grad"] == math.inf
    described = numbers(metrics.describe()["loss"])
    assert (described["count"], described["mean"], described["nonfinite"]) == (2, 2.0, 1)


def test_registration():
    metrics = MultiAgentMetrics(["a", "b"])
    metrics.register("loss")
    metrics.register_histogram("action")
    metrics.log("entropy", 1.0, "b")
    assert (metrics.additional_metrics, metrics.nonscalar_metrics) == (
        ["loss", "entropy"],
        ["action"],
    )
    assert math.isnan(metrics.get_mean("loss", "a"))
    assert metrics.get_histogram("action") is None
    assert list(metrics.compute()) == ["loss/a", "loss/b", "entropy/a", "entropy/b"]
    for call in (
        lambda: metrics.register("action"),
        lambda: metrics.register_histogram("entropy"),
        lambda: metrics.log("action", 1.0, "a"),
        lambda: metrics.log_histogram("loss", [1]),
        lambda: metrics({"a": {"action": 1.0}}),
    ):
        with raises(ValueError, "already registered|second time"):
            call()
    with raises(KeyError, r"'lost'.*\['loss', 'entropy'\]"):
        metrics.get_mean("lost", "a")
    with raises(KeyError, r"\['action'\]"):
        metrics.get_histogram("loss")
    with raises(KeyError, r"'c'.*\['a', 'b'\]"):
        metrics.log("other", 1.0, "c")
    with raises(ValueError, "agent_id"):
        metrics.log("loss", 1.0)
    with raises(ValueError, "agent_id"):
        metrics.update({"loss": 1.0})
    with raises(ValueError, "real numbers"):
        metrics.log("other", "1.0", "a")
    assert metrics.additional_metrics == ["loss", "entropy"]


def test_two_names_never_give_one_key():
    metrics, other = (
        MultiAgentMetrics(["c", "b/c", "score"]),
        MultiAgentMetrics(["c", "b/c", "score"]),
    )
    metrics.register("a")
    other.register("a/b")
    for call in (
        lambda: metrics.log("a/b", 1.0, "c"),
        lambda: metrics.merge_state(other),
        lambda: metrics.register("agent"),
        lambda: AgentMetrics().log("agent/score/0", 1.0),
    ):
        with raises(ValueError, "second time"):
            call()
    assert metrics.additional_metrics == ["a"]


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 9), max_size=9), st.booleans())), st.integers(0, 6)
)
def test_a_window_is_a_deque(calls, size):
    metrics, model = AgentMetrics(nonscalar_window=size), deque(maxlen=size)
    metrics.register_histogram("x")
    for values, read in calls:
        metrics.log_histogram("x", torch.tensor(values) if read else np.array(values))
        model.extend(values)
        if read:
            metrics.compute()
    got = metrics.get_histogram("x")
    assert got.tolist() == list(model) and got.dtype == np.int64 if model else got is None


def test_integers_stay_exact_until_a_float_comes():
    metrics, buffer = AgentMetrics(nonscalar_window=2), np.array([2**60 + 1])
    metrics.log_histogram("x", buffer)
    buffer[0] = 3
    metrics.log_histogram("x", buffer.astype(np.uint64))
    metrics.get_histogram("x")[:] = 0
    assert metrics.get_histogram("x").tolist() == [2**60 + 1, 3]
    metrics.log_histogram("x", [0.5])
    metrics.log_histogram("x", [1, 2, 3, 4, 5, 6])
    assert metrics.get_histogram("x").dtype == np.float64
    metrics.clear()
    metrics.log_histogram("x", [1])
    assert metrics.get_histogram("x").dtype == np.int64


def test_a_long_run_of_tensors_stays_in_order():
    metrics = AgentMetrics()
    for step in range(120):
        metrics.log_histogram("x", [step] if step in (40, 41) else torch.tensor([step]).int())
    assert metrics.get_histogram("x").tolist() == list(range(120))


def test_a_window_is_bounded():
    metrics = AgentMetrics(nonscalar_window=10)
    for _ in range(20):
        metrics.log_histogram("x", np.zeros(50_000))
    assert len(metrics._packed) < 1000


@pytest.mark.parametrize("call", ["clear", "reset"])
def test_clear_keeps_registrations_fitness_and_steps(call):
    metrics = busy()
    scores = metrics.scores
    getattr(metrics, call)()
    assert metrics.scores is scores
    assert (scores, metrics.steps, len(metrics.fitness)) == ([], 7, 1)
    assert (metrics.additional_metrics, metrics.nonscalar_metrics) == (["loss", "nan"], ["action"])
    assert math.isnan(metrics.get_mean("loss", "a"))
    assert metrics.histograms() == {}


def test_progress_comes_from_plain_attributes():
    metrics = AgentMetrics(fitness_window=2)
    assert metrics.compute() == {}
    metrics.scores = [1, np.float32(2)]
    metrics.scores.append([4.0, 8.0])
    metrics.fitness.extend([1.0, 2.0, 3.0])
    metrics.steps += 2**40 + 1
    assert list(metrics.fitness) == [2.0, 3.0]
    other = AgentMetrics(fitness_window=2)
    other.add_scores([100.0])
    metrics.merge_state(other)
    assert numbers(metrics({"x": 1.0})) == {"x": 1.0}
    assert numbers(metrics.compute()) == {
        "x": 1.0,
        "agent/score": 1.5,
        "agent/score/0": 4.0,
        "agent/score/1": 8.0,
        "agent/fitness": 3.0,
        "agent/steps": 2**40 + 1,
    }


def test_scores_are_safe_from_a_reused_buffer_and_steps_from_float32():
    metrics, buffer = AgentMetrics(), torch.zeros(2)
    metrics.increment_steps(2**24)
    for value in (1, 2, 3):
        metrics.add_scores(buffer.fill_(value))
        metrics.add_scores([buffer.numpy()])
        with unchecked():
            metrics.increment_steps(torch.ones(()))
    expected = dict.fromkeys(["agent/score", "agent/score/0", "agent/score/1"], 2)
    assert numbers(metrics.compute()) == expected | {"agent/steps": 2**24 + 3}


def test_a_subclass_sees_the_histograms_in_compute():
    class Largest(AgentMetrics):
        def compute(self):
            return {"largest": self.histograms()["x"].max()}

    metrics = Largest(nonscalar_window=2)
    metrics.log_histogram("x", [9, 1, 2])
    assert metrics.compute() == {"largest": 2}


def test_training_steps_are_timed():
    metrics, start = AgentMetrics(), time.monotonic()
    metrics.init_training_step()
    time.sleep(0.01)
    metrics.finalize_training_step(50)
    assert 50 / (time.monotonic() - start) <= metrics.steps_per_second <= 5000
    assert metrics.steps == 50


def test_agent_ids_are_read_only_and_rows_must_match_them():
    metrics = MultiAgentMetrics(["a", "b"])
    metrics.agent_ids.append("c")
    assert metrics.agent_ids == ["a", "b"]
    with raises(AttributeError):
        metrics.agent_ids = []
    with raises(ValueError, "`scores`"):
        metrics.add_scores([1.0, [1.0, 2.0, 3.0]])
    metrics.add_scores([{"b": 2.0, "a": 1.0}])
    assert numbers(metrics.compute()) == {"agent/score/a": 1.0, "agent/score/b": 2.0}
    for ids in ("ab", [], ["a", "a"], [0, 1]):
        with raises(ValueError, "agent_ids"):
            MultiAgentMetrics(ids)


def test_equality_and_copies():
    metrics, loaded = busy(), MultiAgentMetrics(["a", "b"], fitness_window=2)
    loaded.load_state_dict(saved(metrics))
    twins = [busy(), copy.deepcopy(metrics), pickle.loads(pickle.dumps(metrics)), loaded]
    assert len({metrics, *twins}) == 5
    assert loaded.fitness.maxlen == 2
    changes = [
        lambda x: x.log("loss", 0.1, "a"),
        lambda x: x.log_histogram("action", [1], "b"),
        lambda x: x.scores.append(0.0),
        lambda x: x.register("new"),
    ]
    for twin, change in zip(twins, changes, strict=True):
        assert (twin == metrics) is True
        change(twin)
        assert (twin != metrics) is True
    assert metrics != AgentMetrics()
    assert metrics != 1
    assert (metrics.__eq__(1), metrics.__ne__(1)) == (NotImplemented, NotImplemented)
    assert metrics == mock.ANY


def test_a_with_block_clears_on_exit():
    with raises(KeyError), busy() as metrics:
        assert metrics.get_mean("loss", "a") == 0.1
        raise KeyError
    assert math.isnan(metrics.get_mean("loss", "a"))
    assert (metrics.scores, metrics.steps) == ([], 7)


def test_a_subclass_of_the_base_needs_no_update():
    class Listing(BaseMetrics):
        def log(self, name, value):
            self.scores.append(value)

        log_histogram = get_histogram = log

    metrics = Listing()
    metrics.update({"a": 1.0, "b": 2.0})
    assert metrics.compute() == {"agent/score": 1.5}


def test_logging_floats_does_not_recompile_the_caller():
    graphs, ran = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *args: ran.append(1) or graph(*args)

    single, multi = AgentMetrics(), MultiAgentMetrics(["a"])

    @torch.compile(backend=backend)
    def step(x):
        y = x.sin()
        single.log("rate", 0.25)
        multi.log("rate", 0.25, "a")
        return y * 2

    single.log("rate", 0.25)
    with unchecked():
        for _ in range(20):
            step(torch.ones(2))
    assert (len(graphs), len(ran)) == (2, 40)
    assert single.describe()["rate"]["count"] == multi.describe()["rate/a"]["count"] + 1 == 21


def test_reading_does_not_change_equality():
    read, unread = AgentMetrics(), AgentMetrics()
    for value in np.random.default_rng(0).normal(size=50).tolist():
        read.log("x", value)
        unread.log("x", value)
        read.get_mean("x")
    assert read == unread


class CopiesToTheHost(TorchDispatchMode):
    """Stands in for a copy from "meta", and counts."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._to_copy.default and args[0].is_meta and "device" in kwargs:
            self.count += 1
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        return func(*args, **(kwargs or {}))


def test_a_metric_on_the_cpu_queues_an_accelerators_tensors_and_copies_once(monkeypatch):
    monkeypatch.setattr(Streams, "admit", lambda *_: None)  # "meta" stands in for a GPU
    metrics = AgentMetrics()
    with CopiesToTheHost() as copies:
        for _ in range(20):
            metrics.log("loss", torch.ones((), device="meta"))
            metrics.log("loss", 3.0)
            metrics.log_histogram("action", torch.ones(2, dtype=torch.int64, device="meta"))
        assert copies.count == 0
        metrics.compute()
    assert copies.count == 2
    assert (metrics.get_mean("loss"), len(metrics.get_histogram("action"))) == (2.0, 40)


def on_ranks(rank, world):
    metrics = MultiAgentMetrics(["a", "b"], nonscalar_window=2)
    if rank < 2:
        metrics.update({f"only{rank}": rank, "loss": [rank] * (1 + 2 * rank)}, agent_id="b")
        metrics.log_histogram("action", np.arange(3) + 10 * rank)
        metrics.add_scores([[rank, 10.0]] * (1 + 2 * rank))
        metrics.fitness.extend([100.0, rank])
        metrics.steps, metrics.steps_per_second = 5, 1.5
    if rank == 0:  # local, or this would hang
        assert (metrics.get_mean("loss", "b"), list(metrics.get_histogram("action"))) == (0, [1, 2])
    metrics.compute()
    with metrics.sync_context():
        within = numbers(metrics.histograms())
        assert rank > 0 or list(metrics.get_histogram("action")) == [1, 2]
    stepwise = AgentMetrics(dist_sync_on_step=True)
    stepwise.register_histogram(f"name{rank}")
    with raises(ValueError, "second time"):
        stepwise({"name1": 1.0})
    result = {key: x for key, x in numbers(metrics.compute()).items() if not math.isnan(x)}
    assert numbers(metrics.histograms()) == within
    if rank == 1:
        metrics.scores.append([1.0, 2.0, 3.0])
    with raises(ValueError, "^Expected `scores`" if rank == 1 else "rank 1.*`scores`"):
        metrics.compute()
    return result, within


def test_ranks():
    result = {
        "only0/b": 0,
        "only1/b": 1,
        "loss/b": 0.75,
        "agent/score/a": 0.75,
        "agent/score/b": 10,
    }
    result |= {"agent/fitness": 0.5, "agent/steps": 10, "agent/steps_per_second": 3}
    assert run_ranks(3, on_ranks) == [(result, {"action/a": [1, 2, 11, 12]})] * 3


def test_lists_of_mixed_items_lose_neither_digits_nor_gradients():
    tracked = torch.tensor(1.0, requires_grad=True)
    values = {"a": [torch.tensor(1.0).half(), 100_000], "b": [[0.0, tracked], [tracked, 0]]}
    result = ScalarMetrics()(values)
    result["b"] *= -1
    result["b"].backward()
    assert (result["a"], tracked.grad) == (50_000.5, -0.5)


def test_scalar_metrics_mask():
    metric = ScalarMetrics()
    metric.update({"a": [[1.0, math.nan]], "b": [[2, 5]]}, [[True, False]])
    assert numbers(metric.compute()) == {"a": 1.0, "b": 2.0}
    with raises(ValueError, "`valid_mask`.*`b`"):
        metric.update({"a": [1.0, 2.0], "b": 1.0}, [True, False])
    with raises(ValueError, "names"):
        metric.update({1: 1.0})
