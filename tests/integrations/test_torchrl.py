import pytest
import torch

torchrl = pytest.importorskip("torchrl")

import gymnasium as gym
from tensordict import TensorDict
from torchrl.collectors import Collector, MultiAsyncCollector, MultiSyncCollector
from torchrl.data.postprocs import MultiStep
from torchrl.envs import (
    ClipTransform,
    Compose,
    GymEnv,
    GymWrapper,
    RewardScaling,
    RewardSum,
    SerialEnv,
    StepCounter,
    TransformedEnv,
)

from rri_metrics.integrations.torchrl import TrackBatches
from tests.integrations.envs import Fives, results
from tests.support import raises


@pytest.mark.parametrize("envs", [None, 8])
def test_it_equals_torchrls_sums_also_with_as_many_environments_as_steps(envs):
    def make():
        return TransformedEnv(GymEnv("CartPole-v1"), Compose(StepCounter(16), RewardSum()))

    env = make() if envs is None else SerialEnv(envs, make)
    env.set_seed(0)
    torch.manual_seed(0)
    tracker, ends, frames = TrackBatches(), [], 8 * (envs or 1)
    for batch in Collector(env, frames_per_batch=frames, total_frames=9 * frames):
        tracker.update(batch)
        ends.append(batch["next"][batch["next", "done"][..., 0]].clone())
    undecided = batch["next", "done"] & ~batch["next", "terminated"]
    undecided[..., :-1, :] = False
    ends[-1] = batch["next"][(batch["next", "done"] & ~undecided)[..., 0]]
    theirs, result = torch.cat(ends), tracker.metrics.compute()
    assert result["episodes"] == len(theirs) > 3
    assert result["return"] == pytest.approx(theirs["episode_reward"].mean())
    assert result["length"] == pytest.approx(theirs["step_count"].float().mean())
    assert result["truncation_rate"] == pytest.approx((~theirs["terminated"]).float().mean())


def fives(*lengths, truncates=False):
    makers = [lambda x=x: GymWrapper(Fives(x, truncates)) for x in lengths]
    return makers[0]() if len(makers) == 1 else SerialEnv(len(makers), makers)


def tracked(batches, **options):
    tracker = TrackBatches(**options)
    for batch in batches:
        tracker.update(batch)
    return tracker


def collected(env, steps, batches=4, **options):
    frames = steps * env.batch_size.numel()
    return Collector(env, frames_per_batch=frames, total_frames=batches * frames, **options)


@pytest.mark.parametrize("truncates", [False, True])
def test_collectors_that_reset_or_mark_the_end_of_each_batch(truncates):
    def run(steps, **options):
        return results(tracked(collected(fives(4, 4, truncates=truncates), steps, **options)))

    assert run(6, reset_at_each_iter=True) == [20, 4, 8]
    # Nothing says yet whether a truncation on the very last step is an episode's.
    assert run(3, set_truncated=True) == run(3) == [20, 4, 4 if truncates else 6]


def test_a_termination_on_the_last_step_counts_beside_a_truncation():
    assert results(tracked(collected(fives(3, 4), 3, 1, set_truncated=True))) == [15, 3, 1]


def test_rollouts():
    env, going_on = fives(4, 1, 6), {"break_when_any_done": False}
    each = [env.rollout(9, **going_on, break_when_all_done=True) for _ in range(2)]
    assert results(tracked(each)) == pytest.approx([55 / 3, 11 / 3, 6])
    assert results(tracked([env.rollout(5, **going_on, break_when_all_done=True)]))[1:] == [2.5, 2]
    assert results(tracked([env.rollout(6, **going_on)] * 2)) == [10, 2, 16]
    assert results(tracked([fives(1, 1).rollout(3, **going_on)])) == [5, 1, 6]
    assert results(tracked([fives(4, 4).rollout(9)] * 2)) == [20, 4, 4]
    with raises(ValueError, "shortest.*break_when_all_done"):
        tracked([env.rollout(9)])


def test_batches_that_go_on_without_ids():
    whole = TransformedEnv(fives(4, 4), StepCounter()).rollout(12, break_when_any_done=False)
    assert results(tracked(whole.split(3, 1), continues=True)) == [20, 4, 6]
    assert results(tracked(whole.unbind(1), continues=True)) == [20, 4, 6]
    assert results(tracked([whole[:, 2:]])) == [20, 4, 4]  # without the one that we joined late
    with raises(ValueError, "continues=True"):
        tracked(whole.unbind(1))


def test_rewards_from_before_multistep_and_transforms():
    def run(*transforms, **options):
        env = TransformedEnv(fives(4), Compose(*transforms))
        batches = collected(env, 6, postproc=MultiStep(gamma=0.9, n_steps=3))
        return results(tracked(batches, gamma=0.5, **options), "return", "discounted_return")

    assert run() == run(RewardSum(), RewardScaling(0, 0.2)) == [20, 9.375]
    assert run(RewardSum(), RewardScaling(0, 0.2), rewards="as_given") == [4, 1.875]
    with raises(ValueError, "MultiStep"):
        run(extras={"observation": "max"})


