"""`read_results`: from paths to one tidy table."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple, TypeAlias

import pandas as pd

from rri_metrics._notes import Note, warn
from rri_metrics._options import distinct_names
from rri_metrics._results._assemble import assemble
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._gather import gather
from rri_metrics._results._paths import ResultFile, find_files
from rri_metrics._results._patterns import PART, Pattern
from rri_metrics._results._query import STEP, Query
from rri_metrics._wording import some

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Results(NamedTuple):
    table: pd.DataFrame  # Its labels are categories.
    notes: list[Note]
    files: list[str]


def read_results(
    paths: Paths,
    scores: str | Iterable[str],
    *,
    labels: str | Iterable[str] = (),
    step: str | None = None,
    wide: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read tables of scores and logs of training runs into one tidy table.

    Tables are CSV and its relatives, Markdown, JSON, Parquet, Excel and NumPy files. Logs are the
    files of `RLRun`, `JsonlSink` and TensorBoard, and Stable-Baselines3's `monitor.csv` and
    `evaluations.npz`. The contents decide the format. What is skipped or replaced gives a warning.

    Text is UTF-8, UTF-16 with a byte order mark, or else Windows-1252. Titles above the
    header, empty rows, repeated headers and spare separators at the end of every row are skipped.
    A wider header further down continues the table, and the `#` of `numpy.savetxt` is no part of
    a name. Of several Markdown tables, those with the same header are read, and of several
    sheets, the one with the named columns.

    A column is found in any letter case and spacing, and `eval/return` also as `return` if no
    other name ends so. In a score, `True` and `False` are 1 and 0, and an empty cell, `NA`, `n/a`,
    `null` and `None` are NaN. Labels such as `NA` and `007` stay text; only their spaces and
    Unicode form are evened out. A label in the path must agree with the file's, though a number
    may be spelled in another way, as `3e-4` for 0.0003.

    Args:
        paths: Files or globs. A placeholder, as in `runs/{policy}/seed_{seed:d}/run.db`, becomes
            a label: `{name}` is part of one file or folder name, `{name:d}` is digits, and
            `{name:w}` letters, digits and `_`. `{part}` joins the files of a resumed run. After
            `.json/`, a pattern goes on among the keys of the document. A file or folder that
            exists under the given name is taken literally; elsewhere, `[[]` is a bracket.
        scores: The columns or series to read.
        labels: Further labels, from the columns of a table or the config of a log. No row may
            lack them.
        step: The tables' column of steps, or a placeholder. Logs bring their own steps.
        wide: Turns each column with such a name, like `"{policy} - return"`, into rows of the
            one score. An empty cell gives no row.
        decimal: `"."` or `","`, for a column that has both marks, or only numbers such as `1,234`.
            The other mark then separates thousands.

    Returns:
        The `labels` and placeholders as text, `step` if it is named or a log's, and the scores.
        Then come a table's other columns, and those keys of a config or a JSON document that
        name a policy, task, scene or run, or that vary among the runs of one policy and task.
        With `step`, the rows of a run are together and in its order; otherwise they are as in
        the files.

    Raises:
        ValueError: A file cannot be read, or could be read in two ways. The message says where.
    """
    table, notes, _ = read(paths, scores, labels=labels, step=step, wide=wide, decimal=decimal)
    warn(notes)
    for name in table.columns[table.dtypes == "category"]:
        column = table[name].cat  # This is several times as fast as `astype`.
        table[name] = column.categories.array.take(column.codes.to_numpy(), allow_fill=True)
    return table


def read(
    paths: Paths,
    scores: str | Iterable[str],
    *,
    labels: str | Iterable[str] = (),
    step: str | None = None,
    wide: str | None = None,
    decimal: str | None = None,
    skip: Collection[str] = (),
    optional_labels: Sequence[str] = (),
) -> Results:
    """As `read_results`, but the notes are returned, and the paths that were read.

    A pattern passes over the files whose real paths are in `skip`, if others match.
    `optional_labels` are like `labels`, but a file or a row may lack them.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"Expected `decimal` to be '.' or ',', got {decimal!r}.")
    for argument, value in {"step": step, "wide": wide}.items():
        if not isinstance(value, str | None):
            raise ValueError(f"Expected `{argument}` to be a string, got {value!r}.")
    asked = distinct_names("labels", _several(labels), minimum=0)
    pattern = None if wide is None else Pattern(wide)
    query = Query(distinct_names("scores", _several(scores)), asked, step, pattern, decimal)
    notes: list[Note] = []
    files = find_files(_texts(paths), notes, skip)
    query = _with_placeholders(query, files)
    query = query._replace(optional_labels=[x for x in optional_labels if x not in query.columns])
    with closing(Feedback(files, notes)) as feedback:
        pieces = gather(files, query, feedback, notes)
    table = assemble(pieces, query, asked, notes)
    return Results(table, notes, list(dict.fromkeys(file.path for file in files)))


def _several(value: object) -> list[object]:
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def _texts(paths: object) -> list[str]:
    given = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in _several(paths)]
    texts = [path for path in given if isinstance(path, str)]
    if not texts or texts != given:
        raise ValueError(f"Expected `paths` to be one or more paths, got {paths!r}.")
    return texts


def _with_placeholders(query: Query, files: Sequence[ResultFile]) -> Query:
    """The query with all placeholders as labels."""
    if query.wide and (not query.wide.names or len(query.scores) > 1):
        raise ValueError(
            "Expected `wide` to have a placeholder, as in '{policy} - return', and one score, "
            f"got {query.wide.text!r} and {some(query.scores)}."
        )
    found = [name for file in files for name in file.labels if name != PART or name == query.step]
    found += [name for file in files for key in file.keys for name in key.names]
    placeholders = list(dict.fromkeys([*found, *(query.wide.names if query.wide else ())]))
    labels = list(dict.fromkeys([*query.labels, *placeholders]))
    step_label = query.step if query.step in placeholders else None
    names = Counter([*(name for name in labels if name != step_label), *query.scores])
    if query.step is not None:
        names[STEP] += 1
    if twice := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"Expected each option to name another column, got {twice[0]!r} twice.")
    step = None if step_label else query.step
    return query._replace(
        labels=labels, step=step, placeholders=placeholders, step_label=step_label
    )
