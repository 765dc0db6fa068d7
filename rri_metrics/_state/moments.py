"""Count, mean, spread and range of the samples under each key."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float64, Int64, Shaped
from torch import Tensor

from rri_metrics._host import on_host
from rri_metrics._inputs import Array, move
from rri_metrics._state.accumulator import Accumulator, Key
from rri_metrics._typing import Self
from rri_metrics.functional._numerics import namespace, quietly, suits_numpy


class MomentColumns(NamedTuple):
    """The columns of `Moments.table`. Counts are exact up to 2^53."""

    size: Tensor  # the first five describe the finite samples
    total: Tensor
    squares: Tensor  # about the mean
    low: Tensor
    high: Tensor
    nonfinite: Tensor
    nonfinite_total: Tensor  # 0, an infinity or NaN


_NO_SAMPLES = (0.0, 0.0, 0.0, math.inf, -math.inf, 0.0, 0.0)
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "amin": np.minimum, "amax": np.maximum}


@dataclass(frozen=True, eq=False)
class Moments(Accumulator):
    """One row per key. A merge keeps the keys of all sides, in order of appearance."""

    keys: tuple[Key, ...]
    table: Float64[Tensor, "keys 7"]

    @classmethod
    def empty(cls, keys: Iterable[Key] = (), device: torch.device | str = "cpu") -> Self:
        keys = tuple(keys)
        row = torch.tensor(_NO_SAMPLES, dtype=torch.float64, device="cpu")
        return cls(keys, move(row.repeat(len(keys), 1), torch.device(device)))

    @classmethod
    def of(
        cls,
        keys: Iterable[Key],
        samples: Shaped[Tensor, "rows samples"] | Sequence[Shaped[Array, "samples"]],
        mask: Bool[Tensor, "*#rows samples"] | None = None,
        group: Int64[Tensor, "samples"] | None = None,
    ) -> Self:
        """The moments of each key's row of `samples`. The totals keep their gradients.

        With the `group` of each sample, `keys` has one key per row for each group in turn.
        """
        keys, rows = tuple(keys), _stacked(samples)
        if rows.shape[1] == 0:
            if not isinstance(rows, Tensor):
                return cls.empty(keys)
            return cls(keys, cls.empty(keys, rows.device).table + rows.sum())  # with a graph
        if group is not None:
            return cls(keys, _table(rows, mask, _ByGroup(group, len(keys) // len(rows))))
        if not suits_numpy(rows, mask):
            return cls(keys, _table(rows, mask, _Whole()))
        # NumPy reduces the rows of a transposed array several times as slowly.
        own = (x if x is None else np.ascontiguousarray(on_host(x)) for x in (rows, mask))
        return cls(keys, torch.from_numpy(quietly(_table, *own, _Whole())))

    def merge(self, *others: Self) -> Self:
        parts = [part for part in (self, *others) if part.keys]
        if len(parts) < 2:
            return parts[0] if parts else self
        keys, tables = _aligned(parts)
        each, summed = MomentColumns(*tables.unbind(2)), MomentColumns(*tables.sum(0).unbind(1))
        # Chan's rule: add the spread of the parts' means about the common mean.
        shift = each.total / each.size.clamp(min=1) - summed.total / summed.size.clamp(min=1)
        between = (each.size * shift * shift).sum(0).detach()
        merged = summed._replace(
            squares=summed.squares + between, low=each.low.amin(0), high=each.high.amax(0)
        )
        return type(self)(keys, torch.stack(merged, 1))

    @property
    def columns(self) -> MomentColumns:
        return MomentColumns(*self.table.unbind(1))

    def mean(self, *, finite_only: bool = True) -> Float64[Tensor, "keys"]:
        """NaN for a key without samples."""
        total, count = self.sums(finite_only=finite_only)
        return total / count

    def sums(
        self, *, finite_only: bool = False
    ) -> tuple[Float64[Tensor, "keys"], Float64[Tensor, "keys"]]:
        """The sum and the number of the samples."""
        if finite_only:
            return self.table.select(1, 1), self.table.select(1, 0)
        columns = self.columns
        return columns.total + columns.nonfinite_total, columns.size + columns.nonfinite

    def means(self, *, finite_only: bool = True) -> dict[str, Tensor]:
        """The result of `compute()`."""
        return self.by_name(self.mean(finite_only=finite_only).float())

    def statistics(self) -> dict[str, Shaped[Tensor, "keys"]]:
        columns = self.columns
        size = columns.size
        std = (columns.squares / (size - 1)).sqrt().where(size > 1, math.nan)
        return {
            "count": size.long(),
            "mean": self.mean().float(),
            "std": std.float(),
            "sem": (std / size.sqrt()).float(),
            "min": columns.low.where(size > 0, math.nan).float(),
            "max": columns.high.where(size > 0, math.nan).float(),
            "nonfinite": columns.nonfinite.long(),
        }

    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The result of `describe()`."""
        named = {name: self.by_name(column) for name, column in self.statistics().items()}
        return {key: {name: named[name][key] for name in named} for key in named["count"]}

    def by_name(self, values: Shaped[Tensor, "keys"]) -> dict[str, Tensor]:
        return dict(zip(map(key_name, self.keys), values.unbind(), strict=True))

    def agrees_with(self, other: Self) -> bool:
        """Equal, but for the order of the keys and the rounding that batching causes."""
        if set(self.keys) != set(other.keys):
            return False
        own, theirs = self.table.cpu(), other.table.cpu()[[other.position[k] for k in self.keys]]
        columns = MomentColumns(*own.unbind(1))
        scale = torch.maximum(columns.low.abs(), columns.high.abs())
        total = (1e-13 * columns.size * scale).nan_to_num(0.0)
        slack = MomentColumns(*torch.zeros_like(own).unbind(1))
        slack = slack._replace(total=total, squares=(total * scale).nan_to_num(0.0))
        same = (own == theirs) | (own.isnan() & theirs.isnan())
        return bool((same | ((own - theirs).abs() <= torch.stack(slack, 1))).all())

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.keys[rows], self.table[rows])


