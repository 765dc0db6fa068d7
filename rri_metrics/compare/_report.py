"""One page that says which policy is better, with its tables and figures as files beside it."""

import os
import sys
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from rri_metrics import __version__
from rri_metrics._extras import needs_extra
from rri_metrics._options import whole_number
from rri_metrics.compare import _folder, _tables
from rri_metrics.compare._bootstrap import BOOTSTRAPS
from rri_metrics.compare._plots import statistic_name
from rri_metrics.compare._policy_table import policy_table
from rri_metrics.compare._scores import final_scores
from rri_metrics.compare._study import Study, lay_out, shown_scores
from rri_metrics.compare._tidy import find_policy, in_order, one_of, one_or_more

_PAGE = "index.html"
_NO_GLYPH = "The font of the PDF lacks some letters of the labels."


def write_report(
    table: pd.DataFrame,
    scores: str | Sequence[str],
    out: str | os.PathLike[str],
    *,
    title: str = "Comparison of policies",
    baseline: Hashable | None = None,
    policy: str = "policy",
    unit: str | None = None,
    task: str | None = "task",
    run: str | None = "seed",
    step: str | None = "step",
    last: int = 1,
    by: str | None = None,
    lower_is_better: str | Collection[str] = (),
    scale: Mapping[str, float] | None = None,
    titles: Mapping[str, str] | None = None,
    reference: Hashable | Collection[Hashable] = (),
    paired: bool = True,
    confidence: float = 0.95,
    bounds: Mapping[str, Sequence[float]] | Sequence[float] | None = None,
    steps: int | ArrayLike | None = None,
    statistic: str = "iqm",
    bootstrap: str = "rescaled",
    resamples: int = 10_000,
    seed: int = 0,
    files: Iterable[str | os.PathLike[str]] = (),
    command: str | None = None,
    notes: Iterable[str] = (),
) -> Path:
    """Write `index.html` into the folder `out`, with each table and figure as files beside it.

    The page shows what the data allows: the `policy_table`; differences from `baseline`; with
    steps, learning curves, and the rest on `final_scores`; with tasks and runs, the aggregates,
    the profile and the probability of improvement; and the method. Notes stand beside their
    results instead of being raised as warnings. Options not listed here are those of
    `policy_table` and `learning_curves`; `scale` and `titles` apply to the whole page.

    Args:
        table: One row per rollout, per run, or per run and step.
        scores: The columns to report on.
        out: The folder. An earlier report there is replaced, or left whole if this one fails.
        title: The page's heading.
        baseline: The policy that the others are compared with.
        unit: By default `scene`, else the task if there are several, else the run.
        task: The column of tasks. It, `run` and `step` may be missing if they keep their default.
        last: The number of steps that a final score is the mean of.
        files: Where the rows came from, for the section on the method.
        command: The command line that made the report, likewise.
        notes: Notes about the data, such as those from reading it, to show under the first table.

    Returns:
        The path of the page.

    Raises:
        FileExistsError: It would overwrite a file that it did not write, or that was edited since.
    """
    with needs_extra("report"):  # Matplotlib is slow to import, and a table needs none of it.
        from tqdm import tqdm

        from rri_metrics.compare import _figures, _sections

    folder, scores = Path(os.path.expanduser(out)), one_or_more(scores)
    _folder.replaceable(folder, [_PAGE])
    table, layout = lay_out(table, policy, unit, by, task=task, run=run, step=step)
    policies = in_order(table[policy])
    if baseline is not None:
        baseline = find_policy("baseline", baseline, policies)
    resampling: dict[str, Any] = {"bootstrap": one_of("bootstrap", bootstrap, BOOTSTRAPS)}
    resampling |= {"resamples": whole_number("resamples", resamples), "seed": seed}
    study = Study(layout, policies, baseline, paired, confidence, steps, statistic, resampling)
    options: dict[str, Any] = {"by": by, "reference": reference, "bounds": bounds}
    options |= {"lower_is_better": lower_is_better, "scale": scale, "titles": titles}
    options |= {"policy": policy, "unit": layout.unit, "paired": paired, "confidence": confidence}

    with _notes() as found:
        final = table
        if layout.step is not None:
            final = final_scores(table, scores, last=last, step=layout.step, labels=layout.labels)
        headline = policy_table(final, scores, **options)
    first = _sections.Result(
        headline.frame, headline._tables()[0], notes=one_or_more(notes) + found
    )
    results, sections = {"policies": first}, {"Policies": ["policies"]}
    shown = shown_scores(table, final, scores, layout, headline, options)

    jobs = list(_sections.jobs(study, shown))
    hidden = sys.stderr is None or not sys.stderr.isatty()
    with _figures.style(), tqdm(jobs, unit="result", leave=False, disable=hidden) as bar:
        for job in bar:
            bar.set_description(job.name)
            with _notes() as found:
                results[job.name] = job.make()
            results[job.name].notes += found
            sections.setdefault(job.section, []).append(job.name)
    results["counts"] = _sections.counts(study, table)

    beside = {name: result.files(name) for name, result in results.items()}
    page = _tables.html(
        "_report.html",
        title=title,
        sections=sections,
        results=results,
        beside=beside,
        study=study,
        scores=shown,
        last=last,
        statistic=statistic_name(statistic),
        panel_resamples=_sections.PANEL_RESAMPLES,
        files=[os.fspath(file) for file in one_or_more(files)],
        command=command,
        version=__version__,
    )
    contents = {name: data for own in beside.values() for name, data in own.items()}
    _folder.publish(folder, {**contents, _PAGE: _sections.encoded(page)})
    return folder / _PAGE


@contextmanager
def _notes() -> Iterator[list[str]]:
    """A list that, after the block, holds the notes that it raised as warnings."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield notes
    for warning in caught:
        if warning.category is not UserWarning:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
        elif (text := str(warning.message)).startswith("Glyph"):  # Matplotlib's, for each letter.
            notes += [_NO_GLYPH] * (_NO_GLYPH not in notes)
        elif text not in notes:
            notes.append(text)
