"""Turn users' arguments into tensors, or say what is wrong with them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

TensorLike: TypeAlias = Tensor | np.ndarray | np.generic | float | Sequence[Any]


def as_tensor(name: str, value: object) -> Tensor:
    """`value` as a real tensor, which may share its memory. Python floats keep all 64 bits."""
    if isinstance(value, Tensor):
        if value.is_complex() or value.layout is not torch.strided:
            raise ValueError(f"Expected `{name}` to be real and dense, got {value.type()}.")
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
        # NumPy would drop their gradients and wait for their device.
        parts = [as_tensor(name, part) for part in value]
        if any(part.shape != parts[0].shape for part in parts):
            raise ValueError(f"Expected the items of `{name}` to have one shape, got several.")
        return torch.stack([part.to(parts[0].device) for part in parts])
    return torch.from_numpy(as_array(name, value))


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
    if array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative:
        # NumPy calls a reversed axis of length 1 contiguous; torch refuses its stride.
        return array if array.size > 1 and 1 not in array.shape else array.copy()
    return array.astype(array.dtype.newbyteorder("="), order="C")
