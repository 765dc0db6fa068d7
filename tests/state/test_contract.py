"""The state contract on one process, for every Metric. `test_ranks.py` has the rest."""

import copy
import inspect
import io
import itertools
import json
import pickle
import struct
from contextlib import nullcontext

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torchmetrics import Metric, MetricCollection, MetricTracker
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from torchmetrics.wrappers import BootStrapper, MinMaxMetric, Running

import rri_metrics
from rri_metrics._state import batches as kept
from rri_metrics._state import queue
from rri_metrics._state.packing import VERSION
from tests.state.cases import CASES, bits, every_case, saved
from tests.support import raises, unchecked

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def batches(case, device):
    return [case.batch(seed, rows, device) for seed, rows in enumerate([5, 1, 0, 8, 3])]


@pytest.fixture(autouse=True)
def fresh_layouts():
    """They remember the limits, which some tests change."""
    kept.layout_of.cache_clear()
    yield
    kept.layout_of.cache_clear()


@pytest.fixture
def short_queue(monkeypatch):
    monkeypatch.setattr(queue, "MAX_BATCHES", 4)


def on_floats(change, batch):
    return tree_map_only(torch.Tensor, lambda x: change(x) if x.is_floating_point() else x, batch)


def test_every_exported_metric_has_a_case():
    exported = [getattr(rri_metrics, name) for name in rri_metrics.__all__]
    metrics = {x for x in exported if inspect.isclass(x) and issubclass(x, Metric)}
    assert {cls for cls in metrics if not inspect.isabstract(cls)} <= CASES.keys()


@every_case
class TestAnySplit:
    def test_no_data(self, case, device):
        case.check(case.fed([], device).compute(), [])

    def test_batches(self, case, batches, device):
        case.check(case.fed(batches, device).compute(), batches)

    def test_a_queue_that_fills_and_batches_that_are_cut(self, case, batches, device, monkeypatch):
        monkeypatch.setattr(kept, "MAX_ROWS", 2)
        monkeypatch.setattr(kept, "ACCELERATOR_FACTOR", 1)
        case.check(case.fed(batches, device).compute(), batches)

    def test_a_long_run_of_like_batches(self, case, device, monkeypatch):
        monkeypatch.setattr(queue, "MAX_BATCHES", 100)
        metric, batch, batches = case.make().to(device), case.batch(0, 1, device), []
        with unchecked():
            for step in range(150):
                refilled = on_floats(lambda x: x.add_(0.25), batch)  # one buffer for all
                batches.append(case.batch(1, 2, device) if step == 90 else copy.deepcopy(refilled))
                with torch.inference_mode(step < 30):
                    case.call(metric.update, batches[-1] if step == 90 else refilled)
        with raises(ValueError):
            case.call(metric.update, case.bad)
        if case.keeps_rows:  # their labels repeat
            assert sum(len(block.scores) for block in metric._state.blocks) == 151
        else:
            case.check(metric.compute(), batches)

    def test_merges(self, case, batches, device):
        first, second, third = (case.fed(x, device) for x in (batches[:2], batches[2:], []))
        third.merge_state(second.metric_state)
        third.merge_state(first)
        case.check(third.compute(), batches)
        case.check(first.compute(), batches[:2])

    def test_numpy_lists_and_mixed_precision(self, case):
        batches = [case.batch(seed) for seed in range(4)]
        changes = [torch.Tensor.numpy, torch.Tensor.tolist]
        given = [tree_map_only(torch.Tensor, f, x) for f, x in zip(changes, batches, strict=False)]
        given += [on_floats(torch.Tensor.double, batches[2]), batches[3]]
        case.check(case.fed(given).compute(), batches)

    def test_describe_agrees_with_compute(self, case, batches, device):
        metric = case.fed(batches, device)
        result, described = metric.compute(), metric.describe()
        assert described
        for key, statistics in described.items():
            assert list(statistics) == ["count", "mean", "std", "sem", "min", "max", "nonfinite"]
            assert bits({key: statistics["mean"]}) == bits({key: result[key]})


