import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

from rri_metrics import Distribution, SampleMetrics
from tests.state.cases import saved
from tests.state.new_metric import Clearance
from tests.support import raises


class Given(SampleMetrics):
    """Returns what `then` makes of the other arguments, and remembers them."""

    def __init__(self, keys=("a",), **kwargs):
        super().__init__(keys, **kwargs)

    def measure(self, then, *args, **kwargs):
        self.got = args, kwargs
        return then(*args, **kwargs)


class Pair(NamedTuple):
    first: object
    second: object


def test_what_measure_gets():
    metric, tracked = Given(), torch.ones(1, requires_grad=True)
    arrays = [torch.ones(1).half(), np.ones(1, "uint8"), np.ones(1, "int32"), [0.1], [[True]]]
    others = 3, None, "text", ["a", "b"]
    metric.update(lambda *_, **__: {"a": 0}, *arrays, *others, nested={"x": Pair([1], tracked)})
    args, kwargs = metric.got
    wide = [torch.float32, torch.float64, torch.int64, torch.float64, torch.bool]
    assert ([x.dtype for x in args[:5]], args[5:]) == (wide, others)
    pair = kwargs["nested"]["x"]
    assert (pair.first.tolist(), pair.second.requires_grad) == ([1], False)


@pytest.mark.parametrize("convert", [torch.tensor, np.array])
def test_sequences_of_tensors_are_not_stacked(convert):
    pair = convert([2.0, 100.0]), convert([True, False])
    assert Given()(lambda pair: {"a": pair}, pair)["a"] == 2
    metric, clouds = Given(), [convert([[1.0] * 3] * size) for size in (2, 5)]
    assert metric(lambda clouds: {"a": [len(x) for x in clouds]}, clouds)["a"] == 3.5
    assert list(map(type, [*metric.got[0], *metric.got[0][0]])) == [list, *[torch.Tensor] * 2]


def test_bytes_index_as_a_mask_and_never_overflow():
    x, done = torch.tensor([1.0, 2.0, 100.0]), torch.tensor([0, 0, 1], dtype=torch.uint8)
    assert Given()(lambda x, done: {"a": x[done]}, x, done)["a"] == 100
    assert Given()(lambda x, done: {"a": x[None][:, done]}, x, done.numpy())["a"] == 100
    assert Given()(lambda a, b: {"a": (a - b) ** 2}, done * 0, done * 255)["a"] == 255**2 / 3
    with raises(ValueError, match="`uint8`.*bool"):  # and not the positions 1, 1 and 0
        Given().update(lambda x, done: {"a": x[1 - done]}, x, done)
    with raises(ValueError, match="`uint8`.*bool"):
        Given().update(lambda x, done: {"a": x.where(~done, 0)}, x, done)
    with raises(IndexError, match="out of bounds"):
        Given().update(lambda x, done: {"a": x[3]}, x, done)


def test_autocast_is_off():
    metric, x = Given(), torch.tensor([[1.001]])
    with torch.autocast("cpu"):
        metric.update(lambda x: {"a": x @ x}, x)
        assert torch.is_autocast_enabled("cpu")
    assert metric.compute()["a"] == x @ x


def test_masks_lengths_and_nonfinite_samples():
    metric = Given(["a", "b"])
    result = metric(lambda: {"b": ([[1.0, math.inf, math.nan, 9.0]], [[1, 1, 0, 0]]), "a": [2, 4]})
    assert list(result.items()) == [("a", 3), ("b", math.inf)]
    assert (metric.describe()["b"]["count"], metric.describe()["b"]["nonfinite"]) == (1, 1)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({}, r"keys \['a'\], got \[\]"),
        ({"a": 1.0, "b": 1.0}, "got .*'b'"),
        (torch.ones(1), "got .*Tensor"),
        ({"a": "text"}, "`a`"),
        ({"a": ([1.0, 2.0], [True])}, "`valid_mask`.*`a`"),
        ({"a": (1.0, 2.0, 3.0)}, "`a`"),
        ({"a": torch.ones(2, 2).min(1)}, "`a`"),
    ],
)
def test_a_wrong_result_is_refused_at_the_call(returned, message):
    metric = Given()
    with raises(ValueError, message):
        metric.update(lambda: returned)
    assert metric.describe()["a"]["count"] == 0


def test_kind_keys_and_options_tell_checkpoints_apart():
    class Renamed(Given):
        pass

    options = {"sizes": (1, [2]), "weights": {1: 0.5}, "far": math.inf, "rate": np.float32(0.5)}
    options["spec"] = {"dtype": "float32", "shape": [3]}  # as a tensor is stored, but for its type
    checkpoint = saved(Given(options=options))
    Renamed(kind="Given", options=options).load_state_dict(checkpoint)
    for stranger, message in (
        (Renamed(options=options), "`kind` is 'Renamed'"),
        (Given(["a", "b"], options=options), "`keys`"),
        (Given(options=options | {"weights": {1: 1.0}}), "`weights`"),
    ):
        with raises(ValueError, message):
            stranger.load_state_dict(checkpoint)


@pytest.mark.parametrize(
    "options", [{"x": torch.ones(2)}, {"x": [math.nan]}, {"device": 1}, {"sync_on_compute": 1}]
)
def test_bad_options(options):
    with raises(ValueError, next(iter(options))):
        Given(options=options)


def test_a_collection_filters_keywords_by_measure():
    collection = MetricCollection([Clearance(), Distribution(quantiles=[])]).clone()
    collection.update(distances=[[1.0, 2.0]], values=[5.0])
    assert collection(distances=[[3.0]], values=[7.0])["nearest"] == 3
    assert (collection.compute()["nearest"], collection.compute()["mean"]) == (2, 6)


def test_measure_is_required():
    with raises(TypeError, "measure"):
        SampleMetrics(["a"])
