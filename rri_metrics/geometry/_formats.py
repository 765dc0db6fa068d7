"""Prepare a file's bytes for trimesh: refuse what is cut, and tidy what it would misread.

Each function takes the bytes of one format and returns bytes with the same geometry. Its
`ValueError` states the cause, and the caller adds the file's name.
"""

import json
import re
import struct
from collections.abc import Callable
from itertools import islice

# trimesh reads such geometry as zeros, or without its scale.
PACKED_GLB = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_mesh_quantization"}
TRIANGLE_FAN = 6  # the mode of a GLB primitive that trimesh silently skips


def lines_of(data: bytes) -> list[str]:
    """The lines of a text file that hold something, without comments and outer spaces."""
    text = data.decode("utf-8-sig", errors="replace")  # Other encodings differ only in names.
    if "\0" in text:
        raise ValueError("it is not UTF-8 or ASCII text.")
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return [line for line in lines if line]


def _ply(data: bytes) -> bytes:
    end = re.search(rb"\bend_header[ \t]*(\r?\n|\r|\Z)", data)
    header = [line.split() for line in lines_of(data[: end.end()])] if end else []
    if not end or header[0][0].lower() != "ply":
        raise ValueError("it has no PLY header, from `ply` to `end_header`.")
    header = [words for words in header if words[0] not in ("comment", "obj_info")]
    body = data[end.end() :]
    elements: list[tuple[str, int, list[list[str]]]] = []  # name, rows, properties
    for keyword, *words in header:
        if keyword == "element":
            elements.append((words[0], int(words[1]), []))
        elif keyword == "property":
            elements[-1][2].append(words)
    elements = [element for element in elements if element[1]]
    if any(name == "tristrips" for name, _, _ in elements):
        raise ValueError("it holds triangle strips; save it with plain triangles.")
    text = "".join(" ".join(words) + "\n" for words in header)
    if "ascii" not in header[1]:
        least = sum(rows * sum(map(_least_bytes, own)) for _, rows, own in elements)
        _check_count(len(body), least, "bytes of data")
        return text.encode() + body
    lists = [(rows, [words[0] == "list" for words in own]) for _, rows, own in elements]
    # As `float`, the digits of map coordinates would be rounded away.
    text = re.sub(r"property float(32)? ", "property double ", text)
    return text.encode() + _declared_rows(lines_of(body), lists)


def _least_bytes(words: list[str]) -> int:
    """Of a property in a binary PLY. A list may be empty, so only its length counts."""
    kind = words[words[0] == "list"].removeprefix("u")
    named = {"char": 8, "short": 16, "int": 32, "float": 32, "double": 64}
    return (named.get(kind) or int(kind.removeprefix("int").removeprefix("float"))) // 8


def _off(data: bytes) -> bytes:
    # ModelNet's files have the counts on the first line. trimesh repeats lines before a comment.
    found = re.match(r"C?N?OFF\s*(\d+)[ \t]+(\d+).*\n?", text := "\n".join(lines_of(data)))
    if not found:
        raise ValueError("it does not start with `OFF` and the numbers of vertices and faces.")
    vertices, faces = map(int, found.groups())
    rows = text[found.end() :].splitlines()
    _declared_rows(rows, [(vertices, [False] * 3), (faces, [True])])
    # trimesh fails on a pentagon among other polygons.
    triangles = [
        f"3 {corners[0]} {corners[i - 1]} {corners[i]}"
        for count, *corners in map(str.split, rows[vertices:])
        for i in range(2, int(count))
    ]
    return "\n".join(
        ["OFF", f"{vertices} {len(triangles)} 0", *rows[:vertices], *triangles]
    ).encode()


def _declared_rows(rows: list[str], blocks: list[tuple[int, list[bool]]]) -> bytes:
    """`rows`, if they fill `blocks`: each a number of rows, and which of its fields are lists."""
    declared = sum(count for count, _ in blocks)
    _check_count(len(rows), declared, "rows")
    if len(rows) > declared:
        raise ValueError(f"it holds {len(rows):,} rows, but its header declares {declared:,}.")
    text, remaining = _numbers(rows), iter(rows)
    for count, fields in blocks:
        for row in islice(remaining, count):
            values, needed = row.split(), 0
            for is_list in fields:
                needed += 1 + (int(values[needed]) if is_list and needed < len(values) else 0)
            if len(values) < needed:
                raise ValueError(f"the line {row!r} is cut: expected {needed} values.")
    return text


