"""A Markdown table, with or without text around it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import pyarrow as pa

from rri_metrics._results._cells import text_cells, trim
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._names import count_found
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import FileTable
from rri_metrics._results.formats.delimited import miscounted
from rri_metrics._results.formats.header import TextHeader


def is_markdown(head: Sequence[str], header: TextHeader) -> bool:
    """Whether the header that was found has bars between its cells and a rule below it."""
    below = filter(trim, head[header.above + header.lines :])
    return header.separator == "|" and _is_rule(next(below, ""))


def read_markdown(text: str, header: TextHeader, query: Query, feedback: Feedback) -> FileTable:
    """The rows of all tables that have this header."""
    lines, first = text.split("\n"), header.above + 1
    names = _cells(lines[header.above])
    shown = [(number, line) for number, line in _shown(lines) if number > first]
    rows: dict[int, list[str]] = {}
    is_ours, above = True, first
    for (number, line), (_, below) in pairwise([*shown, (0, "")]):
        if "|" not in line:
            continue
        cells = _cells(line)
        # Within a table, a rule only sets rows apart.
        if _is_rule(below) and number > above + 1:
            is_ours = cells == names
            fits = count_found(cells, query.columns) >= count_found(names, query.columns)
            if fits and not is_ours:
                feedback.note(
                    f"skipped the table in line {number}, whose header differs from that in "
                    f"line {first}."
                )
        above = number
        if is_ours and any(cells) and cells != names and not _is_rule(line):
            if len(cells) != len(names):
                raise miscounted(cells, number, len(names), "the header")
            rows[number] = cells
    columns = [text_cells(row[at] for row in rows.values()) for at in range(len(names))]
    numbers = [*rows, first]  # The header is row -1.
    return FileTable("Markdown", pa.table(columns, names), lambda row: f"line {numbers[row]}", "|")


def _shown(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines that are neither empty nor commented out."""
    hidden = False
    for number, line in enumerate(lines, 1):
        hidden = hidden or trim(line).startswith("<!--")
        if trim(line) and not hidden:
            yield number, line
        hidden = hidden and "-->" not in line


def _is_rule(line: str) -> bool:
    return "|" in line and "-" in line and not trim(line).strip("|-: \t")


def _cells(line: str) -> list[str]:
    inside = re.sub(r"^\||(?<!\\)\|$", "", trim(line))
    # A backslash makes the punctuation after it plain text.
    cells = re.split(r"(?<!\\)\|", inside)
    return [re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", cell.strip()) for cell in cells]
