"""The step that all formats of tables share: find and check the labels, scores and steps."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._results import _limits
from rri_metrics._results._cells import Cells
from rri_metrics._results._columns import TableColumns
from rri_metrics._results._errors import BadFile, NoRows
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._folders import folder_and_rank
from rri_metrics._results._labels import agree, latest, with_config
from rri_metrics._results._names import matching, placeholder_hint, plays, role_of, spelled
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._patterns import Pattern
from rri_metrics._results._pieces import Piece, label_columns
from rri_metrics._results._query import STEP, Query
from rri_metrics._results.formats import monitor
from rri_metrics._results.formats.contents import HEADER, FileTable
from rri_metrics._roles import candidates
from rri_metrics._wording import some


def check_table(
    file: ResultFile, table: FileTable, query: Query, feedback: Feedback
) -> list[Piece]:
    """One piece, or with `wide` one per column. A log or a part without the scores gives none."""
    columns = TableColumns(table, query.decimal)
    wide = None if table.is_log else query.wide
    scores = query.scores
    if table.is_log or (query.is_part and not wide):
        scores = [score for score in scores if matching(columns.names, score)]
        if not scores or not columns.size:
            return []
    # All columns are found before any is parsed, so that a wrong name is refused at once.
    given = with_config(file.labels, table.config, query, columns.names)
    labels = _take_labels(columns, table, query, [*given, *(wide.names if wide else ())])
    step = _take_step(columns, table, query)
    found = {} if wide else {score: columns.take(score) for score in scores}
    wide_labels = _take_wide(columns, table, wide) if wide else {}
    if not columns.size:
        raise NoRows("it has no rows of scores.")
    _limits.check_rows(columns.size * len(wide_labels))

    optional = {*given, *query.optional_labels}
    cells = {x: columns.labels(at, may_be_empty=x in optional) for x, at in labels.items()}
    cells |= {score: columns.numbers(at) for score, at in found.items()}
    wide_values = columns.numbers_of_one_kind(list(wide_labels)) if wide else []
    if step is not None:
        cells[STEP] = columns.steps(step, [*wide_values, *(cells[score] for score in found)])
    episodes = None if table.started is None else _episodes(columns, table.started)
    has_steps = step is not None or episodes is not None
    taken = {*cells, *query.labels, *query.scores}
    if has_steps or query.step_label:
        taken.add(STEP)
    others = dict(_others(columns, taken, wide_labels.values()))

    piece = Piece(file, given, pa.table(cells | others), latest(table.config), episodes=episodes)
    piece.is_ordered = has_steps
    piece.step = STEP if has_steps else _likely_step(others)
    piece.found_as = {score: columns.names[at] for score, at in found.items()}
    if not wide:
        return [_settled(piece, table)]
    pieces = []
    for own, values in zip(wide_labels.values(), wide_values, strict=True):
        for name in own.keys() & given.keys():
            agree(name, given[name], own[name])
        # An empty cell is a step or a scene at which only the other columns have a value.
        rows = pa.table(cells | others | {query.scores[0]: values}).filter(values.is_valid())
        if len(rows):
            pieces.append(_settled(replace(piece, labels=given | own, table=rows), table))
        else:
            feedback.note(f"the column of {some(own.values())} is empty.")
    if not pieces:
        raise NoRows("it has no rows of scores.")
    return pieces


def _take_labels(
    columns: TableColumns, table: FileTable, query: Query, given: Collection[str]
) -> dict[str, int]:
    """The column of each label. One that is `given` need not have any."""
    found = {}
    for name in query.labels:
        if name == STEP and table.has_own_steps:
            continue
        if name not in given or spelled(columns.names, name):
            found[name] = columns.take(name, placeholder_hint(name))
    for name in query.optional_labels:
        if matching(columns.names, name):
            found[name] = columns.take(name)
    return found


def _take_step(columns: TableColumns, table: FileTable, query: Query) -> int | None:
    """The column that is asked for, or else the one that the format fixes."""
    if query.step is not None and not table.has_own_steps:
        return columns.take(query.step)
    if table.step is None:
        return None
    columns.use(at := columns.find(table.step))
    return at


def _take_wide(
    columns: TableColumns, table: FileTable, pattern: Pattern
) -> dict[int, dict[str, str]]:
    """The labels of each column whose name fits `pattern`. A scene or a seed is no score."""
    found = {}
    for at, name in columns.unused().items():
        if not role_of(name) and (labels := pattern.match(name)):
            found[at] = labels
            if columns.names.count(name) > 1:
                columns.find(name)  # Raises, and says how many there are.
            columns.use(at)
    if not found:
        among = some(columns.names, 30)
        cause = f"expected columns like {pattern.text!r}, got none among {among}."
        raise BadFile(cause, place=table.place(HEADER))
    return found


def _episodes(columns: TableColumns, started: float) -> tuple[np.ndarray, np.ndarray]:
    """The wall time at the end of each episode of a monitor, and its length."""
    scored = [pa.array(np.zeros(columns.size))]  # Every row is an episode, and needs both.
    positions = [columns.find(name) for name in (monitor.TIME, monitor.LENGTH)]
    seconds, lengths = (np.asarray(columns.steps(at, scored)) for at in positions)
    for at in [*positions, *spelled(columns.names, monitor.RETURN)]:
        columns.use(at)
    # A restart that appends to the file counts from 0 again.
    before = np.append(0, seconds[:-1])
    return started + seconds + np.cumsum(np.where(seconds < before, before, 0)), lengths


def _others(
    columns: TableColumns, taken: set[str], wide: Collection[Mapping[str, str]]
) -> Iterator[tuple[str, Cells]]:
    """The columns that nobody asked for. One whose name is `taken` gets a number, as `step.1`."""
    # Beside `ppo - return`, the column `ppo - return__MIN` says nothing about other policies.
    owners = "|".join(re.escape(label) for labels in wide for label in labels.values())
    for at, name in columns.unused().items():
        if owners and not role_of(name) and re.search(rf"(?<![^\W_])({owners})(?![^\W_])", name):
            continue
        own, number = name, 0
        while own in taken:
            number += 1
            own = f"{name}.{number}"
        taken.add(own)
        yield own, columns.other(at)


def _likely_step(others: Mapping[str, Cells]) -> str | None:
    found = candidates("step", [name for name in others if role_of(name) == "step"])
    return found[0] if len(found) == 1 and pa.types.is_floating(others[found[0]].type) else None


def _settled(piece: Piece, table: FileTable) -> Piece:
    """With the labels that all rows share taken out of its table, and with its `home`."""
    labels = dict(piece.labels)
    for name in label_columns(piece.table):
        cells = piece.table[name].combine_chunks()
        if name in labels:
            for label in pc.unique(cells).dictionary_decode().drop_null().to_pylist():
                agree(name, labels[name], label)
        elif len(cells.dictionary) == 1 and not cells.null_count:
            labels[name] = cells.dictionary[0].as_py()
    rows = piece.table.drop_columns([x for x in label_columns(piece.table) if x in labels])
    piece = replace(piece, labels=labels, table=rows)
    piece.home = _home(piece, table)
    piece.is_log = table.is_log or table.is_unnamed
    return piece


def _home(piece: Piece, table: FileTable) -> str | None:
    """What all files of its run share, or None if it need not be one run's."""
    folder, _ = folder_and_rank(piece.file.path)
    if table.is_unnamed:
        return piece.file.path
    if piece.episodes is not None:
        return os.path.join(folder, monitor.name_of_run(os.path.basename(piece.file.path)))
    has_many_runs = label_columns(piece.table) or plays("scene", piece.labels)
    if table.is_log or (piece.step is not None and not has_many_runs):
        return folder
    return None
