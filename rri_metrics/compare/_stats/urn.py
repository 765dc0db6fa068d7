"""Drawing runs with replacement, task by task."""

import copy

import numpy as np
from jaxtyping import Float, Int

from rri_metrics.compare._stats.sample import starts

# A row for each resample. It holds the indices of the runs that were drawn, task after task.
Picks = Int[np.ndarray, "resamples draws"]


class Urn:
    """One policy's scores to draw from, ordered by task and value, so input order plays no part.

    With `labels`, which all tasks must share, they are ordered and drawn by label instead.
    """

    def __init__(
        self,
        scores: Float[np.ndarray, " runs"],
        tasks: Int[np.ndarray, " runs"],
        labels: Int[np.ndarray, " runs"] | None = None,
    ) -> None:
        self.shared = labels is not None
        self.scores = scores[np.lexsort((scores if labels is None else labels, tasks))]
        # For each task: its number of runs, and how many of them a resample draws.
        self.sizes = self.draws = np.unique(tasks, return_counts=True)[1]
        self.starts = starts(self.sizes)
        # For each run: the index of its task's first run.
        self.first = self.starts.repeat(self.sizes)

    def one_fewer(self) -> "Urn":
        """Drawing n - 1 of n runs gives a resampled mean the variance s² / n, without bias."""
        urn = copy.copy(self)
        urn.draws = np.maximum(self.sizes - 1, 1)
        return urn

    @property
    def weights(self) -> Float[np.ndarray, " tasks"]:
        """Of one draw from each task, so that every task weighs the same."""
        weights: np.ndarray = 1 / (self.draws * len(self.draws))
        return weights

    @property
    def each_once(self) -> Picks:
        """The sample as it is."""
        return np.arange(len(self.scores))[None]

    def resample(self, count: int, generator: np.random.Generator) -> Picks:
        """`count` resamples, each with `draws` runs of each task."""
        # Several times as fast as `integers` with a bound per column.
        if self.shared:
            uniform = np.tile(generator.random((count, self.draws[0])), len(self.draws))
        else:
            uniform = generator.random((count, self.draws.sum()))
        places = (uniform * self.sizes.repeat(self.draws)).astype(np.intp)
        picks: np.ndarray = self.starts.repeat(self.draws) + places
        return picks
