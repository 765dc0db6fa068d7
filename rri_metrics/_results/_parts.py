"""Join the tables of one run: the parts of a resumed run, and the monitors of its environments."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from rri_metrics._results._cells import as_mask
from rri_metrics._results._patterns import PART
from rri_metrics._results._pieces import (
    Piece,
    column_of,
    drop_values,
    held_scores,
    label_columns,
    rows_by_run,
)
from rri_metrics._results._query import STEP


def join_parts(pieces: Sequence[Piece], scores: Sequence[str]) -> Counter[str]:
    """Each part replaces the abandoned tails of the older ones. Counts those values by path."""
    parts = defaultdict(list)
    for piece in pieces:
        if PART in piece.labels and piece.step is not None:
            others = frozenset(item for item in piece.file.labels.items() if item[0] != PART)
            parts[others].append(piece)
    replaced: Counter[str] = Counter()
    for own in parts.values():
        cuts: dict[object, float] = {}  # By run and score: the least step at which a part starts.
        for part in reversed(_oldest_first(own)):
            later = dict(cuts)
            for piece in part:
                piece.labels = {x: label for x, label in piece.labels.items() if x != PART}
                if piece.episodes is None:  # A monitor has no steps to go back to.
                    replaced[piece.file.path] += _drop_tails(piece, scores, later, cuts)
    return +replaced


def _oldest_first(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """By the numbers in the parts' names, or if their letters differ too, by the files' times."""
    parts = defaultdict(list)
    for piece in pieces:
        parts[piece.labels[PART]].append(piece)
    if len({re.sub(r"\d+", "0", name) for name in parts}) == 1:
        names = sorted(parts, key=lambda name: [int(x) for x in re.findall(r"\d+", name)])
    else:
        names = sorted(parts, key=lambda name: os.path.getmtime(parts[name][0].file.path))
    return [parts[name] for name in names]


def _drop_tails(
    piece: Piece, scores: Sequence[str], later: Mapping[object, float], cuts: dict[object, float]
) -> int:
    """Cut each run and score at its step in `later`, and lower `cuts` to where it starts here."""
    assert piece.step is not None
    table, steps = piece.table, column_of(piece.table, piece.step)
    by_run, runs = rows_by_run(table)
    abandoned = {}
    for score in held_scores(piece, scores):
        is_logged = as_mask(table[score].is_valid()) & np.isfinite(steps)
        abandoned[score] = np.zeros(len(table), bool)
        for rows in np.split(by_run, np.flatnonzero(runs[1:] != runs[:-1]) + 1):
            labels = {name: table[name][rows[0]].as_py() for name in label_columns(table)}
            key = frozenset((piece.labels | labels).items()), score
            abandoned[score][rows] = steps[rows] >= later.get(key, np.inf)
            if len(logged := rows[is_logged[rows]]):
                cuts[key] = min(cuts.get(key, np.inf), steps[logged[0]])
    return drop_values(piece, abandoned, scores)


def count_monitor_steps(pieces: Sequence[Piece]) -> None:
    """An episode's step is the length of all episodes that its run's monitors had finished."""
    runs = defaultdict(list)
    for piece in pieces:
        if piece.episodes is not None:
            runs[frozenset(piece.labels.items())].append((piece, *piece.episodes))
    for monitors in runs.values():
        own, times, lengths = zip(*monitors, strict=True)
        order = np.argsort(np.concatenate(times), kind="stable")
        steps = np.empty(len(order))
        steps[order] = np.cumsum(np.concatenate(lengths)[order])
        ends = np.cumsum([len(piece.table) for piece in own])
        for piece, own_steps in zip(own, np.split(steps, ends[:-1]), strict=True):
            if STEP not in piece.table.column_names:
                piece.table = piece.table.append_column(STEP, pa.array(own_steps))
