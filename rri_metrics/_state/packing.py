"""A metric's state as one byte tensor: the form in which it is synced, merged and saved.

The bytes are `RRIM`, the length of the header (8 bytes), the header (JSON), and the little-endian
data of each tensor that the header mentions, in order.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from rri_metrics._inputs import move
from rri_metrics._state.forks import serial_on_host

VERSION = 2

# JSON data and tensors. What stands under each key depends on the kind of metric.
Content: TypeAlias = dict[str, Any]

_PREFIX = struct.Struct("<4sQ")
_MAGIC = b"RRIM"
_DTYPES = {torch.float64: "<f8", torch.int64: "<i8", torch.uint64: "<u8", torch.bool: "|b1"}


@serial_on_host
def pack(content: Mapping[str, object], device: torch.device) -> UInt8[Tensor, "bytes"]:
    """Pack JSON data and tensors. No value is read, so `device` is not waited for."""
    data: list[Tensor] = []

    def encode(node: Tensor) -> Content:
        if node.numel():
            flat = node.detach().clone(memory_format=torch.contiguous_format).view(-1)
            data.append(move(flat.view(torch.uint8), device))
        return {"dtype": _DTYPES[node.dtype], "shape": node.shape}

    header = json.dumps(
        {**content, "version": VERSION}, default=encode, sort_keys=True, separators=(",", ":")
    ).encode()
    head = np.frombuffer(bytearray(_PREFIX.pack(_MAGIC, len(header)) + header), np.uint8)
    return torch.cat([move(torch.from_numpy(head), device), *data])


def unpack(packed: object, source: str) -> Content:
    """What `pack` got, on the CPU."""
    data = as_bytes(packed, source)
    offset = 0

    def decode(node: Content) -> Content | Tensor:
        nonlocal offset
        if node.keys() != {"dtype", "shape"} or node["dtype"] not in _DTYPES.values():
            return node
        array = np.frombuffer(data, node["dtype"], math.prod(node["shape"]), offset)
        offset += array.nbytes
        return torch.from_numpy(array.reshape(node["shape"]).copy())

    try:
        magic, length = _PREFIX.unpack_from(data)
        offset = _PREFIX.size + length
        content: Content = json.loads(data[_PREFIX.size : offset], object_hook=decode)
        version = content["version"]
    except (struct.error, ValueError, TypeError, KeyError):
        raise _not_a_state(source) from None
    if version not in range(1, VERSION + 1):
        raise ValueError(
            f"The state of {source} has format version {version}, and this release of rri_metrics "
            f"reads up to version {VERSION}; upgrade it."
        )
    if magic != _MAGIC or offset != len(data):
        raise _not_a_state(source)
    return content


def as_tuples(node: Any) -> Any:
    """JSON made lists of our tuples."""
    return tuple(map(as_tuples, node)) if type(node) is list else node


def as_bytes(packed: object, source: str) -> bytes:
    if not isinstance(packed, Tensor) or packed.dtype != torch.uint8 or packed.ndim != 1:
        raise _not_a_state(source)
    return packed.cpu().numpy().tobytes()


def _not_a_state(source: str) -> ValueError:
    return ValueError(f"The state of {source} is damaged, or is not a state of rri_metrics.")
