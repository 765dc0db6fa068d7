"""Work is counted, not timed: SQLite's instructions, and the points that are decoded."""

import numpy as np
import pytest

from rri_metrics.logs import RLRun
from rri_metrics.logs._run import chunks
from tests.support import raises, unchecked


def filled(run, envs):
    run.log_env_steps("x", np.ones(envs), env=range(envs), rl_step=0, episode=0)
    run.flush()


def shuffled(count):
    return np.random.default_rng(0).permutation(count)


def instructions(job, size):
    ticks = []
    with RLRun() as run, unchecked():
        filled(run, size)
        run._database._connection.set_progress_handler(lambda: ticks.append(1), 100)
        job(run, size)
    return len(ticks)


@pytest.mark.parametrize(
    "job",
    [
        lambda run, envs: [run.latest(env) for env in range(envs)],
        lambda run, envs: [run.series("x", env=env) for env in range(envs)],
        lambda run, envs: run.to_frame(),
        lambda run, envs: list(run.export()),
    ],
)
def test_reading_each_environment_is_linear(job):
    assert 0 < instructions(job, 200) < 4.5 * instructions(job, 50)


def in_one_call(run, episodes):
    run.log_episodes("x", episodes, env=0, rl_step=0, episode=episodes, ordered=False)


def as_steps(run, episodes):
    run.log_env_steps("x", episodes, env=0, rl_step=0, episode=episodes, ordered=False)


def as_a_message(run, episodes):
    with RLRun() as source:
        for step, episode in enumerate(episodes):
            source.log_episodes("x", episode, env=0, rl_step=step, episode=episode, ordered=False)
        updates = list(source.export())
    for update in updates:
        run.apply(update)


def one_by_one(run, episodes):
    for episode in episodes:
        run.log_episodes("x", episode, env=0, rl_step=0, episode=episode, ordered=False)


@pytest.mark.parametrize("order", [shuffled, lambda count: np.arange(count)[::-1]])
@pytest.mark.parametrize("job", [in_one_call, as_steps, as_a_message, one_by_one])
def test_unordered_episodes_are_not_read_again_for_each_new_one(run, job, order, monkeypatch):
    def decode(*blobs):
        decoded.append(points := original(*blobs))
        return points

    decoded, original = [], chunks.decode
    monkeypatch.setattr(chunks, "decode", decode)
    monkeypatch.setattr(chunks, "_SMALL_CHUNK", 4)  # so that appending decodes next to nothing
    with unchecked():
        job(run, order(200))
    assert sum(points.size for points in decoded) < 20 * 200
    assert run.series("x", env=0)["x"].tolist() == list(range(200))


def test_what_is_remembered_of_unordered_episodes_follows_the_file(tmp_path):
    with RLRun(tmp_path / "run.db") as run, RLRun(tmp_path / "run.db") as other:
        in_one_call(run, [9, 5])
        with raises(ValueError, "episode 5 is already stored"):
            in_one_call(run, [6, 5])
        in_one_call(run, [6])
        in_one_call(other, [7])
        in_one_call(run, [8])
        in_one_call(run, [10])  # queued
        for episode in 7, 10:
            with raises(ValueError, f"episode {episode} is already stored"):
                in_one_call(run, [episode])
        assert run.series("x", env=0)["x"].tolist() == [5, 6, 7, 8, 9, 10]
