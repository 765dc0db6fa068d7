"""Join the pieces of all files into the tidy table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._results._cells import Labels
from rri_metrics._results._gather import Piece
from rri_metrics._results._query import STEP, Query
from rri_metrics._roles import candidates


def assemble(
    pieces: Sequence[Piece], labels: Mapping[str, Labels], query: Query, step_label: str | None
) -> pd.DataFrame:
    """`step_label` is the label that holds the steps, if one does."""
    if STEP in labels:
        _label_by_step(pieces, labels[STEP])
    table = pd.DataFrame(index=range(sum(map(len, pieces))))
    for name, column in labels.items():
        has = [name in piece.labels for piece in pieces]
        if name not in query.glimpsed:
            _check_all_or_none(name, has, pieces)
        if any(has):
            codes = (piece.labels[name] if name in piece.labels else column[""] for piece in pieces)
            table[name] = column.decode(_joined(codes, pieces, np.intc))
    steps = _steps(pieces, query) if step_label is None else _as_steps(table.pop(step_label))
    runs = list(table.columns)
    if steps is not None:
        table[STEP] = whole(steps)
    for score in query.scores:
        table[score] = _joined((piece.scores.get(score, np.nan) for piece in pieces), pieces)
    others = [
        x for x in dict.fromkeys(x for piece in pieces for x in piece.others) if x not in table
    ]
    roles = {x for role in ("policy", "task", "scene", "run") for x in candidates(role, others)}
    for name in others:
        table[name] = _joined((piece.others.get(name) for piece in pieces), pieces, object)
        if name not in roles:
            with suppress(ValueError):
                table[name] = pd.to_numeric(table[name])
    if steps is None:
        return table
    keys = [table.groupby(runs, sort=False, observed=True).ngroup().to_numpy()] if runs else []
    return table.take(np.lexsort([steps, *keys])).reset_index(drop=True)


def whole(steps: np.ndarray) -> np.ndarray:
    """As integers, if they all are."""
    return steps.astype(np.int64) if ((steps % 1 == 0) & (abs(steps) < 2**63)).all() else steps


def _joined(parts: Iterable[Any], pieces: Sequence[Piece], dtype: type = float) -> np.ndarray:
    """One column, from a value or an array for each piece."""
    each = zip(parts, pieces, strict=True)
    return np.concatenate([np.broadcast_to(part, len(piece)) for part, piece in each], dtype=dtype)


def _label_by_step(pieces: Sequence[Piece], labels: Labels) -> None:
    """A log's steps can serve as a label, as a table's column `step` can."""
    for piece in pieces:
        if STEP not in piece.labels and piece.steps is not None:
            steps, inverse = np.unique(whole(piece.steps), return_inverse=True)
            piece.labels[STEP] = np.array([labels[str(step)] for step in steps.tolist()])[inverse]


def _steps(pieces: Sequence[Piece], query: Query) -> np.ndarray | None:
    has = [piece.steps is not None for piece in pieces]
    if not any(has) or STEP in (*query.labels, *query.scores):
        return None
    if query.step is not None:
        _check_all_or_none(query.step, has, pieces)
    return _joined((np.nan if piece.steps is None else piece.steps for piece in pieces), pieces)


def _check_all_or_none(name: str, has: list[bool], pieces: Sequence[Piece]) -> None:
    if any(has) and not all(has):
        lacking, having = (pieces[has.index(value)].path for value in (False, True))
        raise ValueError(f"{lacking} has no {name!r}, but {having} has. Give it to all or none.")


def _as_steps(labels: pd.Series) -> np.ndarray:
    steps = pd.to_numeric(labels.astype(object), errors="coerce").to_numpy(float)
    if len(wrong := labels[~np.isfinite(steps)]):
        raise ValueError(f"Expected {{{labels.name}}} to be a number, got {wrong.iloc[0]!r}.")
    return steps
