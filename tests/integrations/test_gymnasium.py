import numpy as np
import pytest
import torch

gym = pytest.importorskip("gymnasium")

from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, NormalizeReward, RecordEpisodeStatistics

from rri_metrics.integrations.gymnasium import TrackEpisodes
from tests import oracles
from tests.integrations.envs import Fives, GivesUp, Lives, clipped, results
from tests.support import raises

EXTRAS = {"angle": "min", "speed": "mean", "success": "last"}
record = gym.wrappers.RecordEpisodeStatistics


class Reporting(gym.Wrapper):
    """Reports some values on some steps, and records the truth about its episodes."""

    def __init__(self, truth):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=18))
        self.truth = truth

    def reset(self, **kwargs):
        self.infos = []
        return super().reset(**kwargs)[0], {"angle": -99.0, "success": np.False_}

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {"angle": 5.0 + float(observation[2])} if action else {}
        if len(self.infos) >= 14:
            info["speed"] = float(observation[1])
        if terminated or truncated:
            info["success"] = np.bool_(not terminated)
        self.infos.append(info)
        if terminated or truncated:
            own = {name: [x[name] for x in self.infos if name in x] for name in EXTRAS}
            extras = [oracles.REDUCE[how](own[name]) for name, how in EXTRAS.items()]
            self.truth.append((0, 0, *[len(self.infos)] * 3, not terminated, *extras))
        return observation, reward, terminated, truncated, info


@pytest.mark.filterwarnings("ignore:An episode has ended")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("recorded", ["nowhere", "each", "vector"])
def test_any_mode_with_resets_and_gaps_in_info(mode, recorded):
    truth = []
    wrap = record if recorded == "each" else gym.Wrapper
    inner = SyncVectorEnv([lambda: wrap(Reporting(truth))] * 3, autoreset_mode=mode)
    inner.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # as a later one may overwrite it
    if recorded == "vector":
        inner.metadata = {"autoreset_mode": mode}
        inner = RecordEpisodeStatistics(inner)
    envs = TrackEpisodes(inner, extras=EXTRAS)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for step in range(200):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            envs.reset(options={"reset_mask": ended})
        if step in (50, 120):
            envs.reset(
                options={"reset_mask": np.array([True, False, False])} if step > 50 else None
            )
    assert any(row[-2] is None for row in truth)
    result = {key: value.item() for key, value in envs.metrics.compute().items()}
    assert result == pytest.approx(oracles.episode_means(truth, EXTRAS))


@pytest.mark.parametrize("vectorization", ["sync", "vector_entry_point"])
def test_it_equals_gymnasiums_statistics(vectorization):
    theirs = RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 4, vectorization), 10)
    envs = TrackEpisodes(theirs, window=10)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(150):
        envs.step(envs.action_space.sample())
    result = envs.metrics.compute()
    assert theirs.episode_count > result["episodes"] == 10
    assert result["return"] == pytest.approx(np.mean(theirs.return_queue))
    assert result["length"] == pytest.approx(np.mean(theirs.length_queue))


def test_what_it_cannot_know_or_find():
    inner = gym.make_vec("CartPole-v1", 2, "vector_entry_point")
    envs = TrackEpisodes(inner, extras={"succes": "any"}, episodes_per_env=1)
    envs.reset(seed=0)
    with pytest.warns(UserWarning, match="succes") as caught:
        while not envs.metrics.finished:
            envs.step(np.zeros(2, int))
    assert len(caught) == 1
    with raises(ValueError, "SyncVectorEnv"):
        TrackEpisodes(Fives())
    with raises(ValueError, "`rewards`"):
        TrackEpisodes(inner, rewards="raw")
    inner.metadata = {}
    with raises(ValueError, "`autoreset`"):
        TrackEpisodes(inner)


def played(envs, steps=None, **options):
    """Tracked for some steps, or until each environment has two episodes."""
    envs = TrackEpisodes(envs, **(options if steps else options | {"episodes_per_env": 2}))
    envs.reset(seed=0)
    for _ in range(steps or 50):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if envs.metrics.autoreset == "disabled" and (ended := terminated | truncated).any():
            envs.reset(options={"reset_mask": ended})
    envs.close()
    return envs


def two(make, mode=AutoresetMode.NEXT_STEP, vector=SyncVectorEnv):
    envs = vector([make] * 2, autoreset_mode=mode)
    envs.metadata = {"autoreset_mode": mode}
    return envs


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_a_report_per_environment_undoes_clipping_and_lives(mode, vector):
    def make():
        return clipped(Lives(record(Fives(6), stats_key="game")))

    envs = played(DictInfoToList(NormalizeReward(two(make, mode, vector))), extras={"cost": "sum"})
    assert results(envs, "return", "discounted_return", "length", "cost") == [30, 30, 6, 6]


