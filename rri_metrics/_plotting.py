"""What every plot shares: its axes, and labels that stay text."""

from typing import Any

from rri_metrics._extras import needs_extra


def figure_and_axes(ax: Any = None, **figure_kwargs: Any) -> tuple[Any, Any]:
    """The pair that every `plot()` returns, as in TorchMetrics: of `ax`, or a new one."""
    if ax is not None:
        return ax.get_figure(), ax
    with needs_extra("report"):
        import matplotlib.pyplot as plt
    figure, ax = plt.subplots(layout="constrained", **figure_kwargs)
    return figure, ax


def plain_text(label: object) -> str:
    """`label` as matplotlib must get it to draw it literally, also in a legend."""
    text = str(label).replace("$", r"\$")
    # Legends skip labels that start with an underscore.
    return f" {text}" if text.startswith("_") else text
