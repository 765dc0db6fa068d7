"""When a run's points are committed, and what a failure leaves behind."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import RLock

from rri_metrics.logs._run.database import Database
from rri_metrics.logs._run.points import Points
from rri_metrics.logs._run.queue import Call, PlainKey, Queue
from rri_metrics.logs._run.series import EPISODE, Key, Refused, Rules, Series, Write


class Store:
    """A database behind a queue. A call that the queue cannot hold is committed at once."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.lock = RLock()
        self._closed = False
        self._changing_queue = False
        self.drop_queue()
        _stores.add(self)

    def drop_queue(self) -> None:
        self._queue = Queue(self._load)

    def add(self, keys: Sequence[PlainKey], rules: Rules, points: Points) -> None:
        """Store all points, of one key or of one each, or raise and store none."""
        self._change_queue(lambda: self._add(keys, rules, points))

    def apply(self, writes: Sequence[Write], digest: str) -> list[Write]:
        """Inside `flushed`, store what is new in a message, and return the duplicates."""
        touched = {key: Series(self.database, key) for key in dict.fromkeys(w.key for w in writes)}
        duplicates = []
        for key, rules, points in writes:
            series = touched[key]
            series.fix(rules)
            # Steps 0 or 1 that come again are a restart, unless their whole message does.
            is_retry = series.last_message == digest
            dropped = [points] if is_retry else series.admit(points, restarts="any")
            duplicates += [Write(key, rules, part) for part in dropped]
        for series in touched.values():
            series.last_message = digest
            series.save()
        return duplicates

    def flush(self) -> None:
        self._change_queue(self._flush)

    def close(self) -> None:
        with self.lock:
            self.flush()
            self.database.close()
            self._closed = True

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Database]:
        """The database as it is, without the queue."""
        with self.lock:
            self._check_open(write=write)
            _refuse_reentry(self.database.in_transaction)
            with self.database.transaction(write=write):
                yield self.database

    @contextmanager
    def flushed(self, *, write: bool = False) -> Iterator[Database]:
        """The database with all that was logged so far."""
        with self.lock:
            self.flush()
            with self.transaction(write=write) as database:
                yield database

    def _change_queue(self, change: Callable[[], None]) -> None:
        # No context manager: Ctrl-C within its own code would leave the flag set.
        with self.lock:
            _refuse_reentry(self._changing_queue or self.database.in_transaction)
            try:
                self._changing_queue = True
                change()
            finally:
                self._changing_queue = False

    def _add(self, keys: Sequence[PlainKey], rules: Rules, points: Points) -> None:
        self._check_open(write=True)
        if not points.size:
            return
        call = self._queue.prepare(keys, rules, points)
        if self._queue.can_hold(call):
            self._queue.push(call)
        elif call.is_beyond:
            self._commit([*self._queue.calls, call])
        else:
            self._commit(self._queue.calls, doubtful=[call])

    def _flush(self) -> None:
        if self._queue.calls:
            self._commit(self._queue.calls)
        self.drop_queue()

    def _check_open(self, *, write: bool) -> None:
        if self._closed:
            raise ValueError("Cannot use a closed RLRun.")
        if write and self.database.read_only:
            raise ValueError("Cannot write to an RLRun that was opened with `read_only=True`.")

    def _load(self, key: Key) -> Series:
        with self.transaction() as database:
            return Series(database, key)

    def _commit(self, calls: Sequence[Call], doubtful: Sequence[Call] = ()) -> None:
        """If the file fails, or refuses a doubtful call, the queue stays as it was."""
        queue = self._queue
        try:
            with self.transaction(write=True):
                outcomes = [self._extend(*entry) for entry in queue.by_series(calls)]
                conflicts = [outcome for outcome in outcomes if outcome]
                for loaded, rules, [points] in queue.by_series(() if conflicts else doubtful):
                    series = Series(self.database, loaded.key)
                    series.fix(rules)
                    _refuse(series, series.admit(points, restarts="first"))
                    _save_logged(series)
                self.drop_queue()  # before COMMIT, since Ctrl-C during it is raised after it
        except Exception:
            self._queue = queue
            raise
        if conflicts:
            raise ValueError(
                "Another writer got to a series first, so some points logged since the last "
                f"flush were not stored. {conflicts[0]}"
            )

    def _extend(self, loaded: Series, rules: Rules, parts: list[Points]) -> Refused | None:
        """Store queued points. A refusal is returned, so that other series do not suffer."""
        series, duplicates = Series(self.database, loaded.key), []
        is_as_expected = series.cursor == loaded.cursor
        try:
            series.fix(rules)
            for points in parts:
                if is_as_expected:
                    series.extend(points)
                else:
                    duplicates += series.admit(points, restarts="none")
            _save_logged(series)
            _refuse(series, duplicates)
        except Refused as refusal:
            return refusal
        return None


def _refuse_reentry(is_busy: bool) -> None:
    """The lock keeps other threads out, but not a signal handler."""
    if is_busy:
        raise RuntimeError(
            "Cannot use an RLRun in the middle of one of its own calls. In a signal handler, set "
            "a flag or call `sys.exit()` instead."
        )


def _save_logged(series: Series) -> None:
    series.last_message = ""
    series.save()


def _refuse(series: Series, duplicates: Sequence[Points]) -> None:
    """Raise for the first of `duplicates`, if any."""
    if not duplicates:
        return
    key, rl_step, minor = series.key, duplicates[0].rl_step[0], duplicates[0].minor[0]
    if rl_step < series.cursor.rl_step:
        raise Refused(
            f"Expected the RL step of {key} never to decrease, "
            f"got {rl_step} after {series.cursor.rl_step}."
        )
    unit = "episode" if key.scale == EPISODE else "step"
    place = "at or behind the last one" if series.rules.ordered else "already stored"
    raise Refused(f"Expected new {unit}s for {key}, got a duplicate: {unit} {minor} is {place}.")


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
            store.drop_queue()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
