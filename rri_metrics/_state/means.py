"""The base of the metrics that average over the rows of their batches."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from jaxtyping import Bool, Shaped
from torch import Tensor

from rri_metrics._inputs import Array
from rri_metrics._state.batches import Batch, joined
from rri_metrics._state.forks import serial_after_fork
from rri_metrics._state.metric import MergeableMetric
from rri_metrics._state.moments import Moments
from rri_metrics._state.queue import QueueEntry
from rri_metrics._state.store import MetricStore
from rri_metrics._state.views import synced, view_of


class RowSamples(NamedTuple):
    """The samples of a batch under some keys. Those at `values[:, i]` come from its row i."""

    keys: tuple[str, ...]
    values: Shaped[Tensor, "keys rows *more"]
    mask: Bool[Tensor, "..."] | None = None  # like `values`, or one for all keys; true is present

    def moments(self) -> Moments:
        values, mask = self.values, self.mask
        if values.ndim > 2:
            mask = mask if mask is None else mask.expand_as(values).flatten(1)
            values = values.flatten(1)
        return Moments.of(self.keys, values, mask)


class MomentsMetric(MergeableMetric[Moments]):
    """A Metric that reports the mean of the samples under each key.

    A subclass checks its input in `update` and passes it to `_stage`, and has its formula in
    `_samples`. One that has the samples already passes them to `_stage_samples`.
    """

    _finite_only = False  # whether the means leave out the samples that are not finite

    def _samples(self, label: Any, /, *batch: Any, **_: Any) -> Sequence[RowSamples]:
        """The samples of a batch: the staged arrays of one label, joined, as tensors.

        It runs at any later time, perhaps twice, so it must neither raise nor have an effect.
        """
        values, mask = batch
        return [RowSamples((label,), values[None], mask)]

    def _in_results(self, state: Moments) -> Moments:
        """The keys that `compute` and `describe` report."""
        return state

    def compute(self) -> dict[str, Tensor]:
        """The means, over all ranks."""
        return self._in_results(self._state).means(finite_only=self._finite_only)

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """For each mean, over all ranks: `count`, `mean`, `std`, `sem`, `min` and `max` of its
        finite values, and `nonfinite`, the number of the others."""
        return self._in_results(self._state).describe()

    def _stage_samples(self, named: Iterable[tuple[str, Tensor, Tensor | None]]) -> None:
        """Queue each key's samples and their mask, of any one shape."""
        keep_rows = isinstance(self._store, _Recorder)

        def shaped(x: Tensor) -> Tensor:
            return x if keep_rows and x.ndim else x.flatten()  # flat ones of any length are joined

        self._stage_all(
            [(key, (shaped(x), mask if mask is None else shaped(mask))) for key, x, mask in named]
        )

    def _measure(self, label: Hashable, /, *batch: Tensor | None) -> Moments:
        return self._merged(*(samples.moments() for samples in self._samples(label, *batch)))

    def _samples_of(
        self, args: Sequence[object], kwargs: Mapping[str, object], *, gradients: bool
    ) -> list[RowSamples]:
        """For a wrapper: what `update(*args, **kwargs)` would add. This metric gets nothing."""
        recorder = _Recorder(self._store, gradients)
        view_of(self, _store=recorder).update(*args, **kwargs)
        batches = joined(recorder.batches, self._home)
        samples = (own for label, batch in batches for own in self._samples(label, *batch))
        return serial_after_fork(self._home, lambda: list(samples))

    def _computed_from(self, state: Moments) -> object:
        """For a wrapper: what `compute`, also a subclass's, gives for `state`."""
        return view_of(self, _shown=state).compute()


class _Recorder(MetricStore):
    """Stands in for a metric's store during one `update`, and only notes the batches."""

    def __init__(self, store: MetricStore, gradients: bool) -> None:
        super().__init__(store.now, store._measure, store._merge, gradients)
        self._streams = store._streams
        self.batches: list[Batch] = []

    def entry(self, label: Hashable, arrays: Sequence[Array | None], single: bool = False) -> Batch:
        return self.batch(label, arrays, single)

    def add(self, *entries: QueueEntry) -> None:
        self.batches += cast("tuple[Batch, ...]", entries)
