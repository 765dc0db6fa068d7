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

from rri_metrics._inputs import Array, move, of_one_dtype
from rri_metrics._state.tray import SLOTS, Tray, form_of

Batch: TypeAlias = Sequence[Array | None]

# The queue is full at any of these. The last two keep a formula's temporaries in the CPU's cache.
_MAX_BATCHES = 1024
_MAX_ROWS = 2**16
_MAX_ELEMENTS = 2**19
_ACCELERATOR_FACTOR = 16  # there, launches cost more than memory

_LONG_RUN = 16  # like batches after which a tray is worth making

_kind = attrgetter("device", "dtype")


class Queue:
    """A batch is a few arrays that share their first axis. All but the first may be None.

    Args:
        copies: If false, batches keep their memory and their gradients.
    """

    def __init__(self, *, copies: bool = True) -> None:
        self.copies = copies
        self._run: Any = None  # the label and the form of the newest batches
        self._run_length = 0
        self._tray: Tray | None = None
        self._tray_run: Any = None  # those of the batches that it takes
        self._tray_share = 0.0
        self.drop()

    def drop(self) -> None:
        """Forget all batches."""
        if self._tray:
            self._tray.filled = 0
        self._groups: defaultdict[tuple[Any, ...], list[Batch]] = defaultdict(list)
        self.load = 0.0  # 1 is full

    def add(self, label: Hashable, batch: Batch, single: bool = False) -> None:
        """With `single`, the arrays are one row, and lack the first axis."""
        if self._tray and self._tray.single == single and self.add_to_tray(label, batch):
            return
        self._empty_tray()
        rows = [x if x is None else x[None] for x in batch] if single else batch
        share = max(1 / _MAX_BATCHES, _share(rows[0]))
        self._keep(label, list(map(_copy, rows)) if self.copies else rows)
        self.load += share
        if self.copies and share * SLOTS <= 2:
            run = (label, form_of(batch))
            self._run, self._run_length = run, self._run_length + 1 if run == self._run else 1
            if self._run_length == _LONG_RUN and Tray.suits(batch):
                self._tray, self._tray_run, self._tray_share = Tray(batch, single), run, share

    def add_to_tray(self, label: Hashable, batch: Sequence[Any]) -> bool:
        """Take anything that has the form of a long run of earlier batches, and say whether."""
        tray = self._tray
        if tray is None or (label, form_of(batch)) != self._tray_run:
            return False
        tray.put(batch)
        self.load += self._tray_share
        if tray.filled == SLOTS:
            self._empty_tray()
        return True

    def _empty_tray(self) -> None:
        if self._tray is not None and self._tray.filled:
            self._keep(self._tray_run[0], list(map(_copy, self._tray.take())))

    def _keep(self, label: Hashable, batch: Batch) -> None:
        self._groups[(label, *[x if x is None else x.shape[1:] for x in batch])].append(batch)

    def joined(self, device: torch.device) -> Iterator[tuple[Hashable, list[Any]]]:
        """The batches of each label and trailing shape as one, in order, as tensors on `device`."""
        self._empty_tray()
        for (label, *_), batches in self._groups.items():
            columns = [_join(column, device) for column in zip(*batches, strict=True)]
            length, share = len(columns[0]), _share(columns[0])
            if share <= 2:
                yield label, columns
                continue
            rows = math.ceil(length / share)
            for start in range(0, length, rows):
                yield label, [x if x is None else x[start : start + rows] for x in columns]


def _copy(array: Any) -> Any:
    if type(array) is np.ndarray:
        return array.copy()
    return array if array is None else (array.detach() if array.requires_grad else array).clone()


def _share(array: Any) -> float:
    """How much of a full queue a batch with this first array is."""
    shape = array.shape
    share: float = max(shape[0] / _MAX_ROWS, math.prod(shape) / _MAX_ELEMENTS)
    return share if type(array) is np.ndarray or array.is_cpu else share / _ACCELERATOR_FACTOR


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
    return torch.cat(of_one_dtype(runs)) if len(runs) > 1 else runs[0]
