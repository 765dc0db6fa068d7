"""`rri-metrics curves`."""

from functools import partial
from typing import Any

from rri_metrics.cli._input import Input
from rri_metrics.cli._output import Answer
from rri_metrics.compare import _tables, learning_curves, plot_learning_curves


def run(options: dict[str, Any]) -> Answer:
    source = Input(options)
    table = source.read([options["score"]], [options["policy"]], "task", "run", "step")
    options |= source.found(table)
    parse_steps(options)
    result = learning_curves(table, **options)
    title = f"{options['statistic']} of {options['score']} by policy and step"
    # Tasks need not share a scale, so each is rounded on its own.
    parts = result.groupby("task", sort=False) if options.get("by_task") else [(None, result)]
    tables = [_tables.table(title, part, "95% interval") for _, part in parts]
    plot = partial(plot_learning_curves, result)
    return Answer(options, tables, {"curves": result}, result, plot)


def parse_steps(options: dict[str, Any]) -> None:
    """One whole number is a number of points."""
    match options.get("steps"):
        case [points] if points.is_integer():
            options["steps"] = int(points)
