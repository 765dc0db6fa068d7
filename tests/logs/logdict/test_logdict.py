import copy
import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

from rri_metrics.logs import logdict
from tests.support import raises, run_python

Pair = namedtuple("Pair", "low high")


def example():
    return logdict(
        {"loss": [4.0, 2.0, 0.0], "count": [1, 2, 2], "bare": [7.0]},
        step={"loss": [0, 1, 3], "count": [5, 6, 7]},
        episode={"loss": [0, 0, 1]},
    )


def lists(mapping):
    return pytree.tree_map(torch.Tensor.tolist, dict(mapping))


def test_values_and_steps_are_read_by_key():
    logs = example()
    assert isinstance(logs, dict) and type(logs.data) is dict
    assert lists(logs.data) == {"loss": [4, 2, 0], "count": [1, 2, 2], "bare": [7]}
    assert lists(logs.step) == {"loss": [0, 1, 3], "count": [5, 6, 7]}
    assert list(logs.steps) == ["step", "episode"]
    assert logdict(logs) == logs
    assert not hasattr(logs, "epoch")


@pytest.mark.parametrize(
    ("data", "steps", "message"),
    [
        ({"a": [1, 2]}, {"step": {"a": [0]}}, "length of `a`, 2"),
        ({"a": [1]}, {"step": {"a": 0}}, "length of `a`, 1"),
        ({"a": [1]}, {"step": {"b": [0]}}, "to have values, got 'b'"),
        ({"a": [1]}, {"step": [0]}, "map keys to steps"),
        ({"a": 1.0}, {}, "time on axis 0"),
        ({"a": ([1], [1, 2])}, {}, "one length"),
        ({"a": {}}, {}, "one length"),
        ({"a": ["x"]}, {}, "real numbers"),
        ({0: [1]}, {}, "map names to values"),
        *(({}, {name: {}}, "named like") for name in ["keys", "slice", "steps", "_axes"]),
    ],
)
def test_bad_construction(data, steps, message):
    with raises(ValueError, message):
        logdict(data, **steps)


def test_steps_cannot_be_changed_behind_the_values():
    logs = example()
    with raises(TypeError):
        logs.step["loss"] = torch.zeros(9)
    with raises(AttributeError):
        logs.step = {}


def test_add_keeps_order_and_keys_of_one_side():
    total = example() + logdict({"new": [1], "count": [9]}, step={"count": [8]}, time={"new": [3]})
    assert list(total) == ["loss", "count", "bare", "new"]
    assert lists(total) == {"loss": [4, 2, 0], "count": [1, 2, 2, 9], "bare": [7], "new": [1]}
    assert lists(total.step) == {"loss": [0, 1, 3], "count": [5, 6, 7, 8]}
    assert lists(total.time) == {"new": [3]}


def test_add_matches_nested_values_by_name():
    left = logdict({"a": {"x": [1], "y": Pair([2], [3])}})
    right = logdict({"a": {"y": Pair([5], [6]), "x": [4]}})
    assert lists(left + right) == {"a": {"x": [1, 4], "y": Pair([2, 5], [3, 6])}}


def test_add_joins_any_types_also_under_autocast():
    half, unsigned = torch.ones(1).half(), np.array([2**32 - 1], np.uint32)
    with torch.autocast("cpu"):
        total = logdict({"a": half, "b": unsigned}) + logdict({"a": half, "b": [-1]})
    assert lists(total) == {"a": [1, 1], "b": [2**32 - 1, -1]}
    assert (total["a"].dtype, total["b"].dtype) == (torch.float16, torch.int64)


def test_large_unsigned_integers_do_not_turn_negative():
    logs = logdict({"a": np.array([2**63], np.uint64)})
    assert logs.to_frame()["value"].tolist() == [2**63]
    assert (logs + logdict({"a": [-1]}))["a"].tolist() == [2**63, -1]


def test_add_does_not_round_integers_to_the_floats_beside_them():
    total = logdict({"a": [2**24 + 1]}) + logdict({"a": torch.ones(1, dtype=torch.bfloat16)})
    assert total["a"].tolist() == [2**24 + 1, 1]


@pytest.mark.parametrize(
    "other",
    [
        logdict({"a": [1.0]}),
        logdict({"a": [1.0]}, episode={"a": [0]}),
        logdict({"a": [[1.0]]}, step={"a": [0]}),
        logdict({"a": ([1.0],)}, step={"a": [0]}),
        logdict({"a": [1.0]}, step={"a": [[0, 1]]}),
    ],
)
def test_add_refuses_what_does_not_line_up(other):
    logs = logdict({"a": [1.0]}, step={"a": [0]})
    for left, right in [(logs, other), (other, logs)]:
        with raises(ValueError, "`a` to keep its step axes, structure and trailing shapes"):
            left + right


@pytest.mark.parametrize("operator", [lambda a, b: a + b, lambda a, b: a | b])
def test_operators_need_logdicts(operator):
    with raises(TypeError):
        operator(example(), {"a": [1]})


def test_or_takes_values_and_steps_from_the_right():
    logs = example()
    merged = logs | logdict({"loss": [9.0]}, step={"loss": [99]})
    assert lists(merged.step) == {"loss": [99], "count": [5, 6, 7]}
    assert "loss" not in merged.episode
    assert logs == example()


