"""The Point Cloud Library's PCD: ASCII, binary or compressed."""

import io
import re
import struct

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._files.parts import Part, check_size
from rri_metrics.geometry._files.text import check_width, coordinates, lines_of


def read(data: bytes) -> list[Part]:
    with needs_extra("geometry"):
        from pypcd4.pypcd4 import MetaData, PointCloud

    if not (end := re.search(rb"(?<![^\r\n])[ \t]*DATA[ \t]+\w+[ \t]*(\r?\n|\r|\Z)", data)):
        raise ValueError("it has no PCD header, from `VERSION` to `DATA`.")
    # pypcd4 would name the padding fields `_` with Python's global random generator.
    lines = [
        re.sub(r"\b_\b", lambda field: f"padding{field.start()}", line)
        for line in lines_of(data[: end.end()])
    ]
    header, body = MetaData.parse_header(lines), data[end.end() :]
    if not {"x", "y", "z"} <= set(header.fields):
        raise ValueError(f"expected the fields x, y and z, got {', '.join(header.fields)}.")
    if sum(header.count) > max(len(data), 10_000):
        raise ValueError(f"it is cut: expected {sum(header.count):,} values for each point.")
    if not header.points and not body.strip(b"\0 \r\n"):
        return []

    if header.data == "ascii":  # pypcd4 would round to float32, and takes only single spaces.
        rows = lines_of(body)
        check_size(len(rows), header.points, "points")
        check_width(rows, sum(header.count))
        columns = [sum(header.count[: header.fields.index(axis)]) for axis in "xyz"]
        return [Part(coordinates(rows, columns))]

    size = header.points * header.build_dtype().itemsize
    if header.data != "binary":
        packed, unpacked = struct.unpack("<II", body[:8].ljust(8, b"\0"))
        check_size(unpacked, size, "bytes when unpacked")
        size = 8 + packed
    # PCL pads its files with zeros.
    check_size(len(body[:size]) + len(body[size:].rstrip(b"\0\r\n")), size, "bytes of data")
    file = io.BytesIO("\n".join([*lines, ""]).encode() + body)
    cloud = PointCloud.from_fileobj(io.BufferedReader(file))
    return [Part(np.stack([cloud.pc_data[axis] for axis in "xyz"], axis=1).astype(float))]
