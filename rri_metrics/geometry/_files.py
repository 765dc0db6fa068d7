"""Read meshes and point clouds from files."""

import io
import os
import re
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import Points
from rri_metrics.geometry._formats import PREPARE, lines_of
from rri_metrics.geometry._mesh import Mesh, check_indices

Part = tuple[Points, np.ndarray]  # vertices and faces; a cloud has no faces
NO_FACES = np.empty((0, 3), dtype=np.int64)


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """The triangles of a PLY, OBJ, OFF, STL or GLB file: float64 vertices and int64 faces.

    Scene transforms are applied, polygons are split into triangles, and nothing is merged. No other
    file is opened. An OBJ file declares no size, so a cut one cannot be noticed.

    Raises:
        ValueError: If the file is empty, cut, of another format, or a point cloud.
    """
    found = read_mesh_or_points(path)
    if not isinstance(found, Mesh):
        raise ValueError(
            f"Cannot read {path} as a mesh: it holds points but no faces. Use `read_points`."
        )
    return found


def read_points(path: str | os.PathLike[str]) -> Float64[Tensor, "points 3"]:
    """The points of an XYZ, PLY, OBJ, OFF, STL or GLB file. Of a mesh, they are its vertices.

    Scene transforms are applied, and nothing is merged or dropped. XYZ and OBJ files declare no
    size, so a cut one cannot be noticed.

    Raises:
        ValueError: If the file is empty, cut, or of another format.
    """
    return _join(_read(Path(path)))[0]


def read_mesh_or_points(path: str | os.PathLike[str]) -> Mesh | Float64[Tensor, "points 3"]:
    """As `read_mesh` if the file has faces, and else as `read_points`."""
    parts = _read(Path(path))
    meshes = [(vertices, faces) for vertices, faces in parts if len(faces)]
    return Mesh(*_join(meshes)) if meshes else _join(parts)[0]


def _join(parts: list[Part]) -> tuple[Tensor, Tensor]:
    vertices, faces = zip(*parts, strict=True)
    starts = np.cumsum([0, *map(len, vertices[:-1])])
    shifted = [own + start for own, start in zip(faces, starts, strict=True)]
    return torch.from_numpy(np.concatenate(vertices)), torch.from_numpy(np.concatenate(shifted))


def _read(path: Path) -> list[Part]:
    kind, kinds = path.suffix[1:].lower(), [*PREPARE, "xyz"]
    if kind not in kinds:
        raise ValueError(f"Cannot read {path}: expected a name ending in .{', .'.join(kinds)}.")
    if not (data := path.read_bytes()):
        raise ValueError(f"Cannot read {path}: it is empty.")
    try:
        parts = _read_xyz(data) if kind == "xyz" else _read_scene(PREPARE[kind](data), kind)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # On a damaged file, trimesh raises all kinds.
        cause = error if isinstance(error, ValueError) else f"it is damaged ({error!r})."
        raise ValueError(f"Cannot read {path} as {kind.upper()}: {cause}") from error
    if not parts:
        raise ValueError(f"Cannot read {path} as {kind.upper()}: it holds no points.")
    return parts


def _read_scene(data: bytes, kind: str) -> list[Part]:
    with needs_extra("geometry"):
        import trimesh
    # Given no path, trimesh can open no other file. The last two options keep the vertices' order.
    try:
        scene = trimesh.load_scene(
            io.BytesIO(data),
            kind,
            process=False,
            skip_materials=True,
            maintain_order=True,
            fix_texture=False,
        )
    except ValueError as error:
        if "unexpected length" not in str(error):
            raise
        raise ValueError(
            "its size does not fit its header. It is cut, or it mixes triangles with other "
            "polygons; save those as ASCII, or triangulated."
        ) from error
    parts = []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        geometry = scene.geometry[name]
        if isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud) and len(geometry.vertices):
            vertices = np.asarray(geometry.vertices, dtype=np.float64)
            faces = np.asarray(getattr(geometry, "faces", NO_FACES), dtype=np.int64).reshape(-1, 3)
            check_indices(faces, vertices)
            if not np.array_equal(transform, np.eye(4)):  # which would spread a NaN over its row
                vertices = vertices @ transform[:3, :3].T + transform[:3, 3]
            parts.append((vertices, faces))
    return parts


def _read_xyz(data: bytes) -> list[Part]:
    """Not by trimesh, which takes decimal commas for separators and lets ragged rows shift."""
    rows = [line.rstrip(",;") for line in lines_of(data) if not line.startswith("//")]
    rows = [row for row in rows if row]
    if rows and re.match(r"\W*x\W+y\W+z\b", rows[0], re.IGNORECASE):
        del rows[0]
    if not rows:
        return []
    delimiter = next((mark for mark in ";\t," if mark in rows[0]), "\t")
    table = np.loadtxt(rows, delimiter=None if delimiter == "\t" else delimiter, ndmin=2)
    if table.shape[1] < 3:
        raise ValueError(f"expected x, y and z in each line, got {rows[0]!r}.")
    return [(table[:, :3], NO_FACES)]