def key_name(key: Key) -> str:
    """How a key appears in results."""
    return key if isinstance(key, str) else "/".join(key)


def _stacked(samples: Any) -> Any:
    if isinstance(samples, Tensor):
        return samples.double()
    if isinstance(samples[0], np.ndarray):
        return np.array(samples, np.float64)
    return torch.stack([row.double() for row in samples])


def _table(samples: Any, mask: Any, over: "_Whole | _ByGroup") -> Any:
    """`Moments.table` of float64 samples, as tensors or as NumPy arrays."""
    xp = namespace(samples)
    values = samples if xp is np else samples.detach()
    total: Any = over.reduced(values) if xp is np and mask is None else None
    if total is not None and math.isfinite(total.sum()):  # nothing to leave out; `where` is slow
        nonfinite = nonfinite_total = xp.zeros(len(values))
        size, mean = nonfinite + values.shape[1], total / values.shape[1]
        deviations, lows, highs = values - over.spread(mean), values, values
    else:
        finite = abs(values) < math.inf
        others = ~finite
        if mask is not None:
            finite, others = finite & mask, others & mask
        size, nonfinite = over.reduced(finite), over.reduced(others)
        total = over.reduced(xp.where(finite, samples, 0.0))
        nonfinite_total = over.reduced(xp.where(others, values, 0.0))
        mean = (total if xp is np else total.detach()) / size
        deviations = xp.where(finite, values - over.spread(mean), 0.0)
        lows, highs = xp.where(finite, values, math.inf), xp.where(finite, values, -math.inf)
    deviations *= deviations
    spread = over.reduced(deviations), over.reduced(lows, "amin"), over.reduced(highs, "amax")
    columns = (size, total, *spread, nonfinite, nonfinite_total)
    return np.array(columns).T if xp is np else torch.stack(columns, 1)


class _Whole:
    """Reduces `[rows, samples]` to one float64 per row."""

    def reduced(self, values: Any, how: str = "sum") -> Any:
        if type(values) is np.ndarray:
            return _UFUNCS[how].reduce(values, 1, np.float64)
        return values.sum(1, dtype=torch.float64) if how == "sum" else getattr(values, how)(1)

    def spread(self, reduced: Any) -> Any:
        return reduced[:, None]


class _ByGroup(NamedTuple):
    """Reduces `[rows, samples]` to one value per group and row, in time linear in both."""

    group: Tensor
    groups: int

    def reduced(self, values: Tensor, how: str = "sum") -> Tensor:
        by_sample = values.T.double()
        nothing = {"sum": 0.0, "amin": math.inf, "amax": -math.inf}[how]
        start = by_sample.new_full((self.groups, len(values)), nothing)
        index = self.group[:, None].expand_as(by_sample)
        return start.scatter_reduce(0, index, by_sample, how).flatten()

    def spread(self, reduced: Tensor) -> Tensor:
        return reduced.view(self.groups, -1)[self.group].T


def _aligned(parts: Sequence[Moments]) -> tuple[tuple[Key, ...], Float64[Tensor, "parts keys 7"]]:
    """All keys, and under each one its rows, padded with empty ones."""
    if all(part.keys == parts[0].keys for part in parts):
        return parts[0].keys, torch.stack([part.table for part in parts])
    rows: dict[Key, list[int]] = {}
    for row, key in enumerate((key for part in parts for key in part.keys), start=1):
        rows.setdefault(key, []).append(row)
    depth = max(map(len, rows.values()))
    index = torch.tensor([own + [0] * (depth - len(own)) for own in rows.values()], device="cpu")
    device = parts[0].table.device
    table = torch.cat([Moments.empty([""], device).table, *(part.table for part in parts)])
    picked = table.index_select(0, move(index.T.flatten(), device))
    return tuple(rows), picked.view(depth, len(rows), -1)
