"""The `monitor.csv` of Stable-Baselines3: a table of episodes, whose steps must be counted."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from rri_metrics._results._cells import trim
from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results.formats.contents import FileTable, configure
from rri_metrics._results.formats.delimited import read_delimited
from rri_metrics._results.formats.header import find_header, first_lines

RETURN, LENGTH, TIME = "r", "l", "t"
_TITLE = re.compile(r'\s*#\s*\{.*"t_start"')


def is_monitor(head: Sequence[str]) -> bool:
    """By the line with its start time, unless that is the title of a table with other columns."""
    lines = list(dropwhile(lambda line: "t_start" not in line or not _TITLE.match(line), head))
    below = [line for line in lines[1:] if trim(line) and line.endswith("\n")]
    return bool(lines) and (not below or any(map(_is_header, below)))


def name_of_run(name: str) -> str:
    """Without the number of an environment: `0.monitor.csv` and `1.monitor.csv` are one run.

    Another number, as in `seed1.monitor.csv`, stays.
    """
    return re.sub(r"(^|env|rank|worker)[-_.\d]*\d", r"\g<1>0", name)


def _is_header(line: str) -> bool:
    return {LENGTH, TIME} <= set(re.split(r"\W", line.lower()))


def read_monitor(text: str, feedback: Feedback) -> FileTable:
    first = trim(next(filter(_TITLE.match, first_lines(text))))
    try:
        settings, _ = json.JSONDecoder().raw_decode(first, first.index("{"))
        started = float(settings.pop("t_start"))
    except (ValueError, TypeError, KeyError):
        raise BadFile(f"expected a monitor's header, got {first[:80]!r}.") from None
    # The monitor ends every line, so one without an end may have lost digits.
    text, _, torn = text.rpartition("\n")
    if text and trim(torn):
        feedback.skipped_torn(text.count("\n") + 2)
    names = [RETURN, LENGTH, TIME]
    if sum(bool(trim(line)) for line in first_lines(text)) < 2:
        text = ",".join(names)  # It was killed before it had written its header.
    header = find_header(first_lines(text), names)
    table = read_delimited(f"{text}\n", header, feedback)
    # An environment without a name is logged as "None".
    config = configure({}, {key: value for key, value in settings.items() if value != "None"})
    return replace(table, format="monitor", config=config, is_log=True, started=started)
