"""The one rule for restarts.

When a run restarts at an earlier step, what it writes from there replaces the whole abandoned tail.
The functions here take the steps of one score and rank, and find the evidence of a restart.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from rri_metrics._notes import Note
from rri_metrics._wording import counted, some

# Late writes are rare. If they are a larger share of the rows, the rows are in no order.
_MOST_LATE_WRITES = 0.1


def find_replays(steps: np.ndarray) -> list[int]:
    """Where the steps return to a logged one, and go through the old ones in order again.

    >>> find_replays(np.array([10, 20, 30, 20, 30])), find_replays(np.array([10, 20, 30, 20, 40]))
    ([3], [])
    """
    goes_back = steps[1:] < steps[:-1]
    most_late_writes = _MOST_LATE_WRITES * len(steps)
    # Two steps back in a row are a late write. Counting them spares shuffled rows the loop below.
    if not goes_back.any() or (goes_back[1:] & goes_back[:-1]).sum() > most_late_writes:
        return []
    starts, values = (np.flatnonzero(goes_back) + 1).tolist(), steps.tolist()
    logged = list(dict.fromkeys(values[: starts[0]]))  # The steps that stand so far, in order.
    replays, late_writes = [], 0
    for start, end in pairwise([*starts, len(values)]):
        new = list(dict.fromkeys(values[start:end]))
        at = bisect_left(logged, new[0])
        old = logged[at : at + len(new)]
        if len(old) > 1 and old == new[: len(old)]:
            replays.append(start)
            logged[at:] = new
            continue
        late_writes += 1
        if late_writes > most_late_writes:
            return []
        logged += new[bisect_right(new, logged[-1]) :]
    return replays


def abandoned_by_replays(steps: np.ndarray, replays: Sequence[int] | np.ndarray) -> np.ndarray:
    """Whether a restart after each row goes back to its step, or further."""
    cuts = np.full(len(steps) + 1, np.inf)
    cuts[replays] = steps[replays]
    return np.asarray(steps >= _least_from_here(cuts)[1:])


def cuts_by_later_writers(starts: np.ndarray, ends: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """For each writer, the earliest of the first steps of those that started after its end.

    Writers that overlap in time are concurrent, and replace nothing of each other's.
    """
    order = np.argsort(starts)
    later = np.searchsorted(starts[order], ends, side="right")
    return np.asarray(_least_from_here(np.append(firsts[order], np.inf))[later])


def restart_note(count: int, paths: Collection[str]) -> Note:
    return Note(
        f"A restart at an earlier step replaced {counted(count, 'value')} in {some(paths)}. If "
        "these are different runs, give each a label of its own, such as a seed."
    )


def _least_from_here(values: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(values[::-1])[::-1]
