"""PLY, ASCII or binary: elements whose rows hold numbers and lists of numbers."""

import re
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from rri_metrics.geometry._arrays import FaceArray, PointArray
from rri_metrics.geometry._files.parts import Part, check_size, cut_polygons, cut_strips, no_faces
from rri_metrics.geometry._files.text import check_width, coordinates, lines_of, whole_numbers

# The codes of `struct`.
BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {
    "char": "b",
    "short": "h",
    "int": "i",
    "uchar": "B",
    "ushort": "H",
    "uint": "I",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "float": "f",
    "double": "d",
}


class PlyProperty(NamedTuple):
    name: str
    code: str
    length_code: str | None = None  # for a list


class PlyElement(NamedTuple):
    name: str
    rows: int
    properties: list[PlyProperty]


class PlyColumn(NamedTuple):
    """The values of one property in all rows, and for a list how many each row has."""

    values: np.ndarray
    lengths: np.ndarray | None = None


PlyTable: TypeAlias = dict[str, PlyColumn]
# By element. Each is made on demand, so that a bad face cannot cost the points.
PlyTables: TypeAlias = dict[str, Callable[[], PlyTable]]


def read(data: bytes) -> list[Part]:
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r?\n|\r|\Z)", data)
    header = data[: end.start() if end else 0].decode("utf-8-sig", errors="replace")
    # Not by `lines_of`: a name may hold a `#`, as CloudCompare's do, and a comment any byte.
    lines = re.split(r"[\r\n]+", re.sub(r"(?<!\S)#[^\r\n]*", "", header).strip())
    if not end or lines[0].strip().lower() != "ply":
        raise ValueError("it has no PLY header, from `ply` to `end_header`.")
    order, elements = _header(lines[1:])
    body = data[end.end() :]
    tables = _binary(body, elements, order) if order else _ascii(lines_of(body), elements)
    if "vertex" not in tables:
        if tables:
            raise ValueError(f"expected an element `vertex`, got {', '.join(tables)}.")
        return []
    table = tables["vertex"]()
    vertices = np.stack([table[axis].values for axis in "xyz"], axis=1).astype(float)
    return [Part(vertices, partial(_faces, vertices, tables))]


def _header(lines: list[str]) -> tuple[str, list[PlyElement]]:
    """The byte order, which is empty for ASCII, and the elements that have rows."""
    order = None
    elements: list[PlyElement] = []
    for line in lines:
        match line.split():
            case ["format", name, *_] if name in BYTE_ORDERS:
                order = BYTE_ORDERS[name]
            case ["element", name, rows] if rows.isdigit():
                elements.append(PlyElement(name, int(rows), []))
            case ["property", "list", length, kind, name, *_] if {length, kind} <= TYPES.keys():
                elements[-1].properties.append(PlyProperty(name, TYPES[kind], TYPES[length]))
            case ["property", kind, name, *_] if kind in TYPES:
                elements[-1].properties.append(PlyProperty(name, TYPES[kind]))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the unknown line {line!r:.80}.")
    if order is None:
        raise ValueError("its header names no `format`.")
    elements = [element for element in elements if element.rows and element.properties]
    for name, _, properties in elements:
        numbers = [own.name for own in properties if not own.length_code]
        if name == "vertex" and not {"x", "y", "z"} <= set(numbers):
            raise ValueError(f"expected vertices with x, y and z, got {', '.join(numbers)}.")
    return order, elements


def _faces(vertices: PointArray, tables: PlyTables) -> FaceArray:
    faces = [no_faces()]
    for name in ("face", "tristrips"):
        if name not in tables:
            continue
        table = tables[name]()
        column = table.get("vertex_indices", table.get("vertex_index"))
        if len(table) == 1:  # whatever its name
            (column,) = table.values()
        if column is None or column.lengths is None:
            raise ValueError(f"expected `{name}` to list `vertex_indices`, got {', '.join(table)}.")
        if name == "face":
            faces.append(cut_polygons(vertices, column.lengths, column.values))
        else:
            ends = column.lengths.cumsum(dtype=np.int64)
            faces.append(cut_strips(vertices, np.insert(column.values.astype(np.int64), ends, -1)))
    return np.concatenate(faces)


def _ascii(rows: list[str], elements: list[PlyElement]) -> PlyTables:
    check_size(len(rows), sum(element.rows for element in elements), "rows")
    if rows:
        _ascii_words(rows[-1:], elements[-1].properties)  # A cut may be within the last row.
    tables: PlyTables = {}
    start = 0
    for name, count, properties in elements:
        is_plain = name == "vertex" and not any(own.length_code for own in properties)
        parse = _ascii_vertices if is_plain else _ascii_row_by_row
        tables[name], start = partial(parse, rows[start : start + count], properties), start + count
    return tables