@every_case
class TestDeviceAndDtype:
    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_casts_change_nothing(self, case, batches, device, dtype):
        metric = case.fed(batches[:2], device)
        torch.nn.ModuleList([metric]).to(dtype).half().type(dtype)
        metric.set_dtype(dtype)
        for batch in batches[2:]:
            case.call(metric.update, batch)
        case.check(metric.compute(), batches)

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_half_inputs_are_widened(self, case, batches, device, dtype):
        rounded = [on_floats(lambda x: x.to(dtype), batch) for batch in batches]
        with torch.autocast(device):
            result = case.fed(rounded, device).compute()
        case.check(result, rounded)

    def test_default_dtype_changes_nothing(self, case, batches, device):
        torch.set_default_dtype(torch.bfloat16)
        try:
            result = case.fed(batches, device).compute()
        finally:
            torch.set_default_dtype(torch.float32)
        case.check(result, batches)

    def test_state_follows_the_parent(self, case):
        with torch.device("meta"):
            parent = torch.nn.ModuleList([case.make()])
        assert parent[0].metric_state["_packed"].is_meta
        parent.to_empty(device="cpu")
        case.call(parent[0].update, case.batch(0))
        case.check(parent[0].compute(), [case.batch(0)])
        assert parent.to("meta")[0].metric_state["_packed"].is_meta

    @needs_gpu
    def test_inputs_and_merges_cross_devices(self, case):
        batches = [case.batch(seed, device=d) for seed, d in enumerate(["cpu", "cuda"] * 3)]
        metric = case.fed(batches[:2], "cpu").cuda()
        metric.merge_state(case.fed(batches[2:4], "cpu"))
        case.call(metric, batches[4])
        case.call(metric.update, batches[5])
        assert all(value.is_cuda for value in metric.compute().values())
        case.check(metric.compute(), batches)
        case.check(metric.cpu().compute(), batches)


@every_case
class TestConfigurationsNeverMix:
    def strangers(self, case):
        own = type(case.make())
        yield next(other for cls, other in CASES.items() if cls is not own).make(), "`kind`"
        for option, value in case.other.items():
            here = repr(case.make.keywords[option]).strip("()[]")
            there = repr(value).strip("()[]")
            yield case.make(**case.other), f"`{option}` is .?{here}.? here, but .?{there}"

    def test_merges_and_checkpoints(self, case):
        metric = case.fed([case.batch(0)])
        for stranger, message in self.strangers(case):
            with raises(ValueError, message):
                metric.merge_state(stranger)
            with raises(ValueError, message):
                metric.load_state_dict(saved(stranger))
        case.check(metric.compute(), [case.batch(0)])

    def test_collections(self, case, batches, device):
        members = {"a": case.make(), "b": case.make(**case.other), "c": case.make()}
        collection = MetricCollection(members).to(device)
        batches = [case.batch(9, 0, device), *batches]  # all states start out alike
        for batch in batches:
            case.call(collection.update, batch)
        assert len(collection.compute_groups) == 3
        result = collection.compute()
        for name, options in {"a": {}, "b": case.other, "c": {}}.items():
            own = {key[2:]: value for key, value in result.items() if key.startswith(f"{name}_")}
            assert bits(own) == bits(case.fed(batches, device, **options).compute())

    def test_compute_groups_by_hand(self, case):
        batches = [case.batch(0), case.batch(1)]
        collection = MetricCollection(
            {"a": case.make(), "b": case.make()}, compute_groups=[[*"ab"]]
        )
        for batch in batches:
            case.call(collection.update, batch)
        case.check(collection["b"].compute(), batches)

    def test_options_are_read_only(self, case):
        metric = case.make()
        for option, value in case.other.items():
            with raises(AttributeError, option):
                setattr(metric, option, value)
        with raises(TypeError, "added state"):
            metric.add_state("total", torch.zeros(()), "sum")


