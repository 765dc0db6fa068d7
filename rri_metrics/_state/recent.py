"""The rows of the newest steps in each group."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float64, Int64
from torch import Tensor

from rri_metrics._inputs import move
from rri_metrics._state.accumulator import Accumulator
from rri_metrics._typing import Self
from rri_metrics.functional._numerics import can_look_at, last_true


@dataclass(frozen=True, eq=False)
class Recent(Accumulator):
    """For each group, the fewest newest whole steps that hold at least `size` rows.

    Rows are in order within each group, and neighbours with one `step` are of one step. A row
    without a valid sample is only padding, which an accelerator cannot drop without being waited
    for. A merge only joins, so no rank pushes another out. Old rows go in `trimmed`.
    """

    size: int
    keys: tuple[str | None, ...]  # the groups
    samples: Float64[Tensor, "rows columns"]
    valid: Bool[Tensor, "rows columns"]
    group: Int64[Tensor, "rows"]
    step: Int64[Tensor, "rows"]
    widest: tuple[int, ...]  # for each group, the most rows that one step can have

    @classmethod
    def empty(cls, size: int, widest: dict[str | None, int], columns: int) -> Self:
        samples = torch.empty(0, columns, dtype=torch.float64, device="cpu")
        none = torch.empty(0, dtype=torch.int64, device="cpu")
        return cls(size, tuple(widest), samples, samples.bool(), none, none, (*widest.values(),))

    def merge(self, *others: Self) -> Self:
        parts = [self, *(part for part in others if part.keys)]
        if len(parts) == 1:
            return self
        widest: dict[str | None, int] = {}
        for part in parts:
            for key, rows in zip(part.keys, part.widest, strict=True):
                widest[key] = max(rows, widest.get(key, 0))
        keys, position = tuple(widest), {key: index for index, key in enumerate(widest)}

        def groups_of(part: Recent) -> Tensor:
            if part.keys == keys:
                return part.group
            renumbered = torch.tensor([position[key] for key in part.keys], device="cpu")
            return move(renumbered, part.group.device)[part.group]

        columns = zip(*((x.samples, x.valid, groups_of(x), x.step) for x in parts), strict=True)
        samples, valid, group, step = map(torch.cat, columns)
        return type(self)(self.size, keys, samples, valid, group, step, (*widest.values(),))

    def apart_from(self, other: Self) -> Self:
        """With steps that are neither `other`'s nor any to come, which count up from 0."""
        if not len(self.step):
            return self
        lowest = torch.nn.functional.pad(other.step, (0, 1)).min()
        return replace(self, step=self.step - self.step.max() + lowest - 1)

    def trimmed(self) -> Self:
        if not len(self.step):
            return self
        padding = len(self.keys)
        group, order = self.group.where(self.valid.any(1), padding).sort(stable=True)
        step, row = self.step[order], torch.arange(len(group), device=group.device)
        # A row stays if the newer steps of its group hold too few.
        closes_step = (step != step.roll(-1)) | (group != group.roll(-1)) | (row == len(row) - 1)
        end_of_step = len(row) - last_true(closes_step.flip(0), 0).flip(0)
        newer = torch.searchsorted(group, group, right=True) - end_of_step
        keep = (newer < self.size) & (group < padding)
        if can_look_at(keep):
            kept = row[keep]
        else:
            most = sum(self.size - 1 + rows for rows in self.widest)
            kept = keep.byte().argsort(stable=True)[-most:]
        rows = order[kept]
        valid = self.valid[rows] & keep[kept, None]
        return replace(
            self, samples=self.samples[rows], valid=valid, group=self.group[rows], step=step[kept]
        )

    def reported(self, samples: bool) -> Self:
        return self.trimmed()
