"""The rules that all sinks share, and the two that write text."""

import enum
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.logs import ConsoleSink, JsonlSink, TensorBoardSink
from rri_metrics.logs._sinks.histogram import histogram
from tests.support import STORED, raises, run_python, run_ranks


def strict(line):
    return json.loads(line, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def read(path):
    return [strict(line) for line in path.read_text().splitlines() if line]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "log.jsonl"


def test_every_kind_of_scalar_keeps_its_value(path):
    values = {
        "loss/speaker_0": torch.tensor(0.25, requires_grad=True),
        "count": torch.tensor(2**53 + 1),
        "p99.9": torch.tensor(1.5, dtype=torch.bfloat16),
        "numpy": np.float32(0.5),
        "python": 0.1,
        "flag": True,
        "described": {"mean": np.array(3)},
    }
    with JsonlSink(path) as sink:
        sink.write(values, torch.tensor(7))
    [record] = read(path)
    assert record["step"] == 7
    assert json.dumps(record["scalars"]) == (
        '{"loss/speaker_0": 0.25, "count": 9007199254740993, "p99.9": 1.5, "numpy": 0.5, '
        '"python": 0.1, "flag": 1, "described/mean": 3}'
    )


def test_one_sample_is_still_a_histogram(path):
    JsonlSink(path).write({"one": torch.tensor([2.0]), "none": torch.zeros(0)}, 0)
    assert read(path)[0]["histograms"] == {
        "one": {"counts": [1], "edges": [2.0, 2.0], "nonfinite": 0},
        "none": {"counts": [], "edges": [], "nonfinite": 0},
    }


def test_bins_are_those_of_numpy():
    samples = np.random.default_rng(0).normal(size=1000)
    counts, edges = np.histogram(samples, 64)
    assert histogram(samples).counts.tolist() == counts.tolist()
    np.testing.assert_allclose(histogram(samples).edges, edges, atol=1e-14)


@given(st.lists(st.floats() | st.sampled_from([1e18, 1e18 + 128, 1.7e308, -1.7e308])))
def test_bins_hold_every_finite_sample(samples):
    _, counts, edges = histogram(np.array(samples))
    assert counts.sum() == sum(map(math.isfinite, samples))
    assert np.isfinite(edges).all()


def test_config_becomes_plain_json(path):
    mode = enum.Enum("Mode", "FAST").FAST
    config = {"out": Path("a"), "size": (1, np.int64(2)), 3: {"clip": math.inf}, "mode": mode}
    JsonlSink(path).write_config({**config, "mean": torch.ones(2), "none": None})
    assert read(path)[0]["config"] == {
        "out": "a", "size": [1, 2], "3": {"clip": "Infinity"}, "mode": "Mode.FAST",
        "mean": [1.0, 1.0], "none": None,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("values", "step", "message"),
    [
        ({"ok": 1, "note": "text"}, 0, "`note` to hold real numbers"),
        ({"ok": 1, "gap": None}, 0, "`gap` to hold real numbers"),
        ({"ok": 1, 2: 1}, 0, "keys of `values` to be names"),
        ({"a/b": 1, "a": {"b": 2}}, 0, "'a/b' twice"),
        (torch.tensor(1.0), 0, "`values` to be a mapping"),
        ({"ok": 1}, -1, "`step` to be an integer >= 0"),
        ({"ok": 1}, 1.5, "`step` to be an integer >= 0"),
        ({"ok": 1}, 2**63, "`step` to be below"),
    ],
)
def test_a_refused_call_writes_nothing(path, values, step, message):
    with raises(ValueError, message):
        JsonlSink(path).write(values, step)
    assert not path.exists()


def test_a_closed_sink_refuses(path):
    with JsonlSink(path) as sink:
        pass
    sink.close()
    with raises(ValueError, "closed JsonlSink"):
        sink.write({"a": 1}, 0)


def test_appends_after_a_line_torn_anywhere(path):
    JsonlSink(path).write({"a": 1}, 0)
    line = path.read_bytes()
    for cut in range(1, len(line)):
        path.write_bytes(line + line[:cut])
        JsonlSink(path).write({"a": 2}, 1)
        first, torn, last = path.read_bytes().splitlines()
        assert (first, torn, strict(last)["scalars"]) == (line[:-1], line[:cut], {"a": 2})


def write_the_stored_sample(path):
    with JsonlSink(path) as sink:
        sink.write_config({"gamma": 0.99})
        sink.write({"zero": 0.0, "nan": math.nan, "low": -math.inf, "episodes": 3}, 10)
        sink.write({"lengths": [4, 4, math.inf]}, 20)


def test_version_2_is_still_what_is_written(path):
    write_the_stored_sample(path)
    stored, written = read(STORED / "sink-v2.jsonl"), read(path)
    assert all(record.pop("time") > 1e9 for record in stored + written)
    marks = [{record.pop("writer") for record in records} for records in (stored, written)]
    assert len(marks[0]) == len(marks[1]) == 1 and marks[0] != marks[1]
    head = {"version": 2, "rank": 0}
    scalars = {"zero": 0.0, "nan": "NaN", "low": "-Infinity", "episodes": 3}
    lengths = {"counts": [2], "edges": [4.0, 4.0], "nonfinite": 1}
    assert stored == written == [
        {**head, "config": {"gamma": 0.99}},
        {**head, "step": 10, "scalars": scalars, "histograms": {}},
        {**head, "step": 20, "scalars": {}, "histograms": {"lengths": lengths}},
    ]  # fmt: skip


def test_console(capsys):
    with ConsoleSink() as sink:
        sink.write_config({"env": "CartPole", "gamma": 0.99})
        sink.write({"return": torch.tensor(0.1), "steps": 123456789, "a\nb": math.nan}, 3)
        sink.write({"lengths": [1, 2, 6, math.nan], "none": []}, 4)
    assert capsys.readouterr().out.splitlines() == [
        "config: env='CartPole'  gamma=0.99",
        "step 3: return=0.1  steps=123456789  'a\\nb'=nan",
        "step 4: lengths=[n 3, mean 3, min 1, max 6, nonfinite 1]  none=[n 0]",
    ]


def write_on_ranks(rank, world, folder):
    first = JsonlSink(folder / "first.jsonl")
    first.write({"rank": rank}, 0)
    with JsonlSink(folder / "all.jsonl", all_ranks=True) as shared:
        for step in range(50):
            shared.write({f"value_{index}": rank for index in range(1000)}, step)
    for name, all_ranks in (("first", False), ("all", True)):
        with TensorBoardSink(folder / name, all_ranks=all_ranks) as board:
            board.write({"rank": rank}, 0)
    dist.barrier()
    dist.destroy_process_group()
    first.write({"rank": rank}, 1)


def test_spawned_ranks(tmp_path):
    pytest.importorskip("tensorboard")
    run_ranks(2, write_on_ranks, tmp_path)
    assert [record["scalars"] for record in read(tmp_path / "first.jsonl")] == [{"rank": 0}] * 2
    shared = sorted((record["rank"], record["step"]) for record in read(tmp_path / "all.jsonl"))
    assert shared == [(rank, step) for rank in range(2) for step in range(50)]
    events = sorted(str(f.parent.relative_to(tmp_path)) for f in tmp_path.rglob("events.*"))
    assert events == ["all/rank_0", "all/rank_1", "first"]


TORCHRUN = """
import torch.distributed as dist
from rri_metrics.logs import ConsoleSink

ConsoleSink().write_config({"group": "not yet"})
dist.init_process_group("gloo")
ConsoleSink().write({"rank": dist.get_rank()}, 0)
dist.barrier()
dist.destroy_process_group()
ConsoleSink().write_config({"group": "gone"})
"""


def test_torchrun_before_during_and_after_the_group(tmp_path):
    (tmp_path / "script.py").write_text(TORCHRUN)
    assert run_python(tmp_path / "script.py", ranks=2).splitlines() == [
        "config: group='not yet'",
        "step 0: rank=0",
        "config: group='gone'",
    ]


@pytest.mark.parametrize(
    ("environment", "writes"),
    [
        ({"RANK": "4", "LOCAL_RANK": "0"}, False),
        ({"LOCAL_RANK": "1", "NODE_RANK": "0"}, False),
        ({"LOCAL_RANK": "0", "NODE_RANK": "1"}, False),
        ({"LOCAL_RANK": "0", "NODE_RANK": "0"}, True),
        ({"LOCAL_RANK": "-1"}, True),
    ],
)
def test_the_rank_is_global(path, monkeypatch, environment, writes):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    JsonlSink(path).write({"a": 1}, 0)
    assert path.exists() == writes


def test_a_task_of_srun_without_a_group_writes_and_warns_once(path, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "3")
    with JsonlSink(path) as sink, pytest.warns(UserWarning, match="rank 0 in Slurm task 3") as seen:
        sink.write_config({"a": 1})
        sink.write({"a": 1}, 0)
    assert (len(seen), len(read(path))) == (1, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("environment", [{"SLURM_PROCID": "0"}, {"RANK": "0"}, {"LOCAL_RANK": "1"}])
def test_no_warning_where_slurm_leaves_no_doubt(path, monkeypatch, environment):
    for name, value in ({"SLURM_PROCID": "3"} | environment).items():
        monkeypatch.setenv(name, value)
    JsonlSink(path).write({"a": 1}, 0)
    assert path.exists() != ("LOCAL_RANK" in environment)
