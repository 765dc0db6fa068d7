"""`rri-metrics compare`."""

from typing import Any

from rri_metrics.cli._input import Input
from rri_metrics.cli._output import Answer
from rri_metrics.compare import compare_policies


def run(options: dict[str, Any]) -> Answer:
    table = Input(options).read([options["score"]], [options["policy"], options["unit"]])
    result = compare_policies(table, **options)
    summary, differences = result.summary.reset_index(), result.differences.reset_index()
    frames = {"summary": summary, "differences": differences}
    csv = summary if options["baseline"] is None else differences
    return Answer(options, result._tables(), frames, csv, result.plot)
