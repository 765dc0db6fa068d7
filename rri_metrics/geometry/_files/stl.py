"""STL, binary or ASCII: three corners for each triangle."""

import numpy as np

from rri_metrics.geometry._files.parts import Part, check_size
from rri_metrics.geometry._files.text import check_width, coordinates, lines_of

HEADER = 84  # bytes, of which the last four count the facets
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(data: bytes) -> list[Part]:
    size = HEADER + FACET.itemsize * int.from_bytes(data[HEADER - 4 : HEADER], "little")
    if b"\0" in data[:200] or len(data) == size:  # Binary files may start with "solid" too.
        check_size(len(data), size, "bytes, as a binary STL")
        corners = np.frombuffer(data, FACET, offset=HEADER)["corners"].reshape(-1, 3).astype(float)
    else:
        lines = [line.lower() for line in lines_of(data)]
        if not lines or not lines[-1].startswith("endsolid"):
            raise ValueError("it does not end with `endsolid`, so it is cut or no STL file.")
        rows = [line for line in lines if line.startswith("vertex")]
        facets = sum(line.startswith("facet") for line in lines)
        if len(rows) != 3 * facets:
            raise ValueError(
                f"expected 3 vertices in each of {facets:,} facets, got {len(rows):,}."
            )
        check_width(rows, 4)
        corners = coordinates(rows, (1, 2, 3))
    return [Part(corners, lambda: np.arange(len(corners), dtype=np.int64).reshape(-1, 3))]
