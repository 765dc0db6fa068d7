"""The files that `JsonlSink` writes."""

import json
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rri_metrics._results._cells import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._log import Config, Log, settings, streamed
from rri_metrics._results._query import Query
from rri_metrics._results._text import Text
from rri_metrics._wording import counted, listed

_VERSION = 1
_STAMP = {"version", "time", "rank"}


def is_sink_file(head: Sequence[str]) -> bool:
    """By the first whole record, or else by how a torn one starts."""
    record = next(filter(None, (_record(line) for line in head if '"version"' in line)), None)
    if record is None:
        return head[0].startswith(f'{{"version": {_VERSION}, "time"')
    # A table may have these columns too, but then with plain values.
    if record.keys() >= _STAMP | {"scalars", "histograms"}:
        return isinstance(record["scalars"], dict)
    return record.keys() == {*_STAMP, "config"} and isinstance(record["config"], dict)


def read_sink_file(text: Text, query: Query, feedback: Feedback) -> Log:
    series: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    config: Config = []
    torn = []
    for number, line in enumerate(text.raw_lines(), 1):
        feedback.reached(number, text.breaks)
        if (record := _record(line)) is None:
            torn += [number] * bool(line.strip())
            continue
        try:
            if record["version"] > _VERSION:
                cause = f"it has version {record['version']}, newer than {_VERSION}"
                raise BadFile(f"{cause}; upgrade rri-metrics.", number)
            if "config" in record:
                config += settings(record["config"])
                continue
            place = [record["step"], record["rank"], 0, record["time"]]
            for name, value in record["scalars"].items():
                fields = series[name]
                if query.wants(name):
                    fields.extend(map(float, [*place, value]))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise BadFile(f"expected a record of a JsonlSink, got {line[:80]!r}.", number) from None
    if torn:
        lines = listed(torn, ", ")
        feedback.note(f"skipped {counted(len(torn), 'torn line')} (line {lines}).")
    return streamed("JsonlSink", series, config)


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
