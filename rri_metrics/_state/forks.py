"""Keep torch's parallel operations from hanging in a forked child.

The child inherits OpenMP's pool without its threads, and the first parallel operation waits for
them for ever. A metric runs such operations even on tiny batches, because it joins many.
"""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

_P = ParamSpec("_P")
_T = TypeVar("_T")
_is_child = False


def _note_fork() -> None:
    global _is_child
    _is_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def serial_after_fork(device: torch.device, work: Callable[[], _T]) -> _T:
    """`work()`, on one thread if this is a forked child and `device` is the CPU.

    Old torch takes milliseconds to change its threads, so a plain small `update` does without.
    """
    if not _is_child or device.type != "cpu" or (threads := torch.get_num_threads()) == 1:
        return work()
    try:
        torch.set_num_threads(1)
        return work()
    finally:
        torch.set_num_threads(threads)


def serial_on_host(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """`serial_after_fork` for a rare call that works on the CPU wherever the metric is."""

    @functools.wraps(method)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return serial_after_fork(torch.device("cpu"), lambda: method(*args, **kwargs))

    return run
