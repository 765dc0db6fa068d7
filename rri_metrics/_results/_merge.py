"""Join the logs of one run into rows."""

from collections.abc import Sequence

import numpy as np

from rri_metrics._results._log import Log

_SLOTS_OF_A_LOG = 2**32


def merge(
    logs: Sequence[Log], scores: Sequence[str]
) -> tuple[np.ndarray, dict[str, np.ndarray], int]:
    """The steps, the scores, and how many values were replaced by later ones.

    Each episode is a row. So is each rank's step of the per-update series.
    """
    scores = [score for score in scores if any(score in log.points for log in logs)]
    written = [_written(logs, score) for score in scores]
    kept = [_latest(points) for points in written]
    points = np.concatenate(kept)
    order = np.lexsort((points["repeat"], points["slot"], points["step"]))
    rows = np.empty(len(points), np.intp)
    rows[order] = np.cumsum(_starts(points[order], "step", "slot", "repeat")) - 1
    table = np.full((1 + len(scores), rows.max() + 1), np.nan)
    table[0, rows] = points["step"]
    table[np.repeat(np.arange(1, len(table)), list(map(len, kept))), rows] = points["value"]
    replaced = sum(map(len, written)) - len(points)
    return table[0], dict(zip(scores, table[1:], strict=True)), replaced


def _written(logs: Sequence[Log], score: str) -> np.ndarray:
    parts = []
    for number, log in enumerate(logs, 1):
        if score in log.points:
            parts.append(points := log.points[score].copy())
            # Within a file, the order of writing holds even if the clock was set back.
            points["time"] = np.maximum.accumulate(points["time"])
            # No episode takes the place of another file's.
            points["slot"] += log.episodic * number * _SLOTS_OF_A_LOG
    return np.concatenate(parts)


def _latest(points: np.ndarray) -> np.ndarray:
    """Of the writes to one step and slot, the last, with its repeats."""
    points = points[np.lexsort((points["time"], points["slot"], points["step"]))]
    write = np.cumsum(points["repeat"] == 0)
    is_last = np.roll(_starts(points, "step", "slot"), -1)
    return points[np.isin(write, write[is_last])]


def _starts(points: np.ndarray, *fields: str) -> np.ndarray:
    """Whether each point differs in `fields` from the one before."""
    starts = np.zeros(len(points), bool)
    starts[0] = True
    for field in fields:
        starts[1:] |= points[field][1:] != points[field][:-1]
    return starts
