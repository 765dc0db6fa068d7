"""The episodes themselves, from the steps of a vector environment."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics._host import on_host
from rri_metrics._inputs import TensorLike, as_operand, wrong_shape
from rri_metrics._state import eager
from rri_metrics._typing import Self
from rri_metrics.functional._episodes import advance, drop, extra_values
from rri_metrics.metrics._steps import StepFormat


class _EpisodeFields(NamedTuple):
    env: Int64[Tensor, "episodes"]
    episode: Int64[Tensor, "episodes"]
    episode_return: Float64[Tensor, "episodes *agents"]
    discounted_return: Float64[Tensor, "episodes *agents"]
    length: Int64[Tensor, "episodes"]
    truncated: Bool[Tensor, "episodes"]


class Episodes(_EpisodeFields):
    """Finished episodes, ordered by their last step and then by environment.

    A named tuple of CPU tensors `[episodes]`: `env`, `episode`, `episode_return`,
    `discounted_return`, `length` and `truncated`. With agents, returns are `[episodes, agents]`.

    Attributes:
        extras: Beside those fields, each extra as `[episodes]`; NaN where an episode has none.
        agent_ids: The agents of the returns' last axis, or None.
    """

    extras: Mapping[str, Tensor] = MappingProxyType({})
    agent_ids: tuple[str, ...] | None = None

    def _replace(self, **fields: Any) -> Self:
        replaced = super()._replace(**fields)
        vars(replaced).update(vars(self))
        return replaced


class EpisodeTracker:
    """Gives the episodes themselves, by the rules of `EpisodeMetrics`. It is no Metric.

    Args:
        num_envs: The number of environments.
        autoreset: As for `EpisodeMetrics`.
        gamma: The discount of `discounted_return`.
        first_episode: Each environment numbers its episodes from here: one integer, or one each.
        agent_ids: Rewards and returns then have a last axis of agents.
        extras: As for `EpisodeMetrics`.

    Example:
        >>> tracker = EpisodeTracker(1, autoreset="same_step")
        >>> tracker.update([[1.0], [2.0]], [[False], [True]], False).episode_return
        tensor([3.], dtype=torch.float64)
    """

    def __init__(
        self,
        num_envs: int,
        *,
        autoreset: str | Enum,
        gamma: float = 1.0,
        first_episode: TensorLike = 0,
        agent_ids: Iterable[str] | None = None,
        extras: Mapping[str, str] | None = None,
    ) -> None:
        self._format = StepFormat(num_envs, autoreset, gamma, agent_ids, extras)
        first = as_operand("first_episode", first_episode).cpu()
        if first.shape not in ((), (num_envs,)):
            raise wrong_shape("first_episode", f"[] or [{num_envs}]", first)
        if first.is_floating_point() or (first < 0).any():
            raise ValueError(f"Expected `first_episode` to be integers >= 0, got {first_episode}.")
        own = self._format.start()
        self._running = own._replace(number=own.number + on_host(first))
        columns = own.number, own.number, own.returns, own.returns, own.length, own.skipping
        self._nothing = self._as_tensors([x[:0] for x in (*columns, *own.extras)])

    @property
    @eager
    def episode(self) -> Int64[Tensor, "envs"]:
        """The number of each environment's running episode."""
        return torch.from_numpy(self._running.number.copy())

    @property
    @eager
    def skipping(self) -> Bool[Tensor, "envs"]:
        """Where the next step belongs to no episode."""
        return torch.from_numpy(self._running.skipping.copy())

    @eager
    def update(
        self,
        rewards: TensorLike,
        terminated: TensorLike,
        truncated: TensorLike,
        *,
        valid_mask: TensorLike | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> Episodes:
        """Take what `EpisodeMetrics.update` takes, and return the episodes that ended."""
        own = self._format
        steps: Sequence[Any] = rewards, terminated, truncated, None
        if not own.is_plain(rewards, terminated, truncated, valid_mask, extras):
            checked = own.checked(rewards, terminated, truncated, valid_mask, extras)
            steps = list(map(on_host, checked))
        running, ends = advance(self._running, own.rules, steps)
        fields, named = self._nothing if ends is None else self._as_tensors(ends)
        episodes = Episodes._make(fields)
        episodes.extras, episodes.agent_ids, self._running = dict(named), own.agents, running
        return episodes

    def _as_tensors(self, ends: Sequence[Any]) -> tuple[list[Tensor], dict[str, Tensor]]:
        own, named = self._format, {}
        if own.extras:
            values = (np.where(there, x, np.nan) for x, there in extra_values(own.rules, ends[6:]))
            named = dict(zip(own.extras, map(torch.from_numpy, values), strict=True))
        return [*map(torch.from_numpy, (*ends[:5], ~ends[5]))], named

    @eager
    def restart(self, mask: TensorLike | None = None) -> None:
        """As `EpisodeMetrics.restart`. A dropped episode that had steps uses up its number."""
        running, where = self._running, on_host(self._format.env_mask(mask))
        number = running.number + (where & (running.length > 0))
        self._running = drop(running, where, self._format.rules)._replace(number=number)
