"""Read the needed columns of score files into one table."""

import codecs
import gzip
import io
import os
import zlib
from array import array
from collections.abc import Callable, Sequence
from operator import getitem

import numpy as np
import pandas as pd

from rri_metrics._results._cells import BadFile, Labels, Scores
from rri_metrics._results._delimited import text_source
from rri_metrics._results._parquet import parquet_source
from rri_metrics._results._source import Source
from rri_metrics._wording import some

MOST_BYTES = 2 * 10**9
MOST_ROWS = 20 * 10**6
_PIECE = 2**24
_NOT_TABLES = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow or Feather file",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"SQLite format": "an SQLite database",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
}
# UTF-32 comes first: its little-endian mark starts like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_files(
    paths: Sequence[str],
    labels: Sequence[str],
    score: str,
    decimal: str | None,
    note: Callable[[str], None],
) -> pd.DataFrame:
    """The `labels` columns, as text, and the `score` column of all files."""
    names = [*labels, score]
    _check_paths(paths)
    columns = [Labels(name) for name in labels]
    codes, values = array("i"), array("d")
    for path in paths:
        place, before = "line", len(values)
        try:
            source = _open(path, names, note)
            place = source.place
            if before + source.size > MOST_ROWS:
                raise BadFile(f"it passes the limit of {MOST_ROWS:,} rows in all files together.")
            scores = Scores(score, decimal, source.separator)
            for line, cells in source.rows:
                try:
                    codes.extend(map(getitem, columns, cells))
                    values.append(scores.parse(cells[-1], line))
                except BadFile as error:
                    raise BadFile(error.cause, line, error.column) from None
                if len(values) % 10**6 == 0:
                    note(f"{len(values):,} rows read")
            scores.check()
            if len(values) == before:
                raise BadFile("it has no rows of scores.")
        except BadFile as error:
            raise ValueError(error.message(path, place)) from None

    for column in columns:
        if totals := column.totals():
            note(f"{some(totals)} counts as a {column.name}. If its rows are totals, remove them.")
    by_column = np.frombuffer(codes, np.intc).reshape(-1, len(columns)).T
    table = {
        labels.name: labels.decode(own) for labels, own in zip(columns, by_column, strict=True)
    }
    return pd.DataFrame({**table, score: np.frombuffer(values)})


def _check_paths(paths: Sequence[str]) -> None:
    if (size := sum(map(os.path.getsize, paths))) > MOST_BYTES:
        raise ValueError(f"{some(paths)}: {size:,} bytes, but the limit is {MOST_BYTES:,}.")
    seen = set()
    for path, real in zip(paths, map(os.path.realpath, paths), strict=True):
        if real in seen:
            raise ValueError(f"{path} is given twice, so its rows would count twice.")
        seen.add(real)


def _open(path: str, names: Sequence[str], note: Callable[[str], None]) -> Source:
    """The contents decide the format, not the name."""
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        buffer = io.BytesIO()
        try:
            # A pipe or a compressed file does not tell its size in advance.
            while buffer.write(stream.read(_PIECE)):
                if buffer.tell() > MOST_BYTES:
                    raise BadFile(f"it passes the limit of {MOST_BYTES:,} bytes.")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BadFile(f"its compression is damaged: {error}.") from None
    data = buffer.getvalue()
    if data.startswith(b"PAR1"):
        return parquet_source(data, names)
    for start, kind in _NOT_TABLES.items():
        if data.startswith(start):
            raise BadFile(f"it is {kind}. Save the table as CSV, TSV, JSON lines or Parquet.")
    encoding = _encoding(data)
    if encoding == "cp1252":
        note(f"{path} is not Unicode text, so it is read as Windows-1252.")
    lines = max(data.count(b"\n"), data.count(b"\r")) - 1
    return text_source(io.TextIOWrapper(io.BytesIO(data), encoding), lines, names)


def _encoding(data: bytes) -> str:
    candidates = [name for mark, name in _MARKS.items() if data.startswith(mark)][:1]
    if not candidates:
        # UTF-16 without a mark: Latin letters leave every other byte zero.
        head = data[:400]
        even, odd = head[::2].count(0), head[1::2].count(0)
        wide = abs(even - odd) > len(head) / 8
        candidates = ["utf-16-be" if even > odd else "utf-16-le"] if wide else ["utf-8", "cp1252"]
    for encoding in candidates:
        pieces = (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
        try:
            for _ in codecs.iterdecode(pieces, encoding):
                pass
        except UnicodeError:
            continue
        return encoding
    raise BadFile(f"it is not text in {' or '.join(candidates)}. Save it as UTF-8.")
