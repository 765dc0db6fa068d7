"""A table with a point in each row, with or without a header."""

import re
from itertools import takewhile

import numpy as np

from rri_metrics.geometry._arrays import PointArray
from rri_metrics.geometry._files.parts import Part
from rri_metrics.geometry._files.text import check_width, coordinates, text_of

FIRST_THREE = [0, 1, 2]
COMMENT = re.compile(r"#|//")
UNIT = re.compile(r"(?<=\w)( ?\(.*?\)| ?\[.*?\]|/\w+)")  # as in "x (m)" and "x/mm"
# Words of a comment such as "# points in format x y z". They name no column.
PROSE = {"are", "as", "cloud", "columns", "coordinates", "data", "fields", "format", "in", "is"}
PROSE |= {"of", "order", "points", "the", "vertices", "with"}


def read(data: bytes) -> list[Part]:
    return [Part(points_of(text_of(data).splitlines()))]


def points_of(lines: list[str]) -> PointArray:
    """The columns that a header calls x, y and z, or else the first three."""
    header, rows = _header_and_rows(lines)
    if not rows:
        return np.empty((0, 3))
    delimiter = _delimiter(rows[0])
    if "\t" in header and rows[0].count("\t") + 1 == len(_names(header)):
        delimiter = "\t"  # A label may then hold spaces.
    width = len(rows[0].split(delimiter))
    points = coordinates(rows, _columns(header, rows, width, delimiter), delimiter)
    check_width(rows, width, delimiter)
    return points


def _header_and_rows(lines: list[str]) -> tuple[str, list[str]]:
    """The header is the last line above the numbers that names x, y and z."""
    top = list(takewhile(lambda line: not _holds_numbers(line), lines))
    named = [at for at, line in enumerate(top) if {"x", "y", "z"} <= set(_names(line))]
    header, below = (lines[named[-1]], lines[named[-1] + 1 :]) if named else ("", lines)
    rows = [row for line in below if (row := _content(line))]
    if rows and not header and not _holds_numbers(rows[0]):
        raise ValueError(
            "expected x, y and z as numbers with decimal points, or a header with those names, "
            f"got {rows[0]!r:.80}."
        )
    return header, rows


def _columns(header: str, rows: list[str], width: int, delimiter: str | None) -> list[int]:
    """Where x, y and z are. A header that does not name each column once must leave no doubt."""
    if not header:
        return FIRST_THREE
    names = _names(header)
    named = [names.index(axis) for axis in "xyz"]
    if len(names) == width:
        return named
    if named == FIRST_THREE and len(names) != width - 1:
        return named
    firsts = [row.split(delimiter)[0].strip('" ') for row in rows]
    if all(map(str.isdigit, firsts)) and len(set(firsts)) == len(rows) and width > 3:
        doubt = "the first may be an index"
    elif not _content(header):  # a comment, and so no more than a remark
        return FIRST_THREE
    elif len(names) < width:
        return named
    else:
        doubt = "a name may hold a space"
    raise ValueError(
        f"its header has {len(names)} names for {width} columns, and {doubt}. "
        "Give each column one name."
    )


def _content(line: str) -> str:
    """Without a comment, and the empty cells that spreadsheets put at the end."""
    return line.partition("#")[0].partition("//")[0].rstrip(",; \t").lstrip()


def _delimiter(line: str) -> str | None:
    """None stands for any white space."""
    mark = next((mark for mark in ";\t," if mark in line), "\t")
    return None if mark == "\t" else mark


def _names(header: str) -> list[str]:
    """The name of each column. That of an index is often empty."""
    text = UNIT.sub("", COMMENT.sub("", header).rpartition(": ")[2]).rstrip(",; \t")
    cells = text.split("\t" if "\t" in text else _delimiter(text))
    names = [cell.strip("\"'()[] ").lower() for cell in cells]
    return names if _content(header) else [name for name in names if name not in PROSE]


def _holds_numbers(line: str) -> bool:
    """Whether the line is a row, good or bad, and no title or header."""
    cells = re.split(r'[\s,;"]+', _content(line))
    numbers = [cell for cell in cells if re.fullmatch(r"[-+]?(\.?\d\S*|nan|inf)", cell, re.I)]
    return len(numbers) >= 3 or 0 < len(numbers) == len(cells)
