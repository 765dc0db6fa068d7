import math

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torchmetrics import MeanMetric, MetricCollection

import rri_metrics as rm
from rri_metrics import Grouped, SampleMetrics, ScalarMetrics
from rri_metrics._state import MomentsMetric
from rri_metrics.metrics import _grouped
from tests.state.cases import CASES, NAMES, bits, saved
from tests.state.test_cost import Work
from tests.support import STORED, raises, run_ranks, unchecked

NAMED = dict(zip(NAMES, CASES.values(), strict=True))
AVERAGING = [name for name, case in NAMED.items() if isinstance(case.make(), MomentsMetric)]


def plain(result):
    return {key: value.item() for key, value in result.items()}


@pytest.fixture(params=["read at once", "kept"])
def labels_are(request, monkeypatch):
    """On an accelerator, the rows of tensor labels are kept until a read."""
    if request.param == "kept":
        monkeypatch.setattr(_grouped, "_would_wait", torch.is_tensor)
    return request.param


@pytest.mark.parametrize("name", AVERAGING)
def test_each_group_gets_what_the_metric_gives_for_its_rows(name, labels_are):
    case, rng = NAMED[name], np.random.default_rng(0)
    metric, whole, alone = Grouped(case.make()), case.make(), {}
    for seed, form in enumerate([torch.tensor, list, np.array, lambda x: list(map(str, x))]):
        batch, labels = case.batch(seed, 6), rng.integers(seed + 1, size=6).tolist()
        metric.update(*batch, groups=form(labels))
        whole.update(*batch)
        for row, label in enumerate(labels):
            own = tree_map_only(torch.Tensor, lambda x, row=row: x[row : row + 1], batch)
            alone.setdefault(f"{label}/", case.make()).update(*own)
    alone[""] = whole
    result, described = metric.compute(), metric.describe()
    for method, ours in {"compute": result, "describe": described}.items():
        each = {p + k: x for p, own in alone.items() for k, x in getattr(own, method)().items()}
        assert ours.keys() - each.keys() == {f"mean_over_groups/{key}" for key in whole.compute()}
        torch.testing.assert_close({key: ours[key] for key in each}, each, equal_nan=True)
    assert not metric.base_metric.update_called


@pytest.mark.parametrize("name", sorted(NAMED.keys() - set(AVERAGING)))
def test_other_metrics_are_refused_by_name(name):
    metric = NAMED[name].make()
    with raises(ValueError, f"averages over rows.* got {type(metric).__name__}"):
        Grouped(metric)


def test_what_is_not_ours_is_refused():
    for other in MeanMetric(), MetricCollection([ScalarMetrics()]), ScalarMetrics:
        with raises(ValueError, "got (MeanMetric|MetricCollection|the class ScalarMetrics)"):
            Grouped(other)


def test_the_mean_over_groups_skips_the_absent_and_shows_the_failed():
    metric = Grouped(ScalarMetrics())
    metric.update({"x": [1.0, 3.0, 8.0, 9.0]}, [1, 1, 1, 0], groups=[10, 10, 9, "masked"])
    expected = {"x": 4, "9/x": 8, "10/x": 2, "masked/x": math.nan, "mean_over_groups/x": 5}
    assert plain(metric.compute()) == pytest.approx(expected, nan_ok=True)
    assert list(metric.compute()) == list(expected)
    assert metric.describe()["mean_over_groups/x"]["count"] == 2
    metric.update({"x": -math.inf}, groups="ALE/Pong-v5")
    assert metric.compute()["mean_over_groups/x"] == metric.compute()["ALE/Pong-v5/x"] == -math.inf


class OwnCompute(ScalarMetrics):
    def compute(self):
        return super().compute()


@pytest.mark.parametrize("inner", [ScalarMetrics, OwnCompute])
def test_a_group_that_would_spell_another_key_is_quoted(inner):
    metric = Grouped(inner())
    metric.update({"x": [1.0, 2.0, 3.0, 6.0]}, groups=["a", "b/a", "mean_over_groups/a", "c"])
    metric.update({"a/x": 5.0}, groups="b")
    expected = {"x": 3, "a/x": 5, "'a'/x": 1, "b/a/x": 5, "'b/a'/x": 2, "c/x": 6}
    expected |= {"'mean_over_groups/a'/x": 3, "mean_over_groups/x": 3, "mean_over_groups/a/x": 5}
    assert plain(metric.compute()) == expected
    assert {key: own["mean"] for key, own in metric.describe().items()} == expected
    with raises(ValueError, "no key under 'mean_over_groups'"):
        metric.update({"mean_over_groups/x": 1.0}, groups="a")


class Errors(SampleMetrics):
    def __init__(self, keys=("squared",), **metric_kwargs):
        super().__init__(keys, **metric_kwargs)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def measure(self, errors, flat=False):
        squared = (self.scale * errors) ** 2
        return {"squared": squared.flatten() if flat else squared}


class RootErrors(Errors):
    def compute(self):
        return {"rmse": super().compute()["squared"].sqrt()}


def test_all_samples_of_a_row_belong_to_its_group():
    metric, errors = Grouped(Errors()), torch.tensor([[[1.0, 3.0]], [[2.0, 2.0]]])
    metric.update(errors=errors, groups=["a", "b"])
    metric.update(errors[1], flat=True, groups="b")
    with raises(ValueError, r"one label or 4.* `squared` have shape \[4\].* first axis"):
        metric.update(errors, flat=True, groups=["a", "b"])
    described = metric.describe()
    assert [described[f"{x}/squared"]["count"] for x in "ab"] == [2, 4]
    assert [described[f"{x}/squared"]["mean"] for x in "ab"] == [5, 4]
    assert not metric.compute()["squared"].requires_grad


