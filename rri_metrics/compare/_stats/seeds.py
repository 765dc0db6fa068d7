"""The seed margin: what an interval must add when one trained model is scored in many groups.

A model's luck in training shows in all its scenes or tasks, so it does not average out over them.
Let B be a statistic's jackknife variance over the models, and R its variance if all runs were
independent. An interval that accounts for R lacks B - R.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rri_metrics.compare._stats.sample import Sample, deviations, difference
from rri_metrics.compare._stats.student import Spread, spread_of_mean, standard_errors, summed

NO_MARGIN = Spread(0.0)


class SeedNoise(NamedTuple):
    """The two standard errors of one policy's statistic that its seed margin comes from."""

    between: Spread  # The root of B.
    independent: float  # The root of R.

    def times(self, weight: float) -> "SeedNoise":
        """Of the statistic multiplied by `weight`."""
        between = self.between._replace(error=abs(weight) * self.between.error)
        return SeedNoise(between, abs(weight) * self.independent)


def seed_margin(noises: Sequence[SeedNoise]) -> Spread:
    """For a sum of independent policies' statistics."""
    between = summed(noise.between for noise in noises)
    return excess(between, math.hypot(*(noise.independent for noise in noises)))


def excess(between: Spread, independent: float) -> Spread:
    """The root of B - R, or 0."""
    if between.error <= independent:
        return NO_MARGIN
    return Spread(
        between.error * math.sqrt(1 - (independent / between.error) ** 2), between.degrees
    )


def jackknife(without_each: Float[np.ndarray, " models"]) -> Spread:
    """From a statistic's values with one model after the other left out."""
    degrees = len(without_each) - 1
    error = standard_errors(without_each, np.array([len(without_each)]))[0]
    return Spread(float(error) * degrees, degrees)


def noise_of_mean(sample: Sample) -> SeedNoise:
    """B and R of the mean of the groups' means, in time linear in the runs."""
    if not sample.shares_models:
        return SeedNoise(NO_MARGIN, 0.0)
    sizes = sample.sizes.repeat(sample.sizes)  # For each run, the size of its group.
    count = len(sample.sizes)
    if sizes.max() == 1:  # Each model has groups of its own, which go with it.
        shifts = np.bincount(sample.models, difference(sample.mean, sample.values))
        between = jackknife(shifts / (count - np.bincount(sample.models)))
        return SeedNoise(between, spread_of_mean(sample.values, np.array([count])).error)

    # How the mean changes without each run. Only a group with several runs shows its models' luck.
    changes = -deviations(sample.values, sample.sizes) / np.maximum(sizes - 1, 1) / count
    between = jackknife(np.bincount(sample.models, changes))
    independent = float(np.hypot.reduce(standard_errors(sample.values, sample.sizes))) / count
    # That luck is in the other groups too, so it counts by the models' weights in all of them.
    weights = np.bincount(sample.models, 1 / sizes)
    seen = np.bincount(sample.models, (sizes > 1) / sizes)
    return SeedNoise(between, independent).times(math.hypot(*weights) / math.hypot(*seen))


def dominates(margin: Spread, others: float, alpha: float) -> bool:
    """Whether `margin` more than doubles an interval that reaches `others` without it."""
    return math.hypot(margin.reach(alpha), others) > 2 * others
