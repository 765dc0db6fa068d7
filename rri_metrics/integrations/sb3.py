"""Episode metrics as a callback of Stable-Baselines3."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from rri_metrics.integrations._unseen import UnseenExtras
from rri_metrics.metrics._episodes import EpisodeMetrics

__all__ = ["EpisodeCallback"]


class EpisodeCallback(BaseCallback):
    """Writes the means of the newest episodes after each rollout, at the number of timesteps.

    Rewards are those from before `VecNormalize`. A mean that has no episode yet is not written.

    Args:
        *sinks: Anything with `write(values, step)`, such as an `RLRun`. You close them.
        **options: Those of `EpisodeMetrics` but for `num_envs` and `autoreset`. `window` is 100 by
            default, and `extras` come from each step's `infos`.

    Attributes:
        metrics (EpisodeMetrics): There once training has started.
    """

    metrics: EpisodeMetrics

    def __init__(self, *sinks: Any, **options: Any) -> None:
        super().__init__()
        if strangers := [sink for sink in sinks if not hasattr(sink, "write")]:
            raise ValueError(f"Expected sinks with a `write` method, got {strangers[0]!r}.")
        self._sinks, self._options = sinks, {"window": 100, **options}
        self._left_at: Any = None  # the model's observation when the last `learn` ended

    def _on_training_start(self) -> None:
        envs, afresh = self.training_env.num_envs, self.num_timesteps == 0
        self._written = self.num_timesteps
        if afresh or not hasattr(self, "metrics") or self.metrics.num_envs != envs:
            self.metrics = EpisodeMetrics(envs, autoreset="same_step", **self._options)
            self._unseen = UnseenExtras(self.metrics.extras or ())
        if self.model._last_obs is not self._left_at:  # the environments were reset or stepped
            self.metrics.restart()
            self._maybe_joined_late = np.full(envs, not afresh)
            self._steps = np.zeros(envs, int)  # that we saw of each running episode

    def _on_step(self) -> bool:
        infos, ended = self.locals["infos"], np.asarray(self.locals["dones"], bool)
        normalized = self.model.get_vec_normalize_env()
        rewards = self.locals["rewards"] if normalized is None else normalized.get_original_reward()
        cut = np.array([bool(info.get("TimeLimit.truncated")) for info in infos])
        extras = {name: _column(infos, name) for name in self.metrics.extras or ()}
        self._unseen.check(extras, ended)
        partial = self._seen_in_part(infos, ended)
        whole = ended & ~partial
        self.metrics.update(rewards, whole & ~cut, whole & cut, extras=extras)
        if partial.any():
            self.metrics.restart(partial)
        return True

    def _seen_in_part(self, infos: Any, ended: np.ndarray) -> np.ndarray:
        """Only `Monitor` knows whether we saw an episode start, and no reset by others since."""
        partial = np.zeros_like(ended)
        self._steps += 1
        for env in ended.nonzero()[0]:
            length = infos[env].get("episode", {}).get("l")
            if self._maybe_joined_late[env]:
                partial[env] = length != self._steps[env]
            elif length is not None and length < self._steps[env]:  # longer may be skipped frames
                partial[env] = True
                warnings.warn(
                    "The training environments were reset within an episode, so the means may be "
                    "off. Give an evaluation environments of its own.",
                    stacklevel=2,
                )
        self._maybe_joined_late[ended], self._steps[ended] = False, 0
        return partial

    def _on_rollout_end(self) -> None:
        if self._sinks and self.num_timesteps > self._written:
            means = {key: x for key, x in self.metrics.compute().items() if not x.isnan()}
            for sink in self._sinks:
                sink.write(means, self.num_timesteps)
            self._written = self.num_timesteps

    def _on_training_end(self) -> None:
        self._on_rollout_end()  # of a rollout that another callback stopped
        self._left_at = self.model._last_obs


def _column(infos: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = [info.get(name) for info in infos]
    present = np.array([value is not None for value in values])
    return np.array([0.0 if value is None else value for value in values], float), present
