"""`rri-metrics table`."""

from typing import Any

from rri_metrics.cli._input import load
from rri_metrics.cli._output import Answer
from rri_metrics.compare._policy_table import tabulate
from rri_metrics.compare._verdicts import standings


def run(flags: dict[str, Any]) -> Answer:
    given = load(flags)
    results = list(standings(given.study))
    frame, tables, notes = tabulate(given.study, results)
    options = {"unit": results[0].scores.unit_name, **given.options}
    return Answer(options, tables, {"table": frame}, frame, notes=notes)
