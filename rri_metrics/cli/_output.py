"""What a command hands back, and its formats."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from rri_metrics._notes import Note, as_flag
from rri_metrics.compare._show import tables
from rri_metrics.compare._show.tables import ShownTable

JSON_VERSION = 1
_READABLE = {"text": tables.text, "markdown": tables.markdown, "latex": tables.latex}


class Answer(NamedTuple):
    """A command's result, in a form for each value of `--format`."""

    options: Mapping[str, Any]  # The arguments of the command's function.
    tables: Sequence[ShownTable]
    frames: Mapping[str, pd.DataFrame]  # For JSON.
    csv: pd.DataFrame
    plot: Callable[[], tuple[Any, Any]] | None = None  # Draws, and gives figure and axes.
    notes: Sequence[Note] = ()


def render(result: Answer, format: str, command: str) -> str:
    """The text for standard output."""
    if format == "json":
        records = {name: _records(frame) for name, frame in result.frames.items()}
        notes = [note.worded(as_flag) for note in dict.fromkeys(result.notes)]
        document = {"version": JSON_VERSION, "command": command, "options": result.options}
        return json.dumps({**document, **records, "notes": notes}, indent=2, ensure_ascii=False)
    if format == "csv":
        return tables.csv(result.csv)
    return _READABLE[format](result.tables)


def _records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """A dict for each row. JSON has no NaN or infinity, so those become null."""
    return [
        {
            key: None if isinstance(v, float) and not math.isfinite(v) else v
            for key, v in row.items()
        }
        for row in frame.to_dict("records")
    ]
