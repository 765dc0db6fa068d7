"""Checked rows on their way into the result."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._results._cells import as_mask
from rri_metrics._results._paths import ResultFile


@dataclass
class Piece:
    """The rows of one table, one column of a wide table, or one run's logs.

    In `table`, labels are dictionaries, numbers are float64, and all else is text.
    """

    file: ResultFile
    labels: dict[str, str]  # Those that all rows share. The others are in `table`.
    table: pa.Table
    config: dict[str, str] = field(default_factory=dict)  # The latest value of each setting.
    step: str | None = None  # The column of steps.
    is_ordered: bool = False  # Whether the steps are certain, rather than guessed from a name.
    found_as: dict[str, str] = field(default_factory=dict)  # The file's name for each score.
    # Files under the same labels are one run only if they have the same home, which is usually
    # their folder. A table that may hold many runs or scenes has none.
    home: str | None = None
    is_log: bool = False  # Whether its format says that it is one run's.
    # Of a monitor: the wall time and the length of each episode.
    episodes: tuple[np.ndarray, np.ndarray] | None = None


def label_columns(table: pa.Table) -> list[str]:
    return [column.name for column in table.schema if pa.types.is_dictionary(column.type)]


def run_numbers(table: pa.Table) -> np.ndarray:
    """For each row, a number that it shares with those of the same labels."""
    numbers, size = np.zeros(len(table), np.int64), 1
    for name in label_columns(table):
        labels = table[name].combine_chunks()
        if size > 2**31:  # The next product could overflow.
            numbers, size = pd.factorize(numbers)[0], len(table)
        count = len(labels.dictionary) + 1
        numbers *= count
        numbers += labels.indices.fill_null(count - 1).to_numpy()
        size *= count
    return numbers


def rows_by_run(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows run by run, each in its own order, and the run of each of them."""
    runs, found = pd.factorize(run_numbers(table), size_hint=1024)
    runs = runs.astype(np.min_scalar_type(len(found)))  # NumPy sorts these in linear time.
    if (runs[1:] >= runs[:-1]).all():
        return np.arange(len(runs)), runs
    rows = np.argsort(runs, kind="stable")
    return rows, runs[rows]


def column_of(table: pa.Table, name: str) -> np.ndarray:
    """Of numbers, with NaN for an empty cell."""
    return np.asarray(table[name].to_numpy(), np.float64)


def held_scores(piece: Piece, scores: Iterable[str]) -> list[str]:
    return [score for score in scores if score in piece.table.column_names]


def drop_values(piece: Piece, abandoned: Mapping[str, np.ndarray], scores: Collection[str]) -> int:
    """Empty the `abandoned` cells of each score, and remove their rows if they hold no other."""
    if not abandoned:
        return 0
    table, count = piece.table, 0
    for score, is_lost in abandoned.items():
        count += int((is_lost & as_mask(table[score].is_valid())).sum())
        cells = pc.if_else(is_lost, None, table[score])
        table = table.set_column(table.column_names.index(score), score, cells)
    is_touched = np.any(list(abandoned.values()), axis=0)
    has_score = np.any([as_mask(table[x].is_valid()) for x in held_scores(piece, scores)], axis=0)
    piece.table = table.filter(has_score | ~is_touched)
    return count
