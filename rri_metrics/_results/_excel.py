"""The sheet of an Excel workbook that has the wanted columns."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._query import Query
from rri_metrics._results._source import HEADER_LINES, Cells, Source, as_cell, resemblance
from rri_metrics._wording import some


def excel_source(data: bytes, query: Query) -> Source:
    with needs_extra("report"):
        from openpyxl import load_workbook

    with _plain_errors(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles and the like.
        sheets = load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
    sources = {sheet.title: _source(sheet, query.columns) for sheet in sheets}
    found = {
        title: resemblance(source.header, query.columns)[0]
        for title, source in sources.items()
        if any(source.header)
    }
    if not found:
        raise BadFile("it is empty.")
    best = [title for title, count in found.items() if count == max(found.values())]
    # If they lack the columns, that is the more useful thing to say.
    if len(best) > 1 and query.scores and (found[best[0]] or not query.columns):
        raise BadFile(f"the sheets {some(best)} fit equally well. Save each in a file of its own.")
    return sources[best[0]]


def _source(sheet: Any, names: Sequence[str]) -> Source:
    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    head = islice(_filled_rows(sheet), HEADER_LINES)
    line, header = max(head, key=lambda row: resemblance(row[1], names), default=(0, []))
    rows = partial(_rows, sheet, line, header)
    return Source("Excel", header, rows, 0, line, place=f"sheet {sheet.title!r}, row")


def _rows(sheet: Any, above: int, header: Sequence[str], positions: Sequence[int]) -> Cells:
    for number, cells in _filled_rows(sheet):
        if number > above and cells != header:
            yield number, [cells[at] if at < len(cells) else "" for at in positions]


def _filled_rows(sheet: Any) -> Cells:
    with _plain_errors():
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if trim("".join(cells := list(map(as_cell, values)))):
                yield number, cells


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl has no error of its own for bad contents.
        raise BadFile(f"it is a damaged Excel workbook: {error}.") from None
