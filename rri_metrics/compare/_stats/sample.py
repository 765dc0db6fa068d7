"""One policy's scores, and how they were sampled.

A stretch is some consecutive entries of an array. `sizes` cuts an array into stretches.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Sample:
    """A score for each run in each group. A group is a scene or a task, and all weigh the same.

    Attributes:
        values: The scores. A curve has a column for each of its points.
        groups: Each run's group, counted from 0, in ascending order.
        labels: Each run's label. One that recurs across groups stands for one trained model.
        over_groups: Whether the groups are the independent units, as scenes are. Otherwise the
            groups are fixed, as a benchmark's tasks are, and the runs are the units.
    """

    values: Float[np.ndarray, " runs *points"]
    groups: Int[np.ndarray, " runs"]
    labels: Int[np.ndarray, " runs"]
    over_groups: bool = False

    @cached_property
    def sizes(self) -> Int[np.ndarray, " groups"]:
        """The number of runs in each group."""
        return np.bincount(self.groups)

    @cached_property
    def group_means(self) -> Float[np.ndarray, " groups *points"]:
        return means_by(self.values, self.sizes)

    @cached_property
    def mean(self) -> float:
        return float(self.group_means.mean())

    @property
    def units(self) -> Float[np.ndarray, " units *points"]:
        """The scores that are independent of each other."""
        return self.group_means if self.over_groups else self.values

    @property
    def strata(self) -> Int[np.ndarray, " strata"]:
        """The lengths of the stretches of `units` that were sampled alike."""
        return np.array([len(self.sizes)]) if self.over_groups else self.sizes

    @cached_property
    def models(self) -> Int[np.ndarray, " runs"]:
        """`labels`, counted from 0."""
        return np.unique(self.labels, return_inverse=True)[1]

    @property
    def shares_models(self) -> bool:
        """Whether there are several models, and one of them was scored in several groups."""
        return bool(1 < self.models.max() + 1 < len(self.models))


def starts(sizes: Int[np.ndarray, " stretches"]) -> Int[np.ndarray, " stretches"]:
    """Where each of several stretches begins, if they stand one after the other."""
    first: np.ndarray = sizes.cumsum() - sizes
    return first


def means_by(
    values: Float[np.ndarray, " values *points"], sizes: Int[np.ndarray, " stretches"]
) -> Float[np.ndarray, " stretches *points"]:
    """The mean of each stretch of `values`."""
    means: np.ndarray = (np.add.reduceat(values, starts(sizes)).T / sizes).T
    return means


def deviations(
    values: Float[np.ndarray, " values"], sizes: Int[np.ndarray, " stretches"]
) -> Float[np.ndarray, " values"]:
    """Each value minus the mean of its stretch."""
    return difference(values, means_by(values, sizes).repeat(sizes))


def difference(values: np.ndarray | float, others: np.ndarray | float) -> np.ndarray:
    """`values - others`, but zero where they differ only by the rounding of their sums."""
    gaps = np.subtract(values, others)
    return np.where(abs(gaps) <= rounding(others), 0.0, gaps)


def rounding(size: np.ndarray | float) -> np.ndarray | float:
    """How far a few sums and quotients can move a number of this size."""
    return 8 * _EPSILON * np.abs(size)
