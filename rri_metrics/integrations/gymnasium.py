"""Episode metrics as a wrapper around a Gymnasium vector environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from rri_metrics._host import on_host
from rri_metrics.integrations._unseen import UnseenExtras
from rri_metrics.metrics._episodes import EpisodeMetrics

__all__ = ["TrackEpisodes"]


class TrackEpisodes(VectorWrapper):
    """Feeds every step to an `EpisodeMetrics`, and follows full and partial resets.

    Put it inside the wrappers that change rewards, such as `NormalizeReward`.

    Args:
        envs: A vector environment.
        **options: Those of `EpisodeMetrics`. `num_envs` and `autoreset` come from `envs`, and
            `extras` from each step's `info`.

    Attributes:
        metrics (EpisodeMetrics): Call its `compute()`.
    """

    def __init__(self, envs: VectorEnv, **options: Any) -> None:
        super().__init__(envs)
        if "autoreset" not in options:
            options["autoreset"] = _autoreset_mode(envs)
        self.metrics = EpisodeMetrics(envs.num_envs, **options)
        self._extras = list(self.metrics.extras or ())
        self._unseen = UnseenExtras(self._extras)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Reset the environments, and drop their running episodes."""
        mask = (options or {}).get("reset_mask")  # Gymnasium removes it from `options`
        result = self.env.reset(seed=seed, options=options)
        self.metrics.restart(mask)
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Step the environments, and count the step."""
        _, rewards, terminated, truncated, info = result = self.env.step(actions)
        if self._extras:
            ended = np.logical_or(on_host(terminated), on_host(truncated))
            extras = {name: _of_this_step(info, name, ended) for name in self._extras}
            self._unseen.check(extras, ended)
            self.metrics.update(rewards, terminated, truncated, extras=extras)
        else:
            self.metrics.update(rewards, terminated, truncated)
        return result


def _autoreset_mode(envs: VectorEnv) -> Any:
    # Before Gymnasium 1.4, all environments of one class share, and overwrite, one `metadata`.
    mode = getattr(envs, "autoreset_mode", None) or getattr(envs.unwrapped, "autoreset_mode", None)
    if mode is None and "autoreset_mode" not in envs.metadata:
        raise ValueError(f"Expected `autoreset`, because {envs} does not say what follows an end.")
    return mode or envs.metadata["autoreset_mode"]


def _of_this_step(info: Any, name: str, ended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(info, Mapping):
        raise ValueError("Expected `info` to be a dict; put `DictInfoToList` around this wrapper.")
    values, present = _column(info, name, len(ended))
    if "final_info" not in info:
        return values, present
    # Where an environment was reset within the step, `info` is that of the reset.
    last, last_present = _column(info["final_info"], name, len(ended))
    return np.where(ended, last, values), np.where(ended, last_present, present)


def _column(info: Mapping[str, Any], name: str, envs: int) -> tuple[np.ndarray, np.ndarray]:
    if name not in info:
        return np.zeros(envs), np.zeros(envs, bool)
    values = np.asarray(on_host(info[name]))
    if values.shape != (envs,):
        raise ValueError(f"Expected one `{name}` per environment in `info`, got {values.shape}.")
    present = np.asarray(on_host(info.get(f"_{name}", np.ones(envs))), bool)
    if values.dtype == object:  # as Gymnasium keeps NumPy's booleans, beside None
        present = present & np.not_equal(values, None)  # type: ignore[call-overload]
        values = np.where(present, values, 0).astype(float)
    return values, present
