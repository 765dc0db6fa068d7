"""Wavefront OBJ: only positions and polygons."""

from functools import partial

from rri_metrics.geometry._arrays import FaceArray, PointArray
from rri_metrics.geometry._files.parts import Part, cut_polygons
from rri_metrics.geometry._files.text import coordinates, lines_of, whole_numbers

WITHOUT_GEOMETRY = {"o", "g", "s", "mtllib", "usemtl"}  # all that the file of an empty mesh holds


def read(data: bytes) -> list[Part]:
    lines = "\n".join(lines_of(data)).replace("\\\n", " ").splitlines()
    rows: list[str] = []
    polygons = []  # each line, with the number of vertices before it
    for line in lines:
        keyword = line.split(maxsplit=1)[:1]
        if keyword == ["v"]:
            rows.append(line)
        elif keyword == ["f"]:
            polygons.append((line, len(rows)))
    if not rows and any(line.split()[0] not in WITHOUT_GEOMETRY for line in lines):
        raise ValueError("it has no line that starts with `v`.")
    vertices = coordinates(rows, (1, 2, 3))
    return [Part(vertices, partial(_faces, vertices, polygons))]


def _faces(vertices: PointArray, polygons: list[tuple[str, int]]) -> FaceArray:
    sizes, corners = [], []
    for line, before in polygons:
        indices = whole_numbers([word.partition("/")[0] for word in line.split()[1:]], line)
        if len(indices) < 3:
            raise ValueError(f"the line {line!r} has fewer than three values.")
        # A negative index counts back from its own line.
        own = [index - 1 if index >= 0 else before + index for index in indices]
        if min(own) < 0 or max(own) >= len(vertices):
            raise ValueError(
                f"the line {line!r:.80} refers to no vertex; they count from 1 to {len(vertices)}."
            )
        sizes.append(len(own))
        corners += own
    return cut_polygons(vertices, sizes, corners)
