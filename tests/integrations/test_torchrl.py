import pytest
import torch

torchrl = pytest.importorskip("torchrl")

from tensordict import TensorDict
from torchrl.envs import Compose, GymEnv, RewardSum, SerialEnv, StepCounter, TransformedEnv

from rri_metrics import EpisodeMetrics
from rri_metrics.integrations.torchrl import episode_steps
from tests.support import raises


@pytest.mark.parametrize("envs", [None, 8])
def test_it_equals_torchrls_sums_also_with_as_many_environments_as_steps(envs):
    from torchrl.collectors import Collector

    def make():
        return TransformedEnv(GymEnv("CartPole-v1"), Compose(StepCounter(16), RewardSum()))

    env = make() if envs is None else SerialEnv(envs, make)
    env.set_seed(0)
    torch.manual_seed(0)
    metric, ends, frames = EpisodeMetrics(envs or 1, autoreset="same_step"), [], 8 * (envs or 1)
    for batch in Collector(env, frames_per_batch=frames, total_frames=9 * frames):
        metric.update(*episode_steps(batch))
        ends.append(batch["next"][batch["next", "done"][..., 0]].clone())
    theirs, result = torch.cat(ends), metric.compute()
    assert result["episodes"] == len(theirs) > 3
    assert result["return"] == pytest.approx(theirs["episode_reward"].mean())
    assert result["length"] == pytest.approx(theirs["step_count"].float().mean())
    assert result["truncation_rate"] == pytest.approx((~theirs["terminated"]).float().mean())


def steps(*shape, reward="reward", agents=()):
    rewards = torch.arange(float(torch.Size([*shape, *agents]).numel())).view(*shape, *agents, 1)
    batch = TensorDict({"next": {"done": torch.zeros(*shape, 1, dtype=torch.bool)}}, shape)
    return batch.set(("next", reward), rewards)


def test_time_is_found_by_its_name():
    assert episode_steps(steps(2, 2).refine_names("time", None))[0].tolist() == [[0, 1], [2, 3]]
    assert episode_steps(steps(2, 2).refine_names(None, "time"))[0].tolist() == [[0, 2], [1, 3]]
    assert episode_steps(steps(2, 3, 4).refine_names(..., "time"))[1].shape == (4, 6)
    assert episode_steps(steps(3))[0].shape == (1, 3)
    team = steps(2, 3, reward=("team", "reward"), agents=[4]).refine_names(..., "time")
    assert episode_steps(team)[0].shape == (3, 2, 4)
    with raises(ValueError, '"time"'):
        episode_steps(steps(2, 2))
    with raises(ValueError, "split_trajs"):
        episode_steps(team.set(("collector", "mask"), torch.ones(2, 3, dtype=torch.bool)))
