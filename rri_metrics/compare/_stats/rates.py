"""Intervals for scores between two bounds, above all for successes and failures."""

import math

import numpy as np
from jaxtyping import Float

from rri_metrics.compare._stats.sample import Sample, means_by
from rri_metrics.compare._stats.student import Spread

ScoreBounds = tuple[float, float]


def all_at(bounds: ScoreBounds, sample: Sample) -> bool:
    """Whether each unit is a whole success or a whole failure."""
    return math.isfinite(bounds[1] - bounds[0]) and bool(np.isin(sample.units, bounds).all())


def wilson(
    sample: Sample, spread: Spread, bounds: ScoreBounds, alpha: float
) -> tuple[float, float]:
    """How far Wilson's interval reaches below and above the mean.

    Units that lie between the bounds count as the number of successes and failures whose mean
    would vary as much. That number is estimated, so the quantile is then Student's.
    """
    span = bounds[1] - bounds[0]
    share, units = min(max((sample.mean - bounds[0]) / span, 0), 1), float(len(sample.units))
    if all_at(bounds, sample) and len(sample.strata) == 1:
        spread = spread._replace(degrees=math.inf)
    elif spread.error > 1e-12 * span and 0 < share < 1:  # A smaller error is rounding.
        units = share * (1 - share) / (spread.error / span) ** 2
    pull = spread.quantile(alpha) ** 2 / units
    root = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    # The solutions of (share - x)² = pull x (1 - x), in a form that is exact at 0 and at 1.
    below, above = (span * (s - s**2 / (s + pull / 2 + root)) for s in (share, 1 - share))
    return below, above


def bonett_price(sample: Sample, baseline: Sample, bounds: ScoreBounds) -> tuple[float, Spread]:
    """The centre and spread of a paired difference of rates: one win and one loss are added."""
    wins, sizes = _padded_rates(sample.units > baseline.units, sample)
    losses, _ = _padded_rates(sample.units < baseline.units, sample)
    return _mean_of_strata(wins - losses, (wins + losses - (wins - losses) ** 2) / sizes, bounds)


def agresti_caffo(sample: Sample, baseline: Sample, bounds: ScoreBounds) -> tuple[float, Spread]:
    """Likewise for an unpaired one: each policy gets one more success and one more failure."""
    own, own_sizes = _padded_rates(sample.units == bounds[1], sample)
    other, other_sizes = _padded_rates(baseline.units == bounds[1], baseline)
    variances = own * (1 - own) / own_sizes + other * (1 - other) / other_sizes
    return _mean_of_strata(own - other, variances, bounds)


def _padded_rates(
    hits: np.ndarray, sample: Sample
) -> tuple[Float[np.ndarray, " strata"], Float[np.ndarray, " strata"]]:
    """Each stratum's rate and size after one hit and one miss are shared out over all strata."""
    sizes, added = sample.strata, 1 / len(sample.strata)
    padded = sizes + 2 * added
    return (means_by(hits.astype(float), sizes) * sizes + added) / padded, padded


def _mean_of_strata(
    gaps: Float[np.ndarray, " strata"], variances: Float[np.ndarray, " strata"], bounds: ScoreBounds
) -> tuple[float, Spread]:
    span = bounds[1] - bounds[0]
    return span * float(gaps.mean()), Spread(span * math.sqrt(variances.sum()) / len(gaps))
