"""The arguments of `update`, as the `measure` of a user's metric gets them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from rri_metrics._inputs import as_operand, as_tensor, widen

_T = TypeVar("_T")
_NUMBERS = (int, float, np.number, np.bool_)


class Arguments:
    """Numbers become tensors, which go through `place`. Containers keep their form."""

    def __init__(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        place: Callable[[Tensor], Tensor],
    ) -> None:
        self._place = place
        self._from_bytes: list[Tensor] = []
        self._args = [self._prepared(f"argument {i + 1}", x) for i, x in enumerate(args)]
        self._kwargs = {name: self._prepared(name, x) for name, x in kwargs.items()}

    def passed_to(self, function: Callable[..., _T]) -> _T:
        if not self._from_bytes:
            return function(*self._args, **self._kwargs)
        try:
            with _IndexAsMasks(self._from_bytes):
                return function(*self._args, **self._kwargs)
        except (IndexError, TypeError, RuntimeError) as error:
            if "bool" not in str(error).lower():  # torch says so wherever it wants a mask
                raise
            raise ValueError(
                f"`measure` failed: {error}. A `uint8` argument arrives as float64; call `.bool()` "
                "on a mask, or `.long()` on indices."
            ) from error

    def _prepared(self, name: str, value: object) -> object:
        if isinstance(value, Mapping):
            return {key: self._prepared(str(key), x) for key, x in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            named: Any = value
            return type(named)(*map(self._prepared, named._fields, named))
        if isinstance(value, list | tuple) and _holds_arrays(value):
            items = [self._prepared(name, x) for x in value]
            return items if isinstance(value, list) else tuple(items)
        if not _holds_numbers(value):
            return value
        tensor = as_tensor(name, value)
        if tensor.dtype is not torch.uint8:
            tensor = as_operand(name, tensor)
            return self._place(tensor.long() if tensor.dtype is torch.int32 else tensor)
        # As bytes, pixels would overflow. As integers, a mask would index by position.
        self._from_bytes.append(widen(self._place(tensor)))
        return self._from_bytes[-1]


class _IndexAsMasks(TorchFunctionMode):
    """Lets some float tensors index as masks. Torch refuses all other floats as an index."""

    def __init__(self, masks: list[Tensor]) -> None:
        super().__init__()
        self._masks = {id(mask) for mask in masks}

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Any = None,
    ) -> object:
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            index = tree_map(lambda x: x != 0 if id(x) in self._masks else x, args[1])
            args = (args[0], index, *args[2:])
        return func(*args, **(kwargs or {}))


def _holds_arrays(items: Sequence[object]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, Tensor | np.ndarray) for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return nested and any(_holds_arrays(x) for x in items if isinstance(x, list | tuple))


def _holds_numbers(value: object) -> bool:
    """Going by the first item. Anything else, such as a list of names, is passed on as it is."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSU"
    if isinstance(value, list | tuple):
        return not value or isinstance(value[0], _NUMBERS) or _holds_numbers(value[0])
    return isinstance(value, Tensor)