@every_case
class TestErrorsChangeNothing:
    @pytest.mark.parametrize("call", ["update", "forward"])
    def test_bad_input(self, case, batches, device, call):
        metric = case.fed(batches[:3], device)
        with raises(ValueError):
            case.call(getattr(metric, call), case.bad)
        assert metric.update_count == 3
        assert torch.equal(metric._packed, case.fed(batches[:3], device)._packed)
        case.call(getattr(metric, call), batches[3])
        case.check(metric.compute(), batches[:4])

    def test_a_failing_collective(self, case, batches, device):
        def fail(tensor, group):
            raise RuntimeError("connection lost")

        options = {"distributed_available_fn": lambda: True, "dist_sync_on_step": True}
        metric = case.fed(batches[:3], device, dist_sync_fn=fail, **options)
        for call in (metric.compute, metric.sync, lambda: case.call(metric, batches[3])):
            with raises(RuntimeError, "connection lost"):
                call()
        metric.dist_sync_fn = lambda tensor, group: [tensor]
        with raises(KeyError), metric.sync_context():
            with raises(TorchMetricsUserError, "unsync"):
                case.call(metric.update, batches[3])
            raise KeyError
        case.call(metric.update, batches[3])
        case.check(metric.compute(), batches[:4])

    def test_damaged_checkpoints(self, case):
        good = saved(case.fed([case.batch(0)]))
        packed = good["packed"]
        flipped = [packed.clone() for _ in range(8)]
        for at, own in zip(torch.linspace(0, len(packed) - 1, 8).long(), flipped, strict=True):
            own[at] ^= 1
        others = [packed[:-1], packed[:5], packed[:0], packed.float(), "text", None]
        damaged = [good | {"packed": own} for own in flipped + others]
        damaged += [{"packed": packed}, good | {"total": torch.ones(())}]
        metric = case.fed([case.batch(1)])
        metric.persistent(True)
        for checkpoint in damaged:
            with raises(ValueError, "checkpoint"):
                metric.load_state_dict(checkpoint)
        for foreign in ({}, torch.nn.Linear(1, 1).state_dict()):
            with raises(RuntimeError, "Missing key"):
                metric.load_state_dict(foreign)
        for foreign in ({}, {"_packed": packed[:-1]}, 3):
            with raises(ValueError, "merge"):
                metric.merge_state(foreign)
        case.check(metric.compute(), [case.batch(1)])


@every_case
class TestNothingIsShared:
    @pytest.mark.parametrize("call", ["update", "forward"])
    @pytest.mark.parametrize("numpy", [False, True])
    def test_inputs_results_and_checkpoints(self, case, call, numpy):
        metric, batch = case.make(), case.batch(0)
        given = tree_map_only(torch.Tensor, torch.Tensor.numpy, batch) if numpy else batch
        result = case.call(getattr(metric, call), given)
        tree_map_only(torch.Tensor, torch.Tensor.zero_, (batch, result))
        checkpoint, loaded = saved(metric), case.make()
        loaded.load_state_dict(checkpoint)
        outputs = (metric.compute(), metric.describe(), metric.metric_state, checkpoint)
        tree_map_only(torch.Tensor, torch.Tensor.zero_, outputs)
        case.check(metric.compute(), [case.batch(0)])
        case.check(loaded.compute(), [case.batch(0)])

    def test_forward_has_the_gradients_and_the_state_has_none(self, case, batches, device):
        with torch.inference_mode():
            metric = case.fed(batches[:1], device)
            metric.compute()
        tracked = [on_floats(lambda x: x.clone().requires_grad_(), x) for x in batches[3:]]
        case.call(metric.update, tracked[1])
        result = case.call(metric, tracked[0])
        case.check(result, batches[3:4])
        assert metric.is_differentiable == (case.gradient_of is not None)
        if case.gradient_of:
            result[case.gradient_of].backward()
            leaves = [x for x in tree_leaves(tracked[0]) if torch.is_tensor(x)]
            gradients = torch.cat([x.grad.flatten() for x in leaves if x.grad is not None])
            assert gradients.isfinite().all()
            assert gradients.any()
        assert not any(value.requires_grad for value in metric.compute().values())
        case.check(metric.clone().compute(), [batches[0], *batches[3:]])


