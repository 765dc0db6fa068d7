"""Which rows of a score count, which runs failed, and what the user said to do about them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from rri_metrics._notes import Note, Option, Refusal, Several
from rri_metrics._wording import counted
from rri_metrics.compare._study.columns import Codes, groups, highest, lowest
from rri_metrics.compare._study.scores import DROP, StudyScore
from rri_metrics.compare._study.study import OWN, Study

# A run is dead if it lacks more than this share of its steps. One long last episode costs less.
EARLY = 0.25
SeriesMask = Bool[np.ndarray, " series"]


@dataclass(frozen=True)
class LoggedScore:
    """The finite values of one score, and how each of the study's series ended."""

    series: Codes
    steps: Float[np.ndarray, " rows"]  # All 0 in a study without steps.
    values: Float[np.ndarray, " rows"]
    ends: Float[np.ndarray, " series"]  # The last step with a value, also of a run that failed.
    sound: SeriesMask  # Scored by their rows.
    failed: SeriesMask  # Scored by the score's `failure_values`.
    dead: SeriesMask  # Those of `sound` that ended early. Only a curve can have any.
    notes: list[Note]


def logged(study: Study, score: StudyScore, *, allow_dead: bool = False) -> LoggedScore:
    """The rows of `score` that count. Raises if something failed and `failed=` does not cover it.

    There are three kinds of failure: a single row that is not finite, a run that diverged (its
    values stop being finite), and one that is dead (it ends early). With `allow_dead`, a dead run
    is no failure unless the user gave `failed=`.
    """
    series, values, count = study.series, study.values[score.name], len(study.keys)
    steps = np.zeros(len(series)) if study.steps is None else study.steps
    finite = np.isfinite(values)
    ends = highest(steps if finite.all() else np.where(finite, steps, -np.inf), series, count)
    relevant, notes = _scored_by_someone(study, np.isfinite(ends))

    gaps = ~finite & relevant[series] & np.isfinite(steps)
    bad_rows, diverged, dead = gaps, np.zeros(count, bool), np.zeros(count, bool)
    if study.steps is not None:
        if isinstance(study.at, float):
            gaps &= steps <= study.at
        diverged = _diverged(series, steps, values, gaps, ends)
        # Among steps, an empty cell is only "not logged".
        bad_rows = gaps & np.isinf(values) & ~diverged[series]
        dead = _dead(study, ends) & relevant & ~diverged
    tolerated = dead if allow_dead and score.failed is None else np.zeros(count, bool)
    broken = diverged | (dead & ~tolerated)

    if broken.any() or bad_rows.any():
        notes.append(_note_or_refusal(study, score, bad_rows, diverged, broken & dead, ends))
    kept = finite
    if score.failed != DROP and bad_rows.any():
        values = np.where(bad_rows, score.failure_values[study.codes("task")[series]], values)
        kept = finite | bad_rows
        ends = highest(np.where(kept, steps, -np.inf), series, count)
    if not kept.all():
        series, steps, values = series[kept], steps[kept], values[kept]
    sound, failed = np.isfinite(ends) & ~broken, broken & (score.failed != DROP)
    if not (sound | failed).any():
        raise Refusal(f"No {score.name!r} is left after ", Option("failed", DROP), ".")
    return LoggedScore(series, steps, values, ends, sound, failed, tolerated, notes)


def ends_early(
    ends: Float[np.ndarray, " runs"], due: Float[np.ndarray, " runs"]
) -> Bool[np.ndarray, " runs"]:
    """Whether each run lacks more than the share `EARLY` of the steps that were due."""
    early: np.ndarray = due - ends > EARLY * abs(due)
    return early


def ends_at(study: Study, runs: SeriesMask, ends: Float[np.ndarray, " series"]) -> Several:
    """Such as "seed '2' ends at step 1,000"."""
    return study.described(study.keys[runs], (f"ends at step {end:,.12g}" for end in ends[runs]))


