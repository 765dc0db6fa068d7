"""The arrays in a glTF file's buffers."""

import base64
from functools import cache
from typing import Any, TypeAlias

import numpy as np

GltfObject: TypeAlias = dict[str, Any]  # as the JSON has it

COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Accessors:
    """`accessors[index]` is an array `[count, width]`, which must not be written to."""

    def __init__(self, document: GltfObject, binary_chunk: bytes) -> None:
        self._document, self._binary_chunk = document, binary_chunk
        self._buffer = cache(self._load_buffer)

    def __getitem__(self, index: int) -> np.ndarray:
        accessor = self._document["accessors"][index]
        dtype = np.dtype(COMPONENTS[accessor["componentType"]])
        count, width = accessor["count"], WIDTHS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._view(accessor, dtype, count, width)
        else:  # The zeros take no memory, however many the file claims.
            values = np.broadcast_to(np.zeros(width, dtype), (count, width))
        if sparse := accessor.get("sparse"):
            index_type = np.dtype(COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._view(sparse["indices"], index_type, sparse["count"], 1)[:, 0]
            values = values.copy()
            values[rows] = self._view(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and dtype.kind != "f":
            values = np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _view(self, source: GltfObject, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self._document["bufferViews"][source["bufferView"]]
        start = view.get("byteOffset", 0)
        data = self._buffer(view["buffer"])[start : start + view["byteLength"]]
        offset, row = source.get("byteOffset", 0), width * dtype.itemsize
        stride = view.get("byteStride") or row
        if (needed := offset + (count - 1) * stride + row) > len(data):
            raise ValueError(f"it is cut: an accessor needs {needed:,} bytes, got {len(data):,}.")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))

    def _load_buffer(self, index: int) -> memoryview:
        if (uri := self._document["buffers"][index].get("uri")) is None:
            return memoryview(self._binary_chunk)
        if not uri.startswith("data:"):
            raise ValueError(f"its data is in another file, {uri!r:.80}; save it as one GLB.")
        return memoryview(base64.b64decode(uri.partition(",")[2]))