def _ascii_vertices(rows: list[str], properties: list[PlyProperty]) -> PlyTable:
    """Only x, y and z. Colours that the header leaves out may follow, if they do in every row."""
    check_width(rows, max(len(properties), min(len(row.split()) for row in (rows[0], rows[-1]))))
    names = [own.name for own in properties]
    points = coordinates(rows, [names.index(axis) for axis in "xyz"])
    return dict(zip("xyz", map(PlyColumn, points.T), strict=True))


def _ascii_row_by_row(rows: list[str], properties: list[PlyProperty]) -> PlyTable:
    words, lengths = _ascii_words(rows, properties)
    values = [np.array(own, dtype=float) for own in words]
    return _by_name(properties, _columns(properties, values, lengths))


def _ascii_words(
    rows: list[str], properties: list[PlyProperty]
) -> tuple[list[list[str]], list[list[int]]]:
    """For each property, its values in all rows, and how many each row has."""
    values: list[list[str]] = [[] for _ in properties]
    lengths: list[list[int]] = [[] for _ in properties]
    for row in rows:
        words, at = row.split(), 0
        for index, own in enumerate(properties):
            length = 1
            if own.length_code and at < len(words):
                (length,) = whole_numbers(words[at : at + 1], row)
                at += 1
            values[index] += words[at : at + length]
            lengths[index].append(length)
            at += abs(length)
        if at > len(words):
            raise ValueError(f"the line {row!r:.80} is cut: expected {at} values.")
    return values, lengths


def _binary(body: bytes, elements: list[PlyElement], order: str) -> PlyTables:
    tables: PlyTables = {}
    start = 0
    for element in elements:
        # A list may be empty, so only its length is sure to be there.
        codes = "".join(own.length_code or own.code for own in element.properties)
        if (least := start + element.rows * struct.calcsize(order + codes)) > len(body):
            raise ValueError(f"it is cut: expected at least {least:,} bytes, got {len(body):,}.")
        try:
            found = _binary_at_once(body, start, element, order)
            columns, start = found or _binary_row_by_row(body, start, element, order)
        except struct.error:
            raise ValueError(f"it is cut or damaged in its element `{element.name}`.") from None
        tables[element.name] = partial(_by_name, element.properties, columns)
    check_size(start + len(body[start:].rstrip()), start, "bytes of data")
    return tables


def _binary_at_once(
    body: bytes, start: int, element: PlyElement, order: str
) -> tuple[list[PlyColumn], int] | None:
    """The columns and their end, if all rows have lists as long as the first row's."""
    first, first_end = _binary_row_by_row(body, start, element._replace(rows=1), order)
    if (end := start + element.rows * (first_end - start)) > len(body):
        return None
    fields: list[tuple[str, str, tuple[int, ...]]] = []
    for index, (_, code, length_code) in enumerate(element.properties):
        if length_code:
            fields.append((f"length {index}", order + length_code, ()))
        fields.append((f"values {index}", order + code, first[index].values.shape))
    rows, columns = np.frombuffer(body, fields, element.rows, start), []
    for index, own in enumerate(element.properties):
        lengths = rows[f"length {index}"] if own.length_code else None
        if lengths is not None and (lengths != lengths[0]).any():
            return None
        columns.append(PlyColumn(rows[f"values {index}"].reshape(-1), lengths))
    return columns, end


def _binary_row_by_row(
    body: bytes, at: int, element: PlyElement, order: str
) -> tuple[list[PlyColumn], int]:
    """The columns and their end."""
    chunks = [bytearray() for _ in element.properties]
    lengths: list[list[int]] = [[] for _ in element.properties]
    layout = [
        (length_code and struct.Struct(order + length_code), struct.calcsize(order + code))
        for _, code, length_code in element.properties
    ]
    for _ in range(element.rows):
        for index, (counter, size) in enumerate(layout):
            if counter:
                (length,) = counter.unpack_from(body, at)
                lengths[index].append(length)
                at, size = at + counter.size, length * size
            if not 0 <= size <= len(body) - at:
                raise struct.error
            chunks[index] += body[at : at + size]
            at += size
    codes = [order + own.code for own in element.properties]
    return _columns(element.properties, list(map(np.frombuffer, chunks, codes)), lengths), at


def _columns(
    properties: list[PlyProperty], values: list[np.ndarray], lengths: list[list[int]]
) -> list[PlyColumn]:
    return [
        PlyColumn(own_values, np.array(own_lengths) if own.length_code else None)
        for own, own_values, own_lengths in zip(properties, values, lengths, strict=True)
    ]


def _by_name(properties: list[PlyProperty], columns: list[PlyColumn]) -> PlyTable:
    """Names may repeat, as PCL's `_` for padding does. The last of them stays."""
    return {own.name: column for own, column in zip(properties, columns, strict=True)}
