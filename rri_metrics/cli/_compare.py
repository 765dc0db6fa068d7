"""`rri-metrics compare`."""

from typing import Any

import pandas as pd

from rri_metrics._results._cells import as_label
from rri_metrics.cli._output import Result
from rri_metrics.compare._comparison import compare_policies


def compare(table: pd.DataFrame, baseline: str | None, **options: Any) -> Result:
    result = compare_policies(table, baseline=baseline and as_label(baseline), **options)
    frames = {
        "summary": result.summary.reset_index(),
        "differences": result.differences.reset_index(),
    }
    csv = "summary" if baseline is None else "differences"
    return Result(result._tables(), frames, csv, result.plot)
