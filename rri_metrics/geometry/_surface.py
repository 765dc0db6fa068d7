"""A triangle mesh as the truth, what cameras see of it, and where they can fly."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Bool, Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, python_scalar, wrong_shape
from rri_metrics._options import choice, non_negative, whole_number
from rri_metrics.geometry._arrays import (
    FloatArray,
    PointArray,
    finite_rows,
    sample_count,
    to_numpy,
    to_tensor,
)
from rri_metrics.geometry._camera import Camera
from rri_metrics.geometry._faces import FaceSearch
from rri_metrics.geometry._fit import Fit
from rri_metrics.geometry._mesh import triangles_of
from rri_metrics.geometry._neighbours import nearest_distances
from rri_metrics.geometry._obstacle import Obstacle
from rri_metrics.geometry._reference import Reached, Reference, span
from rri_metrics.geometry._search import TriangleSearch
from rri_metrics.geometry._triangles import areas, clip, sample_evenly

COMPLETENESS = ("area", "per_face")
# What is hit within this share of a point's distance does not hide it.
TOUCHING = 1e-6
RAYS_AT_ONCE = 2**18


class ReferenceSurface(Reference):
    r"""A triangle mesh to measure point clouds against.

    For points $P$ and the surface $S$ of area $A$,

    $$\text{accuracy} = \frac{1}{|P|} \sum_{p \in P} d(p, S)^2, \qquad
    \text{completeness} = \frac{1}{A} \int_S d(s, P)^2 \, ds.$$

    The search structure and the samples for the integral are built once. Points that are not
    finite are left out. The work is done on the CPU in float64; results come back on the device of
    the points. Errors and distances carry gradients to the points; the mesh is a constant.

    Args:
        vertices: `[V, 3]` coordinates.
        faces: `[F, 3]` integer indices into `vertices`.
        samples: How many surface points estimate completeness and coverage, up to 20 million.
        seed: Fixes those points.
        squared: Whether `error` averages squared distances, or plain ones.
        completeness: `"area"` as above, or `"per_face"`: the unweighted mean over the faces of
            the exact distance from each to its nearest point, as in PyTorch3D's
            `point_mesh_face_distance` with `min_triangle_area=0`. Coverage is by area in both.
            After `crop`, each piece with an area counts as a face.

    Raises:
        ValueError: If an index is out of range, a corner is not finite, or there is no area.

    Examples:
        >>> floor = ReferenceSurface([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
        >>> floor.error([[0.25, 0.25, 2.0]]).accuracy
        tensor(4., dtype=torch.float64)
    """

    def __init__(
        self,
        vertices: TensorLike,
        faces: TensorLike,
        *,
        samples: int = 20_000,
        seed: int = 0,
        squared: bool = True,
        completeness: str = "area",
    ) -> None:
        completeness = choice("completeness", completeness, COMPLETENESS)
        self._sample_count = sample_count("samples", samples)
        self._seed = whole_number("seed", seed, minimum=0)
        self._triangles = triangles_of(vertices, faces)
        # Near the origin, coordinates of a map frame lose no more digits.
        centre = (self._triangles.min(axis=(0, 1)) + self._triangles.max(axis=(0, 1))) / 2
        centred = self._triangles - centre
        super().__init__(sample_evenly(centred, self._sample_count, self._seed), centre, squared)
        self._search = TriangleSearch(centred)
        self._faces = FaceSearch(centred) if completeness == "per_face" else None
        # A crop inherits these: rays still meet the whole mesh, and its new samples must be seen.
        self._whole = Obstacle(centred, self._search, centre)
        self._rigs: tuple[list[Camera], ...] = ()

    def crop(self, low: TensorLike, high: TensorLike) -> "ReferenceSurface":
        """The part of the surface inside a box. It ignores all points outside the box.

        Triangles are cut at the box's walls, which count as inside. The part gets as many samples
        as the whole had, and the whole is unchanged. Cameras still see the whole mesh, so what is
        outside the box can hide the part.

        Args:
            low: `[3]`, the box's lowest x, y and z. A bound may be infinite.
            high: `[3]`, its highest x, y and z.

        Raises:
            ValueError: If no area of the surface is inside the box.
        """
        box = self._box(low, high)
        triangles = clip(self._triangles, *box)
        if not (has_area := areas(triangles) > 0).any():
            raise ValueError(
                f"Expected some area of the surface in the box, got none in {span(*box)}."
            )
        part = ReferenceSurface(
            triangles.reshape(-1, 3),
            np.arange(3 * len(triangles)).reshape(-1, 3),
            samples=self._sample_count,
            seed=self._seed,
            squared=self._squared,
        )
        if self._faces:  # A face that only touches a wall leaves pieces without area.
            part._faces = FaceSearch(triangles[has_area] - part._centre)
        (part._low, part._high), part._whole = box, self._whole
        for cameras in self._rigs:
            part = part.visible_from(cameras)
        return part

    def render(self, camera: Camera) -> Float64[Tensor, "height width"]:
        """The depth image that `camera.unproject` takes, on the device of the camera's pose.

        It holds the distance along the camera's axis to the first face, from either side, on the
        ray through each pixel's centre. It is NaN where there is none.

        The depth is a constant, without a gradient. So the points that `unproject` makes of it
        move with their camera, as if fixed to it, and do not slide along the faces.
        """
        if not isinstance(camera, Camera):
            raise ValueError(f"Expected `camera` to be a Camera, got {type(camera).__name__}.")
        rays = camera._rays()
        pieces = np.split(rays, range(RAYS_AT_ONCE, len(rays), RAYS_AT_ONCE))
        depth = np.concatenate([self._whole.cast(camera._eye, piece) for piece in pieces])
        return to_tensor(depth.reshape(camera.height, camera.width), camera._pose.device)

    def visible_from(self, cameras: Iterable[Camera]) -> "ReferenceSurface":
        """The surface, with completeness and coverage over only what some camera sees.

        A sample is seen if it is in a camera's image and no face is in front of it. With
        `completeness="per_face"`, a face counts if its centroid is seen. Accuracy and precision
        still measure to all faces, and this surface is unchanged.

        Raises:
            ValueError: If the cameras see nothing.
        """
        rig = list(cameras) if isinstance(cameras, Iterable) else []
        if not rig or not all(isinstance(camera, Camera) for camera in rig):
            raise ValueError(f"Expected `cameras` to be a list of Cameras, got {cameras!r:.80}.")
        part = copy.copy(self)
        part._rigs += (rig,)
        part._samples = np.asfortranarray(self._samples[self._seen(self._samples, rig)])
        if self._faces:
            triangles = self._faces.triangles
            part._faces = FaceSearch(triangles[self._seen(triangles.mean(axis=1), rig)])
        return part

    def contains(self, points: TensorLike) -> Bool[Tensor, "..."]:
        """Which of the `[..., 3]` points are inside the mesh, by its winding number.

        The mesh may have small holes, overlap itself, and have faces that point either way. A flat
        sheet has no inside, and a closed room contains its air. A point that is not finite is not
        inside. A crop answers for the whole mesh.

        Examples:
            >>> corners = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
            >>> solid = ReferenceSurface(corners, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
            >>> solid.contains([[0.2, 0.2, 0.2], [1, 1, 1]]).tolist()
            [True, False]
        """
        given = _positions("points", points)
        inside = self._whole.contains(to_numpy(given).reshape(-1, 3))
        return torch.as_tensor(inside.reshape(given.shape[:-1]), device=given.device)

    def blocked(
        self, starts: TensorLike, ends: TensorLike, *, radius: float = 0.0
    ) -> Bool[Tensor, "..."]:
        """Whether each straight move comes within `radius` of the surface. Touching counts.

        A move that stays deep inside the mesh is not blocked; see `contains`. One from or to a
        point that is not finite is. A crop answers for the whole mesh.

        Args:
            starts: `[..., 3]`. They broadcast with `ends`, so `[3]` and `[K, 3]` give `[K]`.
            ends: `[..., 3]`.
            radius: The room that the vehicle needs.

        Examples:
            >>> floor = ReferenceSurface([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
            >>> floor.blocked([1, 1, 1], [[1, 1, -1], [2, 1, 0.2], [2, 1, 1]], radius=0.3).tolist()
            [True, True, False]
        """
        radius = non_negative("radius", python_scalar(radius))
        first, last = _positions("starts", starts), _positions("ends", ends)
        try:
            both = np.broadcast_arrays(to_numpy(first), to_numpy(last))
        except ValueError:
            raise wrong_shape("ends", f"{list(first.shape)}, like `starts`", last) from None
        a, b = (own.reshape(-1, 3) for own in both)
        blocked = ~(finite_rows(a) & finite_rows(b))
        blocked[~blocked] = self._whole.blocks(a[~blocked], b[~blocked], radius)
        device = last.device if first.is_cpu else first.device
        return torch.as_tensor(blocked.reshape(both[0].shape[:-1]), device=device)

    def _seen(self, points: PointArray, cameras: list[Camera]) -> np.ndarray:
        seen = np.zeros(len(points), dtype=bool)
        for camera in cameras:
            rays = points - (camera._eye - self._centre)
            asked = np.flatnonzero(camera._in_image(rays) & ~seen)
            is_hidden = self._whole.cast(camera._eye, rays[asked]) < 1 - TOUCHING
            seen[asked] = ~is_hidden
        if not seen.any():
            raise ValueError(
                "Expected `cameras` to see some of the surface, but they see none. Are their poses "
                "from the camera to the world, in the mesh's units, and with the right `axes`?"
            )
        return seen

    def _closest(self, cloud: PointArray) -> tuple[FloatArray, PointArray]:
        return self._search.closest(cloud)

    @property
    def _parts(self) -> int:
        return len(self._faces.triangles if self._faces else self._samples)

    def _reached(self, cloud: PointArray, known: FloatArray | float) -> Reached:
        if self._faces:
            return Reached(*self._faces.closer_points(cloud, known))
        return super()._reached(cloud, known)

    def _to_samples(self, fit: Fit, cloud: PointArray, known: FloatArray | float) -> FloatArray:
        if self._faces:
            return nearest_distances(self._samples, cloud, known)
        return super()._to_samples(fit, cloud, known)

    def _located(self, to_points: Tensor) -> tuple[Tensor, PointArray]:
        if self._faces:
            return to_points, self._faces.triangles.mean(axis=1) + self._centre
        return super()._located(to_points)


def _positions(name: str, value: object) -> Tensor:
    positions = as_tensor(name, value)
    if positions.shape == (0,):
        return positions.reshape(0, 3)
    if positions.shape[-1:] != (3,):
        raise wrong_shape(name, "[..., 3]", positions)
    return positions