@pytest.mark.parametrize(
    "changer", [lambda: RewardScaling(0, 0.2), lambda: ClipTransform(["reward"], high=1.0)]
)
def test_an_env_shows_its_reward_transforms(changer):
    def envs(*makers):
        def one():
            return TransformedEnv(fives(4), Compose(*(make() for make in makers)))

        return one(), SerialEnv(2, one)

    for env in (*envs(changer), *envs(changer, RewardSum)):
        with raises(ValueError, f"`{type(changer()).__name__}`.*`RewardSum` before"):
            TrackBatches(env=env)
        assert results(tracked([env.rollout(4)], env=env, rewards="as_given"))[0] == 4
    for env in (*envs(RewardSum, changer), *envs(lambda: ClipTransform(["observation"], low=0.0))):
        assert results(tracked([env.rollout(4)], env=env))[0] == 20
    with raises(ValueError, "TorchRL environment"):
        TrackBatches(env=envs)


def test_resets_that_gymenv_takes_for_steps_are_refused(monkeypatch):
    monkeypatch.setattr(GymEnv, "_async_env", lambda _, makers: gym.vector.SyncVectorEnv(makers))
    env = GymEnv("CartPole-v1", num_envs=2)
    env.set_seed(0)
    torch.manual_seed(0)
    with raises(ValueError, "one too long.*SerialEnv"):
        TrackBatches(env=env)
    for length in (1, 60):
        with raises(ValueError, "one too long.*SerialEnv"):
            tracked(collected(env, length, 60 // length))


def test_another_collector():
    tracker = tracked(collected(fives(4), 6, 1))
    (batch,) = collected(fives(4), 6, 1)
    with raises(ValueError, "continues=False"):
        tracker.update(batch)
    tracker.update(batch, continues=False)
    assert results(tracker) == [20, 4, 2]
    counting = [TransformedEnv(fives(4), StepCounter()) for _ in range(2)]
    assert results(tracked(x for env in counting for x in collected(env, 3, 3))) == [20, 4, 4]
    with raises(ValueError, "1 environments, got 2"):
        tracker.update(fives(4, 4).rollout(4))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (MultiSyncCollector, {}, None),
        (MultiSyncCollector, {"cat_results": -1}, "cat_results"),
        (MultiAsyncCollector, {}, "MultiSyncCollector"),
    ],
)
def test_several_workers(kind, options, message, monkeypatch):
    monkeypatch.setattr(
        "torchrl._utils._get_default_mp_start_method", lambda: "fork", raising=False
    )
    collector = kind([lambda: fives(4)] * 2, frames_per_batch=6, total_frames=48, **options)
    try:
        if message is None:
            assert results(tracked(collector)) == [20, 4, 12]
        else:
            with raises(ValueError, message):
                tracked(collector)
    finally:
        collector.shutdown()


def steps(*shape, **rewards):
    """Steps that each end an episode. `rewards` gives the number of agents of each group."""
    batch = TensorDict({"next": {"done": torch.ones(*shape, 1, dtype=torch.bool)}}, shape)
    values = torch.arange(float(batch.numel())).view(*shape, 1)
    for group, agents in rewards.items():
        batch["next", group, "reward"] = (values * torch.arange(1, agents + 1))[..., None]
    return batch if rewards else batch.set(("next", "reward"), values)


def test_time_is_found_by_its_name():
    def first_episodes(batch):
        return results(tracked([batch], episodes_per_env=1), "return", "episodes")

    assert first_episodes(steps(2, 2).refine_names("time", None)) == [0.5, 2]
    assert first_episodes(steps(2, 2).refine_names(None, "time")) == [1, 2]
    assert first_episodes(steps(2, 3, 4).refine_names(..., "time")) == [10, 6]
    assert first_episodes(steps(3)) == [1, 3]
    with raises(ValueError, '"time"'):
        tracked([steps(2, 2)])
    with raises(ValueError, "split_trajs"):
        tracked(collected(fives(4), 6, split_trajs=True))


def test_teams_and_extras():
    teams = steps(2, 3, red=2, blue=1).refine_names(..., "time")
    teams["next", "info", "goal"] = torch.ones(2, 3, 1)
    red = tracked([teams], group="red", extras={"goal": "sum"})
    assert results(red, "return/0", "return/1", "goal") == [2.5, 5, 1]
    assert results(tracked([teams], group="blue", agent_ids=["keeper"]), "return/keeper") == [2.5]
    assert results(tracked([teams.exclude(("next", "blue"))]), "return/1") == [5]
    for options, message in (
        ({}, "`group`.*'red', 'blue'"),
        ({"group": "red", "extras": {"gaol": "sum"}}, "'gaol'"),
        ({"group": "red", "agent_ids": ["keeper"], "num_envs": 2}, "`agent_ids`"),
    ):
        with raises(ValueError, message):
            tracked([teams], **options)
