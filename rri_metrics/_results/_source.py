"""What each format of table becomes: numbered rows of text cells, which one loop checks."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rri_metrics._results._cells import BadFile, is_score, trim
from rri_metrics._wording import some

HEADER_LINES = 100

Cells = Iterator[tuple[int, Sequence[str]]]


class Source(NamedTuple):
    """A table whose header is known, and whose rows are still to be read."""

    format: str
    header: Sequence[str]
    rows: Callable[[Sequence[int]], Cells]  # Given positions in the header. It is called once.
    size: int  # About how many rows there are.
    header_line: int | None = None
    place: str = "line"
    separator: str | None = None


def as_cell(value: object) -> str:
    if isinstance(value, bytes):  # Some Parquet writers do not mark text as text.
        return value.decode(errors="backslashreplace")
    return "" if value is None or value != value else str(value)


@lru_cache(maxsize=4096)
def gist(name: str) -> str:
    """The same for any letter case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", trim(name)).casefold())


def matching(header: Sequence[str], name: str) -> list[int]:
    """Where `name` is: spelled exactly, or else in any letter case and spacing."""
    exact = [index for index, cell in enumerate(header) if trim(cell) == name]
    return exact or [index for index, cell in enumerate(header) if gist(cell) == gist(name)]


def resemblance(cells: Sequence[str], names: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: by the `names` in it, then by its cells with words."""
    found = len(set(map(gist, cells)) & set(map(gist, names)))
    is_whole = found == len(names) > 1
    return found, 0 if is_whole else sum(map(_has_words, cells))


def _has_words(cell: str) -> bool:
    """Scores such as 1e-05 and NaN have letters too, and must not outdo a header of numbers."""
    return any(map(str.isalpha, cell)) and not is_score(cell)


def find_column(header: Sequence[str], name: str, line: int | None = None, hint: str = "") -> int:
    found = matching(header, name)
    if len(found) != 1:
        raise BadFile(
            f"expected one column {name!r}, got {len(found) or 'none'} among "
            f"{some(header, 30)}.{hint * (not found)}",
            line,
        )
    return found[0]


def miscounted(cells: Sequence[str], line: int, count: int, like: str, hint: str = "") -> BadFile:
    got = f"{len(cells)}: {some(cells, 8)}.{hint * (len(cells) > count)}"
    return BadFile(f"expected {count} cells, as in {like}, got {got}", line)
