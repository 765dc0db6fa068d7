"""The table of `Moments` for float64 samples: a row per key, in the columns of `MomentColumns`."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics._host import on_host
from rri_metrics.functional._numerics import namespace, quietly, suits_numpy

_Tables = TypeVar("_Tables", Tensor, np.ndarray)
_NOTHING = {"sum": 0.0, "amin": math.inf, "amax": -math.inf}


def by_row(
    samples: Float64[Tensor, "rows samples"], mask: Bool[Tensor, "*#rows samples"] | None
) -> Float64[Tensor, "rows 7"]:
    if suits_numpy(samples, mask):
        # NumPy reduces the rows of a transposed array several times as slowly.
        own = (x if x is None else np.ascontiguousarray(on_host(x)) for x in (samples, mask))
        return torch.from_numpy(quietly(_in_numpy, *own))
    return _table(samples, mask, lambda x, how: getattr(x, how)(1), lambda x: x[:, None])


def by_group(
    samples: Float64[Tensor, "rows samples"],
    mask: Bool[Tensor, "*#rows samples"] | None,
    group: Int64[Tensor, "samples"],
    groups: int,
) -> Float64[Tensor, "keys 7"]:
    """The rows of each group in turn, in time linear in both samples and groups."""

    def reduced(values: Tensor, how: str) -> Tensor:
        start = values.new_full((len(values), groups), _NOTHING[how])
        return start.scatter_reduce(1, group.expand_as(values), values, how).T.flatten()

    return _table(samples, mask, reduced, lambda x: x.view(groups, -1).T[:, group])


def merged(tables: Float64[Tensor, "parts keys 7"]) -> Float64[Tensor, "keys 7"]:
    if suits_numpy(tables):
        own = on_host(tables)
        return torch.from_numpy(quietly(_merged, own.sum(0), own))
    return _merged(tables.sum(0), tables.detach())


def _merged(summed: _Tables, tables: _Tables) -> _Tables:
    """Put right the columns of `summed` that are no sums."""
    size, total, low, high = (tables[..., column] for column in (0, 1, 3, 4))
    # Chan's rule: add the spread of the parts' means about the common mean.
    shift = total / size.clip(1) - total.sum(0) / size.sum(0).clip(1)
    summed[:, 2] += (size * shift * shift).sum(0)
    xp = namespace(tables)
    summed[:, 3], summed[:, 4] = xp.amin(low, 0), xp.amax(high, 0)
    return summed


def _table(
    samples: Tensor,
    mask: Tensor | None,
    reduced: Callable[[Tensor, str], Tensor],
    spread: Callable[[Tensor], Tensor],
) -> Tensor:
    """`reduced` gives one value per key, and `spread` hands that back to each of its samples."""
    values = samples.detach()
    finite = values.abs() < math.inf
    others = ~finite
    if mask is not None:
        finite, others = finite & mask, others & mask
    size, total = reduced(finite.double(), "sum"), reduced(samples.where(finite, 0.0), "sum")
    deviations = (values - spread(total.detach() / size)).where(finite, 0.0)
    columns = (
        size,
        total,
        reduced(deviations * deviations, "sum"),
        reduced(values.where(finite, math.inf), "amin"),
        reduced(values.where(finite, -math.inf), "amax"),
        reduced(others.double(), "sum"),
        reduced(values.where(others, 0.0), "sum"),
    )
    return torch.stack(columns, 1)


def _in_numpy(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """`_table` by row. It skips `where`, which is slow, if there is nothing to leave out."""
    table = np.zeros((7, len(values)))
    size, total, squares, low, high, nonfinite, nonfinite_total = table
    np.add.reduce(values, 1, out=total)
    if (mask is None or mask.all()) and math.isfinite(total.sum()):
        size += values.shape[1]
        deviations, lows, highs = values - (total / size)[:, None], values, values
    else:
        finite = np.isfinite(values)
        others = ~finite
        if mask is not None:
            finite, others = finite & mask, others & mask
        np.add.reduce(finite, 1, out=size)
        np.add.reduce(np.where(finite, values, 0.0), 1, out=total)
        if others.any():
            np.add.reduce(others, 1, out=nonfinite)
            np.add.reduce(np.where(others, values, 0.0), 1, out=nonfinite_total)
        deviations = np.where(finite, values - (total / size)[:, None], 0.0)
        lows, highs = np.where(finite, values, math.inf), np.where(finite, values, -math.inf)
    deviations *= deviations
    np.add.reduce(deviations, 1, out=squares)
    np.minimum.reduce(lows, 1, out=low)
    np.maximum.reduce(highs, 1, out=high)
    return table.T
