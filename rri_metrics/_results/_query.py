"""What is asked of the files."""

from collections.abc import Sequence
from typing import NamedTuple

from rri_metrics._results._paths import Pattern

STEP = "step"


class Query(NamedTuple):
    """The names to read. Without `scores`, a reader offers all that its file has."""

    scores: Sequence[str] = ()
    labels: Sequence[str] = ()
    step: str | None = None
    wide: Pattern | None = None
    decimal: str | None = None
    # Those of `labels` and `step` that may be absent, if they are absent from all files.
    optional: Sequence[str] = ()
    # Those of `labels` that are only looked at: where one is missing, it is empty.
    glimpsed: Sequence[str] = ()
    keeps_others: bool = False

    @property
    def columns(self) -> list[str]:
        """The names by which the header of a table is recognised."""
        names = [*self.labels, self.step, *(() if self.wide else self.scores)]
        return [name for name in names if name is not None and name not in self.glimpsed]

    def requires(self, name: str) -> bool:
        return name not in self.optional and name not in self.glimpsed

    def wants(self, score: str) -> bool:
        return not self.scores or score in self.scores
