"""Ticks whose labels give the number in full, and never run into each other."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter, Formatter, MaxNLocator

from rri_metrics.compare._show.labels import ems


class _WholeLabels(Formatter):
    """No offset or factor in a corner, where a reader overlooks it or a title covers it."""

    def __init__(self, axis: Axis, *, steps: bool) -> None:
        self._axis, self._steps = axis, steps

    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = sorted(self._axis.get_view_interval())
        if self._steps and high >= 10_000 and high - low > high / 100:
            return EngFormatter(sep="")(x)
        return self.fix_minus(f"{0 if abs(x) < 1e-9 * (high - low) else x:,.14g}")


class _RoomyTicks(MaxNLocator):
    """As many as have room for their labels. The layout changes that room, and so asks again."""

    def __init__(self, ax: Axes, axis: Axis, *, integer: bool) -> None:
        super().__init__(steps=[1, 2, 5, 10], integer=integer)
        self._ax, self._axis = ax, axis

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        across = self._axis is self._ax.xaxis
        pixels = self._ax.bbox.width if across else self._ax.bbox.height
        size = float(self._axis.majorTicks[0].label1.get_fontsize())
        length = pixels * 72 / self._ax.figure.dpi / size  # In font sizes.
        for bins in range(int(np.clip(length / 2.4, 2, 8)), 0, -1):
            self.set_params(nbins=bins)
            ticks = [x for x in super().tick_values(low, high) if low <= x <= high]
            if len(ticks) < 2 or not across:
                return ticks
            widest = max(map(ems, self._axis.get_major_formatter().format_ticks(ticks)))
            if widest + 0.8 <= length * (ticks[1] - ticks[0]) / (high - low):
                return ticks
        # Even the fewest ticks collide, so keep the outer two, or else one.
        ends = [ticks[0], ticks[-1]]
        return ends if widest + 0.8 <= length * (ends[1] - ends[0]) / (high - low) else ends[:1]


def readable(ax: Axes, axis: Axis, steps: np.ndarray | None = None) -> None:
    """Give one axis of `ax` such ticks. `steps` are its values, if it counts steps."""
    if axis.get_scale() == "linear":
        integer = steps is not None and bool((steps % 1 == 0).all())
        axis.set_major_formatter(_WholeLabels(axis, steps=steps is not None))
        axis.set_major_locator(_RoomyTicks(ax, axis, integer=integer))
