"""A table as columns of text, and its parts where it is too wide for a page."""

import math
from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from rri_metrics.compare._show.labels import ems

# In font sizes: what fits across A4 paper, and the least that a name gets before it wraps.
_PAGE_WIDTH = 64
_NAME_WIDTH = 10


class ShownColumn(NamedTuple):
    """Cells that are rounded already, but not yet escaped for any format."""

    cells: list[str]  # The heading comes first.
    numeric: bool
    # If given, each cell is followed by its interval, and marked as "best", "tied" or "".
    intervals: Sequence[str] = ()
    marks: Sequence[str] = ()
    arrow: str = ""  # After the heading: "↑", "↓" or nothing.
    group: str = ""  # A heading above those of several columns.

    @property
    def wraps(self) -> bool:
        """Whether it holds a name that is too long to stay on one line."""
        names = self.cells[:1] if self.numeric else self.cells
        return max(map(ems, names)) > _NAME_WIDTH

    @property
    def least_width(self) -> float:
        """On a page, with its padding."""
        # The factors allow for the small type of intervals and the bold type of headings.
        cells = ems(max(self.cells[1:], key=len, default=""))
        interval = 0.85 * ems(max(self.intervals, key=len, default=""))
        name = min(1.15 * ems(f"{self.cells[0]} {self.arrow}"), _NAME_WIDTH)
        padding = 1.6 if self.marks else 0.9
        return padding + max(name, cells + interval if self.numeric else min(cells, _NAME_WIDTH))


class ShownTable(NamedTuple):
    """What each of the formats in `tables` writes out."""

    title: str
    columns: list[ShownColumn]
    rule: int = 0  # The number of rows above a rule, if there is one.
    footnote: str = ""  # `explained` fills in its "<best>" and "<tied>".

    @property
    def groups(self) -> list[tuple[str, list[ShownColumn]]]:
        """The columns under each upper heading, if there are any."""
        if not any(column.group for column in self.columns):
            return []
        return [(name, list(own)) for name, own in groupby(self.columns, lambda c: c.group)]

    def parts(self) -> list["ShownTable"]:
        """Tables that each fit a page and have one upper heading. All repeat the rows' names."""
        names = list(takewhile(lambda column: not column.numeric, self.columns))
        room = _PAGE_WIDTH - sum(column.least_width for column in names)
        return [
            ShownTable(group, [*names, *part], self.rule)
            for group, own in groupby(self.columns[len(names) :], lambda column: column.group)
            for part in _evenly(list(own), room)
        ]

    def explained(self, best: str = "Bold", tied: str = "Underlined") -> str:
        """The footnote, with what marks the best and the tied cells in one format."""
        return self.footnote.replace("<best>", best, 1).replace("<tied>", tied, 1)


def _evenly(columns: Sequence[ShownColumn], room: float) -> list[Sequence[ShownColumn]]:
    """The fewest stretches of about equally many columns that each fit `room`."""
    widths = [column.least_width for column in columns]
    for count in range(1, len(columns) + 1):
        size = math.ceil(len(columns) / count)
        starts = range(0, len(columns), size)
        if all(sum(widths[start : start + size]) <= room for start in starts):
            break
    return [columns[start : start + size] for start in starts]
