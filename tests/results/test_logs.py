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

from rri_metrics import EpisodeTracker
from rri_metrics._results import _limits, read_results
from rri_metrics.logs import JsonlSink, RLRun
from tests.results.test_paths import rows
from tests.support import STORED, raises

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_scores_of_one_step_share_a_row(log):
    log("ppo", {1: {"a": 0.5, "x": 9}, 2: {"x": 9}, 3: {"a": math.inf, "b": 2}, 4: {"b": math.nan}})
    expected = [["ppo", 1, 0.5, np.nan], ["ppo", 3, np.inf, 2], ["ppo", 4, np.nan, np.nan]]
    table = read_results("{policy}/*", ["a", "b"])
    np.testing.assert_equal(table.to_numpy().tolist(), expected)
    assert list(table) == ["policy", "step", "a", "b"] and table["step"].dtype == np.int64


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


def test_stored_files():
    for name in "sink-v1.jsonl", "sink-v2.jsonl":
        table = rows(STORED / name, ["low", "episodes"], labels="gamma")
        assert table == [["0.99", 10, -math.inf, 3]]
    with RLRun(shutil.copy(STORED / "run-v1.db", "run.db")) as run:
        expected = {name: run.to_frame(name)["value"].tolist() for name in ("return", "loss")}
    for name, values in expected.items():
        np.testing.assert_equal(read_results("run.db", name)[name].tolist(), values)


def sink_line(step, rank=0, time=0, **scalars):
    stamp = {"version": 1, "time": time, "rank": rank}
    return json.dumps({**stamp, "step": step, "scalars": scalars, "histograms": {}}) + "\n"


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("torn", [sink_line(9, r=1234)[:-22], "\0" * 50, "{"])
def test_a_torn_line_anywhere_in_a_sink_file(write, at, torn):
    lines = [sink_line(1, r=1), sink_line(2, r=2)]
    lines.insert(at, torn + "\n" * (at < 2))
    with pytest.warns(UserWarning, match=rf"a: skipped 1 torn line \(line {at + 1}\)"):
        assert rows(write("a", "".join(lines)), "r") == [[1, 1], [2, 2]]


def test_bad_sink_files(write):
    with raises(ValueError, "line 1: it has version 3, newer than 2; upgrade"):
        read_results(write("a", sink_line(1, r=1).replace("1", "3", 1)), "r")
    with raises(ValueError, "line 2: expected a record of a JsonlSink"):
        read_results(write("a", sink_line(1, r=1) + '{"r": 2}\n'), "r")
    with JsonlSink("b") as sink:
        for seed in 0, 1:
            sink.write_config({"seed": seed})
            sink.write({"r": 1}, seed)
    with raises(ValueError, "more than one seed: '0', '1'"):
        read_results("b", "r", labels="seed")


def test_a_table_with_some_keys_of_a_sink_is_a_table(write):
    write("a", json.dumps({"version": 1, "time": 0, "rank": 0, "config": "x", "r": 2}))
    assert rows("a", "r", labels="config") == [["x", 2]]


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
    with raises(ValueError, r"'r\[split=train,unit=m\]', 'r\[split=eval,unit=m\]'"):
        read_results("a.db", "r")
    with raises(ValueError, r"'l\[scale=EPISODE\]', 'l\[scale=ML_STEP\]'"):
        read_results("a.db", "l")
    assert rows("a.db", "r[split=eval]") == [[1, 1]]
    assert rows("a.db", "l[scale=ML_STEP]") == [[1, 3]]
    assert rows("a.db", "r", labels="split") == [["train", 1, 0], ["eval", 1, 1]]


def test_a_series_has_its_name_whatever_else_its_file_holds():
    def log(name, value, **labels):
        with RLRun(f"{name}.db") as run:
            run.log_episodes("r", value, env=0, rl_step=1, episode=0, labels=labels)

    log("train", 1, split="train")
    log("eval", 100, split="eval")
    for name in "r", "r[split=eval]", "r[scale=EPISODE,split=eval]":
        assert rows("eval.db", name) == [[1, 100]]
    with raises(ValueError, r"more than one series.*'r\[split=eval\]', 'r\[split=train\]'"):
        read_results("*.db", "r")
    with pytest.warns(UserWarning, match="Left out 1 file.*train.db"):
        assert rows("*.db", "r[split=eval]") == [[1, 100]]
    log("plain", 5)
    with pytest.warns(UserWarning, match="Left out 2 files"):
        assert rows("*.db", "r") == [[1, 5]]


def test_a_live_run_is_read_and_left_as_it_is():
    with RLRun("live/run.db") as run:
        run.write({"r": 1}, 1)
        run.flush()
        before = Path("live/run.db").read_bytes()
        assert len(os.listdir("live")) >= 3 and rows("live/*", "r") == [[1, 1]]
        assert Path("live/run.db").read_bytes() == before


def test_databases_that_are_not_read(write):
    with closing(sqlite3.connect("a.db")) as database:
        database.execute("CREATE TABLE scores (r)")
    with raises(ValueError, "a.db is not the database of a run"):
        read_results("a.db", "r")
    with raises(ValueError, "cannot be read compressed"):
        read_results(write("b", gzip.compress(Path("a.db").read_bytes())), "r")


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


def monitor(start, *lines, env="None"):
    return f'#{{"t_start": {start}, "env_id": "{env}"}}\nr,l,t\r\n' + "\r\n".join(lines)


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
    # OpenAI Baselines leaves a space after the #.
    write("c", monitor(0, "4,40,2.0", "", env="Ant").replace("#", "# "))
    assert rows("c", "r", labels="env_id") == [["Ant", 40, 4]]
    assert rows("c", "r") == [[40, 4, "Ant"]]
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
    with raises(ValueError, "no values of 'r', among the names 'timesteps', 'results'"):
        read_results("a.npz", "r")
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
    expected = [
        [*row, "CartPole-v1"] for row in zip(episodes["l"].cumsum(), episodes["r"], strict=True)
    ]
    assert len(expected) > 4 and rows("monitors/*", "r") == expected
    assert rows("evaluations.npz", "results") == [
        [step, value, value]  # The return of CartPole is its length.
        for step, values in zip([100, 200], evaluation.evaluations_results, strict=True)
        for value in values
    ]
    scalars = EventAccumulator("events/A2C_1").Reload().Scalars("rollout/ep_rew_mean")
    assert rows("events/*/*", "rollout/ep_rew_mean") == [[x.step, x.value] for x in scalars]
