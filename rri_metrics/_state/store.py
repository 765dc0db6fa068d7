"""All that a metric has accumulated, safe from interrupts, signal handlers, threads and forks.

The contents are one immutable `Snapshot`. A change computes the next one aside and commits it by
one assignment, so wherever a call is stopped, the store holds all of it or none. A lock orders
threads. A signal handler runs inside the thread that holds the lock, so the commit also checks that
nothing came in between; if something did, the change is computed again.
"""

import operator
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias, TypeVar, cast
from weakref import WeakSet

import torch
from torch import Tensor
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from rri_metrics._host import refuse_vmap
from rri_metrics._inputs import Array, move
from rri_metrics._state import batches
from rri_metrics._state.accumulator import Accumulator, elements, map_tensors
from rri_metrics._state.batches import (
    Batch,
    BatchLayout,
    forms_of,
    in_pieces,
    joined,
    layout_of,
    look_of,
)
from rri_metrics._state.devices import Streams, refuse_graph_capture
from rri_metrics._state.forks import serial_after_fork
from rri_metrics._state.lanes import Lane
from rri_metrics._state.queue import BatchQueue, QueueEntry
from rri_metrics._state.tracing import eager

# From the local value and something given, the next local value and entries to queue.
Step: TypeAlias = Callable[..., tuple[object, Sequence[QueueEntry]]]
_T = TypeVar("_T")
_ATTEMPTS = range(100)
_KNOWN_LAYOUTS = 4096
_LARGE = 0.25  # the load from which measuring a batch at once beats copying it


class Snapshot(NamedTuple):
    held: Accumulator  # all that has left the queue
    local: object  # what carries over between batches; it is never merged or synced
    queue: BatchQueue
    synced: Accumulator | None  # that of all ranks, between `sync` and `unsync`
    empty: Accumulator  # that of no data
    home: torch.device  # where the accumulators are


