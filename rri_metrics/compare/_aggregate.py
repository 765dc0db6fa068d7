"""Scores on a benchmark of many tasks, after Agarwal et al. (2021)."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from rri_metrics._notes import Note, Option, Refusal, Several, warn
from rri_metrics.compare import _resampled
from rri_metrics.compare._finding import Finding, mostly_seeds
from rri_metrics.compare._resampled import bounds_of, clipped, resampling
from rri_metrics.compare._show import tables
from rri_metrics.compare._stats import statistics
from rri_metrics.compare._stats.bootstrap import Bootstrapped, Resampling, bootstrap
from rri_metrics.compare._study.compared import Compared, compared
from rri_metrics.compare._study.options import StudyOptions, ascending
from rri_metrics.compare._study.scores import StudyScore
from rri_metrics.compare._study.study import Study, resolve


def aggregate_scores(
    table: pd.DataFrame,
    score: str,
    *,
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "auto",
    **options: Unpack[StudyOptions],
) -> pd.DataFrame:
    r"""Four summaries of each policy's scores over many tasks, with bootstrap intervals.

    Every task weighs the same, so a run weighs 1 / (runs of its task). Scenes count as tasks.

    - `mean` and `median` are those of the task means. With one task, `median` is that of the runs.
    - `iqm` is the weighted mean of the runs, without those that lie wholly in the lowest or the
      highest quarter of the weight. Of equal scores, the lighter run counts as the lower. With
      equally many runs per task, it is `scipy.stats.trim_mean(x, 0.25)`.
    - `optimality_gap` is the weighted mean of $\max(1 - x, 0)$. A score that is better when
      lower, or has a `scale`, gets none.

    Runs are resampled within each task, so an interval says what new runs on these same tasks
    might give.

    Args:
        table: One row per run, or per run and step.
        score: The column of scores. It is pooled over the tasks as it is, or after `normalize`.
        resamples: The number of bootstrap resamples, at most a million.
        seed: The same seed gives the same intervals, whatever the order of the rows.
        bootstrap: `"stratified"` is rliable's: n of each task's n runs, and the percentiles as
            they are. `"rescaled"` draws n - 1 and widens the interval by t / z. `"shared"` does so
            with the same run labels for all tasks. `"auto"` is `"rescaled"` with the seed margin.
        **options: How the table is read: see `StudyOptions`.

    Returns:
        The columns `policy`, `statistic`, `value`, `low` and `high`.
    """
    study = resolve(table, [score], options)
    how = resampling(study, bootstrap, resamples, seed)
    finding = aggregates(benchmark(study, study.scores[0]), how)
    warn(finding.notes)
    return finding.frame


def probability_of_improvement(
    table: pd.DataFrame,
    score: str,
    *,
    baseline: Hashable,
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "auto",
    **options: Unpack[StudyOptions],
) -> pd.DataFrame:
    r"""The chance that a run of each policy beats a run of `baseline` on a random task.

    It is the mean of $P(X > Y) + P(X = Y) / 2$ over the tasks, or of $P(X < Y) + P(X = Y) / 2$ if
    lower is better, and needs no common scale. The two policies' runs are resampled
    independently. The other arguments are those of `aggregate_scores`.

    Returns:
        The columns `policy`, `baseline`, `value`, `low` and `high`.
    """
    study = resolve(table, [score], options)
    how = resampling(study, bootstrap, resamples, seed)
    rival = study.find_policy("baseline", baseline)
    if len(study.policies) == 1:
        raise ValueError(f"Expected a policy besides the baseline {baseline!r}, got none.")
    pairs = [(policy, rival) for policy in study.policies if policy != rival]
    finding = improvements(benchmark(study, study.scores[0]), pairs, how)
    warn(finding.notes)
    return finding.frame


def performance_profile(
    table: pd.DataFrame,
    score: str,
    *,
    thresholds: ArrayLike | None = None,
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "auto",
    **options: Unpack[StudyOptions],
) -> pd.DataFrame:
    r"""The share of each policy's runs that score above each threshold, $P(X > \tau)$.

    Every task weighs the same. Each interval holds for its own threshold, not for the curve as a
    whole, and has no width where all runs lie on one side. By default, 101 `thresholds` span the
    scores evenly. The other arguments are those of `aggregate_scores`.

    Returns:
        The columns `policy`, `threshold` (ascending), `value`, `low` and `high`.
    """
    study = resolve(table, [score], options)
    how = resampling(study, bootstrap, resamples, seed)
    finding = profiles(benchmark(study, study.scores[0]), how, thresholds)
    warn(finding.notes)
    return finding.frame


def benchmark(study: Study, score: StudyScore) -> Compared:
    """The final scores on the tasks, or scenes, that all policies have. Runs are never paired."""
    return compared(replace(study, paired=None), score)


def aggregates(
    scores: Compared, how: Resampling, names: Sequence[str] = tuple(statistics.AGGREGATES)
) -> Finding:
    """What `aggregate_scores` gives, for the statistics called `names`."""
    _resampled.check_shared(scores, how)
    study, score = scores.study, scores.score
    names = [name for name in names if name != "optimality_gap" or score.has_gap]
    prepare = partial(statistics.aggregates, names=names)
    limits = np.transpose([bounds_of(name, score) for name in names])
    found = {
        policy: clipped(bootstrap(prepare, [own], how), *limits)
        for policy, own in scores.samples.items()
    }
    rows = [
        row
        for policy, name in study.policies.items()
        for row in _resampled.rows_of([name], names, found.get(policy))
    ]
    frame = _resampled.framed(rows, ["statistic"], study, score)
    notes = _notes(scores, how, found)
    if score.looks_raw and "optimality_gap" in names:
        notes.append(
            Note(
                f"The optimality gap is the shortfall from 1, which {score.name!r} is mostly far "
                "from. To rescale it, give ",
                Option("normalize"),
                ".",
            )
        )
    title = f"{score.title} by policy{score.better}, {_heading(scores)}"
    return Finding(frame, [tables.table(title, frame, f"{study.level} interval")], notes)


def improvements(scores: Compared, pairs: Sequence[tuple[int, int]], how: Resampling) -> Finding:
    """For each pair of policies' codes, the chance that the first beats the second."""
    _resampled.check_shared(scores, how)
    study, score = scores.study, scores.score
    if not score.sign:
        raise Refusal(
            f"The name {score.name!r} does not say which way is better. Give ",
            Option("lower_is_better"),
            " or ",
            Option("higher_is_better"),
            ".",
        )
    # With the sign, higher is better.
    merits = {
        policy: replace(own, values=score.sign * own.values)
        for policy, own in scores.samples.items()
    }
    rows = []
    found: dict[int, Bootstrapped] = {}
    certain = []
    for pair in pairs:
        chance = None
        if all(policy in merits for policy in pair):
            chance = clipped(
                bootstrap(statistics.improvement, [merits[policy] for policy in pair], how), 0, 1
            )
            found |= dict.fromkeys(pair, chance)
            # A few runs that all win do not make the chance certain.
            _, low, high = chance.estimates[0]
            if how.kind == "auto" and low == high:
                chance.estimates[0, 1:] = np.nan
                certain.append(" against ".join(map(study.quoted, pair)))
        rows += _resampled.rows_of([study.policies[pair[0]]], [study.policies[pair[1]]], chance)
    frame = _resampled.framed(rows, ["baseline"], study, score)
    title = f"The chance of a better {score.title} than the baseline's, {_heading(scores)}"
    table = tables.table(title, frame, f"{study.level} interval")
    notes = _notes(scores, how, found)
    if certain:
        start = "No interval for a chance that is the same in every resample: "
        notes.append(Note(start, Several(tuple(certain)), "."))
    return Finding(frame, [table], notes)


