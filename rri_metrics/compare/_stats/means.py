"""`estimate` and `contrast`: the interval of a policy's mean, and of a difference of two means."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rri_metrics.compare._stats import rates
from rri_metrics.compare._stats.sample import Sample, deviations, difference, means_by, rounding
from rri_metrics.compare._stats.seeds import NO_MARGIN, dominates, noise_of_mean, seed_margin
from rri_metrics.compare._stats.student import (
    Spread,
    joint_p_value,
    joint_reach,
    spread_of_mean,
    summed,
)


class Method(NamedTuple):
    """How intervals are made. `textbook` leaves out the margins for seeds and for skew."""

    alpha: float = 0.05
    bounds: tuple[float, float] = (-math.inf, math.inf)
    textbook: bool = False

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]


class Estimate(NamedTuple):
    """A value and its interval, whose ends are NaN if there is none."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan  # Of a difference.
    constant: bool = False  # There is no interval because the scores do not vary.
    seeded: bool = False  # The seed margin is most of the interval.

    @property
    def with_ends(self) -> tuple[float, float, float]:
        return self.value, self.low, self.high


def estimate(sample: Sample, method: Method) -> Estimate:
    """A policy's mean, with Wilson's interval between two bounds and else Student's."""
    mean, alpha = sample.mean, method.alpha
    spread = spread_of_mean(sample.units, sample.strata)
    if math.isnan(spread.error):
        return Estimate(mean)
    margin = NO_MARGIN if method.textbook else seed_margin([noise_of_mean(sample)])
    if math.isfinite(method.span):
        below, above = rates.wilson(sample, spread, method.bounds, alpha)
    elif not spread.error and not margin.error:
        return Estimate(mean, constant=True)
    elif method.textbook:
        below = above = spread.reach(alpha)
    else:
        below, above = _skewed_reach(sample, spread, alpha)
    low = max(mean - math.hypot(below, margin.reach(alpha)), method.bounds[0])
    high = min(mean + math.hypot(above, margin.reach(alpha)), method.bounds[1])
    return Estimate(mean, low, high, seeded=dominates(margin, (below + above) / 2, alpha))


def contrast(sample: Sample, baseline: Sample, method: Method, *, paired: bool) -> Estimate:
    """`sample` minus `baseline`. The p-value is the level at which the interval touches 0.

    Both must have the same groups, and if they are `paired` the same units.
    """
    if paired:
        gaps = paired_gaps(sample, baseline)
        centre = gap = gaps.mean
        spread = _spread_of_gaps(gaps, baseline)
    else:
        centre = gap = float(difference(sample.mean, baseline.mean))
        spread = summed(spread_of_mean(each.units, each.strata) for each in (sample, baseline))
    if math.isnan(spread.error):
        return Estimate(gap)

    margin = NO_MARGIN
    if not method.textbook:
        noisy = _after_pairing(sample, baseline) if paired else [sample, baseline]
        margin = seed_margin([noise_of_mean(each) for each in noisy])
        if rates.all_at(method.bounds, sample) and rates.all_at(method.bounds, baseline):
            # Successes and failures. These intervals are not centred on the gap itself.
            adjusted = rates.bonett_price if paired else rates.agresti_caffo
            centre, spread = adjusted(sample, baseline, method.bounds)
    if not spread.error and not margin.error:
        p_value = _sign_test(gaps) if paired else _permutation_test(sample, baseline)
        return Estimate(gap, p_value=p_value, constant=True)

    seeded = dominates(margin, spread.reach(method.alpha), method.alpha)
    reach = joint_reach([spread, margin], method.alpha)
    low, high = max(centre - reach, -method.span), min(centre + reach, method.span)
    return Estimate(gap, low, high, joint_p_value([spread, margin], centre), seeded=seeded)


def paired_gaps(sample: Sample, baseline: Sample) -> Sample:
    """The difference in each unit."""
    gaps = difference(sample.units, baseline.units)
    if not sample.over_groups:
        return replace(sample, values=gaps)
    each = np.arange(len(gaps))
    return Sample(gaps, each, each, over_groups=True)


def _after_pairing(sample: Sample, baseline: Sample) -> list[Sample]:
    """What is left of the models' noise once both policies' scores in a unit are subtracted."""
    if not sample.over_groups:  # Runs that are paired by their labels are one model per label.
        return [paired_gaps(sample, baseline)]
    return [
        replace(own, values=difference(own.values, other.group_means[own.groups]))
        for own, other in ((sample, baseline), (baseline, sample))
    ]


def _skewed_reach(sample: Sample, spread: Spread, alpha: float) -> tuple[float, float]:
    """How far the interval reaches below and above the mean.

    The side of the skewness g gets |g| (2t² + 1) / (3 sqrt(n)) more standard errors. That is twice
    Johnson's (1978) term, which in simulation left log-normal means short of their coverage.
    """
    if not spread.error:
        return 0.0, 0.0
    weighed = deviations(sample.units, sample.strata) / sample.strata.repeat(sample.strata)
    skew = float(((weighed / np.hypot.reduce(weighed)) ** 3).sum())  # g / sqrt(n)
    t = spread.quantile(alpha)
    extra = skew * (2 * t**2 + 1) / 3
    return (t + max(-extra, 0)) * spread.error, (t + max(extra, 0)) * spread.error


def _spread_of_gaps(gaps: Sample, baseline: Sample) -> Spread:
    """Of the mean of paired differences. It is 0 if they vary only by rounding."""
    spread = spread_of_mean(gaps.units, gaps.strata)
    # The gaps 0.7 - 0.6 and 0.9 - 0.8 differ in their last digits only.
    if spread.error <= rounding(float(abs(baseline.units).max())) / len(gaps.units) ** 0.5:
        return spread._replace(error=0.0)
    return spread


def _sign_test(gaps: Sample) -> float:
    """The exact p-value of gaps that are constant in each stratum."""
    if not _one_way(gaps.units):
        return math.nan
    return min(1.0, 2 * 0.5 ** np.count_nonzero(gaps.units))


def _permutation_test(sample: Sample, baseline: Sample) -> float:
    """The exact p-value of two policies whose scores are constant in each stratum."""
    gaps = difference(*(means_by(each.units, each.strata) for each in (sample, baseline)))
    if not _one_way(gaps):
        return math.nan
    sizes = zip(sample.strata[gaps != 0].tolist(), baseline.strata[gaps != 0].tolist(), strict=True)
    return min(1.0, 2 / math.prod(math.comb(own + other, own) for own, other in sizes))


def _one_way(gaps: Float[np.ndarray, " gaps"]) -> bool:
    """Only then is no other arrangement of the same scores as extreme, which the tests rely on."""
    return bool((gaps >= 0).all() or (gaps <= 0).all())
