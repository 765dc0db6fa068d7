import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from rri_metrics.logs import RLRun, logdict
from tests.support import STORED, raises, run_ranks


def columns(run, name="x", env="e", **options):
    logs = run.series(name, env=env, **options)
    axes = {axis: steps[name].tolist() for axis, steps in logs.steps.items()}
    return {"value": logs[name].tolist(), **axes}


def test_a_run_is_a_sink(run):
    run.write({"loss": torch.tensor(0.5), "opt": {"lr": 2}}, 3)
    with pytest.warns(UserWarning, match="RLRun cannot store arrays.*Scalars are stored"):
        run.write({"loss": 0.25, "histogram": [1, 2]}, 4)
    with raises(ValueError, "RL step of `loss` never to decrease, got 2 after 4"):
        run.write({"other": 1.0, "loss": 0.0}, 2)
    run.write_config({"seed": 1, "net": {"width": [8, 8]}})
    run.write_config({"seed": 2})
    assert columns(run, "loss", None) == {"value": [0.5, 0.25], "rl_step": [3, 4]}
    assert [series.name for series in run.list_series()] == ["loss", "opt/lr"]
    assert run.config() == {"seed": 2, "net": {"width": [8, 8]}}
    assert not list(run.export())


def log_on_rank(rank, world, path):
    with RLRun(path) as run:
        run.write({f"loss{rank}": 1.0}, 0)
        run.log_episodes("x", 1.0, env=rank, rl_step=0, episode=0)
        run.set_env_attributes(rank, {"rank": rank})


def test_the_rank_0_rule_holds_for_write_alone(tmp_path):
    run_ranks(2, log_on_rank, tmp_path / "run.db")
    with RLRun(tmp_path / "run.db") as run:
        assert {(s.name, s.env) for s in run.list_series()} == {
            ("loss0", None), ("x", "0"), ("x", "1"),
        }  # fmt: skip
        assert run.env_attributes(1) == {"rank": 1}


def test_identity_is_name_scale_labels_and_environment(run):
    at = {"rl_step": 0, "episode": 0}
    run.write({"x": 0}, 0)
    run.log_episodes("x", 1, env="e", **at)
    run.log_episodes("y", 2, env="e", **at)
    run.log_episodes("x", 3, env="f", **at)
    run.log_episodes("x", 4, env="e", labels={"a": "1", "b": "'; --"}, **at)
    run.log_env_steps("x", 5, env="e", **at)
    assert columns(run, env=None)["value"] == [0]
    assert columns(run, scale="EPISODE")["value"] == [1]
    assert columns(run, "y")["value"] == [2]
    assert columns(run, env="f")["value"] == [3]
    assert columns(run, labels={"b": "'; --", "a": "1"})["value"] == [4]
    assert columns(run, scale="ENVIRONMENT_STEP")["value"] == [5]
    assert run.list_series()[4] == ("x", "EPISODE", {"a": "1", "b": "'; --"}, "e", 1)
    with raises(ValueError, "two scales"):
        run.series("x", env="e")
    with raises(KeyError, "The run has `y` of environment 'e'"):
        run.series("y")


def test_ordered_episodes(run):
    run.log_episodes("x", [1, 2], env="e", rl_step=0, episode=4)
    run.log_episodes("x", [3, 4], env="e", rl_step=1, episode=[7, 9])
    for episodes in [9, 8], [10, 10], [11, 10]:
        with raises(ValueError, "at or behind the last"):
            run.log_episodes("x", [0, 0], env="e", rl_step=2, episode=episodes)
    assert columns(run) == {"value": [1, 2, 3, 4], "rl_step": [0, 0, 1, 1], "episode": [4, 5, 7, 9]}


def test_unordered_episodes(run):
    run.log_episodes("x", [5, 1], env="e", rl_step=0, episode=[5, 1], ordered=False)
    run.log_episodes("x", 3, env="e", rl_step=1, episode=3, ordered=False)
    with raises(ValueError, "episode 5 is already stored"):
        run.log_episodes("x", [0, 0], env="e", rl_step=1, episode=4, ordered=False)
    assert columns(run) == {"value": [1, 3, 5], "rl_step": [0, 1, 0], "episode": [1, 3, 5]}
    assert run.latest("e") == (1, 5)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("call", [RLRun.log_episodes, RLRun.log_env_steps])
