"""`rri-metrics aggregate`."""

from functools import partial
from typing import Any

from rri_metrics.cli._input import Input
from rri_metrics.cli._output import Answer
from rri_metrics.cli._stderr import note
from rri_metrics.compare import _tables, aggregate_scores, plot_aggregate_scores

_SLOW_DRAWS = 5 * 10**8


def run(options: dict[str, Any]) -> Answer:
    source = Input(options)
    score, policy = options["score"], options["policy"]
    table = source.read([score], [policy], "task", "run")
    options = {"score": score, "policy": policy, **source.found(table), **options}
    if len(table) * options["resamples"] > _SLOW_DRAWS:
        note(f"resampling {len(table):,} rows {options['resamples']:,} times; this takes a while")
    result = aggregate_scores(table, **options)
    weights = f", each {options['task']} weighing the same" if options["task"] else ""
    tables = [_tables.table(f"{score} by policy{weights}", result, "95% interval")]
    plot = partial(plot_aggregate_scores, result)
    return Answer(options, tables, {"aggregates": result}, result, plot)
