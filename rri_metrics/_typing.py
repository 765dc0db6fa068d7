"""Types in a form that run-time checkers accept, and that imports no optional library."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Self, TypeAlias

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from torch import Tensor

    PlotValue: TypeAlias = Tensor | Mapping[str, Tensor] | Sequence[Tensor | Mapping[str, Tensor]]
else:
    Self = Any
    Axes = Figure = DataFrame = PlotValue = object

__all__ = ["Axes", "DataFrame", "Figure", "PlotValue", "Self"]
