"""`rri-metrics aggregate`."""

from functools import partial
from typing import Any

import pandas as pd

from rri_metrics.cli._output import Result
from rri_metrics.compare import _tables
from rri_metrics.compare._aggregate import aggregate_scores
from rri_metrics.compare._plots import plot_aggregate_scores


def aggregate(table: pd.DataFrame, **options: Any) -> Result:
    result = aggregate_scores(table, **options)
    title = f"{options['score']} by policy, each {options['task']} weighing the same"
    tables = [_tables.table(title, result, "95% interval")]
    return Result(
        tables, {"aggregates": result}, "aggregates", partial(plot_aggregate_scores, result)
    )
