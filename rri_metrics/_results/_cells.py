"""A column of cells as text or as labels. An empty cell is null."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.Array | pa.ChunkedArray

_INVISIBLE = "\x00\ufeff\u200b"
_PADDING = _INVISIBLE + "".join(filter(str.isspace, map(chr, range(0x3001))))
_ODD_SPACE = re.compile(r"[^\S ]")


def trim(cell: str) -> str:
    """Without the padding that exports leave, which nobody can see."""
    return cell.strip(_PADDING)


def as_label(cell: str) -> str:
    """The same for texts that differ only in padding, kind of space or Unicode form."""
    return unicodedata.normalize("NFC", _ODD_SPACE.sub(" ", _encodable(trim(cell))))


def as_cell(value: object) -> str | None:
    """The text of any value, or None for one that is missing."""
    if isinstance(value, bytes):  # Some Parquet writers do not mark text as text.
        return value.decode(errors="backslashreplace")
    return None if value is None or value != value else _encodable(str(value))


def _encodable(text: str) -> str:
    """JSON and file names can hold half of a surrogate pair, which no output could."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def text_cells(values: Iterable[object]) -> Cells:
    cells = list(values)
    # Most columns of JSON hold only plain values, for which `as_cell` is a slow `str`.
    if set(map(type, cells)) <= {int, float, str}:
        texts = list(map(str, cells))
        if "nan" not in texts and all(map(str.isascii, texts)):
            return pa.array(texts, pa.string())
    return pa.array(list(map(as_cell, cells)), pa.string())


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def as_text(cells: Cells) -> Cells:
    """Without padding. Other types are spelled as in Python."""
    if not is_text(cells) and not pa.types.is_temporal(cells.type):
        cells = text_cells(cells.to_pylist())
    trimmed = pc.utf8_trim(cells.cast(pa.string()), _PADDING)
    is_empty = pc.equal(trimmed, "")
    return pc.if_else(is_empty, None, trimmed) if pc.any(is_empty).as_py() else trimmed


def as_labels(cells: Cells) -> Cells:
    """A dictionary array. Each different cell is looked at once."""
    if pa.types.is_nested(cells.type):
        cells = as_text(cells)
    encoded = pc.dictionary_encode(cells)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    values = encoded.dictionary.to_pylist()
    return relabelled(encoded, [as_label(as_cell(value) or "") or None for value in values])


def relabelled(encoded: Cells, labels: Sequence[str | None]) -> Cells:
    """With `labels` in place of its dictionary. Equal ones merge, and None becomes null."""
    new = pa.array(labels, pa.string()).dictionary_encode()
    if len(new.dictionary) == len(labels):
        indices = encoded.indices.cast(pa.int32())
        return pa.DictionaryArray.from_arrays(indices, new.dictionary, safe=False)
    return new.take(encoded.indices)


def one_label(label: str, size: int) -> Cells:
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [label])


def as_mask(flags: Cells) -> np.ndarray:
    """Null counts as False."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags)


def first_row(flags: Cells) -> int | None:
    """Where `flags` are first true, if anywhere."""
    row = int(pc.index(flags, True).as_py())
    return None if row < 0 else row
