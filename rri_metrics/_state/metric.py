"""The base of every metric: what a subclass provides, and how its state is read and saved."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor

from rri_metrics._inputs import Array, float64_device
from rri_metrics._plotting import figure_and_axes, plain_text
from rri_metrics._state import checkpoint, sync
from rri_metrics._state.accumulator import Accumulator
from rri_metrics._state.adapter import Adapter
from rri_metrics._state.config import check_config
from rri_metrics._state.packing import VERSION, Content, as_tuples, pack
from rri_metrics._state.queue import BatchQueue
from rri_metrics._state.store import MetricStore, Snapshot, at, refuse_if_synced
from rri_metrics._typing import Axes, Figure, PlotValue

_A = TypeVar("_A", bound=Accumulator)
_CPU = torch.device("cpu")


class MergeableMetric(Adapter, Generic[_A]):
    """A Metric whose state is one accumulator.

    A subclass names its `_kind`, checks its input in `update` and passes it to `_stage`, turns
    batches into accumulators in `_measure`, and reads `_state` in `compute`.

    Args:
        empty: The accumulator of no data.
        options: The arguments that change what the state means. They become read-only attributes.
        local: For a `CarryingMetric`, what it starts with.
    """

    _kind: str  # stored in checkpoints, so it outlives the name of the class

    def __init__(
        self,
        empty: _A,
        options: Mapping[str, object] | None = None,
        local: object = None,
        /,
        **metric_kwargs: Any,
    ) -> None:
        own = set(vars(self))
        config: Content = {"kind": self._kind, "options": dict(options or {})}
        super().__init__(pack({**config, "state": checkpoint.stored(empty)}, _CPU), **metric_kwargs)
        settings = vars(self).keys() - own
        for name, value in config["options"].items():
            if hasattr(Adapter, name) or name in settings:
                raise ValueError(f"Expected options not named like a part of Metric, got {name!r}.")
            if not isinstance(getattr(type(self), name, None), property):
                setattr(self, name, value)
        self._config = config
        self._initial = at(_CPU, (empty, local))
        self._open(self._fresh(self._home_for(self.device)))

    # What a subclass provides or may change

    @abstractmethod
    def _measure(self, label: Any, /, *batch: Any, **_: Any) -> _A:
        """The accumulator of a batch: the staged arrays of one label, joined, as tensors."""

    def _merged(self, *parts: _A) -> _A:
        return parts[0].merge(*parts[1:])

    def _absorbed(self, own: _A, other: _A) -> _A:
        """`_merged`, for the state of another metric in `merge_state`."""
        return self._merged(own, other)

    def _reported(self, samples: bool = True) -> _A:
        """What this rank adds to a result."""
        return cast(_A, self._held(self._store.read()).reported(samples))

    def _upgraded(self, content: Content) -> Content:
        """The content of a checkpoint of version 1, as version 2 has it."""
        return content

    def _home_for(self, device: torch.device) -> torch.device:
        return float64_device(device)

    # What a subclass uses

    def _stage(self, *batch: Array | None, label: Hashable = None, single: bool = False) -> None:
        """After all checks, queue arrays that share their first axis, or a `single` row."""
        store = self._store
        store.add(store.entry(label, batch, single))

    def _stage_checked(
        self, check: Callable[..., Sequence[Array | None]], *given: object, axes: int
    ) -> None:
        """`_stage(*check(*given))`, for a check of types and shapes alone, which may be skipped.

        The first array has `axes` axes, or one less for a single row. A metric has one such check.
        """
        store = self._store
        store.add(store.checked_entry(check, given, axes))

    def _stage_all(self, batches: Iterable[tuple[Hashable, Sequence[Array | None]]]) -> None:
        """Queue the labelled batches of one call, which then counts wholly or not at all."""
        store = self._store
        store.add(*[store.entry(label, arrays) for label, arrays in batches])

    def _condensed(self, condense: Callable[[_A], _A]) -> _A:
        """Replace this rank's state by a smaller form of the same data, and return that."""
        self._store.rewrite(lambda now: now._replace(held=condense(cast(_A, now.held))))
        return condense(cast(_A, self._store.read().held))  # another thread may have added more

    def _admit(self, *devices: torch.device) -> None:
        """Call this before a formula reads inputs on these devices within `update`."""
        self._store.admit(devices)

    @property
    def _keeps_gradients(self) -> bool:
        """Whether this `update` is part of `forward`."""
        return self._store.gradients

    @property
    def _state(self) -> _A:
        """In `compute` and `synced` methods, the state of all ranks; otherwise this rank's."""
        return cast(_A, self._shown_by(self._store.read()) if self._shown is None else self._shown)

    @property
    def _empty(self) -> _A:
        return cast(_A, self._store.now.empty)

    @property
    def _home(self) -> torch.device:
        return self._store.now.home

    # What a `CarryingMetric` changes

    def _held(self, now: Snapshot) -> Accumulator:
        return now.held

    def _cleared(self, now: Snapshot) -> tuple[Accumulator, object]:
        return now.empty, now.local

    def _saved_local(self, now: Snapshot) -> Sequence[object]:
        return ()

    def _loaded_local(self, saved: Sequence[Any], state: _A, source: str) -> object:
        return None

    def _local_after_merge(self, now: Snapshot, state: _A) -> object:
        return now.local

    # What the adapter asks for

    def _open(self, now: Snapshot) -> None:
        self._store = MetricStore(now, self._measure, self._merged)

    def _fresh(self, home: torch.device) -> Snapshot:
        empty, local = at(home, self._initial)
        return Snapshot(empty, local, BatchQueue(), None, empty, home)

    def _move(self, device: torch.device) -> None:
        home = self._home_for(device)

        def moved(now: Snapshot) -> Snapshot:
            fresh = self._fresh(home)
            if now.home.type == "meta":  # it has no values to move
                return fresh
            held, local, synced = at(home, (now.held, now.local, now.synced))
            return fresh._replace(held=held, local=local, synced=synced)

        self._store.rewrite(moved)

    def _shown_by(self, now: Snapshot) -> Accumulator:
        return self._held(now) if now.synced is None else now.synced

    def _of_all_ranks(
        self,
        method: str,
        own: Callable[[], Accumulator],
        gather: sync.Gather | None = None,
        group: sync.Group = None,
    ) -> _A:
        group = self.process_group if group is None else group
        if not sync.is_member(group):
            return cast(_A, own())
        if group is None and self._lost_group:
            warnings.warn(
                "This metric had a `process_group` when it was pickled, and now syncs over all "
                "ranks. Set `process_group` again.",
                stacklevel=2,
            )

        def message() -> Content:
            return {**self._config, "state": checkpoint.stored(at(_CPU, own()))}

        messages = sync.exchange(method, message, group, gather or self.dist_sync_fn, self.device)
        parts = [self._state_in(x, f"rank {rank}") for rank, x in enumerate(messages)]
        # On the CPU and in rank order, so that all ranks get the same bits.
        return at(self._home, self._merged(*parts))

    def _pack(self, *, signed: bool = False) -> Tensor:
        now = self._store.read()
        content: Content = {"state": checkpoint.stored(self._shown_by(now))}
        content["local"] = self._saved_local(now)
        if signed:
            own = now.synced is None
            content["rank"] = sync.global_rank() if own else sync.first_rank(self.process_group)
        return pack(self._config | content, now.home)

    def _current(self, content: Content, source: str) -> Content:
        """`content` in the present format, if it has this metric's configuration."""
        check_config(type(self), self._config, content, source)
        return self._upgraded(content) if content.get("version") == 1 else content

    def _state_in(self, content: Content, source: str) -> _A:
        return checkpoint.restored(self._empty, self._current(content, source)["state"])

    def _absorb(self, content: Content, source: str) -> None:
        state = self._state_in(content, source)

        def merged(now: Snapshot) -> Snapshot:
            refuse_if_synced(now)
            held = self._absorbed(cast(_A, now.held), at(now.home, state)).trimmed()
            return now._replace(held=held, local=self._local_after_merge(now, held))

        self._store.rewrite(merged)

    def _load(self, content: Content, source: str) -> None:
        content = self._current(content, source) | {"version": VERSION}
        state = self._state_in(content, source)
        local = self._loaded_local(as_tuples(content["local"]), state, source)
        if self.sync_on_compute and "rank" in content:
            checkpoint.warn_if_copied(content, self._initial[0])

        def loaded(now: Snapshot) -> tuple[_A, object]:
            refuse_if_synced(now)
            return at(now.home, state), local

        self._store.restart(loaded)

    # As a module

    def __setattr__(self, name: str, value: object) -> None:
        if "_config" in vars(self) and name in self._config["options"]:
            raise AttributeError(f"`{name}` is read-only, because the state depends on it.")
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._config["options"].items())

    def plot(self, val: PlotValue | None = None, ax: Axes | None = None) -> tuple[Figure, Axes]:
        """Draw one result, or several in order, as TorchMetrics does; by default `compute()`.

        Returns:
            The figure and the axes.
        """
        val = _labelled(self.compute() if val is None else val)
        figure, ax = figure_and_axes(ax)
        self._plot(val, ax)  # type: ignore[arg-type]
        return figure, ax


def _labelled(result: PlotValue) -> PlotValue:
    """Keys as matplotlib needs them. In a list of results, one that lacks a key leaves a gap."""
    if isinstance(result, Mapping):
        return _labelled_keys(result)
    if isinstance(result, Tensor) or not all(isinstance(x, Mapping) for x in result):
        return result
    steps = cast("Sequence[Mapping[str, Tensor]]", result)
    gaps = {key: torch.tensor(torch.nan) for step in steps for key in step}
    return [_labelled_keys(gaps | dict(step)) for step in steps]


def _labelled_keys(result: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {plain_text(key): x.detach().cpu().double() for key, x in result.items()}
