"""Which policy is best, and which others cannot be told from it."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rri_metrics.compare._stats.means import Estimate, Method, contrast
from rri_metrics.compare._stats.sample import Sample, difference
from rri_metrics.compare._stats.student import holm

# Past this many policies, pairs without the best count in Holm's rule but are not tested. That can
# only add ties, and keeps the time linear.
_MOST_TESTED = 50


class Ranking(NamedTuple):
    order: list[int]  # The policies, from the best mean to the worst.
    best: set[int]  # Those with the best mean.
    tied: set[int]  # The others that are not shown to be worse.
    leads: dict[int, Estimate]  # The first policy minus each other one.


def rank(samples: Mapping[int, Sample], method: Method, sign: int, *, paired: bool) -> Ranking:
    """`sign` is 1 if a higher score is better, and -1 if a lower one is.

    The best is picked from the data, so any pair could have been tested: Holm's rule counts all.
    """
    order = sorted(samples, key=lambda policy: -sign * samples[policy].mean)
    first, *others = order
    leads = {
        other: contrast(samples[first], samples[other], method, paired=paired) for other in others
    }
    if len(order) <= _MOST_TESTED:
        pairs = combinations((samples[policy] for policy in others), 2)
        rest = [contrast(*pair, method, paired=paired).p_value for pair in pairs]
    else:
        rest = [1.0] * math.comb(len(others), 2)
    adjusted = holm(np.array([*(lead.p_value for lead in leads.values()), *rest], dtype=float))
    # `adjusted` begins with the leads, and the rest of it only served the correction.
    best = {policy for policy in order if not difference(samples[policy].mean, samples[first].mean)}
    worse = {other for other, p in zip(others, adjusted, strict=False) if p < method.alpha}
    return Ranking(order, best, set(order) - best - worse, leads)
