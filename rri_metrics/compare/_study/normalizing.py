"""The scores that become 0 and 1 on each task."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float

from rri_metrics._notes import Note, Option, Refusal, Several
from rri_metrics._results import read
from rri_metrics.compare._study.columns import Coded, highest, lowest, plain
from rri_metrics.compare._study.options import expected, is_number

# For each task, the score that becomes 0 and the one that becomes 1.
TaskEnds = Float[np.ndarray, "tasks 2"]
MINMAX = "minmax"


def task_ends(
    option: str,
    given: object,
    values: Float[np.ndarray, " rows"],
    tasks: Coded,
    *,
    has_tasks: bool,
    decimal: str | None = None,
) -> tuple[TaskEnds, list[Note]]:
    """From the `option` whose value is `given`: a dict, a path or "minmax"."""
    if isinstance(given, str) and given == MINMAX:
        return _extremes(option, values, tasks), []
    notes: list[Note] = []
    if isinstance(given, str | os.PathLike):
        given, notes = _from_file(given, decimal)
    if not isinstance(given, Mapping):
        raise expected(option, f"a (low, high) for each task, a path or {MINMAX!r}", given)
    if not has_tasks:
        if len(given) != 1:
            raise Refusal("Expected ", Option(option), f" for one task, got {len(given)}.")
        return np.array([_two_ends(option, *next(iter(given.items())))]), notes
    pairs = {plain(task): pair for task, pair in given.items()}
    if lacking := [task for task in map(str, tasks.labels) if task not in pairs]:
        raise Refusal(
            "Expected ",
            Option(option),
            " for every task, got none for ",
            Several.quoted(lacking),
            ".",
        )
    return np.array([_two_ends(option, task, pairs[str(task)]) for task in tasks.labels]), notes


def normalized(values: np.ndarray, ends: Float[np.ndarray, "values 2"]) -> np.ndarray:
    low, high = ends.T
    shares: np.ndarray = (values - low) / (high - low)
    return shares


def _extremes(option: str, values: Float[np.ndarray, " rows"], tasks: Coded) -> TaskEnds:
    finite = np.isfinite(values)
    known, codes, count = values[finite], tasks.codes[finite], len(tasks.labels)
    low, high = lowest(known, codes, count), highest(known, codes, count)
    if flat := [tasks.labels[task] for task in np.flatnonzero(low == high)]:
        raise Refusal(
            "Expected scores that differ in every task, but those of ",
            Several.quoted(flat),
            " do not. Give ",
            Option(option),
            " each task's low and high.",
        )
    # A task without a score has nothing to rescale.
    return np.where((low < high)[:, None], np.column_stack([low, high]), [0.0, 1.0])


def _from_file(
    path: str | os.PathLike[str], decimal: str | None
) -> tuple[dict[str, list[float]], list[Note]]:
    rows, notes, _ = read(path, ["low", "high"], labels="task", decimal=decimal)
    if len(twice := rows["task"][rows["task"].duplicated()].unique()):
        start = f"{os.fspath(path)}: expected one row per task, got more for "
        raise Refusal(start, Several.quoted(twice), ".")
    return {task: ends for task, *ends in rows[["task", "low", "high"]].to_numpy()}, notes


def _two_ends(option: str, task: object, pair: object) -> tuple[float, float]:
    ends = list(pair) if isinstance(pair, Iterable) else []
    if len(ends) != 2 or not all(map(is_number, ends)) or ends[0] == ends[1]:
        raise Refusal(
            "Expected ",
            Option(option),
            f" of {str(task)!r} to be two different finite ",
            f"numbers (low, high), got {pair!r}.",
        )
    return float(ends[0]), float(ends[1])