def test_a_subclass_computes_each_group_itself(labels_are):
    metric = Grouped(RootErrors())
    assert metric.compute()["rmse"].isnan()
    metric.update([3.0, 3.0, 3.0, 3.0, 8.0], groups=torch.tensor([0, 0, 0, 0, 1]))
    expected = {"rmse": 20**0.5, "0/rmse": 3, "1/rmse": 8, "mean_over_groups/rmse": 5.5}
    assert plain(metric.compute()) == pytest.approx(expected)


def test_a_subclass_whose_result_has_no_names_is_refused():
    class Bare(Errors):
        def compute(self):
            return super().compute()["squared"]

    with raises(ValueError, r"Bare.compute\(\) to give a dict"):
        Grouped(Bare()).compute()


def test_the_wrapped_metrics_kind_and_keys_never_mix():
    for other, message in [
        (Errors(), "`kind` is 'grouped Errors' here, but 'Errors'"),
        (Grouped(RootErrors()), "`kind` is 'grouped Errors' here, but 'grouped RootErrors'"),
        (Grouped(Errors(["other"])), "`keys` is"),
    ]:
        with raises(ValueError, message):
            Grouped(Errors()).merge_state(other)


def test_rows_that_wait_are_saved_and_a_read_frees_them(monkeypatch):
    monkeypatch.setattr(_grouped, "_would_wait", torch.is_tensor)
    metric, twin = Grouped(ScalarMetrics()), Grouped(ScalarMetrics())
    batch = {"x": torch.arange(1000.0)}
    assert metric(batch, groups=torch.arange(1000) % 2)["1/x"] == 500
    twin.load_state_dict(before := saved(metric))
    assert bits(twin.compute()) == bits(metric.compute())
    assert len(saved(metric)["packed"]) < 1000 < 16_000 < len(before["packed"])


def test_a_stored_checkpoint_with_rows_that_wait():
    metric = Grouped(ScalarMetrics())
    path = STORED / "checkpoints" / "Grouped-waiting-v2.pt"
    metric.load_state_dict(torch.load(path, weights_only=True))
    assert plain(metric.compute()) == {"x": 3, "0/x": 1, "a/x": 4, "mean_over_groups/x": 2.5}


def test_labels_from_the_host_are_never_kept():
    metric, sizes = Grouped(ScalarMetrics()).to("meta"), set()
    for groups in [[0, 1], np.arange(2), torch.arange(2), ["0", "1"]] * 2:
        metric.update({"x": torch.ones(2, device="meta")}, groups=groups)
        sizes.add(len(metric._packed))
    assert len(sizes) == 1


def test_it_starts_with_the_metrics_device_and_sync_settings():
    inner = ScalarMetrics(sync_on_compute=False).to("meta")
    assert (Grouped(inner).sync_on_compute, Grouped(inner).device.type) == (False, "meta")
    assert Grouped(inner, sync_on_compute=True).sync_on_compute


def test_in_a_collection_each_member_gets_its_keywords():
    members = {"plain": rm.PathMetrics(), "by": Grouped(Errors())}
    result = MetricCollection(members)(positions=torch.ones(1, 2, 3), errors=[2.0], groups="a")
    assert (result["a/squared"], result["path_length"]) == (4, 0)


def different_groups(rank, world):
    calls, gather = [], torch.distributed.all_gather
    torch.distributed.all_gather = lambda *args, **kwargs: calls.append(gather(*args, **kwargs))
    metric = Grouped(ScalarMetrics())
    if rank:
        labels = torch.arange(500) + 499 * (rank - 1)
        metric.update({"x": torch.full((500,), rank)}, groups=labels)
    return plain(metric.compute()), len(calls)


def test_ranks_with_different_groups_need_two_collectives():
    means = {f"{group}/x": 1 + (group > 499) + (group == 499) / 2 for group in range(999)}
    expected = {"x": 1.5, **means, "mean_over_groups/x": 1.5}
    assert run_ranks(3, different_groups) == [(expected, 2)] * 3


@pytest.mark.parametrize("call", ["update", "forward"])
def test_work_is_linear_when_each_batch_brings_a_new_group(call):
    def job(groups):
        metric = Grouped(ScalarMetrics())
        for group in range(groups):
            getattr(metric, call)({"x": [1.0, 2.0]}, groups=["common", group])
        assert len(tree_leaves(metric.compute())) == groups + 3

    few, many = (Work().of(job, groups) for groups in (20, 80))
    assert many.calls < 5 * few.calls and many.elements < 5 * few.elements


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a"], "one label or 2"),
        (torch.zeros(2, 1).long(), r"one label or 2, got shape \[2, 1\]"),
        (torch.ones(2), "strings or integers"),
        ([0.5, 1.5], "strings or integers"),
        (None, r"strings or integers, got None\.$"),
        ([True, False], r"strings or integers, got \[True, False\]\.$"),
        (["a", "mean_over_groups"], "no group named"),
    ],
)
def test_bad_groups(groups, message):
    metric = Grouped(ScalarMetrics())
    with raises(ValueError, message):
        metric.update({"x": [1.0, 2.0]}, groups=groups)
    with unchecked():
        assert metric.compute() == {}
