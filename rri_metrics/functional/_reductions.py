"""How an episode reduces the further values that come with its steps, its *extras*.

The extras of one reduction are the columns of one block `[envs, extras]`, so that a step takes few
operations however many there are. Arrays are either all NumPy's or all tensors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import Array
from rri_metrics.functional._numerics import namespace

# Each reduction, and what a new episode starts with.
REDUCTIONS = {"sum": 0.0, "any": 0.0, "mean": 0.0, "last": 0.0, "max": -math.inf, "min": math.inf}
_ZERO_WITHOUT_VALUES = ("sum", "any")  # the others need the number of their values


class Extras(NamedTuple):
    """What a step, or a time-first block of steps, has of each extra. A mask may be None."""

    values: Sequence[Array]
    masks: Sequence[Array | None]

    def at(self, step: int) -> "Extras":
        masks = [x if x is None else x[step] for x in self.masks]
        return Extras([x[step] for x in self.values], masks)


class Reductions:
    """The blocks of some extras: one per reduction, and then one of counts if any needs them."""

    def __init__(self, hows: Sequence[str]) -> None:
        self.hows = tuple(hows)
        columns = {how: [i for i, own in enumerate(hows) if own == how] for how in REDUCTIONS}
        self.columns = {how: own for how, own in columns.items() if own}
        self.counted = [i for i, how in enumerate(hows) if how not in _ZERO_WITHOUT_VALUES]
        # The width of each block, and what it starts with.
        self.blocks = [(len(own), REDUCTIONS[how]) for how, own in self.columns.items()]
        if self.counted:
            self.blocks.append((len(self.counted), 0.0))

    def after(self, blocks: Sequence[Array], step: Extras) -> list[Array]:
        """New blocks, with the values of one more step."""
        xp, after = namespace(blocks[0]), []
        for (how, own), so_far in zip(self.columns.items(), blocks, strict=False):
            taken = _taken(how, so_far, _block([step.values[i] for i in own]))
            present = _present([step.masks[i] for i in own])
            after.append(taken if present is None else xp.where(present, taken, so_far))
        if self.counted:
            present = _present([step.masks[i] for i in self.counted])
            after.append(blocks[-1] + (1.0 if present is None else present))
        return after

    def results(self, blocks: Sequence[Array]) -> list[tuple[Array, Array | None]]:
        """Each extra of finished episodes, and where it exists; None is everywhere."""
        counts = dict(zip(self.counted, blocks[-1].T, strict=True)) if self.counted else {}
        results: dict[int, tuple[Array, Array | None]] = {}
        for (how, own), block in zip(self.columns.items(), blocks, strict=False):
            for column, extra in enumerate(own):
                value = block[:, column]
                if how == "mean":
                    value = value / counts[extra].clip(1)
                results[extra] = value, counts[extra] > 0 if extra in counts else None
        return [results[extra] for extra in range(len(self.hows))]


def having_values(steps: Extras, seen: Array) -> Array:
    """`seen`, and also true for each extra that these steps have a value of."""
    if isinstance(seen, np.ndarray):
        if b"\0" not in seen.tobytes():
            return seen
        return np.asarray(seen | [mask is None or bool(mask.any()) for mask in steps.masks])
    always = seen.new_ones(())
    return seen | torch.stack([always if x is None else x.any() for x in steps.masks])  # type: ignore[misc]


def _taken(how: str, so_far: Array, values: Array) -> Array:
    """`values` is a new block, which NumPy may write to."""
    xp = namespace(values)
    if how == "last":
        return values
    if how in ("max", "min"):
        extreme: Array = (xp.maximum if how == "max" else xp.minimum)(so_far, values)
        return extreme
    if how == "any":
        flags = xp.where(xp.isfinite(values), xp.sign(xp.abs(values)), math.nan)
        return _taken("max", so_far, flags)
    if isinstance(values, np.ndarray):
        return np.add(values, so_far, out=values)
    return values + so_far


def _block(columns: Sequence[Array]) -> Array:
    if isinstance(columns[0], np.ndarray):
        return np.array(columns, np.float64).T
    return torch.stack([column.double() for column in cast("Sequence[Tensor]", columns)], 1)


def _present(masks: Sequence[Array | None]) -> Array | None:
    """The masks as a block, or None if there is none."""
    some = next((mask for mask in masks if mask is not None), None)
    if some is None:
        return None
    always = some | True
    present: Array = namespace(some).stack([always if x is None else x for x in masks]).T
    return present
