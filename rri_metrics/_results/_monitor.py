"""The `monitor.csv` of Stable-Baselines3: a table of episodes, whose steps must be counted."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._delimited import delimited_source
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._log import Config, settings
from rri_metrics._results._source import Source
from rri_metrics._results._text import Text

LENGTH, TIME = "l", "t"


class Monitor(NamedTuple):
    source: Source
    start: float
    config: Config

    def wall_times(self, seconds: np.ndarray) -> np.ndarray:
        """Of the episodes' ends. A restart that appends to the file counts from 0 again."""
        before = np.append(0, seconds[:-1])
        return np.asarray(self.start + seconds + np.cumsum(np.where(seconds < before, before, 0)))


def is_monitor(first_line: str, head: Sequence[str]) -> bool:
    """By its first line, unless that is only the title of a table with other columns."""
    if not (first_line.startswith("#{") and '"t_start"' in first_line):
        return False
    below = [line for line in head if line.endswith("\n") and trim(line)][1:]
    return not below or any({LENGTH, TIME} <= set(re.split(r"\W", x.lower())) for x in below)


def read_monitor(text: Text, first_line: str, feedback: Feedback) -> Monitor:
    try:
        header, _ = json.JSONDecoder().raw_decode(first_line[1:])
        start = float(header.pop("t_start"))
    except (ValueError, TypeError, KeyError):
        raise BadFile(f"expected a monitor's header, got {first_line[:80]!r}.", 1) from None

    def whole_lines() -> Iterator[str]:
        # The monitor ends every line, so one without an end may have lost digits.
        for number, line in enumerate(text.lines(), 1):
            if line.endswith("\n") or number == 1:
                yield line
            elif trim(line):
                feedback.note(f"skipped line {number}, which is cut short.")

    source = delimited_source(whole_lines(), text.breaks - 2, ["r", LENGTH, TIME])
    return Monitor(source._replace(format="monitor"), start, list(settings(header)))


def monitor_steps(times: Sequence[np.ndarray], lengths: Sequence[Any]) -> list[np.ndarray]:
    """For each monitor of one run, the steps of all of them up to the end of each episode."""
    order = np.argsort(np.concatenate(times), kind="stable")
    steps = np.empty(len(order))
    steps[order] = np.cumsum(np.concatenate(lengths)[order])
    return np.split(steps, np.cumsum([len(own) for own in times[:-1]], dtype=int))
