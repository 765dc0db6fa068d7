"""`RunScores`: a score, or a curve, for each run in each scene or task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from rri_metrics.compare._stats.sample import means_by, starts
from rri_metrics.compare._study.columns import groups, rows_by_code

# The roles that identify a run's score. A cluster is a unit of several scenes, such as a building.
KEYS = ("policy", "task", "cluster", "scene", "run")


@dataclass(frozen=True)
class RunScores:
    """A row for each run in each scene or task. Indexing picks rows, as in an array."""

    keys: pd.DataFrame  # The codes of `KEYS`.
    values: Float[np.ndarray, " runs *points"]
    rows: Int[np.ndarray, " runs"]  # How many of the table's rows are behind each value.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray) -> "RunScores":
        return RunScores(self.keys.iloc[which], self.values[which], self.rows[which])

    def codes(self, role: str) -> Int[np.ndarray, " runs"]:
        return self.keys[role].to_numpy()

    def groups(self, roles: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each run's group by `roles`, and one run of each group."""
        return groups(*map(self.codes, roles))

    def count(self, roles: Sequence[str]) -> int:
        """The number of groups by `roles`."""
        return len(self.groups(roles)[1])

    def averaged(self, roles: Sequence[str]) -> "RunScores":
        """The mean of those that agree in `roles`, sorted by them. All other codes become 0."""
        group, examples = self.groups(roles)
        keys = self.keys.iloc[examples].assign(**{x: 0 for x in KEYS if x not in roles})
        if len(examples) == len(self):
            return RunScores(keys, self.values[examples], self.rows[examples])
        order, sizes = group.argsort(kind="stable"), np.bincount(group)
        rows = np.add.reduceat(self.rows[order], starts(sizes))
        return RunScores(keys, means_by(self.values[order], sizes), rows)

    def split(self, role: str) -> Iterator[tuple[int, "RunScores"]]:
        """Each code of `role`, with its runs."""
        return ((code, self[runs]) for code, runs in rows_by_code(self.codes(role)).items())
