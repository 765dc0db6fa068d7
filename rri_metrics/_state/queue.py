"""Checked batches that wait to be measured.

A tensor operation costs microseconds however small its input, so many small batches are measured as
one. Nothing here changes once it is made, but for a `Lane` until it is closed.
"""

import math
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rri_metrics import _host
from rri_metrics._inputs import move, of_one_dtype
from rri_metrics._state.accumulator import Accumulator, elements
from rri_metrics._typing import Self

# The queue is full at any of these, over all labels together. The last two keep a formula's
# temporaries in the CPU's cache.
MAX_BATCHES = 1024
MAX_ROWS = 2**16
MAX_ELEMENTS = 2**20
ACCELERATOR_FACTOR = 16  # there, launches cost more than memory
LANE_FLOATS = 1024

# glibc returns freed memory to the system beyond twice the largest block that it has seen freed.
# Until a program frees a large one, each fold would fault its pages in anew, at twice the time.
np.empty(2**24, np.uint8)

tensor_form = attrgetter("shape", "dtype", "device", "layout")
_FORM = {Tensor: tensor_form, np.ndarray: attrgetter("shape", "dtype")}


class BatchLayout(NamedTuple):
    """How arrays that share their first axis are kept. All but the first may be None."""

    row_shapes: tuple[Any, ...]
    kinds: tuple[Any, ...]  # a NumPy dtype for an array kept as bytes; else its device and dtype
    copiers: tuple[Any, ...]
    devices: tuple[torch.device, ...]  # all but the CPU
    load: float  # its share of a full queue


class Batch(NamedTuple):
    label: Hashable
    layout: BatchLayout
    data: Sequence[Any]


class BatchQueue(NamedTuple):
    """A linked list, so that a longer queue shares all of the shorter one."""

    newest: Any = None  # a Batch, a Lane, or the Accumulator of a batch that is measured already
    earlier: Any = None
    length: int = 0
    load: float = 0.0  # 1 is full

    def plus(self, entry: Any) -> Self:
        layout = getattr(entry, "layout", None)
        load = elements(entry) / MAX_ELEMENTS if layout is None else layout.load
        return tuple.__new__(type(self), (entry, self, self.length + 1, self.load + load))

    def is_full(self, held: Accumulator) -> bool:
        """A merge takes time for every key, so a state with many waits for as many batches."""
        return self.load >= 1 or (self.length >= MAX_BATCHES and self.length >= 2 * held.width)

    def closed(self) -> list[Batch | Accumulator]:
        """The entries in order. From now on, its lanes take no more numbers."""
        entries: list[Any] = []
        entry, earlier = self[:2]
        while entry is not None:
            entries.append(entry.closed() if type(entry) is Lane else entry)
            entry, earlier = earlier[:2]
        return entries[::-1]


def forms_of(arrays: Iterable[Any]) -> tuple[Any, ...]:
    """Equal for two batches that pass the same checks and have the same layout."""
    return tuple([_FORM.get(type(x), type)(x) for x in arrays])


@lru_cache(maxsize=4096)
def layout_of(forms: tuple[Any, ...], single: bool, gradients: bool) -> BatchLayout:
    """With `single`, the arrays are one row and lack the first axis. With `gradients`, tensors are
    kept themselves, in place of copies."""
    if strange := [x.__name__ for x in forms if isinstance(x, type) and x is not type(None)]:
        raise ValueError(f"Expected tensors that hold values, got a {strange[0]}.")
    given = [None if x is type(None) else x for x in forms]
    shapes = [x and ((1, *x[0]) if single else tuple(x[0])) for x in given]
    kinds, copiers = zip(*(_way_to_keep(x, single, gradients) for x in given), strict=True)
    devices = tuple({x[2] for x in given if x and len(x) > 2 and x[2].type != "cpu"})
    load = _load([shape for shape in shapes if shape], bool(devices))
    return BatchLayout(tuple(x and x[1:] for x in shapes), kinds, copiers, devices, load)


