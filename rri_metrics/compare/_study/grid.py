"""Runs that log at their own steps, on one grid of steps."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rri_metrics._notes import Note, Option, Refusal
from rri_metrics._options import whole_number
from rri_metrics.compare._study.columns import groups, highest, lowest, means
from rri_metrics.compare._study.compared import Compared, shared
from rri_metrics.compare._study.failures import Logged, ends_at, logged
from rri_metrics.compare._study.options import ascending
from rri_metrics.compare._study.runs import KEYS, RunScores
from rri_metrics.compare._study.scores import Score
from rri_metrics.compare._study.study import Study

Grid = Float[np.ndarray, " points"]
Steps = Float[np.ndarray, " steps"]
_DEFAULT_POINTS = 20
_MOST_DEFAULT_POINTS = 200
_MOST_POINTS = 10_000
# Episodes that end at the same step by chance make up less than this share of a run's steps.
_REGULAR = 0.25


@dataclass(frozen=True)
class Curves:
    grid: Grid
    # Its values have a column for each point of `grid`. They are NaN where a run has no value.
    compared: Compared
    notes: list[Note]  # On where curves begin and end. Those of `compared` are on the rows.


def curves(study: Study, score: Score, steps: object) -> Curves:
    """`steps` is the grid, a number of points, or None for the default."""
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
    after_end = grid > log.ends[:, None]
    if study.roles.scene:
        values = np.where(after_end, _last_values(log)[:, None], values)
    failure_values = score.failure_values[study.codes("task")]
    values = np.where(after_end & log.failed[:, None], failure_values[:, None], values)
    values[grid > ends[:, None]] = np.nan

    notes = []
    if (dead := log.dead & used).any():
        leave = ". To leave such runs out, give ", Option("failed", "drop"), "."
        notes.append(
            Note("A curve ends with its shortest run: ", ends_at(study, dead, log.ends), *leave)
        )
    runs = RunScores(study.keys[list(KEYS)], values, rows)[used].averaged(KEYS)
    notes += _late_starts(study, grid, begins, used & log.sound)
    return Curves(grid, replace(result, runs=runs, notes=[*log.notes, *result.notes]), notes)


def _ends_of_curves(
    study: Study, log: Logged, used: Bool[np.ndarray, " series"]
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
    log: Logged, begins: Float[np.ndarray, " series"], runs: Bool[np.ndarray, " series"]
) -> Steps:
    """The steps that all `runs` log while they last, or none if those are only coincidences."""
    own = runs[log.series]
    place, steps = pd.factorize(log.steps[own], sort=True)
    pairs = groups(log.series[own], place)[1]
    series, place = log.series[own][pairs], place[pairs]
    begun = np.sort(begins[runs]).searchsorted(steps, "right")
    ended = np.sort(log.ends[runs]).searchsorted(steps, "left")
    by_all = np.bincount(place, minlength=len(steps)) == begun - ended

    # Where only one run lasts, all its steps pass for common. So judge where all of them do.
    overlap = begun - ended == runs.sum()
    fewest = np.bincount(series[overlap[place]], minlength=len(runs))[runs].min(initial=len(steps))
    needed = max(_REGULAR * fewest, min(2, overlap.sum()), 1)
    regular = by_all.all() or (by_all & overlap).sum() >= needed
    return np.asarray(steps[by_all] if regular else steps[:0], float)


def _grid(steps: object, common: Steps, ends: Float[np.ndarray, " policies"]) -> Grid:
    if steps is None and len(common := common[common <= ends.max()]):
        stride = -(-len(common) // _MOST_DEFAULT_POINTS)
        return np.union1d(common[::stride], [common[-1], *ends[np.isin(ends, common)]])
    if steps is None:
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
        end = ends[ends >= ends.max() - abs(ends.max()) / points / 2].min()
        steps = np.append(np.arange(1, points) * end / points, end)
    grid = ascending("steps", steps)
    if not len(common):
        return grid
    # 3 * 0.7 / 7 is meant to be the logged 0.3.
    nearest = common[((common[1:] + common[:-1]) / 2).searchsorted(grid)]
    return np.unique(np.where(np.isclose(grid, nearest, rtol=1e-12, atol=0), nearest, grid))


def _on_grid(
    log: Logged, grid: Grid, exact: Bool[np.ndarray, " points"]
) -> Float[np.ndarray, "series points"]:
    """Each series' rows at an `exact` point or nearest to another one, or else a line between."""
    count = len(log.ends)
    # The outer points reach as far outwards as inwards, or they would lag behind a rising curve.
    halves = np.diff(grid) / 2 if len(grid) > 1 else np.zeros(1)
    point = (grid[:-1] + halves).searchsorted(log.steps)
    near = (log.steps > grid[0] - halves[0]) & (log.steps <= grid[-1] + halves[-1])
    near = (near & ~exact[point]) | (log.steps == grid[point])
    cells = log.series[near] * len(grid) + point[near]
    values = means(log.values[near], cells, count * len(grid))[0].reshape(count, len(grid))

    holed = np.flatnonzero((np.isnan(values) & (grid <= log.ends[:, None])).any(axis=1))
    own = np.isin(log.series, holed)
    pair, examples = groups(log.series[own], pd.factorize(log.steps[own], sort=True)[0])
    levels = means(log.values[own], pair, len(examples))[0]
    series, steps = log.series[own][examples], log.steps[own][examples]
    for run, start, stop in zip(
        holed, *(series.searchsorted(holed, x) for x in ("left", "right")), strict=True
    ):
        if start < stop:
            line = np.interp(grid, steps[start:stop], levels[start:stop], np.nan, np.nan)
            values[run] = np.where(np.isnan(values[run]), line, values[run])
    return values


def _last_values(log: Logged) -> Float[np.ndarray, " series"]:
    last = log.steps == log.ends[log.series]
    return means(log.values[last], log.series[last], len(log.ends))[0]


def _late_starts(
    study: Study,
    grid: Grid,
    begins: Float[np.ndarray, " series"],
    runs: Bool[np.ndarray, " series"],
) -> list[Note]:
    """Of runs that begin long after others of their policy and task. Many lack the first point."""
    team, examples = groups(study.codes("policy"), study.codes("task"))
    earliest = lowest(begins[runs], team[runs], len(examples))[team]
    lost = grid.searchsorted(begins) - grid.searchsorted(earliest)
    if not (late := runs & (lost > max(1, len(grid) / 4))).any():
        return []
    texts = study.described(study.keys[late], (f"begins at step {x:,.12g}" for x in begins[late]))
    return [Note("A curve begins with its latest run: ", texts, ".")]
