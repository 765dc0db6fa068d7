"""Scores on a benchmark of many tasks, after Agarwal et al. (2021)."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rri_metrics._options import whole_number
from rri_metrics._wording import counted, some
from rri_metrics.compare._bootstrap import (
    AGGREGATES,
    Runs,
    aggregates,
    bootstrap,
    improvement,
    profile,
)
from rri_metrics.compare._tidy import direction, find_policy, means_by_policy, warn

# From benchmarks/coverage.py.
_ENOUGH_RUNS = 10
_ENOUGH_RESAMPLES = 1_000


def aggregate_scores(
    table: pd.DataFrame,
    score: str,
    *,
    policy: str = "policy",
    task: str = "task",
    run: str = "seed",
    resamples: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    r"""Four summaries of each policy's normalised scores, with 95% bootstrap intervals.

    Every task weighs the same, so a run weighs 1 / (runs of its task).

    - `mean` and `median` are those of the task means.
    - `iqm` is the weighted mean of the runs, without those that lie wholly in the lowest or the
      highest quarter of the weight. Of equal scores, the lighter run counts as the lower.
    - `optimality_gap` is the weighted mean of $\max(1 - x, 0)$.

    Runs are resampled within each task, so an interval says what new runs on these same tasks
    might give. Non-finite scores are left out and rows of one run are averaged, with a warning.

    Args:
        table: One row per run.
        score: The column of scores, on a scale that all tasks share.
        policy: The column that names the policy.
        task: The column that names the task.
        run: The column that tells a task's runs apart.
        resamples: The number of bootstrap resamples.
        seed: The same seed gives the same intervals, whatever the order of the rows.

    Returns:
        The columns `policy`, `statistic`, `value`, `low` and `high`.
    """
    suite = _Suite(table, score, policy, task, run, resamples, seed)
    suite.note_missing_tasks()
    for name, scores in suite.scores.items():
        suite.estimate(name, AGGREGATES, aggregates, scores)
    warn(suite.notes())
    return suite.frame("statistic")


def probability_of_improvement(
    table: pd.DataFrame,
    score: str,
    *,
    baseline: Hashable,
    policy: str = "policy",
    task: str = "task",
    run: str = "seed",
    resamples: int = 10_000,
    seed: int = 0,
    higher_is_better: bool = True,
) -> pd.DataFrame:
    r"""The chance that a run of each policy beats a run of `baseline` on a random task.

    It is the mean of $P(X > Y) + P(X = Y) / 2$ over the tasks that both have, and needs no common
    scale. The two policies' runs are resampled independently. With `higher_is_better=False` the
    lower score wins. The other arguments are those of `aggregate_scores`.

    Returns:
        The columns `policy`, `baseline`, `value`, `low` and `high`.
    """
    suite = _Suite(table, score, policy, task, run, resamples, seed)
    sign = direction(higher_is_better)
    baseline = find_policy("baseline", baseline, suite.scores)
    if len(suite.scores) == 1:
        raise ValueError(f"Expected a policy besides the baseline {baseline!r}, got none.")
    for name in suite.scores:
        if name != baseline:
            scores, rival = suite.paired(name, baseline)
            suite.estimate(name, [baseline], improvement, sign * scores, sign * rival)
    warn(suite.notes())
    return suite.frame("baseline")


def performance_profile(
    table: pd.DataFrame,
    score: str,
    *,
    thresholds: ArrayLike | None = None,
    policy: str = "policy",
    task: str = "task",
    run: str = "seed",
    resamples: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    r"""The share of each policy's runs that score above each threshold, $P(X > \tau)$.

    Every task weighs the same. Each interval holds for its own threshold, not for the curve as a
    whole. By default, 101 `thresholds` span the scores evenly. The other arguments are those of
    `aggregate_scores`.

    Returns:
        The columns `policy`, `threshold` (ascending), `value`, `low` and `high`.
    """
    suite = _Suite(table, score, policy, task, run, resamples, seed)
    suite.note_missing_tasks()
    if thresholds is None:
        every = np.concatenate(list(suite.scores.values()))
        thresholds = np.linspace(every.min(), every.max(), 101)
    levels = np.asarray(thresholds, dtype=np.float64)
    if levels.ndim > 1 or not levels.size or not np.isfinite(levels).all():
        raise ValueError(f"Expected `thresholds` to be a list of finite numbers, got {levels}.")
    levels = np.unique(levels)
    for name, scores in suite.scores.items():
        suite.estimate(name, levels.tolist(), lambda runs: profile(runs, levels), scores)
    warn(suite.notes())
    return suite.frame("threshold")


class _Suite:
    """Each policy's run scores, indexed by task, and the estimates and notes made from them."""

    def __init__(
        self,
        table: pd.DataFrame,
        score: str,
        policy: str,
        task: str,
        run: str,
        resamples: int,
        seed: int,
    ) -> None:
        self._score = score
        self._resamples = whole_number("resamples", resamples)
        self._seed = whole_number("seed", seed, minimum=0)
        self._rows: list[tuple[object, ...]] = []
        self._few_runs: dict[Hashable, int] = {}
        self._notes: list[str] = []
        means = means_by_policy(table, score, self._notes, policy=policy, task=task, run=run)
        self.scores = {name: runs["mean"].droplevel("run") for name, runs in means.items()}
        if all(runs.empty for runs in means.values()):
            raise ValueError(f"Expected column {score!r} to hold a finite score, got none.")
        if repeated := [name for name, runs in means.items() if (runs["size"] > 1).any()]:
            self._notes.append(
                f"{some(repeated)}: rows with the same {task} and {run} were averaged into one run."
            )
        if resamples < _ENOUGH_RESAMPLES:
            self._notes.append(
                f"With {counted(resamples, 'resample')}, intervals are noisy and too narrow. "
                f"Use {_ENOUGH_RESAMPLES:,} or more."
            )

    def note_missing_tasks(self) -> None:
        tasks = {name: set(scores.index.unique()) for name, scores in self.scores.items()}
        every = set().union(*tasks.values())
        self._notes += [
            f"{str(name)!r} lacks {counted(len(every - own), 'task')} that others have "
            f"({some(sorted(every - own))}), so its figures do not compare with theirs."
            for name, own in tasks.items()
            if own != every
        ]

    def paired(self, *names: Hashable) -> list[pd.Series]:
        """Two policies' scores on the tasks that both have."""
        first, second = (self.scores[name] for name in names)
        if unpaired := sorted(set(first.index) ^ set(second.index)):
            self._notes.append(
                f"Pairing {some(names)}: left out {counted(len(unpaired), 'unpaired task')} "
                f"({some(unpaired)})."
            )
        return [scores[~scores.index.isin(unpaired)] for scores in (first, second)]

    def estimate(
        self,
        name: Hashable,
        keys: Sequence[Hashable],
        statistic: Callable[..., Callable[..., np.ndarray]],
        *scores: pd.Series,
    ) -> None:
        """Add a row for each of `keys`, which name the values of `statistic`."""
        estimates = np.full((len(keys), 3), np.nan)
        if len(scores[0]):
            samples = [Runs(own.to_numpy(), pd.factorize(own.index)[0]) for own in scores]
            estimates = bootstrap(statistic(*samples), samples, self._resamples, self._seed)
            fewest = int(min(runs.sizes.min() for runs in samples))
            if np.isnan(estimates[:, 1]).all():
                self._notes.append(
                    f"{str(name)!r} has one run per task and so no interval: it takes two or more "
                    "to see how runs vary."
                )
            elif all((runs.scores == runs.scores[runs.first]).all() for runs in samples):
                self._notes.append(
                    f"{str(name)!r} has the same score in all runs of each task, so its intervals "
                    "have no width. Other runs may still differ."
                )
            elif fewest < _ENOUGH_RUNS:
                self._few_runs[name] = fewest
        self._rows += [(name, key, *row) for key, row in zip(keys, estimates, strict=True)]

    def notes(self) -> list[str]:
        if not self._few_runs:
            return self._notes
        fewest = counted(min(self._few_runs.values()), "run")
        return [
            *self._notes,
            f"{some(self._few_runs)}: with as few as {fewest} of a task, "
            f"bootstrap intervals are too narrow. Use {_ENOUGH_RUNS} or more.",
        ]

    def frame(self, key: str) -> pd.DataFrame:
        frame = pd.DataFrame(self._rows, columns=["policy", key, "value", "low", "high"])
        frame.attrs["score"] = self._score
        return frame
