"""The formulas of a pinhole camera, for one or many: any leading axes are cameras.

They use no matrix product, which autocast and TF32 would round.
"""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from rri_metrics._inputs import python_scalar, widen
from rri_metrics._options import choice, non_negative
from rri_metrics.geometry._arrays import positive

# The sign that turns each convention's y and z into down and forward.
AXES = {"opencv": 1, "opengl": -1}
# How far from orthonormal a rotation may be. Trackers and text files leave about 1e-3.
RIGID = 1e-2


def poses_looking_at(
    eyes: Float[Tensor, "*cameras 3"], targets: Float[Tensor, "... 3"], up: Float[Tensor, "... 3"]
) -> Float[Tensor, "*cameras 4 4"]:
    """Poses with OpenCV's axes. They are NaN where there is no direction to look in, or no up."""
    identity = torch.eye(4, dtype=eyes.dtype, device=eyes.device)
    x, y, z = identity[:3, :3]
    forward, has_forward = _unit(targets - eyes, instead=x)
    up, has_up = _unit(up.expand_as(eyes), instead=z)
    other_up = z.where(up.abs().argmax(-1, keepdim=True) == 1, y)
    is_along_up = torch.linalg.cross(forward, up).norm(dim=-1, keepdim=True) < 1e-6
    right, _ = _unit(torch.linalg.cross(forward, other_up.where(is_along_up, up)), instead=y)
    top = torch.stack([right, torch.linalg.cross(forward, right), forward, eyes], dim=-1)
    poses = torch.cat([top, identity[3:].expand(*eyes.shape[:-1], 1, 4)], dim=-2)
    return poses.where((has_forward & has_up)[..., None], math.nan)


def _unit(vectors: Tensor, instead: Tensor) -> tuple[Tensor, Tensor]:
    """Vectors of length 1, and which had a direction. A NaN would spread through the gradients."""
    lengths = vectors.detach().norm(dim=-1, keepdim=True)
    has_direction = (lengths > 0) & (lengths < math.inf)
    vectors = vectors.where(has_direction, instead)
    return vectors / vectors.norm(dim=-1, keepdim=True), has_direction


def ray_basis(
    intrinsics: Float[Tensor, "... 3 3"],
    poses: Float[Tensor, "*cameras 4 4"],
    axes: object,
    pixel_centre: object,
) -> Float[Tensor, "*cameras 3 3"]:
    """Three rows: `(column, row, 1) @ basis` is the step in the world that adds 1 to a depth."""
    sign = AXES[choice("axes", axes, AXES)]
    if (centre := non_negative("pixel_centre", python_scalar(pixel_centre))) > 1:
        raise ValueError(f"Expected `pixel_centre` to be from 0 to 1, such as 0.5, got {centre}.")
    right, down, forward = poses[..., :3, 0], sign * poses[..., :3, 1], sign * poses[..., :3, 2]
    fx, skew, cx, _, fy, cy = intrinsics[..., :2, :, None].flatten(-3, -2).unbind(-2)
    per_column = right / fx
    per_row = (down - skew * per_column) / fy
    first_pixel = forward + (centre - cx) * per_column + (centre - cy) * per_row
    return torch.stack([per_column, per_row, first_pixel], dim=-2)


def pixel_rays(
    basis: Float[Tensor, "*cameras 3 3"], height: int, width: int
) -> Float[Tensor, "*cameras pixels 3"]:
    """From the eye to each pixel's point at a depth of 1, row by row."""
    per_column, per_row, first_pixel = basis[..., None, None, :].unbind(-4)
    columns = torch.arange(width, device=basis.device)[:, None]
    rows = torch.arange(height, device=basis.device)[:, None, None]
    return (columns * per_column + (rows * per_row + first_pixel)).flatten(-3, -2)


def world_points(
    depth: Shaped[Tensor, "*cameras height width"],
    basis: Float[Tensor, "*cameras 3 3"],
    eyes: Float[Tensor, "*cameras 3"],
    *,
    scale: object,
    far: object,
    along: object,
) -> Float[Tensor, "*cameras pixels 3"]:
    """Each pixel's point, and NaN for a hole."""
    rays = pixel_rays(basis, *depth.shape[-2:])
    if choice("along", along, ("axis", "ray")) == "ray":
        rays = rays / rays.norm(dim=-1, keepdim=True)
    distances, is_point = _distances(depth, scale, far)
    points = torch.addcmul(eyes[..., None, :], distances.where(is_point, 0.0), rays)
    return points.where(is_point, math.nan)


def _distances(
    depth: Shaped[Tensor, "*cameras height width"], scale: object, far: object
) -> tuple[Float[Tensor, "*cameras pixels 1"], Bool[Tensor, "*cameras pixels 1"]]:
    """The depths in world units, and which are no holes."""
    if depth.dtype is torch.bool:
        raise ValueError("Expected `depth` to hold numbers, got booleans.")
    if scale is None and not depth.is_floating_point():
        raise ValueError(
            f"Expected `scale` with a depth image of {depth.dtype}: the world units per step, such "
            "as 0.001 from millimetres to metres."
        )
    raw = widen(depth).flatten(-2)[..., None]
    largest = math.inf if depth.is_floating_point() else float(torch.iinfo(depth.dtype).max)
    is_depth = (raw > 0) & (raw < largest)
    distances = raw if scale is None else raw * positive("scale", scale)
    if far != math.inf:
        is_depth = is_depth & (distances <= positive("far", far))
    return distances, is_depth


def check_not_negated(depth: Shaped[Tensor, "*cameras height width"]) -> None:
    """Refuse an image with negative depths and no positive one. -1 is a common mark for holes."""
    if not depth.dtype.is_signed or not (depth < 0).any():
        return
    images = depth.detach().flatten(-2).nan_to_num(0, 0, 0)
    if (((images < 0) & (images != -1)).any(-1) & ~(images > 0).any(-1)).any():
        raise ValueError(
            "Expected positive depths, got an image with only negative ones, as Isaac Gym gives. "
            "Negate it."
        )


def check_intrinsics(matrices: Float[np.ndarray, "cameras 3 3"]) -> None:
    below = matrices.reshape(-1, 9)[:, [3, 6, 7, 8]]
    is_pinhole = np.isclose(below, [0, 0, 0, 1]).all(axis=1) & np.isfinite(matrices).all((1, 2))
    if len(wrong := matrices[~(is_pinhole & matrices.diagonal(0, 1, 2).all(axis=1))]):
        raise ValueError(
            "Expected `intrinsics` to be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]], finite and with "
            f"focal lengths other than 0, got {wrong[0].tolist()}."
        )


def check_rigid(name: str, poses: Float[np.ndarray, "cameras 4 4"]) -> None:
    rotations = poses[:, :3, :3]
    if not np.isfinite(poses).all():
        fault = "values that are not finite"
    elif len(rows := poses[np.abs(poses[:, 3] - [0, 0, 0, 1]).max(axis=1) > RIGID, 3]):
        fault = f"a last row of {rows[0].tolist()}, as if transposed"
    elif (off := np.abs(rotations.swapaxes(1, 2) @ rotations - np.eye(3)).max(initial=0)) > RIGID:
        fault = f"a scale or shear: its axes are {off:.2g} from orthonormal"
    elif (np.linalg.det(rotations) < 0).any():
        fault = "a reflection"
    else:
        return
    raise ValueError(f"Expected `{name}` to be a rigid motion, got {fault}.")
