"""Episode metrics as a wrapper around a Gymnasium vector environment."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from rri_metrics._host import on_host
from rri_metrics._options import choice
from rri_metrics.integrations._infos import Flags, Info, InfoValues, UnseenExtras, info_values
from rri_metrics.integrations._reports import REWARDS, ReportedEpisodes
from rri_metrics.integrations._wrappers import (
    Layer,
    Reporting,
    layer_of,
    layers_in_workers,
    layers_of,
    reporting_of,
)
from rri_metrics.metrics._episodes import EpisodeMetrics

__all__ = ["TrackEpisodes"]

_VERSION = tuple(int(part) for part in gym.__version__.split(".")[:2])
_RECORDED = ("episode_returns", "episode_lengths", "prev_dones")  # by `RecordEpisodeStatistics`


class TrackEpisodes(VectorWrapper):
    """Feeds every step to an `EpisodeMetrics`, and follows full and partial resets.

    Where `RecordEpisodeStatistics` reports episodes, around the vector or around each environment,
    their returns and lengths count, whatever changes rewards or ends lives outside it. If the
    rewards that we see differ from the report and `gamma` is not 1, `discounted_return` is NaN.

    Args:
        envs: A vector environment, or a `gymnasium.Env` with `num_envs` that steps a batch, as
            Isaac Lab's does. Rewards and flags may be `[N]` or `[N, 1]`, and tensors.
        rewards: `"original"` for the above. `"as_given"` counts the rewards and ends of the steps,
            whatever wrappers have made of them, and heeds no report.
        **options: Those of `EpisodeMetrics`. `num_envs` comes from `envs`, as does `autoreset` if
            they name it, and `extras` from each step's `info` and `final_info`.

    Attributes:
        metrics (EpisodeMetrics): Call its `compute()`.

    Raises:
        ValueError: If a wrapper that changes rewards lies inside the reporter, or there is none.
    """

    def __init__(
        self,
        envs: VectorEnv | gym.Env[Any, Any],
        *,
        rewards: Literal["original", "as_given"] = "original",
        **options: Any,
    ) -> None:
        super().__init__(envs if isinstance(envs, VectorEnv) else _BatchedEnv(envs))
        if "autoreset" not in options:
            options["autoreset"] = _autoreset_mode(self.env)
        self.metrics = EpisodeMetrics(self.num_envs, **options)
        self._extras = list(self.metrics.extras or ())
        self._unseen = UnseenExtras(self._extras)
        self._flags: tuple[Any, Any] = (False, False)  # of the last step
        self._reported: ReportedEpisodes | None = None
        if choice("rewards", rewards, REWARDS) == "original":
            reporting, path = _reporting(self.env, self.metrics.autoreset)
            if any(x.reporter for x in reporting):
                self._reported = ReportedEpisodes(self.metrics, reporting, path)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Reset the environments, and drop their running episodes."""
        asked = (options or {}).get("reset_mask")  # Gymnasium removes it from `options`
        recorders = [
            x for x in _vector_wrappers(self.env) if isinstance(x, RecordEpisodeStatistics)
        ]
        counts = [(x, name, getattr(x, name).copy()) for x in recorders for name in _RECORDED]
        result = self.env.reset(seed=seed, options=options)
        fresh = self._started_afresh(asked)
        # `RecordEpisodeStatistics` misses that `reset_mask` was there, and clears all its counts.
        for recorder, name, before in counts:
            before[fresh] = 0
            setattr(recorder, name, before)
        (self._reported or self.metrics).restart(fresh)
        return result

    def _started_afresh(self, asked: Any) -> Flags:
        """Where the next step after a `reset` is the first of an episode."""
        base = self.unwrapped
        fresh: Flags = np.ones(self.num_envs, bool) if asked is None else _on_host(asked, bool)
        built_in = any(x.__module__.startswith("gymnasium.envs.") for x in type(base).__mro__)
        if built_in and hasattr(base, "steps"):  # these, like CartPole's, ignore `reset_mask`
            fresh = np.asarray(base.steps) == 0
        unshared = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        if unshared and self.metrics.autoreset == "next_step":
            # A worker whose episode has just ended still spends its next step on a reset.
            late = fresh & np.logical_or(*map(_on_host, self._flags))
            if late.any() and _VERSION > (1, 4):
                raise ValueError(
                    "Expected `shared_memory=True` or `AutoresetMode.SAME_STEP` for a reset right "
                    "after an end, which some versions of `AsyncVectorEnv` otherwise do twice."
                )
            fresh = fresh & ~late
        return fresh

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Step the environments, and count the step."""
        _, rewards, terminated, truncated, info = result = self.env.step(actions)
        if getattr(terminated, "ndim", 1) == 2 or getattr(rewards, "ndim", 1) == 2:
            terminated, truncated = _flat(terminated), _flat(truncated)
            rewards = rewards if self.metrics.agent_ids else _flat(rewards)
        self._flags = terminated, truncated
        if self._reported is None and not self._extras:
            self.metrics.update(rewards, terminated, truncated)
            return result

        flags, extras = (_on_host(terminated, bool), _on_host(truncated, bool)), {}
        if self._extras:
            ended = flags[0] | flags[1]
            extras = {name: _of_this_step(info, name, ended) for name in self._extras}
            self._unseen.check(extras, ended)
        if self._reported is None:
            pairs = {name: tuple(x) for name, x in extras.items()}
            self.metrics.update(rewards, terminated, truncated, extras=pairs)
        else:
            self._reported.step(_on_host(rewards), *flags, info, extras)
        return result


class _BatchedEnv(VectorEnv):
    """A `gymnasium.Env` that steps a batch, as the `VectorEnv` that a `VectorWrapper` needs."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if not isinstance(env, gym.Env) or not env.has_wrapper_attr("num_envs"):
            raise ValueError(
                f"Expected a vector environment, or a batched one with `num_envs`, got {env}. For "
                "a single one, use `gymnasium.vector.SyncVectorEnv([lambda: env])`."
            )
        self.env = env
        spaces = [f"{x}{y}_space" for x in ("", "single_") for y in ("observation", "action")]
        for name in ("num_envs", "metadata", "spec", "render_mode", *spaces):
            if env.has_wrapper_attr(name):
                setattr(self, name, env.get_wrapper_attr(name))
        if self.metadata is gym.Env.metadata:  # into which other environments may write their mode
            self.metadata = {}

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()


