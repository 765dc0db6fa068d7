"""Learning curves: runs that log at their own steps, summarised on one grid."""

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from rri_metrics._options import whole_number
from rri_metrics._wording import listed
from rri_metrics.compare._bootstrap import AGGREGATES
from rri_metrics.compare._resampler import Resampler
from rri_metrics.compare._tidy import (
    ascending,
    check_some_finite,
    flag,
    in_order,
    one_of,
    rows_by_policy,
    run_name,
    warn,
)

_MOST_LOGGED_STEPS = 100
_DEFAULT_POINTS = 20
_MOST_POINTS = 10_000


def learning_curves(
    table: pd.DataFrame,
    score: str,
    *,
    step: str = "step",
    steps: int | ArrayLike | None = None,
    statistic: str = "iqm",
    by_task: bool = False,
    policy: str = "policy",
    task: str | None = "task",
    run: str | None = "seed",
    resamples: int = 10_000,
    seed: int = 0,
    bootstrap: str = "stratified",
) -> pd.DataFrame:
    """One of the statistics of `aggregate_scores` at each step of a grid, with 95% intervals.

    A run's value at a grid step is the mean of its rows after the previous grid step and up to
    this one, or else its previous value. The first point averages all rows up to it. A policy has
    a point only where all its runs have a value, and none past its shortest run by more than one
    grid step. Each interval holds for its own step, not for the curve as a whole.

    Args:
        table: Any number of rows per run, each with its step.
        score: The column of scores.
        step: The column of steps.
        steps: The grid, or a number n for k / n of the largest step, k = 1 to n. By default, the
            table's distinct steps if there are at most 100, and otherwise 20.
        statistic: `"iqm"`, `"mean"`, `"median"` or `"optimality_gap"`.
        by_task: Give a curve for each task. Unless `steps` lists the grid, it is made from
            that task's steps.
        policy: This and the remaining arguments are those of `aggregate_scores`.

    Returns:
        The columns `policy`, `task` (with `by_task`), `step`, `value`, `low` and `high`.
    """
    resampler = Resampler(score, bootstrap, resamples, seed)
    result = estimate_curves(
        table,
        score,
        resampler,
        step=step,
        steps=steps,
        statistic=statistic,
        by_task=by_task,
        policy=policy,
        task=task,
        run=run,
    )
    warn(resampler.notes)
    return result


def estimate_curves(
    table: pd.DataFrame,
    score: str,
    resampler: Resampler,
    *,
    step: str,
    steps: Any,
    statistic: str,
    by_task: bool,
    policy: str,
    task: str | None,
    run: str | None,
    part: str | None = None,
) -> pd.DataFrame:
    """With `part`, a run is the mean of its parts, and each of those must have a value.

    The parts of a scene are its seeds: if a weak one ends, the scene must not seem to improve.
    """
    prepare = AGGREGATES[one_of("statistic", statistic, AGGREGATES)]
    if flag("by_task", by_task) and task is None:
        raise ValueError("Expected `task` to name a column for `by_task=True`, got None.")
    keys = {"task": task, "run": run} | ({} if part is None else {"part": part})
    rows = rows_by_policy(table, score, resampler.notes, policy=policy, step=step, **keys)
    check_some_finite(score, rows)
    if statistic == "optimality_gap":
        resampler.note_raw_scores(own["score"] for own in rows.values())
    panels: dict[tuple[Hashable, ...], dict[Hashable, pd.DataFrame]] = {(): rows}
    if by_task:
        panels = _panels(rows, in_order(table[task]))
    else:
        resampler.note_missing_tasks({name: own["task"].unique() for name, own in rows.items()})

    if steps is None and len(_logged(rows.values())) > _MOST_LOGGED_STEPS:
        steps = _DEFAULT_POINTS
    grids = {panel: _grid(steps, _logged(members.values())) for panel, members in panels.items()}
    for name in rows:
        cuts: dict[str, list[str]] = {"starts late": [], "is cut short": []}
        for panel, members in panels.items():
            if name in members and len(members[name]):
                values = _on_grid(members[name], grids[panel], keys, cuts)
                if part is not None:
                    values = values.groupby(["task", "run"], observed=True).mean()
                resampler.check_labels(name, values.index)
                if not values.empty:
                    resampler.estimate((name, *panel), list(values), prepare, values)
        resampler.notes += [
            f"The curve of {str(name)!r} {how}: {listed(runs, '; ')}."
            for how, runs in cuts.items()
            if runs
        ]

    result = resampler.finish(rows, *(["task"] if by_task else []), "step")
    if (result["step"] % 1 == 0).all() and (result["step"].abs() < 2**53).all():
        result["step"] = result["step"].astype(np.int64)
    if statistic == "optimality_gap":
        result["low"] = result["low"].clip(lower=0)
    result.attrs.update(step=step, statistic=statistic)
    return result


