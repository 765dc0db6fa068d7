"""A pinhole camera: from depth images to points, and from pixels to rays."""

import math

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, float64_device, python_scalar, wrong_shape
from rri_metrics._options import choice, whole_number
from rri_metrics.geometry._arrays import (
    FloatArray,
    PointArray,
    of_shape,
    positive,
    to_tensor,
)

# The signs that turn each convention's x, y and z into right, down and forward.
AXES = {"opencv": (1, 1, 1), "opengl": (1, -1, -1)}
# How far from orthonormal a rotation may be. Trackers and text files leave about 1e-3.
RIGID = 1e-2


class Camera:
    """A pinhole camera without distortion.

    The centre of the pixel in row `v` and column `u` is at `(u, v)`, and row 0 is the top one.

    Args:
        intrinsics: `[3, 3]`, in pixels: `[[fx, skew, cx], [0, fy, cy], [0, 0, 1]]`.
        pose: `[4, 4]`, from the camera to the world.
        width: The image's columns.
        height: Its rows.
        axes: What the pose's x, y and z are: right, down and forward in `"opencv"`, or right, up
            and backward in `"opengl"`.

    Raises:
        ValueError: If `intrinsics` has another form, or `pose` is no rotation and translation.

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
    ) -> None:
        axes = choice("axes", axes, AXES)
        self._width = whole_number("width", python_scalar(width))
        self._height = whole_number("height", python_scalar(height))
        pose = as_tensor("pose", pose)
        self._device = pose.device
        self._intrinsics, self._pose = _pinhole(intrinsics), _rigid(pose)
        self._eye = self._pose[:3, 3]
        # From (u, v, 1) to the step in the world that adds 1 to the depth.
        self._pixel_to_ray = (self._pose[:3, :3] * AXES[axes]) @ np.linalg.inv(self._intrinsics)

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
        eye = as_tensor("eye", eye)
        position = of_shape("eye", eye, 3)
        forward = _unit("`target` - `eye`", of_shape("target", target, 3) - position)
        upward = _unit("`up`", of_shape("up", up, 3))
        if np.linalg.norm(np.cross(forward, upward)) < 1e-6:
            upward = np.eye(3)[2 if np.abs(upward).argmax() == 1 else 1]
        right = _unit("`up`", np.cross(forward, upward))
        pose = np.eye(4)
        pose[:3] = np.stack([right, np.cross(forward, right), forward, position], axis=1)

        if (fov := positive("fov", fov)) >= 180:
            raise ValueError(f"Expected `fov` to be below 180 degrees, got {fov}.")
        width = whole_number("width", python_scalar(width))
        height = whole_number("height", python_scalar(height))
        focal = width / 2 / math.tan(math.radians(fov) / 2)
        intrinsics = [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]
        return cls(intrinsics, to_tensor(pose, eye.device), width=width, height=height)

    @property
    def intrinsics(self) -> Float64[Tensor, "3 3"]:
        """A copy of the pinhole matrix."""
        return to_tensor(self._intrinsics, self._device)

    @property
    def pose(self) -> Float64[Tensor, "4 4"]:
        """A copy of the pose, in the axes that it was given in. `pose[:3, 3]` is the position."""
        return to_tensor(self._pose, self._device)

    @property
    def width(self) -> int:
        """The image's columns."""
        return self._width

    @property
    def height(self) -> int:
        """The image's rows."""
        return self._height

    def unproject(
        self, depth: TensorLike, *, scale: float = 1.0, far: float = math.inf
    ) -> Float64[Tensor, "pixels 3"]:
        """The world point of each pixel, row by row, on the device of `depth`.

        A hole gives NaN. Holes are depths that are zero, negative, not finite, beyond `far`, or
        the largest value of an integer type, such as 65535 in a 16-bit image.

        Args:
            depth: `[height, width]` distances along the camera's axis, not along the rays.
            scale: World units per unit of `depth`: 0.001 from millimetres to metres.
            far: The largest depth to keep, after `scale`.
        """
        image = as_tensor("depth", depth).detach()
        if image.shape != (self._height, self._width):
            raise wrong_shape("depth", f"[{self._height}, {self._width}] (height, width)", image)
        if image.dtype is torch.bool:
            raise ValueError("Expected `depth` to hold numbers, got booleans.")
        scale, far = positive("scale", scale), far if far == math.inf else positive("far", far)
        largest = math.inf if image.is_floating_point() else float(torch.iinfo(image.dtype).max)
        raw = image.to(float64_device(image.device)).double().reshape(-1, 1)
        z = raw * scale
        z = z.where((raw > 0) & (raw < largest) & (z <= far), math.nan)
        return self._rays(z.device).mul_(z).add_(to_tensor(self._eye, z.device))

    def _rays(self, device: torch.device) -> Float64[Tensor, "pixels 3"]:
        """From the eye to each pixel's point at a depth of 1."""
        per_column, per_row, corner = to_tensor(self._pixel_to_ray.T, device)
        u = torch.arange(self._width, device=device)[:, None]
        v = torch.arange(self._height, device=device)[:, None, None]
        rays: Tensor = u * per_column + (v * per_row + corner)
        return rays.reshape(-1, 3)

    def _in_image(self, rays: PointArray) -> np.ndarray:
        """Which of these directions from the eye pass through the image."""
        u, v, z = np.linalg.inv(self._pixel_to_ray) @ rays.T  # u and v are still times z
        u, v = u + z / 2, v + z / 2  # from the image's corner, not the first pixel's centre
        return np.asarray((u >= 0) & (u < self._width * z) & (v >= 0) & (v < self._height * z))


def _pinhole(intrinsics: object) -> np.ndarray:
    matrix = of_shape("intrinsics", intrinsics, 3, 3)
    is_triangular = np.allclose([matrix[1, 0], *matrix[2]], [0, 0, 0, 1])
    if not (np.isfinite(matrix).all() and is_triangular and matrix.diagonal().all()):
        raise ValueError(
            "Expected `intrinsics` to be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]], finite and with "
            f"focal lengths other than 0, got {matrix.tolist()}."
        )
    return matrix


def _rigid(pose: object) -> np.ndarray:
    matrix = of_shape("pose", pose, 4, 4)
    rotation = matrix[:3, :3]
    if not np.isfinite(matrix).all():
        fault = "values that are not finite"
    elif np.abs(matrix[3] - [0, 0, 0, 1]).max() > RIGID:
        fault = f"a last row of {matrix[3].tolist()}, as if transposed"
    elif (off := np.abs(rotation.T @ rotation - np.eye(3)).max()) > RIGID:
        fault = f"a scale or shear: its axes are {off:.2g} from orthonormal"
    elif np.linalg.det(rotation) < 0:
        fault = "a reflection"
    else:
        return matrix
    raise ValueError(f"Expected `pose` to be a rigid motion, got {fault}.")


def _unit(name: str, vector: FloatArray) -> FloatArray:
    if not 0 < (length := float(np.linalg.norm(vector))) < math.inf:
        raise ValueError(f"Expected {name} to be finite and not zero, got {vector.tolist()}.")
    return np.asarray(vector / length)
