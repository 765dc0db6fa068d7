import gzip
import json
import math
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import EpisodeTracker
from rri_metrics._results import _limits, read_results
from rri_metrics.logs import JsonlSink, RLRun, TensorBoardSink
from tests.results.test_paths import rows
from tests.support import STORED, raises

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=[JsonlSink, RLRun, TensorBoardSink])
def log(request):
    """Writes `{step: values}` to a new file in a folder."""
    if request.param is TensorBoardSink:
        pytest.importorskip("tensorboard")

    def log(folder, steps, config=None, name="log"):
        with request.param(
            folder if request.param is TensorBoardSink else f"{folder}/{name}"
        ) as sink:
            sink.write_config(config or {})
            for step, values in steps.items():
                sink.write(values, step)

    return log


def test_scores_of_one_step_share_a_row(log):
    log("ppo", {1: {"a": 0.5, "x": 9}, 2: {"x": 9}, 3: {"a": math.inf, "b": 2}, 4: {"b": math.nan}})
    expected = [["ppo", 1, 0.5, np.nan], ["ppo", 3, np.inf, 2], ["ppo", 4, np.nan, np.nan]]
    table = read_results("{policy}/*", ["a", "b"])
    np.testing.assert_equal(table.to_numpy().tolist(), expected)
    assert list(table) == ["policy", "step", "a", "b"] and table["step"].dtype == np.int64


def test_after_a_restart_the_later_value_wins_whatever_the_names(log):
    log("run/z", {1: {"r": 1}, 2: {"r": 2}, 3: {"r": 3}})
    log("run/a", {2: {"r": 20}, 4: {"r": 40}})
    with pytest.warns(UserWarning, match="replaced 1 value, as after a restart"):
        assert rows("run/*/*", "r") == [[1, 1], [2, 20], [3, 3], [4, 40]]
    assert len(rows("run/{seed}/*", "r")) == 5


def test_labels_from_the_config(log):
    log("lr_3e-4", {1: {"r": 1}}, {"seed": 7, "lr": 0.0003, "env": {"id": "Ant"}})
    assert rows("lr_{lr}/*", "r", labels=["seed", "env/id"]) == [["7", "Ant", "3e-4", 1, 1]]
    with raises(ValueError, "its path gives the seed '3e-4', but its contents '7'"):
        read_results("lr_{seed}/*", "r")
    with raises(ValueError, "expected a label 'task', but its config has only .*'env/id'.*{task}"):
        read_results("*/*", "r", labels="task")


def test_a_score_that_some_or_all_files_lack(log):
    log("a", {1: {"r": 1, "loss": 2}})
    log("b", {1: {"entropy": 2}})
    with pytest.warns(UserWarning, match="Left out 1 file with no values of 'r': 'b/"):
        assert rows("{policy}/*", "r") == [["a", 1, 1]]
    for scores in "reward", ["r", "reward"]:
        with raises(ValueError, "no values of 'reward', among the names 'r', 'loss', 'entropy'"):
            read_results("{policy}/*", scores)


def test_the_row_limit(log, monkeypatch):
    log("a", {step: {"r": 1} for step in range(3)})
    monkeypatch.setattr(_limits, "ROWS", 2)
    with raises(ValueError, "limit of 2 rows"):
        read_results("a/*", "r")


def test_logs_beside_a_table(log, write):
    log("ours", {5: {"r": 1}})
    write("theirs.csv", "policy,frames,r\ntheirs,7,2\n")
    table = rows(["{policy}/*", "theirs.csv"], "r", step="frames")
    assert sorted(table) == [["ours", 5, 1], ["theirs", 7, 2]]


def test_stored_files_of_version_1():
    assert rows(STORED / "sink-v1.jsonl", ["low", "episodes"], labels="gamma") == [
        ["0.99", 10, -math.inf, 3]
    ]
    with RLRun(shutil.copy(STORED / "run-v1.db", "run.db")) as run:
        expected = {name: run.to_frame(name)["value"].tolist() for name in ("return", "loss")}
    for name, values in expected.items():
        np.testing.assert_equal(read_results("run.db", name)[name].tolist(), values)


