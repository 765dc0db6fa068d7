"""`log` from anywhere inside a function, and the two ways to listen to it."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any, ParamSpec, TypeAlias, TypeVar

from torch import Tensor

from rri_metrics._inputs import as_tensor, named_items
from rri_metrics.logs._logdict.core import Concatenation, Records, logdict
from rri_metrics.logs._logdict.trees import map_leaves

P = ParamSpec("P")
R = TypeVar("R")
# One function while its call lasts, and none for tasks that outlive the call.
Listener: TypeAlias = list[Callable[[Records], None]]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("rri_metrics.logs", default=())


def log(values: Mapping[str, object], **steps: object) -> None:
    """Record one time entry in every enclosing `spool` and `tap`. Outside them, do nothing.

    An async task logs to the calls that were open when it was created, and a new thread to none.
    It does not work inside `torch.vmap`.

    Args:
        values: Keys to numbers or tensors, which may be nested in dicts or tuples. They are
            copied and detached, and stay on their device. Python floats become float64. A
            `logdict` gives its values and not its steps.
        **steps: The position of this entry on each step axis, such as `step=3`.
    """
    if listeners := _listeners.get():
        records = _records(values, steps)
        for listener in listeners:
            for receive in listener:
                receive(records)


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
    def collecting() -> Iterator[Callable[[object], object]]:
        logs, lock = Concatenation(), Lock()  # `asyncio.to_thread` logs from other threads

        def append(records: Records) -> None:
            with lock:
                logs.append(records)

        with _calling(append):
            yield lambda result: (result, logs.result())

    return _around(f, collecting)


def tap(f: Callable[P, R], callback: Callable[[logdict], object]) -> Callable[P, R]:
    """A function that calls `f` and hands each record to `callback` at once.

    A record is a `logdict` whose time axis has length 1. If `f` is an `async` function, so is
    the new one.
    """

    @contextmanager
    def forwarding() -> Iterator[Callable[[object], object]]:
        outer = _listeners.get()

        def forward(records: Records) -> None:
            logs = Concatenation()
            logs.append(records)
            with _listening(outer):  # what the callback logs does not come back to it
                callback(logs.result())

        with _calling(forward):
            yield lambda result: result

    return _around(f, forwarding)


def _around(
    f: Callable[..., Any], scope: Callable[[], AbstractContextManager[Callable[[object], object]]]
) -> Callable[..., Any]:
    """`f` run inside `scope`, which gives the function that finishes its result."""
    if inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f):
        raise ValueError(
            "Expected `f` to be a plain or async function, got a generator, which would log "
            "after it has returned. Wrap the function that consumes it."
        )

    def call(*args: object, **kwargs: object) -> object:
        with scope() as finish:
            result = f(*args, **kwargs)
            if inspect.iscoroutine(result) or inspect.isgenerator(result):
                result.close()
                raise ValueError(
                    f"Expected `f` to do its work before it returns, got a {type(result).__name__} "
                    "as its result. Wrap the function that awaits or consumes it."
                )
            return finish(result)

    async def call_async(*args: object, **kwargs: object) -> object:
        with scope() as finish:
            return finish(await f(*args, **kwargs))

    # `updated=()`: `f` may be a Module, whose attributes are not the wrapper's.
    return functools.wraps(f, updated=())(call_async if inspect.iscoroutinefunction(f) else call)


@contextmanager
def _calling(receive: Callable[[Records], None]) -> Iterator[None]:
    listener = [receive]
    try:
        with _listening((listener, *_listeners.get())):
            yield
    finally:
        listener.clear()


@contextmanager
def _listening(listeners: tuple[Listener, ...]) -> Iterator[None]:
    token = _listeners.set(listeners)
    try:
        yield
    finally:
        _listeners.reset(token)


def _records(values: Mapping[str, object], steps: Mapping[str, object]) -> Records:
    axes = {name: _entry(name, step) for name, step in steps.items()}
    return {
        key: {"values": map_leaves(functools.partial(_entry, key), value), **axes}
        for key, value in named_items("values", values)
    }


def _entry(name: str, value: object) -> Tensor:
    """A copy of `value` with a time axis of length 1."""
    if isinstance(value, int | float):
        return as_tensor(name, [value])  # three tensor operations fewer
    return as_tensor(name, value).detach().unsqueeze(0).clone()
