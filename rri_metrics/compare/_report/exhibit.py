"""One result on the page, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from rri_metrics._notes import Note
from rri_metrics.compare._show.figures import Drawing
from rri_metrics.compare._show.tables import Table, csv, latex


@dataclass(frozen=True)
class Exhibit:
    """Tables, a figure or both, with the numbers behind them."""

    frame: pd.DataFrame
    tables: Sequence[Table] = ()
    notes: Sequence[Note] = ()
    drawing: Drawing | None = None
    caption: str = ""
    folded_under: str = ""  # For a long list, which is not for a paper.

    def files(self, name: str) -> dict[str, bytes]:
        files = {}
        if self.tables and not self.folded_under:
            files[f"{name}.tex"] = encoded(latex(self.tables))
        if len(self.frame):
            files[f"{name}.csv"] = encoded(csv(self.frame))
        if self.drawing is not None:
            files[f"{name}.pdf"] = self.drawing.pdf
        return files


def encoded(text: str) -> bytes:
    # The name of a file need not be valid Unicode.
    return f"{text}\n".encode(errors="backslashreplace")
