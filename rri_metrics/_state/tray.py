"""Ready-made slots for a run of like batches. Filling one costs a third of copying a batch."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

SLOTS = 64

_DESCRIBE = {
    Tensor: attrgetter("shape", "dtype", "is_cpu", "requires_grad", "layout"),
    np.ndarray: attrgetter("shape", "dtype"),
}


def form_of(batch: Sequence[Any]) -> list[Any]:
    """Equal for two batches if one fits where the other did, and passes the same checks."""
    return [_DESCRIBE.get(type(x), type)(x) for x in batch]


class Tray:
    """Room for `SLOTS` batches of one form."""

    @staticmethod
    def suits(batch: Sequence[Any]) -> bool:
        """NumPy arrays do, and plain CPU tensors."""
        arrays = [x for x in batch if x is not None]
        return all(type(x) is np.ndarray for x in arrays) or all(
            type(x) is Tensor and x.is_cpu and not x.requires_grad for x in arrays
        )

    def __init__(self, like: Sequence[Any], single: bool) -> None:
        self.single = single
        self._tensors = isinstance(like[0], Tensor)
        stack: Any = torch.stack if self._tensors else np.stack
        with torch.inference_mode(False):  # or it could be filled only in that mode
            self._stacks = [x if x is None else stack([x] * SLOTS) for x in like]
            self._slots = list(zip(*(x for x in self._stacks if x is not None), strict=True))
        self.filled = 0

    def put(self, batch: Sequence[Any]) -> None:
        slots, arrays = self._slots[self.filled], [x for x in batch if x is not None]
        if self._tensors:
            torch._foreach_copy_(slots, arrays)
        else:
            for index, slot in enumerate(slots):
                slot[...] = arrays[index]
        self.filled += 1

    def take(self) -> list[Any]:
        """Empty the tray into one batch, which the next `put` overwrites."""
        stacks = [x if x is None else x[: self.filled] for x in self._stacks]
        self.filled = 0
        if self.single:
            return stacks
        return [x if x is None else x.reshape(len(x) * x.shape[1], *x.shape[2:]) for x in stacks]
