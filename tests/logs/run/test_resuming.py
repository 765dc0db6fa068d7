"""`log_finished`, `rewind`, and merging a run that has grown."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import EpisodeTracker
from rri_metrics.logs import RLRun
from tests.logs.run.test_messages import OWN, batch, message
from tests.logs.run.test_run import columns
from tests.support import raises, run_ranks, unchecked


def play(run, first_step, reward=1.0, **options):
    """Environment 0 ends at each of six steps, and environment 1 at every second one."""
    tracker = EpisodeTracker(2, autoreset="same_step")
    for step in range(6):
        done = tracker.update([reward, reward], [True, step % 2 == 1], [False, False])
        run.log_finished(done, rl_step=first_step + step, **options)


def test_finished_episodes_and_a_resumed_run(tmp_path):
    for first_step, reward in (0, 1.0), (6, 5.0):
        with RLRun(tmp_path / "run.db") as run:
            play(run, first_step, reward)
    with RLRun(tmp_path / "run.db") as run:
        play(run, 0, prefix="eval/")
        steps = {"rl_step": [1, 3, 5, 7, 9, 11], "episode": [0, 1, 2, 3, 4, 5]}
        assert columns(run, "return", "0-1") == {"value": [2] * 3 + [10] * 3, **steps}
        assert columns(run, "length", "0-1") == {"value": [2] * 6, **steps}
        assert columns(run, "eval/return", "0-0")["episode"] == list(range(6))
        assert {s.name for s in run.list_series()} == {
            "return", "length", "eval/return", "eval/length",
        }  # fmt: skip


def play_on_rank(rank, world, path):
    with RLRun(path) as run:
        play(run, 0, reward=rank + 1.0)


def test_two_ranks_store_all_18_episodes(tmp_path):
    run_ranks(2, play_on_rank, tmp_path / "run.db")
    with RLRun(tmp_path / "run.db") as run:
        returns = {env: columns(run, "return", env)["value"] for env in run.environments()}
    assert returns == {"0-0": [1] * 6, "0-1": [2] * 3, "1-0": [2] * 6, "1-1": [4] * 3}


def test_a_block_keeps_the_trackers_numbers_while_they_are_new(run):
    block = [[1.0], [2.0], [3.0]], [[True]] * 3, [[False]] * 3
    for first in 10, 11, 20:
        done = EpisodeTracker(1, autoreset="same_step", first_episode=first).update(*block)
        run.log_finished(done, rl_step=0)
    stored = columns(run, "return", "0-0")
    assert stored["episode"] == [10, 11, 12, 13, 14, 15, 20, 21, 22]
    assert stored["value"] == [1, 2, 3] * 3


def test_a_refused_result_stores_nothing_and_uses_up_no_number(run):
    tracker = EpisodeTracker(1, autoreset="same_step")
    done = tracker.update([1.0], [True], [False])
    run.log_finished(done, rl_step=5)
    for episodes, options, text in [
        (done, {"rl_step": 4}, "never to decrease, got 4 after 5.*`rewind`"),
        (done, {"rl_step": 5, "prefix": None}, "`prefix` to be a string"),
        (done._asdict(), {"rl_step": 5}, "result of `EpisodeTracker.update`, got dict"),
        (tracker.update([1.0], [False], [False]), {"rl_step": -1}, "`rl_step`"),
    ]:
        with raises(ValueError, text):
            run.log_finished(episodes, **options)
    run.log_finished(done, rl_step=5)
    assert columns(run, "length", "0-0")["episode"] == [0, 1]


def log_step(run, step, size):
    """One RL step of every kind of series. `late` starts at step 2."""
    values, at = np.full(size, step, np.float32 if step % 3 else float), {"rl_step": step}
    stamp = {"env": "e", "timestamp": 0, **at}
    run.write({"loss": step}, step)
    run.log_episodes("ordered", values, episode=step * size, **stamp)
    run.log_episodes("unordered", values, episode=step * 7 % 11 * size, ordered=False, **stamp)
    run.log_env_steps("counted", values, episode=step // 2, **stamp)
    run.log_env_steps("mixed", values, episode=step % 2, ordered=False, **stamp)
    run.log_env_steps("own", values, episode=step // 2, env_steps=step % 2 * size, **stamp)
    if step >= 2:
        run.log_env_steps("late", values, **stamp)


def content(run):
    return list(run.export()), run.list_series(), run.series("loss"), run.latest("e")


@pytest.mark.parametrize(("last", "size"), [(0, 1), (1, 3), (2, 3), (4, 3), (9, 3), (2, 3000)])
def test_a_rewound_run_is_one_that_stopped_there(tmp_path, last, size):
    with RLRun(tmp_path / "run.db") as run, RLRun() as stopped, unchecked():
        for step in range(6):
            for each in [run, stopped][: 1 + (step <= last)]:
                log_step(each, step, size)
        run.rewind(last)
        with RLRun(tmp_path / "run.db", read_only=True) as reader:  # which verifies the file
            assert content(reader) == content(stopped)
        for each in run, stopped:
            each.log_env_steps("counted", 1, env="e", rl_step=last, episode=9, timestamp=0)
            each.write({"loss": -1}, min(last, 5))
            for step in range(last + 1, 6):
                each.log_episodes("ordered", 1, env="e", rl_step=step, episode=step * size)
        frames = [each.to_frame().drop(columns="timestamp") for each in (run, stopped)]
        assert frames[0].equals(frames[1])


def test_rewinding_frees_episode_numbers_and_keeps_attributes(run):
    play(run, 0)
    run.set_env_attributes("0-1", {"size": 8}, episode=2)
    run.write_config({"seed": 1})
    run.rewind(2)
    play(run, 3)
    assert columns(run, "return", "0-1")["episode"] == [0, 1, 2, 3]
    assert (run.env_attributes("0-1"), run.config()) == ({"size": 8}, {"seed": 1})
    with raises(ValueError, "`rl_step`"):
        run.rewind(-1)


def test_a_message_may_be_applied_again_after_rewinding(run):
    update = message(batch(0, 0, [1]), batch(1, 0, [2]))
    run.apply(update)
    run.rewind(0)
    assert run.apply(update)[:2] == (1, 1)


@given(
    st.integers(0, 1),
    st.lists(st.sampled_from(["step", "step", "rl_step", "episode", "restart", "merge", "narrow"])),
)
def test_merging_again_and_again_gives_the_source(first, actions):
    rl_step, episode, step, dtype = 0, 0, first, np.float64
    with RLRun() as source, RLRun() as merged, unchecked():
        for time, action in enumerate(["step", *actions, "step", "merge"]):
            if action == "step":  # the same reward throughout, as in a sparse task
                at = {"rl_step": rl_step, "episode": episode, "env_steps": step, "timestamp": time}
                source.log_env_steps("x", dtype(0), env="e", **at)
                step += 1
            elif action == "merge":
                for update in source.export():
                    merged.apply(update)
                assert merged.to_frame().equals(source.to_frame())
            rl_step += action == "rl_step"
            episode += action == "episode"
            step = first if action in ("episode", "restart") else step
            dtype = np.float32 if action == "narrow" else dtype


def test_an_older_export_takes_nothing_away(run):
    with RLRun() as source:
        exports = []
        for step in range(3):
            source.log_env_steps("x", 10 + step, env="e", rl_step=0, episode=0, env_steps=step)
            exports += source.export()
    reports = [run.apply(exports[place])[:2] for place in (1, 2, 0)]
    assert reports == [(2, 0), (1, 2), (0, 1)]
    assert columns(run)["value"] == [10, 11, 12]


def test_step_1_after_step_0_is_no_restart_even_without_timestamps(run):
    batches = [batch(step, step, [10 + step], episode="0", **OWN) for step in range(3)]
    run.apply(message(*batches[:2]))
    assert run.apply(message(*batches))[:2] == (1, 2)
    assert columns(run)["value"] == [10, 11, 12]


def test_agents_and_extras(run):
    options = {"agent_ids": ["red", "blue"], "extras": {"success": "any"}}
    tracker = EpisodeTracker(2, autoreset="same_step", **options)
    for step, terminated in enumerate([[False, False], [False, True], [True, True]]):
        extras = {"success": [False, step == 0]}
        done = tracker.update([[1.0, 2.0], [3.0, 4.0]], terminated, [False, False], extras=extras)
        run.log_finished(done, rl_step=step, prefix="eval/")
    assert {(s.name, s.env): columns(run, s.name, s.env)["value"] for s in run.list_series()} == {
        ("eval/return/red", "0-0"): [3], ("eval/return/red", "0-1"): [6, 3],
        ("eval/return/blue", "0-0"): [6], ("eval/return/blue", "0-1"): [8, 4],
        ("eval/length", "0-0"): [3], ("eval/length", "0-1"): [2, 1],
        ("eval/success", "0-0"): [0], ("eval/success", "0-1"): [1, 0],
    }  # fmt: skip


def test_an_extra_named_like_another_series_is_refused(run):
    done = EpisodeTracker(1, autoreset="same_step").update([1.0], [True], [False])
    done = done._replace(extras={"length": done.episode_return})
    with raises(ValueError, "no extra named like the series `length`"):
        run.log_finished(done, rl_step=0)
    assert run.list_series() == []
