"""Stack the pieces of all files into the tidy table."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._notes import Note
from rri_metrics._results._cells import Cells, as_labels, one_label, relabelled
from rri_metrics._results._config_columns import kept_keys, needless_labels
from rri_metrics._results._names import LABEL_ROLES, gist, role_of
from rri_metrics._results._numbers import numbers_if_all, whole
from rri_metrics._results._pieces import Piece, column_of, label_columns, rows_by_run
from rri_metrics._results._query import STEP, Query
from rri_metrics._wording import some

_TOTALS = {"total", "grand total", "sum", "mean", "average", "all"}


def assemble(
    pieces: Sequence[Piece], query: Query, asked: Collection[str], notes: list[Note]
) -> pd.DataFrame:
    """The labels, the step, the scores and then all other columns.

    `asked` are the names in `labels=`. They stay text, even if they are named like a step.
    """
    keys, needless = kept_keys(pieces), needless_labels(pieces, query)
    columns = _stacked([_columns(piece, keys, needless, query) for piece in pieces], query)
    if query.step_label is not None:
        columns[STEP] = _placeholder_steps(query.step_label, columns.pop(query.step_label))
    for name in query.placeholders:
        is_steps = role_of(name) == "step" and name in columns and name not in asked
        if is_steps and (steps := _label_numbers(columns[name])) is not None:
            columns[name] = steps
    has_steps = query.step_label is not None or any(piece.is_ordered for piece in pieces)
    is_ordered = has_steps and STEP not in query.scores and pa.types.is_floating(columns[STEP].type)

    first = [*query.labels, *([STEP] if is_ordered else []), *query.scores]
    others = [x for x, cells in columns.items() if cells.null_count < len(cells) or _is_label(x)]
    table = pa.table({name: columns[name] for name in (*first, *others) if name in columns})
    for name in label_columns(table):
        labels = _evened_out(table[name].combine_chunks())
        table = table.set_column(table.column_names.index(name), name, labels)
        if totals := [x for x in labels.dictionary.to_pylist() if x.casefold() in _TOTALS]:
            text = f"{some(totals)} counts as a {name}. If its rows are totals, remove them."
            notes.append(Note(text))
    return _frame(_in_order(table) if is_ordered else table, query.scores)


def _columns(
    piece: Piece, keys: Sequence[str], needless: Collection[str], query: Query
) -> dict[str, Cells]:
    """Its own, and one for each of its labels and of the `keys` of its config."""
    size = len(piece.table)
    columns = dict(zip(piece.table.column_names, piece.table.columns, strict=True))
    if piece.is_ordered and STEP in query.labels:  # A log's steps can serve as a label.
        columns[STEP] = as_labels(pa.array(whole(column_of(piece.table, STEP))))
    labels = {x: one_label(label, size) for x, label in piece.labels.items() if x not in needless}
    for key in keys:
        if key in piece.config and key not in columns and key not in query.scores:
            value = piece.config[key]
            if _is_label(key):
                columns[key] = one_label(value, size)
            else:
                columns[key] = pa.repeat(_typed(value), size)
    return labels | {name: cells for name, cells in columns.items() if name not in labels}


def _is_label(name: str) -> bool:
    return role_of(name) in LABEL_ROLES


@lru_cache(maxsize=1024)
def _typed(value: str) -> pa.Scalar:
    """A number if it reads as one, and otherwise text."""
    text = pa.array([value])
    numbers = numbers_if_all(text)
    return (text if numbers is None else numbers)[0]


def _stacked(pieces: Sequence[dict[str, Cells]], query: Query) -> dict[str, Cells]:
    """A column is missing where a piece lacks it, and text if any piece has text in it."""
    spellings = {gist(STEP): STEP} if any(STEP in columns for columns in pieces) else {}
    asked = {*query.labels, *query.scores}
    types = defaultdict(set)
    renamed = []
    for columns in pieces:
        own: dict[str, Cells] = {}
        for name, cells in columns.items():
            # One file may say `Seed` and the next `seed`.
            usual = name if name in asked else spellings.setdefault(gist(name), name)
            name = name if usual in columns or usual in own else usual
            own[name] = cells
            types[name].add(cells.type)
        renamed.append(own)
    mixed = {name for name, own in types.items() if len(own) > 1}
    tables = [
        pa.table({x: cells.cast(pa.string()) if x in mixed else cells for x, cells in own.items()})
        for own in renamed
    ]
    table = pa.concat_tables(tables, promote_options="default")
    return dict(zip(table.column_names, table.columns, strict=True))


def _label_numbers(cells: Cells) -> Cells | None:
    """Labels as finite numbers, if they all are."""
    if not pa.types.is_dictionary(cells.type):
        return None
    labels = cells.combine_chunks()
    numbers = numbers_if_all(labels.dictionary)
    if numbers is None or not pc.all(pc.is_finite(numbers)).as_py():
        return None
    return numbers.take(labels.indices)


def _placeholder_steps(name: str, cells: Cells) -> Cells:
    if (steps := _label_numbers(cells)) is not None:
        return steps
    labels = cells.combine_chunks().dictionary.to_pylist()
    wrong = next(x for x in labels if _label_numbers(pa.chunked_array([one_label(x, 1)])) is None)
    raise ValueError(f"Expected {{{name}}} to be a number, got {wrong!r}.")


def _evened_out(labels: Cells) -> Cells:
    """Without unused labels, and with one spelling for those in wide and in plain letters."""
    texts = labels.dictionary.to_pylist()
    counts = np.bincount(labels.indices.drop_null().to_numpy(), minlength=len(texts))
    spellings: dict[str, str] = {}
    evened = [
        spellings.setdefault(unicodedata.normalize("NFKC", text), text) if count else None
        for text, count in zip(texts, counts, strict=True)
    ]
    return relabelled(labels, evened)


def _in_order(table: pa.Table) -> pa.Table:
    """The rows of a run together, and by step."""
    rows, runs = rows_by_run(table)
    steps = column_of(table, STEP)[rows]
    if not ((steps[1:] >= steps[:-1]) | (runs[1:] != runs[:-1])).all():
        rows = rows[np.lexsort((steps, runs))]
    return table if (rows[1:] > rows[:-1]).all() else table.take(rows)


def _frame(table: pa.Table, scores: Collection[str]) -> pd.DataFrame:
    columns = {}
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_floating(cells.type):
            numbers = column_of(table, name)
            # Arrow's memory is read-only.
            columns[name] = np.require(numbers if name in scores else whole(numbers), None, "W")
        else:
            columns[name] = cells.to_pandas().copy()
    return pd.DataFrame(columns, copy=False)
