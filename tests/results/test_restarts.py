"""Killed, resumed and repeated runs."""

import math
import os
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rri_metrics._results import read, read_results
from rri_metrics.logs import JsonlSink, RLRun, TensorBoardSink
from tests.results.test_logs import monitor, sink_line
from tests.results.test_paths import rows
from tests.support import raises

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def replaced(count):
    return pytest.warns(UserWarning, match=f"restart at an earlier step replaced {count} value")


@pytest.fixture(params=["JsonlSink", "TensorBoardSink"])
def sink(request):
    """Opens the run in the folder `run` once more."""
    if request.param == "JsonlSink":
        return lambda: JsonlSink("run/log")
    pytest.importorskip("tensorboard")
    return lambda: TensorBoardSink("run")


def write_all(sink, *writes):
    with sink() as opened:
        for step, values in writes:
            opened.write(values, step)


def test_a_restart_replaces_the_whole_tail(sink):
    write_all(sink, *((step, {"r": 1}) for step in (1, 2, 3, 4)))
    write_all(sink, (2, {"r": 9}), (3, {"r": 8}))
    with replaced(3):
        assert rows("run/*", "r") == [[1, 1], [2, 9], [3, 8]]


def test_each_score_is_judged_alone(sink):
    write_all(sink, (1, {"r": 1, "eval": 1}), (2, {"r": 2, "eval": 2}))
    write_all(sink, (0, {"setup": 0}), (2, {"r": 5}))
    with replaced(1):
        assert rows("run/*", ["r", "eval"]) == [[1, 1, 1], [2, 5, 2]]


def test_one_writers_late_writes_and_repeats_lose_nothing(sink):
    write_all(sink, *((step, {"r": value}) for value, step in enumerate([1, 2, 2, 3, 1, 2, 3])))
    assert rows("run/*", "r") == [[1, 0], [1, 4], [2, 1], [2, 2], [2, 5], [3, 3], [3, 6]]


def test_writers_that_overlap_are_concurrent(sink):
    with sink() as first:
        first.write({"r": 1}, 5)
        write_all(sink, (1, {"r": 2}))
        first.write({"other": 1}, 6)
    assert rows("run/*", "r") == [[1, 2], [5, 1]]


STEPS = st.lists(st.tuples(st.integers(0, 4), st.sampled_from("ab")), min_size=1, max_size=5)


@settings(max_examples=12)
@given(st.lists(STEPS, min_size=1, max_size=3))
def test_both_sinks_read_back_as_a_plain_loop_would(tmp_path_factory, openings):
    pytest.importorskip("tensorboard")
    folder, kept, value = tmp_path_factory.mktemp("sinks"), [], 0
    for writes in openings:
        for name, first in {name: step for step, name in reversed(writes)}.items():
            kept = [point for point in kept if point[1] != name or point[0] < first]
        with JsonlSink(folder / "lines") as lines, TensorBoardSink(folder / "board") as board:
            for step, name in writes:
                kept.append((step, name, value := value + 1))
                lines.write({name: value}, step)
                board.write({name: value}, step)
    names = sorted({name for _, name, _ in kept})
    tables = [read(folder / path, names).table for path in ("lines", "board/*")]
    assert tables[0].equals(tables[1])
    for name in names:
        expected = sorted([step, value] for step, own, value in kept if own == name)
        assert tables[0][["step", name]].dropna().to_numpy().tolist() == expected


def test_each_rank_is_judged_alone_even_if_the_clock_jumps(write):
    def line(writer, rank, time, step, value):
        marked = f'2, "writer": "{writer}",'
        return sink_line(step, rank, time, r=value).replace("1,", marked, 1)

    old = [line("a", rank, 100, step, 1) for step in (1, 2) for rank in (0, 1)]
    with replaced(1):
        table = rows(write("a", "".join([*old, line("b", 1, 50, 2, 9)])), "r")
    assert table == [[1, 1], [1, 1], [2, 1], [2, 9]]


