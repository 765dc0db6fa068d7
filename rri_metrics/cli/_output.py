"""What a command hands back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from rri_metrics.compare import _tables


class Result(NamedTuple):
    tables: list[_tables.Table]
    frames: dict[str, pd.DataFrame]
    csv: str  # Which of the frames.
    plot: Callable[[], tuple[Any, Any]]
