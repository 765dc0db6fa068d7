"""Copies of checked arrays, and how many such batches are joined into one.

A small array on the CPU is kept as bytes, which are cheaper to copy and to join than tensors.
"""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics import _host
from rri_metrics._inputs import Array, move, of_one_dtype
from rri_metrics._state.tracing import is_exporting

# A load of 1 fills the queue. A longer one would gain nothing: the allocator would return its pages
# to the system after each fold, and fault them in anew.
MAX_ROWS = 2**16
MAX_ELEMENTS = 3 * 2**17
PIECE_ELEMENTS = 2**20  # that a formula gets at once, so that its temporaries stay in the cache
ACCELERATOR_FACTOR = 32  # there, launches cost more than memory

Shape: TypeAlias = tuple[int, ...]
# An array's shape, its dtype and, for a tensor, its device.
ArrayForm: TypeAlias = tuple[Shape, np.dtype] | tuple[Shape, torch.dtype, torch.device]
# How an array is kept: as bytes of this dtype, as objects, or as a tensor like this. The name of a
# torch dtype stands for it, because NumPy's dtypes refuse to be compared with one.
Keeping: TypeAlias = np.dtype | Literal["text"] | tuple[torch.device | None, str]
Kept: TypeAlias = bytes | array | Array  # type: ignore[type-arg]

_FORMS: dict[type, Callable[..., ArrayForm | None]] = {
    Tensor: attrgetter("shape", "dtype", "device"),
    np.ndarray: attrgetter("shape", "dtype"),
    type(None): lambda _: None,
}
_LOOKS: dict[type, Callable[..., Hashable]] = {
    Tensor: attrgetter("shape", "dtype", "device", "layout")
}


class BatchLayout(NamedTuple):
    """How arrays that share their first axis are kept. All but the first may be None."""

    row_shapes: tuple[Shape | None, ...]
    keepings: tuple[Keeping | None, ...]
    copiers: tuple[Callable[..., Kept | None], ...]
    devices: tuple[torch.device, ...]  # all but the CPU
    load: float  # its share of a full queue


class Batch(NamedTuple):
    label: Hashable
    layout: BatchLayout
    data: Sequence[Kept | None]


def forms_of(arrays: Iterable[Array | None]) -> tuple[ArrayForm | None, ...]:
    """Equal for two batches that have the same layout."""
    return tuple([_FORMS.get(type(x), _form_of_stand_in)(x) for x in arrays])


def look_of(arguments: Iterable[object]) -> Hashable:
    """Equal for arguments that any check of types and shapes treats alike."""
    try:
        return tuple([_LOOKS.get(type(x), type)(x) for x in arguments])
    except RuntimeError:  # a nested tensor has no shape
        return None


def _form_of_stand_in(tensor: Tensor) -> ArrayForm:
    if not is_exporting():  # which traces `forward` on stand-ins for tensors
        raise ValueError(f"Expected tensors that hold values, got a {type(tensor).__name__}.")
    return tensor.shape, tensor.dtype, tensor.device


@lru_cache(maxsize=4096)
def layout_of(forms: tuple[ArrayForm | None, ...], single: bool, borrow: bool) -> BatchLayout:
    """With `single`, the arrays are one row and lack the first axis. With `borrow`, tensors are
    kept themselves, with their graphs, in place of copies."""
    shapes = [x and ((1, *x[0]) if single else tuple(x[0])) for x in forms]
    keepings, copiers = zip(*(_way_to_keep(x, single, borrow) for x in forms), strict=True)
    devices = tuple({x[2] for x in forms if x and len(x) == 3 and x[2].type != "cpu"})
    load = _load([shape for shape in shapes if shape], MAX_ELEMENTS, bool(devices))
    return BatchLayout(tuple(x and x[1:] for x in shapes), keepings, copiers, devices, load)


def _way_to_keep(
    form: ArrayForm | None, single: bool, borrow: bool
) -> tuple[Keeping | None, Callable[..., Kept | None]]:
    if form is None:
        return None, lambda _: None
    size = math.prod(form[0])
    if len(form) == 2:
        if form[1].hasobject:
            return "text", np.ndarray.copy
        if size:
            return form[1], np.ndarray.tobytes
        return (None, str(form[1])), partial(_as_rows, single=single, borrow=False)
    if form[2].type == "cpu" and 0 < size <= _host.SMALL and not borrow:
        return _host.DTYPES[form[1]], _host.to_bytes
    return (form[2], str(form[1])), partial(_as_rows, single=single, borrow=borrow)


def _as_rows(values: Array, *, single: bool, borrow: bool) -> Tensor:
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(values.copy())
    elif not borrow:
        _host.refuse_vmap(values)
        values = (values.detach() if values.requires_grad else values).clone()
    return values[None] if single else values


def _load(shapes: Sequence[Shape], room: int, on_accelerator: bool) -> float:
    load = max(shapes[0][0] / MAX_ROWS, sum(map(math.prod, shapes)) / room)
    return load / ACCELERATOR_FACTOR if on_accelerator else load


def joined(
    batches: Iterable[Batch], device: torch.device
) -> Iterator[tuple[Hashable, list[Array | None]]]:
    """For each label and row shape, its rows in order: numbers as tensors on `device`."""
    groups: dict[tuple[Hashable, tuple[Shape | None, ...]], list[Batch]] = {}
    for batch in batches:
        groups.setdefault((batch.label, batch.layout.row_shapes), []).append(batch)
    for (label, row_shapes), group in groups.items():
        runs = [
            list(map(_join, zip(*(x.data for x in run), strict=True), keepings, row_shapes))
            for keepings, run in groupby(group, attrgetter("layout.keepings"))
        ]
        yield label, [_column(parts, device) for parts in zip(*runs, strict=True)]


def _join(
    items: Sequence[Kept | None], keeping: Keeping | None, row_shape: Shape | None
) -> Array | None:
    if keeping is None or row_shape is None:
        return None
    if isinstance(keeping, np.dtype):
        data = np.frombuffer(bytearray().join(cast("Sequence[bytes]", items)), keeping)
        return torch.from_numpy(data.reshape(-1, *row_shape))
    if keeping == "text":
        return np.concatenate(cast("Sequence[np.ndarray]", items))
    tensors = cast("tuple[Tensor, ...]", items)
    return torch.cat(tensors) if len(tensors) > 1 else tensors[0]


def _column(parts: Sequence[Array | None], device: torch.device) -> Array | None:
    if parts[0] is None:
        return None
    if isinstance(parts[0], np.ndarray):  # text stays on the host
        return np.concatenate(cast("Sequence[np.ndarray]", parts))
    if len(parts) == 1:
        return move(parts[0], device)
    return torch.cat(of_one_dtype([move(x, device) for x in cast("Sequence[Tensor]", parts)]))


def in_pieces(columns: list[Array | None], device: torch.device) -> list[list[Array | None]]:
    """The rows of a joined batch, in pieces of bounded size."""
    shapes = [x.shape for x in columns if x is not None]
    load, length = _load(shapes, PIECE_ELEMENTS, device.type != "cpu"), shapes[0][0]
    if load <= 2:
        return [columns]
    rows = math.ceil(length / load)
    starts = range(0, length, rows)
    return [[x if x is None else x[at : at + rows] for x in columns] for at in starts]