@every_case
class TestModes:
    def test_any_order_of_modes(self, case, batches, device):
        modes = [torch.inference_mode, nullcontext, torch.no_grad, lambda: torch.autocast(device)]
        for start in range(len(modes)):
            mode = itertools.islice(itertools.cycle(modes), start, None)
            with next(mode)():
                metric = case.fed(batches[4:], device)
            with next(mode)():
                metric.reset()
            for batch, call in zip(batches, [metric.update, metric] * 2, strict=False):
                with next(mode)():
                    case.call(call, batch)
            with next(mode)():
                result = metric.compute()
            case.check(result, batches[:4])

    def test_compiled_caller(self, case, batches, device):
        metric = case.make().to(device)

        def step(batch):
            case.call(metric.update, on_floats(lambda x: x * 1, batch))
            return metric.compute()

        torch.compiler.reset()
        compiled = torch.compile(step, backend="eager")
        with unchecked():
            results = [compiled(batch) for batch in batches[:2]]
        case.check(results[-1], batches[:2])


@every_case
class TestCopiesAreExact:
    def through_a_file(self, case, metric):
        file = io.BytesIO()
        metric.persistent(True)
        torch.save(torch.nn.ModuleDict({"metric": metric}).state_dict(), file)
        file.seek(0)
        parent = torch.nn.ModuleDict({"metric": case.fed([case.batch(9)], metric.device)})
        parent.load_state_dict(torch.load(file, weights_only=True))
        return parent["metric"]

    def test_copies(self, case, batches, device):
        metric = case.fed(batches[:3], device)
        twins = [metric.clone(), copy.copy(metric), pickle.loads(pickle.dumps(metric))]
        for twin in [*twins, self.through_a_file(case, metric)]:
            assert torch.equal(twin._packed, metric._packed)
            case.call(twin.update, batches[3])
            case.check(twin.compute(), batches[:4])
        case.check(metric.compute(), batches[:3])

    def test_reset(self, case, batches, device):
        metric = case.fed(batches, device)
        metric.reset()
        assert not metric.update_called
        for _ in range(20):  # enough for the fast path
            case.call(metric.update, batches[0])
        metric.reset()
        case.call(metric.update, batches[0])
        case.check(metric.compute(), batches[:1])
        metric.reset()
        case.check(metric.compute(), [])

    def test_state_is_saved_only_on_request(self, case):
        metric = case.fed([case.batch(0)])
        assert not metric.state_dict()
        metric.load_state_dict({})
        case.check(metric.compute(), [case.batch(0)])


def rewritten(packed, change):
    """The packed state with another header, going by the documented format."""
    data = packed.numpy().tobytes()
    (length,) = struct.unpack_from("<Q", data, 4)
    header = json.loads(data[12 : 12 + length])
    change(header)
    text = json.dumps(header).encode()
    data = b"RRIM" + struct.pack("<Q", len(text)) + text + data[12 + length :]
    return {"_packed": torch.tensor(list(data), dtype=torch.uint8)}


def test_a_missing_option_reads_as_its_default():
    old = rri_metrics.SelectedRolloutMetrics()
    old.update([1.0], 2.0, 1.0)
    state = rewritten(old._packed, lambda header: header["options"].pop("min_initial_error"))
    old.merge_state(state)
    assert old.rollout_count == 2
    with raises(ValueError, "`min_initial_error` is 0.5 here, but 0.0"):
        rri_metrics.SelectedRolloutMetrics(min_initial_error=0.5).merge_state(state)


