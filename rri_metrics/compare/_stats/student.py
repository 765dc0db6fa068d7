"""Standard errors with their degrees of freedom, and the intervals and p-values that they give."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from rri_metrics.compare._stats.sample import deviations, starts


class Spread(NamedTuple):
    """A standard error with its degrees of freedom. It is NaN if there are too few units."""

    error: float
    degrees: float = math.inf

    def quantile(self, alpha: float) -> float:
        """The number of standard errors that chance exceeds, either way, with probability alpha."""
        if math.isinf(self.degrees):
            return -float(ndtri(alpha / 2))
        return -float(stdtrit(self.degrees, alpha / 2))

    def reach(self, alpha: float) -> float:
        """Half the width of the interval at the level 1 - alpha."""
        return self.quantile(alpha) * self.error

    def p_value(self, distance: float) -> float:
        """The alpha at which `reach` is `distance`."""
        errors = -abs(distance) / self.error
        return 2 * float(ndtr(errors) if math.isinf(self.degrees) else stdtr(self.degrees, errors))


def summed(spreads: Iterable[Spread]) -> Spread:
    """The spread of a sum of independent terms, with Satterthwaite's degrees of freedom."""
    errors, degrees = np.array(list(spreads), dtype=float).T
    # Unlike a sum of squares, `hypot` neither underflows nor overflows.
    error = float(np.hypot.reduce(errors))
    shares = (errors / error) ** 2 if error else np.full(len(errors), 1 / len(errors))
    inverse = float((shares**2 / degrees).sum())
    return Spread(error, 1 / inverse if inverse else math.inf)


def standard_errors(
    values: Float[np.ndarray, " values"], sizes: Int[np.ndarray, " stretches"]
) -> Float[np.ndarray, " stretches"]:
    """Of the mean of each stretch of `values`. A stretch of one value gets 0."""
    lengths = np.hypot.reduceat(deviations(values, sizes), starts(sizes))
    errors: np.ndarray = lengths / np.sqrt(sizes * np.maximum(sizes - 1, 1))
    return errors


def spread_of_mean(
    units: Float[np.ndarray, " units"], strata: Int[np.ndarray, " strata"]
) -> Spread:
    """Of the mean of the strata's means. A stratum of one unit is taken to vary like the rest."""
    several = strata > 1
    if not several.any():
        return Spread(math.nan, math.nan)
    errors, sizes = standard_errors(units, strata)[several], strata[several]
    known = summed(map(Spread, errors, sizes - 1.0))
    typical_deviation = float(np.hypot.reduce(errors * np.sqrt(sizes))) / math.sqrt(len(sizes))
    borrowed = typical_deviation * math.sqrt((~several).sum())
    return Spread(math.hypot(known.error, borrowed) / len(strata), known.degrees)


def joint_reach(spreads: Sequence[Spread], alpha: float) -> float:
    """Half the width of an interval whose parts add in quadrature."""
    return math.hypot(*(spread.reach(alpha) for spread in spreads))


def joint_p_value(spreads: Sequence[Spread], distance: float) -> float:
    """The alpha at which `joint_reach` is `distance`."""
    spreads = [spread for spread in spreads if spread.error]
    least = max(spread.p_value(distance) for spread in spreads)
    if len(spreads) == 1 or not 1e-30 < least < 1:  # Below that, quantiles lose their accuracy.
        return least
    from scipy.optimize import brentq  # Slow to import.

    def excess(log_alpha: float) -> float:
        return joint_reach(spreads, math.exp(log_alpha)) / abs(distance) - 1

    return math.exp(brentq(excess, math.log(least / 2), 0))


def holm(p_values: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Holm's step-down adjustment. A NaN is no test, and stays NaN."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
