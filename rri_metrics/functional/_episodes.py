"""The rules that turn the steps of a vector environment into episodes."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics.functional._numerics import can_look_at, last_true


class Running(NamedTuple):
    """Each environment's unfinished episode."""

    returns: Float64[Tensor, "envs agents"]
    discounted: Float64[Tensor, "envs agents"]
    length: Int64[Tensor, "envs"]
    skipping: Bool[Tensor, "envs"]  # the next step only resets the environment
    number: Int64[Tensor, "envs"]


class Ends(NamedTuple):
    """Slot k of an environment is its k-th episode in a block, starting with the running one."""

    finished: Bool[Tensor, "slots envs"]  # the next five mean something only here
    number: Int64[Tensor, "slots envs"]
    returns: Float64[Tensor, "slots envs agents"]
    discounted: Float64[Tensor, "slots envs agents"]
    length: Int64[Tensor, "slots envs"]
    truncated: Bool[Tensor, "slots envs"]
    ended: Bool[Tensor, "time envs"]  # whether a step is the last of its episode
    slot: Int64[Tensor, "time envs"]


def start(envs: int, agents: int) -> Running:
    returns = torch.zeros(envs, agents, dtype=torch.float64, device="cpu")
    zeros = torch.zeros(envs, dtype=torch.int64, device="cpu")
    return Running(returns, returns, zeros, zeros.bool(), zeros)


def drop(running: Running, mask: Bool[Tensor, "envs"]) -> Running:
    """Forget the episode and the pending skip of each environment in `mask`."""
    return running._replace(
        returns=running.returns.masked_fill(mask[:, None], 0.0),
        discounted=running.discounted.masked_fill(mask[:, None], 0.0),
        length=running.length.masked_fill(mask, 0),
        skipping=running.skipping & ~mask,
    )


def advance(
    running: Running,
    rewards: Float64[Tensor, "time envs agents"],
    terminated: Bool[Tensor, "time envs"],
    truncated: Bool[Tensor, "time envs"],
    *,
    skip_after_end: bool,
    gamma: float,
) -> tuple[Running, Ends]:
    """Take a block of at least one step, without a loop over time or a wait for an accelerator."""
    ended = terminated | truncated
    is_step = torch.ones_like(ended)
    if skip_after_end:
        ended = _real_ends(ended, running.skipping)
        is_step = ~torch.cat([running.skipping[None], ended[:-1]])
        rewards = rewards.masked_fill(~is_step[..., None], 0.0)
    ends_so_far = _count_along_time(ended)
    slot, open_slot = ends_so_far - ended.long(), ends_so_far[-1]
    slots = 1 + (int(open_slot.max()) if can_look_at(ended) else len(ended))

    length = _sum_by_slot(running.length, is_step.long(), slot, slots)
    cut = _sum_by_slot(torch.zeros_like(open_slot), (ended & ~terminated).long(), slot, slots)
    returns = discounted = _sum_by_slot(running.returns, rewards, slot, slots)
    if gamma != 1:
        first_step = (length.cumsum(0) - length - running.length + 1).gather(0, slot)
        position = (_count_along_time(is_step) - first_step).clamp(min=0).double()
        discounts = (position * math.log(gamma)).exp() if gamma else (position == 0).double()
        discounted = _sum_by_slot(running.discounted, rewards * discounts[..., None], slot, slots)

    index = torch.arange(slots, device=slot.device)[:, None]
    at_open = open_slot, torch.arange(len(open_slot), device=slot.device)
    still_running = (x[at_open] for x in (returns, discounted, length))
    per_slot = (index < open_slot, running.number + index, returns, discounted, length, cut.bool())
    return (
        Running._make([*still_running, ended[-1] & skip_after_end, running.number + open_slot]),
        Ends(*per_slot, ended, slot),
    )


def _real_ends(flags: Tensor, skipping: Tensor) -> Tensor:
    """A skipped step ends nothing, whatever it says: of a run of flags, every other one counts."""
    flags = torch.cat([flags[:1] & ~skipping, flags[1:]])
    if can_look_at(flags) and not (flags[1:] & flags[:-1]).any():
        return flags
    time = torch.arange(len(flags), device=flags.device)[:, None]
    return flags & ((time - last_true(~flags, 0)) & 1).bool()


def _count_along_time(flags: Tensor) -> Tensor:
    return flags.T.contiguous().cumsum(1).T.contiguous()  # faster than along the outer axis


def _sum_by_slot(carried: Tensor, steps: Tensor, slot: Tensor, slots: int) -> Tensor:
    """Each episode is summed alone: differences of a running sum would spread a NaN or a 1e30."""
    sums = torch.cat([carried[None], carried.new_zeros(slots - 1, *carried.shape)])
    return sums.scatter_add(0, slot[..., None].expand_as(steps) if steps.ndim == 3 else slot, steps)
