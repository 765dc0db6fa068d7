"""The rules that turn the steps of a vector environment into episodes."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics.functional._numerics import last_true


class Running(NamedTuple):
    """Each environment's unfinished episode."""

    returns: Float64[Tensor, "envs agents"]
    discounted: Float64[Tensor, "envs agents"]
    length: Int64[Tensor, "envs"]
    skipping: Bool[Tensor, "envs"]  # the next step only resets the environment
    number: Int64[Tensor, "envs"]


class Ends(NamedTuple):
    """The episodes that end at each step. The other fields mean something only where `ended`."""

    ended: Bool[Tensor, "time envs"]
    returns: Float64[Tensor, "time envs agents"]
    discounted: Float64[Tensor, "time envs agents"]
    length: Int64[Tensor, "time envs"]
    truncated: Bool[Tensor, "time envs"]
    number: Int64[Tensor, "time envs"]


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
    """Take a block of at least one step, without a loop over time or a look at any value."""
    ended = terminated | truncated
    time = torch.arange(len(ended), device=ended.device)[:, None]
    skipped = torch.zeros_like(ended)
    if skip_after_end:
        # A skipped step ends nothing, whatever its flags: of a run of flags, every other counts.
        ended = torch.cat([ended[:1] & ~running.skipping, ended[1:]])
        ended = ended & ((time - last_true(~ended, 0)) & 1).bool()
        skipped = torch.cat([running.skipping[None], ended[:-1]])
        rewards = rewards.masked_fill(skipped[..., None], 0.0)

    # Slot k of an environment is its k-th episode in this block, and slot 0 the running one.
    finished = ended.cumsum(0)
    slot = finished - ended.long()

    def per_slot(carried: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of each step's episode, and that of the episode left running."""
        # Each is summed on its own: differences of a running sum would spread a NaN or a 1e30.
        index = slot[..., None].expand_as(steps)
        sums = torch.cat([carried[None], torch.zeros_like(steps)]).scatter_add(0, index, steps)
        return sums.gather(0, index), sums.gather(0, finished[-1:, :, None].expand_as(sums[:1]))[0]

    # Steps of the episode up to and including each step.
    taken = (~skipped).cumsum(0) + running.length
    at_last_end = (taken * ended).cummax(0).values
    length = taken - torch.cat([torch.zeros_like(taken[:1]), at_last_end[:-1]])

    returns, open_returns = per_slot(running.returns, rewards)
    discounted, open_discounted = returns, open_returns
    if gamma != 1:
        position = (length - 1).clamp(min=0).double()
        discounts = (position * math.log(gamma)).exp() if gamma else (position == 0).double()
        discounted, open_discounted = per_slot(running.discounted, rewards * discounts[..., None])

    skipping = ended[-1] & skip_after_end
    open_length = taken[-1] - at_last_end[-1]
    return (
        Running(
            open_returns, open_discounted, open_length, skipping, running.number + finished[-1]
        ),
        Ends(ended, returns, discounted, length, ~terminated, running.number + slot),
    )