def _way_to_keep(form: Any, single: bool, gradients: bool) -> tuple[Any, Any]:
    if form is None:
        return None, _same
    shape, dtype, *place = form
    if not place:
        if dtype.hasobject:
            return "text", np.ndarray.copy
        if math.prod(shape):
            return dtype, np.ndarray.tobytes
    elif place[0].type == "cpu" and 0 < math.prod(shape) <= _host.SMALL and not gradients:
        return _host.DTYPES[dtype], _host.to_bytes
    copy = _same if place and gradients else _copy
    return (*place, str(dtype)), (lambda x: copy(x)[None]) if single else copy


def _same(array: Any) -> Any:
    return array


def _copy(array: Any) -> Tensor:
    if type(array) is np.ndarray:
        return torch.from_numpy(array.copy())
    _host.refuse_vmap(array)
    copy: Tensor = (array.detach() if array.requires_grad else array).clone()
    return copy


def _load(shapes: Sequence[Any], on_accelerator: bool) -> float:
    load: float = max(shapes[0][0] / MAX_ROWS, sum(map(math.prod, shapes)) / MAX_ELEMENTS)
    return load / ACCELERATOR_FACTOR if on_accelerator else load


class Lane:
    """Python numbers under one label. It joins the queue with the first, and grows there.

    `values.append` is the whole commit of a number. On a closed lane it raises `BufferError`, as an
    array cannot grow while it is viewed, so no number arrives after the lane was measured.
    """

    __slots__ = ("_view", "label", "values")
    layout = BatchLayout(((),), (np.dtype("float64"),), (), (), 0.0)

    def __init__(self, label: Hashable, first: float) -> None:
        self.label, self.values = label, array("d", [first])

    def took(self, number: float) -> bool:
        if len(self.values) >= LANE_FLOATS:
            return False
        try:
            self.values.append(number)
        except BufferError:
            return False
        return True

    def closed(self) -> Batch:
        self._view = memoryview(self.values)
        return Batch(self.label, self.layout, [self.values])


def joined(
    batches: Iterable[Batch], device: torch.device
) -> Iterator[tuple[Hashable, list[list[Any]]]]:
    """For each label and row shape, its rows in order: on `device`, in pieces of bounded size."""
    groups: dict[tuple[Hashable, Any], list[Batch]] = {}
    for batch in batches:
        groups.setdefault((batch.label, batch.layout.row_shapes), []).append(batch)
    for (label, row_shapes), group in groups.items():
        if len(group) == 1 and group[0].layout.load <= 2:  # as in every `forward`
            parts = map(_join, zip(group[0].data), group[0].layout.kinds, row_shapes)
            yield label, [[move(x, device) if isinstance(x, Tensor) else x for x in parts]]
            continue
        runs = [
            list(map(_join, zip(*(x.data for x in run), strict=True), kinds, row_shapes))
            for kinds, run in groupby(group, attrgetter("layout.kinds"))
        ]
        yield label, _pieces([_column(parts, device) for parts in zip(*runs, strict=True)], device)


def _join(items: Sequence[Any], kind: Any, row_shape: Any) -> Any:
    if isinstance(kind, np.dtype):
        data = np.frombuffer(bytearray().join(items), kind)
        return torch.from_numpy(data.reshape(-1, *row_shape))
    if kind is None or len(items) == 1:
        return items[0]
    return np.concatenate(items) if kind == "text" else torch.cat(list(items))


def _column(parts: Sequence[Any], device: torch.device) -> Any:
    if not isinstance(parts[0], Tensor):  # text stays on the host
        return parts[0] if parts[0] is None else np.concatenate(parts)
    moved = [move(part, device) for part in parts]
    return torch.cat(of_one_dtype(moved)) if len(moved) > 1 else moved[0]


def _pieces(columns: list[Any], device: torch.device) -> list[list[Any]]:
    load = _load([x.shape for x in columns if x is not None], device.type != "cpu")
    if load <= 2:
        return [columns]
    length = len(columns[0])
    rows = math.ceil(length / load)
    starts = range(0, length, rows)
    return [[x if x is None else x[at : at + rows] for x in columns] for at in starts]
