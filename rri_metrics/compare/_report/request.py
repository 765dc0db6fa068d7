"""What a report is asked for, besides its study."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from rri_metrics._notes import Note, Spelling
from rri_metrics.compare._stats.bootstrap import Resampling

PAGE = "index.html"
TITLE = "Comparison of policies"


@dataclass(frozen=True)
class ReportRequest:
    """Its fields are the arguments of `write_report`."""

    resampling: Resampling
    spell: Spelling  # Whether notes name options as arguments or as flags.
    _: KW_ONLY
    title: str
    baseline: Hashable | None
    steps: int | ArrayLike | None
    statistic: str
    files: Sequence[str]
    command: str | None
    notes: Sequence[Note]
