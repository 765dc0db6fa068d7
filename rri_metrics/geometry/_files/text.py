"""Lines and numbers, for the formats that are text."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rri_metrics.geometry._arrays import PointArray


def text_of(data: bytes) -> str:
    text = data.decode("utf-8-sig", errors="replace")  # Other encodings differ only in names.
    if "\0" in text:
        raise ValueError("it is not UTF-8 or ASCII text.")
    return text


def lines_of(data: bytes) -> list[str]:
    """The lines that hold something, without `#` comments and outer spaces."""
    lines = (line.partition("#")[0].strip() for line in text_of(data).splitlines())
    return [line for line in lines if line]


def coordinates(
    rows: list[str], columns: Sequence[int] = (0, 1, 2), delimiter: str | None = None
) -> PointArray:
    """Three columns of the rows, with all their digits, whatever type a header gives them."""
    if not rows:
        return np.empty((0, 3))
    parse = partial(np.loadtxt, usecols=columns, delimiter=delimiter, quotechar='"', ndmin=2)
    try:
        return parse(rows)
    except ValueError:
        while len(rows) > 1:  # NumPy's row number is no line number, so find the row itself.
            half = len(rows) // 2
            try:
                parse(rows[:half])
                rows = rows[half:]
            except ValueError:
                rows = rows[:half]
        raise ValueError(
            "expected x, y and z as numbers with decimal points and no commas, "
            f"got {rows[0]!r:.80}."
        ) from None


def check_width(rows: list[str], width: int, delimiter: str | None = None) -> None:
    """A missing or surplus value would shift the columns after it."""
    for row in rows:
        if (found := len(row.split(delimiter))) != width:
            raise ValueError(f"expected {width} values in each line, got {found} in {row!r:.80}.")


def whole_numbers(words: Sequence[str], line: str) -> list[int]:
    try:
        return list(map(int, words))
    except ValueError:
        raise ValueError(f"expected whole numbers in the line {line!r:.80}.") from None
