"""What `update` accepted can be computed and saved. Only plain tensors enter the state."""

import io
import math
from collections import deque

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_map_only

import rri_metrics as rm
from rri_metrics import _inputs
from tests.state.cases import CASES, every_case, saved
from tests.support import raises, run_ranks, unchecked

TAKE_TENSORS = [case for cls, case in CASES.items() if cls is not rm.CollectorMetrics]


class Tagged(torch.Tensor):
    pass


def each_tensor(change, batch):
    return tree_map_only(torch.Tensor, change, batch)


def check_whole(case, metric, batches):
    case.check(result := metric.compute(), batches)
    assert {type(x) for x in result.values()} == {torch.Tensor}
    torch.save(saved(metric), file := io.BytesIO())
    file.seek(0)
    case.make().load_state_dict(torch.load(file, weights_only=True))


@every_case
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.as_subclass(Tagged),
        lambda x: TwoTensor(x, x),
        lambda x: torch.nn.Parameter(x, x.is_floating_point()),
        lambda x: torch.stack([x, x], -1)[..., 0],
        lambda x: (-x)._neg_view() if x.is_floating_point() else x,
    ],
    ids=["subclass", "wrapper", "parameter", "strided", "negated"],
)
def test_unusual_tensors(case, change):
    batch, metric = case.batch(0), case.make()
    for call in (metric.update, metric.update, metric):
        case.call(call, each_tensor(change, batch))
    check_whole(case, metric, [batch] * 3)


def test_tensors_without_plain_values_are_refused():
    metric = rm.ScalarMetrics()
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    masked = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    for value in (nested, masked):
        with raises(ValueError, "`x`"):
            metric.update({"x": value})
    with raises(ValueError, "FakeTensor"), torch._subclasses.FakeTensorMode():
        metric.update({"x": torch.ones(2)})
    assert metric.compute() == {}


@pytest.mark.parametrize("size", [2, 2**15])
def test_inside_function_transforms(size):
    metric = rm.ScalarMetrics()

    def loss(x):
        metric.update({"x": x})
        return x.sum()

    with unchecked():
        torch.func.grad(loss)(torch.ones(size))
    with raises(ValueError, "vmap"):
        torch.vmap(loss)(torch.zeros(3, size))
    assert metric.compute() == {"x": 1}
    assert saved(metric)


@pytest.mark.parametrize("case", TAKE_TENSORS)
def test_meta_is_refused_unless_the_metric_is_there_too(case):
    metric = case.fed([case.batch(0)])
    for call in (metric.update, metric):
        with raises(ValueError, "meta"):
            case.call(call, case.batch(0, device="meta"))
    check_whole(case, metric, [case.batch(0)])


@pytest.mark.parametrize("case", TAKE_TENSORS)
@pytest.mark.parametrize("convert", [lambda x: x, torch.Tensor.numpy], ids=["torch", "numpy"])
def test_nan_in_a_mask_or_a_flag_is_false(case, convert):
    def as_floats(x):
        return convert(torch.where(x, -2.0, math.nan) if x.dtype is torch.bool else x)

    batch = each_tensor(as_floats, case.batch(0))
    if "extras" in case.labels:  # an extra is a value, and a NaN in it would show
        batch[-1]["success"] = convert(case.batch(0)[-1]["success"] * -2.0)
    check_whole(case, case.fed([batch]), [case.batch(0)])


def test_masked_arrays_never_lose_their_masks():
    row = np.ma.array([1.0, -999.0], mask=[0, 1])
    for value in (row, [row, row], ([row],), deque([row]), [1.0, np.ma.masked], list(row)):
        with raises(ValueError, "`x`.*masked"):
            rm.ScalarMetrics().update({"x": value})


def test_a_tensordict_is_a_mapping():
    tensordict = pytest.importorskip("tensordict")
    values = tensordict.TensorDict({"x": torch.tensor([1.0, 2.0])}, [2])
    scalars, agent, table = rm.ScalarMetrics(), rm.AgentMetrics(), rm.ScoreTable(keys=["row"])
    multi = rm.MultiAgentMetrics(["a"])
    with unchecked():
        assert scalars(values) == agent(values) == table(values, row=[0, 1]) == {"x": 1.5}
        assert multi(tensordict.TensorDict({"a": values}, [2])) == {"x/a": 1.5}
        telemetry = tensordict.TensorDict({"decisions": 3}, [])
        assert rm.CollectorMetrics()(telemetry)["sampling/decisions"] == 3


def dtensors(rank, world):
    from torch.distributed import _tensor as dt

    mesh, agent = dt.DeviceMesh("cpu", list(range(world))), rm.AgentMetrics()
    for case in TAKE_TENSORS:
        whole = each_tensor(lambda x: dt.DTensor.from_local(x, mesh), case.batch(0))
        check_whole(case, case.fed([whole], sync_on_compute=False), [case.batch(0)])
    agent.log("norm", whole := dt.DTensor.from_local(torch.tensor(2.0), mesh))
    agent.add_scores([whole])
    before = dist.group.WORLD._get_sequence_number_for_group()
    for placement in (dt.Shard(0), dt.Partial()):
        part = dt.DTensor.from_local(torch.ones(2), mesh, [placement], run_check=False)
        for value in (part, [part]):
            with raises(ValueError, r"`norm`.*full_tensor\(\)"):
                agent.log("norm", value)
    assert dist.group.WORLD._get_sequence_number_for_group() == before
    return {key: value.item() for key, value in agent.compute().items()}


def test_dtensors_are_taken_if_they_need_no_collective():
    assert run_ranks(2, dtensors) == [{"norm": 2, "agent/score": 2}] * 2


def test_mps_gets_no_float64_and_no_copy_that_outlives_the_call(monkeypatch):
    copies = []
    monkeypatch.setattr(torch.Tensor, "to", lambda x, *_, **kw: copies.append((x.dtype, kw)) or x)
    _inputs.move(torch.ones(1, dtype=torch.float64), torch.device("mps"))
    assert copies == [(torch.float32, {})]
