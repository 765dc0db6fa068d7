"""From a study to the page and the files beside it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rri_metrics import __version__
from rri_metrics.compare._aggregate import aggregates, benchmark, improvements, profiles
from rri_metrics.compare._comparison import differences, plot_comparison, summary
from rri_metrics.compare._curves import bands, panels
from rri_metrics.compare._finding import Finding
from rri_metrics.compare._policy_table import tabulate
from rri_metrics.compare._report.request import PAGE, ReportRequest
from rri_metrics.compare._show import figures, plots, tables
from rri_metrics.compare._show.folder import publish
from rri_metrics.compare._study.compared import compared
from rri_metrics.compare._study.scores import Score
from rri_metrics.compare._study.study import Study
from rri_metrics.compare._verdicts import standings


class Exhibit(NamedTuple):
    finding: Finding
    drawing: figures.Drawing | None = None

    def files(self, name: str) -> dict[str, bytes]:
        files = {f"{name}.csv": _encoded(tables.csv(self.finding.frame))}
        if self.finding.tables:
            files[f"{name}.tex"] = _encoded(tables.latex(self.finding.tables))
        if self.drawing is not None:
            files[f"{name}.pdf"] = self.drawing.pdf
        return files


def write_page(study: Study, request: ReportRequest, folder: Path) -> Path:
    exhibits = {"policies": Exhibit(tabulate(study, list(standings(study))))}
    sections = {"Policies": ["policies"]}
    with figures.style():
        for score, suffix in zip(study.scores, _suffixes(study.scores), strict=True):
            for heading, name, exhibit in _exhibits(study, score, request):
                exhibits[name + suffix] = exhibit
                sections.setdefault(heading, []).append(name + suffix)
    notes = [*request.notes, *(note for own in exhibits.values() for note in own.finding.notes)]
    beside = {name: exhibit.files(name) for name, exhibit in exhibits.items()}
    page = tables.html(
        "report.html",
        request=request,
        sections=sections,
        results=exhibits,
        beside=beside,
        notes=[note.worded(request.spell) for note in dict.fromkeys(notes)],
        version=__version__,
    )
    contents = {name: data for own in beside.values() for name, data in own.items()}
    publish(folder, {**contents, PAGE: _encoded(page)})
    return folder / PAGE


def _exhibits(
    study: Study, score: Score, request: ReportRequest
) -> Iterator[tuple[str, str, Exhibit]]:
    scores, how, baseline = compared(study, score), request.resampling, None
    if request.baseline is not None and len(study.policies) > 1:
        baseline = study.find_policy("baseline", request.baseline)
    if scores.poolable:
        name = "means" if baseline is None else "differences"
        found = summary(scores) if baseline is None else differences(scores, baseline)
        plot = partial(plot_comparison, scores, found.frame, baseline)
        drawing = figures.rows(plot, found.frame["policy"], found.tables[0].title)
        yield name.capitalize(), name, Exhibit(found, drawing)
    if study.steps is not None and scores.poolable:
        found = bands(panels(study, score, request.steps, by_task=False), request.statistic, how)
        drawing = figures.lines(plots.plot_learning_curves, found.frame, "Learning curves")
        yield "Learning curves", "curves", Exhibit(found._replace(tables=[]), drawing)
    if study.steps is not None and len(scores.tasks) > 1:
        found = bands(panels(study, score, request.steps, by_task=True), request.statistic, how)
        drawing = figures.curves_by_task(found.frame)
        yield "Curves by task", "task-curves", Exhibit(found._replace(tables=[]), drawing)
    if not (study.roles.task and study.roles.run):
        return
    runs = benchmark(study, score)
    if scores.poolable:
        found = aggregates(runs, how)
        yield "Aggregates", "aggregates", Exhibit(found, figures.aggregates(found.frame))
        found = profiles(runs, how)
        drawing = figures.lines(plots.plot_performance_profile, found.frame, "Performance profile")
        yield "Performance profile", "profile", Exhibit(found, drawing)
    if baseline is not None and score.sign:
        found = improvements(runs, [(x, baseline) for x in study.policies if x != baseline], how)
        yield "Probability of improvement", "improvement", Exhibit(found)


def _suffixes(scores: Sequence[Score]) -> list[str]:
    """Ends of file names that are safe on any system, and differ also where case is ignored."""
    names = ["_".join(re.findall(r"[a-z0-9]+", str(own.name).lower()))[:60] for own in scores]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return [f"-{name}" for name in names]


def _encoded(text: str) -> bytes:
    # The name of a file need not be valid Unicode.
    return f"{text}\n".encode(errors="backslashreplace")
