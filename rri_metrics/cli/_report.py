"""`rri-metrics report`."""

import os
from pathlib import Path
from typing import Any

from rri_metrics._results._query import STEP
from rri_metrics.cli._curves import parse_steps
from rri_metrics.cli._input import Input
from rri_metrics.cli._table import parse_layout
from rri_metrics.compare import write_report
from rri_metrics.compare._folder import replaceable


def run(options: dict[str, Any]) -> None:
    parse_layout(options)
    parse_steps(options)
    last = options.pop("last", None)  # The report needs all steps for its curves.
    source = Input(options)
    # A pattern may reach the tables of the report that this one replaces.
    folder = Path(os.path.expanduser(options["out"]))
    earlier = {os.path.realpath(folder / name) for name in replaceable(folder, [])}
    others = [file for file in source.files if os.path.realpath(file.path) not in earlier]
    source.files = others or source.files
    labels = [options[key] for key in ("policy", "unit", "by") if key in options]
    if_there = ["task", "run", "scene", *["step"] * (last is None)]
    table = source.read(
        options["scores"], labels, *["step"] * (last is not None), if_there=if_there
    )
    if STEP in table or "scene" not in table:  # Scores by scene need neither tasks nor runs.
        source.note_assumed(table, ["task", "run"])
    options |= source.found(table) | {"last": 1 if last is None else last}
    files = [file.path for file in source.files]
    print(write_report(table, **options, files=files, notes=source.notes))
