"""When a run's points are committed, and what a failure or an interrupt leaves behind."""

import inspect
import os
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import RLock, Timer
from typing import NamedTuple, TypeVar

from rri_metrics.logs._run.database import Database
from rri_metrics.logs._run.queue import Call, PointQueue, Staged
from rri_metrics.logs._run.series import ML_STEP, Refused, SeriesKey, StoredSeries
from rri_metrics.logs._run.writer import SeriesWriter

T = TypeVar("T")

_UPDATE_SECONDS = 1.0
_POINT_SECONDS = 5.0


class Queues(NamedTuple):
    """Per-update metrics wait apart: a commit a second is too dear for thousands of series."""

    points: PointQueue
    updates: PointQueue


class RunStore:
    """A database behind two queues. A call that its queue cannot hold is committed at once.

    Work is passed in as functions. Ctrl-C within a context manager's own code would leave its
    transaction open.
    """

    def __init__(self, open_database: Callable[[], Database]) -> None:
        self.lock = RLock()
        self._closed = False
        self._may_be_busy = False
        self._is_inherited = False
        with _fork_lock:  # a fork must know of every connection
            self.database = open_database()
            self._start_afresh()
            _stores.add(self)

    def inherit(self) -> None:
        """Become the store of a forked child. What is queued for the file is the parent's."""
        self._is_inherited = True
        if self.database.path is not None:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self.writer = SeriesWriter(self.database)
        self._queues = Queues(PointQueue(_POINT_SECONDS), PointQueue(_UPDATE_SECONDS))
        self._timer: Timer | None = None

    def add(self, call: Call, *, renumber: bool = False) -> None:
        """Store all points, or raise and store none. `renumber` avoids episodes that are taken."""
        self._alone(partial(self._add, call, renumber))

    def transact(self, job: Callable[[], T], *, write: bool = False, flush: bool = True) -> T:
        """Run `job` in one transaction, which sees all that was logged if `flush` is set."""

        def run() -> T:
            self._check_open(write=write)
            if flush:
                self._commit()
            return self.database.transact(job, write=write)

        return self._alone(run)

    def flush(self) -> None:
        self._alone(self._flush)

    def close(self) -> None:
        self._alone(self._close)

    def _alone(self, job: Callable[[], T]) -> T:
        """The lock keeps other threads out, but not a signal handler."""
        with self.lock:
            # An interrupt can leave the flag set, so the stack has the last word.
            if self._may_be_busy and self._calls_on_stack() > 1:
                raise RuntimeError(
                    "Cannot use an RLRun in the middle of one of its own calls. In a signal "
                    "handler, set a flag or call `sys.exit()` instead."
                )
            try:
                self._may_be_busy = True
                return job()
            finally:
                self._may_be_busy = False

    def _calls_on_stack(self) -> int:
        frames = traceback.walk_stack(inspect.currentframe())
        return sum(f.f_code.co_name == "_alone" and f.f_locals["self"] is self for f, _ in frames)

    def _add(self, call: Call, renumber: bool) -> None:
        self._check_open(write=True)
        points, updates = self._queues
        if not len(call.values):
            if points.held and points.is_due:
                self._commit()
            return
        is_update = call.scale == ML_STEP
        queue = updates if is_update else points
        if renumber:
            call = queue.with_new_episodes(call, self._load)
        staged = queue.stage(call, self._load)
        # Series are listed in the order of their first calls, so a new name must not overtake.
        is_new_name = is_update and queue.has_new_series
        # A forked worker ends without closing what it inherited, and a pool even kills it.
        may_wait = queue.can_hold(staged) and not is_new_name and not self._is_inherited
        if may_wait and (not is_update or self._set_timer()):
            queue.held.append(staged)
        else:
            only_updates = is_update and not is_new_name and not points.is_due
            self._commit(staged, only_updates=only_updates)

    def _set_timer(self) -> bool:
        """Whether per-update metrics will be committed in time, even if no call follows."""
        if self._timer is None and self.database.path is not None:
            timer = Timer(_UPDATE_SECONDS, self._alone, [self._commit_on_timer])
            timer.daemon = True
            try:
                timer.start()
            except RuntimeError:  # no new threads, as while the interpreter exits
                return False
            self._timer = timer
        return True

    def _commit_on_timer(self) -> None:
        self._timer = None
        # The queue stays and is overdue, so the next `write` or `flush` raises the same error.
        with suppress(OSError, ValueError):
            self._commit(only_updates=not self._queues.points.is_due, all_or_none=True)

    def _commit(
        self, staged: Staged | None = None, *, only_updates: bool = False, all_or_none: bool = False
    ) -> None:
        """Store the queues, and then a call that they did not hold. After a failure, they stay."""
        old = self._queues
        new = Queues(
            old.points if only_updates else PointQueue(_POINT_SECONDS), PointQueue(_UPDATE_SECONDS)
        )
        queues = [old.updates] if only_updates else list(old)

        def store() -> list[Refused]:
            conflicts = []
            own = old.updates if staged and staged.call.scale == ML_STEP else old.points
            for queue in queues:
                last = [staged] if staged and staged.is_beyond and queue is own else []
                conflicts += self.writer.extend(queue.by_series(queue.held + last))
            if conflicts and all_or_none:
                raise conflicts[0]
            if staged and not staged.is_beyond and not conflicts:
                self.writer.admit(own.by_series([staged]))
            self._queues = new  # before COMMIT, since Ctrl-C during it is raised after it
            return conflicts

        def undo() -> None:
            self._queues = old

        if not staged and not any(queue.held for queue in queues):
            self._queues = new
        elif conflicts := self.database.transact(store, write=True, undo=undo):
            raise ValueError(
                "Another writer got to a series first, so some points logged since the last "
                f"flush were not stored. {conflicts[0]}"
            )

    def _load(self, keys: list[SeriesKey]) -> list[StoredSeries]:
        return self.database.transact(
            lambda: [StoredSeries.load(self.database, key) for key in keys]
        )

    def _flush(self) -> None:
        self._commit()
        if not self._closed:
            self.database.check_is_there()

    def _close(self) -> None:
        self._commit()
        self._closed = True
        self.database.close()
        if self._timer is not None:
            self._timer.cancel()

    def _check_open(self, *, write: bool) -> None:
        if self._closed:
            raise ValueError("Cannot use a closed RLRun.")
        if write and self.database.read_only:
            raise ValueError("Cannot write to an RLRun that was opened with `read_only=True`.")
        if write and self._is_inherited and self.database.path is None:
            raise ValueError(
                "Cannot write to an RLRun in memory from a forked process, where its owner would "
                "never see the points. Give the run a path."
            )


# SQLite's locks do not survive a fork, so no connection may be open during one. Both sides
# reconnect when they need to, and the queues stay with the parent.
_stores: weakref.WeakSet[RunStore] = weakref.WeakSet()
_forking: list[RunStore] = []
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
        store.inherit()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
