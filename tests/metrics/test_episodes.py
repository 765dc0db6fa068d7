import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import EpisodeMetrics, EpisodeTracker
from tests import oracles
from tests.state.cases import saved
from tests.support import raises, run_ranks, unchecked

MODES = ["next_step", "same_step", "disabled"]


def numbers(result):
    return {key: value.item() for key, value in result.items()}


def rows(episodes):
    return list(zip(*(column.tolist() for column in episodes), strict=True))


def stream(seed, steps, envs):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=(steps, envs))
    rewards[rng.random(rewards.shape) < 0.03] = math.nan
    return rewards, *(rng.random((2, steps, envs)) < 0.25)


class Recorded(gym.Wrapper):
    """Records the truth inside a sub-environment."""

    def __init__(self, done):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=18))
        self.done = done

    def reset(self, **kwargs):
        self.rewards = []
        return super().reset(**kwargs)

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        self.rewards.append(float(observation[0]))
        if terminated or truncated:
            discounted = sum(0.9**t * reward for t, reward in enumerate(self.rewards))
            self.done.append(
                (0, 0, sum(self.rewards), discounted, len(self.rewards), not terminated)
            )
        return observation, self.rewards[-1], terminated, truncated, info


@pytest.mark.parametrize("mode", AutoresetMode)
def test_real_gymnasium_environments(mode):
    truth, tracked = [], []
    envs = gym.vector.SyncVectorEnv([lambda: Recorded(truth)] * 3, autoreset_mode=mode, copy=False)
    metric = EpisodeMetrics(3, autoreset=envs.metadata["autoreset_mode"], gamma=0.9)
    tracker = EpisodeTracker(3, autoreset=mode, gamma=0.9)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(120):
        _, *step, _ = envs.step(envs.action_space.sample())
        metric.update(*step)
        tracked += rows(tracker.update(*step))
        if mode is AutoresetMode.DISABLED and (ended := step[1] | step[2]).any():
            envs.reset(options={"reset_mask": ended})
    assert 0 < oracles.episode_means(truth)["truncation_rate"] < 1
    assert numbers(metric.compute()) == pytest.approx(oracles.episode_means(truth))
    np.testing.assert_allclose([row[2:] for row in tracked], [row[2:] for row in truth])


@given(
    st.sampled_from(MODES),
    st.sampled_from([0.0, 0.9, 1.0]),
    st.sampled_from([None, 2]),
    st.lists(st.integers(0, 9) | st.sampled_from(["compute", "reset", "restart", "resume"])),
)
def test_any_calls_against_a_plain_loop(mode, gamma, quota, calls):
    def make():
        return EpisodeMetrics(3, autoreset=mode, gamma=gamma, episodes_per_env=quota)

    metric, loop = make(), oracles.Episodes(3, mode, gamma)
    with unchecked():
        for seed, call in enumerate([*calls, 9, "compute"]):
            if call == "reset":
                metric.reset()
                loop.done, loop.numbers = [], [0] * 3
            elif call == "restart":
                metric.restart([True, False, True])
                loop.restart([True, False, True])
            elif call == "resume":
                checkpoint, metric = saved(metric), make()
                metric.load_state_dict(checkpoint)
            elif call == "compute":
                expected = oracles.episode_means([x for x in loop.done if x[1] < (quota or 1e9)])
                assert numbers(metric.compute()) == pytest.approx(expected, nan_ok=True)
                assert metric.finished == (quota is not None and min(loop.numbers) >= quota)
            else:
                block = stream(seed, call, 3)
                loop.update(*block)
                given = [torch.tensor(x[0]) for x in block] if call == 1 else block
                (metric if seed % 3 == 0 else metric.update)(*given)


@given(st.sampled_from(MODES), st.lists(st.integers(0, 6), max_size=5))
def test_the_tracker_against_a_plain_loop(mode, blocks):
    tracker = EpisodeTracker(2, autoreset=mode, gamma=0.5, first_episode=[0, 40])
    loop, tracked = oracles.Episodes(2, mode, 0.5), []
    loop.numbers = [0, 40]
    for seed, steps in enumerate(blocks):
        loop.update(*stream(seed, steps, 2))
        tracked += rows(tracker.update(*stream(seed, steps, 2)))
    np.testing.assert_allclose(tracked, loop.done)
    assert (tracker.episode.tolist(), tracker.skipping.tolist()) == (loop.numbers, loop.skipping)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_long_run_of_single_steps_between_blocks(convert):
    block, loop = stream(0, 200, 3), oracles.Episodes(3, "next_step", 0.9)
    loop.update(*block)
    metric = EpisodeMetrics(3, autoreset="next_step", gamma=0.9)
    for steps in (*range(100), slice(100, 103), *range(103, 200)):
        metric.update(*(convert(x[steps]) for x in block))
    assert numbers(metric.compute()) == pytest.approx(oracles.episode_means(loop.done))


