import numpy as np
import pytest

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium as gym
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from rri_metrics.integrations.sb3 import EpisodeCallback
from rri_metrics.logs import RLRun
from tests.support import unchecked


class Succeeding(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=15))

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        info = {"is_success": not terminated} if terminated or truncated else {}
        return observation, float(observation[0]), terminated, truncated, info


@pytest.fixture(params=["A2C", "DQN"])
def model(request):
    envs = VecNormalize(make_vec_env(Succeeding, 3, seed=0))
    options = (
        {"n_steps": 20}
        if request.param == "A2C"
        else {"train_freq": 20, "learning_starts": 999, "buffer_size": 999}
    )
    algorithm = getattr(sb3, request.param)
    with unchecked():
        yield algorithm("MlpPolicy", envs, stats_window_size=12, seed=0, device="cpu", **options)


def monitored(model):
    envs = model.get_env()
    returns, lengths = envs.get_attr("episode_returns"), envs.get_attr("episode_lengths")
    return [list(zip(*own, strict=True)) for own in zip(returns, lengths, strict=True)]


def test_it_equals_monitor_under_vecnormalize(model):
    with RLRun() as run:
        callback = EpisodeCallback(run, window=12, extras={"is_success": "any"})
        model.learn(360, callback=callback)
        frame = run.to_frame("return")
    result = {key: value.item() for key, value in callback.metrics.compute().items()}
    theirs = {key: np.mean([x[key] for x in model.ep_info_buffer]) for key in "rl"}
    assert (result["return"], result["length"]) == pytest.approx((*theirs.values(),), abs=1e-5)
    assert result["is_success"] == pytest.approx(np.mean(model.ep_success_buffer))
    assert 0 < result["is_success"] == result["truncation_rate"] < 1
    assert frame["rl_step"].tolist() == list(range(60, 361, 60))
    assert frame["value"].iloc[-1] == result["return"]


@pytest.mark.parametrize("how", ["same callback", "new callback", "new environments"])
def test_learning_on_counts_only_whole_episodes(model, how):
    model.learn(60, callback=(callback := EpisodeCallback()))
    expected = [x for own in monitored(model) for x in own] if how == "new environments" else []
    # A new callback misses the episodes that are over, and the start of those that are running.
    missed = [0] * 3
    if how == "new callback":
        running = model.get_env().get_attr("rewards")
        missed = [len(x) + bool(y) for x, y in zip(monitored(model), running, strict=True)]
        callback = EpisodeCallback()
    if how == "new environments":
        model.set_env(VecNormalize(make_vec_env(Succeeding, 3, seed=1)))
    model.learn(120, callback=callback, reset_num_timesteps=False)
    expected += [x for own, n in zip(monitored(model), missed, strict=True) for x in own[n:]]
    result = callback.metrics.compute()
    assert result["episodes"] == len(expected)
    assert [result["return"], result["length"]] == pytest.approx(np.mean(expected, 0), abs=1e-5)


def test_short_learns_of_a_resumed_model_count_its_first_episodes(model):
    model.learn(60)
    model.set_env(VecNormalize(make_vec_env(Succeeding, 3, seed=1)))
    callback, stop = EpisodeCallback(), ConvertCallback(lambda *_: False)
    for _ in range(15):  # a step each
        model.learn(3, callback=[callback, stop], reset_num_timesteps=False)
    assert callback.metrics.compute()["episodes"] == sum(map(len, monitored(model))) >= 3


def test_an_evaluation_on_the_training_environments_joins_no_episodes():
    envs, callback = make_vec_env("Pendulum-v1", seed=0), EpisodeCallback()
    with unchecked(), pytest.warns(UserWarning, match="environments of its own"):
        model = sb3.A2C("MlpPolicy", envs, n_steps=100, seed=0, device="cpu")
        model.learn(100, callback=callback)
        evaluate_policy(model, envs, n_eval_episodes=1)
        model.learn(400, callback=callback, reset_num_timesteps=False)
    result = callback.metrics.compute()
    assert (result["return"], result["length"]) == pytest.approx(monitored(model)[0][-1])