def test_wrappers_that_need_one_value():
    batch = torch.tensor([[1.0], [1.0]]), torch.ones(2), torch.ones(2)
    extremes = MinMaxMetric(rri_metrics.SelectedRolloutMetrics()["return_h"])
    resampled = BootStrapper(
        rri_metrics.SelectedRolloutMetrics()["return_h"], sampling_strategy="multinomial"
    )
    tracker = MetricTracker(MetricCollection([rri_metrics.SelectedRolloutMetrics()]), maximize=True)
    tracker.increment()
    for wrapper in (extremes, resampled, tracker):
        wrapper.update(*batch)
    assert extremes.compute()["max"] == resampled.compute()["mean"] == 1
    assert tracker.best_metric()["return_h"] == 1


def test_newer_states_are_refused():
    metric = rri_metrics.SelectedRolloutMetrics()
    with raises(ValueError, f"format version {VERSION + 1}"):
        metric.merge_state(rewritten(metric._packed, lambda x: x.update(version=VERSION + 1)))
    with raises(ValueError, "`later`"):
        metric.merge_state(rewritten(metric._packed, lambda x: x["options"].update(later=1)))


@every_case
@pytest.mark.usefixtures("short_queue")
class TestUpdateNeverWaits:
    def test_on_a_device_without_values(self, case):
        # On "meta", reading a value, boolean indexing and a copy to the host all raise.
        metric = case.fed([case.batch(seed, device="meta") for seed in range(9)], "meta")
        assert metric._packed.is_meta

    @needs_gpu
    @pytest.mark.filterwarnings("ignore:Synchronization debug mode")
    def test_on_a_real_gpu(self, case):
        batches = [case.batch(seed, device="cuda") for seed in range(9)]
        metric = case.make().cuda()
        torch.cuda.set_sync_debug_mode("error")
        try:
            for batch in batches:
                case.call(metric.update, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        case.check(metric.compute(), batches)


@every_case
@pytest.mark.usefixtures("short_queue")
def test_memory_is_bounded(case):
    metric, batch, sizes = case.make(), case.batch(0), []
    for _ in range(2):
        for _ in range(48):
            case.call(metric.update, batch)
        # A state with many keys waits for two batches per key.
        assert metric._store.now.queue.length < (2 * case.many_keys if case.many_keys else 24)
        sizes.append(len(metric._packed))
    assert sizes[1] < (2.1 * sizes[0] if case.keeps_rows or case.grows else sizes[0] + 200)


@every_case
class TestWrappers:
    def test_running(self, case, batches, device):
        running = Running(case.make(), window=2).to(device, torch.bfloat16)
        for batch in batches[:-1]:
            case.call(running.update, batch)
        case.check(case.call(running, batches[-1]), batches[-1:])
        case.check(running.compute(), batches[-2:])
        running.reset()
        case.check(running.compute(), [])

    def test_tracker(self, case, batches, device):
        tracker = MetricTracker(case.make(), maximize=True).to(device)
        for epoch in (batches[:2], batches[2:]):
            tracker.increment()
            for batch in epoch:
                case.call(tracker.update, batch)
            case.check(tracker.compute(), epoch)

    def test_plot(self, case):
        import matplotlib.pyplot as plt

        metric = case.fed([case.batch(0)])
        figure, ax = metric.plot()
        assert ax.has_data()
        other = figure.add_subplot()
        assert metric.plot([metric.compute()] * 2, other) == (figure, other)
        assert len(other.lines) == len(metric.compute())
        plt.close(figure)

    def test_listing_parameters_does_not_fold(self, case):
        metric = case.fed([case.batch(0)])
        assert not list(torch.nn.ModuleList([metric]).parameters())
        assert metric._store.now.queue.length > 0
