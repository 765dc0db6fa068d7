"""Turn users' arguments into tensors, or say what is wrong with them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

TensorLike: TypeAlias = Tensor | np.ndarray | np.generic | float | Sequence[Any]
Array: TypeAlias = Tensor | np.ndarray

_READY = frozenset({torch.float32, torch.float64, torch.int64, torch.int32, torch.bool})
_READY_ARRAYS = frozenset(map(np.dtype, ("float32", "float64", "int64", "bool")))


def as_tensor(name: str, value: object) -> Tensor:
    """`value` as a real tensor, which may share its memory. Python floats keep all 64 bits."""
    if isinstance(value, Tensor):
        if value.is_complex() or value.layout is not torch.strided:
            raise ValueError(f"Expected `{name}` to be real and dense, got {value.type()}.")
        return value
    if not isinstance(value, list | tuple) or not _holds_tensors(value):
        return torch.from_numpy(as_array(name, value))
    # NumPy would drop their gradients and wait for their device.
    parts = [as_tensor(name, part) for part in value]
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"Expected the items of `{name}` to have one shape, got several.")
    device = next((part.device for part in parts if not part.is_cpu), parts[0].device)
    with torch.autocast("cpu", enabled=False):  # it refuses to stack the other half type
        return torch.stack(of_one_dtype([move(part, device) for part in parts]))


def _holds_tensors(items: Sequence[Any]) -> bool:
    types = set(map(type, items))
    if any(issubclass(own, Tensor) for own in types):
        return True
    nested = types & {list, tuple}
    return bool(nested) and any(_holds_tensors(item) for item in items if type(item) in nested)


def of_one_dtype(tensors: list[Tensor]) -> list[Tensor]:
    """Mixed types in 64 bits. Torch itself would round integers to the narrowest float."""
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) == 1:
        return tensors
    needs_float = any(dtype.is_floating_point or dtype is torch.uint64 for dtype in dtypes)
    return [tensor.to(torch.float64 if needs_float else torch.int64) for tensor in tensors]


def as_array(name: str, value: object) -> np.ndarray:
    """`value`, which is no tensor, as a real array that torch can wrap. It may share memory."""
    if isinstance(value, np.ma.MaskedArray):
        raise ValueError(f"Expected `{name}` to be a plain array, got a masked one; fill it first.")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Expected `{name}` to be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Expected `{name}` to hold real numbers, got {value!r:.80}.")
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    if array.dtype.char == "Q":  # what Python's integers from 2^63 become; torch knows only "L"
        array = array.view(np.uint64)
    # NumPy calls a reversed axis of length 1 contiguous; torch refuses its stride.
    if array.flags.carray and array.dtype.isnative and min(array.shape, default=2) > 1:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def as_operand(name: str, value: object) -> Tensor:
    """`as_tensor`, with half precision and the small and unsigned integers widened."""
    if isinstance(value, Tensor) and value.dtype in _READY and value.layout is torch.strided:
        return value
    tensor = as_tensor(name, value)
    if tensor.dtype in _READY:
        return tensor
    if tensor.is_floating_point():
        return tensor.float()
    if tensor.dtype is torch.uint64 and not (tensor.is_cpu and tensor.long().ge(0).all()):
        return tensor.double()
    return tensor.long()


def as_operand_or_array(name: str, value: object) -> Array:
    """`as_operand`, but a plain NumPy array stays one: small ones are much cheaper to copy."""
    if type(value) is np.ndarray and value.dtype in _READY_ARRAYS:
        return value
    return as_operand(name, value)


def as_mask(value: object, shape: tuple[int, ...], like: str) -> Tensor | None:
    """A `valid_mask` as booleans. It must have `shape`, which is that of `like`."""
    if value is None:
        return None
    mask = as_operand("valid_mask", value)
    if mask.shape != shape:
        raise wrong_shape("valid_mask", f"{list(shape)}, like {like}", mask)
    return mask if mask.dtype is torch.bool else mask != 0


def python_scalar(value: Any) -> Any:
    """The Python value in a tensor or array without axes. Anything else stays as it is."""
    is_scalar = isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0
    return value.item() if is_scalar else value


def named_items(name: str, value: object) -> list[tuple[str, Any]]:
    """The items of a mapping with names as keys."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ValueError(f"Expected `{name}` to map names to values, got {value!r:.80}.")
    return list(value.items())


def wrong_shape(name: str, expected: str, got: Array) -> ValueError:
    return ValueError(f"Expected `{name}` to have shape {expected}, got {list(got.shape)}.")


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`, without waiting for an accelerator where that is safe."""
    if tensor.device == device:
        return tensor
    # A copy from pinned memory would still be reading it after we return.
    return tensor.to(device, non_blocking=tensor.is_cpu and not tensor.is_pinned())
