"""The values of a CPU tensor for NumPy. `Tensor.numpy` would leave the tensor unresizable."""

import ctypes
from typing import overload

import numpy as np
import torch
from torch import Tensor

DTYPES: dict[torch.dtype, np.dtype] = {
    getattr(torch, name): np.dtype(name)
    for name in ("float32", "float64", "int32", "int64", "uint64", "bool")
}
SMALL = 2**14  # elements up to which a call into torch costs more than copying them


def to_bytes(tensor: Tensor) -> bytes:
    """A copy of a small, plain CPU tensor, in a third of the time of `clone`."""
    if tensor.is_contiguous() and not tensor.is_neg():
        try:
            if address := tensor.data_ptr():
                return ctypes.string_at(address, tensor.nbytes)
        except RuntimeError:  # inside `torch.func`, a tensor has no memory of its own
            pass
    return _shared(tensor).tobytes()


@overload
def on_host(array: Tensor | np.ndarray) -> np.ndarray: ...
@overload
def on_host(array: Tensor | np.ndarray | None) -> np.ndarray | None: ...
def on_host(array: object) -> object:
    """A plain tensor as a NumPy array that must not be written to. Anything else stays as it is."""
    if not isinstance(array, Tensor):
        return array
    tensor = array if array.is_cpu else array.detach().cpu()
    if tensor.numel() <= SMALL and tensor.dtype in DTYPES:
        return np.ndarray(tensor.shape, DTYPES[tensor.dtype], to_bytes(tensor))
    return _shared(tensor)


def refuse_vmap(tensor: Tensor) -> Tensor:
    """The tensor behind the wrappers of `torch.func`. Those of `vmap` hide an axis."""
    functorch = torch._C._functorch
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            raise ValueError("A metric cannot be updated inside `vmap`; return the values from it.")
        tensor = functorch.get_unwrapped(tensor)
    return tensor


def _shared(tensor: Tensor) -> np.ndarray:
    with torch._C._DisableFuncTorch():
        own = refuse_vmap(tensor).detach().resolve_neg()
        return np.from_dlpack(own if own.data_ptr() else own.clone())  # zeros may have no memory