def profiles(scores: Compared, how: Resampling, thresholds: ArrayLike | None = None) -> Finding:
    """What `performance_profile` gives."""
    _resampled.check_shared(scores, how)
    if thresholds is None:
        every = np.concatenate([sample.values for sample in scores.samples.values()])
        thresholds = np.linspace(every.min(), every.max(), 101)
    levels = ascending("thresholds", thresholds)
    prepare = partial(statistics.profile, thresholds=levels)
    found = {
        policy: clipped(bootstrap(prepare, [own], how), 0, 1)
        for policy, own in scores.samples.items()
    }
    rows = [
        row
        for policy, name in scores.study.policies.items()
        for row in _resampled.rows_of([name], levels.tolist(), found.get(policy))
    ]
    frame = _resampled.framed(rows, ["threshold"], scores.study, scores.score)
    return Finding(frame, [], _notes(scores, how, found))


def _heading(scores: Compared) -> str:
    if scores.unit == "run":
        return scores.heading
    facts = [f"over the runs on {scores.extent}", scores.when]
    return ", ".join(filter(None, [*facts, "normalised" if scores.score.normalized else ""]))


def _notes(scores: Compared, how: Resampling, found: dict[int, Bootstrapped]) -> list[Note]:
    study = scores.study
    # These intervals are over runs, also where the study's unit is the scene.
    named = {
        study.quoted(policy): (replace(scores.samples[policy], over_groups=False), own)
        for policy, own in found.items()
    }
    notes = [*study.notes, *scores.notes, *_resampled.bootstrap_notes(study, how, named)]
    if any(own.seeded for own in found.values()):
        notes.append(mostly_seeds(study))
    return notes