def test_a_purge_step_is_obeyed_for_every_score(writer):
    with writer("a") as events:
        for step in range(1, 5):
            events.add_scalar("r", step, step)
    with writer("a", purge_step=3) as events:
        events.add_scalar("loss", 0, 3)
    with pytest.warns(UserWarning) as notes:
        assert rows("a/*", "r") == [[1, 1], [2, 2]]
    assert "replaced 2 values" in str(notes[0].message)


def table_of(steps):
    return "step,r\n" + "".join(f"{step},{value}\n" for value, step in enumerate(steps))


def lines_of(steps):
    return "".join(sink_line(step, r=value) for value, step in enumerate(steps))


@pytest.mark.parametrize("text_of", [table_of, lines_of])
@pytest.mark.parametrize(
    ("steps", "lost"),
    [
        ([1, 2, 3, 2, 3], [1, 2]),
        ([1, 2, 3, 4, 5, 2, 3], [1, 2, 3, 4]),
        ([1, 2, 3, 2, 3, 4, 5, 4, 5, 6], [1, 2, 5, 6]),
        ([1, 1, 2, 2, 3, 3, 2, 2, 3], [2, 3, 4, 5]),
        ([1, 2, 3, 4, 2, 5, 6, 7, 6, 7, 8], [6, 7]),  # A late write, and then a restart.
        ([1, 2, 3, 2, 4], []),
        ([1, 2, 3, 2], []),
        ([1, 2, 2, 2, 3], []),
        ([10, 20, 30, 15, 25], []),
        ([3, 1, 2, 3, 2, 3, 1, 1, 2], []),
    ],
)
def test_steps_that_go_through_the_old_ones_again(write, text_of, steps, lost):
    table, notes, _ = read(write("a", text_of(steps)), "r")
    assert sorted({*range(len(steps))} - {*table["r"]}) == lost
    assert len(notes) == bool(lost) and len(table) == len(steps) - len(lost)


@pytest.mark.parametrize("repeats", [1, 3, 20])
def test_shuffled_rows_lose_nothing(write, repeats):
    for seed in range(5):
        steps = np.random.default_rng(seed).permutation(np.arange(6).repeat(repeats))
        assert len(rows(write("a", table_of(steps)), "r", step="step")) == len(steps)


def test_a_return_to_the_first_step(write):
    with replaced(3):
        assert rows(write("a", lines_of([1, 2, 3, 1, 2])), "r") == [[1, 3], [2, 4]]
    with raises(ValueError, "a, line 5: 'r' starts again at its first step, and no column tells"):
        read_results(write("a", table_of([1, 2, 3, 1, 2])), "r")
    with raises(ValueError, "starts again"):  # A clock or a process tells no runs apart.
        read_results(write("a", "step,r,date,pid\n1,1,mon,7\n2,2,mon,7\n1,3,tue,8\n2,4,tue,8"), "r")


@pytest.mark.parametrize("column", ["seed", "lr", "agent"])
@pytest.mark.parametrize("first", [1, 2])
def test_stretches_that_a_column_tells_apart_are_kept(write, column, first):
    lines = [f"{step},1,7" for step in (1, 2, 3)] + [f"{step},1,8" for step in range(first, 4)]
    assert len(rows(write("a", "\n".join([f"step,r,{column}", *lines])), "r")) == len(lines)


def test_workers_that_take_turns_and_ranks_are_no_restarts(write):
    turns = [(0, [1, 2]), (1, [1, 2]), (0, [3, 4]), (1, [3, 4])]
    lines = "".join(f"{worker},{step},0\n" for worker, steps in turns for step in steps)
    assert len(rows(write("a", f"worker,step,r\n{lines}"), "r")) == 8
    with replaced(2):
        assert len(rows(write("a", f"rank,step,r\n{lines}1,3,9\n1,4,9\n"), "r")) == 8


def test_the_rollouts_of_a_scene_are_no_restarts(write):
    assert len(rows(write("a", "scene,step,r\n" + "x,1,0\nx,2,1\n" * 2), "r")) == 4


