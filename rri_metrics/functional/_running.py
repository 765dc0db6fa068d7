"""The unfinished episodes of a vector environment, as NumPy arrays or as tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
from torch import Tensor

from rri_metrics._inputs import Array
from rri_metrics.functional._reductions import Reductions


class StepRules:
    """The options that turn steps into episodes. With `timed`, each end has its `clock`."""

    def __init__(
        self, autoreset: str, gamma: float, reductions: Sequence[str], timed: bool
    ) -> None:
        self.timed = timed
        self.autoreset, self.gamma, self.extras = autoreset, gamma, Reductions(reductions)
        # Gamma and 1 as arrays, which NumPy takes faster than Python's numbers.
        self.operands = np.array(gamma), np.array(1, np.int64)
        blocks = (fresh for _, fresh in self.extras.blocks)
        self.fresh = [np.array(x) for x in (0.0, 0.0, 1.0, np.int64(0), *blocks)]  # of `sums`


class Running(NamedTuple):
    """Each environment's unfinished episode. No array is written to once it is in here."""

    # What starts afresh with each episode: the return, the discounted return, the discount of the
    # next reward, the length, and the blocks of the extras. The first three may have an agent axis.
    sums: Sequence[Array]
    skipping: Array  # the next step belongs to no episode, and the sums mean nothing
    missed: Array  # the episode began before we looked, so it will not count
    number: Array  # of the episodes that have counted
    seen: Array  # for each extra, whether any step has had a value
    clock: int  # the steps so far, by which a window tells which episodes ended together

    @property
    def has_steps(self) -> Array:
        _, _, _, length, *_ = self.sums
        return (length > 0) & ~self.skipping

    def mapped(self, change: Callable[[Array], Array]) -> "Running":
        skipping, missed, number, seen = map(change, self[1:5])
        return Running(tuple(map(change, self.sums)), skipping, missed, number, seen, self.clock)


def start(envs: int, agents: int | None, rules: StepRules) -> Running:
    """With `agents=None`, there is no axis of agents."""
    returns = np.zeros((envs,) if agents is None else (envs, agents))
    discount = np.ones((envs,) if agents is None else (envs, 1))
    zeros, never = np.zeros(envs, np.int64), np.zeros(envs, bool)
    blocks = (np.full((envs, width), fresh, order="F") for width, fresh in rules.extras.blocks)
    seen = np.zeros(len(rules.extras.hows), bool)
    return Running((returns, returns, discount, zeros, *blocks), never, never, zeros, seen, 0)


def restart(running: Running, rules: StepRules, mask: Array, mid_episode: bool) -> Running:
    """Forget the episode and the pending skip of each environment in `mask`."""
    return running._replace(
        sums=afresh(writable(running.sums), rules, mask),
        skipping=running.skipping & ~mask,
        missed=running.missed | mask if mid_episode else running.missed & ~mask,
    )


def writable(sums: Sequence[Array]) -> tuple[Array, ...]:
    """What `afresh` may be given, from the sums of a `Running`."""
    return tuple([x.copy("K") if isinstance(x, np.ndarray) else x for x in sums])


def afresh(sums: Sequence[Array], rules: StepRules, mask: Array) -> tuple[Array, ...]:
    """The sums with a new episode where `mask` is true. NumPy's arrays are written to."""
    if isinstance(mask, np.ndarray):
        at = mask.nonzero()[0]
        for array, fresh in zip(sums, rules.fresh):  # noqa: B905
            array[at] = fresh  # type: ignore[assignment]
        return tuple(sums)
    masks = {1: mask, 2: mask[:, None]}
    pairs = zip(cast("Sequence[Tensor]", sums), rules.fresh, strict=True)
    return tuple(x.masked_fill(masks[x.ndim], fresh.item()) for x, fresh in pairs)
