"""What the command line does once it has read its arguments."""

import json
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from rri_metrics._extras import needs_extra
from rri_metrics._results._paths import find_files
from rri_metrics._results._query import Query
from rri_metrics._results._read import read_files
from rri_metrics._wording import some
from rri_metrics.cli._aggregate import aggregate
from rri_metrics.cli._compare import compare
from rri_metrics.compare import _tables

JSON_VERSION = 1
_SLOW_DRAWS = 5 * 10**8
_PLOTS = (".png", ".pdf", ".svg", ".jpg")
_READABLE = {"text": _tables.text, "markdown": _tables.markdown, "latex": _tables.latex}


def run(
    *,
    command: str,
    files: Sequence[str],
    decimal: str | None,
    format: str,
    plot: str | None,
    note: Callable[[str], None],
    **options: Any,
) -> Iterator[str]:
    """Yield the output, then save the plot: a failure there does not cost the result."""
    if plot is not None:
        _prepare_plot(plot)
    labels = [options[key] for key in ("policy", "unit", "task", "run") if key in options]
    notes: list[str] = []
    table = read_files(find_files(files), Query([options["score"]], labels, decimal=decimal), notes)
    for text in notes:
        note(text)
    if len(table) * options.get("resamples", 0) > _SLOW_DRAWS:
        note(f"resampling {len(table):,} rows {options['resamples']:,} times; this takes a while")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = (compare if command == "compare" else aggregate)(table, **options)
    notes = [str(warning.message) for warning in caught]
    for text in notes:
        note(text)

    if format == "json":
        records = {name: _records(frame) for name, frame in report.frames.items()}
        document = {"version": JSON_VERSION, "command": command, "options": options}
        yield json.dumps({**document, **records, "notes": notes}, indent=2, ensure_ascii=False)
    elif format == "csv":
        yield _tables.csv(report.frames[report.csv])
    else:
        yield _READABLE[format](report.tables)
    if plot is not None:
        report.plot()[0].savefig(plot, dpi=200)


def _records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """JSON has no NaN or infinity."""
    return [
        {
            key: None if isinstance(v, float) and not math.isfinite(v) else v
            for key, v in row.items()
        }
        for row in frame.to_dict("records")
    ]


def _prepare_plot(path: str) -> None:
    """Refuse a plot that could not be saved, before the work is done."""
    with needs_extra("report"):
        import matplotlib
    matplotlib.use("agg")
    if os.path.splitext(path)[1].lower() not in _PLOTS:
        raise ValueError(f"Expected --plot to end in one of {some(_PLOTS)}, got {path!r}.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"Expected --plot to be in a folder that exists, got {path!r}.")
