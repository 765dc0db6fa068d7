"""Users' batches of clouds and of flags, as tensors."""

import math
from functools import reduce

import torch
from jaxtyping import Bool, Shaped
from torch import Tensor
from torch.nn.functional import pad

from rri_metrics._inputs import as_flags, as_operand, as_tensor, move, widen, wrong_shape
from rri_metrics.geometry._arrays import rows_of_three


def as_clouds(name: str, value: object, scenes: int | None = None) -> Shaped[Tensor, "batch n 3"]:
    """`[B, N, 3]` with N above 0. A list of clouds of different sizes is padded with NaN."""
    if isinstance(value, list | tuple) and value:
        rows = [rows_of_three(f"{name}[{index}]", own) for index, own in enumerate(value)]
        size, device = max(map(len, rows)), common_device(*rows)
        dtype = float_type(*(own.dtype for own in rows if len(own)))
        clouds = torch.stack([padded(move(own, device).to(dtype), size, dim=0) for own in rows])
    else:
        clouds = as_tensor(name, value)
    if clouds.ndim != 3 or clouds.shape[2] != 3 or scenes not in (None, len(clouds)):
        raise wrong_shape(name, f"[{'B' if scenes is None else scenes}, N, 3]", clouds)
    if not len(clouds):
        raise ValueError(f"Expected `{name}` to hold a scene, got none.")
    return clouds if clouds.shape[1] else padded(clouds.to(float_type(clouds.dtype)), 1)


def padded(values: Tensor, size: int, fill: float = math.nan, *, dim: int = 1) -> Tensor:
    """`values`, filled up to `size` along `dim`."""
    later_axes = (0, 0) * (values.ndim - 1 - dim)
    return pad(values, (*later_axes, 0, size - values.shape[dim]), value=fill)


def replaced(old: Tensor, new: Tensor, mask: Bool[Tensor, " batch"], fill: float = 0) -> Tensor:
    """The rows of `new` where `mask`, and else those of `old`. The shorter rows are filled up."""
    if old.shape != new.shape:
        size = max(old.shape[1], new.shape[1])
        old, new = padded(old, size, fill), padded(new, size, fill)
    return new.where(mask.reshape(-1, *[1] * (old.ndim - 1)), old)


def is_finite(points: Shaped[Tensor, "*shape 3"]) -> Bool[Tensor, "*shape"]:
    """Which points are no holes."""
    x, y, z = (points.detach() * 0).unbind(-1)  # a few times as fast as `isfinite` and `all`
    return x + y + z == 0


def as_scene_mask(value: object, scenes: int) -> Bool[Tensor, " batch"]:
    """A flag for each scene, on the device that it came from."""
    mask = as_operand("mask", value)
    if mask.shape != (scenes,):
        raise wrong_shape("mask", f"[{scenes}], one flag per scene", mask)
    if mask.is_cpu and (mask > 1).any():
        raise ValueError(f"Expected `mask` to hold flags, not indices, got {mask.tolist()!s:.80}.")
    return as_flags(mask)


def for_every_scene(
    clouds: Shaped[Tensor, "given n 3"], mask: Bool[Tensor, " batch"], device: torch.device
) -> Tensor:
    """New truths `[B, M, 3]` on `device`, from one for each scene or for each that is masked."""
    clouds, given = widen(move(clouds, device)), len(clouds)
    if given == len(mask):
        return clouds
    if mask.is_cpu or given > len(mask):
        check_truth_count(given, mask)
    mask = move(mask, device)
    spread = clouds.index_select(0, (mask.cumsum(0) - 1).clamp(0, given - 1))
    return spread.where(mask.sum() == given, math.nan)  # To raise, we would have to wait.


def check_truth_count(given: int, mask: Bool[Tensor, " batch"]) -> None:
    if given not in (len(mask), masked := int(mask.sum())):
        raise ValueError(
            f"Expected a `truth` for each of the {len(mask)} scenes, or of the {masked} that are "
            f"reset, got {given}."
        )


def on_device_of_truth(name: str, points: Tensor, device: torch.device) -> Tensor:
    """Copying from an accelerator would wait for it, and hide that the work is not done there."""
    if not points.is_cpu and points.device != device:
        raise ValueError(
            f"Expected `{name}` on {device}, where the truth is, got {points.device}. Move the "
            "truth with `to(device)`; a list of references stays on the CPU."
        )
    return move(points, device)


def common_device(*tensors: Tensor) -> torch.device:
    """The first accelerator among them, or the CPU."""
    return next((own.device for own in tensors if not own.is_cpu), torch.device("cpu"))


def float_type(*dtypes: torch.dtype) -> torch.dtype:
    """The widest of the floating types, and at least float32."""
    floats = (dtype for dtype in dtypes if dtype.is_floating_point)
    return reduce(torch.promote_types, floats, torch.float32)
