"""Episode metrics as a callback of Stable-Baselines3."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import torch.distributed as dist
from stable_baselines3.common.callbacks import BaseCallback
from torch import Tensor

from rri_metrics._options import choice
from rri_metrics.integrations._infos import UnseenExtras, info_values
from rri_metrics.integrations._reports import REWARDS, ReportedEpisodes
from rri_metrics.integrations._sb3_envs import (
    ResetWatch,
    clocks,
    evaluations,
    innermost_normalizer,
    report_key,
    reporting_of_envs,
    resets_unseen,
)
from rri_metrics.integrations._wrappers import Reporting
from rri_metrics.metrics._episodes import EpisodeMetrics

__all__ = ["EpisodeCallback"]

_SHARED = (
    "Expected the training environments to serve training alone, but an evaluation resets them, "
    "and no `Monitor` that sees it reports their episodes to us. Give `EvalCallback` and "
    "`evaluate_policy` environments of their own."
)


@runtime_checkable
class _Writable(Protocol):
    def write(self, values: Mapping[str, Tensor], step: int, /) -> None: ...


class EpisodeCallback(BaseCallback):
    """Writes the means of the newest episodes after each rollout in which one ended.

    Where `Monitor` or `VecMonitor` reports episodes, their returns and lengths count, whatever
    clips rewards or ends lives outside it. If the rewards that we see differ from the report and
    `gamma` is not 1, `discounted_return` is NaN. We always see them from before `VecNormalize`.

    The step is the number of timesteps, and a mean that has no episode yet is not written. A
    `learn` from step 0 starts the metrics afresh. A new callback on a model that learns on leaves
    out the episodes whose start it missed.

    Args:
        *sinks: Anything with `write(values, step)`, such as an `RLRun`. You close them.
        rewards: `"original"` for the above. `"as_given"` counts the rewards and ends of the steps,
            whatever wrappers have made of them, and heeds no report.
        **options: Those of `EpisodeMetrics` but for `num_envs` and `autoreset`. `window` is 100 by
            default, and `extras` come from each step's `infos`.

    Attributes:
        metrics (EpisodeMetrics): There once training has started.

    Raises:
        ValueError: During `learn`, if a wrapper that changes rewards lies inside the reporter or
            there is no reporter, or if an evaluation resets training environments without one.
    """

    metrics: EpisodeMetrics

    def __init__(
        self,
        *sinks: _Writable,
        rewards: Literal["original", "as_given"] = "original",
        **options: Any,
    ) -> None:
        super().__init__()
        if strangers := [sink for sink in sinks if not hasattr(sink, "write")]:
            raise ValueError(f"Expected sinks with a `write` method, got {strangers[0]!r}.")
        self._sinks, self._options = sinks, {"window": 100, **options}
        self._as_given = choice("rewards", rewards, REWARDS) == "as_given"
        self._left_at: object = None  # the model's observation when the last `learn` ended
        self._left_clocks = np.zeros(0, int)

    def _on_training_start(self) -> None:
        envs, afresh = self.training_env, self.num_timesteps == 0
        reporting = [Reporting()] * envs.num_envs if self._as_given else reporting_of_envs(envs)
        self._monitored = all(x.reporter for x in reporting)
        for evaluation in evaluations(self.locals.get("callback")):
            if resets_unseen(evaluation.eval_env, envs, self._monitored):
                raise ValueError(_SHARED)
        self._normalizer = innermost_normalizer(envs)
        self._unwritten = False  # whether an episode has ended since the last write

        if afresh or not hasattr(self, "metrics") or self.metrics.num_envs != envs.num_envs:
            self.metrics = EpisodeMetrics(envs.num_envs, autoreset="same_step", **self._options)
            self._unseen, self._left_at = UnseenExtras(self.metrics.extras or ()), None
        if self.model._last_obs is not self._left_at:  # the environments were reset or stepped
            path = None if self._as_given else [report_key(envs, reporting)]
            self._episodes = ReportedEpisodes(self.metrics, reporting, path)
            self._episodes.restart(np.ones(envs.num_envs, bool), joined=not afresh)
            self._watch = ResetWatch(envs)
        elif (moved := clocks(envs) != self._left_clocks).any():
            # Something has played them since, perhaps from inside `Monitor`, whose report is then
            # of two episodes.
            self._require_monitor()
            self.metrics.restart(moved, mid_episode=True)

    def _on_step(self) -> bool:
        if was_reset := self._watch.was_reset():
            self._require_monitor()
            self._episodes.restart(np.ones(self.metrics.num_envs, bool), disturbed=True)
        infos, ended = self.locals["infos"], np.asarray(self.locals["dones"], bool)
        normalizer = self._normalizer
        rewards = self.locals["rewards"] if normalizer is None else normalizer.get_original_reward()
        cut = ended & np.array([bool(info.get("TimeLimit.truncated")) for info in infos])
        extras = {x: info_values(infos, [x], len(infos)) for x in self.metrics.extras or ()}
        self._unwritten |= self._episodes.step(rewards, ended & ~cut, cut, infos, extras)
        if was_reset:  # perhaps after this step, by a callback that runs before us
            self._episodes.restart(np.ones_like(ended), disturbed=True)
        self._unseen.check(extras, ended)
        return True

    def _require_monitor(self) -> None:
        if not self._monitored:
            raise ValueError(_SHARED)

    def _on_rollout_end(self) -> None:
        if not self._sinks:
            return
        # Among ranks `compute` is a collective, and another may have ended an episode.
        if self.metrics.sync_on_compute and dist.is_available() and dist.is_initialized():
            ranks = [False] * dist.get_world_size(self.metrics.process_group)
            dist.all_gather_object(ranks, self._unwritten, self.metrics.process_group)
            self._unwritten = any(ranks)
        if self._unwritten:
            means = _existing_means(self.metrics)
            for sink in self._sinks:
                sink.write(means, self.num_timesteps)
        self._unwritten = False

    def _on_training_end(self) -> None:
        self._on_rollout_end()  # of a rollout that another callback stopped
        self._left_at, self._left_clocks = self.model._last_obs, clocks(self.training_env)


def _existing_means(metrics: EpisodeMetrics) -> dict[str, Tensor]:
    """Without the means of nothing. One that a value made NaN stays, so that it shows."""
    means = metrics.compute()
    if any(mean.isnan() for mean in means.values()):
        for key, statistics in metrics.describe().items():
            if statistics["count"] + statistics["nonfinite"] == 0:
                del means[key]
    return means
