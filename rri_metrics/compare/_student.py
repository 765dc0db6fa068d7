"""Inference on the means of independent units."""

import math

import numpy as np
from jaxtyping import Float
from scipy.special import stdtr, stdtrit


def _critical_value(units: int, confidence: float) -> float:
    return float(stdtrit(units - 1, (1 + confidence) / 2))


def _standard_error(values: Float[np.ndarray, " units"]) -> float:
    # Unlike a sum of squares, `hypot` does not underflow to an interval of no width.
    spread = np.hypot.reduce(values - values.mean())
    return float(spread) / math.sqrt(len(values) * (len(values) - 1))


def t_interval(
    values: Float[np.ndarray, " units"], confidence: float
) -> tuple[float, float, float]:
    """The mean and the ends of its Student's t interval."""
    mean = float(values.mean()) if len(values) else math.nan
    if len(values) < 2:
        return mean, math.nan, math.nan
    margin = _critical_value(len(values), confidence) * _standard_error(values)
    return mean, mean - margin, mean + margin


def t_test(values: Float[np.ndarray, " units"]) -> float:
    """The two-sided p-value of a mean of zero."""
    if len(values) < 2:
        return math.nan
    mean, error = float(values.mean()), _standard_error(values)
    if error == 0:
        return float(mean == 0)
    return float(2 * stdtr(len(values) - 1, -abs(mean) / error))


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
    (residual, cross), (_, noise) = _critical_value(units, confidence) ** 2 * covariance
    if noise >= 1:
        return ratio, -math.inf, math.inf
    root = math.sqrt(cross**2 + (1 - noise) * residual)
    low, high = (float(ratio + (end - cross) / (1 - noise)) for end in (-root, root))
    return ratio, low, high
