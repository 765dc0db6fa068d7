"""The scores that the other functions compare, as tables: the final ones, and normalised ones."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd
from typing_extensions import Unpack

from rri_metrics._notes import warn
from rri_metrics._roles import USUAL_NAMES, candidates
from rri_metrics.compare._finding import merged
from rri_metrics.compare._study.columns import as_numbers, coded, groups
from rri_metrics.compare._study.final import finals
from rri_metrics.compare._study.normalizing import MINMAX, normalized, task_ends
from rri_metrics.compare._study.options import StudyOptions, one_or_more
from rri_metrics.compare._study.roles import find_roles
from rri_metrics.compare._study.runs import KEYS
from rri_metrics.compare._study.study import resolve


def final_scores(
    table: pd.DataFrame,
    score: str | Sequence[str],
    *,
    labels: str | Sequence[str] | None = None,
    **options: Unpack[StudyOptions],
) -> pd.DataFrame:
    """Each run's final score, as the other functions take it from a table with steps.

    A task's budget is the end of its shortest run. A run's score is the mean of its rows in the
    last 10% of the budget, or else its last row before. Within scenes, the budget is the least of
    the policies' longest rollouts, and a rollout's score is its last value within that.

    Args:
        table: Any number of rows per run, each with its step.
        score: The column of scores, or several. Each has its own budget.
        labels: The columns that identify a run, in place of the roles. Those whose names suit no
            role count as part of the policy.
        **options: How the table is read, above all `at`, `last` and `failed`: see `StudyOptions`.

    Returns:
        A row per run, and per scene if there are any, with its labels and its scores.
    """
    roles = {} if labels is None else _roles_among(one_or_more(labels))
    study = resolve(table, score, {**roles, **options}, needs_steps=True)
    run_of_series, examples = groups(*map(study.codes, KEYS))
    # Any one row of each run, to copy its labels from as the table has them.
    rows = np.empty(len(examples), np.intp)
    rows[run_of_series[study.series]] = np.arange(len(table))
    runs = pd.MultiIndex.from_frame(study.keys.iloc[examples][list(KEYS)])

    columns = [column for role in KEYS for column in getattr(study.roles, role)]
    result = table[list(dict.fromkeys(columns))].iloc[rows].reset_index(drop=True)
    notes = {}
    for own in study.scores:
        found = finals(study, own)
        values = pd.Series(found.runs.values, pd.MultiIndex.from_frame(found.runs.keys))
        result[own.name] = values.reindex(runs).to_numpy()
        notes[own.name] = [*study.notes, *found.notes]
    warn(merged(notes))
    return result.dropna(how="all", subset=list(notes)).reset_index(drop=True)


def _roles_among(labels: list[str]) -> dict[str, list[str]]:
    """The option of each role, from the names of `labels`. The rest is part of the policy."""
    roles = {role: candidates(role, labels)[:1] for role in USUAL_NAMES if role != "step"}
    roles["policy"] += [label for label in labels if [label] not in roles.values()]
    return roles


def normalize_scores(
    table: pd.DataFrame,
    score: str,
    bounds: Mapping[Any, Sequence[float]] | None = None,
    *,
    task: str | Sequence[str] | EllipsisType | None = ...,
) -> pd.DataFrame:
    """A copy of `table` in which `score` is (score - low) / (high - low), task by task.

    The other functions do this themselves with `normalize=`.

    Args:
        table: The rows, of any number of policies, runs and steps.
        score: The column to rescale. Nothing is clipped.
        bounds: For every task, the scores that become 0 and 1, such as those of random play and of
            a human. By default, the task's lowest and highest finite score in `table`, so adding a
            policy can change the others' numbers.
        task: As in `StudyOptions`. Without tasks, `bounds` has one entry.
    """
    # Only the task matters here, so no other role is looked for.
    named: dict[str, object] = dict.fromkeys(["policy", "scene", "run", "step"])
    if task is not ...:
        named["task"] = task
    roles = find_roles(table, [score], named)
    values, tasks = as_numbers(table[score]), coded(table, roles.task)
    given = MINMAX if bounds is None else bounds
    ends, notes = task_ends("bounds", given, values, tasks, has_tasks=bool(roles.task))
    result = table.copy()
    result[score] = normalized(values, ends[tasks.codes])
    warn(notes)
    return result
