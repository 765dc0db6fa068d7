"""Makes a store look like a TorchMetrics Metric. All overrides of its hooks are in this file."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import get_annotations
from typing import Any, ClassVar, cast

import torch
import torchmetrics
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from rri_metrics._state import checkpoint
from rri_metrics._state.accumulator import Accumulator
from rri_metrics._state.devices import refuse_graph_capture
from rri_metrics._state.forks import serial_after_fork, serial_on_host
from rri_metrics._state.packing import Content, unpack
from rri_metrics._state.store import MetricStore, Snapshot
from rri_metrics._state.sync import Gather, Group
from rri_metrics._state.tracing import eager, is_exporting, writes
from rri_metrics._state.views import BOUND, map_result, view_of
from rri_metrics._typing import Self

# If one of these were renamed, our override would never run, and results would be silently wrong.
_HOOKS = ("_wrap_update", "_wrap_compute", "_reduce_states", "_filter_kwargs", "_apply", "_plot")
if _missing := [name for name in (*_HOOKS, "_load_from_state_dict") if name not in vars(Metric)]:
    raise ImportError(
        f"rri_metrics builds on `Metric.{_missing[0]}`, which TorchMetrics "
        f'{torchmetrics.__version__} lacks; run: pip install "torchmetrics==1.9.*"'
    )


class Adapter(Metric):
    """TorchMetrics sees one state, `_packed`: bytes, which no wrapper's cast can round."""

    full_state_update = False
    is_differentiable: bool | None = True
    # `torch.distributed.checkpoint` looks each key of a `state_dict` up as an attribute.
    packed = checksum = None
    __jit_ignored_attributes__: ClassVar[list[str]] = ["device", "_store", *BOUND]

    _store: MetricStore
    _shown: Accumulator | None = None  # in a view, the accumulator to read in place of the store's
    _origin: Metric | None = None  # in a view, the metric

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        # `torch.jit.script` of the owner would try to compile every property and annotation.
        cls.__jit_ignored_attributes__ = [*cls.__jit_ignored_attributes__, *get_annotations(cls)]
        properties = [name for name in dir(cls) if isinstance(getattr(cls, name, None), property)]
        cls.__jit_unused_properties__ = [*{*cls.__jit_unused_properties__, *properties}]

    def __init__(self, packed_empty: Tensor, /, **metric_kwargs: Any) -> None:
        super().__init__(**{"compute_with_cache": False, **metric_kwargs})
        self._lost_group = False
        self._device = torch.empty(0).device  # on old torch, Metric misses `with torch.device(...)`
        # NaN equals nothing, so a MetricCollection never lets this metric borrow another's state.
        self._ungrouped = torch.tensor(math.nan, dtype=torch.float64, device="cpu")
        self._defaults = {"_ungrouped": self._ungrouped, "_packed": packed_empty}
        self._reductions = dict.fromkeys(self._defaults)
        self._persistent = {"_packed": False}

    @abstractmethod
    def _open(self, now: Snapshot) -> None: ...
    @abstractmethod
    def _move(self, device: torch.device) -> None: ...
    @abstractmethod
    def _cleared(self, now: Snapshot) -> tuple[Accumulator, object]: ...
    @abstractmethod
    def _held(self, now: Snapshot) -> Accumulator: ...
    @abstractmethod
    def _reported(self, samples: bool = True) -> Accumulator: ...
    @abstractmethod
    def _pack(self, *, signed: bool = False) -> Tensor: ...
    @abstractmethod
    def _absorb(self, content: Content, source: str) -> None: ...
    @abstractmethod
    def _load(self, content: Content, source: str) -> None: ...
    @abstractmethod
    def _of_all_ranks(
        self,
        method: str,
        own: Callable[[], Accumulator],
        gather: Gather | None = None,
        group: Group = None,
    ) -> Accumulator: ...

    # Accumulating

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        attributes = self.__dict__  # `Module.__setattr__` would cost as much as the update

        @functools.wraps(update)
        def counted(*args: object, **kwargs: object) -> None:
            refuse_graph_capture()
            update(*args, **kwargs)
            attributes["_update_count"] += 1

        return writes(counted)

    @torch.jit.unused
    @eager
    def forward(self, *args: object, **kwargs: object) -> Any:
        """Like `update`, and returns what `compute` would give for this batch alone."""
        return serial_after_fork(self._device, lambda: self._forward(*args, **kwargs))

    def _forward(self, /, *args: object, **kwargs: object) -> object:
        # The batch goes into an empty store. Only once all has succeeded does it join our own.
        trial = self._store.trial()
        start = trial.now

        def measured() -> Accumulator:
            refuse_graph_capture()
            view_of(self, _store=trial).update(*args, **kwargs)
            return self._held(trial.read()).reported(samples=True)

        # All that can fail is within the exchange, so one rank's bad batch hangs no other.
        on_step = self.dist_sync_on_step and self.distributed_available_fn()
        shown = self._of_all_ranks("forward", measured) if on_step else measured()
        end = trial.now
        result = map_result(_writable, view_of(self, _store=trial, _shown=shown).compute())
        if is_exporting():
            return result
        if self._store.adopt(start, end):
            self.__dict__["_update_count"] += 1
        else:
            self.update(*args, **kwargs)
        self.__dict__["_forward_cache"] = map_result(_without_graph, result)  # for Lightning
        return result

    def merge_state(self, incoming_state: Content | Metric) -> None:
        """Add the data of another metric of the same configuration, or of its `metric_state`."""
        state = getattr(incoming_state, "metric_state", incoming_state)
        if not isinstance(state, dict):
            raise ValueError(f"Expected a Metric or a dict to merge, got {type(incoming_state)}.")
        self._reduce_states(state)

    @eager
    @serial_on_host
    def _reduce_states(self, incoming_state: Content) -> None:
        source = "the merged metric"
        self._absorb(unpack(incoming_state.get("_packed"), source), source)

    @eager
    def reset(self) -> None:
        """Forget all data."""
        self._store.restart(self._cleared)
        self._update_count, self._forward_cache = 0, None

    def add_state(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            f"{type(self).__name__} would not sync or reset an added state; keep that state in a "
            "Metric of its own."
        )

    # Syncing

    def _wrap_compute(self, compute: Callable[..., object]) -> Callable[..., object]:
        # Never cached: a rank with a cached result would skip the collective and hang the others.
        @functools.wraps(compute)
        def on_all_ranks(*args: object, **kwargs: object) -> object:
            result = type(self).compute(self._view_for(compute, "compute"), *args, **kwargs)
            return map_result(Tensor.clone, result)  # the caller may write to it

        return eager(serial_on_host(on_all_ranks))

    def _view_for(self, method: Callable[..., object], name: str | None = None) -> Self:
        if self._shown is not None:
            return self
        shown = self._store.now.synced
        if shown is None:
            own = functools.partial(self._reported, not hasattr(method, "ignores_samples"))
            together = self.sync_on_compute and self.distributed_available_fn()
            shown = self._of_all_ranks(name or method.__name__, own) if together else own()
        return view_of(self, _shown=shown)

    @property
    def _is_synced(self) -> bool:
        return self._store.now.synced is not None

    @_is_synced.setter
    def _is_synced(self, _: bool) -> None:
        """`Metric.__init__` assigns it."""

    @eager
    @serial_on_host
    def sync(
        self,
        dist_sync_fn: Gather | None = None,
        process_group: Group = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Replace the state by that of all ranks, until `unsync`."""
        if should_sync and self._is_synced:
            raise TorchMetricsUserError("The Metric has already been synced.")
        if should_sync and (distributed_available or self.distributed_available_fn)():
            everyone = self._of_all_ranks("sync", self._reported, dist_sync_fn, process_group)
            self._store.rewrite(lambda now: now._replace(synced=everyone))

    def unsync(self, should_unsync: bool = True) -> None:
        """Return to this rank's own state."""
        if should_unsync:
            if not self._is_synced:
                raise TorchMetricsUserError("The Metric has already been un-synced.")
            self._store.rewrite(lambda now: now._replace(synced=None))

    @contextmanager
    def sync_context(
        self,
        dist_sync_fn: Gather | None = None,
        process_group: Group = None,
        should_sync: bool = True,
        should_unsync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> Iterator[None]:
        """`sync` on entry and `unsync` on exit, also after an error."""
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        try:
            yield
        finally:
            self.unsync(should_sync and should_unsync and self._is_synced)

    # Saving, copying and moving

    @property
    @eager
    def _packed(self) -> Tensor:
        return self._pack()

    @_packed.setter
    def _packed(self, packed: Tensor) -> None:
        source = "the other metric of its compute group"
        self._load(unpack(packed, source), source)

    @property
    def metric_state(self) -> Content:
        """A copy of the state, which `merge_state` accepts."""
        return {"_packed": self._packed}

    @eager
    def state_dict(  # type: ignore[override]
        self, destination: Content | None = None, prefix: str = "", keep_vars: bool = False
    ) -> Content:
        """After `persistent(True)`, the state of this rank, or of all inside `sync_context`."""
        saved: Content = torch.nn.Module.state_dict(
            self, destination=cast(Any, destination), prefix=prefix, keep_vars=keep_vars
        )
        if self._persistent["_packed"] and not is_exporting():
            saved.update(checkpoint.entries(self._pack(signed=True), prefix))
        return saved

    @eager
    def _load_from_state_dict(self, state_dict: Content, prefix: str, *args: Any) -> None:
        _, _, missing, unexpected, _ = args
        known, names = len(unexpected), [x for x in checkpoint.NAMES if prefix + x in state_dict]
        found = {name: state_dict.pop(prefix + name) for name in names}
        torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *args)
        if found:
            self._load(checkpoint.read(found, unexpected[known:]), checkpoint.SOURCE)
        elif self._persistent["_packed"]:
            missing += [prefix + name for name in checkpoint.NAMES]

    def __getstate__(self) -> Content:
        state = {k: x for k, x in super().__getstate__().items() if k not in ("_shown", "_origin")}
        lost = self._lost_group or self.process_group is not None
        return state | {"_store": self._store.read(), "process_group": None, "_lost_group": lost}

    def __setstate__(self, state: Content) -> None:
        super().__setstate__({name: x for name, x in state.items() if name != "_store"})
        self._open(state["_store"])

    @eager
    @serial_on_host
    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        state = copy.deepcopy(self.__getstate__(), memo)
        shared = {"process_group": self.process_group, "_lost_group": self._lost_group}
        twin.__setstate__(state | shared)
        return twin

    def _apply(self, fn: Callable[[Tensor], Tensor], *_: object, **__: object) -> Self:
        torch.nn.Module._apply(self, fn)  # type: ignore[no-untyped-call]
        device = fn(torch.zeros(1, device=self._device)).device
        if device != self._device:
            self._move(device)
            self._device = device
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if self._origin is not None:
            setattr(self._origin, name, value)

    __hash__ = object.__hash__


def _writable(tensor: Tensor) -> Tensor:
    """Autograd refuses writes to the views that `unbind` gives."""
    return tensor.clone() if tensor.requires_grad else tensor


def _without_graph(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor
