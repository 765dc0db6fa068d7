"""Generated scenes of floating blocks, and the depth cameras that look at them."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

CAMERAS = 16
PIXELS = 32  # along each side of a depth image
MOST_VIEWS = 6
DEPTH_NOISE = 0.003  # as a share of the depth

CORNERS = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
SIDES = torch.tensor(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
CUBE = torch.cat([SIDES[:, [0, 1, 2]], SIDES[:, [0, 2, 3]]])


class Scene(NamedTuple):
    """A true mesh, and what each camera would see of it."""

    vertices: Float[Tensor, "vertices 3"]
    faces: Int[Tensor, "faces 3"]
    directions: Float[Tensor, "cameras 3"]  # from the scene's centre to each camera
    views: Float[Tensor, "cameras pixels 3"]  # NaN where a ray hits nothing
    battery: int  # how many views can follow the first


def make_scene(seed: int) -> Scene:
    """Three to six blocks, each in an octant of its own. The same seed gives the same scene."""
    generator = torch.Generator().manual_seed(seed)
    blocks = int(torch.randint(3, 7, (), generator=generator))
    centres = 0.5 * CORNERS[torch.randperm(8, generator=generator)[:blocks]]
    half_sizes = 0.1 + 0.35 * torch.rand(blocks, 3, generator=generator)
    vertices = (centres[:, None] + half_sizes[:, None] * CORNERS).reshape(-1, 3)
    faces = torch.cat([CUBE + 8 * block for block in range(blocks)])

    directions = normalize(torch.randn(CAMERAS, 3, generator=generator), dim=-1)
    origins = 3 * directions[:, None]
    rays = camera_rays(-directions)
    depths = cast(origins, rays, centres - half_sizes, centres + half_sizes)
    depths *= 1 + DEPTH_NOISE * torch.randn(depths.shape, generator=generator)
    battery = int(torch.randint(MOST_VIEWS // 2, MOST_VIEWS + 1, (), generator=generator))
    return Scene(vertices, faces, directions, origins + depths[..., None] * rays, battery)


def camera_rays(forward: Float[Tensor, "cameras 3"]) -> Float[Tensor, "cameras pixels 3"]:
    """One ray per pixel of upright pinhole cameras."""
    right = normalize(torch.linalg.cross(forward, torch.tensor([[0.0, 0.0, 1.0]])), dim=-1)
    up = torch.linalg.cross(right, forward)
    ticks = torch.linspace(-0.3, 0.3, PIXELS)
    x, y = torch.cartesian_prod(ticks, ticks).T[..., None]
    rays: Tensor = forward[:, None] + x * right[:, None] + y * up[:, None]
    return rays


def cast(
    origins: Float[Tensor, "cameras 1 3"],
    rays: Float[Tensor, "cameras pixels 3"],
    lows: Float[Tensor, "blocks 3"],
    highs: Float[Tensor, "blocks 3"],
) -> Float[Tensor, "cameras pixels"]:
    """The depth at which each ray first meets a block, or NaN."""
    to_lows = (lows - origins[:, :, None]) / rays[:, :, None]
    to_highs = (highs - origins[:, :, None]) / rays[:, :, None]
    enter = torch.minimum(to_lows, to_highs).amax(dim=-1)
    leave = torch.maximum(to_lows, to_highs).amin(dim=-1)
    depths = enter.where(enter <= leave, torch.inf).amin(dim=-1)
    return depths.where(depths.isfinite(), torch.nan)
