"""The share of the gap from a baseline to an oracle that a policy closes."""

import math

import numpy as np

from rri_metrics.compare._stats.means import Estimate, Method, contrast, paired_gaps
from rri_metrics.compare._stats.sample import Sample
from rri_metrics.compare._stats.seeds import NO_MARGIN, noise_of_mean, seed_margin
from rri_metrics.compare._stats.student import Spread


def recovered(policy: Sample, baseline: Sample, oracle: Sample, method: Method) -> Estimate:
    """The ratio of two paired differences, with Fieller's interval and the seed margin.

    Fieller's holds each r for which the t interval of `gains - r * gaps` holds zero. That set has
    no bounds when the gap itself could be zero.
    """
    gains, gaps = (paired_gaps(each, baseline).units for each in (policy, oracle))
    units, gap = len(gaps), float(gaps.mean())
    ratio = float(gains.mean()) / gap if gap else math.nan
    if units < 2:
        return Estimate(ratio)
    if not gap or not contrast(oracle, baseline, method, paired=True).p_value < method.alpha:
        return Estimate(ratio, -math.inf, math.inf)

    # Solved for r - ratio, where the discriminant is a sum and cannot cancel.
    covariance = np.cov((gains - ratio * gaps) / gap, gaps / gap) / units
    t = Spread(1.0, units - 1).quantile(method.alpha)
    (residual, cross), (_, noise) = t**2 * covariance
    if noise >= 1:
        return Estimate(ratio, -math.inf, math.inf)
    root = math.sqrt(cross**2 + (1 - noise) * residual)
    below, above = (root + cross) / (1 - noise), (root - cross) / (1 - noise)

    margin = NO_MARGIN
    if not method.textbook and policy is not oracle and policy is not baseline:
        # To first order, the ratio moves with policy - (1 - ratio) baseline - ratio oracle.
        terms = (policy, 1), (baseline, 1 - ratio), (oracle, ratio)
        margin = seed_margin([noise_of_mean(each).times(weight / gap) for each, weight in terms])
    more = margin.reach(method.alpha)
    return Estimate(ratio, ratio - math.hypot(below, more), ratio + math.hypot(above, more))
