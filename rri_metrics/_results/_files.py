"""Open a file as what it is. The contents decide the format, not the name."""

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rri_metrics._results import _limits
from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._delimited import delimited_source
from rri_metrics._results._evaluations import read_evaluations
from rri_metrics._results._events import is_event_file, read_events
from rri_metrics._results._excel import excel_source
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._json import json_array_source, json_lines_source
from rri_metrics._results._jsonl_sink import is_sink_file, read_sink_file
from rri_metrics._results._log import Log
from rri_metrics._results._markdown import is_markdown, markdown_source
from rri_metrics._results._monitor import Monitor, is_monitor, read_monitor
from rri_metrics._results._parquet import parquet_source
from rri_metrics._results._query import Query
from rri_metrics._results._rlrun import read_run
from rri_metrics._results._source import HEADER_LINES, Source, resemblance
from rri_metrics._results._text import Text
from rri_metrics._wording import some

Contents = Source | Monitor | list[Log]

_PIECE = 2**24
_SQLITE = b"SQLite format 3\0"
_SAVE_AS = "Save the table as CSV, TSV, JSON, Parquet or .xlsx."
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook in the old format, or one with a password",
    b"ARROW1": "an Arrow or Feather file",
    b"\x93NUMPY": "a NumPy array without names",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
}


@contextmanager
def opened(path: str, query: Query, feedback: Feedback) -> Iterator[Contents]:
    """What is wrong with the file, now or within the block, raises `ValueError` with its name."""
    place = "line"
    try:
        contents = _open(path, query, feedback)
        place = contents.place if isinstance(contents, Source) else place
        yield contents
    except BadFile as error:
        raise ValueError(error.message(path, place)) from None


def _open(path: str, query: Query, feedback: Feedback) -> Contents:
    # A live run may be this process's own, and closing a handle on it would drop SQLite's locks.
    if os.path.exists(f"{os.path.realpath(path)}-wal"):
        return read_run(path, query)
    with open(path, "rb") as file:
        start = file.peek(64)[:64]
        # These two are read from their place on the disk.
        if os.path.isfile(path) and start.startswith(_SQLITE):
            return read_run(path, query)
        if os.path.isfile(path) and is_event_file(path, start):
            return [read_events(path, query, feedback)]
        data = _unpacked(gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f\x8b") else file)
    if data.startswith(_SQLITE) or is_event_file("", data[:64]):
        raise BadFile("a database or an event file cannot be read compressed or from a pipe.")
    if data.startswith(b"PAR1"):
        return parquet_source(data)
    if data.startswith(b"PK\x03\x04"):
        return _open_archive(data, query)
    for magic, kind in _NOT_READ.items():
        if data.startswith(magic):
            raise BadFile(f"it is {kind}. {_SAVE_AS}")
    return _open_text(Text(data), query, feedback)


def _unpacked(stream: io.BufferedIOBase) -> bytes:
    buffer = io.BytesIO()
    try:
        # A pipe or a compressed file does not tell its size in advance.
        while buffer.write(stream.read(_PIECE)):
            if buffer.tell() > _limits.BYTES:
                raise BadFile(f"it passes the limit of {_limits.BYTES:,} bytes.")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadFile(f"its compression is damaged: {error}.") from None
    return buffer.getvalue()


def _open_archive(data: bytes, query: Query) -> Contents:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadFile(f"it is a cut or damaged Excel workbook or zip archive: {error}.") from None
    if "timesteps.npy" in sizes:
        _limits.check_rows(max(sizes.values()) // 8)
        return [read_evaluations(data, query)]
    if "xl/workbook.xml" in sizes:
        _limits.check_document(sum(sizes.values()), "a workbook, unpacked,")
        return excel_source(data, query)
    raise BadFile(f"it is a zip archive of {some(sizes)}. {_SAVE_AS}")


def _open_text(text: Text, query: Query, feedback: Feedback) -> Contents:
    if text.encoding == "cp1252":
        feedback.note("it is not Unicode text, so it is read as Windows-1252.")
    head = list(islice(text.raw_lines(), HEADER_LINES))
    first = next(filter(None, map(trim, head)), None)
    if first is None:
        raise BadFile("it is empty.")
    if is_sink_file(head):
        return [read_sink_file(text, query, feedback)]
    if is_monitor(first, head):
        return read_monitor(text, first, feedback)
    if re.match(r'\{\s*("|\}|$)', first):
        return json_lines_source(text, query)
    if re.match(r"\[\s*(\{|\]?$)", "".join(map(trim, head))):
        return json_array_source(text)
    source = delimited_source(text.lines(), text.breaks - 1, query.columns)
    if is_markdown(head, source):
        return markdown_source(text, source, query.columns, feedback)
    has_names = resemblance(source.header, query.columns)[0]
    if not has_names and any(line.startswith('{"') for line in head):
        return json_lines_source(text, query)
    return source
