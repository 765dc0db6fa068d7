"""A column of cells as numbers, if it leaves no doubt about the decimal mark."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._notes import Option
from rri_metrics._results._cells import Cells, as_text, first_row, is_text, trim
from rri_metrics._results._errors import BadCell

_WORDS = {
    **dict.fromkeys(["na", "n/a", "#n/a", "<na>", "null", "none"], "nan"),
    "true": "1",
    "false": "0",
}
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)"
_OTHER = {".": ",", ",": "."}
_SAMPLE = 3


def as_numbers(cells: Cells, separator: str | None = None, decimal: str | None = None) -> Cells:
    """Float64, where an empty cell is null, and one that says NaN or n/a is NaN.

    Only text with a `separator` between its cells has a choice of decimal mark.
    """
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return cells.cast(pa.float64(), safe=False)
    mark = decimal if separator else "."
    usual = "," if separator == ";" else "."
    if is_text(cells) and (mark or usual) == ".":
        with suppress(pa.ArrowInvalid):  # Most files need nothing more.
            return cells.cast(pa.float64())
    cells = as_text(cells)
    text = _plain(cells)
    mark = mark or _mark_beside_thousands(text)
    if separator and mark:
        text = _without_thousands(text, mark)
    dotted = pc.replace_substring(text, ",", ".") if separator else text
    if (row := first_row(pc.invert(_matches(dotted, _NUMBER)))) is not None:
        raise BadCell(row, f"expected a number, got {cells[row].as_py()[:60]!r}.")
    if mark:
        if (row := first_row(pc.match_substring(text, _OTHER[mark]))) is not None:
            got = cells[row].as_py()
            raise BadCell(row, f"expected a number with the decimal mark {mark!r}, got {got!r}.")
    else:
        _check_marks(text, usual)
    return dotted.cast(pa.float64())


def numbers_if_all(
    cells: Cells, separator: str | None = None, decimal: str | None = None
) -> Cells | None:
    """As `as_numbers`, but None if that would raise."""
    # Arrow is slow to refuse a long column of words.
    sample = (cell.as_py() for cell in cells.drop_null()[:_SAMPLE]) if is_text(cells) else ()
    if any(map(has_words, sample)):
        return None
    try:
        return as_numbers(cells, separator, decimal)
    except BadCell:
        return None


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    text = unicodedata.normalize("NFKD", trim(cell)).lower()
    text = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return text in _WORDS or bool(re.fullmatch(_NUMBER, text))


def has_words(cell: str) -> bool:
    """Numbers such as 1e-05 and NaN have letters too, but are no words."""
    return any(map(str.isalpha, cell)) and not is_number(cell)


def whole(values: np.ndarray) -> np.ndarray:
    """As integers, if they all are."""
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    return integers if (integers == values).all() else values


def _matches(text: Cells, pattern: str) -> Cells:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _grouped(mark: str) -> str:
    """What a whole number looks like with this mark between its thousands."""
    return rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+"


def _plain(text: Cells) -> Cells:
    """In lower-case ASCII, with numbers for the words that stand for one."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKD"), "\N{MINUS SIGN}", "-")
    text = pc.ascii_lower(text)
    is_spaced = _matches(text, _grouped(" ") + r"([.,]\d*)?")
    if pc.any(is_spaced).as_py():
        text = pc.if_else(is_spaced, pc.replace_substring(text, " ", ""), text)
    words = pc.index_in(text, value_set=pa.array(list(_WORDS)))
    return pc.coalesce(pc.take(pa.array(list(_WORDS.values())), words), text)


def _mark_beside_thousands(text: Cells) -> str | None:
    """The decimal mark that a number such as 1,234.5 or 1,234,567 gives away."""
    several = text.filter(pc.match_substring_regex(text, r"[.,]\d+[.,]"))
    for mark, other in _OTHER.items():
        if pc.any(_matches(several, _grouped(other) + rf"([{mark}]\d*)?")).as_py():
            return mark
    return None


def _without_thousands(text: Cells, decimal: str) -> Cells:
    is_grouped = _matches(text, _grouped(_OTHER[decimal]) + rf"([{decimal}]\d*)?")
    return pc.if_else(is_grouped, pc.replace_substring(text, _OTHER[decimal], ""), text)


def _check_marks(text: Cells, usual: str) -> None:
    """Raise if the numbers could be read in two ways."""
    marked = {mark: pc.match_substring(text, mark) for mark in _OTHER}
    firsts = [(row, mark) for mark in marked if (row := first_row(marked[mark])) is not None]
    if not firsts:
        return
    row, mark = max(firsts)
    cell = text[row].as_py()
    if len(firsts) > 1:
        doubt = f"{cell!r} has another decimal mark than {text[min(firsts)[0]].as_py()!r} above"
    elif mark != usual and pc.all(_matches(text.filter(marked[mark]), _grouped(mark))).as_py():
        doubt = f"the {mark!r} in {cell!r} could mark decimals or thousands"
    else:
        return
    choices = Option("decimal", "."), " or ", Option("decimal", ",")
    raise BadCell(row, f"{doubt}. Say which with ", *choices, ".")
