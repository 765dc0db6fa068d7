"""Episodes from the steps of a vector environment: their means, or the episodes themselves."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics._inputs import (
    Array,
    TensorLike,
    as_operand,
    as_operand_or_array,
    move,
    wrong_shape,
)
from rri_metrics._options import distinct_names, non_negative, whole_number
from rri_metrics._state import Moments, MomentsMetric, different, eager
from rri_metrics.functional._episodes import Ends, Running, advance, drop, start

_MODES = ("next_step", "same_step", "disabled")


class Episodes(NamedTuple):
    """Finished episodes, ordered by their last step and then by environment."""

    env: Int64[Tensor, "episodes"]
    episode: Int64[Tensor, "episodes"]
    episode_return: Float64[Tensor, "episodes"]
    discounted_return: Float64[Tensor, "episodes"]
    length: Int64[Tensor, "episodes"]
    truncated: Bool[Tensor, "episodes"]


class EpisodeMetrics(MomentsMetric):
    """Means over the finished episodes of a vector environment.

    `compute()` gives `return`, `discounted_return`, `length`, `truncation_rate` and the count
    `episodes`. An episode may span updates, `compute()` and `reset()`. Running episodes are saved
    in checkpoints, and never merged or synced.

    Args:
        num_envs: The environments of this rank. Ranks may differ.
        autoreset: `"next_step"`, `"same_step"`, `"disabled"`, or Gymnasium's `AutoresetMode`. Under
            the first, the step after an end belongs to no episode.
        gamma: The discount of `discounted_return`.
        episodes_per_env: Count only each environment's first so many episodes after a `reset()`.
        agent_ids: Rewards then have a last axis of agents, and return keys end in `/<agent>`.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "episodes"
    autoreset: str
    gamma: float
    episodes_per_env: int | None
    agent_ids: tuple[str, ...] | None

    def __init__(
        self,
        num_envs: int,
        *,
        autoreset: str | Enum,
        gamma: float = 1.0,
        episodes_per_env: int | None = None,
        agent_ids: Iterable[str] | None = None,
        **metric_kwargs: Any,
    ) -> None:
        num_envs = whole_number("num_envs", num_envs)
        if episodes_per_env is not None:
            episodes_per_env = whole_number("episodes_per_env", episodes_per_env)
        agents = None if agent_ids is None else tuple(distinct_names("agent_ids", agent_ids))
        options = {
            "autoreset": _mode(autoreset),
            "gamma": non_negative("gamma", gamma),
            "episodes_per_env": episodes_per_env,
            "agent_ids": agents,
        }
        suffixes = [f"/{agent}" for agent in agents] if agents else [""]
        keys = [name + suffix for name in ("return", "discounted_return") for suffix in suffixes]
        empty = Moments.empty([*keys, "length", "truncation_rate"])
        super().__init__(empty, options, start(num_envs, len(suffixes)), **metric_kwargs)
        self._num_envs = num_envs

    @property
    def num_envs(self) -> int:
        """The environments of this rank."""
        return self._num_envs

    def update(self, rewards: TensorLike, terminated: TensorLike, truncated: TensorLike) -> None:
        """Take one step `[N]`, or a time-first block `[T, N]`."""
        if self._stage_if_familiar(rewards, terminated, truncated):
            return
        steps = _checked(rewards, terminated, truncated, self._num_envs, self.agent_ids)
        if len(steps[1]):
            self._stage(*steps, single=steps[1].ndim == 1)

    def _measure(self, _: None, *block: Tensor) -> Moments:
        self._local, ends = _advance(Running(*self._local), block, self.autoreset, self.gamma)
        counted = ends.finished.flatten()
        if self.episodes_per_env is not None:
            counted = counted & (ends.number.flatten() < self.episodes_per_env)
        returns = [*ends.returns.unbind(2), *ends.discounted.unbind(2)]
        samples = [x.flatten() for x in (*returns, ends.length, ends.truncated)]
        return Moments.of(self._empty.keys, samples, counted)

    def compute(self) -> dict[str, Tensor]:
        """The means and the number of episodes, over all ranks."""
        return self._state.means() | {"episodes": self._state.columns.size[-1].long()}

    @property
    def finished(self) -> bool:
        """Whether every environment of this rank has its `episodes_per_env`. False without them."""
        quota = self.episodes_per_env
        return quota is not None and bool((self._running().number >= quota).all())

    @eager
    def restart(self, mask: TensorLike | None = None) -> None:
        """Drop the running episodes and pending skips, where `mask` (`[N]`) is true or everywhere.

        Call it when you reset environments yourself, or resume with fresh ones.
        """
        self._local = drop(self._running(), _env_mask(mask, self._num_envs, self._home))

    def reset(self) -> None:
        """Forget the finished episodes and renew the quota. Running episodes go on."""
        super().reset()
        running = self._running()
        self._local = running._replace(number=torch.zeros_like(running.number))

    def _running(self) -> Running:
        self._fold()
        return Running(*self._local)

    def _load_local(self, saved: Any, source: str) -> None:
        if len(saved[0]) != self._num_envs:
            raise different("num_envs", self._num_envs, len(saved[0]), source)
        super()._load_local(saved, source)


