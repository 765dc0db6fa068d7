"""The options and the input that `EpisodeMetrics` and `EpisodeTracker` share."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import TypeAlias, cast

import numpy as np

from rri_metrics._inputs import (
    Array,
    TensorLike,
    as_flags,
    as_mask,
    as_operand_or_array,
    named_items,
    wrong_shape,
)
from rri_metrics._options import choice, distinct_names, non_negative, whole_number
from rri_metrics.functional._episodes import EnvSteps
from rri_metrics.functional._reductions import REDUCTIONS, Extras
from rri_metrics.functional._running import Running, StepRules, start

# By name, the values of each extra, or `(values, valid_mask)`.
GivenExtras: TypeAlias = Mapping[str, TensorLike | tuple[TensorLike, TensorLike]]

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
        timed: bool = False,
    ) -> None:
        self.envs = whole_number("num_envs", num_envs)
        self.agents = None if agent_ids is None else tuple(distinct_names("agent_ids", agent_ids))
        self.extras: dict[str, str] = {}
        # Sorted, so that the order in which ranks name them does not matter.
        for name, how in sorted(named_items("extras", {} if extras is None else extras)):
            self.extras[name] = choice(f"extras[{name!r}]", how, REDUCTIONS)
            if name.split("/")[0] in _TAKEN:
                raise ValueError(f"Expected `extras` not named like {_TAKEN}, got {name!r}.")
        self._plain_shape = None if self.agents else (self.envs,)
        reductions = tuple(self.extras.values())
        self.rules = StepRules(_mode(autoreset), non_negative("gamma", gamma), reductions, timed)

    def start(self) -> Running:
        return start(self.envs, len(self.agents) if self.agents else None, self.rules)

    def checked(
        self,
        rewards: object,
        terminated: object,
        truncated: object,
        valid_mask: object,
        extras: object,
    ) -> tuple[EnvSteps, bool]:
        """The arguments of `update` as arrays or tensors, and whether all are surely NumPy's."""
        if (  # one step just as Gymnasium gives it
            valid_mask is None
            and type(rewards) is np.ndarray
            and type(terminated) is np.ndarray
            and type(truncated) is np.ndarray
            and rewards.shape == terminated.shape == truncated.shape == self._plain_shape
            and terminated.dtype is truncated.dtype is _BOOL
            and rewards.dtype.char in "df"
        ):
            if extras is None and not self.extras:
                return (rewards, terminated, truncated, None, None), True
            given, plain = self._extras(extras, rewards.shape)
            return (rewards, terminated, truncated, None, given), plain
        rewards = as_operand_or_array("rewards", rewards)
        terminated = _flags("terminated", terminated)
        shape = terminated.shape
        if len(shape) not in (1, 2) or shape[-1] != self.envs:
            expected = f"[{self.envs}] or [T, {self.envs}], for `num_envs`"
            raise wrong_shape("terminated", expected, terminated)
        truncated = self.truncations(truncated, terminated)
        per_agent = (*shape, len(self.agents)) if self.agents else shape
        if rewards.shape != per_agent:
            raise wrong_shape("rewards", f"{list(per_agent)}, to match `terminated`", rewards)
        mask = None if valid_mask is None else _mask(valid_mask, per_agent, "`rewards`")
        return (rewards, terminated, truncated, mask, self._extras(extras, shape)[0]), False

    def _extras(self, extras: object, shape: tuple[int, ...]) -> tuple[Extras | None, bool]:
        extras = {} if extras is None else extras
        given = extras if type(extras) is dict else dict(named_items("extras", extras))
        if given.keys() != self.extras.keys():
            raise ValueError(f"Expected the `extras` {list(self.extras)}, got {list(given)}.")
        columns, masks, plain = [], [], True
        for name in self.extras:
            values, mask = given[name], None
            if type(values) is tuple and len(values) == 2 and _axes(values[0]) == len(shape):
                values, mask = values[0], _mask(values[1], shape, "`terminated`")
                plain = plain and type(mask) is np.ndarray
            if type(values) is not np.ndarray or values.dtype.char not in "df?":
                values, plain = as_operand_or_array(name, values), False
            if values.shape != shape:
                raise wrong_shape(name, f"{list(shape)}, like `terminated`", values)
            columns.append(values)
            masks.append(mask)
        return Extras(columns, masks) if columns else None, plain

    def truncations(self, truncated: object, terminated: Array) -> Array:
        if truncated is False or truncated is np.False_:
            return terminated & False
        flags = _flags("truncated", truncated)
        if flags.shape != terminated.shape:
            raise wrong_shape("truncated", f"{list(terminated.shape)}, like `terminated`", flags)
        return flags

    def per_env(self, name: str, value: object) -> Array:
        values = as_operand_or_array(name, value)
        if values.shape != (self.envs,):
            raise wrong_shape(name, f"[{self.envs}]", values)
        return values

    def env_mask(self, mask: object) -> Array:
        return np.ones(self.envs, bool) if mask is None else as_flags(self.per_env("mask", mask))


def arrays_in(steps: EnvSteps) -> list[Array]:
    extras = steps[4]
    arrays = steps[:4] if extras is None else (*steps[:4], *extras.values, *extras.masks)
    return [x for x in arrays if x is not None]


def map_steps(change: Callable[[Array], Array], steps: EnvSteps) -> EnvSteps:
    def changed(arrays: Iterable[Array | None]) -> list[Array | None]:
        return [x if x is None else change(x) for x in arrays]

    extras = steps[4]
    extras = extras and Extras(list(map(change, extras.values)), changed(extras.masks))
    return cast(EnvSteps, (*changed(steps[:4]), extras))


def _flags(name: str, value: object) -> Array:
    if type(value) is np.ndarray and value.dtype is _BOOL:
        return value
    return as_flags(as_operand_or_array(name, value))


def _mask(value: object, shape: tuple[int, ...], like: str) -> Array | None:
    if type(value) is np.ndarray and value.shape == shape:
        return _flags("valid_mask", value)
    return as_mask(value, shape, like)


def _axes(value: object) -> int:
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
