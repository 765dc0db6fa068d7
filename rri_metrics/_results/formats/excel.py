"""The sheet of an Excel workbook that has the wanted columns."""

import io
import warnings
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from rri_metrics._extras import needs_extra
from rri_metrics._results import _limits
from rri_metrics._results._cells import as_cell, text_cells, trim
from rri_metrics._results._errors import BadFile, refusing
from rri_metrics._results._names import count_found, matching, role_of
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import FileTable
from rri_metrics._results.formats.header import header_row
from rri_metrics._wording import some

# openpyxl has no error of its own for bad contents.
_plain_errors = partial(refusing, "it is a damaged Excel workbook", Exception)


class _SheetHeader(NamedTuple):
    title: str
    row: int
    names: list[str]


def read_workbook(data: bytes, query: Query) -> FileTable:
    sheets = _sheets(data, formulas=False)
    with _plain_errors():
        headers = [_header(sheet, query.columns) for sheet in sheets.values()]
    header = _best([header for header in headers if header.names], query)
    rows: dict[int, list[str]] = {}
    valueless = set()
    with _plain_errors():
        for number, cells in _rows(sheets[header.title], header):
            texts = [as_cell(cell.value) or "" for cell in cells]
            if any(map(trim, texts)) and texts != header.names:
                rows[number] = texts
            # Such a cell is in the file, but has neither a value nor the empty text as its result.
            valueless |= {(number, x.column - 1) for x in cells if _lacks_value(x)}
    if valueless:
        _check_formulas(data, header, valueless, query)
    columns = [text_cells(row[at] for row in rows.values()) for at in range(len(header.names))]
    numbers = [*rows, header.row]  # The header is row -1.
    table = pa.table(columns, header.names)
    return FileTable("Excel", table, lambda row: f"sheet {header.title!r}, row {numbers[row]}")


def _sheets(data: bytes, *, formulas: bool) -> dict[str, Any]:
    """By title. openpyxl's types do not cover sheets that are opened read-only."""
    with needs_extra("report"):
        from openpyxl import load_workbook

    with _plain_errors(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles and the like.
        book = load_workbook(io.BytesIO(data), read_only=True, data_only=not formulas)
    sheets: dict[str, Any] = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    return sheets


def _header(sheet: Any, names: Sequence[str]) -> _SheetHeader:
    numbered = enumerate(sheet.iter_rows(values_only=True), 1)
    filled = ((number, row) for number, row in numbered if row.count(None) < len(row))
    head = {number: _texts(row) for number, row in islice(filled, _limits.HEADER_LINES)}
    if not head:
        return _SheetHeader(sheet.title, 0, [])
    _, at = header_row(list(head.values()), names)
    return _SheetHeader(sheet.title, *list(head.items())[at])


def _texts(row: Sequence[object]) -> list[str]:
    """Up to the last value. A styled cell can make a row thousands of cells long."""
    width = max(at for at, value in enumerate(row, 1) if value is not None)
    return [as_cell(value) or "" for value in row[:width]]


def _best(headers: Sequence[_SheetHeader], query: Query) -> _SheetHeader:
    if not headers:
        raise BadFile("it is empty.")
    found = [count_found(header.names, query.columns) for header in headers]
    best = [header for header, count in zip(headers, found, strict=True) if count == max(found)]
    # If they lack the columns, that is the more useful thing to say.
    if len(best) > 1 and query.scores and (max(found) or not query.columns):
        titles = some([header.title for header in best])
        raise BadFile(f"the sheets {titles} fit equally well. Save each in a file of its own.")
    return best[0]


def _rows(sheet: Any, header: _SheetHeader) -> Iterator[tuple[int, Sequence[Any]]]:
    rows = sheet.iter_rows(min_row=header.row + 1, max_col=len(header.names))
    # All rows that the file leaves out are one object.
    blank = None
    for number, cells in enumerate(rows, header.row + 1):
        if cells is not blank and any(hasattr(cell, "column") for cell in cells):
            yield number, cells
        else:
            blank = cells


def _lacks_value(cell: Any) -> bool:
    return hasattr(cell, "column") and cell.value is None and cell.data_type == "n"


def _check_formulas(
    data: bytes, header: _SheetHeader, valueless: Collection[tuple[int, int]], query: Query
) -> None:
    """A library that writes formulas does not calculate them, and their cells would seem empty."""
    needed = {at for name in query.columns for at in matching(header.names, name)}
    needed |= {at for at, name in enumerate(header.names) if query.wide or role_of(trim(name))}
    for number, cells in _rows(_sheets(data, formulas=True)[header.title], header):
        for at in needed:
            if cells[at].data_type == "f" and (number, at) in valueless:
                raise BadFile(
                    "its formula has no saved result. Open and save it in a spreadsheet program.",
                    place=f"sheet {header.title!r}, row {number}, column {header.names[at]!r}",
                )
