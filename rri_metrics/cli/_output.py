"""What a command hands back, and its formats."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from rri_metrics.compare import _tables

JSON_VERSION = 1
_READABLE = {"text": _tables.text, "markdown": _tables.markdown, "latex": _tables.latex}


class Answer(NamedTuple):
    options: Mapping[str, Any]  # The arguments of the command's function.
    tables: Sequence[_tables.Table]
    frames: Mapping[str, pd.DataFrame]  # For JSON.
    csv: pd.DataFrame
    plot: Callable[[], tuple[Any, Any]] | None = None


def render(result: Answer, format: str, command: str, notes: Sequence[str]) -> str:
    if format == "json":
        records = {name: _records(frame) for name, frame in result.frames.items()}
        document = {"version": JSON_VERSION, "command": command, "options": result.options}
        return json.dumps({**document, **records, "notes": notes}, indent=2, ensure_ascii=False)
    if format == "csv":
        return _tables.csv(result.csv)
    return _READABLE[format](result.tables)


def _records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """JSON has no NaN or infinity."""
    return [
        {
            key: None if isinstance(v, float) and not math.isfinite(v) else v
            for key, v in row.items()
        }
        for row in frame.to_dict("records")
    ]
