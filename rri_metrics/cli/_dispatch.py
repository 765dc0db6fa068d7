"""Run the `run` of a command's module, and print what it found."""

import os
import warnings
from importlib import import_module
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._results._cells import as_label
from rri_metrics._wording import some
from rri_metrics.cli._output import render
from rri_metrics.cli._stderr import note, with_flags

_PLOTS = (".png", ".pdf", ".svg", ".jpg")


def dispatch(command: str, options: dict[str, Any]) -> None:
    format, plot = options.pop("format", "text"), options.pop("plot", None)
    if plot is not None:
        _prepare_plot(plot)
    # As the labels in the files are.
    if options.get("baseline"):
        options["baseline"] = as_label(options["baseline"])
    if "reference" in options:
        options["reference"] = list(map(as_label, options["reference"]))
    run = import_module(f"rri_metrics.cli._{command}").run
    notes: list[str] = []

    def show(message: Warning | str, *_: Any) -> None:
        if (text := with_flags(str(message))) not in notes:
            notes.append(text)
            note(text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        if (result := run(options)) is not None:
            print(render(result, format, command, notes), flush=True)
        # Last, so that a failure here does not cost the result.
        if plot is not None:
            result.plot()[0].savefig(plot, dpi=200)


def _prepare_plot(path: str) -> None:
    """Refuse a plot that could not be saved, before the work is done."""
    with needs_extra("report"):
        import matplotlib
    matplotlib.use("agg")
    if os.path.splitext(path)[1].lower() not in _PLOTS:
        raise ValueError(f"Expected --plot to end in one of {some(_PLOTS)}, got {path!r}.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"Expected --plot to be in a folder that exists, got {path!r}.")
