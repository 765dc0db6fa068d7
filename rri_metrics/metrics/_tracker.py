"""The episodes themselves, from the steps of a vector environment."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from rri_metrics._host import on_host
from rri_metrics._inputs import Array, TensorLike, as_operand, wrong_shape
from rri_metrics._state import eager
from rri_metrics.functional._episodes import advance
from rri_metrics.functional._numerics import quietly
from rri_metrics.functional._running import restart
from rri_metrics.metrics._steps import GivenExtras, StepFormat, map_steps


class AgentIds(tuple[str, ...]):
    """Names that `tree_map` passes over, so that it sees only the tensors of `Episodes`."""


register_pytree_node(AgentIds, lambda ids: ([], tuple(ids)), lambda _, ids: AgentIds(ids))


class Episodes(NamedTuple):
    """Finished episodes, ordered by their last step and then by environment, as CPU tensors.

    Attributes:
        env: The environment of each.
        episode: Its number there.
        episode_return: With agents, `[episodes, agents]`.
        discounted_return: Likewise.
        length: Its steps.
        truncated: Whether it was cut off and did not terminate.
        extras: Each extra as `[episodes]`; NaN where an episode has none.
        agent_ids: The agents of the returns' last axis. It is empty without that axis.
    """

    env: Int64[Tensor, "episodes"]
    episode: Int64[Tensor, "episodes"]
    episode_return: Float64[Tensor, "episodes *agents"]
    discounted_return: Float64[Tensor, "episodes *agents"]
    length: Int64[Tensor, "episodes"]
    truncated: Bool[Tensor, "episodes"]
    extras: dict[str, Tensor]
    agent_ids: tuple[str, ...]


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
        self._agents = AgentIds(self._format.agents or ())
        returns, _, _, length, *blocks = own.sums
        columns = length, length, returns, returns, length, own.skipping, *blocks
        self._nothing = self._episodes([x[:0] for x in columns], own.seen)

    @property
    @eager
    def episode(self) -> Int64[Tensor, "envs"]:
        """The number of each environment's running episode."""
        return torch.from_numpy(np.array(self._running.number))

    @property
    @eager
    def skipping(self) -> Bool[Tensor, "envs"]:
        """Where the next step belongs to no episode, or to one whose start was missed."""
        return torch.from_numpy(self._running.skipping | self._running.missed)

    @eager
    def update(
        self,
        rewards: TensorLike,
        terminated: TensorLike,
        truncated: TensorLike,
        *,
        valid_mask: TensorLike | None = None,
        extras: GivenExtras | None = None,
    ) -> Episodes:
        """Take what `EpisodeMetrics.update` takes, and return the episodes that ended."""
        steps, in_numpy = self._format.checked(rewards, terminated, truncated, valid_mask, extras)
        steps = steps if in_numpy else map_steps(on_host, steps)
        running, ends = advance(self._running, self._format.rules, steps)
        if ends is None:
            *fields, named, agents = self._nothing
            episodes = Episodes._make([*fields, dict(named), agents])
        else:
            episodes = self._episodes(ends, running.seen)
        self._running = running
        return episodes

    def _episodes(self, columns: Sequence[Array], seen: Array) -> Episodes:
        named = {}
        if self._format.extras:
            results = quietly(self._format.rules.extras.results, columns[6:])
            for name, had, (values, exists) in zip(self._format.extras, seen, results, strict=True):
                exists = had if exists is None else exists
                named[name] = torch.from_numpy(np.where(exists, values, np.nan))
        fields = map(torch.from_numpy, (*columns[:5], ~columns[5]))
        return Episodes._make([*fields, named, self._agents])

    @eager
    def restart(self, mask: TensorLike | None = None, *, mid_episode: bool = False) -> None:
        """As `EpisodeMetrics.restart`. A dropped episode that had steps uses up its number."""
        running, where = self._running, on_host(self._format.env_mask(mask))
        number = running.number + (where & running.has_steps & ~running.missed)
        restarted = restart(running, self._format.rules, where, mid_episode)
        self._running = restarted._replace(number=number)