def test_the_rl_step_never_decreases(run, call, ordered):
    call(run, "x", 1, env="e", rl_step=5, episode=0, ordered=ordered)
    with raises(ValueError, "never to decrease, got 4 after 5"):
        call(run, "x", 2, env="e", rl_step=4, episode=1, ordered=ordered)
    assert columns(run)["value"] == [1]


@pytest.mark.parametrize("from_one", [False, True])
def test_counting_goes_on_across_calls_rl_steps_and_reopening(tmp_path, from_one):
    options = {"env": "e", "from_one": from_one}
    with RLRun(tmp_path / "run.db") as run:
        run.log_env_steps("x", [1, 2], rl_step=0, episode=3, **options)
        run.log_env_steps("x", 3, rl_step=0, episode=3, **options)
        run.log_env_steps("x", 4, rl_step=1, episode=3, **options)
    with RLRun(tmp_path / "run.db") as run:
        run.log_env_steps("x", [5, 6, 7], rl_step=1, episode=[3, 4, 4], **options)
        assert columns(run) == {
            "value": [1, 2, 3, 4, 5, 6, 7],
            "rl_step": [0, 0, 0, 1, 1, 1, 1],
            "episode": [3, 3, 3, 3, 3, 4, 4],
            "env_step": [step + from_one for step in [0, 1, 2, 3, 4, 0, 1]],
        }
        assert columns(run, episode=4)["env_step"] == [from_one, from_one + 1]
        assert columns(run, episode=9)["value"] == []
        with raises(ValueError, "episode of `x` .* never to decrease, got 3 after 4"):
            run.log_env_steps("x", 8, rl_step=2, episode=3, **options)


def test_without_episodes_there_is_one_axis(run):
    for rl_step in range(2):
        run.log_env_steps("x", [1, 2], env="e", rl_step=rl_step)
    assert columns(run) == {"value": [1, 2] * 2, "rl_step": [0, 0, 1, 1], "env_step": [0, 1, 2, 3]}
    assert run.latest("e") == (1, None)
    with raises(ValueError, "has no episodes"):
        run.series("x", env="e", episode=0)


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize(
    ("first", "then", "option"),
    [
        ({"episode": 0}, {}, "episodic"),
        ({}, {"episode": 0}, "episodic"),
        ({"env_steps": 0}, {}, "own_numbering"),
        ({}, {"env_steps": 5}, "own_numbering"),
        ({"episode": 0, "from_one": True}, {"episode": 0}, "from_one"),
        ({}, {"ordered": False}, "ordered"),
    ],
)
def test_the_first_write_fixes_the_rules(run, first, then, option, flush):
    run.log_env_steps("x", 1, env="e", rl_step=0, **first)
    if flush:
        run.flush()
    with raises(ValueError, f"to keep {option}="):
        run.log_env_steps("x", 2, env="e", rl_step=1, **then)
    assert columns(run)["value"] == [1]


def test_own_numbers_are_stored_as_given(run):
    run.log_env_steps("x", [1, 2], env="e", rl_step=0, env_steps=[1012, 1020])
    for step in 1020, 0:  # without episodes, nothing restarts
        with raises(ValueError, "duplicate"):
            run.log_env_steps("x", 0, env="e", rl_step=1, env_steps=step)
    run.log_env_steps("x", [3, 4], env="e", rl_step=1, env_steps=1021)
    assert columns(run)["env_step"] == [1012, 1020, 1021, 1022]


@pytest.mark.parametrize("first", [0, 1])
def test_going_back_to_0_or_1_restarts_that_episode_alone(run, first):
    run.log_env_steps("x", [1, 2], env="e", rl_step=0, episode=0, env_steps=0)
    run.log_env_steps("x", np.zeros(20_000), env="e", rl_step=0, episode=1, env_steps=0)
    for refused in [2, 3], [first, first], [20_000, first]:
        with raises(ValueError, "duplicate"):
            run.log_env_steps("x", [8, 9], env="e", rl_step=1, episode=1, env_steps=refused)
    assert run.list_series()[0].points == 20_002
    run.log_env_steps("x", [3, 4], env="e", rl_step=1, episode=1, env_steps=first)
    assert columns(run)["value"] == [1, 2, 3, 4]
    assert columns(run)["env_step"] == [0, 1, first, first + 1]


