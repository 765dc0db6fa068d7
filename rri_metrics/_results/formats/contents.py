"""What every format becomes: a table of cells, or a log of named numbers at steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from rri_metrics._results._cells import Cells, as_cell, as_label
from rri_metrics._results._errors import BadFile
from rri_metrics._results._query import Query
from rri_metrics._wording import some

# The values that each setting of a run had, in their order.
RunConfig: TypeAlias = dict[str, list[str]]

HEADER = -1  # In place of the number of a row.


def by_row(row: int) -> str:
    return "" if row == HEADER else f"row {row + 1}"


@dataclass
class FileTable:
    """A table as its file has it: nothing is checked, and two columns may share a name."""

    format: str
    cells: pa.Table  # Unlike pandas, Arrow tells an empty cell from one that says NaN.
    place: Callable[[int], str] = by_row  # Where in the file a row or the `HEADER` is.
    separator: str | None = None
    config: RunConfig = field(default_factory=dict)
    step: str | None = None  # The column of steps, if the format fixes it.
    is_log: bool = False  # Whether a training run wrote it, and it may lack a score.
    is_unnamed: bool = False  # Whether its one score takes any name.
    started: float | None = None  # Of a monitor, in seconds since 1970.
    # Only `rri-metrics list` asks for these: the values in lists, which need not fit the rows.
    lists: dict[str, Cells] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.cells.column_names, *self.lists]

    @property
    def has_own_steps(self) -> bool:
        return self.is_log or self.is_unnamed


@dataclass
class LogWriter:
    """One opening of a log. `start` and `end` are the times of its first and last records."""

    start: float
    end: float
    rank: int = 0
    config: RunConfig = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # Those of an `RLRun`'s series.
    purge: float | None = None  # The step at which it says that it restarts.
    is_marked: bool = True  # False if the format does not tell its openings apart.
    has_episodes: bool = False


@dataclass
class FileLog:
    """`points` has a row per value of the wanted series, in the order of writing.

    Its columns:
        name, step, value: `name` is the score as it was asked for.
        writer: A position in `writers`.
        episode: A number that the values of one episode share, or 0.
        title: The full name, as in `return[split=eval]`, if `name` omits labels. Otherwise empty.
    """

    format: str
    points: pd.DataFrame
    writers: list[LogWriter]
    names: Sequence[str]  # Of all series.


def points_of(rows: Sequence[tuple[str, float, float, int]]) -> pd.DataFrame:
    """The `points` of a log without episodes, from rows of name, step, value and writer."""
    name, step, value, writer = map(list, zip(*rows, strict=True)) if rows else ([],) * 4
    columns = {"name": name, "step": step, "value": value, "writer": writer}
    return pd.DataFrame({**columns, "episode": 0, "title": ""})


def configure(config: RunConfig, settings: Mapping[str, object]) -> RunConfig:
    """Add `settings` to `config`, under keys joined with `/`."""
    for key, value in _leaves(settings, ""):
        label = as_label(as_cell(value) or "")
        if label and config.get(key, [])[-1:] != [label]:
            config.setdefault(key, []).append(label)
    return config


def _leaves(settings: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def only_score(query: Query) -> str:
    """The name for the values of a file that names none."""
    if len(query.scores) > 1:
        raise BadFile(f"it holds one score without a name, so not {some(query.scores)}.")
    return query.scores[0] if query.scores else "value"
