"""The buffer in front of a run's database: when points are committed, and what failure leaves."""

import os
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock

from rri_metrics.logs._database import Database
from rri_metrics.logs._points import NO_EPISODE, Batch
from rri_metrics.logs._series import EPISODE, Cursor, Key, Refused, Series, Write, advance

MAX_UNFLUSHED_POINTS = 100_000
MAX_UNFLUSHED_SECONDS = 5.0


class Store:
    """Queues writes that lie beyond all of their series, and commits any other at once.

    The queue is a forecast from cached cursors. A commit judges it again, against the file.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.lock = RLock()
        self._closed = False
        self.forget()
        _stores.add(self)

    def forget(self) -> None:
        """Start again with an empty queue."""
        self._queue: list[Write] = []
        self._cursors: dict[Key, Cursor | None] = {}
        self._room = MAX_UNFLUSHED_POINTS
        self._due = time.monotonic() + MAX_UNFLUSHED_SECONDS

    def add(self, writes: Sequence[Write]) -> None:
        """Store all of `writes`, or raise and store none."""
        with self.lock:
            self._check_open()
            room = self._room - sum(len(write.batch.values) for write in writes)
            if room > 0 and time.monotonic() < self._due and (cursors := self._forecast(writes)):
                self._queue += writes
                self._cursors |= cursors
                self._room = room
            else:
                self._commit(writes)

    def add_counted(self, writes: Sequence[Write]) -> None:
        """`add`, with minor steps that go on from the last one in the same RL step."""
        with self.lock:
            counted = []
            ends: dict[Key, tuple[int, int]] = {}
            for key, rules, (rl_step, episode, _, timestamps, values) in writes:
                last_episode, first = ends.get(key) or self._end(key, rl_step)
                if rules.ordered and NO_EPISODE != episode < last_episode:
                    raise Refused(
                        f"Expected the episode of {key} never to decrease, got {episode} after "
                        f"{last_episode}. To resume, go on from `latest(env)`."
                    )
                minors = range(first, first + len(values))
                counted.append(
                    Write(key, rules, Batch(rl_step, episode, minors, timestamps, values))
                )
                ends[key] = episode, minors.stop
            self.add(counted)

    def apply(self, writes: Sequence[Write], digest: str) -> list[Write]:
        """Store what is new in a message, inside a transaction, and return the duplicates."""
        touched = self._load(writes)
        duplicates = []
        for write in writes:
            series = touched[write.key]
            # Steps from 0 or 1 that come again are a restart, unless their whole message does.
            if batch := write.batch if series.last_message == digest else series.admit(write):
                duplicates.append(write._replace(batch=batch))
        for series in touched.values():
            series.last_message = digest
            series.save()
        self.forget()
        return duplicates

    def flush(self) -> None:
        with self.lock:
            if self._queue:
                self._commit([])

    def close(self) -> None:
        with self.lock:
            self.flush()
            self.database.close()
            self._closed = True

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Database]:
        """The database as it is, without the queue."""
        with self.lock:
            self._check_open()
            with self.database.transaction(write=write):
                yield self.database

    @contextmanager
    def flushed(self, *, write: bool = False) -> Iterator[Database]:
        """The database with all that was logged so far."""
        with self.lock:
            self.flush()
            with self.transaction(write=write) as database:
                yield database

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("Cannot use a closed RLRun.")

    def _cursor(self, key: Key) -> Cursor | None:
        """Where a series stands after the queue."""
        if key not in self._cursors:
            with self.transaction():
                self._cursors[key] = Series(self.database, key).cursor
        return self._cursors[key]

    def _end(self, key: Key, rl_step: int) -> tuple[int, int]:
        """The last episode of a series, and its next minor step in `rl_step`."""
        if cursor := self._cursor(key):
            return cursor.episode, cursor.minor + 1 if cursor.rl_step == rl_step else 0
        return NO_EPISODE, 0

    def _forecast(self, writes: Sequence[Write]) -> dict[Key, Cursor]:
        """The cursors after `writes`, if all can be queued."""
        cursors: dict[Key, Cursor] = {}
        for write in writes:
            cursor = advance(cursors.get(write.key) or self._cursor(write.key), write)
            if cursor is None:
                return {}
            cursors[write.key] = cursor
        return cursors

    def _load(self, writes: Sequence[Write]) -> dict[Key, Series]:
        return {key: Series(self.database, key) for key in dict.fromkeys(w.key for w in writes)}

    def _commit(self, writes: Sequence[Write]) -> None:
        """Commit the queue and `writes`. If the file fails or refuses them, the queue stays."""
        queued = self._queue, self._cursors, self._room, self._due
        try:
            with self.transaction(write=True):
                touched = self._load([*self._queue, *writes])
                conflict = self._admit_queue(touched)
                for write in () if conflict else writes:
                    _admit_whole(touched[write.key], write)
                for series in touched.values():
                    if series.cursor is not None:
                        series.last_message = ""
                        series.save()
                self.forget()  # before COMMIT, since Ctrl-C during it is raised when it is done
        except Exception:
            self._queue, self._cursors, self._room, self._due = queued
            raise
        if conflict:
            raise ValueError(
                "Another writer got to a series first, so some points logged since the last flush "
                f"were not stored, and nothing of this call. {conflict}"
            )

    def _admit_queue(self, touched: dict[Key, Series]) -> Refused | None:
        """The first refusal. The rest of the queue must not be lost with it."""
        conflict = None
        for write in self._queue:
            try:
                _admit_whole(touched[write.key], write)
            except Refused as error:
                conflict = conflict or error
        return conflict


def _admit_whole(series: Series, write: Write) -> None:
    cursor, key = series.cursor, write.key
    duplicates = series.admit(write)
    if duplicates is None or cursor is None:
        return
    if duplicates.rl_step < cursor.rl_step:
        raise Refused(
            f"Expected the RL step of {key} never to decrease, "
            f"got {duplicates.rl_step} after {cursor.rl_step}."
        )
    unit = "episode" if key.scale == EPISODE else "step"
    place = "at or behind the last one" if write.rules.ordered else "already stored"
    first = duplicates.minors[0]
    raise Refused(f"Expected new {unit}s for {key}, got a duplicate: {unit} {first} is {place}.")


# SQLite's locks do not survive a fork, so no connection may be open during one. Both sides
# reconnect when they need to, and the queue stays with the parent.
_stores: weakref.WeakSet[Store] = weakref.WeakSet()
_forking: list[Store] = []
_fork_lock = RLock()


def _before_fork() -> None:
    _fork_lock.acquire()
    for store in list(_stores):
        store.lock.acquire()
        _forking.append(store)
        store.database.disconnect()


def _after_fork() -> None:
    while _forking:
        _forking.pop().lock.release()
    _fork_lock.release()


def _after_fork_in_child() -> None:
    for store in _forking:
        if store.database.path is not None:
            store.forget()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
