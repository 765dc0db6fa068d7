"""Runs that log at their own steps, on one grid of steps."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rri_metrics._notes import Note, Option, Refusal
from rri_metrics._options import whole_number
from rri_metrics.compare._study.columns import groups, highest, lowest, means
from rri_metrics.compare._study.compared import Compared, shared
from rri_metrics.compare._study.failures import LoggedScore, ends_at, logged
from rri_metrics.compare._study.options import ascending
from rri_metrics.compare._study.runs import KEYS, RunScores
from rri_metrics.compare._study.scores import DROP, StudyScore
from rri_metrics.compare._study.study import Study

StepGrid = Float[np.ndarray, " points"]
LoggedSteps = Float[np.ndarray, " steps"]
_DEFAULT_POINTS = 20  # If the runs have no steps in common.
_MOST_DEFAULT_POINTS = 200  # If they do.
_MOST_POINTS = 10_000
# Episodes that end at the same step by chance make up less than this share of a run's steps.
_REGULAR = 0.25


@dataclass(frozen=True)
class RunCurves:
    """Each run's values at the points of one grid."""

    grid: StepGrid
    # Its values have a column for each point of `grid`. They are NaN where a run has no value.
    compared: Compared
    notes: list[Note]  # On where curves begin and end. Those of `compared` are on the rows.


def curves(study: Study, score: StudyScore, steps: object) -> RunCurves:
    """Put each run on the grid. `steps` is that grid, a number of points, or None."""
    log = logged(study, score, allow_dead=True)
    # Only the runs that will be compared have a say in the grid.
    alive = np.flatnonzero(log.sound | log.failed)
    rows = np.bincount(log.series, minlength=len(study.keys))
    every = RunScores(study.keys[list(KEYS)], np.zeros(len(rows)), rows)[alive]
    result = shared(study, score, every)
    used = np.zeros(len(rows), bool)
    used[np.concatenate([runs.keys.index for runs in result.by_policy.values()])] = True
    kept = used[log.series]
    log = replace(log, series=log.series[kept], steps=log.steps[kept], values=log.values[kept])

    begins = lowest(log.steps, log.series, len(rows))
    ends = _ends_of_curves(study, log, used)
    common = _common_steps(log, begins, used & log.sound)
    grid = _grid(steps, common, np.unique(ends[used]))
    values = _on_grid(log, grid, np.isin(grid, common))
    # Past its end, a rollout holds its last value, and a failed run has what a failure counts as.
    after_end = grid > log.ends[:, None]
    if study.roles.scene:
        values = np.where(after_end, _last_values(log)[:, None], values)
    failure_values = score.failure_values[study.codes("task")]
    values = np.where(after_end & log.failed[:, None], failure_values[:, None], values)
    values[grid > ends[:, None]] = np.nan

    notes = []
    if (dead := log.dead & used).any():
        leave = ". To leave such runs out, give ", Option("failed", DROP), "."
        notes.append(
            Note("A curve ends with its shortest run: ", ends_at(study, dead, log.ends), *leave)
        )
    runs = RunScores(study.keys[list(KEYS)], values, rows)[used].averaged(KEYS)
    notes += _late_starts(study, grid, begins, used & log.sound)
    return RunCurves(grid, replace(result, runs=runs, notes=[*log.notes, *result.notes]), notes)


def _ends_of_curves(
    study: Study, log: LoggedScore, used: Bool[np.ndarray, " series"]
) -> Float[np.ndarray, " series"]:
    """Where the curve of each series' policy ends: with its shortest run, or longest rollout."""
    policies, count = study.codes("policy"), len(study.labels["policy"])
    sound = used & log.sound
    pick = highest if study.roles.scene else lowest
    ends = pick(log.ends[sound], policies[sound], count)
    # A policy whose runs all failed has a value for as long as any run lasts.
    ends[np.isinf(ends)] = log.ends[used].max()
    if isinstance(study.at, float):
        ends = np.minimum(ends, study.at)
    by_series: np.ndarray = ends[policies]
    return by_series


def _common_steps(
    log: LoggedScore, begins: Float[np.ndarray, " series"], runs: Bool[np.ndarray, " series"]
) -> LoggedSteps:
    """The steps that all `runs` log while they last, or none if those are only coincidences."""
    own = runs[log.series]
    place, steps = pd.factorize(log.steps[own], sort=True)
    pairs = groups(log.series[own], place)[1]  # A run may log a step twice.
    series, place = log.series[own][pairs], place[pairs]
    begun = np.sort(begins[runs]).searchsorted(steps, "right")
    ended = np.sort(log.ends[runs]).searchsorted(steps, "left")
    running = begun - ended  # At each step.
    by_all = np.bincount(place, minlength=len(steps)) == running

    # Where only one run lasts, all its steps pass for common. So judge where all of them last.
    overlap = running == runs.sum()
    steps_in_overlap = np.bincount(series[overlap[place]], minlength=len(runs))[runs]
    fewest = steps_in_overlap.min(initial=len(steps))
    needed = max(_REGULAR * fewest, min(2, overlap.sum()), 1)
    regular = by_all.all() or (by_all & overlap).sum() >= needed
    return np.asarray(steps[by_all] if regular else steps[:0], float)


