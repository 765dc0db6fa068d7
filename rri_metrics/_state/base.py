"""The base of every Metric. All overrides of TorchMetrics' hooks are in this file."""

import copy
import functools
import itertools
import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar, cast

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from rri_metrics._inputs import Array, move
from rri_metrics._plotting import figure_and_axes, plain_text
from rri_metrics._state import checkpoint
from rri_metrics._state.accumulator import Accumulator, map_tensors
from rri_metrics._state.config import check_config
from rri_metrics._state.moments import Moments
from rri_metrics._state.packing import as_tuples, pack, rebuild, unpack
from rri_metrics._state.staging import Queue
from rri_metrics._state.sync import first_rank, gather_bytes, global_rank, is_member
from rri_metrics._typing import Self

_A = TypeVar("_A", bound=Accumulator)
_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])
_CPU = torch.device("cpu")
_PARTS_PER_MERGE = 64  # many, as a merge has a fixed cost; not all, as a part may be large


def eager(method: _F) -> _F:
    """Keep `torch.compile` out: it would specialise on the queue, to no gain."""
    return cast(_F, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


def synced(method: _F) -> _F:
    """Make a method read the state of all ranks, as `compute` does."""

    @functools.wraps(method)
    def on_all_ranks(self: "MergeableMetric[Any]", *args: Any, **kwargs: Any) -> Any:
        with self._reading(method):
            return method(self, *args, **kwargs)

    return eager(cast(_F, on_all_ranks))


def ignores_samples(method: _F) -> _F:
    """Mark `compute` or a synced method, so that no windows are sent for it."""
    vars(method)["ignores_samples"] = True
    return method


class MergeableMetric(Metric, Generic[_A]):
    """A Metric whose state is one accumulator.

    A subclass names its `_kind`, checks its input in `update` and passes it to `_stage`, turns
    batches into accumulators in `_measure`, and reads `_state` in `compute`.

    Args:
        empty: The accumulator of no data.
        options: The arguments that change what the state means. They become read-only attributes.
        local: Tensors that carry over between batches. They are saved, but never merged or synced.
    """

    full_state_update = False
    is_differentiable: bool | None = True
    _kind: ClassVar[str]  # stored in checkpoints, so it outlives the name of the class
    _empty: _A
    _held: _A  # without what is still queued

    def __init__(
        self,
        empty: _A,
        options: Mapping[str, Any] | None = None,
        local: tuple[Tensor, ...] = (),
        /,
        **metric_kwargs: Any,
    ) -> None:
        super().__init__(**{"compute_with_cache": False, **metric_kwargs})
        self._config: dict[str, Any] = {"kind": self._kind, "options": dict(options or {})}
        vars(self).update(self._config["options"])
        self._initial = map_tensors(Tensor.cpu, (empty, local))
        self._empty, self._local = self._at_home((empty, local))
        self._held = self._empty
        self._unsynced: _A | None = None
        self._queue = Queue()
        self._lost_group = False
        # TorchMetrics sees the state as bytes, which no wrapper's cast can round. NaN equals
        # nothing, so a MetricCollection never lets this metric borrow the state of another.
        self._ungrouped = torch.tensor(math.nan, dtype=torch.float64, device=_CPU)
        packed = pack({**self._config, "state": empty}, _CPU)
        self._defaults = {"_ungrouped": self._ungrouped, "_packed": packed}
        self._reductions = dict.fromkeys(self._defaults)
        self._persistent = {"_packed": False}

    # What a subclass provides or may change

    @abstractmethod
    def _measure(self, label: Any, /, *batch: Any, **_: Any) -> _A:
        """The accumulator of a batch: the staged arrays of one label, joined, as tensors."""

    def _merged(self, *parts: _A) -> _A:
        return parts[0].merge(*parts[1:])

    def _reported(self, samples: bool = True) -> _A:
        """What this rank adds to a result."""
        return self._state.reported(samples)

    def _saved_local(self) -> Any:
        return self._local

    def _load_local(self, saved: Any, source: str) -> None:
        """Take over what `_saved_local` gave, or raise before changing anything."""
        self._local = self._at_home(saved)

    @property
    def _home(self) -> torch.device:
        """Where the state lives. MPS has no float64."""
        return _CPU if self._device.type == "mps" else self._device

    # Accumulating

    def _stage(self, *batch: Array | None, label: Hashable = None, single: bool = False) -> None:
        """After all checks, queue arrays that share their first axis, or a `single` row."""
        queue = self._queue
        queue.add(label, batch, single)
        if queue.load >= 1 and queue.copies:
            self._fold()

    def _stage_if_familiar(self, *batch: Any) -> bool:
        """Stage unchecked arguments, given in `_stage`'s order, if many just like them came before.

        Those passed the checks, so these would too. Returns whether they were staged.
        """
        queue = self._queue
        if not queue.add_to_tray(None, batch):
            return False
        if queue.load >= 1:
            self._fold()
        return True

    @property
    def _in_forward(self) -> bool:
        """Only then are gradients of use."""
        return not self._queue.copies

    def _fold(self) -> None:
        if self._queue.load:
            with self._restoring("_held", "_local", always=False):
                joined = self._queue.joined(self._home)
                parts = (self._measure(label, *batch) for label, batch in joined)
                while some := list(itertools.islice(parts, _PARTS_PER_MERGE)):
                    self._absorb(*some)
            self._queue.drop()

    def _absorb(self, *parts: _A) -> None:
        vars(self)["_held"] = self._extended(self._held, *parts)

    def _extended(self, state: _A, *parts: _A) -> _A:
        return self._merged(*(parts if state is self._empty else (state, *parts))).trimmed()

    @property
    def _state(self) -> _A:
        self._fold()
        return self._held

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        attributes = vars(self)  # `Module.__setattr__` would cost as much as the update

        @functools.wraps(update)
        def counted(*args: Any, **kwargs: Any) -> None:
            if attributes["_is_synced"]:
                self._refuse_if_synced()
            update(*args, **kwargs)
            attributes["_update_count"] += 1

        return eager(counted)

    @eager
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Like `update`, and returns what `compute` would give for this batch alone."""
        before, after = self._state, dict[str, Any]()
        measured = functools.partial(self._measure_alone, args, kwargs, before, after)
        with self._restoring("_held", "_local", "_queue", "_is_synced", "_update_count"):
            # All that can fail is within the exchange, so one rank's bad batch hangs no other.
            batch = self._gathered(measured) if self.dist_sync_on_step else measured()
            vars(self).update(_held=batch, _is_synced=True)
            result = self.compute()
        vars(self).update(after)
        return result

    def _measure_alone(self, args: Any, kwargs: Any, before: _A, after: dict[str, Any]) -> _A:
        """The accumulator of one batch, with gradients. `after` gets the attributes to keep."""
        vars(self).update(_held=self._empty, _queue=Queue(copies=False))
        self.update(*args, **kwargs)
        batch, local = map_tensors(lambda x: x.detach().clone(), (self._state, self._local))
        held = self._extended(before, batch)
        after.update(_held=held, _local=local, _update_count=self._update_count)
        return self._held.reported(samples=True)

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the data of another metric of the same configuration, or of its `metric_state`."""
        state = (
            incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        )
        if not isinstance(state, dict):
            raise ValueError(f"Expected a Metric or a dict to merge, got {type(incoming_state)}.")
        self._reduce_states(state)

    @eager
    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        self._refuse_if_synced()
        source = "the merged metric"
        state = self._state_in(unpack(incoming_state.get("_packed"), source), source)
        self._fold()
        self._absorb(self._at_home(state))

    @eager
    def reset(self) -> None:
        """Forget all data."""
        if self._local:  # which queued batches still advance
            self._fold()
        self._queue.drop()
        self._held, self._unsynced = self._empty, None
        self._update_count, self._is_synced = 0, False

    def add_state(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(
            f"{type(self).__name__} would not sync or reset an added state; keep that state in a "
            "Metric of its own."
        )

    # Syncing

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        # Never cached: a rank with a cached result would skip the collective and hang the others.
        @functools.wraps(compute)
        def on_all_ranks(*args: Any, **kwargs: Any) -> Any:
            with self._reading(compute):
                return _copied(compute(*args, **kwargs))  # the caller may write to it

        return eager(on_all_ranks)

    @eager
    def sync(
        self,
        dist_sync_fn: Callable[..., Any] | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable[..., Any] | None = None,
    ) -> None:
        """Replace the state by that of all ranks, until `unsync`."""
        if should_sync and self._is_synced:
            raise TorchMetricsUserError("The Metric has already been synced.")
        if should_sync and (distributed_available or self.distributed_available_fn)():
            everyone = self._exchanged(self._reported, dist_sync_fn, process_group)
            self._unsynced, self._held, self._is_synced = self._state, everyone, True

    def unsync(self, should_unsync: bool = True) -> None:
        """Return to this rank's own state."""
        if should_unsync:
            if self._unsynced is None:
                raise TorchMetricsUserError("The Metric has already been un-synced.")
            self._held, self._is_synced = self._unsynced, False
            self._unsynced = None

    @contextmanager
    def sync_context(
        self,
        dist_sync_fn: Callable[..., Any] | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        should_unsync: bool = True,
        distributed_available: Callable[..., Any] | None = None,
    ) -> Iterator[None]:
        """`sync` on entry and `unsync` on exit, also after an error."""
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        try:
            yield
        finally:
            self.unsync(should_sync and should_unsync and self._is_synced)

    @contextmanager
    def _reading(self, method: Callable[..., Any]) -> Iterator[None]:
        own = functools.partial(self._reported, not hasattr(method, "ignores_samples"))
        if self._is_synced:
            yield
        else:
            shown = self._gathered(own) if self.sync_on_compute else own()
            with self._restoring("_held", "_is_synced"):
                vars(self).update(_held=shown, _is_synced=True)
                yield

    def _gathered(self, own: Callable[[], _A]) -> _A:
        return self._exchanged(own) if self.distributed_available_fn() else own()

    def _exchanged(self, own: Callable[[], _A], gather: Any = None, group: Any = None) -> _A:
        """The merge of all ranks' `own()`. Whatever goes wrong, it goes wrong on every rank."""
        group = self.process_group if group is None else group
        if not is_member(group):
            return own()
        if group is None and self._lost_group:
            warnings.warn(
                "This metric had a `process_group` when it was pickled, and now syncs over all "
                "ranks. Set `process_group` again.",
                stacklevel=2,
            )
        exchange = functools.partial(
            gather_bytes,
            group=group,
            gather=gather or self.dist_sync_fn,
            metric_device=self._device,
        )
        try:
            state = map_tensors(Tensor.cpu, own())
            sent = pack({**self._config, "state": state}, _CPU)
        except Exception as error:  # the other ranks are already waiting for this one
            exchange(pack({"error": f"{type(error).__name__}: {error}"}, _CPU))
            raise
        received = exchange(sent)
        parts = [
            self._state_in(unpack(packed, f"rank {rank}"), f"rank {rank}")
            for rank, packed in enumerate(received)
        ]
        for rank, packed in enumerate(received):
            if torch.equal(packed, sent):
                parts[rank] = state  # the same values, but with their gradients
                break
        # On the CPU and in rank order, so that all ranks get the same bits.
        return self._at_home(self._merged(*parts))

    def _refuse_if_synced(self) -> None:
        if self._is_synced:
            raise TorchMetricsUserError("A synced Metric cannot change; call `unsync` first.")

    # Saving, copying and moving

    @property
    def _packed(self) -> Tensor:
        return self._pack()

    @_packed.setter
    def _packed(self, packed: Tensor) -> None:
        source = "the other metric of its compute group"
        content = unpack(packed, source)
        self._load(self._state_in(content, source), content["local"], source)

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the state, which `merge_state` accepts."""
        return {"_packed": self._packed}

    @eager
    def _pack(self, **more: Any) -> Tensor:
        content = {**self._config, "state": self._state, "local": self._saved_local(), **more}
        return pack(content, self._home)

    def _state_in(self, content: Mapping[str, Any], source: str) -> _A:
        if "error" in content:
            raise ValueError(f"The call failed on {source}, with {content['error']}")
        check_config(type(self), self._config, content, source)
        return rebuild(self._empty, content["state"])

    def _load(self, state: _A, local: Any, source: str) -> None:
        self._refuse_if_synced()
        state = self._at_home(state)
        self._fold()
        self._load_local(as_tuples(local), source)
        self._held = state

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """After `persistent(True)`, the state of this rank, or of all inside `sync_context`."""
        saved: dict[str, Any] = torch.nn.Module.state_dict(
            self, destination=cast(Any, destination), prefix=prefix, keep_vars=keep_vars
        )
        if self._persistent["_packed"]:
            packed = self._pack(
                rank=first_rank(self.process_group) if self._is_synced else global_rank()
            )
            saved.update({prefix + name: x for name, x in checkpoint.entries(packed).items()})
        return saved

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        _, _, missing, unexpected, _ = args
        known, names = len(unexpected), [x for x in checkpoint.NAMES if prefix + x in state_dict]
        found = {name: state_dict.pop(prefix + name) for name in names}
        torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *args)
        if found:
            content = checkpoint.read(found, unexpected[known:])
            state = self._state_in(content, checkpoint.SOURCE)
            is_copy = self.sync_on_compute and checkpoint.is_of_another_rank(content["rank"])
            if is_copy and (content["local"] or not _same_bytes(state, self._initial[0])):
                checkpoint.warn_of_copies(content["rank"])
            self._load(state, content["local"], checkpoint.SOURCE)
        elif self._persistent["_packed"]:
            missing += [prefix + name for name in checkpoint.NAMES]

    def __getstate__(self) -> dict[str, Any]:
        self._fold()
        lost = self._lost_group or self.process_group is not None
        fresh = {"_queue": Queue(), "process_group": None, "_lost_group": lost}
        return super().__getstate__() | fresh

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        state = copy.deepcopy(self.__getstate__(), memo)
        shared = {"process_group": self.process_group, "_lost_group": self._lost_group}
        twin.__setstate__(state | shared)
        return twin

    def _apply(self, fn: Callable[..., Any], *_: Any, **__: Any) -> Self:
        torch.nn.Module._apply(self, fn)  # type: ignore[no-untyped-call]
        device = fn(torch.zeros(1, device=self._device)).device
        if device != self._device:
            empty, local = self._initial
            # A metric that was built on "meta" has no values to move.
            own = (
                (empty, None, local)
                if self._home.type == "meta"
                else (self._state, self._unsynced, self._local)
            )
            self._device = device
            self._empty, (self._held, self._unsynced, self._local) = self._at_home((empty, own))
        return self

    def _at_home(self, value: _T) -> _T:
        return cast(_T, map_tensors(functools.partial(move, device=self._home), value))

    @contextmanager
    def _restoring(self, *names: str, always: bool = True) -> Iterator[None]:
        """Put these attributes back after the block: always, or only if it raises."""
        before = {name: vars(self)[name] for name in names}
        try:
            yield
        except BaseException:
            always = True
            raise
        finally:
            if always:
                vars(self).update(before)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_config" in vars(self) and name in self._config["options"]:
            raise AttributeError(f"`{name}` is read-only, because the state depends on it.")
        super().__setattr__(name, value)

    def __hash__(self) -> int:
        return object.__hash__(self)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._config["options"].items())

    def plot(self, val: Any = None, ax: Any = None) -> tuple[Any, Any]:
        """Draw one result, or several in order, as TorchMetrics does; by default `compute()`.

        Returns:
            The figure and the axes.
        """

        def labelled(result: Any) -> Any:
            if isinstance(result, Sequence):
                return [labelled(step) for step in result]
            is_dict = isinstance(result, Mapping)
            return {plain_text(k): v for k, v in result.items()} if is_dict else result

        val = labelled(self.compute() if val is None else val)
        figure, ax = figure_and_axes(ax)
        self._plot(val, ax)
        return figure, ax


class MomentsMetric(MergeableMetric[Moments]):
    """A Metric that reports the mean of the finite samples under each key."""

    def compute(self) -> dict[str, Tensor]:
        """The means, over all ranks."""
        return self._state.means()

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """For each mean, over all ranks: `count`, `mean`, `std`, `sem`, `min` and `max` of its
        finite values, and `nonfinite`, the number of the others."""
        return self._state.describe()


def _copied(result: Any) -> Any:
    if type(result) is dict:
        return {key: _copied(value) for key, value in result.items()}
    return result.clone() if isinstance(result, Tensor) else result


def _same_bytes(a: Accumulator, b: Accumulator) -> bool:
    return torch.equal(pack({"state": a}, _CPU), pack({"state": b}, _CPU))
