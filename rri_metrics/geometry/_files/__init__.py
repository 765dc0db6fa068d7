"""Read meshes and point clouds from files.

Each format has a module whose `read` takes the file's bytes and gives its parts. Its `ValueError`
states the cause, and the file's name is added here.

General mesh libraries split polygons as fans, round to float32, skip glTF's skins and instances,
or take a cut file for a whole one. So only PCD and the cutting of polygons are left to libraries.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics.geometry._files import colmap, gltf, obj, off, pcd, ply, pts, stl, xyz
from rri_metrics.geometry._files.parts import Part, no_faces
from rri_metrics.geometry._mesh import Mesh

READERS: dict[str, Callable[[bytes], list[Part]]] = {
    ".ply": ply.read,
    ".obj": obj.read,
    ".off": off.read,
    ".stl": stl.read,
    ".glb": gltf.read_binary,
    ".gltf": gltf.read,
    ".xyz": xyz.read,
    ".pts": pts.read,
    ".pcd": pcd.read,
    ".txt": colmap.read,
}


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """The triangles of a PLY, OBJ, OFF, STL, GLB or glTF file: float64 vertices and int64 faces.

    Polygons and strips are cut into triangles, and nothing is merged. A glTF scene is read as it
    stands before any animation: with its transforms, instances, skins and default morph weights.
    No other file is opened. An OBJ file declares no size, so a cut one cannot be noticed.

    Raises:
        ValueError: If the file is blank, cut, of another format, or a point cloud. Also if a glTF
            file requires an extension that may bear on its geometry, such as Draco, meshopt or
            quantization, or unfolds to more than 50 million vertices or triangles.
    """
    found = read_mesh_or_points(path)
    if isinstance(found, Mesh):
        return found
    if len(found):
        raise ValueError(
            f"Cannot read {path} as a mesh: it holds points but no faces. Use `read_points`."
        )
    return Mesh(found, torch.from_numpy(no_faces()))


def read_points(path: str | os.PathLike[str]) -> Float64[Tensor, "points 3"]:
    """The points of an XYZ, PTS or PCD file, of COLMAP's `points3D.txt`, or a mesh's vertices.

    Nothing is merged or dropped, and faces are not looked at. In XYZ and PTS files, columns are
    separated by spaces, tabs, commas or semicolons, and comments start with `#` or `//`. A header
    says which columns are `x`, `y` and `z`; without one they are the first three. XYZ and OBJ
    files declare no size, so a cut one cannot be noticed.

    Raises:
        ValueError: If the file is blank, cut, or of another format.
    """
    return _vertices(_read(Path(path)))


def read_mesh_or_points(path: str | os.PathLike[str]) -> Mesh | Float64[Tensor, "points 3"]:
    """As `read_mesh` if the file has faces, and else as `read_points`."""
    parts = _read(Path(path))
    meshes, faces, start = [], [], 0
    with _naming(Path(path)):
        for part in parts:
            if len(own := part.faces()):
                meshes.append(part)
                faces.append(own + start)
                start += len(part.vertices)
    if not meshes:
        return _vertices(parts)
    return Mesh(_vertices(meshes), torch.from_numpy(np.concatenate(faces)))


def _vertices(parts: list[Part]) -> Float64[Tensor, "points 3"]:
    joined = np.concatenate([np.empty((0, 3)), *(part.vertices for part in parts)])
    return torch.from_numpy(np.ascontiguousarray(joined))


def _read(path: Path) -> list[Part]:
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"Cannot read {path}: expected a name ending in {', '.join(READERS)}.")
    data = path.read_bytes()
    if not data or data.isspace():
        raise ValueError(f"Cannot read {path}: it is empty.")
    with _naming(path):
        return reader(data)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the file's name before the cause of a failure."""
    start = f"Cannot read {path} as {path.suffix[1:].upper()}"
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{start}: {error}") from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"{start}: it is damaged ({error!r}).") from error