def sink_line(step, rank=0, time=0, **scalars):
    stamp = {"version": 1, "time": time, "rank": rank}
    return json.dumps({**stamp, "step": step, "scalars": scalars, "histograms": {}}) + "\n"


@pytest.mark.filterwarnings("ignore:Later values")
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.sampled_from("ab")), min_size=1))
def test_each_rank_keeps_its_last_value_even_if_the_clock_jumps(tmp_path_factory, writes):
    lines, expected = [], {}
    for value, (step, rank, time, name) in enumerate(writes):
        lines.append(sink_line(step, rank, time, **{name: value}))
        expected.setdefault((step, rank), {})[name] = value
    (path := tmp_path_factory.getbasetemp() / "sink").write_text("".join(lines))
    names = sorted({name for *_, name in writes})
    np.testing.assert_equal(
        rows(path, names),
        [[key[0], *(expected[key].get(x, np.nan) for x in names)] for key in sorted(expected)],
    )


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("torn", [sink_line(9, r=1234)[:-22], "\0" * 50, "{"])
def test_a_torn_line_anywhere_in_a_sink_file(write, at, torn):
    lines = [sink_line(1, r=1), sink_line(2, r=2)]
    lines.insert(at, torn + "\n" * (at < 2))
    with pytest.warns(UserWarning, match=rf"a: skipped 1 torn line \(line {at + 1}\)"):
        assert rows(write("a", "".join(lines)), "r") == [[1, 1], [2, 2]]


def test_bad_sink_files(write):
    with raises(ValueError, "line 1: it has version 2, newer than 1; upgrade"):
        read_results(write("a", sink_line(1, r=1).replace("1", "2", 1)), "r")
    with raises(ValueError, "line 2: expected a record of a JsonlSink"):
        read_results(write("a", sink_line(1, r=1) + '{"r": 2}\n'), "r")
    for seed in 0, 1:
        with JsonlSink("b") as sink:
            sink.write_config({"seed": seed})
            sink.write({"r": 1}, seed)
    with raises(ValueError, "more than one seed: '0', '1'"):
        read_results("b", "r", labels="seed")


def test_a_table_with_some_keys_of_a_sink_is_a_table(write):
    write("a", json.dumps({"version": 1, "time": 0, "rank": 0, "config": "x", "r": 2}))
    assert rows("a", "r", labels="config")[0][:2] == ["x", 2]


@pytest.mark.parametrize("more", [{"config": "x"}, {"scalars": 3, "histograms": 0}])
def test_a_table_with_all_keys_of_a_sink_is_a_table(write, more):
    write("a", json.dumps({"version": 1, "time": 1.5, "rank": 0, **more}))
    assert rows("a", "time", labels="rank")[0][:2] == ["0", 1.5]


def test_episodes_are_never_dropped_and_keep_their_scores_together():
    for name in "ab":
        with RLRun(f"{name}.db") as run:
            run.log_episodes("r", [1, 2], env="x", rl_step=5, episode=0)
            run.log_episodes("r", [3], env="y", rl_step=5, episode=0)
            run.log_episodes("l", [30], env="y", rl_step=5, episode=0)
            run.log_episodes("l", [20], env="x", rl_step=5, episode=1)
            run.log_env_steps("r", [9, 9], env="x", rl_step=5)
    expected = [[5, 1, np.nan], [5, 3, 30], [5, 2, 20]]
    np.testing.assert_equal(rows("*.db", ["r", "l"]), expected * 2)
    assert rows("a.db", "r", labels="env") == [["x", 5, 1], ["x", 5, 2], ["y", 5, 3]]


