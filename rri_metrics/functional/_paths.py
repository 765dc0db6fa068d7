"""How far a camera moves."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rri_metrics.functional._numerics import last_true


def moves(
    positions: Float[Tensor, "batch points 3"], valid: Bool[Tensor, "batch points"]
) -> Float[Tensor, "batch points"]:
    """The distance to each valid position from the valid one before it, and 0 elsewhere."""
    positions = positions.where(valid[..., None], 0.0)
    before = last_true(valid, 1).roll(1, 1)
    arrives = valid & (before >= 0) & (torch.arange(valid.shape[1], device=valid.device) > 0)
    origins = positions.gather(1, before.clamp(min=0)[..., None].expand_as(positions))
    distances: Tensor = torch.linalg.vector_norm(positions - origins, dim=2)
    return distances.where(arrives, 0.0)
