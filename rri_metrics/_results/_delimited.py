"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter

from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._source import HEADER_LINES, Cells, Source, miscounted, resemblance

_QUOTES = " A cell that holds the separator needs quotes."


def delimited_source(lines: Iterator[str], size: int, names: Sequence[str]) -> Source:
    """The header is the first line that has the most of `names`."""
    head = list(islice(lines, HEADER_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', head[0], re.IGNORECASE)
    # The limit guards memory, and the file is in memory already.
    csv.field_size_limit(2**31 - 1)
    text = "".join(head)
    separators = declared[1] if declared else [mark for mark in ",;\t|" if mark in text] or ","
    readings = (
        _reading(head, start, separator)
        for start in range(bool(declared) and len(head) > 1, len(head))
        for separator in separators
    )
    line, separator, header = max(readings, key=lambda reading: resemblance(reading[2], names))
    rows = partial(_rows, chain(head[line:], lines), line, separator, header)
    return Source("CSV", header, rows, size, line, separator=separator)


def _reading(head: list[str], start: int, separator: str) -> tuple[int, str, list[str]]:
    """The row after `start` lines: the number of its last line, `separator`, and its cells."""
    reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:  # A title may hold a stray quote, which must not swallow the header.
        reader = csv.reader([head[start]], delimiter=separator, skipinitialspace=True)
        cells = next(reader)
    return start + reader.line_num, separator, cells


def _rows(
    lines: Iterable[str], above: int, separator: str, header: list[str], positions: Sequence[int]
) -> Cells:
    width = max(index for index, name in enumerate(header, 1) if trim(name))
    last = positions[-1]
    pick = itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(last, last + 1))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    following, first_line, first_length = above + 1, 0, 0
    heading, bare_header = [header[last]], _bare(header)
    try:
        for cells in reader:
            line, following = following, above + reader.line_num + 1
            if not "".join(cells).strip():
                continue
            # Files that were joined end to end repeat their header, perhaps behind a mark.
            suspect = cells[last : last + 1] == heading or cells[0][:1] == "\ufeff"
            if suspect and _bare(cells) == bare_header:
                continue
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                raise miscounted(cells, line, width, "the header", _QUOTES)
            # All rows may end in a spare separator. If only some do, their cells may have shifted.
            if len(cells) != first_length:
                if not first_line:
                    first_line, first_length = line, len(cells)
                elif max(len(cells), first_length) > len(header):
                    raise miscounted(cells, line, first_length, f"line {first_line}", _QUOTES)
            yield line, pick(cells)
    except csv.Error as error:
        raise BadFile(f"a quote is misplaced or never closed ({error}).", following) from None


def _bare(cells: list[str]) -> list[str]:
    # Behind a byte order mark, the reader takes quotes for text.
    return [trim(cell).strip('"') for cell in cells]
