"""The files that `JsonlSink` writes."""

import json
import math
from collections.abc import Sequence
from typing import Any

from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import FileLog, LogWriter, configure, points_of
from rri_metrics._wording import counted, listed

_VERSION = 2
_STAMP = {"version", "time", "rank"}


def is_sink_file(head: Sequence[str]) -> bool:
    """By the first whole record, or else by how a torn one starts."""
    record = next(filter(None, (_record(line) for line in head if '"version"' in line)), None)
    if record is None:
        starts = tuple(f'{{"version": {number}, "time"' for number in range(1, _VERSION + 1))
        return any(line.startswith(starts) for line in head[:1])
    # A table may have these columns too, but then with plain values.
    if record.keys() >= _STAMP | {"scalars", "histograms"}:
        return isinstance(record["scalars"], dict)
    return record.keys() - {"writer"} == {*_STAMP, "config"} and isinstance(record["config"], dict)


def read_sink_file(text: str, query: Query, feedback: Feedback) -> FileLog:
    writers: dict[tuple[int, str | None], tuple[int, LogWriter]] = {}
    names: dict[str, None] = {}
    rows, torn, time = [], [], -math.inf
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        feedback.reached(number, len(lines))
        if (record := _record(line)) is None:
            if line.strip():
                torn.append(number)
            continue
        try:
            _check_version(record["version"], number)
            # The order of the lines holds even if the clock was set back.
            time = max(float(record["time"]), math.nextafter(time, math.inf))
            rank, mark = key = int(record["rank"]), record.get("writer")
            if key not in writers:
                writers[key] = len(writers), LogWriter(time, time, rank, is_marked=bool(mark))
            position, writer = writers[key]
            writer.end = time
            if "config" in record:
                configure(writer.config, record["config"])
                continue
            for name, value in record["scalars"].items():
                names[name] = None
                if query.wants(name):
                    rows.append((name, float(record["step"]), float(value), position))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            cause = f"expected a record of a JsonlSink, got {line[:80]!r}."
            raise BadFile(cause, place=f"line {number}") from None
    if torn:
        feedback.note(f"skipped {counted(len(torn), 'torn line')} (line {listed(torn, ', ')}).")
    return FileLog("JsonlSink", points_of(rows), [x for _, x in writers.values()], list(names))


def _check_version(version: Any, line: int) -> None:
    if version > _VERSION:
        cause = f"it has version {version}, newer than {_VERSION}; upgrade rri-metrics."
        raise BadFile(cause, place=f"line {line}")


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
