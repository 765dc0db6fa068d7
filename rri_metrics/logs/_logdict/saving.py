"""A logdict in a file.

The file holds `_PREAMBLE`, a JSON header, the bytes of each tensor in the header's order, and the
CRC-32 of all that. Numbers are little-endian.
"""

import json
import math
import os
import shutil
import struct
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path

import torch
from torch import Tensor

from rri_metrics.logs._logdict.core import logdict
from rri_metrics.logs._logdict.trees import Tree

_MAGIC = b"rri-logs"
_VERSION = 1
_PREAMBLE = struct.Struct("<8sIQ")  # magic, version, length of the header
_CHECKSUM = struct.Struct("<I")
_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}


def save(logs: logdict, path: str | os.PathLike[str]) -> None:
    """Write `logs` to `path`. A reader, or a crash, finds the old file or the new one, whole.

    A file that is replaced keeps its permissions. Named tuples are refused, because only unpickling
    could restore them.
    """
    if not isinstance(logs, logdict):
        raise ValueError(f"Expected `logs` to be a logdict, got {type(logs).__name__}.")
    logs = logdict(logs)  # unflattening may have made one that `load` would refuse
    tensors: list[Tensor] = []
    axes = {name: dict(axis) for name, axis in logs.steps.items()}
    header = json.dumps(_describe((logs.data, axes), tensors)).encode()
    start = _PREAMBLE.pack(_MAGIC, _VERSION, len(header)) + header
    with _replacing(Path(path)) as file:
        file.write(start)
        checksum = zlib.crc32(start)
        for tensor in tensors:
            # A fresh copy: viewing as bytes needs stride 1, which `contiguous` does not promise.
            flat = tensor.new_empty(tensor.numel(), device="cpu").copy_(tensor.flatten())
            content = flat.view(torch.uint8).numpy().data
            file.write(content)
            checksum = zlib.crc32(content, checksum)
        file.write(_CHECKSUM.pack(checksum))


def load(path: str | os.PathLike[str]) -> logdict:
    """The logs that `save` wrote to `path`, on the CPU. Nothing is unpickled.

    Raises:
        ValueError: The file is foreign, damaged or from a newer release.
    """
    with open(path, "rb") as file:
        preamble = file.read(_PREAMBLE.size)
        if len(preamble) < _PREAMBLE.size or not preamble.startswith(_MAGIC):
            raise ValueError(f"{path} is not a file of saved logs, or is damaged.")
        _, version, header_length = _PREAMBLE.unpack(preamble)
        if version > _VERSION:
            raise ValueError(
                f"{path} has format version {version}, newer than {_VERSION}; upgrade rri-metrics."
            )
        if not _is_intact(file):
            raise ValueError(f"{path} is damaged: its checksum does not match.")
        file.seek(_PREAMBLE.size)
        try:
            data, axes = _restore(json.loads(file.read(header_length)), file)
            return logdict(data, **axes)
        except (ValueError, TypeError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None


def _describe(tree: Tree, tensors: list[Tensor]) -> dict[str, object]:
    """`tree` as JSON. Its leaves are appended to `tensors`."""
    if isinstance(tree, Tensor):
        tensors.append(tree.detach())
        return {"dtype": str(tree.dtype), "shape": list(tree.shape)}
    if type(tree) is tuple:
        return {"tuple": [_describe(branch, tensors) for branch in tree]}
    if isinstance(tree, dict) and all(isinstance(key, str | int) for key in tree):
        return {"dict": [[key, _describe(branch, tensors)] for key, branch in tree.items()]}
    raise ValueError(
        "Expected `logs` to nest in plain tuples, or in dicts with strings or integers as keys, "
        f"got {tree!r:.80}."
    )


def _restore(node: Tree, file: BufferedIOBase) -> Tree:
    if "tuple" in node:
        return tuple(_restore(branch, file) for branch in node["tuple"])
    if "dict" in node:
        return {key: _restore(branch, file) for key, branch in node["dict"]}
    dtype = _DTYPES[node["dtype"]]
    size = math.prod(node["shape"]) * dtype.itemsize
    if size > _remaining(file):
        raise ValueError("it ends before its tensors do.")
    content = torch.empty(size, dtype=torch.uint8, device="cpu")
    file.readinto(content.numpy().data)
    return content.view(dtype).reshape(node["shape"])


def _remaining(file: BufferedIOBase) -> int:
    """The bytes between here and the checksum."""
    return os.fstat(file.fileno()).st_size - _CHECKSUM.size - file.tell()


def _is_intact(file: BufferedIOBase) -> bool:
    file.seek(0)
    checksum = 0
    while block := file.read(min(_remaining(file), 1 << 20)):
        checksum = zlib.crc32(block, checksum)
    return file.read() == _CHECKSUM.pack(checksum)


@contextmanager
def _replacing(path: Path) -> Iterator[BufferedIOBase]:
    """A new file that takes the place of `path` once it is complete and on disk."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                _copy_permissions(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode and the group that it refers to, as far as this user and file system allow."""
    if (group := old.stat().st_gid) != new.stat().st_gid:
        with suppress(OSError):
            os.chown(new, -1, group)
    with suppress(OSError):
        shutil.copymode(old, new)
