"""What a file has to offer: its scores with their counts and steps, and its labels."""

from typing import NamedTuple

import numpy as np

from rri_metrics._results._cells import Cells, as_mask, trim
from rri_metrics._results._errors import naming
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._names import matching
from rri_metrics._results._numbers import numbers_if_all
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._query import Query
from rri_metrics._results.formats import FileLog, FileTable, monitor, read_file
from rri_metrics._roles import candidates


class ScoreEntry(NamedTuple):
    name: str
    kind: str
    values: int
    first_step: float = np.nan
    last_step: float = np.nan


class FileListing(NamedTuple):
    format: str
    scores: list[ScoreEntry]
    labels: list[str]  # The other columns, and the keys of the config.


def list_file(file: ResultFile, step: str | None, feedback: Feedback) -> FileListing:
    """`step` is the column of steps, if a table has it."""
    with naming(file.path):
        contents = read_file(file, Query(step=step), feedback)
    return _of_log(contents) if isinstance(contents, FileLog) else _of_table(contents, file, step)


def _of_log(log: FileLog) -> FileListing:
    scores = []
    for name, points in log.points.groupby("name", sort=False):
        kind = "episodes" if log.writers[points["writer"].iloc[0]].has_episodes else "updates"
        scores.append(_entry(str(name), kind, points["step"].to_numpy(float)))
    keys = dict.fromkeys(key for writer in log.writers for key in writer.config)
    return FileListing(log.format, scores, list(keys))


def _of_table(table: FileTable, file: ResultFile, step: str | None) -> FileListing:
    names, columns = list(map(trim, table.cells.column_names)), table.cells.columns
    steps = _steps(table, names, columns, step)
    placeholders = {name for key in file.keys for name in key.names}
    scores, labels = {}, dict.fromkeys(table.config)
    offers = [(name, "column", cells) for name, cells in zip(names, columns, strict=True)]
    offers += [(name, "list", cells) for name, cells in table.lists.items()]
    for name, kind, cells in offers:
        if not name or names.count(name) > 1 or name == table.step:
            continue
        numbers = None if name in placeholders else _numbers(cells, table.separator)
        if numbers is None:
            labels[name] = None
        elif count := len(numbers) - numbers.null_count:
            own = steps[as_mask(numbers.is_valid())] if kind == "column" else np.full(count, np.nan)
            scores[name] = _entry(name, "any name" if table.is_unnamed else kind, own)
    return FileListing(table.format, list(scores.values()), list(labels))


def _numbers(cells: Cells, separator: str | None) -> Cells | None:
    """With either decimal mark."""
    readings = (numbers_if_all(cells, separator, decimal) for decimal in (None, ".", ","))
    return next((numbers for numbers in readings if numbers is not None), None)


def _steps(
    table: FileTable, names: list[str], columns: list[Cells], asked: str | None
) -> np.ndarray:
    """NaN where they are not known."""
    is_monitor = table.started is not None
    choices = [monitor.LENGTH] if is_monitor else [table.step, asked, *candidates("step", names)]
    found = [at for name in filter(None, choices) for at in matching(names, name)]
    numbers = numbers_if_all(columns[found[0]], table.separator) if found else None
    if numbers is None:
        return np.full(len(table.cells), np.nan)
    steps = np.asarray(numbers.fill_null(np.nan))
    return np.cumsum(steps) if is_monitor else steps


def _entry(name: str, kind: str, steps: np.ndarray) -> ScoreEntry:
    finite = steps[np.isfinite(steps)].tolist()
    return ScoreEntry(name, kind, len(steps), *((min(finite), max(finite)) if finite else ()))
