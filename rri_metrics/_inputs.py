"""Turn users' arguments into tensors, or say what is wrong with them."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

TensorLike: TypeAlias = Tensor | np.ndarray | np.generic | float | Sequence[Any]
Array: TypeAlias = Tensor | np.ndarray

_READY = frozenset({torch.float32, torch.float64, torch.int64, torch.int32, torch.bool})
_READY_ARRAYS = frozenset(map(np.dtype, ("float32", "float64", "int64", "bool")))
_SEQUENCES = (list, tuple, deque)
_ArrayT = TypeVar("_ArrayT", bound=Array)


def as_tensor(name: str, value: object) -> Tensor:
    """`value` as a real tensor, which may share its memory. Python floats keep all 64 bits."""
    if isinstance(value, Tensor):
        if value.is_complex() or value.layout is not torch.strided or value.is_nested:
            kind = "a nested tensor" if value.is_nested else value.type()
            raise ValueError(f"Expected `{name}` to be real and dense, got {kind}.")
        return value if type(value) is Tensor else _plain(name, value)
    if not isinstance(value, _SEQUENCES) or not _needs_care(value):
        # On torch 2.4, `from_numpy` would leave an exported program a constant without values.
        return torch.as_tensor(as_array(name, value), device="cpu")
    parts = [as_tensor(name, part) for part in value]
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"Expected the items of `{name}` to have one shape, got several.")
    device = next((part.device for part in parts if not part.is_cpu), parts[0].device)
    with torch.autocast("cpu", enabled=False):  # it refuses to stack the other half type
        return torch.stack(of_one_dtype([move(part, device) for part in parts]))


def _needs_care(items: Iterable[Any]) -> bool:
    """NumPy would drop gradients and masks, and wait for a device."""
    types = set(map(type, items))
    if any(issubclass(own, Tensor | np.ma.MaskedArray) for own in types):
        return True
    nested = {own for own in types if issubclass(own, _SEQUENCES)}
    return bool(nested) and any(_needs_care(item) for item in items if type(item) in nested)


def _plain(name: str, tensor: Any) -> Tensor:
    """The values of a tensor subclass, with their gradients."""
    if torch.compiler.is_dynamo_compiling() or is_fake(tensor):  # being traced, so without values
        return cast(Tensor, tensor)
    if isinstance(tensor, torch.masked.MaskedTensor):
        raise _masked(name)
    if hasattr(tensor, "full_tensor"):  # a DTensor, whose module is slow to import
        placements = zip(tensor.placements, tensor.device_mesh.shape, strict=True)
        if not all(ranks == 1 or own.is_replicate() for own, ranks in placements):
            raise ValueError(
                f"Expected `{name}` to be whole on this rank, got a DTensor placed as "
                f"{tensor.placements}; call `full_tensor()` on every rank first."
            )
        return as_tensor(name, tensor.to_local())
    if not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        return cast(Tensor, tensor.as_subclass(Tensor))
    # It wraps other tensors, and only its own `copy_` knows how to read them.
    plain = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    try:
        plain.copy_(tensor)
    except (RuntimeError, TypeError, AssertionError) as error:
        message = f"Expected `{name}` to be a plain tensor, got a {type(tensor).__name__}."
        raise ValueError(message) from error
    return plain


def _masked(name: str) -> ValueError:
    return ValueError(f"Expected `{name}` to be a plain array, got a masked one; fill it first.")


def of_one_dtype(tensors: list[Tensor]) -> list[Tensor]:
    """Mixed types in 64 bits. Torch itself would round integers to the narrowest float."""
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) == 1:
        return tensors
    needs_float = any(dtype.is_floating_point or dtype is torch.uint64 for dtype in dtypes)
    return [widen(tensor) if needs_float else tensor.long() for tensor in tensors]


def widen(values: Tensor) -> Tensor:
    """`values` in the precision of all our arithmetic: float64, which only MPS lacks."""
    return values.float() if values.is_mps else values.double()


def float64_device(device: torch.device) -> torch.device:
    """Where float64 values for `device` are kept: there, or on the CPU for MPS."""
    return torch.device("cpu") if device.type == "mps" else device


def as_array(name: str, value: object) -> np.ndarray:
    """`value`, which is no tensor, as a real array that torch can wrap. It may share memory."""
    if isinstance(value, np.ma.MaskedArray):
        raise _masked(name)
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
    if (
        type(value) is Tensor
        and value.dtype in _READY
        and value.layout is torch.strided
        and not value.is_nested
    ):
        return value
    tensor = as_tensor(name, value)
    if tensor.dtype in _READY:
        return tensor
    if tensor.is_floating_point():
        return tensor.float()
    if tensor.dtype is torch.uint64 and not (tensor.is_cpu and tensor.long().ge(0).all()):
        return widen(tensor)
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
    return as_flags(mask)


def masked_samples(name: str, value: object, valid_mask: object) -> tuple[Tensor, Tensor | None]:
    """Samples of any shape, and a mask of that shape."""
    samples = as_operand(name, value)
    return samples, as_mask(valid_mask, samples.shape, f"`{name}`")


def as_flags(values: _ArrayT) -> _ArrayT:
    """True where nonzero. NaN is false."""
    if values.dtype == (torch.bool if isinstance(values, Tensor) else bool):
        return values
    return cast(_ArrayT, (values > 0) | (values < 0))


def python_scalar(value: Any) -> Any:
    """The Python value in a tensor or array without axes. Anything else stays as it is."""
    is_scalar = isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0
    return value.item() if is_scalar else value


def named_items(name: str, value: object) -> list[tuple[str, Any]]:
    """The items of a mapping with names as keys."""
    # Iterating over a TensorDict gives its rows, not its keys.
    items = list(value.items()) if isinstance(value, Mapping) else None
    if items is None or not all(isinstance(key, str) for key, _ in items):
        raise ValueError(f"Expected `{name}` to map names to values, got {value!r:.80}.")
    return items


def wrong_shape(name: str, expected: str, got: Array) -> ValueError:
    return ValueError(f"Expected `{name}` to have shape {expected}, got {list(got.shape)}.")


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`, without waiting for an accelerator where that is safe."""
    if tensor.device == device:
        return tensor
    if device.type == "mps":  # which lacks float64, and reads its source after the call
        return (tensor.float() if tensor.dtype is torch.float64 else tensor).to(device)
    # A copy from pinned memory would still be reading it after we return.
    return tensor.to(device, non_blocking=tensor.is_cpu and not tensor.is_pinned())
