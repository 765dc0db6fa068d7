"""Open a file as what it is."""

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics._results import _limits
from rri_metrics._results._cells import trim
from rri_metrics._results._errors import BadFile, NoRows, refusing
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._names import count_found
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._query import Query
from rri_metrics._results.formats import arrays, documents, events, markdown, monitor, sink
from rri_metrics._results.formats.contents import FileLog, FileTable
from rri_metrics._results.formats.delimited import read_delimited
from rri_metrics._results.formats.excel import read_workbook
from rri_metrics._results.formats.header import find_header, first_lines
from rri_metrics._results.formats.pairs import check_is_header, first_pair, read_pairs
from rri_metrics._results.formats.parquet import count_parquet_rows, read_parquet
from rri_metrics._results.formats.rlrun import read_run
from rri_metrics._wording import some

_PIECE = 2**17
_GZIP, _NUMPY, _PARQUET, _ZIP = b"\x1f\x8b", b"\x93NUMPY", b"PAR1", b"PK\x03\x04"
_SQLITE = b"SQLite format 3\0"
_JSON_START = re.compile(r'\[?\{"|[\[{]$')
_SAVE_AS = "Save the table as CSV, TSV, JSON, Parquet or .xlsx."
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook in the old format, or one with a password",
    b"ARROW1": "an Arrow or Feather file",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
}


def read_file(file: ResultFile, query: Query, feedback: Feedback) -> FileTable | FileLog:
    path = file.path
    if _is_live_run(path):
        return read_run(path, query)
    with _opened(path) as stream:
        start = stream.read(64)
        is_run, is_events = start.startswith(_SQLITE), events.is_event_file(path, start)
        if is_run or is_events:  # Their libraries read them from their place on the disk.
            if not _is_plain_file(path, stream):
                raise BadFile("a database or an event file cannot be read compressed or piped.")
            return read_run(path, query) if is_run else events.read_events(path, query, feedback)
        data = _all_bytes(path, stream, start)
    if start.startswith(_PARQUET):
        return read_parquet(data, query)
    if start.startswith(_NUMPY):
        return arrays.read_npy(data, query)
    if start.startswith(_ZIP):
        return _read_archive(data, query)
    for magic, kind in _NOT_READ.items():
        if start.startswith(magic):
            raise BadFile(f"it is {kind}. {_SAVE_AS}")
    return _read_text(_decoded(data, feedback), file, query, feedback)


def count_rows(path: str) -> int:
    """How many rows a file has, if that is quick to tell, and otherwise 0."""
    if _is_live_run(path) or not os.path.isfile(path):
        return 0
    with _opened(path) as stream:
        start = stream.read(64)
        if start.startswith(_PARQUET):
            return count_parquet_rows(path)
        # The lines of a binary file or an indented document are no rows.
        if b"\0" in start or re.match(rb"\s*(\[|\{\s*\n)", start):
            return 0
        pieces = (np.frombuffer(piece, np.uint8) for piece in chain([start], _pieces(stream)))
        lines = sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)
    return max(lines - 1, 0)


def _is_live_run(path: str) -> bool:
    """It may be this process's own, and closing a handle on it would drop SQLite's locks."""
    target = os.path.realpath(path) if os.path.islink(path) else path
    return os.path.exists(f"{target}-wal")


@contextmanager
def _opened(path: str) -> Iterator[io.BufferedIOBase]:
    with (
        open(path, "rb") as file,
        refusing("its compression is damaged", EOFError, gzip.BadGzipFile, zlib.error),
    ):
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file


def _is_plain_file(path: str, stream: io.BufferedIOBase) -> bool:
    return os.path.isfile(path) and not isinstance(stream, gzip.GzipFile)


def _all_bytes(path: str, stream: io.BufferedIOBase, start: bytes) -> bytes:
    """`start` has been read already."""
    if not _is_plain_file(path, stream):
        return b"".join([start, *_pieces(stream)])
    _limits.check_bytes(size := os.path.getsize(path))
    stream.seek(0)
    return stream.read(size)


def _pieces(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """A pipe or a compressed file does not tell its size in advance."""
    size = 0
    while piece := stream.read(_PIECE):
        size += len(piece)
        _limits.check_bytes(size)
        yield piece


def _read_archive(data: bytes, query: Query) -> FileTable:
    cause = "it is a cut or damaged Excel workbook or zip archive"
    with (
        refusing(cause, zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(io.BytesIO(data)) as archive,
    ):
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    if "xl/workbook.xml" in sizes:
        _limits.check_document(sum(sizes.values()), "a workbook, unpacked,")
        return read_workbook(data, query)
    if all(name.endswith(".npy") for name in sizes):
        return arrays.read_npz(data, query)
    raise BadFile(f"it is a zip archive of {some(sizes)}. {_SAVE_AS}")


def _decoded(data: bytes, feedback: Feedback) -> str:
    """The text, with `\\n` at the end of its lines."""
    with needs_extra("report"):
        from bs4 import UnicodeDammit

    if not data:
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    encoding, text = str(decoded.original_encoding), decoded.unicode_markup or ""
    if not encoding.startswith("utf"):
        feedback.note(f"it is not Unicode text, so it is read as {encoding.title()}.")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _read_text(
    text: str, file: ResultFile, query: Query, feedback: Feedback
) -> FileTable | FileLog:
    head = first_lines(text)
    if sink.is_sink_file(head):
        return sink.read_sink_file(text, query, feedback)
    if "\0" in text or "\ufeff" in text:
        # Files that were joined end to end each bring a byte order mark.
        text = _without_holes(text.replace("\ufeff", ""))
        head = first_lines(text)
    if not any(map(trim, head)):
        raise NoRows("it is empty.")
    if monitor.is_monitor(head):
        return monitor.read_monitor(text, feedback)
    if file.keys or documents.is_json(head):
        return documents.read_json(text, file.keys, query, feedback)
    header = find_header(head, query.header)
    if markdown.is_markdown(head, header):
        return markdown.read_markdown(text, header, query, feedback)
    if not count_found(header.cells, query.header) and any(map(_JSON_START.match, head)):
        # This is JSON below a comment. The error names the line that is not JSON.
        return documents.read_json(text, (), query, feedback)
    if not query.wide and not count_found(header.cells, query.scores):
        if pair := first_pair(head):
            return read_pairs(text, pair, query, feedback)
        check_is_header(header)
    return read_delimited(text, header, feedback)


def _without_holes(text: str) -> str:
    """A stretch of NULs is what a crash leaves of data that was not saved. One is padding."""
    kept = text.rstrip("\0\n ")
    if "\n" in text[len(kept) :]:
        kept += "\n"
    if hole := re.search(r"\0\0|\0.\0.\0", kept):
        line = kept.count("\n", 0, hole.start()) + 1
        raise BadFile(
            "it has a stretch of NUL characters. Either a crash lost data there, or it is not "
            "text, or it is UTF-16 without a byte order mark.",
            place=f"line {line}",
        )
    return kept.replace("\0", "\u200b")  # Trimmed around a cell, and an error within a number.
