"""Each run's final score: the mean of its last rows within a budget that all policies have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rri_metrics._notes import Note, Option, Refusal
from rri_metrics._wording import counted
from rri_metrics.compare._study.columns import groups, highest, lowest, means
from rri_metrics.compare._study.failures import EARLY, LoggedScore, ends_early, logged
from rri_metrics.compare._study.runs import KEYS, RunScores
from rri_metrics.compare._study.scores import StudyScore
from rri_metrics.compare._study.study import OWN, Study

# A run whose last row is `_STALE` before the budget may use one up to `_OVERSHOOT` past it. Both
# are shares of the budget.
_STALE = 0.1
_OVERSHOOT = 0.01


@dataclass(frozen=True)
class Finals:
    """The final scores, and the steps at which they were taken."""

    runs: RunScores  # Each the mean of its rollouts.
    budgets: Float[np.ndarray, " tasks"] | None  # None without steps, or if each run has its own.
    ends: Float[np.ndarray, " series"]  # The last step at which each series has a value.
    notes: list[Note]


def finals(study: Study, score: StudyScore) -> Finals:
    """The final score of every run, also in scenes and tasks that other policies lack."""
    log = logged(study, score)
    series, values, notes, budgets = log.series, log.values, list(log.notes), None
    if study.steps is not None:
        notes += _short_models(study, log)
        limits = log.ends  # The last step that counts, for each series.
        if study.at != OWN:
            budgets = _budgets(study, log, notes)
            limits = _with_overshoot(log, budgets[study.codes("task")])
        in_window = _in_window(study, log, limits, notes)
        series, values = series[in_window], values[in_window]

    result, rows = means(values, series, len(study.keys))
    result[log.failed] = score.failure_values[study.codes("task")[log.failed]]
    rows[log.failed] = 1
    runs = RunScores(study.keys[list(KEYS)], result, rows)
    scored = log.sound | log.failed
    if not scored.all():
        runs = runs[scored]
    return Finals(runs.averaged(KEYS), budgets, log.ends, notes)


def _budgets(study: Study, log: LoggedScore, notes: list[Note]) -> Float[np.ndarray, " tasks"]:
    """The end of each task's shortest run, or within scenes the least of the longest rollouts.

    Adds to `notes` if that cuts other runs by much.
    """
    count = len(study.labels["task"])
    if isinstance(study.at, float):
        return np.full(count, study.at)
    tasks, policies = study.codes("task"), study.codes("policy")
    # A reference has a say only on a task that nobody else has.
    contested = np.bincount(tasks[log.sound & study.competes], minlength=count) > 0
    has_say = log.sound & (study.competes | ~contested[tasks])
    tasks, policies, ends = tasks[has_say], policies[has_say], log.ends[has_say]
    if study.roles.scene:  # Each policy's longest rollout on a task stands for all of them.
        policy_task, examples = groups(tasks, policies)
        tasks, policies = tasks[examples], policies[examples]
        ends = highest(ends, policy_task, len(examples))
    budgets, longest = lowest(ends, tasks, count), highest(ends, tasks, count)

    cuts = (ends == budgets[tasks]) & ends_early(ends, longest[tasks])
    if cuts.any():
        setters = study.described(
            pd.DataFrame({"policy": policies[cuts], "task": tasks[cuts]}),
            (f"ends at step {budgets[x]:,.12g} of {longest[x]:,.12g}" for x in tasks[cuts]),
        )
        remedy = ". For each run's own end, give ", Option("at", OWN), "."
        notes.append(
            Note("All policies are compared where the shortest one ends: ", setters, *remedy)
        )
    return budgets


def _short_models(study: Study, log: LoggedScore) -> list[Note]:
    """Rollouts may end early, but a model whose rollouts all do may be a run that died."""
    if not (study.roles.scene and study.roles.run) or study.at == OWN:
        return []
    model, examples = groups(*map(study.codes, ("policy", "task", "run")))
    policy_task = groups(*(study.codes(role)[examples] for role in ("policy", "task")))[0]
    ends = highest(log.ends[log.sound], model[log.sound], len(examples))
    due = highest(ends, policy_task, len(examples))[policy_task]
    if isinstance(study.at, float):
        due = np.minimum(due, study.at)
    # Rollouts that end by themselves do not all end at one step.
    abrupt = ends == lowest(log.ends[log.sound], model[log.sound], len(examples))
    short = abrupt & (np.bincount(model) > 2) & (ends < (1 - EARLY) * due)
    if not short.any():
        return []
    models = study.keys.iloc[examples[short]][["policy", "task", "run"]]
    ended = study.described(models, (f"at step {end:,.12g}" for end in ends[short]))
    return [Note("These end early in every scene, and count with their last values: ", ended, ".")]


def _with_overshoot(
    log: LoggedScore, limits: Float[np.ndarray, " series"]
) -> Float[np.ndarray, " series"]:
    """A run whose last row within the budget is an old one may use a row just past the budget.

    A run that logs at 501,760 and 1,003,520 must not meet one of 1,000,000 steps at half its own.
    """
    past = log.sound & (log.ends > limits)
    if not past.any():
        return limits
    own = past[log.series]
    series, steps = log.series[own], log.steps[own]
    late = steps > limits[series]
    before = highest(steps[~late], series[~late], len(limits))
    after = lowest(steps[late], series[late], len(limits))
    budgets = np.where(past, limits, 0)
    stale = budgets - before >= _STALE * abs(budgets)
    return np.where(past & stale & (after - budgets <= _OVERSHOOT * abs(budgets)), after, limits)


def _in_window(
    study: Study, log: LoggedScore, limits: Float[np.ndarray, " series"], notes: list[Note]
) -> Bool[np.ndarray, " rows"]:
    """The rows that make the final scores. A run with none in its window has its last before.

    Adds to `notes` if a run has fewer steps than the window.
    """
    count = len(limits)
    within = log.steps <= np.where(log.sound, limits, -np.inf)[log.series]
    latest = highest(np.where(within, log.steps, -np.inf), log.series, count)
    if (late := log.sound & np.isinf(latest)).any():
        runs = study.described(study.keys[late], (f"by step {x:,.12g}" for x in limits[late]))
        raise Refusal(
            "Expected every run to have a score within its budget, got none for ",
            runs,
            ". Give a later ",
            Option("at"),
            ", or ",
            Option("at", OWN),
            ".",
        )
    chosen: np.ndarray = log.steps == latest[log.series]
    if study.roles.scene:
        _refuse_merged_rollouts(study, log, chosen)
    else:
        notes += _stale_runs(study, log, latest, limits)
    if study.window.steps is None:
        # A hair short, or rounding would let in step 0.9 of 1.
        reach = study.window.share * (1 - 1e-9) * abs(np.where(log.sound, limits, 0))
        chosen |= within & (log.steps > (limits - reach)[log.series])
    elif study.window.steps > 1:
        steps = pd.Series(log.steps[within]).groupby(log.series[within])
        chosen[within] = steps.rank(method="dense", ascending=False) <= study.window.steps
        if short := int((steps.nunique() < study.window.steps).sum()):
            notes.append(
                Note(
                    f"With fewer than {study.window.steps:,} steps, the final score of "
                    f"{counted(short, 'run')} is the mean of the whole run."
                )
            )
    return chosen


def _stale_runs(
    study: Study,
    log: LoggedScore,
    latest: Float[np.ndarray, " series"],
    limits: Float[np.ndarray, " series"],
) -> list[Note]:
    """Of runs that go on past the budget, but whose `latest` row within it is an old one."""
    budgets = np.where(log.sound, limits, 0)
    stale = log.sound & (log.ends > budgets) & (budgets - latest > _STALE * abs(budgets))
    if not stale.any():
        return []
    pairs = zip(latest[stale], budgets[stale], strict=True)
    steps = (f"at step {step:,.12g} of {budget:,.12g}" for step, budget in pairs)
    return [
        Note(
            "With no row near the budget, these count by an earlier one: ",
            study.described(study.keys[stale], steps),
            ". For each run's own end, give ",
            Option("at", OWN),
            ".",
        )
    ]


def _refuse_merged_rollouts(
    study: Study, log: LoggedScore, last: Bool[np.ndarray, " rows"]
) -> None:
    """If a scene's rows thin out towards its end, only its longest rollouts would count."""
    count = len(study.keys)
    first = log.steps == lowest(log.steps, log.series, count)[log.series]
    at_first, at_last = (np.bincount(log.series[x], minlength=count) for x in (first, last))
    if (thinned := log.sound & (at_last < at_first)).any():
        scenes = study.described(study.keys[thinned])
        raise Refusal(
            "Several rollouts of different lengths share their labels in ",
            scenes,
            ". Name the column that tells them apart with ",
            Option("repeats"),
            ".",
        )
