"""JSON records: one per line, or all in one array."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from rri_metrics._results import _limits
from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._query import Query
from rri_metrics._results._source import Cells, Source, as_cell, find_column, gist, matching
from rri_metrics._results._text import Text

Records = Iterable[tuple[int, dict[str, Any]]]

# Numbers stay as they were written: they may be labels.
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode


def json_lines_source(text: Text, query: Query) -> Source:
    header = list(next(_lines(text))[1])
    # A record need not have every key. To know them all takes a pass of its own.
    if query.wide or not query.scores or not all(matching(header, x) for x in query.columns):
        _limits.check_rows(text.breaks - 1)
        header = _keys(_lines(text))
    return Source("JSON lines", header, partial(_rows, _lines(text), header), text.breaks - 1)


def json_array_source(text: Text) -> Source:
    _limits.check_document(text.bytes, "a JSON array")
    try:
        items = _decode("".join(text.lines()))
    except (json.JSONDecodeError, RecursionError) as error:
        cause = f"expected one JSON array of objects ({_cause(error)})."
        raise BadFile(cause, getattr(error, "lineno", None)) from None
    records = list(enumerate(items, 1))
    if not records:
        raise BadFile("it has no rows of scores.")
    for number, record in records:
        if not isinstance(record, dict):
            raise BadFile(f"item {number} of its array is not a JSON object.")
    header = _keys(records)
    rows = partial(_rows, records, header)
    return Source("JSON array", header, rows, len(records), place="record")


def _lines(text: Text) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(text.lines(), 1):
        if not (line := trim(line)):
            continue
        try:
            record = _decode(line)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = f"expected one JSON object per line, got {line[:60]!r} ({_cause(error)})."
            raise BadFile(cause, number) from None
        if not isinstance(record, dict):
            raise BadFile(f"got {line[:40]!r}, not a JSON object.", number)
        yield number, record


def _cause(error: Exception) -> str:
    return getattr(error, "msg", "too deeply nested")


def _keys(records: Records) -> list[str]:
    return list({key: None for _, record in records for key in record})


def _rows(records: Records, header: Sequence[str], positions: Sequence[int]) -> Cells:
    names = [header[position] for position in positions]

    @lru_cache(maxsize=1024)
    def spellings(keys: tuple[str, ...]) -> list[str | None]:
        exact, gists = set(keys), set(map(gist, keys))
        return [
            name
            if name in exact
            else keys[find_column(keys, name)]
            if gist(name) in gists
            else None
            for name in names
        ]

    for number, record in records:
        try:
            keys = spellings(tuple(record))
        except BadFile as error:
            raise BadFile(error.cause, number) from None
        yield number, ["" if key is None else as_cell(record[key]) for key in keys]
