"""A finished call counts exactly once, whatever happens beside it. Nothing here depends on timing.

A signal handler runs between two lines of the main thread, and so does a trace function.
"""

import copy
import multiprocessing
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import rri_metrics as rm
from rri_metrics._state import lanes, queue
from tests.state.cases import CASES, bits, every_case, saved
from tests.support import raises, unchecked

PACKAGE = str(Path(rm.__file__).parent)
# One metric is stopped at every line of the package. The others share its path through the state
# layer, and are stopped in their own code; two that keep a `local` also in the store.
OWN = (f"{PACKAGE}/metrics/", f"{PACKAGE}/_state/means.py")
STORE = (*OWN, f"{PACKAGE}/_state/store.py")
FILES = {rm.SelectedRolloutMetrics: (PACKAGE,), rm.AgentMetrics: STORE, rm.EpisodeMetrics: STORE}


@pytest.fixture(autouse=True)
def short_queue(monkeypatch):
    monkeypatch.setattr(lanes, "LANE_FLOATS", 2)
    monkeypatch.setattr(queue.BatchQueue, "is_full", lambda self, held: self.length >= 2)
    with unchecked():
        yield


def run_traced(call, at_line, files):
    def trace(frame, event, _):
        file = frame.f_code.co_filename
        if not file.startswith(files):
            return None
        if event == "line":
            at_line((file, frame.f_lineno))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return call()
    finally:
        sys.settrace(before)


def stopped_everywhere(prepare, call, handler, files):
    """For each stop: the metric, what `call` gave or None if interrupted, and what `handler` gave.

    There is a stop at the first pass through each line of `files`, and in the store at the last.
    """
    for _ in range(2):  # the first run fills caches
        lines = []
        run_traced(partial(call, prepare()), lines.append, files)
    assert lines
    last = {line: index for index, line in enumerate(lines) if line[0] == STORE[-1]}
    for stop in {*map(lines.index, set(lines)), *last.values()}:
        metric, handled, passed = prepare(), [], iter(range(sys.maxsize))

        def at_line(_, stop=stop, metric=metric, handled=handled, passed=passed):
            if next(passed) == stop:
                handled.append(handler(metric))

        try:
            result = [run_traced(partial(call, metric), at_line, files)]
        except KeyboardInterrupt:
            result = None
        assert handled or result is None
        yield metric, result, *(handled or [None])


def interrupt(_):
    raise KeyboardInterrupt


def summary(metric):
    described = sorted(metric.describe().items())
    return [own[name].item() for _, own in described for name in ("count", "mean")]


def is_one_of(got, *options):
    return any(len(x) == len(got) and np.allclose(got, x, 1e-6, equal_nan=True) for x in options)


class Scene:
    """A metric with a folded batch and a queued one, and a call that may add a third."""

    def __init__(self, case, name):
        self.case, self.name = case, name
        self.batches = batches = [case.batch(seed, 2) for seed in range(4)]
        self.start = case.fed(batches[:1])
        self.start.persistent(True)
        self.before = batches[:2]
        self.after = batches[:2] if name == "compute" else batches[:3]

    def prepare(self):
        metric = copy.copy(self.start)
        self.case.call(metric.update, self.batches[1])
        return metric

    def call(self, metric):
        method = getattr(metric, self.name)
        return method() if self.name == "compute" else self.case.call(method, self.batches[2])

    def one_more(self, metric):
        self.case.call(metric.update, self.batches[3])

    def summaries(self, *more):
        return [summary(self.case.fed([*own, *more])) for own in (self.before, self.after)]

    def stops(self, handler):
        files = next((own for cls, own in FILES.items() if CASES[cls] is self.case), OWN)
        return stopped_everywhere(self.prepare, self.call, handler, files)


@every_case
@pytest.mark.parametrize("name", ["update", "forward", "compute"])
class TestAtEveryLine:
    def test_ctrl_c(self, case, name):
        scene = Scene(case, name)
        allowed = scene.summaries(scene.batches[3])
        for metric, result, _ in scene.stops(interrupt):
            assert result is None
            scene.one_more(metric)
            assert is_one_of(summary(metric), *allowed)

    def test_a_handler_that_saves(self, case, name):
        scene, twin, distinct, results = Scene(case, name), case.make(), {}, {}
        allowed = scene.summaries()
        for metric, (result,), checkpoint in scene.stops(saved):
            distinct["saved", int(checkpoint["checksum"])] = checkpoint
            live = saved(metric)
            distinct["live", int(live["checksum"])] = live
            if name != "update":
                results[tuple(bits(result).items())] = result
        for (kind, _), checkpoint in distinct.items():
            twin.load_state_dict(checkpoint)
            assert is_one_of(summary(twin), *allowed[kind == "live" :])
        for result in results.values():
            case.check(result, scene.before if name == "compute" else scene.batches[2:3])


@pytest.mark.parametrize(
    ("cls", "name"),
    [(rm.AgentMetrics, "update"), (rm.AgentMetrics, "compute"), (rm.EpisodeMetrics, "forward")],
)
def test_a_handler_that_reads_and_writes(cls, name):
    scene = Scene(CASES[cls], name)
    allowed, (_, expected) = scene.summaries(), scene.summaries(scene.batches[3])

    def handler(metric):
        seen = summary(metric)
        scene.one_more(metric)
        return seen

    for metric, _, seen in scene.stops(handler):
        assert is_one_of(seen, *allowed)
        assert is_one_of(summary(metric), expected)


