"""`rri-metrics report`."""

import os
from pathlib import Path
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._notes import as_flag
from rri_metrics.cli._input import load
from rri_metrics.compare._report.request import PAGE, TITLE, ReportRequest
from rri_metrics.compare._show.folder import replaceable

with needs_extra("report"):
    from rri_metrics.compare._report.page import write_page


def run(flags: dict[str, Any]) -> None:
    folder = Path(os.path.expanduser(flags["out"]))
    # A pattern may reach the tables of the report that this one replaces.
    earlier = {os.path.realpath(folder / name) for name in replaceable(folder, [PAGE])}
    given = load(flags, skip=earlier)
    request = ReportRequest(
        given.resampling,
        as_flag,
        title=flags.get("title", TITLE),
        baseline=flags["baseline"],
        steps=given.options.get("steps"),
        statistic=flags["statistic"],
        files=given.files,
        command=flags["command"],
        notes=given.notes,
    )
    print(write_page(given.study, request, folder))
