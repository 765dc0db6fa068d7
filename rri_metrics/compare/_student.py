"""Inference on the means of independent units."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import bdtr, chdtrc, ndtri, stdtr, stdtrit


def _critical_value(degrees: float, confidence: float) -> float:
    return float(stdtrit(degrees, (1 + confidence) / 2))


def _standard_error(values: Float[np.ndarray, " units"]) -> float:
    # Unlike a sum of squares, `hypot` does not underflow to an interval of no width.
    spread = np.hypot.reduce(values - values.mean())
    return float(spread) / math.sqrt(len(values) * (len(values) - 1))


def _p_value(mean: float, error: float, degrees: float) -> float:
    return float(2 * stdtr(degrees, -abs(mean) / error)) if error else float(mean == 0)


def t_interval(
    values: Float[np.ndarray, " units"], confidence: float
) -> tuple[float, float, float]:
    """The mean and the ends of its Student's t interval."""
    mean = float(values.mean()) if len(values) else math.nan
    if len(values) < 2:
        return mean, math.nan, math.nan
    margin = _critical_value(len(values) - 1, confidence) * _standard_error(values)
    return mean, mean - margin, mean + margin


def t_test(values: Float[np.ndarray, " units"]) -> float:
    """The two-sided p-value of a mean of zero."""
    if len(values) < 2:
        return math.nan
    return _p_value(float(values.mean()), _standard_error(values), len(values) - 1)


def sign_test(gaps: Float[np.ndarray, " units"]) -> float:
    """The exact two-sided p-value of as many wins as losses. Ties say nothing."""
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))


def fisher_test(values: Float[np.ndarray, " units"], others: Float[np.ndarray, " others"]) -> float:
    """The exact two-sided p-value of one rate behind two independent samples of 0 and 1."""
    from scipy.stats import fisher_exact  # Slow to import.

    counts = np.array([[(x == 0).sum(), (x == 1).sum()] for x in (values, others)])
    return float(fisher_exact(counts).pvalue)


def welch(
    values: Float[np.ndarray, " units"], others: Float[np.ndarray, " others"], confidence: float
) -> tuple[float, float, float, float]:
    """The difference of two independent means, the ends of Welch's interval, and the p-value."""
    sizes = np.array([len(values), len(others)])
    gap = float(difference(values.mean(), others.mean())) if sizes.all() else math.nan
    if sizes.min() < 2:
        return gap, math.nan, math.nan, math.nan
    errors = np.array([_standard_error(values), _standard_error(others)])
    error, degrees = math.hypot(*errors), welch_degrees(errors, sizes)
    margin = _critical_value(degrees, confidence) * error
    return gap, gap - margin, gap + margin, _p_value(gap, error, degrees)


def welch_degrees(errors: Float[np.ndarray, " means"], sizes: Int[np.ndarray, " means"]) -> float:
    """Satterthwaite's degrees of freedom for a sum of means with these standard errors."""
    variances = (errors / errors.max()) ** 2 if errors.any() else np.ones(len(errors))
    return float(variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum())


def difference(means: Any, baseline: Any) -> np.ndarray:
    """`means - baseline`, but zero where they differ only by the rounding of their sums."""
    gaps = means - baseline
    return np.where(abs(gaps) <= 8 * np.finfo(np.float64).eps * abs(baseline), 0.0, gaps)


def wilson_interval(
    values: Float[np.ndarray, " units"], bounds: tuple[float, float], confidence: float
) -> tuple[float, float, float]:
    """The mean and the ends of Wilson's interval, which stay within `bounds`.

    Values between the bounds count as the number of 0-or-1 units whose mean would vary as much.
    That number is estimated, so the quantile is then Student's.
    """
    low, high = bounds
    shares = ((values - low) / (high - low)).clip(0, 1)
    share, units = float(shares.mean()), float(len(values))
    if all_or_nothing(shares):
        quantile = float(ndtri((1 + confidence) / 2))
    else:
        quantile = _critical_value(units - 1, confidence)
        if (error := _standard_error(shares)) > 1e-12:  # Less is rounding.
            units = share * (1 - share) / error**2
    pull = quantile**2 / units
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    # The roots of (share - x)² = pull x (1 - x), in a form that is exact at 0 and at 1.
    above_low, below_high = (s**2 / (s + pull / 2 + margin) for s in (share, 1 - share))
    return float(values.mean()), low + above_low * (high - low), high - below_high * (high - low)


def friedman_test(ranks: Float[np.ndarray, "blocks labels"]) -> float:
    """The p-value of no label ranking higher than another across the blocks. Ties are allowed."""
    labels = ranks.shape[1]
    centred = ranks - (labels + 1) / 2
    if not centred.any():
        return 1.0
    statistic = (labels - 1) * (centred.sum(axis=0) ** 2).sum() / (centred**2).sum()
    return float(chdtrc(labels - 1, statistic))


def all_or_nothing(values: Float[np.ndarray, "..."]) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def all_same(values: Float[np.ndarray, " units"]) -> bool:
    return bool(np.allclose(values, values[0], rtol=1e-12, atol=0))


def too_skewed(values: Float[np.ndarray, " units"]) -> bool:
    """Whether the skewness g breaks Cochran's rule, n > 25 g², by more than chance would."""
    units = len(values)
    deviation = _standard_error(values) * math.sqrt(units - 1)
    skewness = np.mean(((values - values.mean()) / deviation) ** 3)
    # Of normal values, g² is about 6 / n.
    return bool(skewness**2 > max(units / 25, 40 / units))


def holm(p_values: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Holm's step-down adjustment. A NaN is no test, and stays NaN."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def fieller_interval(
    top: Float[np.ndarray, " units"], bottom: Float[np.ndarray, " units"], confidence: float
) -> tuple[float, float, float]:
    """The ratio of two paired means, and the ends of Fieller's interval.

    It holds each r for which the t interval of `top - r * bottom` holds zero. That set has no
    bounds when the interval of `bottom` itself holds zero.
    """
    units = len(top)
    divisor = float(bottom.mean()) if units else 0.0
    ratio = float(top.mean()) / divisor if divisor else math.nan
    if units < 2:
        return ratio, math.nan, math.nan
    if not divisor:
        return ratio, -math.inf, math.inf
    # Solved for r - ratio, where the discriminant is a sum and cannot cancel.
    covariance = np.cov((top - ratio * bottom) / divisor, bottom / divisor) / units
    (residual, cross), (_, noise) = _critical_value(units - 1, confidence) ** 2 * covariance
    if noise >= 1:
        return ratio, -math.inf, math.inf
    root = math.sqrt(cross**2 + (1 - noise) * residual)
    low, high = (float(ratio + (end - cross) / (1 - noise)) for end in (-root, root))
    return ratio, low, high
