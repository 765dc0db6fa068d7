"""The rules that turn the steps of a vector environment into episodes.

They are one recurrence over steps, on either NumPy arrays or tensors. NumPy is several times as
fast on the CPU; tensors give gradients, and never wait for an accelerator.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from rri_metrics.functional._numerics import quietly

# For each reduction of an extra: where an episode starts, and how it takes a value.
REDUCTIONS: dict[str, tuple[float, Callable[[Any, Any, Any], Any]]] = {
    "sum": (0.0, lambda xp, so_far, value: so_far + value),
    "mean": (0.0, lambda xp, so_far, value: so_far + value),
    "last": (0.0, lambda xp, so_far, value: value),
    "max": (-math.inf, lambda xp, so_far, value: xp.maximum(so_far, value)),
    "min": (math.inf, lambda xp, so_far, value: xp.minimum(so_far, value)),
    "any": (0.0, lambda xp, so_far, value: xp.where(abs(value) > 0, 1.0, so_far)),
}


class StepRules:
    """The options of the recurrence. NumPy takes an array faster than a Python number."""

    def __init__(self, autoreset: str, gamma: float, reductions: tuple[str, ...]) -> None:
        self.autoreset, self.gamma, self.reductions = autoreset, gamma, reductions
        self.operands = np.array(gamma), np.array(1, np.int64)
        extras = (x for how in reductions for x in (REDUCTIONS[how][0], 0))
        # What a new episode has in the first four fields of `Running`, and in its extras.
        self.fresh = [
            np.array(x, np.int64 if type(x) is int else float) for x in (0.0, 0.0, 1.0, 0, *extras)
        ]


class Running(NamedTuple):
    """Each environment's unfinished episode. The first three may have an axis of agents."""

    returns: Any
    discounted: Any
    discount: Any  # of the next reward
    length: Any
    skipping: Any  # the next step belongs to no episode
    number: Any
    extras: tuple[Any, ...]  # for each extra, its reduction so far and then its number of values

    def mapped(self, change: Callable[[Any], Any]) -> "Running":
        return Running._make([*map(change, self[:-1]), tuple(map(change, self.extras))])


def start(envs: int, agents: int | None, rules: StepRules) -> Running:
    """With `agents=None`, there is no axis of agents."""
    returns = np.zeros((envs,) if agents is None else (envs, agents))
    discount = np.ones((envs,) if agents is None else (envs, 1))
    zeros = np.zeros(envs, np.int64)
    extras = [np.full(envs, fresh) for fresh in rules.fresh[4:]]
    return Running(returns, returns, discount, zeros, zeros != 0, zeros, tuple(extras))


def drop(running: Running, mask: Any, rules: StepRules) -> Running:
    """Forget the episode and the pending skip of each environment in `mask`."""
    copies = [x.copy() if type(x) is np.ndarray else x for x in (*running[:4], *running.extras)]
    return _restarted(copies, mask, rules, running.skipping & ~mask, running.number)


def advance(
    running: Running, rules: StepRules, steps: Sequence[Any]
) -> tuple[Running, list[Any] | None]:
    """Take one step or a time-first block.

    Args:
        running: Of the same array type as `steps`.
        rules: The options.
        steps: Rewards, terminated, truncated, the rewards' mask, and for each extra its values and
            their mask. A mask may be None.

    Returns:
        The next `running`, and None or columns with a row per episode, in order of their ends: the
        environment, number, return, discounted return, length, terminated, and `Running.extras`.
        Tensors have a row for every step of every environment, of length 0 unless it is an end.
    """
    return quietly(_step if steps[1].ndim == 1 else _block, running, rules, steps)


def _block(running: Running, rules: StepRules, steps: Sequence[Any]) -> tuple[Running, Any]:
    ends = []
    for step in zip(*([None] * len(steps[1]) if x is None else x for x in steps), strict=True):
        running, ended = _step(running, rules, step)
        if ended is not None:
            ends.append(ended)
    join: Any = np.concatenate if type(steps[1]) is np.ndarray else torch.cat
    return running, [join(column) for column in zip(*ends, strict=True)] if ends else None


def _step(before: Running, rules: StepRules, step: Sequence[Any]) -> tuple[Running, Any]:
    returns, discounted, discount, length, skipping, number, extras = before
    reward, terminated, truncated, valid = step[:4]
    xp: Any = np if type(reward) is np.ndarray else torch
    if valid is not None:
        reward = xp.where(valid, reward, 0.0)
    if extras:
        extras = _reduced(xp, rules, extras, step[4:])
    # A skipped step is added like any other, and then cleared like the end of an episode.
    gamma, one = rules.operands if xp is np else (rules.gamma, 1)
    returns, discounted = returns + reward, discounted + reward * discount
    discount, length = discount * gamma, length + one

    ends, all_false = None, bytes(len(number))  # comparing bytes costs a tenth of `any`
    if xp is torch:
        over = terminated | truncated | skipping
        ended, env = over ^ skipping, torch.arange(len(over), device=over.device)
        ends = [env, number, returns, discounted, length * ended, terminated, *extras]
        number = number + ended
    elif not all_false == terminated.tobytes() == truncated.tobytes():
        over = ended = terminated | truncated
        if skipping.tobytes() != all_false:
            over, ended = ended | skipping, ended > skipping
        env = ended.nonzero()[0]
        ends = [env, number[env], returns[env], discounted[env], length[env], terminated[env]]
        if extras:
            ends += [x[env] for x in extras]
        number = number.copy()
        number[env] = ends[1] + one
    elif skipping.tobytes() != all_false:
        over, ended = skipping, terminated.copy()
    else:
        after = returns, discounted, discount, length, skipping, number, extras
        return tuple.__new__(Running, after), None
    if rules.autoreset == "next_step":
        skipping = ended
    elif rules.autoreset == "never":
        skipping = over
    own = [returns, discounted, discount, length, *extras]
    return _restarted(own, over, rules, skipping, number), ends


def _reduced(
    xp: Any, rules: StepRules, extras: Sequence[Any], given: Sequence[Any]
) -> tuple[Any, ...]:
    reduced = []
    columns = extras[::2], extras[1::2], given[::2], given[1::2]
    for how, so_far, count, values, present in zip(rules.reductions, *columns, strict=True):
        values = values.astype(np.float64) if xp is np else values.to(torch.float64, copy=True)
        taken = REDUCTIONS[how][1](xp, so_far, values)
        if present is None:
            reduced += [taken, count + 1]
        else:
            reduced += [xp.where(present, taken, so_far), count + present]
    return tuple(reduced)


def _restarted(own: list[Any], mask: Any, rules: StepRules, skipping: Any, number: Any) -> Running:
    """Start the sums and extras in `own` afresh where `mask` is true. NumPy's are written to."""
    if type(mask) is np.ndarray:
        at = mask.nonzero()[0]
        for array, fill in zip(own, rules.fresh):  # noqa: B905
            array[at] = fill
    else:
        masks = {1: mask, 2: mask[:, None]}
        own = [
            x.masked_fill(masks[x.ndim], y.item()) for x, y in zip(own, rules.fresh, strict=True)
        ]
    return tuple.__new__(Running, (*own[:4], skipping, number, tuple(own[4:])))


def extra_values(rules: StepRules, extras: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each extra of finished episodes, and where it exists. Of no values, `sum` and `any` are 0."""
    return [
        (
            value / count.clip(1) if how == "mean" else value,
            count >= (0 if how in ("sum", "any") else 1),
        )
        for how, value, count in zip(rules.reductions, extras[::2], extras[1::2], strict=True)
    ]
