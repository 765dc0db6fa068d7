"""What is asked of the files."""

from collections.abc import Sequence
from typing import NamedTuple

from rri_metrics._results._patterns import Pattern

STEP = "step"


class Query(NamedTuple):
    """The names to read. Without `scores`, a format offers all that its file has."""

    scores: Sequence[str] = ()
    labels: Sequence[str] = ()  # Those that were asked for, and all `placeholders`.
    step: str | None = None  # The tables' column of steps.
    wide: Pattern | None = None
    decimal: str | None = None
    optional_labels: Sequence[str] = ()  # A file or a row may lack these.
    placeholders: Sequence[str] = ()  # Of the paths and of `wide`.
    step_label: str | None = None  # The placeholder that holds the steps, if one does.
    is_part: bool = False  # Whether the file at hand is a `{part}` of a resumed run.

    @property
    def needs_scores(self) -> bool:
        """Whether a table must have a column of each score. A part may end before it logs one."""
        return not self.wide and not self.is_part

    @property
    def columns(self) -> list[str]:
        """The names to look for in a table."""
        names = [
            *self.labels,
            *self.optional_labels,
            self.step,
            *(() if self.wide else self.scores),
        ]
        return [name for name in names if name is not None]

    @property
    def header(self) -> list[str]:
        """The names by which the header of a table is recognised."""
        return [name for name in self.columns if name not in self.placeholders]

    def wants(self, score: str) -> bool:
        return not self.scores or score in self.scores