@pytest.mark.parametrize(
    "change",
    [
        lambda logs: logs.__setitem__("loss", [1.0]),
        lambda logs: logs.__delitem__("loss"),
        lambda logs: logs.pop("loss"),
        lambda logs: [logs.popitem() for _ in range(3)],
        lambda logs: logs.clear(),
        lambda logs: logs.update(loss=[1.0]),
        lambda logs: logs.update([("loss", [1.0])]),
        lambda logs: logs.update(example(), loss=[1.0]),
        lambda logs: logs.__ior__({"loss": [1.0]}),
    ],
)
def test_mutators_leave_no_stale_steps(change):
    logs = example()
    change(logs)
    assert "loss" not in logs.step and "loss" not in logs.episode


def test_mutators_check_and_a_refused_one_changes_nothing():
    logs = example()
    for change in [lambda: logs.update({"loss": [1], "b": 1}), lambda: logs.setdefault("b", 1)]:
        with raises(ValueError, "time on axis 0"):
            change()
    logs.update(logs)
    assert logs.setdefault("loss", [1]) is logs["loss"]
    assert logs.pop("missing", None) is None
    assert logs == example()


@pytest.mark.parametrize(
    ("mode", "loss", "count", "step"),
    [("mean", 2.0, 5 / 3, 4 / 3), ("first", 4.0, 1, 0), ("last", 0.0, 2, 3)],
)
def test_reduce(mode, loss, count, step):
    reduced = example().reduce(mode)
    assert lists(reduced) == {"loss": [loss], "count": [count], "bare": [7.0]}
    assert reduced.step["loss"].tolist() == [step]
    assert not example().reduce(mode, keep_steps=False).steps


def test_reduce_works_along_time_alone():
    logs = logdict({"a": ([[0, 10], [1, 20]],), "none": torch.empty(0)})
    assert logs.reduce()["a"][0].tolist() == [[0.5, 15.0]]
    assert logs.reduce()["none"].isnan().tolist() == [True]
    with raises(ValueError, "`mode`"):
        logs.reduce("sum")


@given(st.slices(6) | st.integers(-6, 5) | st.lists(st.integers(0, 5), max_size=4))
def test_slice_agrees_with_numpy(index):
    values, steps = np.arange(12).reshape(6, 2), np.arange(6) * 10
    part = logdict({"a": {"x": values}}, step={"a": steps}).slice[index]
    index = [index] if isinstance(index, int) else index
    assert part["a"]["x"].tolist() == values[index].tolist()
    assert part.step["a"].tolist() == steps[index].tolist()


def test_slice_by_mask_and_out_of_range():
    logs = example().filter(lambda key, _: key != "bare")
    assert logs.slice[logs.episode["loss"] == 0].step["count"].tolist() == [5, 6]
    with raises(IndexError):
        logs.slice[3]
    with raises(ValueError, "along time alone"):
        logs.slice[0, 1]


def test_filter_asks_about_values_and_prefix_renames_steps():
    logs = example().filter(lambda key, value: value[0] == 4).prefix("train/")
    assert lists(logs) == {"train/loss": [4, 2, 0]}
    assert lists(logs.step) == {"train/loss": [0, 1, 3]}


def test_steps_are_pytree_leaves_and_unflattening_does_not_validate():
    logs = example()
    leaves, structure = logs.tree_flatten()
    assert [leaf.tolist() for leaf in leaves[2:]] == [[7], [0, 1, 3], [5, 6, 7], [0, 0, 1]]
    assert logdict.tree_unflatten(structure, leaves) == logs
    lengths = pytree.tree_map(len, logs)
    assert (type(lengths), lengths["bare"], lengths.step["loss"]) == (logdict, 1, 3)
    paths = [pytree.keystr(path) for path, _ in pytree.tree_leaves_with_path(logs)]
    assert paths[::5] == [".data['loss']", ".steps['episode']['loss']"]


@pytest.mark.parametrize(
    "clone", [logdict.copy, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_are_equal_and_separate(clone):
    logs = example()
    other = clone(logs)
    assert type(other) is logdict and other == logs
    assert (other["loss"] is logs["loss"]) == (clone in (logdict.copy, copy.copy))
    del other["loss"]
    assert logs == example() != other


def test_equality_covers_steps_and_nan():
    logs = logdict({"a": [torch.nan]}, step={"a": [0]})
    assert logs == copy.deepcopy(logs)
    assert logs != logdict(logs.data, step={"a": [1]})
    assert logs != logdict(logs.data)
    assert logs != logs + logs


def test_to_frame():
    logs = logdict(
        {"a": {"x": [[1.0, 2.0], [3.0, 4.0]]}, "b": [5]},
        step={"a": [2**60 + 1, 8]},
        episode={"a": [[0, 1], [0, 2]], "b": [3]},
    )
    assert logs.to_frame().to_dict("list") == {
        "key": ["a/x"] * 4 + ["b"],
        "entry": [0, 0, 1, 1, 0],
        "element": [0, 1, 0, 1, 0],
        "step": [2**60 + 1, 2**60 + 1, 8, 8, None],
        "episode": [0, 1, 0, 2, 3],
        "value": [1, 2, 3, 4, 5],
    }
    assert isinstance(logdict().to_frame(), pd.DataFrame)
    with raises(ValueError, "named like a column"):
        logdict({"a": [1]}, value={"a": [0]}).to_frame()


def test_import_loads_no_optional_dependency():
    code = "import sys, rri_metrics.logs; print(*{name.split('.')[0] for name in sys.modules})"
    optional = {"pandas", "scipy", "matplotlib", "tensorboard", "wandb", "mlflow", "metrana"}
    assert not optional & set(run_python("-c", code).split())


def test_a_pickle_from_the_first_release_opens():
    assert pickle.loads(b"crri_metrics.logs._logdict\nassemble\n(}}tR.") == logdict()
