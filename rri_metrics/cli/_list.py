"""`rri-metrics list`."""

import os
from contextlib import closing
from typing import Any

import pandas as pd

from rri_metrics._notes import Note
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._listing import Entry, list_file
from rri_metrics._results._paths import find_files
from rri_metrics.cli._output import Answer
from rri_metrics.cli._stderr import note
from rri_metrics.compare._show.tables import plain


def run(options: dict[str, Any]) -> Answer:
    paths = options.pop("files")
    patterns = [os.path.join(x, "**") if os.path.isdir(x) else x for x in paths]
    files = find_files(patterns, once=False)  # A link such as `latest` repeats a run.
    notes: list[str] = []
    errors, tables, rows = [], [], []
    with closing(Feedback(files, notes)) as feedback:
        for file in files:
            feedback.start(file)
            try:
                format, entries = list_file(file.path, options["step"], feedback)
            except ValueError as error:  # A folder of runs holds checkpoints and the like too.
                errors.append(error)
                continue
            except OSError as error:
                errors.append(ValueError(f"{file.path}: {error.strerror}."))
                continue
            tables.append(plain(f"{file.path} ({format})", Entry._fields, entries))
            rows += [(file.path, format, *entry) for entry in entries]
    for text in (*notes, *errors[not tables :]):
        note(Note(str(text)))
    if not tables:
        raise errors[0]
    frame = pd.DataFrame(rows, columns=["file", "format", *Entry._fields])
    return Answer(options, tables, {"names": frame}, frame)
