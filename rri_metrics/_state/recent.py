"""The newest rows of samples in each group."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics._inputs import move
from rri_metrics._state.accumulator import Accumulator
from rri_metrics._typing import Self
from rri_metrics.functional._numerics import can_look_at


@dataclass(frozen=True, eq=False)
class Recent(Accumulator):
    """Rows in order within each group. One without a valid sample is only padding, which an
    accelerator cannot drop without being waited for.

    A merge only joins, so no rank pushes another out. Old rows go in `trimmed`.
    """

    size: int
    keys: tuple[Any, ...]  # the groups
    samples: Float64[Tensor, "rows columns"]
    valid: Bool[Tensor, "rows columns"]
    group: Int64[Tensor, "rows"]

    @classmethod
    def empty(cls, size: int, keys: tuple[Any, ...], columns: int) -> Self:
        samples = torch.empty(0, columns, dtype=torch.float64, device="cpu")
        return cls(size, keys, samples, samples.bool(), samples[:, 0].long())

    def merge(self, *others: Self) -> Self:
        parts = (self, *others)
        keys = tuple(dict.fromkeys(key for part in parts for key in part.keys))
        position = {key: index for index, key in enumerate(keys)}

        def groups_of(part: Recent) -> Tensor:
            if part.keys == keys:
                return part.group
            renumbered = torch.tensor([position[key] for key in part.keys], device="cpu")
            return move(renumbered, part.group.device)[part.group]

        columns = ([x.samples for x in parts], [x.valid for x in parts], [*map(groups_of, parts)])
        return type(self)(self.size, keys, *map(torch.cat, columns))

    def trimmed(self) -> Self:
        padding = len(self.keys)
        group, order = self.group.where(self.valid.any(1), padding).sort(stable=True)
        row = torch.arange(len(group), device=group.device)
        age = torch.searchsorted(group, group, right=True) - row  # 1 for a group's newest
        keep = (age <= self.size) & (group < padding)
        if can_look_at(keep):
            kept = row[keep]
        else:
            kept = keep.byte().argsort(stable=True)[-self.size * len(self.keys) :]
        rows = order[kept]
        valid = self.valid[rows] & keep[kept, None]
        return type(self)(self.size, self.keys, self.samples[rows], valid, self.group[rows])

    def reported(self, samples: bool) -> Self:
        return self.trimmed()