class MetricStore:
    """Holds a metric's data.

    Args:
        now: The first contents.
        measure: Turns a label and the joined arrays of its batches into an accumulator. It runs at
            any later time, perhaps twice, so it must neither raise nor have an effect.
        merge: Merges accumulators.
        gradients: Keep tensors themselves, with their graphs, in place of copies.
    """

    def __init__(
        self,
        now: Snapshot,
        measure: Callable[..., Accumulator],
        merge: Callable[..., Accumulator],
        gradients: bool = False,
    ) -> None:
        self.now, self.gradients = now, gradients
        self.lanes: dict[Hashable, Lane] = {}  # the newest under each key, which may be closed
        self._measure, self._merge = measure, merge
        self._layouts: dict[Hashable, BatchLayout] = {}  # by the look of checked arguments
        self._lock, self._streams = threading.RLock(), Streams()
        _STORES.add(self)

    # Adding data

    def batch(self, label: Hashable, arrays: Sequence[Array | None], single: bool = False) -> Batch:
        """A copy of arrays that share their first axis, or of a `single` row, for `add`."""
        return _copied(label, self._admitted(arrays, single), arrays)

    def entry(
        self, label: Hashable, arrays: Sequence[Array | None], single: bool = False
    ) -> Batch | Accumulator:
        """`batch`, or its accumulator if it is large or a trial's, and where the metric is."""
        layout, home = self._admitted(arrays, single), self.now.home
        if single or (layout.load < _LARGE and not self.gradients):
            return _copied(label, layout, arrays)
        if not all(x is None or (isinstance(x, Tensor) and x.device == home) for x in arrays):
            return _copied(label, layout, arrays)
        if self.gradients:
            return self._measured(label, list(arrays), home)
        with torch._C._DisableFuncTorch():
            own = [refuse_vmap(x).detach() if isinstance(x, Tensor) else x for x in arrays]
            measure = partial(self._measured, label, own, home)
            return serial_after_fork(home, lambda: _detached(measure().trimmed()))

    def checked_entry(
        self, check: Callable[..., Sequence[Array | None]], given: Sequence[object], axes: int
    ) -> Batch | Accumulator:
        """The `entry` of `check(*given)`, which is a single row if it has fewer than `axes`.

        The check is skipped for arguments that look like some that it has left as they were.
        """
        look = look_of(given)
        if (layout := self._layouts.get(look)) is not None:
            if layout.devices:
                self.admit(layout.devices)
            return _copied(None, layout, given)
        arrays = check(*given)
        entry = self.entry(None, arrays, single=getattr(arrays[0], "ndim", axes) < axes)
        as_given = all(map(operator.is_, arrays, given))
        if isinstance(entry, Batch) and as_given and len(self._layouts) < _KNOWN_LAYOUTS:
            self._layouts[look] = entry.layout
        return entry

    def _admitted(self, arrays: Sequence[Array | None], single: bool) -> BatchLayout:
        layout = layout_of(forms_of(arrays), single, self.gradients)
        if layout.devices:
            self.admit(layout.devices)
        return layout

    def admit(self, devices: Iterable[torch.device]) -> None:
        """Call this before reading a batch on these accelerators."""
        refuse_graph_capture()
        self._streams.admit(devices, self.now.home)

    def add(self, *entries: QueueEntry) -> None:
        """Queue entries, all or none."""
        self._change(self._extended, _unchanged, entries)

    def advance(self, step: Step, given: object, reads_tensors: bool = True) -> None:
        """Commit `step(local, given)`: the next `local`, and entries. It may run twice."""
        if self._streams.seen and reads_tensors:
            self._change_in_order(lambda now: self._extended(now, step, given))
        else:
            self._change(self._extended, step, given)

    def _extended(self, now: Snapshot, step: Step, given: object) -> Snapshot:
        held, local, waiting, synced, empty, home = now
        if synced is not None:
            refuse_if_synced(now)
        local, entries = step(local, given)
        for entry in entries:
            waiting = waiting.plus(entry)
        now = Snapshot(held, local, waiting, None, empty, home)
        return self._folded(now) if entries and waiting.is_full(held) else now

    # Trying a batch aside, as `forward` does

    def trial(self) -> "MetricStore":
        """An empty store that goes on from this one's `local`, and keeps gradients."""
        _, local, _, synced, empty, home = self.now
        now = Snapshot(empty, local, BatchQueue(), synced, empty, home)
        trial = MetricStore(now, self._measure, self._merge, gradients=True)
        trial._streams = self._streams
        return trial

    def adopt(self, start: Snapshot, end: Snapshot) -> bool:
        """Add what a trial gained, unless it was overtaken. Returns whether it did."""
        held = _detached(end.held)
        local = start.local if end.local is start.local else _detached(end.local)
        with self._lock:
            now = self.now
            if now.local is not start.local:
                return False
            return self._commit(now, self._extended(now, lambda *_: (local, [held]), None))

    # Reading

    @eager
    def read(self) -> Snapshot:
        """The contents with an empty queue."""
        with self._lock:
            now = self.now
            folded = self._folded(now)
            self._commit(now, folded)  # only saves the next read the work, so it may fail
            return folded

    def _folded(self, now: Snapshot) -> Snapshot:
        self._streams.meet(now.home)
        if not now.queue.length:
            return now
        held = serial_after_fork(now.home, lambda: self._total(self._parts(now)).trimmed())
        self._streams.meet(now.home)
        return Snapshot(held, now.local, BatchQueue(), now.synced, now.empty, now.home)

    def _parts(self, now: Snapshot) -> Iterator[Accumulator]:
        if now.held is not now.empty:
            yield now.held
        for kind, run in groupby(now.queue.closed(), type):
            if kind is Batch:
                for label, columns in joined(cast("Iterator[Batch]", run), now.home):
                    yield self._measured(label, columns, now.home)
            else:
                yield from cast("Iterator[Accumulator]", run)

    def _measured(
        self, label: Hashable, columns: list[Array | None], home: torch.device
    ) -> Accumulator:
        pieces = in_pieces(columns, home)
        measured = (self._measure(label, *piece) for piece in pieces)
        return next(measured) if len(pieces) == 1 else self._total(measured)

    def _total(self, parts: Iterator[Accumulator]) -> Accumulator:
        """Many parts at a time, as a merge has a fixed cost; not all, as they may be large."""
        some, size, room = [next(parts)], 0, batches.PIECE_ELEMENTS
        for part in parts:
            some.append(part)
            size += elements(part)
            if size >= room:
                some, size = [self._merge(*some).trimmed()], 0
                room = max(room, elements(some[0]))
        return self._merge(*some)

    # Changing all contents

    def restart(self, step: Callable[[Snapshot], tuple[Accumulator, object]]) -> None:
        """Drop all data and any sync, and go on from the `held` and `local` that `step` gives."""

        def restarted(now: Snapshot) -> Snapshot:
            held, local = step(now)
            now.queue.closed()
            return Snapshot(held, local, BatchQueue(), None, now.empty, now.home)

        self._change_in_order(restarted)

    def replace_local(self, step: Callable[[_T], _T]) -> None:
        """Commit `step(local)`, also while synced. It may run twice."""
        self._change_in_order(lambda now: now._replace(local=step(cast(_T, now.local))))

    @eager
    def rewrite(self, step: Callable[[Snapshot], Snapshot]) -> None:
        """Commit what `step` makes of the contents with an empty queue. It may run twice."""
        self._change_in_order(lambda now: step(self._folded(now)))

    def _change_in_order(self, step: Callable[[Snapshot], Snapshot]) -> None:
        """For a step that reads, and then drops, tensors that another CUDA stream may have made."""

        def ordered(now: Snapshot) -> Snapshot:
            self._streams.meet(now.home)
            new = step(now)
            if len(self._streams.seen) > 1:
                self._streams.meet(now.home)
            return new

        self._change(ordered)

    def _change(self, change: Callable[..., Snapshot], *given: object) -> None:
        with self._lock:
            for _ in _ATTEMPTS:
                old = self.now
                if self._commit(old, change(old, *given)):
                    return
        raise RuntimeError("A signal handler keeps changing this metric while it is being changed.")

    def _commit(self, old: Snapshot, new: Snapshot) -> bool:
        # One line without a call or a loop: Python runs no signal handler within it.
        done, self.now = (True, new) if self.now is old else (False, self.now)
        return done


_STORES: WeakSet[MetricStore] = WeakSet()


def _renew_locks() -> None:
    """A forked child lacks the threads that held them. Their unfinished changes never count."""
    for store in _STORES:
        store._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def at(device: torch.device, value: _T) -> _T:
    """`value` with all its tensors on `device`."""
    return map_tensors(partial(move, device=device), value)


def refuse_if_synced(now: Snapshot) -> None:
    if now.synced is not None:
        raise TorchMetricsUserError("A synced Metric cannot change; call `unsync` first.")


def _unchanged(local: object, entries: Sequence[QueueEntry]) -> tuple[object, Sequence[QueueEntry]]:
    return local, entries


def _copied(label: Hashable, layout: BatchLayout, arrays: Sequence[object]) -> Batch:
    return Batch(label, layout, [copy(x) for copy, x in zip(layout.copiers, arrays)])  # noqa: B905


def _detached(value: _T) -> _T:
    return map_tensors(lambda x: (x.detach() if x.requires_grad else x).clone(), value)
