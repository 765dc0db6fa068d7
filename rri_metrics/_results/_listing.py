"""What a file has to offer: its names, with their counts and steps."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rri_metrics._results._cells import BadFile, Labels, Numbers, trim
from rri_metrics._results._columns import Columns
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._files import opened
from rri_metrics._results._log import Config
from rri_metrics._results._monitor import LENGTH, Monitor
from rri_metrics._results._query import Query
from rri_metrics._results._source import Source


class Entry(NamedTuple):
    name: str
    kind: str
    values: int
    first_step: float = np.nan
    last_step: float = np.nan


def list_file(path: str, step: str, feedback: Feedback) -> tuple[str, list[Entry]]:
    """The format of a file, and its entries. `step` is the column of steps, if a table has it."""
    with opened(path, Query(step=step), feedback) as contents:
        if isinstance(contents, Source):
            return contents.format, list(_columns(contents, step, feedback))
        if isinstance(contents, Monitor):
            columns = _columns(contents.source, LENGTH, feedback, running=True)
            return contents.source.format, [*columns, *_config(contents.config)]
    series = [
        _entry(name, "episodes" if log.episodic else "updates", points["step"])
        for log in contents
        for name, points in log.points.items()
    ]
    return contents[0].format, [*series, *_config(contents[0].config)]


def _columns(
    source: Source, step: str, feedback: Feedback, *, running: bool = False
) -> Iterator[Entry]:
    columns, texts = Columns(source, None), Labels(step, may_be_empty=True)
    names = list(map(trim, source.header))
    # As labels, so that a cell which is no number costs only its place in the range.
    codes = [columns.labels(at, texts) for at in columns.matching(step)[:1]]
    filled = {at: columns.filled(at) for at, name in enumerate(names) if name}
    if filled:
        columns.read(0, 1, feedback)
    steps = np.full(max(map(len, filled.values()), default=0), np.nan)
    if codes:
        steps = _as_numbers(texts.texts(), source.separator)[codes[0]]
    steps = np.cumsum(steps) if running else steps
    for at, rows in filled.items():
        yield _entry(names[at], "column", steps[np.flatnonzero(rows)])


def _as_numbers(cells: list[str], separator: str | None) -> np.ndarray:
    """NaN for a cell that is no number, and for all if their decimal mark is in doubt."""
    numbers, values = Numbers("", None, separator), np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        with suppress(BadFile):
            values[index] = numbers.parse(cell, 0)
    try:
        numbers.check()
    except BadFile:
        values[:] = np.nan
    return values


def _entry(name: str, kind: str, steps: np.ndarray) -> Entry:
    finite = steps[np.isfinite(steps)]
    return Entry(name, kind, len(steps), *((finite.min(), finite.max()) if len(finite) else ()))


def _config(config: Config) -> list[Entry]:
    return [Entry(key, "config", 1) for key in dict(config)]