@pytest.mark.parametrize("handler", [interrupt, saved, lambda metrics: metrics.log("a", 100.0)])
def test_floats(handler):
    def prepare():
        metrics = rm.AgentMetrics()
        metrics.log("a", 1.0)
        done.clear()
        return metrics

    def call(metrics):
        for value in (2.0, 4.0, 8.0, 16.0):
            metrics.log("a", value)
            done.append(value)
            if value == 8:
                metrics.get_mean("a")

    done = []
    for metrics, result, _ in stopped_everywhere(prepare, call, handler, (*STORE, lanes.__file__)):
        metrics.log("a", 32.0)
        total = round(metrics.get_mean("a") * metrics.describe()["a"]["count"].item())
        finished = 33 + sum(done) + (0 if handler in (interrupt, saved) else 100)
        assert total == finished or (result is None and total == finished + 2 ** (len(done) + 1))


def test_a_handler_that_never_stops_writing_is_refused():
    metric = rm.ScalarMetrics()
    with raises(RuntimeError, "signal handler"):
        run_traced(lambda: metric.update({"a": 1.0}), lambda _: metric.update({"b": 1.0}), STORE)
    assert list(metric.compute()) == ["b"]


def in_threads(*jobs):
    errors = []

    def run(job):
        try:
            job()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=[job], daemon=True) for job in jobs]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
    finally:
        sys.setswitchinterval(interval)
    assert not errors
    assert not any(thread.is_alive() for thread in threads)


@every_case
def test_threads_that_write_and_read(case):
    metric, batches = case.make(), [case.batch(seed, 2) for seed in range(24)]
    in_threads(
        lambda: [case.call(metric.update, x) for x in batches[:8]],
        lambda: [case.check(case.call(metric, x), [x]) for x in batches[8:16]],
        lambda: [metric.merge_state(case.fed([x])) for x in batches[16:]],
        lambda: [(metric.compute(), saved(metric), metric.clone()) for _ in range(4)],
    )
    case.check(metric.compute(), batches)


def test_threads_that_log_floats_and_steps():
    metrics = rm.AgentMetrics()
    metrics.register("a")

    def write():
        for _ in range(500):
            metrics.log("a", 1.0)
            metrics.increment_steps(1)

    in_threads(write, write, lambda: [metrics.get_mean("a") for _ in range(100)])
    assert metrics.describe()["a"]["count"] == metrics.steps == 1000


@every_case
def test_a_subclass_may_reset_and_assign_in_compute(case):
    class PerEpoch(type(case.make())):
        def compute(self):
            self.last = result = super().compute()
            self.reset()
            return result

    make = case.make
    if isinstance(getattr(make, "func", make), type):
        metric = PerEpoch(*getattr(make, "args", ()), **getattr(make, "keywords", {}))
    else:  # a function that builds the arguments
        metric = make(cls=PerEpoch)
    for batch in (case.batch(0), case.batch(1)):
        case.call(metric.update, batch)
        case.check(metric.compute(), [batch])
        case.check(metric.last, [batch])
        assert not metric.update_called


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_after_torch_has_started_its_threads():
    def child():
        threads = torch.get_num_threads()  # some builds of OpenMP reset it in a child
        for case in CASES.values():
            batches = [case.batch(seed) for seed in range(2)]
            metric = case.make()
            metric.merge_state(case.fed(batches[:1]))
            case.call(metric, batches[1])
            twin = metric.clone()
            twin.load_state_dict(saved(metric))
            twin.describe()
            case.check(twin.compute(), batches)
        metric = rm.AgentMetrics()
        for _ in range(100):  # small batches, which are large once they are joined
            metric.log_histogram("action", np.ones(1000, np.float32))
            metric.log("loss", np.ones(1000, np.float32))
        assert (metric.get_histogram("action").sum(), metric.get_mean("loss")) == (100_000, 1)
        assert torch.get_num_threads() == threads

    process = multiprocessing.get_context("fork").Process(target=child)
    torch.set_num_threads(2)
    try:
        torch.ones(2**20).sum()
        process.start()
    finally:
        torch.set_num_threads(1)
    process.join(60)
    process.kill()
    assert process.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("cls", [rm.SelectedRolloutMetrics, rm.AgentMetrics, rm.EpisodeMetrics])
def test_a_child_that_is_forked_while_a_thread_is_inside_a_metric(cls):
    case, inside, forked = CASES[cls], threading.Event(), threading.Event()
    batches = [case.batch(seed) for seed in range(3)]
    metric = case.fed(batches[:1])

    def pause(line):
        if sys._getframe(2).f_code.co_name == "_extended":  # which runs under the lock
            inside.set()
            forked.wait(60)

    def child():
        case.call(metric.update, batches[2])
        case.check(metric.compute(), batches[::2])

    job = partial(case.call, metric.update, batches[1])
    thread = threading.Thread(target=run_traced, args=(job, pause, STORE), daemon=True)
    thread.start()
    assert inside.wait(60)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    forked.set()
    process.join(20)
    process.kill()
    thread.join(60)
    assert process.exitcode == 0
    case.check(metric.compute(), batches[:2])
