"""Keep `torch.compile` and `torch.export` out of a metric's state."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch._dynamo.eval_frame import skip_code
from torch._guards import detect_fake_mode
from torch.compiler import is_dynamo_compiling

_F = TypeVar("_F", bound=Callable[..., Any])

# `torch.compiler.is_exporting` is missing from old releases, and true under `compile` in others.
_OWNER, _FLAG = torch.compiler, "_is_exporting_flag"
if not hasattr(_OWNER, _FLAG):
    _OWNER, _FLAG = import_module("torch.export._trace"), "_EXPORT_FLAGS"


def is_exporting() -> bool:
    """Whether this thread is in `torch.export`. The flag is shared with threads that are not."""
    if getattr(_OWNER, _FLAG) in (False, None):
        return False
    return is_dynamo_compiling() or detect_fake_mode() is not None


def eager(method: _F) -> _F:
    """Keep `torch.compile` out: it would specialise on the queue, to no gain."""
    return cast(_F, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


def never_compiled_alone(function: _F) -> _F:
    """After a graph break inside it, `torch.compile` would compile it anew for every metric."""
    skip_code(function.__code__)
    return function


def writes(method: _F) -> _F:
    """For a method that adds data: it runs eagerly, and does nothing under `torch.export`."""
    eagerly = eager(method)

    @functools.wraps(method)
    def unless_exporting(*args: Any, **kwargs: Any) -> None:
        if not is_exporting():
            eagerly(*args, **kwargs)

    return cast(_F, never_compiled_alone(unless_exporting))


never_compiled_alone(is_exporting)
