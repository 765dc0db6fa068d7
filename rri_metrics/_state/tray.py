"""Ready-made slots for a run of like batches. Filling one costs a third of cloning a batch."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

SLOTS = 64

_describe = attrgetter("shape", "dtype", "is_cpu", "requires_grad", "layout")


def form_of(batch: Sequence[Any]) -> list[Any]:
    """Equal for two batches if one fits where the other did, and passes the same checks."""
    return [_describe(x) if type(x) is Tensor else type(x) for x in batch]


class Tray:
    """Room for `SLOTS` batches of plain CPU tensors, all of one form."""

    @staticmethod
    def suits(batch: Sequence[Any]) -> bool:
        return all(
            x is None or (type(x) is Tensor and x.is_cpu and not x.requires_grad) for x in batch
        )

    def __init__(self, like: Sequence[Any]) -> None:
        with torch.inference_mode(False):  # or it could be filled only in that mode
            self._stacks = [x if x is None else x.new_empty(SLOTS, *x.shape) for x in like]
            self._slots = list(
                zip(*(x.unbind() for x in self._stacks if x is not None), strict=True)
            )
        self.filled = 0

    def put(self, batch: Sequence[Any]) -> None:
        torch._foreach_copy_(self._slots[self.filled], [x for x in batch if x is not None])
        self.filled += 1

    def take(self) -> list[Tensor | None]:
        """Empty the tray into one batch."""
        batch = [x if x is None else x[: self.filled].flatten(0, 1).clone() for x in self._stacks]
        self.filled = 0
        return batch