def test_a_vector_step(run):
    rewards = np.array([1.0, 2.0, 3.0])
    run.log_env_steps("x", rewards, env=["e", "f", 7], rl_step=0, episode=torch.tensor([0, 5, 9]))
    rewards += 10
    run.log_env_steps("x", rewards[:2], env=np.array(["7", "e"]), rl_step=0, episode=[10, 0])
    run.log_episodes("y", [1, 2, 3], env=torch.tensor([7, 8, 7]), rl_step=0, episode=[0, 0, 1])
    run.log_episodes("y", [], env=[], rl_step=0, episode=[])
    assert columns(run) == {
        "value": [1, 12],
        "rl_step": [0, 0],
        "episode": [0, 0],
        "env_step": [0, 1],
    }
    assert columns(run, env=7)["episode"] == [9, 10]
    assert columns(run, "y", 7)["value"] == [1, 3]
    assert run.environments() == ["7", "8", "e", "f"]


def test_a_refused_vector_step_stores_nothing_and_keeps_earlier_calls(run):
    run.log_env_steps("x", 1, env="e", rl_step=5)
    with raises(ValueError, "never to decrease"):
        run.log_env_steps("x", [2, 3, 4], env=["d", "e", "f"], rl_step=4)
    run.log_env_steps("x", 5, env="d", rl_step=0, episode=0)  # its rules are still open
    assert [(s.env, s.points) for s in run.list_series()] == [("e", 1), ("d", 1)]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (torch.tensor([0.1, -math.inf], requires_grad=True), torch.float32),
        (torch.tensor([0.1], dtype=torch.bfloat16), torch.float32),
        (np.array([0.1], np.float16), torch.float32),
        (np.array([0.1, 1e300]), torch.float64),
        (np.array([2**53, -3]), torch.float64),
        (np.array([True]), torch.float64),
    ],
)
def test_values_keep_their_precision(run, values, dtype):
    run.log_env_steps("x", values, env="e", rl_step=0)
    run.log_env_steps("other", 0.1, env="e", rl_step=0)
    stored = run.series("x", env="e")["x"]
    assert (stored.tolist(), stored.dtype) == (values.tolist(), dtype)


def test_a_series_of_both_precisions_reads_as_float64(run):
    for value in np.float32(0.1), 0.1, np.float32(0.2):
        run.log_env_steps("x", value, env="e", rl_step=0)
    assert columns(run)["value"] == [float(np.float32(0.1)), 0.1, float(np.float32(0.2))]


def test_timestamps_and_to_frame(run):
    start = time.time() - 0.001
    run.write({"loss": 0.5}, 1)
    run.log_episodes("x", [1, 2], env="e", rl_step=2, episode=2**60 + 1, timestamp=[1000, 500])
    run.log_env_steps("x", [3], env="f", rl_step=3, labels={"k": "v"}, timestamp=2000)
    frame = run.to_frame()
    seconds = [stamp.timestamp() for stamp in frame.pop("timestamp")]
    assert start <= seconds[0] <= time.time() and seconds[1:] == [1.0, 0.5, 2.0]
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "name": ["loss", "x", "x", "x"],
        "scale": ["ML_STEP", "EPISODE", "EPISODE", "ENVIRONMENT_STEP"],
        "labels": ["{}", "{}", "{}", '{"k": "v"}'],
        "env": [None, "e", "e", "f"],
        "rl_step": [1, 2, 2, 3],
        "episode": [None, 2**60 + 1, 2**60 + 2, None],
        "env_step": [None, None, None, 0],
        "value": [0.5, 1, 2, 3],
    }
    assert run.to_frame("x", env="e")["value"].tolist() == [1, 2]
    assert list(run.to_frame("missing")) == list(run.to_frame())


