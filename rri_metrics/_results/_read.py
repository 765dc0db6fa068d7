"""`read_results`: from paths to one tidy table."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import pandas as pd

from rri_metrics._notes import Note, warn
from rri_metrics._options import distinct_names
from rri_metrics._results._assemble import assemble
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._files import opened
from rri_metrics._results._gather import Gatherer
from rri_metrics._results._paths import File, Pattern, find_files
from rri_metrics._results._query import STEP, Query
from rri_metrics._wording import some


class Results(NamedTuple):
    table: pd.DataFrame  # Its labels may be categories.
    notes: list[Note]
    files: list[str]


def read_results(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    scores: str | Iterable[str],
    *,
    labels: str | Iterable[str] = (),
    step: str | None = None,
    wide: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read tables of scores and logs of training runs into one tidy table.

    Tables are CSV and its relatives, Markdown, JSON, Parquet and Excel. Logs are the files of
    `RLRun`, `JsonlSink` and TensorBoard, and Stable-Baselines3's `monitor.csv` and
    `evaluations.npz`. Logs with the same labels are one run. What is skipped gives a warning.

    Args:
        paths: Files or globs. A placeholder, as in `runs/{policy}/seed_{seed:d}/run.db`, becomes
            a label: `{name}` is part of one file or folder name, `{name:d}` is digits, and
            `{name:w}` letters, digits and `_`.
        scores: The columns or series to read.
        labels: Further labels, from the columns of a table or the config of a log.
        step: The tables' column of steps, or a placeholder. Logs bring their own steps.
        wide: Turns each column with such a name, like `"{policy} - return"`, into rows of the
            one score.
        decimal: `"."` or `","`, for text that leaves the decimal mark in doubt.

    Returns:
        The labels as text, `step` if there is one, and the scores. The rows of a run are
        together and in the order of their steps; without steps, they are as in the files.

    Raises:
        ValueError: A file cannot be read, or could be read in two ways. The message says where.
    """
    table, notes, _ = read(paths, scores, labels=labels, step=step, wide=wide, decimal=decimal)
    warn(notes)
    return table.astype(dict.fromkeys(table.select_dtypes("category"), str))


def read(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    scores: str | Iterable[str],
    *,
    labels: str | Iterable[str] = (),
    step: str | None = None,
    wide: str | None = None,
    decimal: str | None = None,
) -> Results:
    """As `read_results`, but the notes are returned, and the paths that were read."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"Expected `decimal` to be '.' or ',', got {decimal!r}.")
    for argument, value in {"step": step, "wide": wide}.items():
        if not isinstance(value, str | None):
            raise ValueError(f"Expected `{argument}` to be a string, got {value!r}.")
    names = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in _several(paths)]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"Expected `paths` to be one or more paths, got {paths!r}.")
    query = Query(
        distinct_names("scores", _several(scores)),
        distinct_names("labels", _several(labels), minimum=0),
        step,
        None if wide is None else Pattern(wide),
        decimal,
        keeps_others=True,
    )
    notes: list[str] = []
    files = find_files(names)
    table = read_files(files, query, notes)
    return Results(table, [Note(text) for text in notes], [file.path for file in files])


def _several(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def read_files(files: Sequence[File], query: Query, notes: list[str]) -> pd.DataFrame:
    """As `read_results`, but with the labels as categories, which take less memory."""
    query, step_label = _with_placeholders(query, files)
    with closing(Feedback(files, notes)) as feedback:
        gatherer = Gatherer(query, feedback)
        for file in files:
            feedback.start(file)
            with opened(file.path, query, feedback) as contents:
                gatherer.add(file, contents)
    table = assemble(gatherer.finish(notes), gatherer.labels, query, step_label)
    for name, labels in gatherer.labels.items():
        if name not in query.glimpsed and (totals := labels.totals()):
            notes.append(f"{some(totals)} counts as a {name}. If its rows are totals, remove them.")
    return table


def _with_placeholders(query: Query, files: Sequence[File]) -> tuple[Query, str | None]:
    """The query with all placeholders as labels, and the one that holds the steps."""
    if query.wide and (not query.wide.names or len(query.scores) > 1):
        raise ValueError(
            "Expected `wide` to have a placeholder, as in '{policy} - return', and one score, "
            f"got {query.wide.text!r} and {some(query.scores)}."
        )
    placeholders = [name for file in files for name in file.labels]
    placeholders += query.wide.names if query.wide else []
    labels = list(dict.fromkeys([*query.labels, *placeholders]))
    step_label = query.step if query.step in placeholders else None
    names = [*(name for name in labels if name != step_label), *query.scores]
    names += [STEP] * (query.step is not None)
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Expected each option to name another column, got {twice[0]!r} twice.")
    return query._replace(labels=labels, step=None if step_label else query.step), step_label