def _panels(
    rows: dict[Hashable, pd.DataFrame], tasks: list[Hashable]
) -> dict[tuple[Hashable, ...], dict[Hashable, pd.DataFrame]]:
    """For each task that has any, the rows of each policy."""
    found: dict[Hashable, dict[Hashable, pd.DataFrame]] = {}
    for name, own in rows.items():
        for task, part in own.groupby("task", observed=True):
            found.setdefault(task, {})[name] = part
    return {(task,): found[str(task)] for task in tasks if str(task) in found}


def _logged(rows: Iterable[pd.DataFrame]) -> Float[np.ndarray, " steps"]:
    return np.unique(np.concatenate([own["step"] for own in rows]))


def _grid(steps: Any, logged: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " points"]:
    if steps is None:
        return logged
    points = whole_number("steps", steps) if isinstance(steps, Real) else np.size(steps)
    if points > _MOST_POINTS:
        raise ValueError(
            f"Expected `steps` to ask for at most {_MOST_POINTS:,} points, got {points:,}. "
            "A number is a count of points; give a single step as a list."
        )
    if isinstance(steps, Real):
        # Multiplying first keeps a whole step whole, so that its rows count for it.
        steps = np.append(np.arange(1, points) * logged[-1] / points, logged[-1])
    return ascending("steps", steps)


def _on_grid(
    rows: pd.DataFrame,
    grid: Float[np.ndarray, " points"],
    keys: dict[str, str | None],
    cuts: dict[str, list[str]],
) -> pd.DataFrame:
    """A row per run and a column per point. The runs that cost points are added to `cuts`."""
    by_run = rows.groupby(list(keys), observed=True)["step"]
    begins, ends = by_run.min(), by_run.max()
    start = int(grid.searchsorted(begins.max()))
    # The first point has no step before it, so it may lie as far past a run as the next one does.
    previous = np.append(2 * grid[0] - grid[1] if len(grid) > 1 else -np.inf, grid[:-1])
    stop = int(previous.searchsorted(ends.min(), "right"))
    # It is common for a run to lack only the evaluation before training.
    if start > 1 or start >= stop > 0:
        latest = run_name(keys.values(), begins.idxmax())
        cuts["starts late"].append(f"{latest} begins at step {begins.max():,.12g}")
    if stop < len(grid):
        shortest = run_name(keys.values(), ends.idxmin())
        cuts["is cut short"].append(f"{shortest} ends at step {ends.min():,.12g}")

    # One more column takes the rows past the grid.
    values = np.full((len(ends), len(grid) + 1), np.nan)
    points = grid.searchsorted(rows["step"].to_numpy())
    means = rows["score"].groupby(by_run.ngroup().to_numpy() * values.shape[1] + points).mean()
    values.flat[means.index.to_numpy()] = means.to_numpy()
    return pd.DataFrame(values[:, :-1], ends.index, grid).ffill(axis=1).iloc[:, start:stop]
