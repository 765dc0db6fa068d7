"""The bootstrap over runs, and the statistics that it is used on.

A resample is a row of `picks`: task after task, the indices of the runs that were drawn. Each
statistic is prepared once from `Runs`, and then maps many such rows to one row of values each.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri, stdtrit

from rri_metrics.compare._student import welch_degrees

Picks = Int[np.ndarray, "resamples draws"]
Values = Float[np.ndarray, "resamples values"]
Statistic = Callable[..., np.ndarray]

BOOTSTRAPS = ("stratified", "rescaled", "shared")
# Numbers in one block of resamples, which should stay in the processor's cache.
_BLOCK = 2**15
# Resampled values held at once. Past this, the percentiles of several rounds are averaged.
_HELD = 2**21
_SMALLEST_ROUND = 4_000


class Runs:
    """One policy's scores, ordered by task and then by value, so that input order plays no part.

    With `labels`, which all tasks must share, they are ordered and drawn by label instead.
    """

    def __init__(
        self,
        scores: Float[np.ndarray, " runs"],
        tasks: Int[np.ndarray, " runs"],
        labels: Int[np.ndarray, " runs"] | None = None,
    ) -> None:
        self.shared = labels is not None
        self.scores = scores[np.lexsort((scores if labels is None else labels, tasks))]
        # For each task: its number of runs, and how many of them a resample draws.
        self.sizes = self.draws = np.unique(tasks, return_counts=True)[1]
        self.starts = _starts(self.sizes)
        # For each run: the index of its task's first run.
        self.first = self.starts.repeat(self.sizes)

    def one_fewer(self) -> "Runs":
        """Drawing n - 1 of n runs gives a resampled mean the variance s² / n, without bias."""
        runs = copy.copy(self)
        runs.draws = np.maximum(self.sizes - 1, 1)
        return runs

    @property
    def weights(self) -> Float[np.ndarray, " tasks"]:
        """Of one draw from each task, so that every task weighs the same."""
        weights: np.ndarray = 1 / (self.draws * len(self.draws))
        return weights

    def resample(self, count: int, generator: np.random.Generator) -> Picks:
        # Several times as fast as `integers` with a bound per column.
        if self.shared:
            uniform = np.tile(generator.random((count, self.draws[0])), len(self.draws))
        else:
            uniform = generator.random((count, self.draws.sum()))
        places = (uniform * self.sizes.repeat(self.draws)).astype(np.intp)
        picks: np.ndarray = self.starts.repeat(self.draws) + places
        return picks


def bootstrap(
    prepare: Callable[..., Statistic],
    cases: Sequence[Sequence[Runs]],
    resamples: int,
    seed: int,
    *,
    rescale: bool = False,
) -> Float[np.ndarray, "values 3"]:
    """The values of a statistic in each case, and the ends of their 95% intervals.

    A case holds the arguments of `prepare`. Cases, such as the steps of a curve, differ only in
    their scores, so one draw of picks serves them all.
    """
    (value,) = _side_by_side(prepare, cases)(*(np.arange(len(r.scores))[None] for r in cases[0]))
    if all(runs.sizes.max() == 1 for runs in cases[0]):
        return np.column_stack([value, *np.full((2, len(value)), np.nan)])
    if rescale:
        cases = [[runs.one_fewer() for runs in case] for case in cases]
    ends = _percentiles(_side_by_side(prepare, cases), cases[0], len(value), resamples, seed)
    if rescale:
        stretch = stdtrit([_degrees(case) for case in cases], 0.975) / ndtri(0.975)
        ends = value + (ends - value) * stretch.repeat(len(value) // len(cases))
    return np.column_stack([value, *ends])


def mean(runs: Runs) -> Statistic:
    task_means = _task_means(runs)
    return lambda picks: task_means(picks).mean(axis=1)


def median(runs: Runs) -> Statistic:
    task_means = _task_means(runs)
    return lambda picks: np.median(task_means(picks), axis=1)


def iqm(runs: Runs) -> Statistic:
    weights = runs.weights.repeat(runs.sizes)
    # Equal scores go by weight, or the names of the tasks would decide which run the IQM drops.
    order = np.lexsort((weights, runs.scores))
    ranks = order.argsort().astype(np.int32)
    sorted_scores, sorted_weights = runs.scores[order], weights[order]
    # With equal weights all resamples keep the same places, so one row of weights will do.
    rows = slice(1 if (weights == weights[0]).all() else None)

    def statistic(picks: Picks) -> Float[np.ndarray, " resamples"]:
        ranked = np.sort(ranks.take(picks), axis=1).astype(np.intp)
        return _interquartile_mean(sorted_scores.take(ranked), sorted_weights.take(ranked[rows]))

    return statistic


def optimality_gap(runs: Runs) -> Statistic:
    gaps, weights = np.maximum(1 - runs.scores, 0), runs.weights.repeat(runs.draws)
    return lambda picks: gaps.take(picks) @ weights


AGGREGATES = {prepare.__name__: prepare for prepare in (mean, median, iqm, optimality_gap)}


def aggregates(runs: Runs) -> Statistic:
    """All of `AGGREGATES`."""
    statistics = [prepare(runs) for prepare in AGGREGATES.values()]
    return lambda picks: np.column_stack([statistic(picks) for statistic in statistics])


def improvement(runs: Runs, rival: Runs) -> Statistic:
    """The chance that a run beats the rival's run on a random task. A tie counts half."""
    below, up_to = _places(runs, rival)
    ranks = np.lexsort((rival.scores, rival.first)).argsort()
    earlier = _starts(rival.draws).repeat(runs.sizes)
    weights = (runs.weights / rival.draws).repeat(runs.draws)

    def statistic(picks: Picks, rival_picks: Int[np.ndarray, "resamples rivals"]) -> Values:
        before = _tally(ranks.take(rival_picks) + 1, len(ranks) + 1).cumsum(axis=1)
        beaten = (before[:, below] + before[:, up_to]) / 2 - earlier
        chance: np.ndarray = np.take_along_axis(beaten, picks, axis=1) @ weights
        return chance[:, None].clip(0, 1)

    return statistic


