"""A pinhole camera: from depth images to points, and from pixels to rays."""

import math

import numpy as np
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, python_scalar, wrong_shape
from rri_metrics._options import whole_number
from rri_metrics.geometry._arrays import PointArray, of_shape, positive, to_device, to_numpy
from rri_metrics.geometry._pinhole import (
    check_intrinsics,
    check_not_negated,
    check_rigid,
    pixel_rays,
    poses_looking_at,
    ray_basis,
    world_points,
)

MOST_PIXELS = 2**25  # a little more than 7680 x 4320


class Camera:
    """A pinhole camera without distortion.

    Row 0 of its images is the top one. It keeps copies of `intrinsics` and `pose` with their
    gradients, so after an optimiser's step, make a new camera.

    Args:
        intrinsics: `[3, 3]`, in pixels: `[[fx, skew, cx], [0, fy, cy], [0, 0, 1]]`.
        pose: `[4, 4]`, from the camera to the world.
        width: The image's columns.
        height: Its rows.
        axes: What the pose's x, y and z are: right, down and forward in `"opencv"`, or right, up
            and backward in `"opengl"`.
        pixel_centre: Where the first pixel's centre is, in the coordinates of `cx` and `cy`: 0 as
            in OpenCV, or 0.5 as in simulators that put the principal point at `width / 2`.

    Raises:
        ValueError: If `intrinsics` has another form, or the image over 2^25 pixels. Also if `pose`
            scales, shears or mirrors: up to 0.01 from orthonormal is accepted, and used as given.

    Examples:
        >>> camera = Camera.look_at([0, 0, 2], [0, 0, 0], width=1, height=1)
        >>> camera.unproject([[1500]], scale=0.001).tolist()
        [[0.0, 0.0, 0.5]]
    """

    def __init__(
        self,
        intrinsics: TensorLike,
        pose: TensorLike,
        *,
        width: int,
        height: int,
        axes: str = "opencv",
        pixel_centre: float = 0.0,
    ) -> None:
        self._width = whole_number("width", python_scalar(width))
        self._height = whole_number("height", python_scalar(height))
        if self._width * self._height > MOST_PIXELS:
            raise ValueError(f"Expected at most {MOST_PIXELS:,} pixels, got {width} x {height}.")
        self._pose = of_shape("pose", pose, 4, 4)
        self._intrinsics = of_shape("intrinsics", intrinsics, 3, 3).to(self._pose.device)
        check_intrinsics(to_numpy(self._intrinsics)[None])
        check_rigid("pose", to_numpy(self._pose)[None])
        self._basis = ray_basis(self._intrinsics, self._pose, axes, pixel_centre)
        self._eye = to_numpy(self._pose[:3, 3])

    @classmethod
    def look_at(
        cls,
        eye: TensorLike,
        target: TensorLike,
        *,
        width: int,
        height: int,
        fov: float = 60.0,
        up: TensorLike = (0, 0, 1),
    ) -> "Camera":
        """A camera with square pixels and OpenCV's axes, with `target` in its image's centre.

        Args:
            eye: `[3]`, where the camera is.
            target: `[3]`, what it looks at.
            width: The image's columns.
            height: Its rows.
            fov: The horizontal field of view in degrees, between the image's outer edges.
            up: `[3]`, the direction that points up in the image. If the camera looks along it,
                the world's y takes its place, or z if `up` is mostly y.
        """
        eye = of_shape("eye", eye, 3)
        target = of_shape("target", target, 3).to(eye.device)
        up = of_shape("up", up, 3).to(eye.device)
        for name, vector in {"`target` - `eye`": target - eye, "`up`": up}.items():
            if not 0 < vector.norm() < math.inf:
                raise ValueError(
                    f"Expected {name} to be finite and not zero, got {vector.tolist()}."
                )
        pose = poses_looking_at(eye, target, up)

        if (fov := positive("fov", fov)) >= 180:
            raise ValueError(f"Expected `fov` to be below 180 degrees, got {fov}.")
        width = whole_number("width", python_scalar(width))
        height = whole_number("height", python_scalar(height))
        focal = width / 2 / math.tan(math.radians(fov) / 2)
        intrinsics = [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]
        return cls(intrinsics, pose, width=width, height=height)

    @property
    def intrinsics(self) -> Float64[Tensor, "3 3"]:
        """A copy of the pinhole matrix."""
        return self._intrinsics.clone()

    @property
    def pose(self) -> Float64[Tensor, "4 4"]:
        """A copy of the pose, in the axes that it was given in. `pose[:3, 3]` is the position."""
        return self._pose.clone()

    @property
    def width(self) -> int:
        """The image's columns."""
        return self._width

    @property
    def height(self) -> int:
        """The image's rows."""
        return self._height

    def unproject(
        self,
        depth: TensorLike,
        *,
        scale: float | None = None,
        far: float = math.inf,
        along: str = "axis",
    ) -> Float64[Tensor, "pixels 3"]:
        """The world point of each pixel, row by row, on the device of `depth`.

        A hole gives NaN. Holes are depths that are zero, negative, not finite, beyond `far`, or
        the largest value of an integer type, such as 65535 in a 16-bit image. Gradients reach the
        depth, the pose and the intrinsics, and holes add nothing to them.

        Args:
            depth: `[height, width]`.
            scale: World units per unit of `depth`: 0.001 from millimetres to metres. An image of
                integers needs it; for floats it is 1 by default.
            far: The largest depth to keep, after `scale`.
            along: Whether depths are distances along the camera's `"axis"`, or along each `"ray"`.

        Raises:
            ValueError: If the image has negative depths and no positive one; negate it. One that
                holds only -1 or minus infinity is an empty view.
        """
        image = as_tensor("depth", depth)
        if image.shape != (self._height, self._width):
            raise wrong_shape("depth", f"[{self._height}, {self._width}] (height, width)", image)
        image, basis, eye = (
            to_device(own, image.device) for own in (image, self._basis, self._pose[:3, 3])
        )
        points = world_points(image, basis, eye, scale=scale, far=far, along=along)
        if not image.is_meta:
            check_not_negated(image)
        return points

    def _rays(self) -> PointArray:
        """From the eye to each pixel's point at a depth of 1."""
        return to_numpy(pixel_rays(self._basis.detach().cpu(), self._height, self._width))

    def _in_image(self, rays: PointArray) -> np.ndarray:
        """Which of these directions from the eye pass through the image."""
        u, v, z = np.linalg.inv(to_numpy(self._basis).T) @ rays.T  # u and v are still times z
        u, v = u + z / 2, v + z / 2  # from the image's corner, not the first pixel's centre
        return np.asarray((u >= 0) & (u < self._width * z) & (v >= 0) & (v < self._height * z))
