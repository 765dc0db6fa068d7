"""Count, mean, spread and range of the samples under each key."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float64, Int64, Shaped
from torch import Tensor

from rri_metrics._inputs import move
from rri_metrics._state import tables
from rri_metrics._state.accumulator import Accumulator, StateKey
from rri_metrics._typing import Self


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


@dataclass(frozen=True, eq=False)
class Moments(Accumulator):
    """One row per key. A merge keeps the keys of all sides, in order of appearance."""

    keys: tuple[StateKey, ...]
    table: Float64[Tensor, "keys 7"]

    @classmethod
    def empty(cls, keys: Iterable[StateKey] = (), device: torch.device | str = "cpu") -> Self:
        keys = tuple(keys)
        row = torch.tensor(_NO_SAMPLES, dtype=torch.float64, device="cpu")
        return cls(keys, move(row.repeat(len(keys), 1), torch.device(device)))

    @classmethod
    def of(
        cls,
        keys: Iterable[StateKey],
        samples: Shaped[Tensor, "rows samples"],
        mask: Bool[Tensor, "*#rows samples"] | None = None,
        group: Int64[Tensor, "samples"] | None = None,
    ) -> Self:
        """The moments of each key's row of `samples`. The totals keep their gradients.

        With the `group` of each sample, `keys` has one key per row for each group in turn.
        """
        keys, rows = tuple(keys), samples.double()
        if rows.shape[1] == 0:
            return cls(keys, cls.empty(keys, rows.device).table + rows.sum())  # with a graph
        if group is not None:
            return cls(keys, tables.by_group(rows, mask, group, len(keys) // len(rows)))
        return cls(keys, tables.by_row(rows, mask))

    def merge(self, *others: Self) -> Self:
        parts = [part for part in (self, *others) if part.keys]
        if len(parts) < 2:
            return parts[0] if parts else self
        keys, stacked = _aligned(parts)
        return type(self)(keys, tables.merged(stacked))

    @property
    def columns(self) -> MomentColumns:
        return MomentColumns(*self.table.unbind(1))

    def mean(self, *, finite_only: bool = False) -> Float64[Tensor, "keys"]:
        """NaN for a key without samples. A sample that is not finite shows, as in a list's mean."""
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

    def means(self, *, finite_only: bool = False) -> dict[str, Tensor]:
        """The result of `compute()`."""
        return self.by_name(self.mean(finite_only=finite_only).float())

    def statistics(self) -> dict[str, Shaped[Tensor, "keys"]]:
        columns = self.columns
        size = columns.size
        std = (columns.squares / (size - 1)).sqrt().where(size > 1, math.nan)
        return {
            "count": size.long(),
            "mean": self.mean(finite_only=True).float(),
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

    def where(self, keep: Bool[Tensor, "keys"]) -> Self:
        """Without the samples of the keys where `keep` is false."""
        nothing = self.empty([""], self.table.device).table
        return type(self)(self.keys, self.table.where(keep[:, None], nothing))

    def only(self, keys: Iterable[StateKey]) -> Self:
        """These keys, in this order."""
        keys = tuple(keys)
        if keys == self.keys:
            return self
        position = self.position
        rows = torch.tensor([position[key] for key in keys], dtype=torch.int64, device="cpu")
        return type(self)(keys, self.table[move(rows, self.table.device)])

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.keys[rows], self.table[rows])


def key_name(key: StateKey) -> str:
    """How a key appears in results."""
    return key if isinstance(key, str) else "/".join(key)


def _aligned(
    parts: Sequence[Moments],
) -> tuple[tuple[StateKey, ...], Float64[Tensor, "parts keys 7"]]:
    """All keys, and under each one its rows, padded with empty ones."""
    if all(part.keys == parts[0].keys for part in parts):
        return parts[0].keys, torch.stack([part.table for part in parts])
    rows: dict[StateKey, list[int]] = {}
    for row, key in enumerate((key for part in parts for key in part.keys), start=1):
        rows.setdefault(key, []).append(row)
    depth = max(map(len, rows.values()))
    index = torch.tensor([own + [0] * (depth - len(own)) for own in rows.values()], device="cpu")
    device = parts[0].table.device
    table = torch.cat([Moments.empty([""], device).table, *(part.table for part in parts)])
    picked = table.index_select(0, move(index.T.flatten(), device))
    return tuple(rows), picked.view(depth, len(rows), -1)
