"""One page that says which policy is better, with its tables and figures as files beside it.

`page` puts it together: the sentences of `answer`, the exhibits that `sections` picks for each of
the `subjects`, the `notes` and the `method`. No statistic is calculated here.
"""

import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from rri_metrics._extras import needs_extra
from rri_metrics._notes import Note, as_argument
from rri_metrics.compare._report.request import PAGE, TITLE, ReportRequest
from rri_metrics.compare._resampled import resampling
from rri_metrics.compare._show.folder import replaceable
from rri_metrics.compare._study.options import StudyOptions, one_or_more
from rri_metrics.compare._study.study import resolve


def write_report(
    table: pd.DataFrame,
    scores: str | Sequence[str],
    out: str | os.PathLike[str],
    *,
    title: str = TITLE,
    baseline: Hashable | None = None,
    by: str | None = None,
    steps: int | ArrayLike | None = None,
    statistic: str = "iqm",
    bootstrap: str = "auto",
    resamples: int = 10_000,
    seed: int = 0,
    files: Iterable[str | os.PathLike[str]] = (),
    command: str | None = None,
    notes: Iterable[str] = (),
    **options: Unpack[StudyOptions],
) -> Path:
    """Write `index.html` into the folder `out`, with each table and figure as files beside it.

    The page opens with a sentence per score that says who is best. Then come the `policy_table`,
    what the data allows of the other functions' results, the score of every scene and run, and the
    method. Notes stand on the page instead of being raised as warnings.

    The page needs no other file. It holds a copy of each one of up to 2 MiB, draws up to 200
    tasks, draws single runs where a policy has up to 30, and shows up to 20,000 cells of a list
    of scenes or runs. The optimality gap is left out for a score that is scaled, plainly not
    normalised, or better when lower.

    Args:
        table: One row per rollout, per run, or per run and step.
        scores: The columns to report on.
        out: The folder. An earlier report there is replaced, or left whole if this one fails.
        title: The page's heading.
        baseline: The policy that the others are compared with.
        by: As in `policy_table`. The later sections pool its labels if those only sort the scenes
            or tasks, and otherwise come once for each label.
        steps: This and `statistic` are as in `learning_curves`.
        bootstrap: This, `resamples` and `seed` are as in `aggregate_scores`.
        files: Where the rows came from, for the section on the method.
        command: The command line that made the report, likewise.
        notes: Notes about the data, such as those from reading it.
        **options: How the table is read: see `StudyOptions`.

    Returns:
        The path of the page.

    Raises:
        FileExistsError: It would overwrite a file that it did not write, or that was edited since.
    """
    with needs_extra("report"):  # Matplotlib is slow to import, and a table needs none of it.
        from rri_metrics.compare._report.page import write_page

    folder = Path(os.path.expanduser(out))
    replaceable(folder, [PAGE])
    study = resolve(table, scores, options, by=by)
    request = ReportRequest(
        resampling(study, bootstrap, resamples, seed),
        as_argument,
        title=title,
        baseline=baseline,
        steps=steps,
        statistic=statistic,
        files=[os.fspath(file) for file in one_or_more(files)],
        command=command,
        notes=[Note(str(text)) for text in one_or_more(notes)],
    )
    return write_page(study, request, folder)
