"""What every plot shares: its axes, lines that can be told apart, and labels that stay text."""

from typing import Any

from rri_metrics._extras import needs_extra

_DASHES = ("-", "--", ":", "-.")


def pyplot() -> Any:
    with needs_extra("report"):
        import matplotlib.pyplot as plt
    return plt


def figure_and_axes(ax: Any = None, **figure_kwargs: Any) -> tuple[Any, Any]:
    """The pair that every `plot()` returns, as in TorchMetrics: of `ax`, or a new one."""
    if ax is not None:
        return ax.get_figure(), ax
    figure, ax = pyplot().subplots(layout="constrained", **figure_kwargs)
    ax.set_prop_cycle(line_styles())
    return figure, ax


def line_styles() -> Any:
    """The user's cycle of colours, then the same again with other dashes."""
    plt = pyplot()
    cycle = plt.rcParams["axes.prop_cycle"]
    return cycle if {"linestyle", "dashes"} & cycle.keys else plt.cycler(linestyle=_DASHES) * cycle


def plain_text(label: object) -> str:
    """`label` as matplotlib must get it to draw it literally, also in a legend."""
    text = str(label).replace("$", r"\$")
    # Legends skip labels that start with an underscore.
    return f" {text}" if text.startswith("_") else text
