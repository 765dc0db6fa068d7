"""Bootstrap intervals for any of the statistics in `statistics`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from rri_metrics.compare._stats.sample import Sample
from rri_metrics.compare._stats.seeds import excess, jackknife
from rri_metrics.compare._stats.statistics import (
    AGGREGATES,
    Prepare,
    Statistic,
    of_task_means,
    share_beaten,
)
from rri_metrics.compare._stats.student import Spread, spread_of_mean, summed
from rri_metrics.compare._stats.urn import Urn

BOOTSTRAPS = ("auto", "stratified", "rescaled", "shared")
# Numbers in one block of resamples, which should stay in the processor's cache.
_BLOCK = 2**15
# Resampled values held at once. Past this, the percentiles of several rounds are averaged.
_HELD = 2**21
_SMALLEST_ROUND = 4_000
# Past this, the jackknife leaves out several models at a time, so that its time stays linear.
_MOST_LEFT_OUT = 50
# A variance needs fewer resamples than a percentile.
_RESAMPLES_FOR_VARIANCE = 500

# For each point of a curve, the arguments of a `Prepare`: an urn for each policy. Final scores are
# a single case.
Cases = Sequence[Sequence[Urn]]


class Resampling(NamedTuple):
    """The options of a bootstrap. `kind` is one of `BOOTSTRAPS`, and `alpha` 1 - confidence.

    `"auto"` is `"rescaled"` with the seed margin, and no interval where nothing varies.
    """

    kind: str
    resamples: int
    seed: int
    alpha: float


class Bootstrapped(NamedTuple):
    estimates: Float[np.ndarray, "values 3"]  # Each value, and the ends of its interval.
    constant: bool = False  # The runs of each task all have the same score.
    seeded: bool = False  # The seed margin is most of at least half of the intervals.


def bootstrap(prepare: Prepare, samples: Sequence[Sample], how: Resampling) -> Bootstrapped:
    """Resample the runs within each group of `samples`, which are the arguments of `prepare`.

    One draw serves all points of a curve.
    """
    cases = _cases(samples, shared=how.kind == "shared")
    values = _values(prepare, cases)
    if all(sample.sizes.max() == 1 for sample in samples):  # Single runs show no spread.
        return Bootstrapped(np.column_stack([values, np.full((len(values), 2), np.nan)]))
    per_case = len(values) // len(cases)
    constant = np.array([all(map(_is_constant, case)) for case in cases])
    if how.kind == "stratified":
        ends, _ = _resample(prepare, cases, len(values), how)
        return Bootstrapped(np.column_stack([values, *ends]), bool(constant.all()))

    ends, errors = _resample(prepare, _one_fewer(cases), len(values), how)
    # A spread that is estimated from few runs calls for Student's quantile, not the normal one.
    normal = Spread(1.0).quantile(how.alpha)
    stretch = [Spread(1.0, _degrees(case)).quantile(how.alpha) / normal for case in cases]
    ends = values + (ends - values) * np.repeat(stretch, per_case)
    result = Bootstrapped(np.column_stack([values, *ends]), bool(constant.all()))
    if how.kind != "auto":
        return result
    result.estimates[constant.repeat(per_case), 1:] = np.nan
    if not any(sample.shares_models for sample in samples):
        return result
    return _widened(result, _margins(prepare, samples, errors, how.alpha))


def bootstrap_groups(name: str, sample: Sample, how: Resampling) -> Bootstrapped:
    """Resample the groups, each as the mean of its runs, for the one of `AGGREGATES` so named."""
    count = len(sample.sizes)
    as_runs_of_one_group = Sample(sample.group_means, np.zeros(count, int), np.arange(count))
    result = bootstrap(AGGREGATES[name], [as_runs_of_one_group], how)
    if how.kind != "auto" or not sample.shares_models:
        return result
    # The seed margin needs the variance that independent runs within the groups would give.
    prepare = partial(of_task_means, name=name)
    few = how._replace(resamples=min(how.resamples, _RESAMPLES_FOR_VARIANCE))
    _, errors = _resample(prepare, _one_fewer(_cases([sample])), len(result.estimates), few)
    return _widened(result, _margins(prepare, [sample], errors, how.alpha))


def _cases(samples: Sequence[Sample], *, shared: bool = False) -> Cases:
    urns = [
        [
            Urn(scores, sample.groups, sample.labels if shared else None)
            for scores in sample.values.reshape(len(sample.values), -1).T
        ]
        for sample in samples
    ]
    return list(zip(*urns, strict=True))


def _one_fewer(cases: Cases) -> Cases:
    return [[urn.one_fewer() for urn in case] for case in cases]


def _is_constant(urn: Urn) -> bool:
    """Whether the runs of each task all have the same score."""
    return bool((urn.scores == urn.scores[urn.first]).all())


def _side_by_side(prepare: Prepare, cases: Cases) -> Statistic:
    """One statistic whose columns are those of all cases."""
    statistics = [prepare(*case) for case in cases]
    return lambda *picks: np.column_stack([statistic(*picks) for statistic in statistics])


def _values(prepare: Prepare, cases: Cases) -> Float[np.ndarray, " values"]:
    """The statistic of the runs as they are."""
    values: np.ndarray = _side_by_side(prepare, cases)(*(urn.each_once for urn in cases[0]))[0]
    return values


def _resample(
    prepare: Prepare, cases: Cases, size: int, how: Resampling
) -> tuple[Float[np.ndarray, "2 values"], Float[np.ndarray, " values"]]:
    """The percentile interval and the standard deviation of each of `size` resampled values."""
    statistic, urns = _side_by_side(prepare, cases), cases[0]
    generator = np.random.default_rng(how.seed)
    block = max(1, _BLOCK // max(size, *(len(urn.scores) for urn in urns)))
    rounds = math.ceil(how.resamples / max(_HELD // size, _SMALLEST_ROUND))
    ends, variances = np.zeros((2, size)), np.zeros(size)
    for index in range(rounds):
        count = (how.resamples + index) // rounds  # Over all rounds, these sum to `resamples`.
        values = np.empty((count, size))
        for start in range(0, len(values), block):
            part = values[start : start + block]
            part[:] = statistic(*(urn.resample(len(part), generator) for urn in urns))
        found = np.quantile(values, [how.alpha / 2, 1 - how.alpha / 2], axis=0)
        ends += (found - ends) / (index + 1)  # A running mean.
        variances += values.var(axis=0) / rounds
    return ends, np.sqrt(variances)


def _degrees(urns: Sequence[Urn]) -> float:
    """The degrees of freedom of the spread that resampling `urns` shows."""
    sizes = np.concatenate([urn.sizes for urn in urns])
    if urns[0].shared:
        return float(sizes[sizes > 1].min() - 1)
    values = urns[0].scores
    if len(urns) == 2:
        # Two policies meet by rank, on no common scale: a run counts as the share that it beats.
        values = np.concatenate([share_beaten(*urns), share_beaten(*urns[::-1])])
    return spread_of_mean(values, sizes).degrees


def _margins(
    prepare: Prepare, samples: Sequence[Sample], errors: Float[np.ndarray, " values"], alpha: float
) -> Float[np.ndarray, " values"]:
    """How far each value's seed margin reaches. `errors` are those of independent runs."""
    jackknives = []  # For each policy, a spread for each value.
    for place, sample in enumerate(samples):
        parts = sample.models % _MOST_LEFT_OUT
        if parts.max() == 0:  # One model has no others to differ from.
            continue
        without_each = []
        for part in range(parts.max() + 1):
            reduced = list(samples)
            reduced[place] = _without(sample, parts == part)
            without_each.append(_values(prepare, _cases(reduced)))
        jackknives.append([jackknife(values) for values in np.transpose(without_each)])
    by_value = zip(errors, *jackknives, strict=True)
    return np.array([excess(summed(spreads), error).reach(alpha) for error, *spreads in by_value])


def _without(sample: Sample, runs: Bool[np.ndarray, " runs"]) -> Sample:
    """A group that would lose all its runs keeps them, or the statistic would be another one."""
    emptied = np.bincount(sample.groups, ~runs) == 0
    kept = ~runs | emptied[sample.groups]
    return Sample(sample.values[kept], sample.groups[kept], sample.labels[kept])


def _widened(result: Bootstrapped, margins: Float[np.ndarray, " values"]) -> Bootstrapped:
    """Add `margins` to each side of the intervals, in quadrature."""
    values, low, high = result.estimates.T
    # A percentile interval need not hold its value. Such an end moves only for a margin.
    below, above = np.maximum(values - low, 0), np.maximum(high - values, 0)
    wider_low = np.where(margins > 0, values - np.hypot(below, margins), low)
    wider_high = np.where(margins > 0, values + np.hypot(above, margins), high)
    seeded = bool((wider_high - wider_low > 2 * (high - low)).mean() >= 0.5)
    return Bootstrapped(np.column_stack([values, wider_low, wider_high]), result.constant, seeded)
