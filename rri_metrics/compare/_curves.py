"""Learning curves: runs that log at their own steps, summarised on one grid."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from rri_metrics._notes import Note, Option, Refusal, Several, warn
from rri_metrics.compare import _resampled
from rri_metrics.compare._finding import Finding
from rri_metrics.compare._show import tables
from rri_metrics.compare._stats.bootstrap import (
    Bootstrapped,
    Resampling,
    bootstrap,
    bootstrap_groups,
)
from rri_metrics.compare._stats.sample import Sample
from rri_metrics.compare._stats.statistics import AGGREGATES
from rri_metrics.compare._study.columns import whole_if_possible
from rri_metrics.compare._study.grid import RunCurves, curves
from rri_metrics.compare._study.options import StudyOptions, flag, one_of
from rri_metrics.compare._study.scores import StudyScore
from rri_metrics.compare._study.study import Study, resolve

# The curves of one task, or with None those over all tasks.
Panels = dict[Hashable | None, RunCurves]


def learning_curves(
    table: pd.DataFrame,
    score: str,
    *,
    steps: int | ArrayLike | None = None,
    statistic: str = "iqm",
    by_task: bool = False,
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "auto",
    **options: Unpack[StudyOptions],
) -> pd.DataFrame:
    """One of the statistics of `aggregate_scores` at each step of a grid, with a band.

    At a step that all runs log, the curve has their values there. At any other, a run has the mean
    of its rows nearest to that point, or with none there is interpolated. A curve ends with its
    shortest run, or at `at`, except that a finished rollout in a scene holds its last value. With
    scenes, the band is over scenes. It holds at each step, not for the curve as a whole.

    Args:
        table: Any number of rows per run, each with its step.
        score: The column of scores.
        steps: The grid, or a number n for k / n of the last step, k = 1 to n; at most 10,000
            points. By default, up to about 200 of the steps that all runs log, and else 20 points.
        statistic: `"iqm"`, `"mean"`, `"median"` or `"optimality_gap"`.
        by_task: Give a curve for each task, on that task's own steps.
        resamples: This, `seed` and `bootstrap` are as in `aggregate_scores`.
        **options: How the table is read: see `StudyOptions`.

    Returns:
        The columns `policy`, `task` (with `by_task`), `step`, `value`, `low` and `high`.
    """
    study = resolve(table, [score], options, needs_steps=True)
    how = _resampled.resampling(study, bootstrap, resamples, seed)
    finding = bands(panels(study, study.scores[0], steps, by_task=by_task), statistic, how)
    warn(finding.notes)
    return finding.frame


def panels(study: Study, score: StudyScore, steps: object, *, by_task: bool) -> Panels:
    """Each run's curve, in one panel or with `by_task` in one for each task."""
    # A band resamples the runs of one policy, so they need not match those of another.
    study = replace(study, paired=study.paired if study.roles.scene else None)
    if not flag("by_task", by_task):
        return {None: curves(study, score, steps)}
    if not study.roles.task:
        raise Refusal(
            "Expected ", Option("task"), " to name a column for ", Option("by_task", True), "."
        )
    if study.roles.unit == "task":  # One task cannot be its own unit.
        study = replace(study, roles=replace(study.roles, unit=None))
    return {
        study.labels["task"][task]: curves(part, score, steps)
        for task, part in study.split("task").items()
        if np.isfinite(part.values[score.name]).any()
    }


def bands(found: Panels, statistic: str, how: Resampling) -> Finding:
    """The statistic of each policy's runs at each point that all of them have."""
    one_of("statistic", statistic, AGGREGATES)
    first = next(iter(found.values())).compared
    study, score = first.study, first.score
    if statistic == "optimality_gap" and not score.has_gap:
        raise ValueError("The optimality gap needs an unscaled score that is better when higher.")
    rows: dict[int, list[tuple[object, ...]]] = {policy: [] for policy in study.policies}
    shown, notes = [], list(study.notes)  # A table for each panel.
    results, blank = {}, []  # By name: the curves that have a point, and those that have none.
    for task, panel in found.items():
        _resampled.check_shared(panel.compared, how)
        notes += [*panel.compared.notes, *panel.notes]
        panel_rows = []
        for policy, grid, sample in _complete(panel):
            names = [study.policies[policy]] if task is None else [study.policies[policy], task]
            name = " on ".join(repr(str(label)) for label in names)
            if not len(grid):
                blank.append(name)
                continue
            # The shared bootstrap draws whole models, also where the scene is the unit.
            sample = replace(sample, over_groups=sample.over_groups and how.kind != "shared")
            band = _resampled.clipped(
                _band(sample, statistic, how), *_resampled.bounds_of(statistic, score)
            )
            results[name] = sample, band
            curve_rows = _resampled.rows_of(names, grid.tolist(), band)
            rows[policy] += curve_rows
            panel_rows += curve_rows
        if panel_rows:
            title = f"{statistic} of {score.title} by policy and step, {_heading(panel)}"
            frame = _frame(panel_rows, task is not None, study, score)
            shown.append(tables.table(title, frame, f"{study.level} interval"))

    if blank:
        note = Note("No point at which all runs have a value: ", Several(tuple(blank)), ".")
        if not results:
            by_task = (" For a curve per task, give ", Option("by_task", True), ".")
            raise Refusal(*note.parts, *(by_task if len(first.tasks) > 1 else ()))
        notes.append(note)
    frame = _frame([row for own in rows.values() for row in own], None not in found, study, score)
    frame.attrs.update(step=study.roles.name("step"), statistic=statistic)
    notes += _resampled.bootstrap_notes(study, how, results)
    return Finding(frame, shown, list(dict.fromkeys(notes)))


def _complete(panel: RunCurves) -> Iterator[tuple[int, np.ndarray, Sample]]:
    """Each policy, with the points that all its runs have, and their values there."""
    for policy, sample in panel.compared.samples.items():
        known = ~np.isnan(sample.values).any(axis=0)
        yield policy, panel.grid[known], replace(sample, values=sample.values[:, known])


def _band(sample: Sample, statistic: str, how: Resampling) -> Bootstrapped:
    if sample.over_groups:
        return bootstrap_groups(statistic, sample, how)
    return bootstrap(AGGREGATES[statistic], [sample], how)


def _heading(panel: RunCurves) -> str:
    scores = panel.compared
    heading = f"one unit per {scores.unit_name}: {scores.extent}"
    return f"{heading}, normalised" if scores.score.normalized else heading


def _frame(
    rows: list[tuple[object, ...]], by_task: bool, study: Study, score: StudyScore
) -> pd.DataFrame:
    frame = _resampled.framed(rows, ["task", "step"] if by_task else ["step"], study, score)
    frame["step"] = whole_if_possible(frame["step"])
    return frame
