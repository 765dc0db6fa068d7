"""Run the `run` of a command's module, and print what it found."""

import os
from importlib import import_module
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._wording import some
from rri_metrics.cli._output import render
from rri_metrics.cli._stderr import note

_PLOTS = (".png", ".pdf", ".svg", ".jpg")


def dispatch(command: str, options: dict[str, Any]) -> None:
    """Each command has a module of its name, which is imported only when it is run."""
    format, plot = options.pop("format", "text"), options.pop("plot", None)
    if plot is not None:
        _prepare_plot(plot)
    answer = import_module(f"rri_metrics.cli._{command}").run(options)
    if answer is None:  # A report prints its own path.
        return
    for own in dict.fromkeys(answer.notes):
        note(own)
    # The result comes first in case the plot fails, and the plot is saved even if a pipe closes.
    try:
        print(render(answer, format, command), flush=True)
    finally:
        if plot is not None:
            answer.plot()[0].savefig(plot, dpi=200)


def _prepare_plot(path: str) -> None:
    """Refuse a plot that could not be saved, before the work is done."""
    with needs_extra("report"):
        import matplotlib
    matplotlib.use("agg")
    if os.path.splitext(path)[1].lower() not in _PLOTS:
        raise ValueError(f"Expected --plot to end in one of {some(_PLOTS)}, got {path!r}.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"Expected --plot to be in a folder that exists, got {path!r}.")
