"""Means over the episodes of a vector environment."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rri_metrics._host import on_host
from rri_metrics._inputs import TensorLike, as_flags
from rri_metrics._options import whole_number
from rri_metrics._state import (
    Counts,
    EpisodeState,
    Moments,
    Recent,
    eager,
    key_name,
    synced,
    writes,
)
from rri_metrics.functional._episodes import advance, end
from rri_metrics.functional._running import restart
from rri_metrics.metrics._episode_base import CPU, EpisodeBase, on_device, placed_like
from rri_metrics.metrics._groups import (
    OVER_GROUPS,
    group_keys,
    group_label,
    grouped_moments,
    refuse_equal_names,
    with_mean_over_groups,
)
from rri_metrics.metrics._steps import GivenExtras, StepFormat, arrays_in, map_steps


class EpisodeMetrics(EpisodeBase):
    """Means over the finished episodes of a vector environment.

    `compute()` gives `return`, `discounted_return`, `length`, `truncation_rate`, each extra, and
    the count `episodes`. An episode may span updates, `compute()` and `reset()`. Running episodes
    are saved in checkpoints, and never merged or synced. A return or an extra that is not finite
    shows in its mean. Terminated and truncated together count as terminated.

    Args:
        num_envs: The environments of this rank. Ranks may differ.
        autoreset: What follows an end. `"next_step"`: one step that belongs to no episode.
            `"same_step"` or `"disabled"`: a new episode. `"never"`: nothing until `restart()`.
            Gymnasium's `AutoresetMode` and its values are accepted too.
        gamma: The discount of `discounted_return`.
        episodes_per_env: Count only each environment's first so many episodes after a `reset()`.
        agent_ids: Rewards then have a last axis of agents, and return keys end in `/<agent>`.
        extras: The names of more values per step, and how an episode reduces each: `"sum"`,
            `"mean"`, `"last"`, `"max"`, `"min"` or `"any"` (whether one is nonzero; NaN if one
            is not finite). An episode without a value has a `"sum"` and an `"any"` of 0, and is
            left out of the others. An extra is NaN until some step has had it.
        window: Keep only each rank's fewest newest whole steps that hold so many episodes, for
            each group. `merge_state` takes the other metric's steps as the newer ones.
        groups: One label per environment of this rank, such as its task. It adds `<group>/<key>`,
            and `mean_over_groups/<key>` over the groups that have a value. Ranks may differ.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    autoreset: str
    gamma: float
    episodes_per_env: int | None
    agent_ids: tuple[str, ...] | None
    extras: dict[str, str] | None
    window: int | None

    def __init__(
        self,
        num_envs: int,
        *,
        autoreset: str | Enum,
        gamma: float = 1.0,
        episodes_per_env: int | None = None,
        agent_ids: Iterable[str] | None = None,
        extras: Mapping[str, str] | None = None,
        window: int | None = None,
        groups: Iterable[str | int] | None = None,
        **metric_kwargs: Any,
    ) -> None:
        window = _optional_count("window", window)
        self._format = own = StepFormat(num_envs, autoreset, gamma, agent_ids, extras, bool(window))
        self._groups = None if groups is None else _group_labels(groups, own.envs)
        options = {
            "autoreset": own.rules.autoreset,
            "gamma": own.rules.gamma,
            "episodes_per_env": _optional_count("episodes_per_env", episodes_per_env),
            "agent_ids": own.agents,
            "extras": dict(own.extras) or None,
            "window": window,
        }
        suffixes = [f"/{agent}" for agent in own.agents] if own.agents else [""]
        returns = [name + x for name in ("return", "discounted_return") for x in suffixes]
        self._keys = (*returns, "length", "truncation_rate", *own.extras)

        sizes: dict[str | None, int] = {None: own.envs}
        self._group_of = np.zeros(own.envs, np.int64)
        if self._groups:
            sizes = dict(Counter(self._groups))
            position = {label: index for index, label in enumerate(sizes)}
            self._group_of[:] = [position[label] for label in self._groups]
        self._labels = tuple(sizes)
        labels = list(dict.fromkeys(self._groups or ()))
        self._check_names(labels)
        empty = EpisodeState(
            Moments.empty([] if window else [*self._keys, *group_keys(labels, self._keys)]),
            Recent.empty(window or 0, sizes if window else {}, len(self._keys)),
            Counts(torch.zeros(len(own.extras), dtype=torch.int64, device="cpu")),
        )
        # `finished` looks first at the environment that kept it false the last time. It is in a
        # list, because assigning to an attribute of a Module is slow.
        self._behind = [0]
        super().__init__(empty, options, own.start(), **metric_kwargs)

    @property
    def num_envs(self) -> int:
        """The environments of this rank."""
        return self._format.envs

    def update(
        self,
        rewards: TensorLike,
        terminated: TensorLike,
        truncated: TensorLike,
        *,
        valid_mask: TensorLike | None = None,
        extras: GivenExtras | None = None,
    ) -> None:
        """Take one step of N environments, or a time-first block of T steps.

        Args:
            rewards: `[N]` or `[T, N]`, with a last axis of agents if there are any.
            terminated: `[N]` or `[T, N]`.
            truncated: Likewise, or a single `False`.
            valid_mask: The shape of `rewards`. A masked reward adds nothing; time goes on.
            extras: For each extra, values in the shape of `terminated`, or `(values, valid_mask)`.
        """
        steps, in_numpy = self._format.checked(rewards, terminated, truncated, valid_mask, extras)
        if not in_numpy or self._home != CPU:
            steps = map_steps(self._placing(arrays_in(steps)), steps)
        self._advance(self._followed, (advance, steps))

    @writes
    def end_episodes(
        self,
        terminated: TensorLike,
        truncated: TensorLike,
        *,
        returns: TensorLike | None = None,
        lengths: TensorLike | None = None,
    ) -> None:
        """End running episodes without a step, for an end that shows only after the last one.

        Nothing happens where an episode has no step yet. A call is one step of the `window`.

        Args:
            terminated: `[N]`.
            truncated: Likewise, or a single `False`.
            returns: With `lengths`, what a monitor reported, each `[N]`. Where its length is
                positive, it takes the place of our sums. Unless gamma is 1, the discounted return
                is then NaN if the rewards that we saw do not add up to the reported return.
            lengths: Integers.
        """
        own = self._format
        if (returns is None) != (lengths is None) or (returns is not None and own.agents):
            raise ValueError("Expected `returns` and `lengths` together, and without `agent_ids`.")
        flags = as_flags(own.per_env("terminated", terminated))
        given = [flags, own.truncations(truncated, flags)]
        if returns is not None:
            given += [own.per_env("returns", returns), own.per_env("lengths", lengths)]
            dtype = given[3].dtype
            if dtype.is_floating_point if isinstance(dtype, torch.dtype) else dtype.kind == "f":
                raise ValueError(f"Expected `lengths` to be integers, got {dtype}.")
        self._advance(self._followed, (end, list(map(self._placing(given), given))))

    @eager
    def restart(self, mask: TensorLike | None = None, *, mid_episode: bool = False) -> None:
        """Drop the running episodes and pending skips, where `mask` (`[N]`) is true or everywhere.

        Call it when you reset environments yourself, or resume with fresh ones.

        Args:
            mask: The environments to restart.
            mid_episode: They are in the middle of an episode, or their first clocks are random.
                That episode is left out, and does not count toward `episodes_per_env`.
        """
        where, rules = self._format.env_mask(mask), self._format.rules
        where = self._placing([where])(where)
        self._change_local(lambda own: restart(placed_like(own, where), rules, where, mid_episode))

    def _measure(self, _: None, *columns: Tensor) -> EpisodeState:
        """The state of some ends of episodes, in the columns of an `Outcome`."""
        env, number, returns, discounted, length, terminated, *blocks = columns
        step = blocks.pop() if self.window else None
        counted = length > 0
        if self.episodes_per_env is not None:
            counted = counted & (number < self.episodes_per_env)
        extras = self._format.rules.extras.results(blocks)
        values = [returns, discounted, length, ~terminated, *(own for own, _ in extras)]
        samples = torch.vstack([cast(Tensor, x).t().double() for x in values])
        exists = [None] * (len(samples) - len(extras)) + [own for _, own in extras]
        valid = torch.stack([counted if x is None else counted & cast(Tensor, x) for x in exists])
        group = on_device(self._group_of, env.device)[env]
        empty = self._empty
        if step is not None:
            rows = replace(empty.recent, samples=samples.T, valid=valid.T, group=group, step=step)
            return replace(empty, recent=rows)
        return replace(
            empty, totals=grouped_moments(self._keys, samples, valid, self._labels, group)
        )

    def _moments(self) -> Moments:
        """The keys over all episodes, those of each group, and those over the groups' means."""
        state = self._state
        moments, rows = state.totals, state.recent
        if self.window:
            moments = grouped_moments(
                self._keys, rows.samples.T, rows.valid.T, rows.keys, rows.group
            )
        # Other ranks may have brought groups of their own.
        self._check_names([*dict.fromkeys(x[0] for x in moments.keys if isinstance(x, tuple))])
        if self._format.extras:  # episodes gave a sum of 0 also for one that no step has had
            had = state.had.values > 0
            keep = torch.cat([had.new_ones(len(self._keys) - len(had)), had])
            moments = moments.where(keep.repeat(len(moments.keys) // len(self._keys)))
        return with_mean_over_groups(moments)

    def _check_names(self, labels: list[str]) -> None:
        if labels:
            keys = (*self._keys, "episodes")
            over = group_keys([OVER_GROUPS], self._keys)
            refuse_equal_names([*keys, *group_keys(labels, keys), *over])

    def compute(self) -> dict[str, Tensor]:
        """The means and the number of episodes, over all ranks."""
        moments, result = self._moments(), dict[str, Tensor]()
        means, sizes = list(moments.means().items()), moments.columns.size.long()
        length, width = self._keys.index("length"), len(self._keys)
        for first in range(0, len(means), width):  # all episodes, each group, the groups' means
            result.update(means[first : first + width])
            label = moments.keys[first][:1] if first else ()
            if label != (OVER_GROUPS,):
                result[key_name((*label, "episodes"))] = sizes[first + length]
        return result

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind each mean, over all ranks. For `mean_over_groups`, a sample is the
        mean of one group."""
        return self._moments().describe()

    @property
    def finished(self) -> bool:
        """Whether every environment of this rank has its `episodes_per_env`.

        Without them, whether all have ended under `autoreset="never"`, and otherwise false.
        """
        quota = self.episodes_per_env
        if quota is not None and not is_dynamo_compiling():
            number = self._local.number
            if type(number) is np.ndarray and number.item(self._behind[0]) < quota:
                return False
        return (quota is not None or self.autoreset == "never") and self._none_goes_on()

    @eager
    def _none_goes_on(self) -> bool:
        running, quota = self._local, self.episodes_per_env
        if type(running.number) is not np.ndarray:
            running = self._readable_local()
        going_on = on_host(~running.skipping if quota is None else running.number < quota)
        self._behind[0] = first = int(going_on.argmax())
        return not going_on[first]

    def reset(self) -> None:
        """Forget the finished episodes and renew the quota. Running episodes go on."""
        super().reset()


def _optional_count(name: str, value: object) -> int | None:
    return None if value is None else whole_number(name, value)


def _group_labels(groups: Iterable[object], envs: int) -> tuple[str, ...]:
    many = isinstance(groups, Iterable) and not isinstance(groups, str | Mapping | set | frozenset)
    labels = [group_label(label) for label in groups] if many else []
    if len(labels) != envs or None in labels:
        raise ValueError(
            f"Expected `groups` to be {envs} strings or integers, one per environment, got "
            f"{groups!r:.80}."
        )
    return tuple(map(str, labels))
