"""JSON: one document, or one per line."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rri_metrics._results import _limits
from rri_metrics._results._cells import trim
from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._patterns import Pattern
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import HEADER, FileTable, only_score
from rri_metrics._results.formats.header import LINE
from rri_metrics._results.formats.nested import Record, unnest
from rri_metrics._wording import counted, some

# Numbers stay as they were written: they may be labels.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
# An object, or an array of objects or numbers. A title may start with a bracket too.
_START = re.compile(r'\{\s*("|\}|$)|\[\s*(\{|\]?$)|\[[\[\s]*[-+.e\d]+,')


def is_json(head: Sequence[str]) -> bool:
    lines = filter(None, map(trim, head))
    return bool(_START.match("".join(islice(lines, 3))))


def read_json(text: str, keys: Sequence[Pattern], query: Query, feedback: Feedback) -> FileTable:
    """`keys` is what remains of the pattern that found the file."""
    numbers: list[int] = []
    records: Iterable[Record]
    if _has_lines(text):
        format, unit, records = "JSON lines", "line", _lines(text, numbers, feedback)
    else:
        document = _document(text)
        format, unit = ("JSON array", "record") if isinstance(document, list) else ("JSON", "")
        records = document if isinstance(document, list) else [document]
        numbers += range(1, len(records) + 1)
    if keys:
        unit, records = "", _matched(list(records), keys, query)
    try:
        rows = unnest(records, query, is_table=format != "JSON" or bool(keys))
    except RecursionError:
        raise BadFile("it is too deeply nested.") from None

    if rows.rowless:
        feedback.note(f"skipped {counted(rows.rowless, 'record')} with an empty list of scores.")

    def place(row: int) -> str:
        return f"{unit} {numbers[rows.records[row]]}" if unit and row != HEADER else ""

    return FileTable(format, rows.cells, place, config=rows.config, lists=rows.lists)


def _has_lines(text: str) -> bool:
    """Whether there is more than one line, and the first or second is a whole object."""
    lines = filter(None, (trim(line[0]) for line in LINE.finditer(text)))
    first, second = next(lines, ""), next(lines, "")
    if first.startswith("["):
        return False
    return bool(second) and (first.endswith("}") or second.startswith("{"))


def _document(text: str) -> Record | list[Record]:
    _limits.check_document(len(text), "a JSON document")
    try:
        document: Record | list[Record] = _decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        place = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise BadFile(f"expected one JSON document ({_cause(error)}).", place=place) from None
    for number, record in enumerate(document if isinstance(document, list) else [document], 1):
        if not isinstance(record, dict):
            raise BadFile(
                f"item {number} of its array is not a JSON object. Numbers need a name, as in "
                '{"return": [1, 2]}.'
            )
    return document


def _lines(text: str, numbers: list[int], feedback: Feedback) -> Iterator[Record]:
    """Adds the line of each record to `numbers`."""
    for number, found in enumerate(LINE.finditer(text), 1):
        if not (line := trim(found[0])):
            continue
        try:
            record = _decode(line)
        except (json.JSONDecodeError, RecursionError) as error:
            if line.startswith("{") and not found[0].endswith("\n"):
                feedback.skipped_torn(number)
                return
            cause = f"expected one JSON object per line, got {line[:60]!r} ({_cause(error)})."
            raise BadFile(cause, place=f"line {number}") from None
        if not isinstance(record, dict):
            raise BadFile(f"got {line[:40]!r}, not a JSON object.", place=f"line {number}")
        numbers.append(number)
        feedback.reached(found.end(), len(text))
        yield record


def _cause(error: Exception) -> str:
    return error.msg if isinstance(error, json.JSONDecodeError) else "too deeply nested"


def _matched(documents: Sequence[object], keys: Sequence[Pattern], query: Query) -> list[Record]:
    """A record for each value whose keys fit, with their labels and the single values above it."""
    found: list[tuple[dict[str, str], Record, str, object]]
    found = [({}, {}, "", document) for document in documents]
    for pattern in keys:
        below = []
        for labels, above, _, parent in found:
            singles = above | _singles(parent, pattern)
            for key, value in _items(parent):
                own = pattern.match(key)
                if own is not None and all(labels.get(x, own[x]) == own[x] for x in own):
                    below.append((labels | own, singles, key, value))
        if not below:
            there = dict.fromkeys(key for *_, parent in found for key, _ in _items(parent))
            raise BadFile(f"none of its keys fits {pattern.text!r}, among {some(there, 10)}.")
        found = below
    records = []
    has_objects = any(map(_holds_objects, (value for *_, value in found)))
    for labels, above, key, value in found:
        if not has_objects:  # Then the values are the score, and a key may name it.
            value = {key if key == keys[-1].text else only_score(query): value}
        for record in value if isinstance(value, list) else [value]:
            if isinstance(record, dict):
                records.append(above | record | labels)
    return records


def _items(value: object) -> list[tuple[str, object]]:
    """The keys of a list are its positions."""
    if isinstance(value, list):
        return [(str(at), item) for at, item in enumerate(value)]
    return list(value.items()) if isinstance(value, dict) else []


def _singles(value: object, pattern: Pattern) -> Record:
    """The single values of an object, but for those that the pattern takes."""
    if not isinstance(value, dict):
        return {}
    singles = {key: item for key, item in value.items() if not isinstance(item, dict | list)}
    is_taken = len(singles) == len(value)
    return {key: x for key, x in singles.items() if not is_taken or pattern.match(key) is None}


def _holds_objects(value: object) -> bool:
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))
