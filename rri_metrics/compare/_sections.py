"""The results that a report shows, each from the code that a user would call."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from rri_metrics.compare import _figures, _tables
from rri_metrics.compare._aggregate import (
    aggregate_scores,
    performance_profile,
    probability_of_improvement,
)
from rri_metrics.compare._comparison import Comparison, compare_policies
from rri_metrics.compare._curves import estimate_curves
from rri_metrics.compare._plots import (
    as_label,
    plot_learning_curves,
    plot_performance_profile,
    plot_probability_of_improvement,
    statistic_name,
)
from rri_metrics.compare._resampler import Resampler, looks_raw
from rri_metrics.compare._student import holm
from rri_metrics.compare._study import Score, Study
from rri_metrics.compare._tidy import as_numbers, means_by_policy, warn
from rri_metrics.compare._units import against_baseline

MOST_PANELS = 200
# Enough for the band of a small panel, of which there can be thousands.
PANEL_RESAMPLES = 2_000
_HEADINGS = {"p_value": "p", "p_adjusted": "p (Holm)"}


@dataclass
class Result:
    """A table, a figure or both, with the numbers behind them and their notes."""

    frame: pd.DataFrame
    table: _tables.Table | None = None
    drawing: _figures.Drawing | None = None
    caption: str = ""
    notes: list[str] = field(default_factory=list)

    def files(self, name: str) -> dict[str, bytes]:
        files = {}
        if self.table is not None:
            files[f"{name}.tex"] = encoded(_tables.latex([self.table]))
        if len(self.frame):
            files[f"{name}.csv"] = encoded(_tables.csv(self.frame))
        if self.drawing is not None:
            files[f"{name}.pdf"] = self.drawing.pdf
        return files


class Job(NamedTuple):
    section: str
    name: str  # Of its files, without the ending.
    make: Callable[[], Result]


def jobs(study: Study, scores: list[Score]) -> Iterator[Job]:
    """What the data allows, in the order of the page."""
    layout, rivals = study.layout, len(study.policies) > 1
    sections = [(f"Scores by {layout.unit}", "means", _units)]
    if rivals and study.baseline is not None:
        sections = [(f"Differences from {study.baseline}", "differences", _units)]
    if layout.step is not None:
        sections += [("Learning curves", "curves", _curves)]
    if layout.step is not None and layout.tasks > 1:
        sections += [(f"Learning curves by {layout.task}", "task-curves", _curves_by_task)]
    if layout.has_runs_of_tasks:
        sections += [("Aggregates", "aggregates", _aggregates)]
        sections += [("Performance profile", "profile", _profile)]
        sections += [("Probability of improvement", "improvement", _improvement)] * rivals
    for heading, name, make in sections:
        for score in scores:
            yield Job(_tables.printable(heading), name + score.suffix, partial(make, study, score))


def counts(study: Study, table: pd.DataFrame) -> Result:
    """How much data each policy has."""
    layout = study.layout
    kinds = {f"units ({layout.unit})": [layout.unit]}
    if layout.task is not None and layout.task != layout.unit:
        kinds["tasks"] = [layout.task]
    if layout.run is not None:
        kinds["runs"] = [name for name in (layout.task, layout.run) if name is not None]
    labels = table[layout.labels].astype(str)
    numbers = {
        kind: labels.drop_duplicates([layout.policy, *names])[layout.policy].value_counts()
        for kind, names in kinds.items()
    }
    numbers["rows"] = labels[layout.policy].value_counts()
    frame = pd.DataFrame(numbers).loc[list(map(str, study.policies))]
    frame = frame.rename_axis("policy").reset_index()
    title = "Data per policy, missing scores included"
    return Result(frame, _tables.plain(title, list(frame.columns), frame.to_numpy().tolist()))


def encoded(text: str) -> bytes:
    # The name of a file need not be valid Unicode.
    return f"{text}\n".encode(errors="backslashreplace")


def _units(study: Study, score: Score) -> Result:
    """The differences from the baseline, or else the means, among those of single units."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        comparison = compare_policies(
            score.final,
            score.title,
            baseline=study.baseline,
            policy=study.layout.policy,
            unit=study.layout.unit,
            confidence=study.confidence,
            higher_is_better=score.higher_is_better,
            bounds=score.bounds,
            paired=study.paired,
        )
    frame, table, notes = comparison.summary, None, list(comparison.notes)
    caption = f"Each policy's mean {score.title}, with a dot for each {study.layout.unit}."
    if len(comparison.differences):
        frame, caption = comparison.differences, ""
        _test_like_the_table(comparison, study, score)
        how = f"paired by {study.layout.unit}" if study.paired else "unpaired"
        title = f"{score.title} minus that of {study.baseline}, {how}"
        columns = [
            column._replace(cells=[_HEADINGS.get(heading, heading), *cells])
            for column in comparison._tables()[1].columns
            for heading, *cells in [column.cells]
        ]
        table = _tables.Table(_tables.printable(title), columns)
        notes = [note for note in notes if note not in comparison._notes_on_means]

    def plot(ax: Any) -> None:
        comparison.plot(ax)
        ax.set_xlabel("\n(".join(ax.get_xlabel().rsplit(" (", 1)))

    drawing = _figures.rows(plot, frame.index, caption or f"The differences in {score.title}")
    return Result(frame.reset_index(), table, drawing, caption, notes)


