"""A CSV file without a header. Two columns of numbers are steps and one score."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from rri_metrics._results._cells import trim
from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._numbers import is_number
from rri_metrics._results._query import STEP, Query
from rri_metrics._results.formats.contents import FileTable, only_score
from rri_metrics._results.formats.delimited import read_delimited
from rri_metrics._results.formats.header import TextHeader, split_row
from rri_metrics._wording import some


def read_pairs(text: str, first: TextHeader, query: Query, feedback: Feedback) -> FileTable:
    """`first` is the first row."""
    header = first._replace(cells=[STEP, only_score(query)], lines=0)
    return replace(read_delimited(text, header, feedback), step=STEP, is_unnamed=True)


def first_pair(head: Sequence[str]) -> TextHeader | None:
    """The first row, if the lines `head` can only be pairs of numbers below titles."""
    for separator in ";\t,":
        rows = [split_row(trim(line).rstrip(separator), separator) for line in head]
        pairs = [row for row in rows if len(row) == 2 and all(map(is_number, row))]
        if not pairs:
            continue
        above = next(at for at, row in enumerate(rows) if is_number(row[0]))
        titles = [row for row in rows[:above] if any(row)]
        # Right above the numbers, a comment with a separator names the columns.
        plain_titles = [row for row in titles if not row[0].startswith(("#", "sep="))]
        if any(len(row) > 1 for row in (*plain_titles, *titles[-1:])) or _is_from_pandas(pairs):
            return None
        if separator == "," and _may_be_decimals(pairs, has_title=bool(plain_titles)):
            return None
        return TextHeader(rows[above], separator, above)
    return None


def check_is_header(header: TextHeader) -> None:
    """Raise if it is a row of numbers, other than the 0, 1, 2 by which pandas names columns."""
    cells = " ".join(header.cells).split()
    if all(map(is_number, cells)) and cells != [str(at) for at in range(len(cells))]:
        raise BadFile(
            f"expected a header, got the numbers {some(cells, 8)}. Add a line of names.",
            place=f"line {header.above + 1}",
        )


def _is_from_pandas(pairs: Sequence[list[str]]) -> bool:
    """It names two columns 0 and 1, and would have written the score 1 as 1.0."""
    first, *rest = pairs
    return first == ["0", "1"] and bool(rest) and not any(x.isdecimal() for _, x in rest)


def _may_be_decimals(pairs: Sequence[list[str]], *, has_title: bool) -> bool:
    """Whether `0,5` could be one number. Its title would be its name, and steps would rise."""
    if not all(re.fullmatch(r"-?\d+,\d+", ",".join(pair)) for pair in pairs):
        return False
    return has_title or any(int(a) >= int(b) for (a, _), (b, _) in pairwise(pairs))
