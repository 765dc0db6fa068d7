"""CSV and its relatives. Arrow parses the rows; this module decides which text is rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rri_metrics._results._cells import Cells, as_mask, as_text, first_row, trim
from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._numbers import has_words, is_number
from rri_metrics._results.formats.contents import HEADER, FileTable
from rri_metrics._results.formats.header import (
    QUOTED,
    TextHeader,
    cell_pattern,
    escaped,
    first_lines,
    row_pattern,
    split_row,
)
from rri_metrics._wording import some

# Arrow is quickest on small blocks, but a row must fit into one.
_BLOCK_SIZES = (2**20, 2**30)


@dataclass
class _Section:
    """The rows under one header."""

    names: list[str]
    text: str
    first_line: int
    separator: str
    start: int = 0  # Where the rows start in `text`, which may be too long to copy.

    def line(self, position: int) -> int:
        return self.first_line + self.text.count("\n", self.start, position)

    @cached_property
    def data(self) -> Cells:
        """The rows in UTF-8, as the one value of an array."""
        data = pa.array([self.text], pa.large_string()).buffers()[2]
        ends = np.array([len(self.text[: self.start].encode()), data.size], np.int64)
        return pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(ends), data])

    @cached_property
    def has_plain_quotes(self) -> bool:
        """Whether each quote is closed within its line, with no spaces around it."""
        if '"' not in self.text:
            return True
        return self.has_only(rf'(?:"(?:[^"\n]|"")*"|[^"\n{escaped(self.separator)}]*)')

    def has_only(self, cell: str) -> bool:
        """Whether all cells fit this pattern. Arrow's matching takes linear time."""
        rows = rf"\A(?:{cell}[{escaped(self.separator)}\n])*{cell}\z"
        return bool(pc.match_substring_regex(self.data, rows)[0].as_py())

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that is not blank. Only messages need them all."""
        line = self.first_line
        for row in row_pattern(self.separator).finditer(self.text, self.start):
            cells = split_row(row[0].removesuffix("\n"), self.separator)
            if not _is_blank(cells):
                yield line, cells
            line += row[0].count("\n")


def read_delimited(text: str, header: TextHeader, feedback: Feedback) -> FileTable:
    above = header.above + header.lines
    start = sum(map(len, first_lines(text)[:above]))
    whole = _Section(header.cells, text, above + 1, header.separator, start)
    sections = list(_sections(_with_closed_quotes(whole, feedback)))
    sections[-1] = _without_torn_row(sections[-1], feedback)
    table = _stacked(sections, [_parsed(section) for section in sections])
    return FileTable("CSV", table, partial(_place, sections, header.above + 1), header.separator)


def _place(sections: Sequence[_Section], header_line: int, row: int) -> str:
    lines = (line for section in sections for line, _ in section.rows())
    return f"line {header_line if row == HEADER else next(islice(lines, row, None))}"


def _width(names: Sequence[str]) -> int:
    """Up to the last column with a name."""
    return max((at for at, name in enumerate(names, 1) if trim(name)), default=1)


def _with_closed_quotes(section: _Section, feedback: Feedback) -> _Section:
    """Arrow takes all that follows an open quote for one cell, and says nothing."""
    text, separator = section.text, section.separator
    if section.has_plain_quotes or section.has_only(cell_pattern(separator)):
        return section
    end = section.start
    while end < len(text) and (row := row_pattern(separator).match(text, end)):
        end = row.end()
    line, rest = section.line(end), text[end:]
    is_cut = not rest.endswith("\n") and row_pattern(separator).fullmatch(f'{rest}"')
    # A torn cell may span lines, but none of them may be a row that a stray quote has swallowed.
    later = (own.count(separator) + 1 for own in rest.split("\n")[1:])
    if not is_cut or max(later, default=0) >= _width(section.names):
        raise BadFile("a quote is misplaced or never closed.", place=f"line {line}")
    feedback.skipped_torn(line)
    return replace(section, text=text[:end])


def _sections(section: _Section) -> Iterator[_Section]:
    """A program that resumes, or logs a new name, may write its header again."""
    names, text, line = section.names, section.text, section.first_line
    if not (headers := list(_headers(section))):
        yield section
        return
    parts, done = [], section.start
    for start, end, cells in headers:
        parts.append(text[done:start])
        done = end  # Its line stays, empty.
        if list(map(trim, cells)) != list(map(trim, names)):
            rows = "".join(parts)
            yield _Section(names, rows, line, section.separator)
            names, line, parts = cells, line + rows.count("\n"), []
    yield _Section(names, "".join([*parts, text[done:]]), line, section.separator)


def _headers(section: _Section) -> Iterator[tuple[int, int, list[str]]]:
    """The start, the end and the cells of each line that has all names of the header."""
    names, text = {trim(name) for name in section.names} - {""}, section.text
    words = [name for name in names if has_words(name)]
    if not words:
        return
    sample = text[section.start : section.start + 10_000]
    # With a rare name first, the search is as fast as one for plain text.
    name = re.escape(min(sorted(words), key=sample.count))
    pattern, end = re.compile(rf"{name}(?![\w/.-])(?<![\w/.-]{name})"), section.start
    while found := pattern.search(text, end):
        start = text.rfind("\n", 0, found.start()) + 1
        if (end := text.find("\n", start)) < 0:
            end = len(text)
        cells = split_row(text[start:end], section.separator)
        others = set(map(trim, cells)) - names
        if names <= set(map(trim, cells)) and not any(map(is_number, others)):
            yield start, end, cells


def _without_torn_row(section: _Section, feedback: Feedback) -> _Section:
    text, separator = section.text, section.separator
    start = text.rfind("\n") + 1
    if start < section.start or not trim(text[start:].replace(separator, "")):
        return section
    if not row_pattern(separator).fullmatch(text, start) or text.count('"', start) % 2:
        rows = row_pattern(separator).finditer(text, section.start)  # It starts further up.
        start = max(row.start() for row in rows if row[0])
    if len(split_row(text[start:], separator)) >= _width(section.names):
        return section
    feedback.skipped_torn(section.line(start))
    return replace(section, text=text[:start])


def _parsed(section: _Section) -> pa.Table:
    """The cells as text, without blank rows."""
    width = _width(section.names)
    # All rows may end in spare separators. If only some do, their cells may have shifted.
    _, first = next(section.rows(), (0, []))
    positions = [str(at) for at in range(max(width, len(first)))]
    if not first:
        return pa.table(dict.fromkeys(positions, pa.array([], pa.string())))
    try:
        table = _read_csv(_tight_quotes(section), positions)
    except ValueError as error:
        raise _ragged(section) or BadFile(f"it cannot be read as CSV: {error}") from None
    if any(first_row(as_text(spare).is_valid()) is not None for spare in table.columns[width:]):
        raise _ragged(section) or BadFile("it has cells in a column without a name.")
    return _without_blank_rows(table.select(positions[:width]))


def _tight_quotes(section: _Section) -> _Section:
    """Arrow allows no spaces around quotes."""
    if section.has_plain_quotes:
        return section
    spaced = rf"(?<![^{re.escape(section.separator)}\n]) *({QUOTED}) *"
    return replace(section, text=re.sub(spaced, r"\1", section.text[section.start :]), start=0)


def _read_csv(section: _Section, names: list[str]) -> pa.Table:
    data = section.data[0].as_buffer()
    parsing = csv.ParseOptions(
        delimiter=section.separator,
        newlines_in_values=not section.has_plain_quotes,
        invalid_row_handler=partial(_if_blank, section.separator),
    )
    converting = csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
    )

    def read(block_size: int) -> pa.Table:
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size)
        return csv.read_csv(pa.BufferReader(data), reading, parsing, converting)

    try:
        return read(_BLOCK_SIZES[0])
    except pa.ArrowInvalid:
        return read(_BLOCK_SIZES[1])


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def _if_blank(separator: str, row: csv.InvalidRow) -> str:
    return "skip" if _is_blank(split_row(row.text, separator)) else "error"


def _without_blank_rows(table: pa.Table) -> pa.Table:
    is_blank = np.ones(len(table), bool)
    for cells in table.columns:
        is_blank &= ~as_mask(pc.invert(pc.utf8_is_space(cells)))
        if not is_blank.any():
            return table
    return table.filter(~is_blank)


def _ragged(section: _Section) -> BadFile | None:
    """The error for the first row whose cells do not fit."""
    width = _width(section.names)
    first_line, first = next(section.rows())
    for line, cells in section.rows():
        if len(cells) < width or any(map(trim, cells[width:])):
            return miscounted(cells, line, width, "the header")
        if len(cells) != len(first):
            return miscounted(cells, line, len(first), f"line {first_line}")
    return None


def miscounted(cells: Sequence[str], line: int, count: int, like: str) -> BadFile:
    hint = " A cell that holds the separator needs quotes." if len(cells) > count else ""
    got = f"{len(cells)}: {some([cell[:40] for cell in cells], 8)}.{hint}"
    return BadFile(f"expected {count} cells, as in {like}, got {got}", place=f"line {line}")


def _stacked(sections: Sequence[_Section], tables: Sequence[pa.Table]) -> pa.Table:
    """Columns are matched by name, and by their order where several have one name."""
    keyed = []
    for section, table in zip(sections, tables, strict=True):
        seen: Counter[str] = Counter()
        keys = []
        for name in map(trim, section.names[: table.num_columns]):
            keys.append(f"{seen[name]} {name}")
            seen[name] += 1
        keyed.append(table.rename_columns(keys))
    table = pa.concat_tables(keyed, promote_options="default")
    return table.rename_columns([key.partition(" ")[2] for key in table.column_names])
