"""Keep `torch.compile` and `torch.export` out of a metric's state.

Both live in `torch._dynamo`, which takes half as long to import as all of TorchMetrics. Nothing
here imports it: until the program has, nothing can be tracing.
"""

import functools
import sys
from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch._C._dynamo import eval_frame
from torch._guards import detect_fake_mode
from torch.compiler import is_dynamo_compiling

_F = TypeVar("_F", bound=Callable[..., object])

# `torch.compiler.is_exporting` is missing from old releases, and true under `compile` in others.
_HAS_FLAG = hasattr(torch.compiler, "_is_exporting_flag")
# What would compile the next frame, or None. Old releases cannot say, so any may once it is loaded.
_watcher: Callable[[], object] = getattr(
    eval_frame, "get_eval_frame_callback", functools.partial(sys.modules.get, "torch._dynamo")
)


def never_compiled_alone(function: _F) -> _F:
    """After a graph break inside it, `torch.compile` would compile it anew for every metric."""
    if hasattr(eval_frame, "skip_code"):  # before torch 2.7
        eval_frame.skip_code(function.__code__)
    else:
        action = eval_frame._FrameAction
        skip = eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        eval_frame.set_code_exec_strategy(function.__code__, skip)
    return function


@never_compiled_alone
def is_exporting() -> bool:
    """Whether this thread is in `torch.export`. The flag is shared with threads that are not."""
    if _HAS_FLAG:
        flag = torch.compiler._is_exporting_flag
    else:
        flag = "torch.export._trace" in sys.modules and torch.export._trace._EXPORT_FLAGS  # type: ignore[attr-defined]
    return bool(flag) and (is_dynamo_compiling() or detect_fake_mode() is not None)


def eager(method: _F) -> _F:
    """Keep `torch.compile` out: it would specialise on the queue, to no gain."""
    return _outside_graphs(method, skip_export=False)


def writes(method: _F) -> _F:
    """For a method that adds data: it runs eagerly, and does nothing under `torch.export`."""
    return _outside_graphs(method, skip_export=True)


def _outside_graphs(method: _F, *, skip_export: bool) -> _F:
    disabled: Callable[..., object] | None = None

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> object:
        nonlocal disabled
        if skip_export and is_exporting():
            return None
        if not is_dynamo_compiling() and _watcher() is None:
            return method(*args, **kwargs)
        if disabled is None:
            disabled = torch.compiler.disable(method)  # type: ignore[no-untyped-call]
        return disabled(*args, **kwargs)

    return cast(_F, never_compiled_alone(run))
