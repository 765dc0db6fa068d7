"""PTS: rows as in XYZ. Each scan's rows may follow a line with their number."""

from itertools import pairwise

import numpy as np

from rri_metrics.geometry._files.parts import Part, check_size
from rri_metrics.geometry._files.text import lines_of, text_of
from rri_metrics.geometry._files.xyz import points_of


def read(data: bytes) -> list[Part]:
    lines = [line.rstrip(",;") for line in lines_of(data)]
    if not lines or not lines[0].isdigit():
        return [Part(points_of(text_of(data).splitlines()))]
    counts = [at for at, line in enumerate(lines) if line.isdigit()]
    scans = []
    for at, end in pairwise([*counts, len(lines)]):
        scans.append(points_of(lines[at + 1 : end]))
        check_size(len(scans[-1]), int(lines[at]), "points")
    return [Part(np.concatenate(scans))]