def test_a_dropped_episode_uses_up_its_number():
    tracker = EpisodeTracker(2, autoreset="next_step")
    tracker.update([1.0, 1.0], [False, True], [False, False])
    tracker.restart()
    done = tracker.update([2.0, 3.0], [True, True], [True, False])
    assert rows(done) == [(0, 1, 2.0, 2.0, 1, False), (1, 1, 3.0, 3.0, 1, False)]


@pytest.mark.parametrize("reward", [math.nan, math.inf, 1e30])
def test_a_wild_reward_stays_in_its_episode(reward):
    block = [[reward], [1.0], [0.25], [0.5]], [[0], [1], [0], [1]], [[0]] * 4
    assert EpisodeTracker(1, autoreset="same_step").update(*block).episode_return[1] == 0.75
    metric = EpisodeMetrics(1, autoreset="same_step")
    result, described = numbers(metric(*block)), numbers(metric.describe()["return"])
    assert (result["length"], result["episodes"], described["min"]) == (2, 2, 0.75)
    assert described["nonfinite"] == (reward != 1e30)


def test_the_quota_does_not_favour_short_episodes():
    metric, steps = EpisodeMetrics(2, autoreset="same_step", episodes_per_env=1), 0
    while not metric.finished:
        steps += 1
        metric.update([1.0, 1.0], [True, steps == 9], [False, False])
    assert (metric.compute()["length"], metric.compute()["episodes"]) == (5, 2)


def test_agents_have_their_own_returns():
    metric = EpisodeMetrics(1, autoreset="same_step", gamma=0.5, agent_ids=["a", "b"])
    metric.update([[1.0, math.nan]], [False], [False])
    metric.update([[[2.0, 1.0]], [[4.0, 8.0]]], [[True], [False]], [[True], [True]])
    assert numbers(metric.compute()) == {
        "return/a": 3.5,
        "return/b": 8.0,
        "discounted_return/a": 3.0,
        "discounted_return/b": 8.0,
        "length": 1.5,
        "truncation_rate": 0.5,
        "episodes": 2,
    }


def test_running_episodes_are_not_merged_and_need_the_same_environments():
    metric, other = (EpisodeMetrics(envs, autoreset="disabled") for envs in (1, 2))
    other.update([5.0, 7.0], [False, True], [False, False])
    metric.merge_state(other)
    with raises(ValueError, "`num_envs` is 1 here, but 2"):
        metric.load_state_dict(saved(other))
    metric.update([1.0], [True], [False])
    assert metric.compute()["return"] == 4


def own_environments(rank, world):
    block = [x[:, [slice(0, 1), slice(1, 5)][rank]] for x in stream(0, 40, 5)]
    metric = EpisodeMetrics(block[0].shape[1], autoreset="next_step", gamma=0.9)
    for steps in (slice(0, 17), slice(17, 40)):
        metric.update(*(x[steps] for x in block))
        result = metric.compute()
    return numbers(result)


def test_ranks_with_different_numbers_of_environments():
    loop = oracles.Episodes(5, "next_step", 0.9)
    loop.update(*stream(0, 40, 5))
    assert run_ranks(2, own_environments) == [pytest.approx(oracles.episode_means(loop.done))] * 2


@pytest.mark.parametrize("cls", [EpisodeMetrics, EpisodeTracker])
def test_bad_arguments(cls):
    with raises(TypeError, "autoreset"):
        cls(2)
    with raises(ValueError, "autoreset"):
        cls(2, autoreset="auto")
    with raises(ValueError, "num_envs"):
        cls(0, autoreset="disabled")
    episodes = cls(2, autoreset="disabled")
    with raises(ValueError, "`terminated`.*got \\[2, 3\\]"):
        episodes.update(*np.zeros((3, 2, 3)))
    with raises(ValueError, "`rewards`"):
        episodes.update(np.zeros((2, 2)), *np.zeros((2, 2)))
    with raises(ValueError, "`mask`"):
        episodes.restart([0])
