"""Means over the episodes of a vector environment."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from rri_metrics._host import on_host
from rri_metrics._inputs import TensorLike, python_scalar
from rri_metrics._options import whole_number
from rri_metrics._state import (
    MergeableMetric,
    Moments,
    Recent,
    Snapshot,
    different,
    eager,
    key_name,
    synced,
)
from rri_metrics.functional._episodes import Running, advance, drop, extra_values
from rri_metrics.functional._numerics import quietly, suits_numpy
from rri_metrics.metrics._steps import StepFormat, on_device

_OVER_GROUPS = "mean_over_groups"
_CPU = torch.device("cpu")


class EpisodeMetrics(MergeableMetric[Any]):
    """Means over the finished episodes of a vector environment.

    `compute()` gives `return`, `discounted_return`, `length`, `truncation_rate`, each extra, and
    the count `episodes`. An episode may span updates, `compute()` and `reset()`. Running episodes
    are saved in checkpoints, and never merged or synced.

    Args:
        num_envs: The environments of this rank. Ranks may differ.
        autoreset: What follows an end. `"next_step"`: one step that belongs to no episode.
            `"same_step"` or `"disabled"`: a new episode. `"never"`: nothing until `restart()`.
            Gymnasium's `AutoresetMode` and its values are accepted too.
        gamma: The discount of `discounted_return`.
        episodes_per_env: Count only each environment's first so many episodes after a `reset()`.
        agent_ids: Rewards then have a last axis of agents, and return keys end in `/<agent>`.
        extras: The names of more values per step, and how an episode reduces each: `"sum"`,
            `"mean"`, `"last"`, `"max"`, `"min"` or `"any"`.
        window: Keep only each rank's newest so many episodes, of each group.
        groups: One label per environment of this rank, such as its task. It adds `<group>/<key>`,
            and `mean_over_groups/<key>` over the groups that have a value. Ranks may differ.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "episodes"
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
        self._format = own = StepFormat(num_envs, autoreset, gamma, agent_ids, extras)
        if episodes_per_env is not None:
            episodes_per_env = whole_number("episodes_per_env", episodes_per_env)
        options: dict[str, Any] = {
            "autoreset": own.rules.autoreset,
            "gamma": own.rules.gamma,
            "episodes_per_env": episodes_per_env,
            "agent_ids": own.agents,
        }
        if own.extras:
            options["extras"] = dict(own.extras)
        suffixes = [f"/{agent}" for agent in own.agents] if own.agents else [""]
        returns = [name + x for name in ("return", "discounted_return") for x in suffixes]
        self._keys = (*returns, "length", "truncation_rate", *own.extras)

        self._groups = None if groups is None else _group_labels(groups, own.envs)
        per_env = self._groups or (None,)
        position = {label: index for index, label in enumerate(dict.fromkeys(per_env))}
        self._labels, self._group_of = tuple(position), np.array([position[x] for x in per_env])
        empty: Any = Moments.empty([*self._keys, *self._keys_of(self._labels)])
        self._check_distinct(empty)
        self._behind = [0]  # the environment that kept `finished` false the last time
        self._window = 0 if window is None else whole_number("window", window)
        if self._window:
            options["window"] = self._window
            empty = Recent.empty(self._window, self._labels, len(self._keys))
        super().__init__(empty, options, own.start(), **metric_kwargs)
        # Checkpoints have these only if set, and a subclass may use the names for its own ends.
        for name in {"extras", "window"}.difference(dir(self)):
            setattr(self, name, None)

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
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Take one step of N environments, or a time-first block of T steps.

        Args:
            rewards: `[N]` or `[T, N]`, with a last axis of agents if there are any.
            terminated: `[N]` or `[T, N]`.
            truncated: Likewise, or a single `False`.
            valid_mask: The shape of `rewards`. A masked reward adds nothing; time goes on.
            extras: For each extra, values in the shape of `terminated`, or `(values, valid_mask)`.
        """
        own, store = self._format, self._store
        plain = own.is_plain(rewards, terminated, truncated, valid_mask, extras)
        if plain and store.now.home == _CPU:
            store.advance(self._advanced, ((rewards, terminated, truncated, None), None))
        else:
            steps = own.checked(rewards, terminated, truncated, valid_mask, extras)
            store.advance(self._advanced, self._placed(steps))

    def _advanced(
        self, running: Running, placed: tuple[Sequence[Any], torch.device | None]
    ) -> tuple[Running, Sequence[Any]]:
        steps, device = placed
        if device is not None or type(running.number) is not np.ndarray:
            running = _placed_like(running, device)
        running, ends = advance(running, self._format.rules, steps)
        if ends is None or not len(ends[0]):
            return running, ()
        if device is None:
            return running, [self._store.owned(len(ends[0]), ends)]
        return running, [self._store.batch(None, ends)]

    def _placed(self, arrays: list[Any]) -> tuple[list[Any], torch.device | None]:
        """As tensors on one device, or as NumPy arrays with None for the device."""
        store = self._store
        tensors = [x for x in arrays if x is not None and type(x) is not np.ndarray]
        device = store.now.home
        if not tensors and device == _CPU:
            return arrays, None
        # An accelerator's steps stay there even if the metric is on the CPU, so that none waits.
        device = next((x.device for x in tensors if not x.is_cpu and not x.is_mps), device)
        store.admit([device, *(x.device for x in tensors)])
        if store.gradients and not suits_numpy(*tensors):
            return [on_device(x, device) for x in arrays], device
        if device == _CPU:
            return [on_host(x) for x in arrays], None
        return [x if x is None else on_device(x, device).detach() for x in arrays], device

    def _measure(self, _: None, env: Tensor, number: Tensor, *ends: Tensor) -> Any:
        returns, discounted, length, terminated, *more = ends
        counted = length > 0
        if self.episodes_per_env is not None:
            counted = counted & (number < self.episodes_per_env)
        extras = extra_values(self._format.rules, more)
        columns = [returns, discounted, length, ~terminated, *(values for values, _ in extras)]
        samples = torch.column_stack([column.double() for column in columns])
        always = counted[:, None].expand(-1, len(self._keys) - len(extras))
        valid = torch.column_stack([always, *(counted & exists for _, exists in extras)])
        group = (
            on_device(self._group_of, env.device)[env] if self._groups else torch.zeros_like(env)
        )
        rows = Recent(self._window, self._labels, samples, valid, group)
        return rows if self._window else self._moments_of(rows)

    def _moments_of(self, rows: Recent) -> Moments:
        """The keys over all episodes, and then those of each group."""
        samples, valid = rows.samples.T, rows.valid.T
        overall = Moments.of(self._keys, samples, valid)
        if rows.keys == (None,):
            return overall
        keys = [(label, key) for label in rows.keys for key in self._keys]
        each = Moments.of(keys, samples, valid, rows.group)
        if None in rows.keys:  # a rank without groups
            at = rows.keys.index(None) * len(self._keys)
            return overall.merge(each[:at], each[at + len(self._keys) :])
        return overall.merge(each)

    def _keys_of(self, labels: Iterable[str | None]) -> list[tuple[str, str]]:
        return [(label, key) for label in labels if label is not None for key in self._keys]

    def _moments(self) -> Moments:
        """With the moments of the groups' means at the end."""
        moments: Moments = self._moments_of(self._state) if self._window else self._state
        each = moments[len(self._keys) :]
        if not each.keys:
            return moments
        self._check_distinct(moments)
        totals, sizes = (x.view(-1, len(self._keys)).T for x in each.sums(finite_only=True))
        keys = self._keys_of([_OVER_GROUPS])
        return moments.merge(Moments.of(keys, totals / sizes.clamp(min=1), sizes > 0))

    def _check_distinct(self, moments: Moments) -> None:
        labels = {key[0] for key in moments.keys[len(self._keys) :]}
        more = [*self._keys_of([_OVER_GROUPS]), *((x, "episodes") for x in labels)]
        ((name, count),) = Counter(map(key_name, (*moments.keys, *more))).most_common(1)
        if labels and count > 1:
            raise ValueError(f"Expected `groups` that give distinct keys, got {name!r} twice.")

    def compute(self) -> dict[str, Tensor]:
        """The means and the number of episodes, over all ranks."""
        moments, result = self._moments(), dict[str, Tensor]()
        means, sizes = list(moments.means().items()), moments.columns.size.long()
        length, width = self._keys.index("length"), len(self._keys)
        for first in range(0, len(means), width):
            result.update(means[first : first + width])
            label = moments.keys[first][:1] if first else ()
            if label != (_OVER_GROUPS,):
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
            number = self._store.now.local.number
            if type(number) is np.ndarray and number.item(self._behind[0]) < quota:
                return False
        return (quota is not None or self.autoreset == "never") and self._none_goes_on()

    @eager
    def _none_goes_on(self) -> bool:
        running, quota = self._store.now.local, self.episodes_per_env
        if type(running.number) is not np.ndarray:
            running = self._store.read().local  # in the order of CUDA's streams
        going_on = on_host(~running.skipping if quota is None else running.number < quota)
        self._behind[0] = first = int(going_on.argmax())
        return not going_on[first]

    @eager
    def restart(self, mask: TensorLike | None = None) -> None:
        """Drop the running episodes and pending skips, where `mask` (`[N]`) is true or everywhere.

        Call it when you reset environments yourself, or resume with fresh ones.
        """
        (where,), device = self._placed([self._format.env_mask(mask)])
        rules = self._format.rules
        self._store.replace_local(lambda running: drop(_placed_like(running, device), where, rules))

    def reset(self) -> None:
        """Forget the finished episodes and renew the quota. Running episodes go on."""
        super().reset()

    def _cleared(self, now: Snapshot) -> tuple[Any, Running]:
        return now.empty, now.local._replace(number=now.local.number * 0)

    def _saved_local(self, local: Running) -> list[Any]:
        own = local.mapped(partial(on_device, device=self._home))
        returns = (x.reshape(self.num_envs, -1) for x in (own.returns, own.discounted))
        saved = [*returns, own.length, own.skipping, own.number]
        return [*saved, own.extras, self._groups] if own.extras or self._groups else saved

    def _loaded_local(self, saved: Any, state: Any, source: str) -> Running:
        returns, discounted, length, skipping, number = map(_own_array, saved[:5])
        extras, groups = saved[5:] or ((), None)
        if len(length) != self.num_envs:
            raise different("num_envs", self.num_envs, len(length), source)
        if groups != self._groups:
            raise different("groups", self._groups, groups, source)
        like = self._format.start()
        discount = quietly(np.power, self.gamma, length).reshape(like.discount.shape)
        sums = (x.reshape(like.returns.shape) for x in (returns, discounted))
        return Running._make(
            [*sums, discount, length, skipping, number, (*map(_own_array, extras),)]
        )


def _placed_like(running: Running, device: torch.device | None) -> Running:
    if device is None:
        return running if type(running.number) is np.ndarray else running.mapped(on_host)
    running = running.mapped(partial(on_device, device=device))
    if torch.is_inference_mode_enabled():
        return running
    return running.mapped(lambda x: x.clone() if x.is_inference() else x)  # autograd may save them


def _own_array(saved: Tensor) -> Any:
    return on_host(saved).copy()


def _group_labels(groups: Any, envs: int) -> tuple[str, ...]:
    many = isinstance(groups, Iterable) and not isinstance(groups, str | Mapping | set | frozenset)
    labels = [python_scalar(label) for label in groups] if many else []
    if len(labels) != envs or not all(isinstance(label, str | int) for label in labels):
        raise ValueError(
            f"Expected `groups` to be {envs} strings or integers, one per environment, got "
            f"{groups!r:.80}."
        )
    return tuple(str.__str__(x) if isinstance(x, str) else str(x) for x in labels)
