"""Restarts within one table. Its rows may also be several series, which a column tells apart."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._results._cells import Cells, as_labels, as_mask
from rri_metrics._results._errors import BadFile
from rri_metrics._results._names import is_incidental, is_rank, plays, role_of
from rri_metrics._results._pieces import (
    Piece,
    column_of,
    drop_values,
    held_scores,
    label_columns,
    rows_by_run,
)
from rri_metrics._results._restarts import abandoned_by_replays, find_replays

_STARTS_AGAIN = (
    "starts again at its first step, and no column tells the two stretches apart. If they are "
    "different runs, add a column such as 'seed'. If the first was abandoned, remove its rows."
)


def drop_replayed(piece: Piece, scores: Sequence[str], place: Callable[[int], str] | None) -> int:
    """Remove what a restart within the table has replaced, and count those values."""
    table = piece.table
    if piece.step is None or piece.episodes is not None:
        return 0
    steps = column_of(table, piece.step)
    if (steps[1:] >= steps[:-1]).all():
        return 0
    has_scenes = plays("scene", [*piece.labels, *table.column_names])
    by_run, runs = _rows_by_run_and_rank(table, scores)
    others = [
        table[name]
        for name in table.column_names
        if name not in (*scores, piece.step) and not role_of(name) and not is_incidental(name)
    ]
    abandoned: dict[str, np.ndarray] = {}
    for score in held_scores(piece, scores):
        is_logged = as_mask(table[score].is_valid()) & np.isfinite(steps)
        logged = np.flatnonzero(is_logged[by_run])
        in_order, own_runs = by_run[logged], runs[logged]
        if has_scenes and _has_rollouts(steps[in_order], own_runs):
            continue
        for within in _series_that_go_back(steps, in_order, own_runs, others):
            rows = in_order[within]
            replays = rows[find_replays(steps[rows])]
            if not len(replays) or any(_takes_turns(x.take(rows), steps[rows]) for x in others):
                continue
            if len(again := replays[steps[replays] == steps[rows].min()]):
                if has_scenes:
                    continue
                raise BadFile(f"{score!r} {_STARTS_AGAIN}", place=place(again[0]) if place else "")
            # The rows in between, where the score is empty, are abandoned too.
            rows = by_run[logged[within[0]] : logged[within[-1]] + 1]
            is_lost = abandoned_by_replays(steps[rows], np.searchsorted(rows, replays))
            abandoned.setdefault(score, np.zeros(len(table), bool))[rows] = is_lost
    return drop_values(piece, abandoned, scores)


def _rows_by_run_and_rank(table: pa.Table, scores: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    labels = {name: table[name] for name in label_columns(table)}
    labels |= {x: as_labels(table[x]) for x in table.column_names if is_rank(x) and x not in scores}
    return rows_by_run(pa.table(labels) if labels else table)


def _has_rollouts(steps: np.ndarray, runs: np.ndarray) -> bool:
    """Whether a scene is played from the first step again, which is no restart."""
    goes_back = (steps[1:] < steps[:-1]) & (runs[1:] == runs[:-1])
    return bool((steps[1:][goes_back] == steps.min(initial=np.inf)).any())


def _series_that_go_back(
    steps: np.ndarray, rows: np.ndarray, runs: np.ndarray, others: Sequence[Cells]
) -> Iterator[np.ndarray]:
    """The positions in `rows` of each series whose steps go back somewhere.

    The rows are cut into stretches in which the steps rise. A stretch starts a new series if its
    run is new, or if one of the `others` has one value all through it and another all through
    the stretch before.
    """
    own = steps[rows]
    is_new_run = runs[1:] != runs[:-1]
    goes_back = (own[1:] < own[:-1]) & ~is_new_run
    if not goes_back.any():
        return
    starts = np.append(0, np.flatnonzero(goes_back | is_new_run) + 1)
    is_new_series = is_new_run[starts[1:] - 1]
    for cells in others:
        codes = pc.dictionary_encode(cells.combine_chunks()).indices.fill_null(-1).to_numpy()[rows]
        low, high = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
        is_constant = (low == high) & (low >= 0)
        is_new_series |= is_constant[:-1] & is_constant[1:] & (low[:-1] != low[1:])
    bounds = np.concatenate([[0], starts[1:][is_new_series], [len(rows)]])
    for index in np.unique(np.searchsorted(bounds, starts[1:][~is_new_series])):
        yield np.arange(bounds[index - 1], bounds[index])


def _takes_turns(cells: Cells, steps: np.ndarray) -> bool:
    """Whether `cells` name workers or splits that take turns, each with steps that rise.

    For each value of a measurement, such as an episode's length, the steps may rise too. But it
    changes far more often than the steps go back, and its values do not share most steps.
    """
    if cells.null_count:
        return False
    values = np.asarray(cells)
    by_value = pd.Series(steps).groupby(values)
    if (by_value.diff() < 0).any():
        return False
    # A turn goes back, and the next may jump ahead again.
    is_in_blocks = (values[1:] != values[:-1]).sum() <= 2 * (steps[1:] < steps[:-1]).sum()
    has_most_steps = by_value.nunique() > len(np.unique(steps)) / 2
    return bool(is_in_blocks or has_most_steps.sum() > 1)
