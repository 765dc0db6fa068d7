import numpy as np
import pytest

gym = pytest.importorskip("gymnasium")

from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from rri_metrics.integrations.gymnasium import TrackEpisodes
from tests import oracles
from tests.support import raises

EXTRAS = {"angle": "min", "speed": "mean", "success": "last"}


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
def test_any_mode_with_resets_and_gaps_in_info(mode):
    truth = []
    inner = SyncVectorEnv([lambda: Reporting(truth)] * 3, autoreset_mode=mode)
    inner.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # as a later one may overwrite it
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
    with raises(ValueError, "DictInfoToList"):
        TrackEpisodes(DictInfoToList(inner), extras={"x": "sum"}).step(np.zeros(2, int))
    inner.metadata = {}
    with raises(ValueError, "`autoreset`"):
        TrackEpisodes(inner)
