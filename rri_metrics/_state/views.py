"""How `compute` and `forward` see other data than the metric's own: all ranks', or one batch.

They run on a *view*, a shallow copy of the metric. Nothing is swapped into the metric itself, so
nothing has to be put back after an interrupt, and another thread or a signal handler never sees it.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch import Tensor
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from rri_metrics._state.forks import serial_on_host
from rri_metrics._state.tracing import eager

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., object])

# Closures that belong to one instance. Without them, a view falls back on the methods of its class.
BOUND = ("update", "compute", "log")
_WRITING = ("update", "forward", "merge_state", "log", "log_histogram", "end_episodes")


def view_of(metric: _T, **attributes: object) -> _T:
    """`metric` with other private attributes. What is assigned to the view reaches both."""
    own = vars(metric)
    cls, bound, refused = _plan(type(metric))  # type: ignore[arg-type]
    view: _T = object.__new__(cls)
    copied = own | attributes
    object.__setattr__(view, "__dict__", copied)
    copied.setdefault("_origin", metric)
    for name in bound:
        copied.pop(name, None)
    if "_shown" in attributes:
        copied.update(refused)
    return view


@functools.cache
def _plan(cls: type) -> tuple[type, list[str], dict[str, object]]:
    """The class of a view, the closures that it drops, and what a reading one refuses."""
    bound = [name for name in BOUND if hasattr(cls, name)]
    refused: dict[str, object] = {name: _refuse for name in _WRITING if hasattr(cls, name)}
    if hasattr(cls, "__del__"):  # which is for the metric, not for each view
        cls = type(cls.__name__, (cls,), {"__del__": lambda _: None})
    return cls, bound, refused


def _refuse(*_: object, **__: object) -> None:
    raise TorchMetricsUserError(
        "A Metric cannot take data within `compute`, whose result would lack it; add it before."
    )


def synced(method: _F) -> _F:
    """Make a method read the state of all ranks, as `compute` does."""

    @functools.wraps(method)
    def on_all_ranks(self: Any, *args: object, **kwargs: object) -> object:
        return method(self._view_for(method), *args, **kwargs)

    return eager(cast(_F, serial_on_host(on_all_ranks)))


def ignores_samples(method: _F) -> _F:
    """Mark `compute` or a synced method, so that no windows are sent for it."""
    vars(method)["ignores_samples"] = True
    return method


def map_result(change: Callable[[Tensor], Tensor], result: _T) -> _T:
    if isinstance(result, dict) and type(result) is dict:
        changed = {
            k: change(x) if type(x) is Tensor else map_result(change, x) for k, x in result.items()
        }
        return cast(_T, changed)
    return cast(_T, change(result)) if isinstance(result, Tensor) else result
