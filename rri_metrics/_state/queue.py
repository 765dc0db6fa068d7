"""Checked batches that wait to be measured.

A tensor operation costs microseconds however small its input, so many small batches are measured as
one. Nothing here changes once it is made, but for a `Lane` until it is closed.
"""

from typing import TypeAlias

from rri_metrics._state.accumulator import Accumulator, elements
from rri_metrics._state.batches import MAX_ELEMENTS, Batch
from rri_metrics._state.lanes import Lane

MAX_BATCHES = 1024  # over all labels together
# Only rows of one shape are joined. Where the shapes keep changing, as horizons do, the queue takes
# so many times as much, or each batch would be measured alone.
MIXED_FACTOR = 8

# An accumulator is that of a batch which is measured already.
QueueEntry: TypeAlias = Batch | Lane | Accumulator


class BatchQueue:
    """A linked list, so that a longer queue shares all of the shorter one."""

    __slots__ = ("earlier", "length", "load", "newest")

    def __init__(
        self,
        newest: QueueEntry | None = None,
        earlier: "BatchQueue | None" = None,
        length: int = 0,
        load: float = 0.0,  # 1 is full
    ) -> None:
        self.newest, self.earlier, self.length, self.load = newest, earlier, length, load

    def plus(self, entry: QueueEntry) -> "BatchQueue":
        if isinstance(entry, (Batch, Lane)):
            load, last = entry.layout.load, self.newest
            if isinstance(last, Batch) and last.layout.row_shapes != entry.layout.row_shapes:
                load /= MIXED_FACTOR
        else:
            load = elements(entry) / MAX_ELEMENTS
        return BatchQueue(entry, self, self.length + 1, self.load + load)

    def is_full(self, held: Accumulator) -> bool:
        """A merge takes time for every key, so a state with many waits for as many batches."""
        return self.load >= 1 or (self.length >= MAX_BATCHES and self.length >= 2 * held.width)

    def closed(self) -> list[Batch | Accumulator]:
        """The entries in order. From now on, its lanes take no more numbers."""
        entries: list[Batch | Accumulator] = []
        link: BatchQueue | None = self
        while link is not None and (entry := link.newest) is not None:
            entries.append(entry.closed() if isinstance(entry, Lane) else entry)
            link = link.earlier
        return entries[::-1]
