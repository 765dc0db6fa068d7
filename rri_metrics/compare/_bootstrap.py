"""The stratified bootstrap, and the statistics that it is used on.

A resample is a row of `picks`: for each run, the index of the run of the same task that takes its
place. A statistic maps many such rows to one row of values each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

Picks = Int[np.ndarray, "resamples runs"]
Values = Float[np.ndarray, "resamples values"]

AGGREGATES = ("mean", "median", "iqm", "optimality_gap")
# Numbers in one block of resamples, which should stay in the processor's cache.
_BLOCK = 2**15
# Resampled values held at once. Past this, the percentiles of several rounds are averaged.
_HELD = 2**21
_SMALLEST_ROUND = 4_000


class Runs:
    """One policy's scores, ordered by task and then by value, so that input order plays no part."""

    def __init__(self, scores: Float[np.ndarray, " runs"], tasks: Int[np.ndarray, " runs"]) -> None:
        self.scores = scores[np.lexsort((scores, tasks))]
        self.sizes = np.unique(tasks, return_counts=True)[1]
        self.starts = self.sizes.cumsum() - self.sizes
        # For each run: its task's number of runs, and the index of the first of them.
        self.peers = self.sizes.repeat(self.sizes)
        self.first = self.starts.repeat(self.sizes)
        self.weights = 1 / (self.peers * len(self.sizes))

    def resample(self, count: int, generator: np.random.Generator) -> Picks:
        # Several times as fast as `integers` with a bound per column.
        uniform = generator.random((count, len(self.scores)))
        picks: np.ndarray = self.first + (uniform * self.peers).astype(np.intp)
        return picks


def bootstrap(
    statistic: Callable[..., np.ndarray], samples: Sequence[Runs], resamples: int, seed: int
) -> Float[np.ndarray, "values 3"]:
    """Each value of `statistic`, and the ends of its 95% percentile interval."""
    (value,) = statistic(*(np.arange(len(runs.scores))[None] for runs in samples))
    ends = np.zeros((2, len(value)))
    if all(runs.sizes.max() == 1 for runs in samples):
        return np.column_stack([value, *ends + np.nan])

    generator = np.random.default_rng(seed)
    block = max(1, _BLOCK // max(len(value), *(len(runs.scores) for runs in samples)))
    rounds = -(-resamples // max(_HELD // len(value), _SMALLEST_ROUND))
    for index in range(rounds):
        values = np.empty(((resamples + index) // rounds, len(value)))
        for start in range(0, len(values), block):
            part = values[start : start + block]
            part[:] = statistic(*(runs.resample(len(part), generator) for runs in samples))
        ends += (np.quantile(values, [0.025, 0.975], axis=0) - ends) / (index + 1)
    return np.column_stack([value, *ends])


def aggregates(runs: Runs) -> Callable[..., np.ndarray]:
    """The statistics in `AGGREGATES`."""
    # Equal scores go by weight, or the names of the tasks would decide which run the IQM drops.
    order = np.lexsort((runs.weights, runs.scores))
    ranks = order.argsort().astype(np.int32)
    sorted_scores, sorted_weights = runs.scores[order], runs.weights[order]

    def statistic(picks: Picks) -> Values:
        scores = runs.scores.take(picks)
        task_means = np.add.reduceat(scores, runs.starts, axis=1) / runs.sizes
        ranked = np.sort(ranks.take(picks), axis=1).astype(np.intp)
        iqm = _interquartile_mean(sorted_scores.take(ranked), sorted_weights.take(ranked))
        gap = np.maximum(1 - scores, 0) @ runs.weights
        return np.column_stack([task_means.mean(axis=1), np.median(task_means, axis=1), iqm, gap])

    return statistic


def improvement(runs: Runs, rival: Runs) -> Callable[..., np.ndarray]:
    """The chance that a run beats the rival's run on a random task. A tie counts half."""
    tasks = list(zip(*(np.split(r.scores, r.starts[1:]) for r in (runs, rival)), strict=True))
    first = rival.starts.repeat(runs.sizes)
    below = first + np.concatenate([theirs.searchsorted(own, "left") for own, theirs in tasks])
    up_to = first + np.concatenate([theirs.searchsorted(own, "right") for own, theirs in tasks])
    weights = runs.weights / rival.sizes.repeat(runs.sizes)

    def statistic(picks: Picks, rival_picks: Int[np.ndarray, "resamples rivals"]) -> Values:
        before = _tally(rival_picks + 1, len(rival.scores) + 1).cumsum(axis=1)
        beaten = (before[:, below] + before[:, up_to]) / 2 - first
        chance: np.ndarray = np.take_along_axis(beaten, picks, axis=1) @ weights
        return chance[:, None].clip(0, 1)

    return statistic


def profile(runs: Runs, thresholds: Float[np.ndarray, " thresholds"]) -> Callable[..., np.ndarray]:
    """The share of runs above each of the ascending `thresholds`."""
    missed = len(thresholds) - thresholds.searchsorted(runs.scores)

    def statistic(picks: Picks) -> Values:
        weights = np.tile(runs.weights, len(picks))
        above = _tally(missed.take(picks), len(thresholds) + 1, weights).cumsum(axis=1)
        # The total is 1 but for rounding; dividing by it makes "all runs" exactly 1.
        shares: np.ndarray = above[:, :-1] / above[:, -1:]
        return shares[:, ::-1]

    return statistic


def _interquartile_mean(
    scores: Float[np.ndarray, "resamples runs"], weights: Float[np.ndarray, "resamples runs"]
) -> Float[np.ndarray, " resamples"]:
    """Of ascending `scores`, without those that lie wholly in an outer quarter of the weight."""
    rounding = scores.shape[1] * np.finfo(np.float64).eps
    tops = weights.cumsum(axis=1)
    kept = weights * ((tops > 0.25 + rounding) & (tops - weights < 0.75 - rounding))
    mean: np.ndarray = np.vecdot(scores, kept) / kept.sum(axis=1)
    return mean


def _tally(bins: Picks, size: int, weights: Any = None) -> np.ndarray:
    """`bincount` of each row."""
    flat = (bins + size * np.arange(len(bins))[:, None]).ravel()
    return np.bincount(flat, weights, minlength=size * len(bins)).reshape(-1, size)