def _obj(data: bytes) -> bytes:
    # Only positions are kept. With materials or texture coordinates, trimesh reorders the vertices.
    vertices: list[str] = []
    faces: list[str] = []
    for line in "\n".join(lines_of(data)).replace("\\\n", " ").splitlines():
        keyword, *values = line.split()
        if keyword in ("v", "f") and len(values) < 3:
            raise ValueError(f"the line {line!r} has fewer than three values.")
        if keyword == "v":
            vertices.append(" ".join(values[:3]))
        elif keyword == "f":
            corners = [int(value.partition("/")[0]) for value in values]
            # A negative index counts back from here; trimesh would count from the file's end.
            corners = [index if index >= 0 else len(vertices) + 1 + index for index in corners]
            if min(corners) < 1:
                raise ValueError(f"the line {line!r} refers to no vertex; they count from 1.")
            faces.append(" ".join(map(str, corners)))
    return _numbers(vertices, "v ") + "".join(f"f {face}\n" for face in faces).encode()


def _stl(data: bytes) -> bytes:
    size = 84 + 50 * int.from_bytes(data[80:84], "little")
    if b"\0" in data[:200] or len(data) == size:  # Binary files may start with "solid" too.
        _check_count(len(data), size, "bytes, as a binary STL")
        if len(data) > size:
            raise ValueError(f"it holds {len(data):,} bytes, but its header declares {size:,}.")
        return data
    lines = [line.lower() for line in lines_of(data)]
    if not lines or not lines[-1].startswith("endsolid"):
        raise ValueError("it does not end with `endsolid`, so it is cut or no STL file.")
    # Without the names, in which trimesh would find keywords.
    corners = [line.removeprefix("vertex") for line in lines if line.startswith("vertex")]
    return b"solid\n" + _numbers(corners, "vertex ") + b"endsolid\n"


def _glb(data: bytes) -> bytes:
    if not data.startswith(b"glTF"):
        raise ValueError("it does not start with `glTF`.")
    size, json_size = (int.from_bytes(data[at : at + 4], "little") for at in (8, 12))
    _check_count(len(data), max(size, 20), "bytes")
    header = json.loads(data[20 : 20 + json_size])
    if packed := PACKED_GLB.intersection(header.get("extensionsRequired", ())):
        raise ValueError(f"its geometry is packed with {min(packed)}; save it uncompressed.")
    for buffer in header.get("buffers", ()):
        if not buffer.get("uri", "data:").startswith("data:"):
            raise ValueError(f"its data is in another file, {buffer['uri']!r}; save it as one.")
    for mesh in header.get("meshes", ()):
        if any(primitive.get("mode") == TRIANGLE_FAN for primitive in mesh["primitives"]):
            raise ValueError("it holds triangle fans; save it with plain triangles.")
    # trimesh loses the transform of a camera's node, and in older versions of one named "world".
    for node in header.get("nodes", ()):
        node.pop("camera", None)
        node.pop("name", None)
    text, rest = json.dumps(header).encode(), data[20 + json_size : size]
    text += b" " * (-len(text) % 4)
    sizes = struct.pack("<II", 20 + len(text) + len(rest), len(text))
    return data[:8] + sizes + data[16:20] + text + rest


def _check_count(found: int, declared: int, what: str) -> None:
    if found < declared:
        raise ValueError(f"it is cut: expected at least {declared:,} {what}, got {found:,}.")


def _numbers(rows: list[str], keyword: str = "") -> bytes:
    """The rows as lines. Older NumPy would silently read a number only up to a wrong character."""
    for row in rows:
        try:
            sum(map(float, row.split()))
        except ValueError:
            raise ValueError(
                f"expected numbers with decimal points and no commas, got {row!r:.80}."
            ) from None
    return "".join(f"{keyword}{row}\n" for row in rows).encode()


PREPARE: dict[str, Callable[[bytes], bytes]] = {
    "ply": _ply,
    "obj": _obj,
    "off": _off,
    "stl": _stl,
    "glb": _glb,
}