class EpisodeTracker:
    """Gives the episodes themselves, by the rules of `EpisodeMetrics`. It is no Metric.

    Args:
        num_envs: The number of environments.
        autoreset: As for `EpisodeMetrics`.
        gamma: The discount of `discounted_return`.
        first_episode: Each environment numbers its episodes from here: one integer, or one each.

    Example:
        >>> tracker = EpisodeTracker(1, autoreset="same_step")
        >>> tracker.update([[1.0], [2.0]], [[False], [True]], [[False], [False]]).episode_return
        tensor([3.], dtype=torch.float64)
    """

    def __init__(
        self,
        num_envs: int,
        *,
        autoreset: str | Enum,
        gamma: float = 1.0,
        first_episode: TensorLike = 0,
    ) -> None:
        self._num_envs = whole_number("num_envs", num_envs)
        self._autoreset, self._gamma = _mode(autoreset), non_negative("gamma", gamma)
        first = as_operand("first_episode", first_episode).cpu()
        if first.shape not in ((), (num_envs,)):
            raise wrong_shape("first_episode", f"[] or [{num_envs}]", first)
        if first.is_floating_point() or (first < 0).any():
            raise ValueError(f"Expected `first_episode` to be integers >= 0, got {first_episode}.")
        running = start(self._num_envs, 1)
        self._running = running._replace(number=running.number + first)

    @property
    def episode(self) -> Int64[Tensor, "envs"]:
        """The number of each environment's running episode."""
        return self._running.number.clone()

    @property
    def skipping(self) -> Bool[Tensor, "envs"]:
        """Where the next step only resets the environment, and belongs to no episode."""
        return self._running.skipping.clone()

    @eager
    def update(
        self, rewards: TensorLike, terminated: TensorLike, truncated: TensorLike
    ) -> Episodes:
        """Take one step `[N]` or a block `[T, N]`, and return the episodes that ended.

        Returns:
            A named tuple of CPU tensors, one entry per episode: `env`, `episode`,
            `episode_return`, `discounted_return`, `length` and `truncated`.
        """
        given = _checked(rewards, terminated, truncated, self._num_envs, None)
        steps = [as_operand("steps", x).detach().cpu().reshape(-1, self._num_envs) for x in given]
        if len(steps[0]) == 0:
            none = self._running.number[:0]
            return Episodes(none, none, none.double(), none.double(), none, none.bool())
        self._running, ends = _advance(self._running, steps, self._autoreset, self._gamma)
        time, env = ends.ended.nonzero(as_tuple=True)
        at = ends.slot[time, env], env
        returns = ends.returns[at][:, 0], ends.discounted[at][:, 0]
        return Episodes(env, ends.number[at], *returns, ends.length[at], ends.truncated[at])

    def restart(self, mask: TensorLike | None = None) -> None:
        """As `EpisodeMetrics.restart`. A dropped episode that had steps uses up its number."""
        running = self._running
        where = _env_mask(mask, self._num_envs, running.number.device)
        number = running.number + (where & (running.length > 0))
        self._running = drop(running, where)._replace(number=number)


def _mode(autoreset: object) -> str:
    mode = autoreset.name.lower() if isinstance(autoreset, Enum) else autoreset
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(
            f"Expected `autoreset` to be one of {_MODES} or Gymnasium's enum, got {autoreset!r}."
        )
    return mode


def _checked(
    rewards: object,
    terminated: object,
    truncated: object,
    envs: int,
    agents: tuple[str, ...] | None,
) -> tuple[Array, Array, Array]:
    values = as_operand_or_array("rewards", rewards)
    ended = as_operand_or_array("terminated", terminated)
    cut = as_operand_or_array("truncated", truncated)
    shape = ended.shape
    if len(shape) not in (1, 2) or shape[-1] != envs:
        raise wrong_shape("terminated", f"[{envs}] or [T, {envs}], for `num_envs`", ended)
    if cut.shape != shape:
        raise wrong_shape("truncated", f"{list(shape)}, like `terminated`", cut)
    expected = (*shape, len(agents)) if agents else shape
    if values.shape != expected:
        raise wrong_shape("rewards", f"{list(expected)}, to match `terminated`", values)
    return values, ended, cut


def _advance(
    running: Running, block: Iterable[Tensor], autoreset: str, gamma: float
) -> tuple[Running, Ends]:
    rewards, terminated, truncated = block
    rewards = rewards.double() if rewards.ndim == 3 else rewards.double()[..., None]
    flags = terminated.bool(), truncated.bool()
    return advance(running, rewards, *flags, skip_after_end=autoreset == "next_step", gamma=gamma)


def _env_mask(mask: object, envs: int, device: torch.device) -> Tensor:
    if mask is None:
        return torch.ones(envs, dtype=torch.bool, device=device)
    flags = as_operand("mask", mask)
    if flags.shape != (envs,):
        raise wrong_shape("mask", f"[{envs}]", flags)
    return move(flags.bool(), device)
