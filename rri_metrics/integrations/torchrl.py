"""Episode metrics from the batches of TorchRL's collectors and rollouts."""

import re
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torchrl.envs import EnvBase  # type: ignore[import-untyped]

from rri_metrics._options import choice
from rri_metrics.integrations._batches import BatchSteps, read_batch
from rri_metrics.metrics._episodes import EpisodeMetrics

__all__ = ["TrackBatches"]

_CHANGER = re.compile(
    r"RewardScaling|RewardClipping|BinarizeReward"
    r"|(SignTransform|ClipTransform|VecNorm\w*)(?=\([^\]]*'reward')"
)
_RESET_STEPS = (
    "Expected only real steps, but a `GymEnv` with `num_envs` takes Gymnasium's resets for steps, "
    "which makes episodes one too long. Use `SerialEnv` or `ParallelEnv` of single `GymEnv`s."
)


class TrackBatches:
    """Feeds TorchRL's batches to an `EpisodeMetrics`, and finds the resets in and between them.

    A collector's `traj_ids` say which episodes go on from the batch before. A truncation on its
    last step may be only `set_truncated`, so it counts once the next batch shows a new id. The
    steps that `break_when_all_done` repeats are left out, and so is an episode whose `step_count`
    or `is_init` shows that we missed its start.

    Args:
        env: The environment, to be checked once. A batch has no trace of reward transforms, and
            none of a `GymEnv` with `num_envs` whose observations are transformed.
        group: The group of agents whose rewards count, if there are several. Its return keys end
            in the `agent_ids`, which are `"0"`, `"1"` and so on by default.
        continues: Whether a batch without `traj_ids` goes on from the one before, as single steps
            and rollouts with `auto_reset=False` do. By default it starts new episodes.
        rewards: `"original"` takes what `RewardSum` added to `episode_reward`, if the batch has it,
            and so undoes the transforms after it. `"as_given"` takes `reward`. Both are from
            before `MultiStep`.
        **options: Those of `EpisodeMetrics` but for `autoreset`. `extras` come from `"next"`, or
            from its `"info"`.

    Attributes:
        metrics (EpisodeMetrics): There after the first `update`, or at once with `num_envs`.

    Raises:
        ValueError: If `env` changes rewards before a `RewardSum` or without one, or is a `GymEnv`
            with `num_envs`, which takes Gymnasium's resets for steps.
    """

    metrics: EpisodeMetrics

    def __init__(
        self,
        *,
        env: EnvBase | None = None,
        group: str | tuple[str, ...] | None = None,
        continues: bool = False,
        rewards: Literal["original", "as_given"] = "original",
        **options: Any,
    ) -> None:
        self._group, self._continues, self._options = group, continues, options
        self._as_given = choice("rewards", rewards, ("original", "as_given")) == "as_given"
        self._last_ids: NDArray[np.int64] | None = None  # of the last step so far
        self._undecided: NDArray[np.bool_] | None = None  # where that step was truncated
        self._env_is_checked = env is not None
        self._blank_ends: NDArray[np.bool_] | bool = False  # on that step
        if env is not None:
            _check_env(env, as_given=self._as_given)
        if "num_envs" in options:
            self.metrics = EpisodeMetrics(autoreset="same_step", **options)

    def update(self, batch: TensorDictBase, *, continues: bool | None = None) -> None:
        """Count a collector's batch, a rollout, or the result of one `env.step`.

        Time is the dimension named `"time"`, and the others are the environments.

        Args:
            batch: It is not changed.
            continues: For this batch, in place of the option. False also overrules `traj_ids`, for
                the first batch of another collector.

        Raises:
            ValueError: If a row changes between environments, as with `MultiAsyncCollector`,
                `cat_results=-1` and `split_trajs`, a rollout stopped at its first end, or the
                steps are those of a `GymEnv` with `num_envs`.
        """
        extras = self._options.get("extras") or ()
        steps = read_batch(batch, self._group, extras, as_given=self._as_given)
        metrics = self._metrics_for(steps)
        if steps.ids is None:
            continues = self._continues if continues is None else continues
        fresh = self._starts(steps, continues)
        if not self._env_is_checked:
            _refuse_reset_steps(steps, self._blank_ends)
        done, repeated = steps.done & ~steps.repeated, steps.repeated[-1]
        undecided = np.zeros_like(fresh)
        if steps.ids is not None:
            done[:-1] &= steps.ids[1:] != steps.ids[:-1]
            undecided = done[-1] & ~steps.terminated[-1]
            done[-1] &= ~undecided
        elif not continues:
            _refuse_early_stop(steps)

        if self._undecided is not None:  # or this is the first batch
            metrics.end_episodes(np.zeros_like(fresh), self._undecided & fresh)
            metrics.restart(fresh)
        if steps.at_start is not None and (missed := fresh & ~steps.at_start).any():
            metrics.restart(missed, mid_episode=True)
        flags = (torch.from_numpy(done & x) for x in (steps.terminated, ~steps.terminated))
        metrics.update(steps.rewards, *flags, extras=steps.extras or None)
        if repeated.any():
            metrics.restart(repeated)
        self.metrics, self._undecided = metrics, undecided
        self._blank_ends = steps.blank_ends[-1] & bool(continues or steps.ids is not None)
        self._last_ids = None if steps.ids is None else steps.ids[-1].copy()

    def _metrics_for(self, steps: BatchSteps) -> EpisodeMetrics:
        envs, *agents = steps.rewards.shape[1:]
        if not hasattr(self, "metrics"):
            options = dict(self._options)
            if agents:
                options.setdefault("agent_ids", [str(index) for index in range(agents[0])])
            metrics = EpisodeMetrics(envs, autoreset="same_step", **options)
        else:
            metrics = self.metrics
        if envs != metrics.num_envs:
            raise ValueError(
                f"Expected batches of {metrics.num_envs} environments, got {envs}; make "
                "another `TrackBatches` for those."
            )
        if agents != ([len(metrics.agent_ids)] if metrics.agent_ids else []):
            raise ValueError(
                f"Expected rewards for the `agent_ids` {metrics.agent_ids}, got rewards of "
                f"shape {list(steps.rewards.shape)}."
            )
        return metrics

    def _starts(self, steps: BatchSteps, continues: bool | None) -> NDArray[np.bool_]:
        """Where the batch's first step does not follow the last one that we saw."""
        everywhere = np.ones(steps.done.shape[1], bool)
        just_reset = ~everywhere if steps.at_start is None else steps.at_start
        if steps.ids is None:
            return just_reset if continues and self._undecided is not None else everywhere
        if ((steps.ids[1:] != steps.ids[:-1]) & ~steps.done[:-1]).any():
            raise ValueError(
                "Expected each row to follow one environment, but its `traj_ids` change within an "
                'episode. Give the collector `cat_results="stack"`, and count whole batches.'
            )
        if self._last_ids is None or continues is False:
            return everywhere
        # Ids only grow, so an older one is another worker's, or another collector's.
        if ((steps.ids[0] < self._last_ids) & ~just_reset).any():
            raise ValueError(
                "Expected each row to follow one environment, but its `traj_ids` go back. Use a "
                "collector that stacks its workers, such as `MultiSyncCollector`. For the first "
                "batch of another collector, call `update(batch, continues=False)`."
            )
        starts: NDArray[np.bool_] = (steps.ids[0] != self._last_ids) | just_reset
        return starts


