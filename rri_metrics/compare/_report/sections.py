"""The results that a report shows, each from the code behind a function and a command."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from rri_metrics.compare._aggregate import aggregates, benchmark, improvements, profiles
from rri_metrics.compare._comparison import differences, plot_comparison, summary
from rri_metrics.compare._finding import merged
from rri_metrics.compare._policy_table import task_wins
from rri_metrics.compare._report import curves, listings
from rri_metrics.compare._report.exhibit import Exhibit
from rri_metrics.compare._report.request import ReportRequest
from rri_metrics.compare._show import figures, tables
from rri_metrics.compare._show.draw import draw_chances, draw_profile, statistic_name, with_level
from rri_metrics.compare._stats.statistics import AGGREGATES
from rri_metrics.compare._study.compared import Compared
from rri_metrics.compare._verdicts import Standing

_HEADINGS = {"p_value": "p", "p_adjusted": "p (Holm)"}


class Job(NamedTuple):
    """An exhibit that is yet to be made, so that a progress bar can count them first."""

    place: int  # Of its section on the page.
    heading: str
    name: str  # What its files' names begin with.
    make: Callable[[], Exhibit]


def jobs(subject: Standing, request: ReportRequest) -> Iterator[Job]:
    """The exhibits that the data allows for one subject."""
    # Titles then name the label of `by` too.
    scores = replace(subject.scores, score=replace(subject.scores.score, title=subject.name))
    study, roles = scores.study, scores.study.roles
    baseline = None if request.baseline is None else study.find_policy("baseline", request.baseline)
    if len(study.policies) == 1:
        baseline = None

    if study.steps is not None:
        first = 3 if roles.scene else 0  # Of training runs, the curves are what readers came for.
        if len(scores.tasks) > 1:
            make = partial(curves.by_task, scores, request)
            yield Job(first, f"Learning curves by {roles.name('task')}", "task-curves", make)
        if scores.poolable:
            yield Job(
                first + 1, "Learning curves", "curves", partial(curves.overall, scores, request)
            )

    if baseline is not None:
        make = partial(_differences if scores.poolable else _task_differences, scores, baseline)
        yield Job(2, f"Differences from {study.policies[baseline]}", "differences", make)
    elif scores.poolable:
        yield Job(2, f"Scores by {scores.unit_name}", "means", partial(_means, scores))

    # These resample each scene's runs, so the policies must share their scenes.
    has_runs = roles.run and (not roles.scene or (roles.task and study.paired is not False))
    if has_runs and roles.task and scores.poolable:
        yield Job(5, "Aggregates", "aggregates", partial(_aggregates, scores, request))
        yield Job(6, "Performance profile", "profile", partial(_profile, scores, request))
    if has_runs and (pairs := _pairs(subject, baseline)):
        make = partial(_improvement, scores, pairs, request)
        yield Job(7, "Probability of improvement", "improvement", make)

    heading = "Every scene" if roles.scene else "Every run"
    if roles.scene:
        yield Job(8, heading, "scenes", partial(listings.scenes, subject))
    if roles.run or study.steps is not None or not roles.scene:
        yield Job(8, heading, "runs", partial(listings.runs, subject))


def _means(scores: Compared) -> Exhibit:
    frame, _, notes = summary(scores)
    drawing = figures.rows(lambda figure: plot_comparison(scores, frame, None, figure)[1])
    caption = f"Each policy's mean {scores.score.title}."
    return Exhibit(frame, [], notes, drawing, caption)


def _differences(scores: Compared, baseline: int) -> Exhibit:
    frame, (table,), notes = differences(scores, baseline)
    drawing = figures.rows(lambda figure: plot_comparison(scores, frame, baseline, figure)[1])
    return Exhibit(frame, [_differences_table(table.columns, scores, baseline)], notes, drawing)


def _task_differences(scores: Compared, baseline: int) -> Exhibit:
    """Tasks without a common scale are each compared, and rounded, on their own."""
    study = scores.study
    found = {
        study.labels["task"][task]: differences(own, baseline)
        for task, own in scores.by_task().items()
    }
    frame = pd.concat([own.frame for own in found.values()], ignore_index=True)
    frame.insert(0, "task", [task for task, own in found.items() for _ in range(len(own.frame))])
    columns = [tables.label_column(study.roles.name("task"), frame["task"])]
    # The tasks' tables, one under the other, with the headings of the first.
    for parts in zip(*(own.tables[0].columns for own in found.values()), strict=True):
        cells = [cell for part in parts for cell in part.cells[1:]]
        columns.append(parts[0]._replace(cells=[parts[0].cells[0], *cells]))
    notes = merged({str(task): own.notes for task, own in found.items()})
    return Exhibit(frame, [_differences_table(columns, scores, baseline)], notes)


def _differences_table(
    columns: list[tables.ShownColumn], scores: Compared, baseline: int
) -> tables.ShownTable:
    """The table of differences, with a title and headings for readers of the page."""
    score, rival = scores.score, scores.study.policies[baseline]
    renamed = [
        column._replace(cells=[_HEADINGS.get(column.cells[0], column.cells[0]), *column.cells[1:]])
        for column in columns
    ]
    title = f"{score.title} minus that of {rival}, {scores.pairing}{score.better}"
    return tables.ShownTable(tables.printable(title), renamed)


def _aggregates(scores: Compared, request: ReportRequest) -> Exhibit:
    score, names = scores.score, list(AGGREGATES)
    if score.looks_raw or not score.has_gap:
        names.remove("optimality_gap")  # It is the shortfall from 1.
    frame, (long,), notes = aggregates(benchmark(scores.study, score), request.resampling, names)
    columns = [tables.label_column("policy", scores.study.policies.values())]
    for name in names:
        rows = frame.loc[frame["statistic"] == name, ["value", "low", "high"]].to_numpy()
        arrow = "↓" if name == "optimality_gap" else score.arrow
        columns.append(tables.estimates(statistic_name(name), rows, arrow))
    table = tables.ShownTable(long.title + with_level(frame, "intervals"), columns)
    return Exhibit(frame, [table], notes, figures.aggregates(frame))


def _profile(scores: Compared, request: ReportRequest) -> Exhibit:
    score = scores.score
    frame, _, notes = profiles(benchmark(scores.study, score), request.resampling)
    drawing = figures.lines(partial(draw_profile, result=frame), frame)
    caption = f"The share of runs whose {score.title} is above each threshold{score.better}."
    if drawing.has_widened_line:
        caption += f" {curves.WIDENED}"
    return Exhibit(frame, [], notes, drawing, caption)


def _pairs(subject: Standing, baseline: int | None) -> list[tuple[int, int]]:
    """Each policy against the baseline, or else the one that is most often best against each."""
    policies = subject.scores.study.policies
    if baseline is not None and subject.scores.score.sign:
        return [(policy, baseline) for policy in policies if policy != baseline]
    if subject.overall is not None and subject.overall.ranking is not None:
        leaders = subject.overall.ranking.order[:1]
    else:
        leaders = [policy for policy, _ in task_wins(subject).most_common(1)]
    return [(leader, policy) for leader in leaders for policy in policies if policy != leader]


def _improvement(scores: Compared, pairs: list[tuple[int, int]], request: ReportRequest) -> Exhibit:
    found = improvements(benchmark(scores.study, scores.score), pairs, request.resampling)
    drawing = figures.rows(partial(draw_chances, result=found.frame))
    return Exhibit(found.frame, found.tables, found.notes, drawing)
