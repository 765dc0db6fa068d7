"""The changes to stored series: queued points, doubtful calls, messages and rewinding."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from rri_metrics.logs._run.database import Database
from rri_metrics.logs._run.points import SeriesPoints, changes, count_within, stretches
from rri_metrics.logs._run.queue import Slot
from rri_metrics.logs._run.series import (
    EPISODE,
    ML_STEP,
    Cursor,
    Refused,
    SeriesKey,
    StoredSeries,
    Write,
    counts_steps,
)

Queued: TypeAlias = Iterable[tuple[Slot, SeriesPoints, np.ndarray]]


class SeriesWriter:
    """What one `RLRun` does to the file. Each method runs inside a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # For each per-update metric, the last stretch of steps in which no one else has a point.
        self._own_steps: dict[SeriesKey, range] = {}

    def extend(self, queued: Queued) -> list[Refused]:
        """Store queued points. Refusals are returned, so that other series do not suffer."""
        conflicts = []
        for slot, points, widths in queued:
            series, duplicates = StoredSeries.load(self._database, slot.key), []
            before = series.cursor
            try:
                series.fix(slot.rules)
                for part in _as_logged(slot, slot.cursor, points, widths):
                    if before == slot.cursor:
                        series.extend(part)
                    else:  # another writer has been here
                        duplicates += series.admit(part, restarts="none")
                series.save()
                _refuse(series, duplicates)
                self._note_own_steps(series, before)
            except Refused as refusal:
                conflicts.append(refusal)
        return conflicts

    def admit(self, call: Queued) -> None:
        """Store one call that the queue could not vouch for, or raise."""
        done = []
        for slot, points, widths in call:
            series = StoredSeries.load(self._database, slot.key)
            series.fix(slot.rules)
            last = series.cursor.rl_step
            if points.rl_step[0] == last and last in self._own_steps.get(slot.key, ()):
                series.rewind(last - 1)
            if counts_steps(slot.key.scale, slot.rules) and slot.rules.ordered:
                _check_episodes(series, points)
            done.append((series, series.cursor))
            [part] = _as_logged(slot, series.cursor, points, widths)
            _refuse(series, series.admit(part, restarts="first"))
            series.save()
        for series, before in done:
            self._note_own_steps(series, before)

    def apply(self, writes: Sequence[Write], digest: str) -> list[Write]:
        """Store what is new in a message, and return the duplicates."""
        keys = dict.fromkeys(write.key for write in writes)
        touched = {key: StoredSeries.load(self._database, key) for key in keys}
        retries = {key for key, series in touched.items() if series.last_message == digest}
        duplicates = []
        for key, rules, points in writes:
            touched[key].fix(rules)
            # Steps 0 or 1 that come again are no restart if their whole message comes again.
            dropped = [points] if key in retries else touched[key].admit(points, restarts="any")
            duplicates += [Write(key, rules, part) for part in dropped]
        for series in touched.values():
            series.save(last_message=digest)
        return duplicates

    def rewind(self, rl_step: int) -> None:
        """Drop the points after `rl_step` from all series."""
        for row in list(self._database.rows("series", "WHERE rl_step > ?", rl_step)):
            series = StoredSeries.of_row(self._database, row)
            series.rewind(rl_step)
            series.save()
        self._own_steps = {
            key: range(own.start, min(own.stop, rl_step + 1))
            for key, own in self._own_steps.items()
        }

    def _note_own_steps(self, series: StoredSeries, before: Cursor) -> None:
        if series.key.scale == ML_STEP:
            own = self._own_steps.get(series.key, range(0))
            start = own.start if before.rl_step in own else before.rl_step + 1
            self._own_steps[series.key] = range(start, series.cursor.rl_step + 1)


def _as_logged(
    slot: Slot, cursor: Cursor, points: SeriesPoints, widths: np.ndarray
) -> list[SeriesPoints]:
    """Queued points in parts of their own precision, counted on from `cursor` if the run counts."""
    if counts_steps(slot.key.scale, slot.rules):
        count_within(points.rl_step, 0, out=points.minor)
        points.minor[: points.rl_step.searchsorted(cursor.rl_step, "right")] += cursor.minor + 1
    return [
        points.take(part)._replace(values=points.values[part].astype(f"f{widths[part.start]}"))
        for part in stretches(changes(widths))
    ]


def _check_episodes(series: StoredSeries, points: SeriesPoints) -> None:
    episodes = np.append(series.cursor.episode, points.episode)
    if (falls := np.flatnonzero(np.diff(episodes) < 0)).size:
        raise Refused(
            f"Expected the episode of {series.key} never to decrease, "
            f"got {episodes[falls[0] + 1]} after {episodes[falls[0]]}."
        )


def _refuse(series: StoredSeries, duplicates: Sequence[SeriesPoints]) -> None:
    """Raise for the first of `duplicates`, if any."""
    if not duplicates:
        return
    key, rl_step, minor = series.key, duplicates[0].rl_step[0], duplicates[0].minor[0]
    if rl_step < series.cursor.rl_step:
        raise Refused(
            f"Expected the RL step of {key} never to decrease, got {rl_step} after "
            f"{series.cursor.rl_step}. To resume from an older checkpoint, call `rewind` first. "
            "To start over, give the run another path."
        )
    unit = "episode" if key.scale == EPISODE else "step"
    place = "at or behind the last one" if series.rules.ordered else "already stored"
    raise Refused(f"Expected new {unit}s for {key}, got a duplicate: {unit} {minor} is {place}.")