def _autoreset_mode(envs: VectorEnv) -> str | Enum:
    # Before Gymnasium 1.4, all environments of one class share, and overwrite, one `metadata`.
    mode: str | Enum | None = (
        getattr(envs, "autoreset_mode", None)
        or getattr(envs.unwrapped, "autoreset_mode", None)
        or envs.metadata.get("autoreset_mode")
    )
    if mode is None:
        raise ValueError(
            f"Expected `autoreset`, because {envs} does not say what follows an end. For one that "
            'resets within the step, as Isaac Lab does, pass `autoreset="same_step"`.'
        )
    return mode


def _vector_wrappers(envs: VectorEnv) -> list[VectorWrapper]:
    return [envs, *_vector_wrappers(envs.env)] if isinstance(envs, VectorWrapper) else []


def _reporting(envs: VectorEnv, autoreset: str) -> tuple[list[Reporting], list[str]]:
    """How each environment's episodes are reported, and the keys of the report in `info`."""
    wrappers, same_step = _vector_wrappers(envs), autoreset == "same_step"
    base = wrappers[-1].env if wrappers else envs
    inner: list[list[Layer]] = [[]] * envs.num_envs
    if isinstance(base, SyncVectorEnv):
        inner = [layers_of(env) for env in base.envs]
    elif isinstance(base, AsyncVectorEnv):
        inner = layers_in_workers(base.call)
    elif isinstance(base, _BatchedEnv):
        inner = [layers_of(base.env)] * envs.num_envs
    elif type(base).__name__ == "AtariVectorEnv":
        _refuse_built_in_clipping(base)

    # Reports have keys of their own, so we take the one that is nearest to the environments.
    recorder, path = None, ["episode"]
    each_reports = any(layer.reports for own in inner for layer in own)
    if each_reports and isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        if all(base.call("has_wrapper_attr", "_stats_key")):
            path = [base.get_attr("_stats_key")[0]]
        path = ["final_info", *path] if same_step else path
    else:
        for wrapper in wrappers:
            if isinstance(wrapper, RecordEpisodeStatistics) and _counts_right(wrapper, same_step):
                recorder, path = wrapper, [wrapper._stats_key]
    outer = [layer_of(x)._replace(reports=x is recorder) for x in wrappers]
    remedy = "Put `TrackEpisodes` or `RecordEpisodeStatistics` inside that wrapper"
    return [reporting_of([*outer, *own], remedy) for own in inner], path


def _counts_right(recorder: RecordEpisodeStatistics, same_step: bool) -> bool:
    """Before Gymnasium 1.4 it skips the step after each end, whatever the mode."""
    return same_step == (_VERSION >= (1, 4) and recorder._autoreset_mode is AutoresetMode.SAME_STEP)


def _refuse_built_in_clipping(atari: VectorEnv) -> None:
    """ALE's own vector environment clips by default, and only its `spec` tells otherwise."""
    settings = atari.spec.kwargs if atari.spec else {}
    if settings.get("reward_clipping", True) or settings.get("episodic_life"):
        raise ValueError(
            "Expected the true returns, which `AtariVectorEnv` gives only without clipping and "
            "lives. Make it with `make_vec(..., reward_clipping=False, episodic_life=False)`, or "
            'pass `rewards="as_given"` to count what it gives.'
        )


def _of_this_step(info: Info, name: str, ended: Flags) -> InfoValues:
    own = info_values(info, [name], len(ended))
    if not any("final_info" in x for x in ([info] if isinstance(info, Mapping) else info)):
        return own
    # Where an environment was reset within the step, `info` is that of the reset.
    last = info_values(info, ["final_info", name], len(ended))
    return InfoValues(*(np.where(ended, x, y) for x, y in zip(last, own, strict=True)))


def _flat(values: Any) -> Any:
    return values[:, 0] if getattr(values, "shape", ())[1:] == (1,) else values


def _on_host(values: Any, dtype: type | None = None) -> Any:
    return np.asarray(values if type(values) is np.ndarray else on_host(values), dtype)