def test_the_episodes_of_a_tracker():
    tracker = EpisodeTracker(2, autoreset="same_step")
    with RLRun("a.db") as run:
        for step, ends in enumerate([[True, False], [False, False], [True, True]], 1):
            run.log_finished(tracker.update([1.0, 10.0], ends, [False, False]), rl_step=step)
    assert sorted(rows("a.db", ["return", "length"])) == [[1, 1, 1], [3, 2, 2], [3, 30, 3]]


def test_series_of_one_name_never_mix():
    with RLRun("a.db") as run:
        for value, split in enumerate(["train", "eval"]):
            labels = {"split": split, "unit": "m"}
            run.log_episodes("r", value, env=0, rl_step=1, episode=0, labels=labels)
        run.log_episodes("l", 2, env=0, rl_step=1, episode=0)
        run.write({"l": 3}, 1)
    with raises(ValueError, r"'r\[split=train\]', 'r\[split=eval\]', 'l\[scale=EPISODE\]'"):
        read_results("a.db", "r")
    assert rows("a.db", "r[split=eval]") == [[1, 1]]
    assert rows("a.db", "l[scale=ML_STEP]") == [[1, 3]]
    assert rows("a.db", "r", labels="split") == [["eval", 1, 1], ["train", 1, 0]]


def test_a_live_run_is_read_and_left_as_it_is():
    with RLRun("live/run.db") as run:
        run.write({"r": 1}, 1)
        run.flush()
        before = Path("live/run.db").read_bytes()
        assert len(os.listdir("live")) == 3 and rows("live/*", "r") == [[1, 1]]
        assert Path("live/run.db").read_bytes() == before


def test_databases_that_are_not_read(write):
    with closing(sqlite3.connect("a.db")) as database:
        database.execute("CREATE TABLE scores (r)")
    with raises(ValueError, "a.db is not the database of a run"):
        read_results("a.db", "r")
    with raises(ValueError, "cannot be read compressed"):
        read_results(write("b", gzip.compress(Path("a.db").read_bytes())), "r")


@pytest.fixture
def writer():
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter


def test_no_event_is_sampled_away(writer):
    # By default, TensorBoard keeps 10 values of a tag that is stored as tensors.
    with writer("a") as events:
        for step in range(20):
            events.add_scalar("fine", 0.1, step, new_style=True, double_precision=True)
        events.add_histogram("weights", np.arange(5), 0)
        events.add_text("config", "not JSON")
        events.add_hparams({"lr": 1}, {}, run_name=".")
    with pytest.warns(UserWarning, match="Left out 1 file"):
        assert rows("a/*", "fine") == [[step, 0.1] for step in range(20)]


def test_events_of_ranks_and_of_episodes_that_end_together_are_kept(writer):
    for folder, values in {"a/rank_0": [1, 2, 3], "a/rank_1": [4]}.items():
        with writer(folder) as events:
            for value in values:
                events.add_scalar("r", value, 7)
    assert rows("a/*/*", "r") == [[7, 1], [7, 2], [7, 3], [7, 4]]
    with writer("a/rank_0") as events:
        events.add_scalar("r", 5, 7)
    with pytest.warns(UserWarning, match="replaced 3 values"):
        assert rows("a/*/*", "r") == [[7, 5], [7, 4]]


def test_an_event_file_may_be_torn_but_not_damaged(writer, write):
    with writer("a") as events:
        for step in range(1, 4):
            events.add_scalar("r", step, step)
    data = next(Path("a").iterdir()).read_bytes()
    for torn in data[:-1], data[:-30], data[:-9] + bytes(99):
        with pytest.warns(UserWarning, match="b: skipped its last event"):
            assert rows(write("b", torn), "r") == [[1, 1], [2, 2]]
    for at in range(len(data) - 75, len(data) - 45):
        with raises(ValueError, "b: it is damaged at byte"):
            read_results(write("b", data[:at] + bytes([data[at] ^ 64]) + data[at + 1 :]), "r")
    write("a/events.out.tfevents.0", "")
    with pytest.warns(UserWarning, match="Left out 1 file"):
        assert len(rows("a/*", "r")) == 3


