"""All that a metric has accumulated, safe from interrupts, signal handlers and threads.

The contents are one immutable `Snapshot`. A change computes the next one aside and commits it by
one assignment, so wherever a call is stopped, the store holds all of it or none. A lock orders
threads. A signal handler runs inside the thread that holds the lock, so the commit also checks that
nothing came in between; if something did, the change is computed again.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from rri_metrics._inputs import move
from rri_metrics._state import queue
from rri_metrics._state.accumulator import Accumulator, elements, map_tensors
from rri_metrics._state.devices import Streams, refuse_graph_capture
from rri_metrics._state.queue import (
    Batch,
    BatchLayout,
    BatchQueue,
    Lane,
    forms_of,
    layout_of,
    tensor_form,
)
from rri_metrics._state.tracing import eager, is_exporting
from rri_metrics._typing import Self

_ATTEMPTS = range(100)
_FAMILIAR_FORMS = 4096
_new = tuple.__new__  # makes a named tuple in half the time of its own constructor


class Snapshot(NamedTuple):
    held: Any  # the accumulator of all that has left the queue
    local: Any  # what carries over between batches; it is never merged or synced
    queue: BatchQueue
    synced: Any  # the accumulator of all ranks, between `sync` and `unsync`
    empty: Any  # the accumulator of no data
    home: torch.device  # where the accumulators are

    @property
    def shown(self) -> Any:
        return self.held if self.synced is None else self.synced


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
        measure: Callable[..., Any],
        merge: Callable[..., Any],
        gradients: bool = False,
    ) -> None:
        self.now, self.gradients = now, gradients
        self.lanes: dict[Hashable, Lane] = {}  # the newest under each key, which may be closed
        self._measure, self._merge = measure, merge
        self._familiar: dict[Any, BatchLayout] = {}
        self._lock, self._streams = threading.RLock(), Streams()

    # Adding data

    def batch(self, label: Hashable, arrays: Sequence[Any], single: bool = False) -> Batch:
        """A copy of arrays that share their first axis, or of a `single` row, for `add`."""
        forms = forms_of(arrays)
        if self.gradients and is_exporting():  # which traces `forward` on stand-ins for tensors
            forms = tuple(
                tensor_form(x) if torch.is_tensor(x) else y
                for x, y in zip(arrays, forms, strict=True)
            )
        layout = layout_of(forms, single, self.gradients)
        if label is None and len(self._familiar) < _FAMILIAR_FORMS:
            self._familiar[forms] = layout
        return self._copied(label, layout, arrays)

    def owned(self, key: Hashable, arrays: Sequence[Any]) -> Batch:
        """`batch` without the copy, for contiguous NumPy arrays of at least one row that nobody
        else holds. Arrays with the same `key` must have the same form."""
        layout = self._familiar.get(key)
        if layout is None:
            layout = layout_of(forms_of(arrays), False, self.gradients)
            if len(self._familiar) < _FAMILIAR_FORMS:
                self._familiar[key] = layout
        return _new(Batch, (None, layout, arrays))

    def add_if_familiar(self, *arrays: Any) -> bool:
        """Add unchecked arrays, if a batch without a label had their form and so they would pass
        the same checks. Returns whether it did."""
        layout = self._familiar.get(forms_of(arrays))
        if layout is not None:
            self.add(self._copied(None, layout, arrays))
        return layout is not None

    def _copied(self, label: Hashable, layout: BatchLayout, arrays: Sequence[Any]) -> Batch:
        if layout.devices:
            self.admit(layout.devices)
        return _new(Batch, (label, layout, [f(x) for f, x in zip(layout.copiers, arrays)]))  # noqa: B905

    def admit(self, devices: Iterable[torch.device]) -> None:
        """Call this before reading a batch on these accelerators."""
        refuse_graph_capture()
        self._streams.admit(devices, self.now.home)

    def add(self, *entries: Any) -> None:
        """Queue batches, all or none."""
        self._change(lambda now: self._extended(now, now.local, entries))

    def advance(
        self,
        step: Callable[[Any, Any], tuple[Any, Sequence[Any]]],
        given: Any,
        reads_tensors: bool = True,
    ) -> None:
        """Commit `step(local, given)`: the next `local`, and entries. It may run twice."""
        change = self._change_in_order if self._streams.seen and reads_tensors else self._change
        change(lambda now: self._extended(now, *step(now.local, given)))

    def _extended(self, now: Snapshot, local: Any, entries: Sequence[Any]) -> Snapshot:
        held, _, waiting, synced, empty, home = now
        if synced is not None:
            refuse_if_synced(now)
        for entry in entries:
            waiting = waiting.plus(entry)
        now = _new(Snapshot, (held, local, waiting, None, empty, home))
        return self._folded(now) if entries and waiting.is_full(held) else now

    # Trying a batch aside, as `forward` does

    def trial(self) -> Self:
        """An empty store that goes on from this one's `local`, and keeps gradients."""
        _, local, _, synced, empty, home = self.now
        now = Snapshot(empty, local, BatchQueue(), synced, empty, home)
        trial = type(self)(now, self._measure, self._merge, gradients=True)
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
            return self._commit(now, self._extended(now, local, [held]))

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
        held = self._total(self._parts(now)).trimmed()
        self._streams.meet(now.home)
        return Snapshot(held, now.local, BatchQueue(), now.synced, now.empty, now.home)

    def _parts(self, now: Snapshot) -> Iterator[Accumulator]:
        if now.held is not now.empty:
            yield now.held
        entries: list[Any] = now.queue.closed()
        for kind, run in groupby(entries, type):
            if kind is not Batch:
                yield from run
                continue
            for label, pieces in queue.joined(run, now.home):
                measured = (self._measure(label, *piece) for piece in pieces)
                yield next(measured) if len(pieces) == 1 else self._total(measured)

    def _total(self, parts: Iterator[Accumulator]) -> Any:
        """Many parts at a time, as a merge has a fixed cost; not all, as they may be large."""
        some, size, room = [next(parts)], 0, queue.MAX_ELEMENTS
        for part in parts:
            some.append(part)
            size += elements(part)
            if size >= room:
                some, size = [self._merge(*some).trimmed()], 0
                room = max(room, elements(some[0]))
        return self._merge(*some)

    # Changing all contents

    def restart(self, step: Callable[[Snapshot], tuple[Any, Any]]) -> None:
        """Drop all data and any sync, and go on from the `held` and `local` that `step` gives."""

        def restarted(now: Snapshot) -> Snapshot:
            held, local = step(now)
            now.queue.closed()
            return Snapshot(held, local, BatchQueue(), None, now.empty, now.home)

        self._change_in_order(restarted)

    def replace_local(self, step: Callable[[Any], Any]) -> None:
        """Commit `step(local)`, also while synced. It may run twice."""
        self._change_in_order(lambda now: now._replace(local=step(now.local)))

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

    def _change(self, step: Callable[[Snapshot], Snapshot]) -> None:
        with self._lock:
            for _ in _ATTEMPTS:
                old = self.now
                if self._commit(old, step(old)):
                    return
        raise RuntimeError("A signal handler keeps changing this metric while it is being changed.")

    def _commit(self, old: Snapshot, new: Snapshot) -> bool:
        # One line without a call or a loop: Python runs no signal handler within it.
        done, self.now = (True, new) if self.now is old else (False, self.now)
        return done


def at(device: torch.device, value: Any) -> Any:
    """`value` with all its tensors on `device`."""
    return map_tensors(partial(move, device=device), value)


def refuse_if_synced(now: Snapshot) -> None:
    if now.synced is not None:
        raise TorchMetricsUserError("A synced Metric cannot change; call `unsync` first.")


def _detached(value: Any) -> Any:
    return map_tensors(lambda x: (x.detach() if x.requires_grad else x).clone(), value)
