"""Rows for a Weights & Biases run, sent without moving the run's own step past the user's."""

import atexit
import warnings
import weakref
from collections import deque
from typing import Any

AXIS = "rri_metrics/step"
_MAX_WAITING = 100


class WandbRows:
    """W&B keeps one row per step of its own, and drops what is logged behind that step.

    A late row therefore takes the step at which W&B stands. If a row of another of our steps is
    there already, it waits for a free one: making room would cost the user their next rows.
    """

    def __init__(self, run: Any) -> None:
        self._run = weakref.proxy(run)
        self._has_step = run.settings.mode not in ("shared", "disabled")
        self._waiting: deque[dict[str, Any]] = deque()
        self._last = (-1, -1)  # W&B's step and ours, of the last row sent
        self._has_hooks = False

    def add(self, values: dict[str, Any], step: int) -> None:
        row = {**values, AXIS: step}
        if not self._has_step:
            self._run.log(row)
            return
        if self._waiting and self._waiting[-1][AXIS] == step:
            self._waiting[-1] |= row
        else:
            self._waiting.append(row)
        current = self._run.step
        self._send(current, limit=max(step, current))
        if len(self._waiting) > _MAX_WAITING:
            warnings.warn(
                f"Over {_MAX_WAITING} rows lie behind W&B's step, so WandbSink moves that step on "
                "to send them. W&B drops what you log with a `step=` behind it.",
                stacklevel=4,
            )
            self.flush()
        elif self._waiting and not self._has_hooks:
            self._flush_at_the_end()

    def flush(self) -> None:
        """Send all rows that wait, although that moves W&B's step."""
        while self._waiting:
            self._log(max(self._run.step, self._last[0] + 1))

    def _send(self, current: int, limit: int) -> None:
        """Send rows at W&B's steps from `current` to `limit`, the newest at the latter."""
        while self._waiting:
            last, our_last = self._last
            is_taken = last >= current and our_last != self._waiting[0][AXIS]
            free = max(current, last + is_taken)
            if free > limit:
                return
            self._log(free if len(self._waiting) > 1 else limit)

    def _log(self, at: int) -> None:
        row = self._waiting.popleft()
        self._last = at, row[AXIS]
        self._run.log(row, step=at)

    def _flush_at_the_end(self) -> None:
        """Users need not close a sink, and W&B has no public way to be told of `finish`."""
        from wandb.sdk.wandb_run import TeardownHook, TeardownStage

        self._run._teardown_hooks.append(TeardownHook(self.flush, TeardownStage.EARLY))
        atexit.register(self.flush)
        self._has_hooks = True


_rows: weakref.WeakKeyDictionary[Any, WandbRows] = weakref.WeakKeyDictionary()


def rows_of(run: Any) -> WandbRows:
    """One for each run, since all its sinks fill the same rows."""
    if run not in _rows:
        _rows[run] = WandbRows(run)
    return _rows[run]