def profile(runs: Runs, thresholds: Float[np.ndarray, " thresholds"]) -> Statistic:
    """The share of runs above each of the ascending `thresholds`."""
    missed = len(thresholds) - thresholds.searchsorted(runs.scores)

    def statistic(picks: Picks) -> Values:
        weights = np.tile(runs.weights.repeat(runs.draws), len(picks))
        above = _tally(missed.take(picks), len(thresholds) + 1, weights).cumsum(axis=1)
        # The total is 1 but for rounding; dividing by it makes "all runs" exactly 1.
        shares: np.ndarray = above[:, :-1] / above[:, -1:]
        return shares[:, ::-1]

    return statistic


def _side_by_side(prepare: Callable[..., Statistic], cases: Sequence[Sequence[Runs]]) -> Statistic:
    statistics = [prepare(*case) for case in cases]
    return lambda *picks: np.column_stack([statistic(*picks) for statistic in statistics])


def _percentiles(
    statistic: Statistic, samples: Sequence[Runs], size: int, resamples: int, seed: int
) -> Float[np.ndarray, "2 values"]:
    generator = np.random.default_rng(seed)
    block = max(1, _BLOCK // max(size, *(len(runs.scores) for runs in samples)))
    rounds = -(-resamples // max(_HELD // size, _SMALLEST_ROUND))
    ends = np.zeros((2, size))
    for index in range(rounds):
        values = np.empty(((resamples + index) // rounds, size))
        for start in range(0, len(values), block):
            part = values[start : start + block]
            part[:] = statistic(*(runs.resample(len(part), generator) for runs in samples))
        ends += (np.quantile(values, [0.025, 0.975], axis=0) - ends) / (index + 1)
    return ends


def _degrees(samples: Sequence[Runs]) -> float:
    """The degrees of freedom of the spread that resampling `samples` shows."""
    sizes = np.concatenate([runs.sizes for runs in samples])
    if samples[0].shared:
        return float(sizes[sizes > 1].min() - 1)
    values = samples[0].scores
    if len(samples) == 2:
        # Two policies meet by rank, on no common scale: a run counts as the share that it beats.
        values = np.concatenate([_share_beaten(*samples), _share_beaten(*samples[::-1])])
    starts = _starts(sizes)
    deviations = values - (np.add.reduceat(values, starts) / sizes).repeat(sizes)
    varied = sizes > 1
    spreads, sizes = np.hypot.reduceat(deviations, starts)[varied], sizes[varied]
    return welch_degrees(spreads / np.sqrt(sizes * (sizes - 1)), sizes)


def _places(runs: Runs, rival: Runs) -> list[Int[np.ndarray, " runs"]]:
    """Where each run would stand among the rival's, sorted by task and value: first and last."""
    ours, theirs = (np.split(each.scores, each.starts[1:]) for each in (runs, rival))
    tasks = list(zip(ours, map(np.sort, theirs), rival.starts, strict=True))
    return [
        np.concatenate([start + other.searchsorted(own, side) for own, other, start in tasks])
        for side in ("left", "right")
    ]


def _share_beaten(runs: Runs, rival: Runs) -> Float[np.ndarray, " runs"]:
    beaten = np.mean(_places(runs, rival), axis=0) - rival.starts.repeat(runs.sizes)
    shares: np.ndarray = beaten / rival.sizes.repeat(runs.sizes)
    return shares


def _task_means(runs: Runs) -> Statistic:
    starts = _starts(runs.draws)
    return lambda picks: np.add.reduceat(runs.scores.take(picks), starts, axis=1) / runs.draws


def _interquartile_mean(
    scores: Float[np.ndarray, "resamples draws"], weights: Float[np.ndarray, "#resamples draws"]
) -> Float[np.ndarray, " resamples"]:
    """Of ascending `scores`, without those that lie wholly in an outer quarter of the weight."""
    rounding = scores.shape[1] * np.finfo(np.float64).eps
    tops = weights.cumsum(axis=1)
    kept = weights * ((tops > 0.25 + rounding) & (tops - weights < 0.75 - rounding))
    middle: np.ndarray = (scores[:, None] @ kept[:, :, None]).ravel() / kept.sum(axis=1)
    return middle


def _starts(sizes: Int[np.ndarray, " tasks"]) -> Int[np.ndarray, " tasks"]:
    starts: np.ndarray = sizes.cumsum() - sizes
    return starts


def _tally(bins: Picks, size: int, weights: Any = None) -> np.ndarray:
    """`bincount` of each row."""
    flat = (bins + size * np.arange(len(bins))[:, None]).ravel()
    return np.bincount(flat, weights, minlength=size * len(bins)).reshape(-1, size)