def _scored_by_someone(study: Study, scored: SeriesMask) -> tuple[SeriesMask, list[Note]]:
    """The series on whose scene or task some policy has a score, and a note on the others.

    A scene or task without any score says nothing about a policy, so it is no failure.
    """
    if scored.all():
        return scored, []
    place, examples = groups(study.codes("task"), study.codes("scene"))
    known = np.bincount(place, scored) > 0
    if known.all():
        return known[place], []
    kind = "scene" if study.roles.scene else "task"
    places = study.described(study.keys.iloc[examples[~known]][["task", "scene"]])
    start = f"Left out {counted(len(places.items), kind)} on which no policy has a score: "
    return known[place], [Note(start, places, ".")]


def _diverged(
    series: Codes,
    steps: Float[np.ndarray, " rows"],
    values: Float[np.ndarray, " rows"],
    gaps: Bool[np.ndarray, " rows"],
    ends: Float[np.ndarray, " series"],
) -> SeriesMask:
    """The series whose values stop being finite for good. `gaps` are the rows without one.

    An empty cell usually means only "not logged". So empty rows at the end count only if the run
    had a value in every row until then.
    """
    count = len(ends)
    if not gaps.any():
        return np.zeros(count, bool)
    empty, finite = gaps & np.isnan(values), np.isfinite(values)
    # A run may begin with empty rows, before its first episode ends. But one value among empty
    # rows is a score that is seldom logged.
    begins = lowest(steps[finite], series[finite], count)
    since = np.where(begins < ends, begins, -np.inf)
    skips = empty & (steps >= since[series]) & (steps < ends[series])
    never_skipped = np.bincount(series[skips], minlength=count) == 0
    tail = gaps & (steps > ends[series])
    ends_empty = np.bincount(series[tail & empty], minlength=count) > 0
    ends_infinite = np.bincount(series[tail & ~empty], minlength=count) > 0
    diverged: np.ndarray = (never_skipped & ends_empty) | ends_infinite
    return diverged


def _dead(study: Study, ends: Float[np.ndarray, " series"]) -> SeriesMask:
    """The series that end long before their policy's longest run on that task, or before `at`.

    A rollout in a scene may end when it likes, but a training run may not.
    """
    if study.roles.scene or study.at == OWN:
        return np.zeros(len(ends), bool)
    policy_task, examples = groups(study.codes("policy"), study.codes("task"))
    due = highest(ends, policy_task, len(examples))[policy_task]
    if isinstance(study.at, float):
        # A reference need not reach `at`.
        due = np.where(study.competes, study.at, np.minimum(due, study.at))
    due[~np.isfinite(due)] = 0
    dead: np.ndarray = np.isfinite(ends) & ends_early(ends, due)
    return dead


def _note_or_refusal(
    study: Study,
    score: StudyScore,
    bad_rows: Bool[np.ndarray, " rows"],
    diverged: SeriesMask,
    dead: SeriesMask,
    ends: Float[np.ndarray, " series"],
) -> Note:
    """A note on what was done with the failures, or else an error."""
    holed = np.bincount(study.series[bad_rows], minlength=len(ends)) > 0
    after = (
        f"has no finite value after step {end:,.12g}" if end > -np.inf else "has no finite value"
        for end in ends[diverged]
    )
    failures = Several(
        study.described(study.keys[holed], ["has a NaN or infinite value"] * holed.sum()).items
        + study.described(study.keys[diverged], after).items
        + ends_at(study, dead, ends).items,
        "; ",
    )
    count = counted(int(bad_rows.sum() + diverged.sum() + dead.sum()), "failure")
    if score.failed == DROP:
        return Note(f"Left out {count}: ", failures, ".")
    if score.failed is not None:
        return Note(f"Counted {count} as {score.failed:,.10g}: ", failures, ".")
    earlier = (" To compare at an earlier step, give ", Option("at"), ".")
    raise Refusal(
        f"{score.name!r} has {count}: ",
        failures,
        ". Say what a failure counts as, as in ",
        Option("failed", 0),
        ", or leave failures out with ",
        Option("failed", DROP),
        ".",
        *(earlier if dead.any() else ()),
    )
