"""The base of the metrics that carry something over from one batch to the next."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar, cast

from rri_metrics._inputs import Array
from rri_metrics._state.accumulator import Accumulator
from rri_metrics._state.batches import Batch
from rri_metrics._state.lanes import Lane
from rri_metrics._state.metric import MergeableMetric
from rri_metrics._state.queue import QueueEntry
from rri_metrics._state.store import Snapshot

_A = TypeVar("_A", bound=Accumulator)
_L = TypeVar("_L")  # the local value
_G = TypeVar("_G")  # what a step is given


class CarryingMetric(MergeableMetric[_A], Generic[_A, _L]):
    """A metric with a `local` value beside its accumulator, such as the running episodes.

    That value is immutable. It is saved with its rank, and never merged or synced.
    """

    # What a subclass provides or may change

    @abstractmethod
    def _after_reset(self, local: _L) -> tuple[_A, _L]:
        """The accumulator and the local value that `reset` leaves."""

    @abstractmethod
    def _to_save(self, local: _L) -> Sequence[object]:
        """The local value as JSON data and tensors."""

    @abstractmethod
    def _loaded_local(self, saved: Sequence[Any], state: _A, source: str) -> _L:
        """The local value from what `_to_save` gave. This may raise."""

    def _after_merge(self, local: _L, state: _A) -> _L:
        return local

    def _with_local(self, state: _A, local: _L) -> _A:
        """The accumulator with whatever the local value adds to results."""
        return state

    # What a subclass uses

    @property
    def _local(self) -> _L:
        """The local value. Its tensors may belong to another CUDA stream."""
        return cast(_L, self._store.now.local)

    def _readable_local(self) -> _L:
        """The local value, with tensors that the current CUDA stream can read."""
        return cast(_L, self._store.read().local)

    def _own_state(self) -> _A:
        """This rank's state also inside `sync_context`; within `compute`, what that sees."""
        return self._held(self._store.read()) if self._is_synced else self._state

    def _batch(self, label: Hashable, arrays: Sequence[Array | None]) -> Batch:
        """A copy of arrays that share their first axis, as an entry for `_advance`."""
        return self._store.batch(label, arrays)

    @property
    def _lanes(self) -> dict[Hashable, Lane]:
        return self._store.lanes

    def _advance(
        self,
        step: Callable[[_L, _G], tuple[_L, Sequence[QueueEntry]]],
        given: _G,
        reads_tensors: bool = True,
    ) -> None:
        """Commit `step(local, given)`: the next local value, and entries. It may run twice."""
        self._store.advance(step, given, reads_tensors)

    def _change_local(self, step: Callable[[_L], _L]) -> None:
        """Commit `step(local)`, also while synced. It may run twice."""
        self._store.replace_local(step)

    # What `MergeableMetric` asks for

    def _held(self, now: Snapshot) -> _A:
        return self._with_local(cast(_A, now.held), cast(_L, now.local))

    def _cleared(self, now: Snapshot) -> tuple[_A, _L]:
        return self._after_reset(cast(_L, now.local))

    def _saved_local(self, now: Snapshot) -> Sequence[object]:
        return self._to_save(cast(_L, now.local))

    def _local_after_merge(self, now: Snapshot, state: _A) -> _L:
        return self._after_merge(cast(_L, now.local), state)
