"""Curves of rollouts that may stop early, and the areas under them."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Bool, Float64
from torch import Tensor

from rri_metrics.functional._numerics import last_true

# Each is a mean height, so that all three are on the scale of the values.
AREAS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda curves: curves.mean(1),
    "trapezoid": lambda curves: torch.trapezoid(curves) / (curves.shape[1] - 1),
    "skip_first": lambda curves: curves[:, 1:].mean(1),
}


def hold_last(
    values: Float64[Tensor, "batch points"], valid: Bool[Tensor, "batch points"]
) -> Float64[Tensor, "batch points"]:
    """The latest valid and finite value at each point, and NaN before the first."""
    latest = last_true(valid & values.isfinite(), 1)
    return values.gather(1, latest.clamp(min=0)).where(latest >= 0, math.nan)
