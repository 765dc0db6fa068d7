"""Scenes for the next-best-view example: generated blocks or mesh files, amid depth cameras."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from rri_metrics.geometry import Camera, Mesh, ReferenceSurface, read_mesh

CAMERAS = 16
DISTANCE = 3.0  # metres from the centre of the scene, which is scaled to a radius of 1 m
PIXELS = 32  # along each side of a depth image
MOST_VIEWS = 6
CLEARANCE = 0.2  # metres that a camera keeps from the surface as it flies
DEPTH_NOISE = 0.003  # as a share of the depth

CORNERS = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
SIDES = torch.tensor(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
CUBE = torch.cat([SIDES[:, [0, 1, 2]], SIDES[:, [0, 2, 3]]])


class Scene(NamedTuple):
    """A truth, and what each camera would see of it."""

    surface: ReferenceSurface  # without the parts that no camera sees
    positions: Float[Tensor, "cameras 3"]
    views: Float[Tensor, "cameras pixels 3"]  # NaN where a ray hits nothing
    blocked: Bool[Tensor, "cameras cameras"]  # whether the straight move between two is too close
    battery: int  # how many views can follow the first
    generator: torch.Generator  # for a policy's random choices


def make_scene(seed: int) -> Scene:
    """Three to six blocks, each in an octant of its own. The same seed gives the same scene."""
    generator = torch.Generator().manual_seed(seed)
    blocks = int(torch.randint(3, 7, (), generator=generator))
    centres = 0.5 * CORNERS[torch.randperm(8, generator=generator)[:blocks]]
    half_sizes = 0.1 + 0.35 * torch.rand(blocks, 3, generator=generator)
    vertices = (centres[:, None] + half_sizes[:, None] * CORNERS).reshape(-1, 3)
    faces = torch.cat([CUBE + 8 * block for block in range(blocks)])
    return photograph(Mesh(vertices, faces), generator)


def load_scene(path: Path) -> Scene:
    """The mesh in a file. Its name seeds the cameras, so other files do not change them."""
    seed = zlib.crc32(os.fsencode(path.name))
    return photograph(read_mesh(path), torch.Generator().manual_seed(seed))


def photograph(mesh: Mesh, generator: torch.Generator) -> Scene:
    """Files come in any unit, so each mesh is first scaled to one size."""
    if not len(mesh.faces):
        raise ValueError("The mesh has no faces.")
    corners = mesh.vertices[mesh.faces.unique()]
    centre = (corners.amin(dim=0) + corners.amax(dim=0)) / 2
    radius = (corners - centre).norm(dim=1).max()
    surface = ReferenceSurface((mesh.vertices - centre) / radius, mesh.faces, samples=2_000)

    positions = DISTANCE * normalize(torch.randn(CAMERAS, 3, generator=generator), dim=-1)
    image = {"width": PIXELS, "height": PIXELS, "fov": 40}
    cameras = [Camera.look_at(position, [0, 0, 0], **image) for position in positions]
    views = []
    for camera in cameras:
        noise = 1 + DEPTH_NOISE * torch.randn(PIXELS, PIXELS, generator=generator)
        views.append(camera.unproject(surface.render(camera) * noise))
    battery = int(torch.randint(MOST_VIEWS // 2, MOST_VIEWS + 1, (), generator=generator))
    blocked = surface.blocked(positions[:, None], positions, radius=CLEARANCE)
    seen = surface.visible_from(cameras)
    return Scene(seen, positions, torch.stack(views), blocked, battery, generator)