def monitor(start, *lines):
    return f'#{{"t_start": {start}, "env_id": "Ant"}}\nr,l,t\r\n' + "\r\n".join(lines)


def test_monitors_of_one_run_are_merged_by_wall_time(write):
    write("a/0.monitor.csv", monitor(100, "1,10,1.0", "3,30,5.0", ""))
    write("a/1.monitor.csv", monitor(102, "2,20,1.0", ""))
    write("b/0.monitor.csv", monitor(100, "4,40,2.0", ""))
    assert rows("{seed}/*", ["r", "l"]) == [
        ["a", 10, 1, 10],
        ["a", 30, 2, 20],
        ["a", 60, 3, 30],
        ["b", 40, 4, 40],
    ]
    assert rows("b/*", "r", labels="env_id") == [["Ant", 40, 4]]
    with raises(ValueError, "no values of 'reward', among the names 'r', 'l', 't'"):
        read_results("a/*", "reward")


def test_a_monitor_that_was_continued_torn_or_never_written_to(write):
    write("0.csv", monitor(0, "1,10,8.0", "2,10,9.0", "3,10,1.0", "4,1"))
    write("1.csv", monitor(0))
    with pytest.warns(UserWarning) as notes:
        assert rows("*.csv", "r") == [[10, 1], [20, 2], [30, 3]]
    assert "0.csv: skipped line 6" in str(notes[0].message) and "1.csv" in str(notes[1].message)
    with raises(ValueError, "line 3: expected 3 cells"):
        read_results(write("2.csv", monitor(0, "4,1", "1,10,8.0", "")), "r")


def test_a_monitor_with_a_torn_header_is_left_out(write):
    write("0.csv", monitor(0, "1,10,8.0", ""))
    write("1.csv", monitor(0)[:-4])
    with pytest.warns(UserWarning) as notes:
        assert rows("*.csv", "r") == [[10, 1]]
    torn, left_out = (str(note.message) for note in notes)
    assert "1.csv: skipped line 2" in torn and "no values of 'r': '1.csv'" in left_out


def test_evaluations_are_never_unpickled():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    np.savez("a.npz", timesteps=[1], results=np.array([Trap()]))
    with raises(ValueError, "a.npz: .*pickles, which are never loaded"):
        read_results("a.npz", "results")
    assert not os.path.exists("sprung")
    np.savez("a.npz", timesteps=[1, 2], results=[[1, 2]])
    with raises(ValueError, r"shapes \[1, 2\] and \[2\]"):
        read_results("a.npz", "results")


def test_what_stable_baselines3_writes():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common import callbacks, env_util, monitor
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    envs = env_util.make_vec_env("CartPole-v1", 2, seed=0, monitor_dir="monitors")
    evaluation = callbacks.EvalCallback(
        env_util.make_vec_env("CartPole-v1"),
        n_eval_episodes=3,
        eval_freq=50,
        log_path=".",
        verbose=0,
    )
    model = sb3.A2C("MlpPolicy", envs, seed=0, tensorboard_log="events", device="cpu")
    model.learn(200, callback=evaluation, log_interval=4).logger.close()
    envs.close()

    episodes = monitor.load_results("monitors")
    expected = np.column_stack([episodes["l"].cumsum(), episodes["r"]]).tolist()
    assert len(expected) > 4 and rows("monitors/*", "r") == expected
    assert rows("evaluations.npz", "results") == [
        [step, value]
        for step, values in zip([100, 200], evaluation.evaluations_results, strict=True)
        for value in values
    ]
    scalars = EventAccumulator("events/A2C_1").Reload().Scalars("rollout/ep_rew_mean")
    assert rows("events/*/*", "rollout/ep_rew_mean") == [[x.step, x.value] for x in scalars]
