"""The statistics of a benchmark of many tasks, after Agarwal et al. (2021).

Each is prepared once from an `Urn`, and then maps the picks of many resamples to their values.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

from rri_metrics.compare._stats.sample import starts
from rri_metrics.compare._stats.urn import Picks, Urn

Resampled = Float[np.ndarray, "resamples values"]
# From the `Picks` of each policy to a value, or a row of them, for each resample.
Statistic = Callable[..., np.ndarray]
# From an `Urn` of each policy to a `Statistic`. It does once what all resamples have in common.
Prepare = Callable[..., Statistic]


def mean(runs: Urn) -> Statistic:
    task_means = _task_means(runs)
    return lambda picks: task_means(picks).mean(axis=1)


def median(runs: Urn) -> Statistic:
    """Of the tasks' means, or of the runs if there is one task."""
    if len(runs.sizes) == 1:
        return lambda picks: np.median(runs.scores.take(picks), axis=1)
    task_means = _task_means(runs)
    return lambda picks: np.median(task_means(picks), axis=1)


def iqm(runs: Urn) -> Statistic:
    """The interquartile mean of the runs, in which every task weighs the same."""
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


def optimality_gap(runs: Urn) -> Statistic:
    """The mean shortfall from a score of 1."""
    gaps, weights = _shortfall(runs.scores), runs.weights.repeat(runs.draws)
    return lambda picks: gaps.take(picks) @ weights


AGGREGATES = {prepare.__name__: prepare for prepare in (mean, median, iqm, optimality_gap)}


def aggregates(runs: Urn, names: Sequence[str]) -> Statistic:
    """Several of `AGGREGATES`."""
    statistics = [AGGREGATES[name](runs) for name in names]
    return lambda picks: np.column_stack([statistic(picks) for statistic in statistics])


def of_task_means(runs: Urn, name: str) -> Statistic:
    """One of `AGGREGATES` with each task's mean as a single run, for tasks that are scenes."""
    task_means = _task_means(runs)
    weights = np.full((1, len(runs.sizes)), 1 / len(runs.sizes))
    of_rows: dict[str, Statistic] = {
        "mean": lambda means: means.mean(axis=1),
        "median": lambda means: np.median(means, axis=1),
        "iqm": lambda means: _interquartile_mean(np.sort(means, axis=1), weights),
        "optimality_gap": lambda means: _shortfall(means).mean(axis=1),
    }
    return lambda picks: of_rows[name](task_means(picks))


def improvement(runs: Urn, rival: Urn) -> Statistic:
    """The chance that a run beats the rival's run on a random task. A tie counts half."""
    # A resample only changes how often each run counts, so the runs are ranked just once.
    below, up_to = _places(runs, rival)
    ranks = np.lexsort((rival.scores, rival.first)).argsort()
    earlier = starts(rival.draws).repeat(runs.sizes)  # The rival's draws in the tasks before.
    weights = (runs.weights / rival.draws).repeat(runs.draws)

    def statistic(picks: Picks, rival_picks: Int[np.ndarray, "resamples rivals"]) -> Resampled:
        # `before[:, k]` is the number of the rival's draws whose rank is below k.
        before = _tally(ranks.take(rival_picks) + 1, len(ranks) + 1).cumsum(axis=1)
        beaten = (before[:, below] + before[:, up_to]) / 2 - earlier
        chance: np.ndarray = np.take_along_axis(beaten, picks, axis=1) @ weights
        return chance[:, None].clip(0, 1)

    return statistic


def profile(runs: Urn, thresholds: Float[np.ndarray, " thresholds"]) -> Statistic:
    """The share of runs above each of the ascending `thresholds`."""
    # How many thresholds each run fails to pass. Tallies of these run from the highest one down.
    missed = len(thresholds) - thresholds.searchsorted(runs.scores)

    def statistic(picks: Picks) -> Resampled:
        weights = np.tile(runs.weights.repeat(runs.draws), len(picks))
        above = _tally(missed.take(picks), len(thresholds) + 1, weights).cumsum(axis=1)
        # The total is 1 but for rounding; dividing by it makes "all runs" exactly 1.
        shares: np.ndarray = above[:, :-1] / above[:, -1:]
        return shares[:, ::-1]

    return statistic


def _places(runs: Urn, rival: Urn) -> list[Int[np.ndarray, " runs"]]:
    """Where each run would stand among the rival's, sorted by task and value: first and last."""
    ours, theirs = (np.split(each.scores, each.starts[1:]) for each in (runs, rival))
    tasks = list(zip(ours, map(np.sort, theirs), rival.starts, strict=True))
    return [
        np.concatenate([start + other.searchsorted(own, side) for own, other, start in tasks])
        for side in ("left", "right")
    ]


def share_beaten(runs: Urn, rival: Urn) -> Float[np.ndarray, " runs"]:
    """For each run, the share of the rival's runs on its task that it beats. A tie counts half."""
    beaten = np.mean(_places(runs, rival), axis=0) - rival.starts.repeat(runs.sizes)
    shares: np.ndarray = beaten / rival.sizes.repeat(runs.sizes)
    return shares


def _shortfall(scores: np.ndarray) -> np.ndarray:
    short: np.ndarray = np.maximum(1 - scores, 0)
    return short


def _task_means(runs: Urn) -> Statistic:
    first = starts(runs.draws)
    return lambda picks: np.add.reduceat(runs.scores.take(picks), first, axis=1) / runs.draws


def _interquartile_mean(
    scores: Float[np.ndarray, "resamples draws"], weights: Float[np.ndarray, "#resamples draws"]
) -> Float[np.ndarray, " resamples"]:
    """Of ascending `scores`, without those that lie wholly in an outer quarter of the weight."""
    rounding = scores.shape[1] * np.finfo(np.float64).eps
    tops = weights.cumsum(axis=1)
    kept = weights * ((tops > 0.25 + rounding) & (tops - weights < 0.75 - rounding))
    middle: np.ndarray = (scores[:, None] @ kept[:, :, None]).ravel() / kept.sum(axis=1)
    return middle


def _tally(bins: Picks, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`bincount` of each row."""
    flat = (bins + size * np.arange(len(bins))[:, None]).ravel()
    return np.bincount(flat, weights, minlength=size * len(bins)).reshape(-1, size)
