"""Precision, and absent entries: what all formulas share."""

import contextvars
import math
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Int64
from torch import Tensor
from torch.autograd import forward_ad

_T = TypeVar("_T")
_NUMPY_1 = np.__version__.startswith("1.")
with np.errstate(all="ignore"):
    _QUIET = contextvars.copy_context()


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    """What a public function gives for inputs of `dtype`."""
    return torch.promote_types(dtype, torch.float32)


def can_look_at(values: Tensor) -> bool:
    """Whether a shortcut may read these values, which would stall an accelerator."""
    plain = type(values) is Tensor and not torch._C._functorch.is_functorch_wrapped_tensor(values)
    return plain and values.is_cpu


def suits_numpy(*arrays: object) -> bool:
    """Whether a formula may run in NumPy, where a small operation costs a third as much."""
    for array in arrays:
        if isinstance(array, Tensor) and (array.requires_grad or not can_look_at(array)):
            return False
    return forward_ad._current_level < 0


def quietly(formula: Callable[..., _T], *inputs: object) -> _T:
    """`formula(*inputs)` as torch would run it: NumPy neither warns of a NaN nor raises."""
    if _NUMPY_1:
        with np.errstate(all="ignore"):
            return formula(*inputs)
    # From version 2 on, `errstate` is a context variable. Entering it costs four small operations.
    return _QUIET.copy().run(formula, *inputs)


def namespace(array: object) -> ModuleType:
    """NumPy or torch, for a formula that is written in operations that both have."""
    return np if type(array) is np.ndarray else torch


def defined_where(valid: Tensor, formula: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """An elementwise `formula` where `valid`, else NaN. Only finite results have gradients."""
    value = torch.where(valid, formula(*inputs), math.nan)
    if not value.requires_grad:
        return value
    # Masking the output is not enough: its zero gradient would meet an infinite derivative.
    finite = value.isfinite()
    return formula(*(x.where(finite, 1.0) for x in inputs)).where(finite, value.detach())


def last_true(flags: Bool[Tensor, "*shape"], dim: int) -> Int64[Tensor, "*shape"]:
    """At each position along `dim`, the index of the latest true flag so far, or -1."""
    flags = flags.movedim(dim, -1)
    number = torch.arange(1, flags.shape[-1] + 1, device=flags.device)
    return ((number * flags).cummax(-1).values - 1).movedim(-1, dim)
