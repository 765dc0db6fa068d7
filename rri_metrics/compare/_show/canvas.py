"""Where a plot goes, and how much room its labels get there."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rri_metrics._plotting import figure_and_axes
from rri_metrics.compare._show.labels import as_label, ems, line_count
from rri_metrics.compare._show.ticks import readable

# A name beside the axes wraps at this many font sizes.
NAME_ROOM = 13
# In inches.
_WIDTH = 6.4
_TALLEST = 200


# The user's axes, an empty figure that may grow to hold the labels, or None for a new one.
PlotTarget = Axes | Figure | None


class Canvas(NamedTuple):
    """Makes the axes of a plot in `target`. All its lengths are in font sizes."""

    target: PlotTarget

    @property
    def width(self) -> float:
        if isinstance(self.target, Axes):  # With the margins that axes usually have.
            return float(1.25 * self.target.bbox.width / self.target.figure.dpi / em())
        return (_WIDTH if self.target is None else self.target.get_figwidth()) / em()

    def axes(self, height: float, wider: float = 0) -> Axes:
        """Axes in a figure of this height, `wider` than `width`. A user's own keep their size."""
        size = (self.width + wider) * em(), min(height * em(), _TALLEST)
        if isinstance(self.target, Figure):
            self.target.set_size_inches(size)
            return self.target.add_subplot()
        ax: Axes = figure_and_axes(self.target, figsize=size)[1]
        return ax

    def rows(
        self,
        names: Sequence[object],
        xlabel: str,
        row: float = 2.2,
        above: float = 0,
        beside: float = 0,
    ) -> Axes:
        """Named rows, each at least `row` high, with room for a legend `above` or `beside`."""
        labels = [as_label(name, NAME_ROOM) for name in names]
        xlabel = as_label(xlabel, max(self.width - max(map(ems, labels)) - 4, 8))
        row = max(row, 0.6 + height_of(max(labels, key=line_count)))
        ax = self.axes(above + row * len(labels) + height_of(xlabel) + 4, wider=beside)
        ax.set_yticks(range(len(labels)), labels)
        ax.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))
        readable(ax, ax.xaxis)
        ax.grid(axis="x", color="0.92")
        ax.set_axisbelow(True)
        return ax


def em() -> float:
    """The font size, in inches."""
    return float(rcParams["font.size"]) / 72


def height_of(label: str) -> float:
    """In font sizes."""
    return 1.3 * line_count(label)


def legend_size(names: Sequence[object]) -> tuple[float, float]:
    """The width and height of a legend of one column."""
    labels = [as_label(name, NAME_ROOM) for name in names]
    return max(map(ems, labels)) + 4.5, sum(height_of(label) + 0.5 for label in labels) + 1
