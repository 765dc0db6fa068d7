"""`log` from anywhere inside a function, and the two ways to listen to it."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

from torch import Tensor

from rri_metrics._inputs import as_tensor
from rri_metrics.logs._logdict import Concatenation, logdict
from rri_metrics.logs._trees import map_leaves

P = ParamSpec("P")
R = TypeVar("R")
Callback: TypeAlias = Callable[[logdict], object]


class _Listener(NamedTuple):
    # One callback while the call lasts, and none for tasks that outlive it.
    callbacks: list[Callback]
    outer: Any


_innermost: ContextVar[_Listener | None] = ContextVar("rri_metrics.logs", default=None)


def log(values: Mapping[str, Any], **steps: Any) -> None:
    """Record one time entry in every enclosing `spool` and `tap`. Outside them, do nothing.

    Args:
        values: Keys to numbers or tensors, which may be nested in dicts or tuples. They are
            copied and detached.
        **steps: The position of this entry on each step axis, such as `step=3`.
    """
    listener = _innermost.get()
    while listener is not None:
        for callback in listener.callbacks:
            # What a callback logs goes further out, not back to itself.
            with _listening(listener.outer):
                callback(_record(values, steps))
        listener = listener.outer


def spool(f: Callable[P, R]) -> Callable[P, tuple[R, logdict]]:
    """A function that calls `f` and returns its result together with all that it logged.

    If `f` is an `async` function, so is the new one.

    Example:
        >>> def train():
        ...     for step in range(3):
        ...         log({"loss": 2.0**-step}, step=step)
        >>> _, logs = spool(train)()
        >>> logs["loss"].tolist(), logs.step["loss"].tolist()
        ([1.0, 0.5, 0.25], [0, 1, 2])
    """

    @contextmanager
    def collecting() -> Iterator[Callable[[Any], Any]]:
        logs, lock = Concatenation(), Lock()  # `asyncio.to_thread` logs from other threads

        def append(record: logdict) -> None:
            with lock:
                logs.append(record)

        with _calling(append):
            yield lambda result: (result, logs.result())

    return _around(f, collecting)


def tap(f: Callable[P, R], callback: Callback) -> Callable[P, R]:
    """A function that calls `f` and hands each record to `callback` at once.

    A record is a `logdict` whose time axis has length 1. If `f` is an `async` function, so is
    the new one.
    """

    @contextmanager
    def forwarding() -> Iterator[Callable[[Any], Any]]:
        with _calling(callback):
            yield lambda result: result

    return _around(f, forwarding)


def _around(
    f: Callable[..., Any], scope: Callable[[], AbstractContextManager[Callable[[Any], Any]]]
) -> Callable[..., Any]:
    """`f` run inside `scope`, which gives the function that finishes its result."""
    if inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f):
        raise ValueError(
            "Expected `f` to be a plain or async function, got a generator, which would log "
            "after it has returned. Wrap the function that consumes it."
        )

    def call(*args: Any, **kwargs: Any) -> Any:
        with scope() as finish:
            return finish(f(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with scope() as finish:
            return finish(await f(*args, **kwargs))

    # `updated=()`: `f` may be a Module, whose attributes are not the wrapper's.
    return functools.wraps(f, updated=())(call_async if inspect.iscoroutinefunction(f) else call)


@contextmanager
def _calling(callback: Callback) -> Iterator[None]:
    listener = _Listener([callback], _innermost.get())
    try:
        with _listening(listener):
            yield
    finally:
        listener.callbacks.clear()


@contextmanager
def _listening(listener: _Listener | None) -> Iterator[None]:
    token = _innermost.set(listener)
    try:
        yield
    finally:
        _innermost.reset(token)


def _record(values: Mapping[str, Any], steps: Mapping[str, Any]) -> logdict:
    if not isinstance(values, Mapping):
        raise ValueError(f"Expected `values` to be a mapping, got {type(values).__name__}.")
    data = {key: map_leaves(functools.partial(_entry, key), values[key]) for key in values}
    axes = {name: {key: _entry(name, step) for key in data} for name, step in steps.items()}
    return logdict(data, **axes)


def _entry(name: Any, value: object) -> Tensor:
    return as_tensor(name, value).detach()[None].clone()
