"""What all results with bootstrap intervals share: their options, rows and notes."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rri_metrics._notes import Note, Option, Refusal, Several
from rri_metrics._options import whole_number
from rri_metrics._wording import counted
from rri_metrics.compare._finding import no_variation, too_few_units
from rri_metrics.compare._stats.bootstrap import BOOTSTRAPS, Bootstrapped, Resampling
from rri_metrics.compare._stats.sample import Sample
from rri_metrics.compare._study.compared import Compared
from rri_metrics.compare._study.options import expected, one_of
from rri_metrics.compare._study.scores import StudyScore
from rri_metrics.compare._study.study import Study

MOST_RESAMPLES = 1_000_000
# With fewer, intervals fall short of their level in benchmarks/coverage.py.
_ENOUGH_RESAMPLES = 1_000
_ENOUGH_STRATIFIED_RUNS = 10


def resampling(
    study: Study, bootstrap: str = "auto", resamples: int = 10_000, seed: int = 0
) -> Resampling:
    """Check the options of a bootstrap."""
    if whole_number("resamples", resamples) > MOST_RESAMPLES:
        raise expected("resamples", f"at most {MOST_RESAMPLES:,}", resamples)
    kind = one_of("bootstrap", bootstrap, BOOTSTRAPS)
    if kind == "auto" and study.textbook:
        kind = "rescaled"
    seed = whole_number("seed", seed, minimum=0)
    return Resampling(kind, int(resamples), seed, 1 - study.confidence)


def check_shared(scores: Compared, how: Resampling) -> None:
    """The shared bootstrap draws whole models, so each must have been scored everywhere."""
    if how.kind != "shared":
        return
    for policy, sample in scores.samples.items():
        if (sample.sizes < sample.models.max() + 1).any():
            place = "scene" if scores.unit == "scene" else "task"
            raise Refusal(
                f"Expected the same runs in every {place} for ",
                Option("bootstrap", "shared"),
                f", but {scores.study.quoted(policy)} lacks some. The default needs no "
                "complete grid.",
            )


def clipped(found: Bootstrapped, low: ArrayLike, high: ArrayLike) -> Bootstrapped:
    """A stretched interval can reach past what is possible. Each limit may be one per value."""
    ends = np.clip(found.estimates[:, 1:].T, np.asarray(low), np.asarray(high))
    return found._replace(estimates=np.column_stack([found.estimates[:, 0], *ends]))


def bounds_of(statistic: str, score: StudyScore) -> tuple[float, float]:
    """The range in which a statistic of `score` can lie."""
    return (0, np.inf) if statistic == "optimality_gap" else score.bounds


def rows_of(
    names: Sequence[Hashable], keys: Sequence[Hashable], found: Bootstrapped | None
) -> list[tuple[object, ...]]:
    """A row for each of `keys`, after `names`. Without a result, its numbers are NaN."""
    estimates = np.full((len(keys), 3), np.nan) if found is None else found.estimates
    return [(*names, key, *row) for key, row in zip(keys, estimates, strict=True)]


def framed(
    rows: Sequence[tuple[object, ...]], keys: Sequence[str], study: Study, score: StudyScore
) -> pd.DataFrame:
    """The frame of rows from `rows_of`. `keys` names the columns between policy and value."""
    frame = pd.DataFrame(rows, columns=["policy", *keys, "value", "low", "high"])
    # The plots label their axes and colour the policies by these.
    policies = [str(name) for name in study.policies.values()]
    frame.attrs.update(score=score.title, policies=policies, level=study.level)
    return frame


def bootstrap_notes(
    study: Study, how: Resampling, results: Mapping[str, tuple[Sample, Bootstrapped]]
) -> list[Note]:
    """Why intervals are missing or too narrow. The keys of `results` are their names."""
    lone, constant, partly_lone, few = [], [], [], []
    for name, (sample, found) in results.items():
        if sample.strata.max() == 1:
            lone.append(name)
        elif found.constant:
            constant.append(name)
        elif sample.strata.min() == 1:
            partly_lone.append(name)
        elif how.kind == "stratified" and sample.strata.min() < _ENOUGH_STRATIFIED_RUNS:
            few.append(name)
    notes = []
    if lone and study.roles.scene and not any(results[name][0].over_groups for name in lone):
        start = "No interval, since this one is over a scene's trained runs and takes two or more: "
        notes.append(Note(start, Several(tuple(lone)), "."))
    elif lone:
        notes.append(too_few_units(study, lone))
    if constant:
        notes.append(no_variation(constant))
    if partly_lone:
        start = "A task or scene with one run adds no noise to the intervals of "
        notes.append(Note(start, Several(tuple(partly_lone)), "."))
    if few:
        notes.append(
            Note(
                f"With fewer than {_ENOUGH_STRATIFIED_RUNS} runs of a task, the intervals of ",
                Option("bootstrap", "stratified"),
                " are too narrow. The default's are not.",
            )
        )
    if how.resamples < _ENOUGH_RESAMPLES:
        notes.append(
            Note(
                f"With {counted(how.resamples, 'resample')}, intervals are noisy and too narrow. ",
                "Set ",
                Option("resamples"),
                f" to {_ENOUGH_RESAMPLES:,} or more.",
            )
        )
    return notes
