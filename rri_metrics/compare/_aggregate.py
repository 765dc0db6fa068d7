"""Scores on a benchmark of many tasks, after Agarwal et al. (2021)."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rri_metrics._wording import counted, some
from rri_metrics.compare._bootstrap import AGGREGATES, aggregates, improvement, profile
from rri_metrics.compare._resampler import Resampler
from rri_metrics.compare._tidy import (
    ascending,
    averaged_steps,
    check_some_finite,
    direction,
    find_policy,
    means_by_policy,
    warn,
)


def aggregate_scores(
    table: pd.DataFrame,
    score: str,
    *,
    policy: str = "policy",
    task: str | None = "task",
    run: str | None = "seed",
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "stratified",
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
        task: The column that names the task, or `None` for one task.
        run: The column that tells a task's runs apart, or `None` for one run.
        resamples: The number of bootstrap resamples.
        seed: The same seed gives the same intervals, whatever the order of the rows.
        bootstrap: `"stratified"` is rliable's, and too narrow below ten runs. `"rescaled"` draws
            n - 1 of a task's n runs and widens the interval by t / z. `"shared"` does so with the
            same runs for all tasks, for one model per run that is scored on every task.

    Returns:
        The columns `policy`, `statistic`, `value`, `low` and `high`.
    """
    resampler = Resampler(score, bootstrap, resamples, seed)
    scores = _run_scores(table, score, resampler, policy, task, run)
    resampler.note_missing_tasks({name: _tasks(own) for name, own in scores.items()})
    resampler.note_raw_scores(scores.values())
    for name, own in scores.items():
        resampler.estimate((name,), list(AGGREGATES), aggregates, own)
    result = resampler.finish(scores, "statistic")
    result.loc[(result["statistic"] == "optimality_gap") & (result["low"] < 0), "low"] = 0.0
    warn(resampler.notes)
    return result


def probability_of_improvement(
    table: pd.DataFrame,
    score: str,
    *,
    baseline: Hashable,
    policy: str = "policy",
    task: str | None = "task",
    run: str | None = "seed",
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "stratified",
    higher_is_better: bool = True,
) -> pd.DataFrame:
    r"""The chance that a run of each policy beats a run of `baseline` on a random task.

    It is the mean of $P(X > Y) + P(X = Y) / 2$ over the tasks that both have, and needs no common
    scale. The two policies' runs are resampled independently. With `higher_is_better=False` the
    lower score wins. The other arguments are those of `aggregate_scores`.

    Returns:
        The columns `policy`, `baseline`, `value`, `low` and `high`.
    """
    resampler = Resampler(score, bootstrap, resamples, seed)
    scores = _run_scores(table, score, resampler, policy, task, run)
    sign = direction(higher_is_better)
    baseline = find_policy("baseline", baseline, scores)
    if len(scores) == 1:
        raise ValueError(f"Expected a policy besides the baseline {baseline!r}, got none.")
    for name in (name for name in scores if name != baseline):
        pair = scores[name], scores[baseline]
        if unpaired := sorted(set(_tasks(pair[0])) ^ set(_tasks(pair[1]))):
            resampler.notes.append(
                f"Pairing {some([name, baseline])}: left out "
                f"{counted(len(unpaired), 'unpaired task')} ({some(unpaired)})."
            )
        paired = (sign * own[~_tasks(own).isin(unpaired)] for own in pair)
        resampler.estimate((name,), [baseline], improvement, *paired)
    result = resampler.finish(scores, "baseline")
    warn(resampler.notes)
    return _as_shares(result)


def performance_profile(
    table: pd.DataFrame,
    score: str,
    *,
    thresholds: ArrayLike | None = None,
    policy: str = "policy",
    task: str | None = "task",
    run: str | None = "seed",
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "stratified",
) -> pd.DataFrame:
    r"""The share of each policy's runs that score above each threshold, $P(X > \tau)$.

    Every task weighs the same. Each interval holds for its own threshold, not for the curve as a
    whole. By default, 101 `thresholds` span the scores evenly. The other arguments are those of
    `aggregate_scores`.

    Returns:
        The columns `policy`, `threshold` (ascending), `value`, `low` and `high`.
    """
    resampler = Resampler(score, bootstrap, resamples, seed)
    scores = _run_scores(table, score, resampler, policy, task, run)
    resampler.note_missing_tasks({name: _tasks(own) for name, own in scores.items()})
    if thresholds is None:
        every = np.concatenate(list(scores.values()))
        thresholds = np.linspace(every.min(), every.max(), 101)
    levels = ascending("thresholds", thresholds)
    for name, own in scores.items():
        resampler.estimate((name,), levels.tolist(), partial(profile, thresholds=levels), own)
    result = resampler.finish(scores, "threshold")
    warn(resampler.notes)
    return _as_shares(result)


def _run_scores(
    table: pd.DataFrame,
    score: str,
    resampler: Resampler,
    policy: str,
    task: str | None,
    run: str | None,
) -> dict[Hashable, pd.Series]:
    """Each policy's scores, indexed by task and run."""
    means = means_by_policy(table, score, resampler.notes, policy=policy, task=task, run=run)
    check_some_finite(score, means)
    for name, runs in means.items():
        resampler.check_labels(name, runs.index)
    if repeated := [name for name, runs in means.items() if (runs["size"] > 1).any()]:
        same = " and ".join(str(column) for column in (task, run) if column is not None) or policy
        resampler.notes.append(
            f"{some(repeated)}: rows with the same {same} were averaged into one run."
        )
    resampler.notes += averaged_steps(table, [score], [policy, task, run])
    return {name: runs["mean"] for name, runs in means.items()}


def _tasks(scores: pd.Series) -> pd.Index:
    return scores.index.get_level_values("task")


def _as_shares(result: pd.DataFrame) -> pd.DataFrame:
    """A stretched interval can reach past 0 and 1."""
    result[["low", "high"]] = result[["low", "high"]].clip(0, 1)
    return result