def test_the_discounted_return_needs_the_true_rewards():
    changed = played(NormalizeReward(RecordEpisodeStatistics(two(Fives))), gamma=0.5)
    assert results(changed) == [20, 4, 4]
    assert np.isnan(results(changed, "discounted_return"))
    intact = played(RecordEpisodeStatistics(two(Fives)), gamma=0.5)
    assert results(intact, "discounted_return") == [5 + 2.5 + 1.25 + 0.625]


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_changed_rewards_without_a_true_report_are_refused(vector):
    def made_in_the_worker():
        class Halved(gym.RewardWrapper):
            def reward(self, reward):
                return reward / 2

        return record(Halved(Fives()))

    for envs, message, given in (
        (two(lambda: clipped(Fives()), vector=vector), "`TransformReward`.*nothing reports", 4),
        (two(made_in_the_worker, vector=vector), "`Halved`.*inside `RecordEpisodeStatistics`", 10),
    ):
        with raises(ValueError, message + ".*as_given"):
            TrackEpisodes(envs)
        assert results(played(envs, rewards="as_given")) == [given, 4, 4]


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_a_plain_wrapper_is_known_by_its_name_or_its_reward_method(vector):
    def wrapped(name, **members):
        return two(lambda: type(name, (gym.Wrapper,), members)(Fives()), vector=vector)

    known = [wrapped(name) for name in ("ScaledRewardEnv", "RewardShaping", "PositionBonus")]
    for envs in (*known, wrapped("Mine", reward=abs)):
        with raises(ValueError, "nothing reports"):
            TrackEpisodes(envs)
        envs.close()
    assert results(played(wrapped("RewardLogger"))) == [20, 4, 4]


def test_vector_wrappers_that_change_rewards_are_refused_too():
    for envs in (NormalizeReward(two(Fives)), RecordEpisodeStatistics(NormalizeReward(two(Fives)))):
        with raises(ValueError, "`NormalizeReward`"):
            TrackEpisodes(envs)


def test_the_clipping_inside_ales_vector_environment_is_refused():
    gym.register_envs(pytest.importorskip("ale_py"))
    with raises(ValueError, "reward_clipping=False"):
        TrackEpisodes(gym.make_vec("ALE/Pong-v5", 1))
    assert TrackEpisodes(gym.make_vec("ALE/Pong-v5", 1, reward_clipping=False)).num_envs == 1


def test_wrappers_that_end_episodes_outside_the_reporter():
    def limited():
        return gym.wrappers.TimeLimit(record(Fives()), 3)

    assert results(played(two(limited)), "return", "truncation_rate") == [15, 1]
    for make in (
        lambda: clipped(limited()),
        lambda: GivesUp(record(Fives()), period=2),
        lambda: GivesUp(record(Fives()), period=1),
    ):
        with raises(ValueError, "around that wrapper"):
            played(two(make), steps=400)


@pytest.mark.parametrize("wrap", [lambda envs: envs, RecordEpisodeStatistics])
def test_a_reset_right_after_an_end_without_shared_memory(wrap):
    envs = TrackEpisodes(wrap(AsyncVectorEnv([Fives, lambda: Fives(6)], shared_memory=False)))
    for steps in (4, 6):
        envs.reset()
        for _ in range(steps):
            envs.step(envs.action_space.sample())
    envs.close()
    assert results(envs) == pytest.approx([70 / 3, 14 / 3, 3])


@pytest.mark.parametrize("wrap", [lambda envs: envs, RecordEpisodeStatistics])
def test_a_partial_reset_that_cartpole_applies_to_all(wrap):
    envs = TrackEpisodes(wrap(gym.make_vec("CartPole-v1", 2, max_episode_steps=5)))
    for steps, options in ((2, None), (5, {"reset_mask": np.array([True, False])})):
        envs.reset(seed=0, options=options)
        for _ in range(steps):
            envs.step(np.zeros(2, int))
    assert results(envs) == [5, 5, 2]


class Batched(gym.Env):
    """Steps three environments in tensors that it reuses, and resets them within the step."""

    num_envs, observation_space, action_space = 3, Fives.observation_space, Fives.action_space

    def __init__(self, shape):
        self.time, self.lengths = torch.zeros(shape), torch.tensor([2, 3, 6]).view(shape)

    def reset(self, *, seed=None, options=None):
        return self.time.zero_(), {}

    def step(self, action):
        over = self.time.add_(1) == self.lengths
        info = {"time": self.time.clone()}
        return self.time.mul_(~over), torch.ones_like(self.time), over, over & False, info


@pytest.mark.parametrize("shape", [[3], [3, 1]])
def test_a_batched_env(shape):
    inner = gym.wrappers.OrderEnforcing(Batched(shape))
    with raises(ValueError, 'autoreset="same_step"'):
        TrackEpisodes(inner)
    for extras in (None, {"time": "max"}):
        envs = played(inner, steps=6, autoreset="same_step", extras=extras)
        assert results(envs) == [3, 3, 6]
    assert results(envs, "time") == [3]
    assert envs.unwrapped is inner.unwrapped
