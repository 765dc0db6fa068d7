"""From logged scores to those that are compared: the final ones, on a common scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._options import whole_number
from rri_metrics._wording import counted, listed, some
from rri_metrics.compare._tidy import (
    RUN_LABELS,
    as_numbers,
    as_steps,
    as_text,
    check_columns,
    one_or_more,
    run_name,
    two_ends,
    warn,
)

_EARLY = 0.1


def final_scores(
    table: pd.DataFrame,
    score: str | Sequence[str],
    *,
    last: int = 1,
    step: str = "step",
    labels: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Each run's mean over all rows at its last `last` steps that have the score.

    A warning names the runs that end over 10% before the longest run, of their own `task` if that
    is one of the labels. A run without the score gets NaN.

    Args:
        table: Any number of rows per run, each with its step.
        score: The column of scores, or several. Each has its own last steps.
        last: The number of distinct steps to average.
        step: The column of steps.
        labels: The columns that identify a run. By default, those of `policy`, `task`, `scene`
            and `seed` that exist.

    Returns:
        A row per run, with the labels and the scores.
    """
    last, scores = whole_number("last", last), one_or_more(score)
    if labels is None:
        labels = [label for label in RUN_LABELS if label in getattr(table, "columns", ())]
    labels = one_or_more(labels)
    for name in scores:
        named = {f"labels[{index}]": label for index, label in enumerate(labels)}
        check_columns(table, {"score": name, "step": step, **named})

    notes: list[str] = []
    texts = pd.DataFrame({label: as_text(table[label], notes) for label in labels})
    runs: np.ndarray = np.zeros(len(table), np.intp)
    if labels:
        runs = texts.groupby(labels, observed=True).ngroup().to_numpy()
    result = table[labels].iloc[np.unique(runs, return_index=True)[1]].reset_index(drop=True)
    for name in scores:
        values = as_numbers(table[name])
        logged = ~np.isnan(values)
        rows = pd.DataFrame({"run": runs, "step": as_steps(table[step], logged), "score": values})
        # In order of score, so that no bit of a mean depends on the order of the rows.
        rows = rows[logged].sort_values("score")
        steps = rows.groupby("run")["step"]
        final = rows[steps.rank(method="dense", ascending=False) <= last]
        result[name] = final.groupby("run")["score"].mean()
        notes += _early_runs(name, result[labels], steps.max().reindex(result.index))
        if short := int((steps.nunique() < last).sum()):
            notes.append(
                f"{name!r} has fewer than {last} steps in {counted(short, 'run')}, so the final "
                "score there is the mean of the whole run."
            )
    warn(notes)
    return result


def normalize_scores(
    table: pd.DataFrame,
    score: str,
    bounds: Mapping[Any, Sequence[float]] | None = None,
    *,
    task: str | None = "task",
) -> pd.DataFrame:
    """A copy of `table` in which `score` is (score - low) / (high - low), task by task.

    Args:
        table: The rows, of any number of policies, runs and steps.
        score: The column to rescale. Nothing is clipped.
        bounds: For every task, the scores that become 0 and 1, such as those of random play and of
            a human. By default, the task's lowest and highest finite score in `table`.
        task: The column that names the task, or `None` for one task with at most one entry in
            `bounds`.
    """
    check_columns(table, {"score": score} if task is None else {"score": score, "task": task})
    notes: list[str] = []
    values = pd.Series(as_numbers(table[score]))
    if bounds is not None and not isinstance(bounds, Mapping):
        raise ValueError(f"Expected `bounds` to map each task to (low, high), got {bounds!r}.")
    if task is not None:
        tasks = as_text(table[task], notes)
    elif bounds is None or len(bounds) == 1:
        tasks = as_text(pd.Series(str(next(iter(bounds or [score]))), values.index), notes)
    else:
        raise ValueError(f"Expected `bounds` to have one entry for one task, got {len(bounds)}.")

    if bounds is None:
        ends = values.where(np.isfinite(values)).groupby(tasks.codes).agg(["min", "max"]).to_numpy()
        if flat := list(tasks.categories[~(ends[:, 0] < ends[:, 1])]):
            raise ValueError(
                f"Expected scores that differ in every task, but those of {some(flat)} do not. "
                "Give `bounds`."
            )
    else:
        given = {str(name): pair for name, pair in bounds.items()}
        if lacking := [name for name in tasks.categories if name not in given]:
            raise ValueError(f"Expected `bounds` for every task, got none for {some(lacking)}.")
        ends = np.array([two_ends(f"`bounds` of {n!r}", given[n]) for n in tasks.categories])
    low, high = ends[tasks.codes].T
    result = table.copy()
    result[score] = (values.to_numpy() - low) / (high - low)
    warn(notes)
    return result


def _early_runs(score: str, runs: pd.DataFrame, ends: pd.Series) -> list[str]:
    # Tasks may be trained for different lengths on purpose.
    tasks = runs["task"].astype(str) if "task" in runs else np.zeros(len(runs))
    longest = ends.groupby(tasks).transform("max")
    early = (ends / longest)[longest - ends > _EARLY * longest.abs()].sort_values(kind="stable")
    if early.empty:
        return []
    named = [
        f"{run_name(runs, labels)} at step {ends[index]:,.12g} of {longest[index]:,.12g}"
        for index, *labels in runs.loc[early.index].itertuples(name=None)
    ]
    return [
        f"{score!r} ends over {_EARLY:.0%} early in {counted(len(early), 'run')}, so not all "
        f"final scores are of the same step: {listed(named, '; ')}."
    ]
