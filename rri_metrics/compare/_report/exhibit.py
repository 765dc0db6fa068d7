"""One result on the page, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from rri_metrics._notes import Note
from rri_metrics.compare._show.figures import Drawing
from rri_metrics.compare._show.tables import ShownTable, csv, latex


@dataclass(frozen=True)
class Exhibit:
    """Tables, a figure or both, with the numbers behind them."""

    frame: pd.DataFrame
    tables: Sequence[ShownTable] = ()
    notes: Sequence[Note] = ()
    drawing: Drawing | None = None
    caption: str = ""
    folded_under: str = ""  # The summary that a long list is folded under. It gets no LaTeX file.

    def files(self, name: str) -> dict[str, bytes]:
        """The files that go beside the page, by their names, which begin with `name`."""
        files = {}
        if self.tables and not self.folded_under:
            files[f"{name}.tex"] = encoded(latex(self.tables))
        if len(self.frame):
            files[f"{name}.csv"] = encoded(csv(self.frame))
        if self.drawing is not None:
            files[f"{name}.pdf"] = self.drawing.pdf
        return files


def encoded(text: str) -> bytes:
    # The page lists the user's files, whose names need not be valid Unicode.
    return f"{text}\n".encode(errors="backslashreplace")
