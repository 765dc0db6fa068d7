"""A triangle mesh as users hold it, and random points on it."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Float64, Integer
from torch import Tensor

from rri_metrics._inputs import as_tensor
from rri_metrics._options import whole_number
from rri_metrics.geometry._arrays import (
    PointArray,
    Triangles,
    rows_of_three,
    sample_count,
    to_numpy,
    to_tensor,
)
from rri_metrics.geometry._triangles import areas, sample_independently


class Mesh(NamedTuple):
    """A triangle mesh. `read_mesh` fills it with tensors; you may use arrays or lists too.

    Attributes:
        vertices: `[V, 3]` coordinates.
        faces: `[F, 3]` integer indices into `vertices`.
    """

    vertices: Float[Tensor, "vertices 3"]
    faces: Integer[Tensor, "faces 3"]


def sample_points(mesh: Mesh, count: int, *, seed: int = 0) -> Float64[Tensor, "count 3"]:
    """Independent random points on a mesh, uniform by area, on the device of its vertices.

    `count` is at most 20 million. The points are constants, without a gradient to the vertices.

    Examples:
        >>> floor = Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
        >>> sample_points(floor, 100).shape
        torch.Size([100, 3])
    """
    if not isinstance(mesh, tuple) or len(mesh) != 2:
        raise ValueError(f"Expected `mesh` to be Mesh(vertices, faces), got {type(mesh).__name__}.")
    generator = np.random.default_rng(whole_number("seed", seed, minimum=0))
    return to_tensor(*sampled(mesh, sample_count("count", count, minimum=0), generator))


def sampled(
    mesh: tuple[object, object], count: int, generator: np.random.Generator
) -> tuple[PointArray, torch.device]:
    """The points of `sample_points`, and the device of the vertices."""
    vertices = as_tensor("vertices", mesh[0])
    return sample_independently(triangles_of(vertices, mesh[1]), count, generator), vertices.device


def triangles_of(vertices: object, faces: object) -> Triangles:
    """The corners of each face of a mesh, which must be sound and have some area."""
    coordinates = to_numpy(rows_of_three("vertices", vertices))
    rows = rows_of_three("faces", faces)
    if len(rows) and (rows.is_floating_point() or rows.dtype == torch.bool):
        raise ValueError(f"Expected `faces` to hold integers, got {rows.dtype}.")
    indices = rows.cpu().long().numpy()
    check_indices(indices, coordinates)
    triangles: Triangles = coordinates.take(indices, axis=0)
    if not np.isfinite(triangles).all():
        row = indices[~np.isfinite(triangles).all(axis=2)][0]
        raise ValueError(f"Expected `vertices` to be finite, got {coordinates[row]} in row {row}.")
    # Nearly always the first few faces settle it.
    if not (areas(triangles[:100]).any() or areas(triangles).any()):
        raise ValueError(f"Expected a surface with an area, got {len(rows)} faces without any.")
    return triangles


def check_indices(faces: np.ndarray, vertices: PointArray) -> None:
    if (outside := faces[(faces < 0) | (faces >= len(vertices))]).size:
        raise ValueError(
            f"Expected `faces` to hold indices from 0 to {len(vertices) - 1}, got {outside[0]}."
        )
