import numpy as np
import pytest

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium as gym
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv, MaxAndSkipEnv
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

from rri_metrics.integrations.sb3 import EpisodeCallback
from rri_metrics.logs import RLRun
from tests.integrations.envs import Fives, Lives, clipped, results
from tests.support import raises, run_ranks, unchecked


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


class Written(dict):
    def write(self, values, step):
        self[step] = {key: value.item() for key, value in values.items()}


def a2c(envs):
    return sb3.A2C("MlpPolicy", envs, n_steps=6, seed=0, policy_kwargs={"net_arch": []})


def learned(envs, *sinks, steps=24, **options):
    with unchecked():
        a2c(envs).learn(steps, callback=(callback := EpisodeCallback(*sinks, **options)))
    return callback


def forked(makers):
    return SubprocVecEnv(makers, "fork")


@pytest.mark.parametrize("vector", [DummyVecEnv, forked])
def test_ataris_clipping_lives_and_skipped_frames(vector):
    def make():
        return ClipRewardEnv(EpisodicLifeEnv(MaxAndSkipEnv(Monitor(Fives(10)), skip=2)))

    callback = learned(envs := vector([make]), written := Written(), gamma=0.9)
    envs.close()
    assert results(callback) == [50, 10, len(callback.model.ep_info_buffer)]
    assert np.isnan(written[24]["discounted_return"])


def test_gymnasiums_reporter_under_a_key_of_its_own():
    record = gym.wrappers.RecordEpisodeStatistics
    envs = DummyVecEnv([lambda: clipped(record(Fives(), stats_key="game"))])
    assert results(learned(envs)) == [20, 4, 6]


def test_extras_cover_all_lives():
    envs = DummyVecEnv([lambda: clipped(Lives(Monitor(Fives(6))))])
    callback = learned(envs, extras={"cost": "sum"})
    assert results(callback, "return", "discounted_return", "cost", "episodes") == [30, 30, 6, 4]


@pytest.mark.parametrize("wrap", [lambda envs: envs, VecMonitor])
def test_any_number_of_vecnormalize_is_undone(wrap):
    callback = learned(VecNormalize(VecNormalize(wrap(DummyVecEnv([Fives])))), gamma=0.5)
    assert results(callback, "return", "discounted_return") == [20, 9.375]


def test_changed_rewards_without_a_true_report_are_refused():
    for envs, message, given in (
        (clipped(Fives()), "`TransformReward`.*inside `Monitor`", 4),
        (forked([lambda: Monitor(ClipRewardEnv(Fives()))]), "`ClipRewardEnv`.*`Monitor`", 4),
        (DummyVecEnv([lambda: clipped(Fives())]), "nothing reports", 4),
        (VecMonitor(VecNormalize(DummyVecEnv([Fives]))), "`VecNormalize`.*`VecMonitor`", 20),
    ):
        with raises(ValueError, message + ".*as_given"):
            learned(envs)
        assert results(learned(envs, rewards="as_given")) == [given, 4, 6]
        envs.close()


def test_it_writes_only_when_an_episode_has_ended():
    model = sb3.SAC("MlpPolicy", Fives(), buffer_size=20, policy_kwargs={"net_arch": []})
    with unchecked(), pytest.warns(UserWarning, match="succes"):
        model.learn(10, callback=EpisodeCallback(written := Written(), extras={"succes": "max"}))
    means = {"return": 20, "discounted_return": 20, "length": 4, "truncation_rate": 0}
    assert written == {4: means | {"episodes": 1}, 8: means | {"episodes": 2}}


def with_episodes_of_its_own(rank, world):
    learned(Fives(10 + 10 * rank), written := Written())
    return {step: values["length"] for step, values in written.items()}


def test_ranks_write_together():
    assert run_ranks(2, with_episodes_of_its_own) == [pytest.approx({12: 10, 24: 40 / 3})] * 2


def limited():
    return gym.wrappers.TimeLimit(Fives(), 99)


def evaluated_on(model, envs, how, **options):
    callback = EpisodeCallback(**options)
    with unchecked():
        if how == "between":
            model.learn(6, callback=callback)
            evaluate_policy(model, envs, n_eval_episodes=1, warn=False)
            model.learn(18, callback=callback, reset_num_timesteps=False)
        else:
            both = [EvalCallback(envs, n_eval_episodes=1, eval_freq=10, warn=False), callback]
            model.learn(24, callback=both if how == "first" else both[::-1])
    return callback


@pytest.mark.parametrize("how", ["between", "first", "last"])
def test_an_evaluation_on_the_training_environments(how):
    for envs in (make_vec_env(Fives), Monitor(Fives())):
        callback = evaluated_on(a2c(envs), envs, how, gamma=0.5, extras={"cost": "sum"})
        assert results(callback, "return", "discounted_return", "cost") == [20, 9.375, 4]
    model = a2c(envs := make_vec_env(Fives))
    assert results(evaluated_on(model, envs, how)) == [20, 4, len(model.ep_info_buffer)]
    with raises(ValueError, "environments of their own"):
        evaluated_on(a2c(envs := DummyVecEnv([Fives])), envs, how)


def test_an_evaluation_from_inside_the_monitor_that_sb3_adds():
    assert results(evaluated_on(a2c(env := limited()), env, "between"))[:2] == [20, 4]
    with raises(ValueError, "environments of their own"):
        evaluated_on(a2c(env := limited()), env, "first")


@pytest.mark.parametrize("how", ["first", "last"])
def test_an_evaluation_that_stops_within_other_environments_episodes(how):
    envs = DummyVecEnv([lambda: Monitor(Fives(5)), lambda: Monitor(Fives(3))])
    callback = evaluated_on(a2c(envs), envs, how, gamma=0.5, extras={"cost": "sum"})
    cost, length, discounted = results(callback, "cost", "length", "discounted_return")
    assert cost == length
    assert 8.75 < discounted < 9.6875