def _check_env(env: EnvBase, *, as_given: bool) -> None:
    if not isinstance(env, EnvBase):
        raise ValueError(f"Expected `env` to be a TorchRL environment, got {env!r:.80}.")
    printed = repr(env)  # with its transforms from the inside out, also those in its workers
    if "GymEnv(" in printed and "VecGymEnvTransform(" in printed:
        raise ValueError(_RESET_STEPS)
    changer = _CHANGER.search(printed)
    if changer and not as_given and not 0 <= printed.rfind("RewardSum(") < changer.start():
        raise ValueError(
            f"Expected the true returns, but `{changer[0]}` changes them. Put `RewardSum` before "
            'it and none after it, or pass `rewards="as_given"` to count what it gives.'
        )


def _refuse_reset_steps(steps: BatchSteps, blank_before: NDArray[np.bool_] | bool) -> None:
    """Such a step pays nothing, and follows an end whose observation TorchRL has blanked."""
    follows = np.roll(steps.blank_ends, 1, 0)
    follows[0] = blank_before
    follows &= ~steps.done
    if follows.any() and not steps.rewards[torch.from_numpy(follows)].any():
        raise ValueError(f"{_RESET_STEPS} If yours is another one, pass it as `env`.")


def _refuse_early_stop(steps: BatchSteps) -> None:
    """For a batch that stands alone, and so loses the episodes that it does not end."""
    if steps.done.any(0).all():
        return
    if len(steps.done) == 1 and not steps.done.any():
        raise ValueError("Expected `continues=True` for single steps, or each would start anew.")
    if steps.done[-1].any() and not steps.done[:-1].any():
        raise ValueError(
            "Expected a rollout that goes on after its first end, or only the shortest episode "
            "would count. Pass `break_when_any_done=False, break_when_all_done=True` to `rollout`, "
            "or `continues=True` if the next batch goes on from this one."
        )
