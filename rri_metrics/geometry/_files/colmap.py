"""COLMAP's `points3D.txt`: an id, x, y, z, a colour, an error, and two numbers for each image."""

import re

from rri_metrics.geometry._files.parts import Part, check_size
from rri_metrics.geometry._files.text import coordinates, lines_of


def read(data: bytes) -> list[Part]:
    rows = lines_of(data)
    for row in rows:
        words = row.split()
        if len(words) < 8 or len(words) % 2 or not "".join([words[0], *words[4:7]]).isdigit():
            raise ValueError(
                "expected the rows of COLMAP's points3D.txt (id, x, y, z, colour, error, track), "
                f"got {row!r:.80}. Give a plain table of points the ending .xyz."
            )
    if declared := re.search(rb"# Number of points: (\d+)", data[:1000]):
        check_size(len(rows), int(declared[1]), "points")
    return [Part(coordinates(rows, (1, 2, 3)))]