def test_a_resumed_table_of_scenes(write):
    lines = [f"{scene},{step},{at}" for at, step in enumerate([1, 2, 3, 2, 3]) for scene in "xy"]
    with replaced(4):
        table = read_results(write("a", "\n".join(["scene,step,r", *lines])), "r")
    assert table["r"].tolist() == [0, 0, 3, 3, 4, 4]


@pytest.mark.parametrize(
    "turns",
    [
        "train:1 train:2 train:3 train:4 val:3 val:4 test:4",
        "a:1 a:2 a:3 b:2 b:3 a:4 a:5 b:4 b:5 c:5",
        "0:1 1:1 2:1 0:2 0:3 1:2 2:2 1:3 2:3 0:4 1:4 2:4",
    ],
)
def test_series_of_uneven_lengths_are_no_restarts(write, turns):
    lines = [f"{turn.replace(':', ',')},0" for turn in turns.split()]
    assert len(rows(write("a", "\n".join(["kind,step,r", *lines])), "r")) == len(lines)


def test_a_measurement_with_few_values_hides_no_restart(write):
    steps = [*range(100), *range(97, 110)]
    lines = [f"{at % 10},{step},0" for at, step in enumerate(steps)]
    with replaced(3):
        assert len(rows(write("a", "\n".join(["length,step,r", *lines])), "r")) == 110


def test_each_run_and_score_of_a_table_is_judged_alone(write):
    lines = ["0,1,1,", "1,1,1,", "0,2,2,7", "1,2,2,", "0,3,nan,", "1,3,3,", "0,2,5,", "0,3,6,"]
    write("a", "\n".join(["seed,global_step,r,eval", *lines]))
    with replaced(2):
        table = read_results("a", ["r", "eval"], step="global_step").fillna(-1)
    assert table[table["seed"] == "0"].to_numpy()[:, :3].tolist() == [
        [1, 1, -1],
        [2, -1, 7],
        [2, 5, -1],
        [3, 6, -1],
    ]
    assert table["r"][table["seed"] == "1"].tolist() == [1, 2, 3]


def test_logs_in_different_folders_are_different_runs(log):
    for number, value in enumerate([10, 20, 90], 1):
        log(f"runs/ppo/PPO_{number}", {1: {"r": value}})
    apart = "runs/{policy}/PPO_{run}/*"
    with raises(ValueError, re.escape(f"{apart!r}. If they are one resumed run: 'runs/{{policy}}")):
        read_results("runs/{policy}/PPO_*/*", "r")
    with raises(ValueError, re.escape("'runs/*/{run}/*'")):
        read_results("runs/**", "r")
    assert [row[-1] for row in rows(apart, "r")] == [10, 20, 90]


def test_parts_are_joined_oldest_first_whatever_their_names(log):
    log("run/z", {step: {"r": step} for step in (1, 2, 3, 4)})
    log("run/a", {2: {"r": 20}, 3: {"r": 30}})
    with replaced(3):
        assert rows("run/{part}/*", "r") == [[1, 1], [2, 20], [3, 30]]


def test_the_episodes_of_a_later_part_replace_the_tail():
    for part, steps in {"old": [1, 2, 3], "new": [2]}.items():
        with RLRun(f"{part}.db") as run:
            for step in steps:
                moment = step + 100 * (part == "new")
                run.log_episodes("r", moment, env=0, rl_step=step, episode=step, timestamp=moment)
    with replaced(2):
        assert rows("{part}.db", "r") == [[1, 1], [2, 102]]


def test_tables_of_one_run_in_different_folders(write):
    write("logs/version_9/metrics.csv", "step,r,loss\n1,1,\n2,2,\n3,,0\n3,3,\n")
    write("logs/version_10/metrics.csv", "step,r\n2,20\n")
    write("logs/version_11/metrics.csv", "step,r\n4,40\n5,50\n")
    with raises(ValueError, re.escape("'logs/{part}/metrics.csv'")):
        read_results("logs/*/metrics.csv", "r")
    with replaced(2):
        table = rows("logs/{part}/metrics.csv", "r", step="step")
    assert table == [[1, 1], [2, 20], [4, 40], [5, 50]]


