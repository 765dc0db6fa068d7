"""Tables as runs: restarts within a file, the parts of a resumed run, and monitors."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._results._cells import Cells, as_labels, as_mask
from rri_metrics._results._errors import BadFile
from rri_metrics._results._names import is_incidental, is_rank, plays, role_of
from rri_metrics._results._patterns import PART
from rri_metrics._results._pieces import Piece, column_of, held_scores, label_columns, rows_by_run
from rri_metrics._results._query import STEP
from rri_metrics._results._restarts import abandoned_by_replays, find_replays


def drop_replayed(piece: Piece, scores: Sequence[str], place: Callable[[int], str]) -> int:
    """Remove what a restart within the table has replaced, and count those values."""
    table = piece.table
    # The rollouts of a scene each start again, and are no restarts.
    is_rollouts = plays("scene", [*piece.labels, *table.column_names])
    if piece.step is None or piece.episodes is not None or is_rollouts:
        return 0
    steps = column_of(table, piece.step)
    if (steps[1:] >= steps[:-1]).all():
        return 0
    ranks = [name for name in table.column_names if is_rank(name) and name not in scores]
    labels = {name: as_labels(table[name]) for name in (*label_columns(table), *ranks)}
    by_run, runs = rows_by_run(pa.table(labels) if labels else table)
    others = [name for name in table.column_names if name not in scores and _may_tell_apart(name)]
    abandoned: dict[str, np.ndarray] = {}
    for score in held_scores(piece, scores):
        is_logged = as_mask(table[score].is_valid()) & np.isfinite(steps)
        logged = np.flatnonzero(is_logged[by_run])
        for within in _returning(table, others, steps, by_run[logged], runs[logged]):
            rows = by_run[logged[within]]
            replays = rows[find_replays(steps[rows])]
            if not len(replays) or any(
                _interleaves(table[x].take(rows), steps[rows]) for x in others
            ):
                continue
            if len(again := replays[steps[replays] == steps[rows].min()]):
                raise BadFile(
                    f"{score!r} starts again at its first step, and no column tells the two "
                    "stretches apart. If they are different runs, add a column such as 'seed'. "
                    "If the first was abandoned, remove its rows.",
                    place=place(int(again[0])),
                )
            # The rows in between, where the score is empty, are abandoned too.
            rows = by_run[logged[within[0]] : logged[within[-1]] + 1]
            is_lost = abandoned_by_replays(steps[rows], np.searchsorted(rows, replays))
            abandoned.setdefault(score, np.zeros(len(table), bool))[rows] = is_lost
    return _drop(piece, abandoned, scores)


def _may_tell_apart(name: str) -> bool:
    return not role_of(name) and not is_incidental(name)


def _interleaves(cells: Cells, steps: np.ndarray) -> bool:
    """Whether the steps rise for each value of `cells`, as they do for workers that take turns."""
    if cells.null_count:
        return False
    by_value = pd.Series(steps).groupby(np.asarray(cells))
    return bool((by_value.nunique() > 1).all() and not (by_value.diff() < 0).any())


def _returning(
    table: pa.Table, others: Sequence[str], steps: np.ndarray, rows: np.ndarray, runs: np.ndarray
) -> Iterator[np.ndarray]:
    """The positions in `rows` of each sequence whose steps go back.

    A sequence ends with its run, or where one of the `others` tells two rising stretches apart.
    """
    own = steps[rows]
    is_new_run = runs[1:] != runs[:-1]
    goes_back = (own[1:] < own[:-1]) & ~is_new_run
    if not goes_back.any():
        return
    starts = np.append(0, np.flatnonzero(goes_back | is_new_run) + 1)
    is_apart = is_new_run[starts[1:] - 1]
    for name in others:
        encoded = pc.dictionary_encode(table[name].combine_chunks())
        codes = encoded.indices.fill_null(-1).to_numpy()[rows]
        low, high = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
        is_constant = (low == high) & (low >= 0)
        is_apart |= is_constant[:-1] & is_constant[1:] & (low[:-1] != low[1:])
    bounds = np.concatenate([[0], starts[1:][is_apart], [len(rows)]])
    for index in np.unique(np.searchsorted(bounds, starts[1:][~is_apart])):
        yield np.arange(bounds[index - 1], bounds[index])


def join_parts(pieces: Sequence[Piece], scores: Sequence[str]) -> Counter[str]:
    """Each part replaces the abandoned tails of the older ones. Counts those values by path."""
    parts = defaultdict(list)
    for piece in pieces:
        if PART in piece.labels and piece.step is not None:
            others = frozenset(item for item in piece.file.labels.items() if item[0] != PART)
            parts[others].append(piece)
    replaced: Counter[str] = Counter()
    for own in parts.values():
        cuts: dict[object, float] = {}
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
    return _drop(piece, abandoned, scores)


def _drop(piece: Piece, abandoned: Mapping[str, np.ndarray], scores: Collection[str]) -> int:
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