def _test_like_the_table(comparison: Comparison, study: Study, score: Score) -> None:
    """Give successes exact p-values, or one page could call a policy both tied and worse."""
    (rows, bounds), layout = score.tested, study.layout
    units = means_by_policy(rows, score.title, [], policy=layout.policy, unit=layout.unit)
    means = {name: own["mean"] for name, own in units.items()}
    question = replace(comparison._question, bounds=None if bounds is None else tuple(bounds))
    frame = comparison.differences
    frame["p_value"] = [against_baseline(means, name, question, [])[1] for name in frame.index]
    frame["p_adjusted"] = holm(frame["p_value"].to_numpy())


def _curves(study: Study, score: Score) -> Result:
    result = _learning_curves(study, score, study.resampling["resamples"])
    caption = f"The {statistic_name(study.statistic)} of {score.title}, with its 95% band."
    drawing = _figures.lines(plot_learning_curves, result, caption) if len(result) else None
    return Result(result, None, drawing, caption)


def _curves_by_task(study: Study, score: Score) -> Result:
    if study.layout.tasks > MOST_PANELS:
        note = f"A report draws at most {MOST_PANELS} tasks, and there are {study.layout.tasks:,}."
        return Result(pd.DataFrame(), notes=[note])
    resamples = min(study.resampling["resamples"], PANEL_RESAMPLES)
    result = _learning_curves(study, score, resamples, by_task=True)
    statistic = statistic_name(study.statistic)
    caption = f"The {statistic} of {score.title} against {study.layout.step}, with its 95% band."
    caption += " A wide band runs off its panel."
    return Result(result, None, _figures.curves_by_task(result) if len(result) else None, caption)


def _learning_curves(
    study: Study, score: Score, resamples: int, *, by_task: bool = False
) -> pd.DataFrame:
    layout, options = study.layout, study.resampling
    assert layout.step is not None
    resampler = Resampler(score.title, options["bootstrap"], resamples, options["seed"])
    result = estimate_curves(
        score.logged,
        score.title,
        resampler,
        step=layout.step,
        steps=study.steps,
        statistic=study.statistic,
        by_task=by_task,
        policy=layout.policy,
        task=layout.task,
        run=layout.curve_run,
        part=layout.curve_part,
    )
    warn(resampler.notes)
    # A policy that never logged this score keeps its place, so that the others keep their colours.
    result.attrs["policies"] = list(map(str, study.policies))
    return _within_bounds(result, score, study.statistic)


def _within_bounds(result: pd.DataFrame, score: Score, statistic: str | pd.Series) -> pd.DataFrame:
    """A stretched interval can reach past the range of a score. A gap has another range."""
    if score.bounds is not None:
        rows = pd.Series(statistic, result.index) != "optimality_gap"
        result.loc[rows, ["low", "high"]] = result.loc[rows, ["low", "high"]].clip(*score.bounds)
    return result


def _aggregates(study: Study, score: Score) -> Result:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The optimality gap")
        result = aggregate_scores(score.final, score.title, **_over_runs(study))
    result, notes = _within_bounds(result, score, result["statistic"]), []
    raw = not score.scaled and looks_raw(as_numbers(score.final[score.title]))
    if raw or score.scaled or not score.higher_is_better:
        result = result[result["statistic"] != "optimality_gap"]
    if study.layout.tasks == 1:  # It is the median of the task means.
        result = result[result["statistic"] != "median"]
    if raw and study.layout.tasks > 1:
        notes.append(
            f"{score.title!r} is not normalised, so tasks with larger scores count for more, and "
            "there is no optimality gap. See `normalize_scores`."
        )
    policies = map(_tables.printable, result["policy"].unique())
    columns = [_tables.Column(["policy", *policies], False)]
    for name, own in result.groupby("statistic", sort=False):
        higher = score.higher_is_better and name != "optimality_gap"
        estimates = own[["value", "low", "high"]].to_numpy()
        columns.append(_tables.estimates(statistic_name(str(name)), estimates, higher))
    weights = f", each {study.layout.task} weighing the same" * (study.layout.tasks > 1)
    title = f"{score.title} with 95% intervals over runs{weights}"
    table = _tables.Table(_tables.printable(title), columns)
    return Result(result, table, _figures.aggregates(result), notes=notes)


def _profile(study: Study, score: Score) -> Result:
    result = performance_profile(score.final, score.title, **_over_runs(study))
    better = "higher" if score.higher_is_better else "lower"
    caption = f"The share of runs whose {score.title} is above each threshold; {better} is better."
    return Result(result, None, _figures.lines(plot_performance_profile, result, caption), caption)


def _improvement(study: Study, score: Score) -> Result:
    rival = score.best if study.baseline is None else study.baseline
    if rival is None:
        return Result(pd.DataFrame(), notes=["There is no baseline, and no policy competes."])
    # Without a baseline, the question is how often the best policy beats each of the others.
    reverse = study.baseline is None
    result = probability_of_improvement(
        score.final,
        score.title,
        baseline=rival,
        higher_is_better=score.higher_is_better != reverse,
        **_over_runs(study),
    )

    def plot(ax: Any) -> None:
        plot_probability_of_improvement(result, ax)
        ax.set_yticklabels(map(as_label, result["policy"]))
        claim = f"that {rival} improves on each" if reverse else f"of improvement over {rival}"
        ax.set_xlabel(f"probability {as_label(claim)},\nwith 95% interval")

    title = f"The chance that a run has a better {score.title} than a run of the baseline"
    drawing = _figures.rows(plot, result["policy"], title)
    if reverse:
        result[["policy", "baseline"]] = result[["baseline", "policy"]].to_numpy()
    return Result(result, _tables.table(title, result, "95% interval"), drawing)


def _over_runs(study: Study) -> dict[str, Any]:
    return {
        "policy": study.layout.policy,
        "task": study.layout.task,
        "run": study.layout.run,
        **study.resampling,
    }