def test_one_row_beside_a_curve_is_another_run_but_snapshots_are_not(write):
    write("1/a.csv", "step,r\n1,1\n")
    write("2/a.csv", "step,r\n2,2\n")
    assert rows("*/a.csv", "r") == [[1, 1], [2, 2]]
    write("3/a.csv", "step,r\n1,1\n2,2\n")
    with raises(ValueError, "are different runs"):
        read_results("*/a.csv", "r")


@pytest.mark.parametrize("text", ["", "step,r\n", "step,loss\n2,0\n", '{"step": 2, "loss": 0}\n'])
def test_a_part_that_died_before_its_first_score_is_left_out(write, text):
    write("0/log", "step,r\n1,1\n2,2\n")
    write("1/log", text)
    with pytest.warns(UserWarning, match="Left out 1 file with no values of 'r'"):
        assert rows("{part}/log", "r", step="step") == [[1, 1], [2, 2]]
    with raises(ValueError, "got no values of 'x', among the names 'step', 'r'"):
        read_results("{part}/log", "x")


def test_no_pattern_is_proposed_that_would_miss_a_file(write):
    for path in "run/log.csv", "run/hparams/log.csv":
        write(path, "step,r\n1,1\n2,2\n")
    with raises(ValueError, "different runs. Read those of one depth"):
        read_results("run/**", "r")


def test_parts_without_numbers_go_by_their_files_times(write):
    os.utime(write("b/log.csv", "step,r\n1,1\n2,2\n"), (100, 100))
    write("a/log.csv", "step,r\n2,5\n3,6\n")
    with replaced(1):
        assert rows("{part}/log.csv", "r", step="step") == [[1, 1], [2, 5], [3, 6]]


def test_without_steps_a_part_is_a_label(write):
    write("arm.csv", "r\n1\n")
    write("leg.csv", "r\n2\n")
    assert rows("{part}.csv", "r") == [[1, "arm"], [2, "leg"]]


def test_the_folders_of_ranks_are_one_run(log):
    log("run/rank_0", {1: {"r": 1}}, {"seed": 5})
    log("run/rank_1", {1: {"r": 2}}, {"seed": 6})
    assert rows("run/*/*", "r") == [[1, 1, "5"], [1, 2, "5"]]


def test_files_of_one_folder_do_not_replace_each_other_whole():
    for name in "ab":
        write_all(lambda name=name: JsonlSink(f"{name}.jsonl"), (1, {"r": 1}), (2, {"r": 2}))
    with raises(ValueError, re.escape("'{run}.jsonl'")):
        read_results("*.jsonl", "r")


def test_which_monitors_are_one_run(write):
    for name in "a/0", "a/1", "b/0", "c/train", "c/eval":
        write(f"{name}.monitor.csv", monitor(ord(name[0]), "1,10,1.0", ""))
    assert rows("a/*", "r") == rows("{part}/0.monitor.csv", "r") == [[10, 1], [20, 1]]
    with raises(ValueError, re.escape("'{run}/0.monitor.csv'")):
        read_results("*/0.monitor.csv", "r")
    with raises(ValueError, re.escape("'c/{run}.monitor.csv'")):
        read_results("c/*.monitor.csv", "r")
    for name in "d/env_0", "d/env_1", "e/seed0", "e/seed1":
        write(f"{name}.monitor.csv", monitor(0, "1,10,1.0", ""))
    assert rows("d/*", "r") == [[10, 1], [20, 1]]
    with raises(ValueError, "are different runs"):
        read_results("e/*", "r")


def test_a_failure_before_a_restart_is_replaced(write):
    write("a", "step,r\n1,1\n2,2\n3,nan\n4,\n2,5\n3,6\n")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert not any(math.isnan(value) for value, _ in rows("a", "r"))
