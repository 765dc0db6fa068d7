"""The text of one cell as a label or a number."""

import math
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

_WORDS = {
    **dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "null", "none"], math.nan),
    "true": 1.0,
    "false": 0.0,
}
_TOTALS = {"total", "grand total", "sum", "mean", "average", "all"}
# What a whole number looks like with this mark between its thousands.
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


class BadFile(Exception):
    """What is wrong with a file, and where in it."""

    def __init__(self, cause: str, line: int | None = None, column: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.line, self.column = cause, line, column

    def message(self, path: str, place: str) -> str:
        line = "" if self.line is None else f", {place} {self.line}"
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{path}{line}{column}: {self.cause}"


def trim(cell: str) -> str:
    """Without the padding that exports leave, which nobody can see."""
    return cell.strip().strip("\x00\ufeff\u200b").strip()


def as_label(cell: str) -> str:
    # JSON can spell half of a surrogate pair, which no output could hold.
    return unicodedata.normalize("NFC", trim(cell)).encode(errors="backslashreplace").decode()


class Labels(dict[str, int]):
    """Numbers the labels of a column. Cells that differ in padding or Unicode form are one."""

    def __init__(self, name: str, *, may_be_empty: bool = False) -> None:
        self.name = name
        self._may_be_empty = may_be_empty
        self._codes: dict[str, int] = {}

    def __missing__(self, cell: str) -> int:
        label = as_label(cell)
        if not label and not self._may_be_empty:
            raise BadFile("expected a label, got none. Remove rows of totals or units.")
        self[cell] = self._codes.setdefault(label, len(self._codes))
        return self[cell]

    def texts(self) -> list[str]:
        """The labels, in the order of their codes."""
        return list(self._codes)

    def totals(self) -> list[str]:
        """The labels that a spreadsheet gives to rows of totals."""
        return [label for label in self._codes if label.casefold() in _TOTALS]

    def decode(self, codes: np.ndarray) -> Any:
        return pd.Categorical.from_codes(codes, pd.Index(self.texts()))


class Numbers:
    """Parses a column of one file, and checks that it leaves no doubt about the decimal mark."""

    def __init__(self, name: str, decimal: str | None, separator: str | None) -> None:
        self._name = name
        # JSON and Parquet have no separator, and no choice of mark.
        self._comma = "." if separator else ","
        self._decimal = decimal if separator else None
        self._usual = "," if separator == ";" else "."
        self._first: dict[str, tuple[int, str]] = {}
        self._certain = False

    def parse(self, cell: str, line: int) -> float:
        text = self._ungrouped(cell, self._decimal) if self._decimal else cell
        mark = "," if "," in text else "." if "." in text else None
        if mark and not (self._certain and mark in self._first):
            self._first.setdefault(mark, (line, cell))
            self._certain |= not _GROUPED[mark].fullmatch(trim(text))
        try:
            return _number(text.replace(",", self._comma))
        except ValueError:
            grouped = self._comma == "." and re.fullmatch(r"[+-]?\d+([.,]\d+){2,}", trim(cell))
            hint = " To read thousands separators, give --decimal." if grouped else ""
            cause = f"expected a number, got {cell[:60]!r}.{hint}"
            raise BadFile(cause) from None

    def check(self) -> None:
        """Raise if the numbers so far could be read in two ways."""
        if self._decimal or not self._first:
            return
        *earlier, (mark, (line, cell)) = self._first.items()
        if earlier:
            other_line, other = earlier[0][1]
            doubt = f"{cell!r} has another decimal mark than {other!r} in line {other_line}"
        elif mark != self._usual and not self._certain:
            doubt = f"the {mark!r} in {cell!r} could mark decimals or thousands"
        else:
            return
        raise BadFile(f"{doubt}. Say which with --decimal . or --decimal ,", line, self._name)

    def _ungrouped(self, cell: str, decimal: str) -> str:
        grouping = _OTHER[decimal]
        if grouping not in cell:
            return cell
        whole, mark, rest = trim(cell).partition(decimal)
        if grouping in rest or not _GROUPED[grouping].fullmatch(whole):
            raise BadFile(
                f"expected a number with the decimal mark {decimal!r}, got {cell[:60]!r}."
            )
        return whole.replace(grouping, "") + mark + rest


def is_score(cell: str) -> bool:
    try:
        _number(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _number(text: str) -> float:
    if "_" in text:  # Python reads 1_0 as 10.
        raise ValueError(text)
    try:
        return float(text)
    except ValueError:
        text = trim(text).lower().replace("\N{MINUS SIGN}", "-")
        return _WORDS[text] if text in _WORDS else float(text)
