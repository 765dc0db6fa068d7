"""From a study to the page and the files beside it."""

import base64
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from rri_metrics import __version__
from rri_metrics._notes import Note, Several
from rri_metrics.compare._policy_table import tabulate
from rri_metrics.compare._report import listings
from rri_metrics.compare._report.answer import answer
from rri_metrics.compare._report.exhibit import Exhibit, encoded
from rri_metrics.compare._report.method import method
from rri_metrics.compare._report.notes import pieces, placed
from rri_metrics.compare._report.request import PAGE, ReportRequest
from rri_metrics.compare._report.sections import jobs
from rri_metrics.compare._report.subjects import subjects
from rri_metrics.compare._show import figures, tables
from rri_metrics.compare._show.folder import publish
from rri_metrics.compare._stats.statistics import AGGREGATES
from rri_metrics.compare._study.options import one_of
from rri_metrics.compare._study.study import Study
from rri_metrics.compare._verdicts import standings

_FIRST = "Policies"  # The heading of the first section.
_TYPES = {"csv": "text/csv", "tex": "application/x-tex", "pdf": "application/pdf"}
# A larger file is only named on the page, so that the page stays small enough to send.
_MOST_EMBEDDED_BYTES = 2 * 2**20


def write_page(study: Study, request: ReportRequest, folder: Path) -> Path:
    """Work out every result, and only then replace the report in `folder`."""
    one_of("statistic", request.statistic, AGGREGATES)
    results = list(standings(study))
    frame, shown, _ = tabulate(study, results)
    # Both are by heading. Within one, exhibits are by their files' name, and notes by result.
    sections: dict[str, dict[str, Exhibit]] = defaultdict(dict)
    notes: dict[str, dict[str, list[Note]]] = defaultdict(lambda: defaultdict(list))
    sections[_FIRST]["policies"] = Exhibit(frame, shown)
    for result in results:
        notes[_FIRST][result.name] += result.notes

    topics = subjects(study, results)
    pending = [
        (job, suffix, subject.name)
        for suffix, subject in topics.items()
        for job in jobs(subject, request)
    ]
    pending.sort(key=lambda item: item[0].place)
    kinds, with_intervals = set(), set()  # What the section on the method has to explain.
    hidden = sys.stderr is None or not sys.stderr.isatty()
    with figures.style(), tqdm(pending, unit="result", leave=False, disable=hidden) as bar:
        for job, suffix, name in bar:
            bar.set_description(job.name + suffix)
            exhibit = sections[job.heading][job.name + suffix] = job.make()
            notes[job.heading][name] += exhibit.notes
            if len(exhibit.frame):
                kinds.add(job.name)
            if "low" in exhibit.frame and exhibit.frame["low"].notna().any():
                with_intervals.add(job.name)

    counts = listings.counts(study)
    exhibits = {name: own for section in sections.values() for name, own in section.items()}
    beside = {name: own.files(name) for name, own in {**exhibits, "counts": counts}.items()}
    lines = placed(notes)
    lines[_FIRST] = [*dict.fromkeys(request.notes), *lines[_FIRST]]
    page = tables.html(
        "report.html",
        request=request,
        answers=[(result.name, answer(result)) for result in results],
        has_labels=bool(study.roles.by),
        sections=sections,
        notes=lines,
        pieces=partial(pieces, spell=request.spell),
        method=method(study, [*results, *topics.values()], request, kinds, with_intervals),
        font_notes=_font_notes(study, exhibits),
        counts=counts,
        beside=beside,
        link=_link,
        data_url=_data_url,
        version=__version__,
    )
    contents = {name: data for own in beside.values() for name, data in own.items()}
    publish(folder, {**contents, PAGE: encoded(page)})
    return folder / PAGE


def _font_notes(study: Study, exhibits: Mapping[str, Exhibit]) -> Sequence[Note]:
    """A note on the labels that the figures cannot draw, if there are any."""
    labels = [*study.labels["policy"], *study.labels["task"], *study.labels["by"]]
    lacking = figures.undrawable([*labels, *(score.title for score in study.scores)])
    if not lacking or all(exhibit.drawing is None for exhibit in exhibits.values()):
        return []
    return [Note("The font of the PDF files lacks letters of ", Several.quoted(lacking), ".")]


def _link(name: str, data: bytes) -> str:
    """The file itself, so that the link works when the page is sent alone."""
    if len(data) > _MOST_EMBEDDED_BYTES:
        return ""
    return _data_url(_TYPES[name.rpartition(".")[2]], data)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