def test_attributes_as_of_an_episode_in_any_order_of_writing(run):
    run.set_env_attributes("e", {"config": {"map": "large"}, "hard": np.True_}, episode=10)
    run.set_env_attributes("e", {"config/map": "small", "seed": 2**62, "noise": 1.0})
    run.set_env_attributes("e", {"config/map": "3"}, episode=4)
    maps = [run.env_attributes("e", episode=e)["config/map"] for e in (0, 3, 4, 9, 10, 99)]
    assert maps == ["small", "small", "3", "3", "large", "large"]
    assert "hard" not in run.env_attributes("e", episode=9)
    newest = run.env_attributes("e")
    assert newest == {"config/map": "large", "noise": 1, "seed": 2**62, "hard": True}
    assert [type(value) for value in newest.values()] == [str, float, int, bool]
    assert (run.environments(), run.latest("e"), run.env_attributes("f")) == (
        ["e"],
        (None,) * 2,
        {},
    )


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        *(
            ({path: 1}, "reserved")
            for path in ["environment_id", "latest_episode", "latest_rl_step"]
        ),
        *(({"a": value}, "str, 64-bit int, float or bool") for value in [None, [1], 2**63]),
    ],
)
def test_refused_attributes(run, bad, message):
    with raises(ValueError, message):
        run.set_env_attributes("e", {"fine": 1, **bad})
    assert run.env_attributes("e") == {}


def test_environment_names(run):
    run.log_episodes("x", 1, env="a/b", rl_step=0, episode=0)
    run.log_episodes("x", 2, env="a-b", rl_step=1, episode=1)
    run.set_env_attributes("a/b", {"k": 1})
    run.set_env_attributes("é" * 64, {"k": 1})
    assert run.environments() == ["a-b", "é" * 64]
    assert columns(run, env="a/b")["value"] == run.to_frame(env="a/b")["value"].tolist() == [1, 2]
    assert run.latest("a/b") == (1, 1) and run.env_attributes("a/b") == {"k": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "é" * 64 + "x"}, "at most 128 bytes, got 129"),
        ({"env": ""}, "`env`"),
        ({"env": "\ud800"}, "`env`"),
        ({"env": 1.5}, "`env`"),
        ({"env": ["e"]}, "one value for each of 1 environments, got 2"),
        ({"name": ""}, "`name`"),
        ({"values": [[1, 2]]}, "at most one axis"),
        ({"values": ["a"]}, "real numbers"),
        ({"values": [2**53 + 1]}, "fit float64"),
        ({"rl_step": -1}, "`rl_step`"),
        ({"rl_step": 1.5}, "`rl_step`"),
        ({"rl_step": 2**63}, "`rl_step`"),
        ({"episode": [1]}, "one for each of 2 values"),
        ({"episode": [0, -1]}, "`episode`"),
        ({"env_steps": [0.5, 1]}, "`env_steps`"),
        ({"env_steps": 2**63 - 2}, "`env_steps`"),
        ({"timestamp": 1.7e9}, "`timestamp`"),
        ({"labels": {"seed": 1}}, "strings to strings"),
        ({"from_one": True}, "to have episodes"),
        ({"from_one": True, "episode": 0, "ordered": False}, "to be ordered"),
        ({"env_steps": 0, "ordered": False}, "to be ordered"),
    ],
)
def test_bad_arguments(run, change, message):
    with raises(ValueError, message):
        run.log_env_steps(**{"name": "x", "values": [1, 2], "env": "e", "rl_step": 0, **change})
    assert run.list_series() == []


def test_latest_spans_series_and_scales(run):
    assert run.latest("e") == run.latest() == (None, None)
    run.log_episodes("x", 1, env="e", rl_step=7, episode=2)
    run.log_env_steps("y", 1, env="e", rl_step=6, episode=3)
    run.write({"loss": 1}, 9)
    assert (run.latest("e").rl_step, run.latest("e").episode, run.latest()) == (7, 3, (9, 3))


def test_threads_share_a_run(run):
    def work(env):
        for step in range(50):
            run.log_env_steps("x", step, env=env, rl_step=step)
            if step % 10 == 0:
                run.flush()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert all(columns(run, env=env)["value"] == list(range(50)) for env in range(3))


def test_a_closed_run_refuses_calls(run):
    run.close()
    for call in run.list_series, lambda: run.log_env_steps("x", 1, env="e", rl_step=0):
        with raises(ValueError, "closed RLRun"):
            call()


