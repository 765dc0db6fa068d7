"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter

from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._json import json_rows
from rri_metrics._results._source import Rows, Source, find_columns, resemblance
from rri_metrics._wording import some

_HEADER_LINES = 100


def text_source(lines: Iterator[str], size: int, names: Sequence[str]) -> Source:
    """JSON lines, or delimited text whose header is the first line that has all `names`."""
    head = list(islice(lines, _HEADER_LINES))
    first = next(filter(None, map(trim, head)), None)
    if first is None:
        raise BadFile("it is empty.")
    if re.match(r'\{\s*("|\}|$)', first):
        return Source(json_rows(chain(head, lines), names), size)
    if re.match(r"\[\s*(\{|$)", first):
        raise BadFile(
            "it is one JSON array, not one object per line. From pandas, save it with "
            "`to_json(orient='records', lines=True)`."
        )
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', head[0], re.IGNORECASE)
    # The limit guards memory, and the file is in memory already.
    csv.field_size_limit(2**31 - 1)
    readings = (
        _reading(head, start, separator)
        for start in range(len(head))
        for separator in (declared[1] if declared else ",;\t|")
    )
    number, separator, header = max(readings, key=lambda reading: resemblance(reading[2], names))
    if not resemblance(header, names)[0] and any(line.startswith('{"') for line in head):
        return Source(json_rows(chain(head, lines), names), size)
    body = chain(head[number:], lines)
    rows = _delimited_rows(body, number, separator, header, find_columns(header, names, number))
    return Source(rows, size, separator=separator)


def _reading(head: list[str], start: int, separator: str) -> tuple[int, str, list[str]]:
    """The row after `start` lines: the number of its last line, `separator`, and its cells."""
    reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:  # A title may hold a stray quote, which must not swallow the header.
        reader = csv.reader([head[start]], delimiter=separator, skipinitialspace=True)
        cells = next(reader)
    return start + reader.line_num, separator, cells


def _delimited_rows(
    lines: Iterable[str], above: int, separator: str, header: list[str], positions: list[int]
) -> Rows:
    width = max(index for index, name in enumerate(header, 1) if trim(name))
    pick, last = itemgetter(*positions), positions[-1]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    following, first_line, first_length = above + 1, 0, 0
    try:
        for cells in reader:
            line, following = following, above + reader.line_num + 1
            if not "".join(cells).strip():
                continue
            # Files that were joined end to end repeat their header.
            if cells[last : last + 1] == [header[last]] and _bare(cells) == _bare(header):
                continue
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                raise _miscounted(cells, line, width, "the header")
            # All rows may end in a spare separator. If only some do, their cells may have shifted.
            if len(cells) != first_length:
                if not first_line:
                    first_line, first_length = line, len(cells)
                elif max(len(cells), first_length) > len(header):
                    raise _miscounted(cells, line, first_length, f"line {first_line}")
            yield line, pick(cells)
    except csv.Error as error:
        raise BadFile(f"a quote is misplaced or never closed ({error}).", following) from None


def _bare(cells: list[str]) -> list[str]:
    # Behind a byte order mark, the reader takes quotes for text.
    return [trim(cell).strip('"') for cell in cells]


def _miscounted(cells: list[str], line: int, count: int, like: str) -> BadFile:
    hint = " A cell that holds the separator needs quotes." * (len(cells) > count)
    got = f"{len(cells)}: {some(cells, 8)}.{hint}"
    return BadFile(f"expected {count} cells, as in {like}, got {got}", line)
