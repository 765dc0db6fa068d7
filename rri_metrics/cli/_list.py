"""`rri-metrics list`."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from rri_metrics._notes import Note
from rri_metrics._results._advice import about_folder, looks_like_results
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._listing import ScoreEntry, list_file
from rri_metrics._results._paths import ResultFile, files_below, files_of
from rri_metrics._wording import listed
from rri_metrics.cli._output import Answer
from rri_metrics.cli._stderr import note
from rri_metrics.compare._show.tables import plain


def run(options: dict[str, Any]) -> Answer:
    notes: list[Note] = []
    files = _files(options.pop("files"), notes)
    errors, tables, scores, labels = [], [], [], []
    with closing(Feedback(files, notes)) as feedback:
        for file in files:
            feedback.start(file)
            try:
                found = list_file(file, options.get("step"), feedback)
            except ValueError as error:  # One bad file does not hide the others.
                errors.append(error)
                continue
            except OSError as error:
                errors.append(ValueError(f"{file.path}: {error.strerror}."))
                continue
            others = f"; labels: {listed(found.labels, ', ', 10)}" if found.labels else ""
            tables.append(
                plain(f"{file.path} ({found.format}{others})", ScoreEntry._fields, found.scores)
            )
            scores += [(file.path, found.format, *entry) for entry in found.scores]
            labels += [(file.path, name) for name in found.labels]
    failure = None if tables else errors.pop(0)
    for own in (*notes, *(Note(str(error)) for error in errors)):
        note(own)
    if failure:
        raise failure
    frame = pd.DataFrame(scores, columns=["file", "format", *ScoreEntry._fields])
    frames = {"names": frame, "labels": pd.DataFrame(labels, columns=["file", "name"])}
    return Answer(options, tables, frames, frame)


def _files(paths: Sequence[str], notes: list[Note]) -> list[ResultFile]:
    """For a folder, its result files, and a note with the patterns that fit them."""
    files = []
    for path in paths:
        if not os.path.isdir(path):
            files += files_of(path, notes)
            continue
        everything = files_of(os.path.join(path, "**"), notes)
        advice = about_folder(path, files_below(path))
        if not (results := [file for file in everything if looks_like_results(file.path)]):
            raise ValueError(advice)
        files += results
        notes.append(Note(advice))
    return files