def test_version_1_file(tmp_path):
    (tmp_path / "run.db").write_bytes((STORED / "run-v1.db").read_bytes())
    with RLRun(tmp_path / "run.db") as run:
        run.log_env_steps("reward", 8.0, env="maze", rl_step=2, episode=1, from_one=True)
        assert columns(run, "reward", "maze") == {
            "value": [0.5, 1.0, 2.0, 4.0, 8.0],
            "rl_step": [0, 0, 1, 1, 2],
            "episode": [0, 0, 0, 1, 1],
            "env_step": [1, 2, 3, 1, 2],
        }
        assert run.series("return", env="maze", labels={"policy": "greedy"}) == logdict(
            {"return": [math.nan, 3.5]}, rl_step={"return": [1, 1]}, episode={"return": [2, 7]}
        )
        assert columns(run, "speed", "maze")["env_step"] == [10, 20]
        assert run.to_frame("speed")["timestamp"][1].timestamp() == 1759233601
        assert columns(run, "loss", None) == {"value": [0.25], "rl_step": [1]}
        assert run.env_attributes("maze", episode=0) == {"map": "small", "seed": 3}
        assert run.env_attributes("maze") == {"map": "large", "seed": 3, "hard": True, "noise": 0.5}
        assert run.config() == {"lr": 0.001}


def test_a_second_write_at_the_last_step_replaces_what_this_object_wrote(tmp_path):
    with RLRun(tmp_path / "run.db") as run, RLRun(tmp_path / "run.db") as other:
        run.write({"a": 1, "b": 1}, 0)
        run.write({"a": 2}, 0)
        run.write({"a": 3, "b": 3}, 5)  # still queued
        run.write({"a": 4, "c": 4}, 5)
        with raises(ValueError, "never to decrease, got 0 after 5"):
            run.write({"a": 0}, 0)
        with raises(ValueError, "duplicate: step 5"):
            other.write({"a": 0}, 5)
        other.write({"b": 6}, 6)
        other.write({"c": 5}, 9)
        other.flush()
        run.flush()
        with raises(ValueError, "`b`, got a duplicate: step 6"):
            run.write({"a": 0, "b": 0}, 6)
        run.write({"a": 5}, 5)
        assert columns(run, "a", None) == {"value": [2, 5], "rl_step": [0, 5]}
        assert columns(run, "b", None) == {"value": [1, 3, 6], "rl_step": [0, 5, 6]}
        assert [series.name for series in run.list_series()] == ["a", "b", "c"]


def test_rows_come_by_first_call_and_then_along_the_axes(run):
    run.log_episodes("x", [1, 2], env="f", rl_step=0, episode=[5, 3], ordered=False)
    run.write({"loss": 3}, 0)
    run.log_env_steps("a", [4, 5, 6], env=["f", "e", "f"], rl_step=0)
    run.write({"loss": 7}, 1)
    assert run.to_frame()["value"].tolist() == [2, 1, 3, 7, 4, 6, 5]


def test_a_buffer_may_be_refilled_while_its_points_wait(run):
    rewards, episodes, envs = np.zeros(2), np.zeros(2, np.int64), ["e", "f"]
    for step in range(4):
        rewards[:], episodes[:] = step, step // 2
        run.log_env_steps("x", rewards, env=envs, rl_step=0, episode=episodes)
    envs[0] = "g"
    run.log_env_steps("x", rewards, env=envs, rl_step=0, episode=episodes)
    assert (columns(run)["value"], columns(run)["episode"]) == ([0, 1, 2, 3], [0, 0, 1, 1])
    assert columns(run, env="g")["value"] == [3]


@pytest.mark.parametrize("env", [[0, 1.0], [0, True], np.array([0.0, 1.0])])
def test_what_equals_a_known_environment_is_still_checked(run, env):
    run.log_env_steps("x", [1, 2], env=[0, 1], rl_step=0)
    with raises(ValueError, "`env`"):
        run.log_env_steps("x", [1, 2], env=env, rl_step=0)


def test_a_vector_step_like_the_last_one_still_keeps_the_rules(run):
    options = {"env": ["e", "f"], "episode": [1, 1]}
    run.log_env_steps("x", [1, 2], rl_step=5, **options)
    run.log_episodes("y", [1, 2], rl_step=5, **options)
    with raises(ValueError, "duplicate"):
        run.log_episodes("y", [1, 2], rl_step=5, **options)
    run.log_env_steps("x", [3, 4], rl_step=5, **options)
    with raises(ValueError, "RL step .* never to decrease"):
        run.log_env_steps("x", [0, 0], rl_step=4, **options)
    run.log_env_steps("z", [1, 2], env=["e", "e"], rl_step=0, episode=[0, 1])
    with raises(ValueError, "got 0 after 1"):
        run.log_env_steps("z", [0, 0], env=["e", "e"], rl_step=0, episode=[0, 1])
    assert columns(run)["value"] == [1, 3]
