"""The Object File Format: counts, vertices, then polygons."""

import re
from functools import partial

from rri_metrics.geometry._files.parts import Part, check_size, cut_polygons
from rri_metrics.geometry._files.text import coordinates, lines_of, whole_numbers


def read(data: bytes) -> list[Part]:
    text = "\n".join(lines_of(data))
    # ModelNet's files have the counts on the first line.
    if not (found := re.match(r"(?:ST)?[CN]*OFF\s*(\d+)[ \t]+(\d+).*\n?", text)):
        raise ValueError("it does not start with `OFF` and the numbers of vertices and faces.")
    vertex_count, face_count = map(int, found.groups())
    rows = text[found.end() :].splitlines()
    check_size(len(rows), vertex_count + face_count, "rows")
    sizes, corners = [], []
    for row in rows[vertex_count:]:
        words = row.split()  # A colour may follow the corners.
        (size,) = whole_numbers(words[:1], row)
        if not 0 <= size < len(words):
            raise ValueError(f"the line {row!r:.80} is cut: expected {size + 1} values.")
        sizes.append(size)
        corners += whole_numbers(words[1 : size + 1], row)
    vertices = coordinates(rows[:vertex_count])
    return [Part(vertices, partial(cut_polygons, vertices, sizes, corners))]
