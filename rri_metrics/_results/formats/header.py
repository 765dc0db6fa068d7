"""Find the header of a table below its titles, and the separator between its cells."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from rri_metrics._results import _limits
from rri_metrics._results._cells import trim
from rri_metrics._results._names import count_found, gist, role_of
from rri_metrics._results._numbers import has_words

QUOTED = r'"[^"]*(?:""[^"]*)*"'
LINE = re.compile(r".*\n|.+")


class TextHeader(NamedTuple):
    cells: list[str]
    separator: str
    above: int  # The number of lines above it.
    lines: int = 1  # A quoted name may hold line breaks.


def first_lines(text: str) -> list[str]:
    return [line[0] for line in islice(LINE.finditer(text), _limits.HEADER_LINES)]


def header_row(rows: Sequence[Sequence[str]], names: Sequence[str]) -> tuple[tuple[int, ...], int]:
    """How much the likeliest header among `rows` looks like one, and its position.

    Rows rank by how many of `names` they have, then by whether they start a block of full rows,
    and then by how many of their cells are words.
    """
    filled = [at for at, row in enumerate(rows) if any(map(trim, row))]
    ranks: dict[int, tuple[int, ...]] = {}
    is_within, wanted = False, {gist(name).split("/")[-1] for name in names}
    for at, following in zip(filled, [*filled[1:], None], strict=False):
        row = rows[at]
        is_full = _is_full(row, () if following is None else rows[following])
        starts = is_full and not is_within
        is_within = is_full and following == at + 1
        may_have_names = any(gist(cell).split("/")[-1] in wanted for cell in row)
        found = count_found(row, names) if may_have_names else 0
        ranks[at] = found, starts, sum(map(has_words, row)) if starts or found else 0
        if starts and found == len(names) > 1:
            break
    if not ranks:
        return (), 0
    best = max(ranks, key=ranks.__getitem__)
    # A header that grew later in the file does not hide the rows under the first one.
    known = {*map(trim, rows[best]), ""}
    first = next(at for at in ranks if at == best or _is_earlier_header(rows[at], known))
    return ranks[best], first


def _is_full(row: Sequence[str], below: Sequence[str]) -> bool:
    """Whether a row spans the table, unlike a title. It may lack a name for an index."""
    width = max((at for at, cell in enumerate(below, 1) if trim(cell)), default=0)
    return len(row) >= width and 2 * sum(bool(trim(cell)) for cell in row) >= width


def _is_earlier_header(row: Sequence[str], names: set[str]) -> bool:
    return sum(map(has_words, row)) > 1 and set(map(trim, row)) <= names


def find_header(head: Sequence[str], names: Sequence[str]) -> TextHeader:
    """Of text that starts with the lines `head`."""
    # Most tables start with their header, and then the other lines need not be split.
    first = _likeliest(head[:2], names)
    has_names = bool(names) and count_found(first.cells, names) == len(names)
    last = split_row(head[-1].removesuffix("\n"), first.separator)
    if has_names and first.above == 0 and len(first.cells) == len(last) > 1:
        return _without_comment_mark(first, names)
    return _without_comment_mark(_likeliest(head, names), names)


def _without_comment_mark(header: TextHeader, names: Sequence[str]) -> TextHeader:
    """`numpy.savetxt` writes `# step,return`. A name such as `# of views` keeps its mark."""
    first, *rest = header.cells
    bare = first.removeprefix("# ")
    is_known = role_of(bare) or count_found([bare], names)
    if rest and is_known and not count_found([first], names):
        return header._replace(cells=[bare, *rest])
    return header


def _likeliest(head: Sequence[str], names: Sequence[str]) -> TextHeader:
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', head[0], re.IGNORECASE)
    skipped = 1 if declared and len(head) > 1 else 0
    text = "".join(head)
    separators = declared[1] if declared else [mark for mark in ",;\t|" if mark in text] or ","
    readings = []
    for separator in separators:
        rows = _rows(text, head, skipped, separator)
        rank, at = header_row([row.cells for row in rows], names)
        readings.append((rank, rows[at]))
    return max(readings, key=lambda reading: reading[0])[1]


def _rows(text: str, head: Sequence[str], skipped: int, separator: str) -> list[TextHeader]:
    """The row that starts in each line. A stray quote in a title thus hides no header."""
    rows, start = [], sum(map(len, head[:skipped]))
    for above, line in enumerate(head[skipped:], skipped):
        found = row_pattern(separator).match(text, start) if '"' in line else None
        row = (found[0] if found else line).removesuffix("\n")
        rows.append(TextHeader(split_row(row, separator), separator, above, row.count("\n") + 1))
        start += len(line)
    return rows


def escaped(separator: str) -> str:
    """For the patterns of both Python and Arrow."""
    return f"\\x{ord(separator):02x}"


def cell_pattern(separator: str) -> str:
    """A cell is in quotes, or does not start with one. Spaces may surround the quotes."""
    mark = escaped(separator)
    spaces = "" if separator == " " else " *"
    return rf'(?:{spaces}{QUOTED}{spaces}|{spaces}[^" {mark}\n][^{mark}\n]*|{spaces})'


@lru_cache
def row_pattern(separator: str) -> re.Pattern[str]:
    cell = cell_pattern(separator)
    return re.compile(rf"{cell}(?:{re.escape(separator)}{cell})*(?:\n|\Z)")


def split_row(row: str, separator: str) -> list[str]:
    """The cells of one row. Python's `csv` would refuse a long one."""
    if '"' not in row or not row_pattern(separator).fullmatch(row):
        return row.split(separator)
    mark = re.escape(separator)
    cells = re.findall(f"({cell_pattern(separator)}){mark}", row + separator)
    return [_unquoted(cell) for cell in cells]


def _unquoted(cell: str) -> str:
    bare = cell.strip(" ")
    return bare[1:-1].replace('""', '"') if bare.startswith('"') else cell
