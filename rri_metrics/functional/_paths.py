"""How far a camera moves."""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_mask, as_operand, move, widen, wrong_shape
from rri_metrics.functional._numerics import last_true, result_dtype


def path_length(
    positions: TensorLike, valid_mask: TensorLike | None = None
) -> Float[Tensor, "*batch"]:
    r"""$\sum_t \lVert p_t - p_{t-1} \rVert$, straight from each valid position to the next.

    A position that is masked or holds a NaN is absent. A path without any position is NaN.

    Args:
        positions: Paths `[B, H + 1, 3]`, or one `[H + 1, 3]`.
        valid_mask: That shape without its last axis; nonzero is valid.

    Returns:
        `[B]`, or 0-d for one path. It is differentiable, also where the camera stands still.

    Example:
        >>> path_length([[0, 0, 0], [3, 4, 0], [3, 4, 1]]).item()
        6.0
    """
    points, valid = check_paths(positions, valid_mask)
    lengths = moves(widen(points), valid).sum(-1).where(valid.any(-1), math.nan)
    return lengths.to(result_dtype(points.dtype))


def check_paths(positions: object, valid_mask: object) -> tuple[Tensor, Tensor]:
    """The positions as a tensor, and which of them are there."""
    points = as_operand("positions", positions)
    if points.ndim not in (2, 3) or points.shape[-1] != 3 or points.shape[-2] == 0:
        raise wrong_shape("positions", "[B, H + 1, 3] or [H + 1, 3]", points)
    mask = as_mask(valid_mask, points.shape[:-1], "`positions` without its last axis")
    valid = ~points.isnan().any(-1)
    return points, valid if mask is None else valid & move(mask, points.device)


def moves(
    positions: Float[Tensor, "*batch points 3"], valid: Bool[Tensor, "*batch points"]
) -> Float[Tensor, "*batch points"]:
    """The distance to each valid position from the valid one before it, and 0 elsewhere."""
    before = last_true(valid, -1).roll(1, -1)
    arrives = valid & (before >= 0) & (torch.arange(valid.shape[-1], device=valid.device) > 0)
    origins = positions.gather(-2, before.clamp(min=0)[..., None].expand_as(positions))
    offsets = (positions - origins).where(arrives[..., None], 0.0)
    distances: Tensor = torch.linalg.vector_norm(offsets, dim=-1)
    return distances