def _grid(steps: object, common: LoggedSteps, ends: Float[np.ndarray, " policies"]) -> StepGrid:
    """The points that the option `steps` asks for. `ends` are where the policies' curves end."""
    if steps is None:
        common = common[common <= ends.max()]
        if len(common):
            # Thinned out, but with the last step of each curve.
            stride = math.ceil(len(common) / _MOST_DEFAULT_POINTS)
            return np.union1d(common[::stride], [common[-1], *ends[np.isin(ends, common)]])
        steps = _DEFAULT_POINTS
    points = whole_number("steps", steps) if isinstance(steps, Real) else np.size(np.asarray(steps))
    if points > _MOST_POINTS:
        raise Refusal(
            "Expected ",
            Option("steps"),
            f" to ask for at most {_MOST_POINTS:,} points, got ",
            f"{points:,}. One number is a count of points. For one step, give ",
            Option("at"),
            ".",
        )
    if isinstance(steps, Real):
        # A policy that ends just before the others keeps the last point.
        half_a_point = abs(ends.max()) / points / 2
        end = ends[ends >= ends.max() - half_a_point].min()
        steps = np.append(np.arange(1, points) * end / points, end)
    grid = ascending("steps", steps)
    if not len(common):
        return grid
    # 3 * 0.7 / 7 is meant to be the logged 0.3.
    nearest = common[((common[1:] + common[:-1]) / 2).searchsorted(grid)]
    return np.unique(np.where(np.isclose(grid, nearest, rtol=1e-12, atol=0), nearest, grid))


def _on_grid(
    log: LoggedScore, grid: StepGrid, exact: Bool[np.ndarray, " points"]
) -> Float[np.ndarray, "series points"]:
    """Each series' value at each point: the mean of its rows that are nearest to that point.

    At an `exact` point, only rows at that very step count. A point without rows is interpolated.
    """
    count = len(log.ends)
    # The outer points reach as far outwards as inwards, or they would lag behind a rising curve.
    halves = np.diff(grid) / 2 if len(grid) > 1 else np.zeros(1)
    point = (grid[:-1] + halves).searchsorted(log.steps)
    near = (log.steps > grid[0] - halves[0]) & (log.steps <= grid[-1] + halves[-1])
    near = (near & ~exact[point]) | (log.steps == grid[point])
    cells = log.series[near] * len(grid) + point[near]
    values = means(log.values[near], cells, count * len(grid))[0].reshape(count, len(grid))

    # The series that have a point without rows, each as its mean at each of its own steps.
    holed = np.flatnonzero((np.isnan(values) & (grid <= log.ends[:, None])).any(axis=1))
    own = np.isin(log.series, holed)
    pair, examples = groups(log.series[own], pd.factorize(log.steps[own], sort=True)[0])
    levels = means(log.values[own], pair, len(examples))[0]
    series, steps = log.series[own][examples], log.steps[own][examples]
    starts, stops = series.searchsorted(holed, "left"), series.searchsorted(holed, "right")
    for run, start, stop in zip(holed, starts, stops, strict=True):
        if start < stop:
            line = np.interp(grid, steps[start:stop], levels[start:stop], left=np.nan, right=np.nan)
            values[run] = np.where(np.isnan(values[run]), line, values[run])
    return values


def _last_values(log: LoggedScore) -> Float[np.ndarray, " series"]:
    last = log.steps == log.ends[log.series]
    return means(log.values[last], log.series[last], len(log.ends))[0]


def _late_starts(
    study: Study,
    grid: StepGrid,
    begins: Float[np.ndarray, " series"],
    runs: Bool[np.ndarray, " series"],
) -> list[Note]:
    """A note on runs that begin long after the others of their policy and task.

    Many healthy runs lack the first point, so that alone is not worth one.
    """
    policy_task, examples = groups(study.codes("policy"), study.codes("task"))
    earliest = lowest(begins[runs], policy_task[runs], len(examples))[policy_task]
    lost = grid.searchsorted(begins) - grid.searchsorted(earliest)
    if not (late := runs & (lost > max(1, len(grid) / 4))).any():
        return []
    texts = study.described(study.keys[late], (f"begins at step {x:,.12g}" for x in begins[late]))
    return [Note("A curve begins with its latest run: ", texts, ".")]
