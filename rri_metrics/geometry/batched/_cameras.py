"""A camera for each scene."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, move, widen, wrong_shape
from rri_metrics.geometry._arrays import to_numpy
from rri_metrics.geometry._pinhole import (
    check_intrinsics,
    check_not_negated,
    check_rigid,
    poses_looking_at,
    ray_basis,
    world_points,
)
from rri_metrics.geometry.batched._clouds import common_device, float_type


def look_at(
    eyes: TensorLike, targets: TensorLike, *, up: TensorLike = (0, 0, 1)
) -> Float[Tensor, "batch 4 4"]:
    """Poses from the camera to the world, with OpenCV's axes, as in `Camera.look_at`.

    A pose is NaN if its eye or target is not finite, or if they are equal. `unproject` gives no
    points for it.

    Args:
        eyes: `[B, 3]`, where the cameras are.
        targets: `[B, 3]` or `[3]`, what they look at.
        up: `[B, 3]` or `[3]`, the direction that points up in the image. If a camera looks along
            it, the world's y takes its place, or z if `up` is mostly y.

    Examples:
        >>> look_at([[0.0, 0.0, 2.0]], [0, 0, 0])[0, :3, 2:].tolist()
        [[0.0, 0.0], [0.0, 0.0], [-1.0, 2.0]]
    """
    if (positions := as_tensor("eyes", eyes)).ndim != 2 or positions.shape[1] != 3:
        raise wrong_shape("eyes", "[B, 3]", positions)
    aims = _shared_or_each("targets", targets, len(positions), 3)
    ups = _shared_or_each("up", up, len(positions), 3)
    if ups.is_cpu and not (ups != 0).any(-1).all():
        raise ValueError("Expected `up` to be a direction, got zeros.")
    device = common_device(positions, aims, ups)
    poses = poses_looking_at(*(widen(move(own, device)) for own in (positions, aims, ups)))
    if isinstance(targets, Tensor | np.ndarray):  # A list of numbers has no type of its own.
        return poses.to(float_type(positions.dtype, aims.dtype))
    return poses.to(float_type(positions.dtype))


def unproject(
    depth: TensorLike,
    intrinsics: TensorLike,
    poses: TensorLike,
    *,
    axes: str = "opencv",
    pixel_centre: float = 0.0,
    scale: float | None = None,
    far: float = math.inf,
    along: str = "axis",
) -> Float[Tensor, "batch pixels 3"]:
    """The world point of each pixel, row by row, and NaN for a hole, as in `Camera.unproject`.

    The points have the wider dtype of `depth` and `poses`, and gradients to all three tensors.

    Args:
        depth: `[B, H, W]`.
        intrinsics: `[3, 3]` for all scenes, or `[B, 3, 3]`.
        poses: `[B, 4, 4]`, from the camera to the world. One that is not finite gives only holes.
        axes: As in `Camera`.
        pixel_centre: Likewise.
        scale: As in `Camera.unproject`.
        far: Likewise.
        along: Likewise.

    Raises:
        ValueError: As `Camera` and its `unproject` do. On an accelerator, values are not checked:
            an image with only negative depths gives only holes.
    """
    if (images := as_tensor("depth", depth)).ndim != 3:
        raise wrong_shape("depth", "[B, H, W]", images)
    if (motions := as_tensor("poses", poses)).shape != (len(images), 4, 4):
        raise wrong_shape("poses", f"[{len(images)}, 4, 4], one per image", motions)
    lenses = _shared_or_each("intrinsics", intrinsics, len(images), 3, 3)
    is_posed = motions.isfinite().flatten(1).all(1)
    if images.is_cpu:
        check_not_negated(images)
    if motions.is_cpu:
        check_rigid("poses", to_numpy(motions[is_posed]))
    if lenses.is_cpu:
        check_intrinsics(to_numpy(lenses).reshape(-1, 3, 3))

    dtype, device = float_type(images.dtype, motions.dtype), common_device(images, motions, lenses)
    is_posed = move(is_posed, device)[:, None, None]
    # A missing pose would spread its NaN to the gradient of shared intrinsics.
    motions = widen(move(motions, device)).where(is_posed, torch.eye(4, device=device))
    basis = ray_basis(widen(move(lenses, device)), motions, axes, pixel_centre)
    options = {"scale": scale, "far": far, "along": along}
    points = world_points(move(images, device), basis, motions[:, :3, 3], **options)
    return points.to(dtype).where(is_posed, math.nan)


def _shared_or_each(name: str, value: object, scenes: int, *shape: int) -> Tensor:
    tensor = as_tensor(name, value)
    if tensor.shape not in (shape, (scenes, *shape)):
        raise wrong_shape(name, f"{list(shape)} or {[scenes, *shape]}", tensor)
    return tensor
