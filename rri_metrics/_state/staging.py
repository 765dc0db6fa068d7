"""A queue of checked batches. A tensor operation costs microseconds however small its input, so
many small batches are measured as one."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import Array, move

Batch: TypeAlias = Sequence[Array | None]

# The queue is full at any of these. The last two keep a formula's temporaries in the CPU's cache.
_MAX_BATCHES = 1024
_MAX_ROWS = 2**15
_MAX_ELEMENTS = 2**19
_ACCELERATOR_FACTOR = 16  # there, launches cost more than memory

_kind = attrgetter("device", "dtype")


class Queue:
    """A batch is a few arrays that share their first axis. All but the first may be None.

    Args:
        copies: If false, batches keep their memory and gradients, and the queue is never full.
    """

    def __init__(self, *, copies: bool = True) -> None:
        self.copies = copies
        self.clear()

    def clear(self) -> None:
        self.groups: defaultdict[tuple[Any, ...], list[Batch]] = defaultdict(list)
        self._load = 0.0

    def add(self, label: Hashable, batch: Batch) -> bool:
        """Queue `batch`, and say whether the queue is full."""
        key, kept = [label], []
        for array in batch:
            key.append(None if array is None else array.ndim > 1 and array.shape[1:])
            if array is None or not self.copies:
                kept.append(array)
            elif isinstance(array, Tensor):
                kept.append((array.detach() if array.requires_grad else array).clone())
            else:
                kept.append(array.copy())
        self.groups[tuple(key)].append(kept)
        self._load += max(1 / _MAX_BATCHES, _share(batch[0]))
        return self._load >= 1 and self.copies

    def joined(self, device: torch.device) -> Iterator[tuple[Hashable, list[Any]]]:
        """The batches of each label and trailing shape as one, in order, as tensors on `device`."""
        for (label, *_), batches in self.groups.items():
            columns = [_join(column, device) for column in zip(*batches, strict=True)]
            length, share = len(columns[0]), _share(columns[0])
            if share <= 2:
                yield label, columns
                continue
            rows = math.ceil(length / share)
            for start in range(0, length, rows):
                yield label, [x if x is None else x[start : start + rows] for x in columns]


def _share(array: Any) -> float:
    """How much of a full queue a batch with this first array is."""
    shape = array.shape
    share: float = max(shape[0] / _MAX_ROWS, math.prod(shape) / _MAX_ELEMENTS)
    return share / _ACCELERATOR_FACTOR if isinstance(array, Tensor) and not array.is_cpu else share


def _join(column: Sequence[Any], device: torch.device) -> Any:
    first = column[0]
    if first is None:
        return None
    if isinstance(first, np.ndarray) and first.dtype == object:  # text: it stays on the host
        return np.concatenate(column)
    runs = []
    for _, alike in groupby(column, _kind):
        run = list(alike)
        if isinstance(run[0], np.ndarray):
            joined = torch.from_numpy(np.concatenate(run))
        else:
            joined = torch.cat(run) if len(run) > 1 else run[0]
        runs.append(move(joined, device))
    if len({run.dtype for run in runs}) > 1:
        # Torch would round large integers to float32.
        wide = torch.float64 if any(run.is_floating_point() for run in runs) else torch.int64
        runs = [run.to(wide) for run in runs]
    return torch.cat(runs) if len(runs) > 1 else runs[0]
