"""What each format of table becomes: numbered rows of text cells, which one loop checks."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rri_metrics._results._cells import BadFile, trim
from rri_metrics._wording import some

Rows = Iterator[tuple[int, Sequence[str]]]


class Source(NamedTuple):
    rows: Rows
    size: int
    place: str = "line"
    separator: str | None = None


def as_cell(value: object, key: str) -> str:
    if isinstance(value, list | dict):
        raise BadFile(f"expected one value, got a {type(value).__name__}.", column=key)
    if isinstance(value, bytes):  # Some Parquet writers do not mark text as text.
        return value.decode(errors="backslashreplace")
    return "" if value is None or value != value else str(value)


def _gist(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", trim(name)).casefold())


def matching(header: Sequence[str], name: str) -> list[int]:
    """Where `name` is: spelled exactly, or else in any letter case and spacing."""
    exact = [index for index, cell in enumerate(header) if trim(cell) == name]
    return exact or [index for index, cell in enumerate(header) if _gist(cell) == _gist(name)]


def resemblance(cells: Sequence[str], names: Sequence[str]) -> tuple[int, int]:
    """How much a line looks like the header. Of those that lack names, a wide one is likelier."""
    found = len(set(map(_gist, cells)) & set(map(_gist, names)))
    return found, 0 if found == len(names) else len(cells)


def find_columns(header: Sequence[str], names: Sequence[str], line: int | None = None) -> list[int]:
    positions = []
    for name in names:
        found = matching(header, name)
        if len(found) != 1:
            raise BadFile(
                f"expected one column {name!r}, got {len(found) or 'none'} among "
                f"{some(header, 30)}. See --help for the options that name columns.",
                line,
            )
        if found[0] in positions:
            raise BadFile(f"expected each option to name another column, got {name!r} twice.")
        positions += found
    return positions
