"""The `monitor.csv` of Stable-Baselines3: a table of episodes, whose steps must be counted."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from rri_metrics._results._cells import trim
from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import FileTable, configure
from rri_metrics._results.formats.delimited import read_delimited
from rri_metrics._results.formats.header import find_header, first_lines

RETURN, LENGTH, TIME = "r", "l", "t"


def is_monitor(head: Sequence[str]) -> bool:
    """By its first line, unless that is only the title of a table with other columns."""
    first, *below = filter(trim, head)
    if not re.match(r'#\s*\{.*"t_start"', trim(first)):
        return False
    below = [line for line in below if line.endswith("\n")]
    return not below or any({LENGTH, TIME} <= set(re.split(r"\W", x.lower())) for x in below)


def read_monitor(text: str, feedback: Feedback) -> FileTable:
    first = trim(next(filter(trim, first_lines(text))))
    try:
        settings, _ = json.JSONDecoder().raw_decode(first, first.index("{"))
        started = float(settings.pop("t_start"))
    except (ValueError, TypeError, KeyError):
        raise BadFile(f"expected a monitor's header, got {first[:80]!r}.", place="line 1") from None
    # The monitor ends every line, so one without an end may have lost digits.
    text, _, torn = text.rpartition("\n")
    if text and trim(torn):
        line = text.count("\n") + 2
        feedback.note(f"skipped line {line}, which is cut short.")
    names = [RETURN, LENGTH, TIME]
    if sum(bool(trim(line)) for line in first_lines(text)) < 2:
        text = ",".join(names)  # It was killed before it had written its header.
    header = find_header(first_lines(text), names)
    table = read_delimited(f"{text}\n", header, Query(names), feedback)
    # An environment without a name is logged as "None".
    config = configure({}, {key: value for key, value in settings.items() if value != "None"})
    return replace(table, format="monitor", config=config, is_log=True, started=started)
