"""Precision, and absent entries: what all formulas share."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    """What a public function gives for inputs of `dtype`."""
    return torch.promote_types(dtype, torch.float32)


def can_look_at(values: Tensor) -> bool:
    """Whether a shortcut may read these values, which would stall an accelerator."""
    plain = type(values) is Tensor and not torch._C._functorch.is_functorch_wrapped_tensor(values)
    return plain and values.is_cpu


def defined_where(
    valid: Bool[Tensor, "..."], formula: Callable[..., Tensor], *inputs: Float[Tensor, "..."]
) -> Float[Tensor, "..."]:
    """An elementwise `formula` where `valid`, else NaN. Only finite results have gradients."""
    value = formula(*inputs).where(valid, math.nan)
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
