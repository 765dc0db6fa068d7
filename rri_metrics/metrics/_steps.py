"""The options and the input that `EpisodeMetrics` and `EpisodeTracker` share."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

from rri_metrics._inputs import (
    Array,
    as_flags,
    as_mask,
    as_operand_or_array,
    move,
    named_items,
    wrong_shape,
)
from rri_metrics._options import choice, distinct_names, non_negative, whole_number
from rri_metrics.functional._episodes import REDUCTIONS, Running, StepRules, start

_MODES = ("next_step", "same_step", "disabled", "never")
_GYMNASIUM_MODES = {"NextStep": "next_step", "SameStep": "same_step", "Disabled": "disabled"}
_TAKEN = ("return", "discounted_return", "length", "truncation_rate", "episodes")
_BOOL = np.dtype(bool)


class StepFormat:
    """What the steps of one vector environment look like."""

    def __init__(
        self,
        num_envs: int,
        autoreset: str | Enum,
        gamma: float,
        agent_ids: Iterable[str] | None,
        extras: Mapping[str, str] | None,
    ) -> None:
        self.envs = whole_number("num_envs", num_envs)
        self.agents = None if agent_ids is None else tuple(distinct_names("agent_ids", agent_ids))
        # Sorted, so that the order in which ranks name them does not matter.
        self.extras = dict(sorted(named_items("extras", {} if extras is None else extras)))
        for name, how in self.extras.items():
            choice(f"extras[{name!r}]", how, REDUCTIONS)
            if name.split("/")[0] in _TAKEN:
                raise ValueError(f"Expected `extras` not named like {_TAKEN}, got {name!r}.")
        self._plain_shape = None if self.agents or self.extras else (self.envs,)
        reductions = tuple(self.extras.values())
        self.rules = StepRules(_mode(autoreset), non_negative("gamma", gamma), reductions)

    def start(self) -> Running:
        return start(self.envs, len(self.agents) if self.agents else None, self.rules)

    def is_plain(
        self, rewards: Any, terminated: Any, truncated: Any, valid_mask: Any, extras: Any
    ) -> bool:
        """Whether this is one step just as Gymnasium gives it, which needs no conversion."""
        return (
            valid_mask is None
            and extras is None
            and type(rewards) is type(terminated) is type(truncated) is np.ndarray
            and rewards.shape == terminated.shape == truncated.shape == self._plain_shape
            and terminated.dtype is truncated.dtype is _BOOL
            and rewards.dtype.char in "df"
        )

    def checked(
        self, rewards: Any, terminated: Any, truncated: Any, valid_mask: Any, extras: Any
    ) -> list[Any]:
        """The `steps` of `functional._episodes.advance`, as NumPy arrays or tensors."""
        rewards = as_operand_or_array("rewards", rewards)
        terminated = _flags("terminated", terminated)
        shape = terminated.shape
        if len(shape) not in (1, 2) or shape[-1] != self.envs:
            expected = f"[{self.envs}] or [T, {self.envs}], for `num_envs`"
            raise wrong_shape("terminated", expected, terminated)
        if truncated is False or truncated is np.False_:
            truncated = terminated ^ terminated
        truncated = _flags("truncated", truncated)
        if truncated.shape != shape:
            raise wrong_shape("truncated", f"{list(shape)}, like `terminated`", truncated)
        per_agent = (*shape, len(self.agents)) if self.agents else shape
        if rewards.shape != per_agent:
            raise wrong_shape("rewards", f"{list(per_agent)}, to match `terminated`", rewards)
        mask = None if valid_mask is None else _mask(valid_mask, per_agent, "`rewards`")
        steps = [rewards, terminated, truncated, mask]
        return steps if extras is None and not self.extras else steps + self._extras(extras, shape)

    def _extras(self, extras: Any, shape: tuple[int, ...]) -> list[Any]:
        given = dict(named_items("extras", {} if extras is None else extras))
        if given.keys() != self.extras.keys():
            raise ValueError(f"Expected the `extras` {list(self.extras)}, got {list(given)}.")
        columns = []
        for name in self.extras:
            values, mask = given[name], None
            if type(values) is tuple and len(values) == 2 and _axes(values[0]) == len(shape):
                values, mask = values[0], _mask(values[1], shape, "`terminated`")
            values = as_operand_or_array(name, values)
            if values.shape != shape:
                raise wrong_shape(name, f"{list(shape)}, like `terminated`", values)
            columns += [values, mask]
        return columns

    def env_mask(self, mask: Any) -> Array:
        flags = np.ones(self.envs, bool) if mask is None else _flags("mask", mask)
        if flags.shape != (self.envs,):
            raise wrong_shape("mask", f"[{self.envs}]", flags)
        return flags


def on_device(array: Any, device: torch.device) -> Any:
    """As a tensor on `device`. None stays None."""
    if array is None:
        return None
    return move(torch.from_numpy(array.copy()) if type(array) is np.ndarray else array, device)


def _flags(name: str, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype is _BOOL:
        return value
    return as_flags(as_operand_or_array(name, value))


def _mask(value: Any, shape: tuple[int, ...], like: str) -> Any:
    if type(value) is np.ndarray and value.shape == shape:
        return _flags("valid_mask", value)
    return as_mask(value, shape, like)


def _axes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _mode(autoreset: object) -> str:
    mode = autoreset.name.lower() if isinstance(autoreset, Enum) else autoreset
    if not isinstance(mode, str) or mode not in (*_MODES, *_GYMNASIUM_MODES):
        raise ValueError(
            f"Expected `autoreset` to be one of {_MODES} or Gymnasium's enum, got {autoreset!r}."
        )
    return _GYMNASIUM_MODES.get(mode, mode)
