"""The border between users' tensors and the float64 NumPy arrays that geometry works on."""

import math
import numbers
from typing import TypeAlias

import numpy as np
import torch
from jaxtyping import Float64, Int64, Shaped
from torch import Tensor

from rri_metrics._inputs import as_tensor, float64_device, python_scalar, wrong_shape
from rri_metrics._options import whole_number

PointArray: TypeAlias = Float64[np.ndarray, "_ 3"]
Triangles: TypeAlias = Float64[np.ndarray, "_ 3 3"]
IndexArray: TypeAlias = Int64[np.ndarray, "_"]
FaceArray: TypeAlias = Int64[np.ndarray, "_ 3"]
FloatArray: TypeAlias = Float64[np.ndarray, "_"]

MOST_SAMPLES = 20_000_000  # which take about 5 GB to score


def rows_of_three(name: str, value: object) -> Shaped[Tensor, "n 3"]:
    """`value` as a tensor of three columns. An empty list has no rows."""
    if isinstance(value, tuple) and hasattr(value, "faces"):  # `Mesh`, whose module imports this
        raise ValueError(
            f"Expected `{name}` to have shape [N, 3], got a Mesh. Pass its `vertices`, or points "
            "on its faces from `sample_points(mesh, count)`."
        )
    rows = as_tensor(name, value)
    if rows.shape == (0,):
        return rows.reshape(0, 3)
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise wrong_shape(name, "[N, 3]", rows)
    return rows


def read_rows(name: str, value: object) -> tuple[PointArray, torch.device]:
    """`[N, 3]` points, which may share their memory, and the device that they came from."""
    rows = rows_of_three(name, value)
    return to_numpy(rows), rows.device


def on_cpu(name: str, value: object) -> tuple[Float64[Tensor, "n 3"], torch.device]:
    """As `read_rows`, but as a tensor that keeps its gradients."""
    rows = rows_of_three(name, value)
    return rows.cpu().double(), rows.device


def of_shape(name: str, value: object, *shape: int) -> Float64[Tensor, "..."]:
    """A float64 copy of a vector or matrix, which keeps its gradients."""
    tensor = as_tensor(name, value)
    if tensor.shape != shape:
        raise wrong_shape(name, str(list(shape)), tensor)
    return to_device(tensor, tensor.device).to(torch.float64, copy=True)


def finite_rows(points: PointArray) -> np.ndarray:
    """Which points are no holes."""
    x, y, z = np.isfinite(points).T  # several times as fast as `all` along so short an axis
    return np.asarray(x & y & z)


def finite_points(name: str, value: object) -> tuple[PointArray, torch.device]:
    """A copy of the `[N, 3]` points without holes, and the device that they came from."""
    points, device = read_rows(name, value)
    return points.compress(finite_rows(points), axis=0), device


def positive(name: str, value: object) -> float:
    """An option that must be a finite number above zero."""
    value = python_scalar(value)
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"Expected `{name}` to be a finite number > 0, got {value!r}.")
    return float(value)


def sample_count(name: str, value: object, *, minimum: int = 1) -> int:
    """An option that says how many points to draw."""
    if (count := whole_number(name, value, minimum=minimum)) > MOST_SAMPLES:
        raise ValueError(f"Expected `{name}` to be at most {MOST_SAMPLES:,}, got {count:,}.")
    return count


def to_numpy(tensor: Tensor) -> np.ndarray:
    """`tensor` in float64, which may share its memory."""
    return tensor.detach().cpu().double().numpy()


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` where float64 results for `device` go."""
    return tensor.to(float64_device(device))


def to_tensor(values: object, device: torch.device) -> Float64[Tensor, "..."]:
    """A result for the user."""
    return torch.tensor(values, dtype=torch.float64, device=float64_device(device))
