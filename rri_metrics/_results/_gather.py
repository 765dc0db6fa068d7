"""Read all files, and join those of each run."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress

import numpy as np

from rri_metrics._notes import Note
from rri_metrics._results import _limits
from rri_metrics._results._check import check_table
from rri_metrics._results._errors import NoRows, naming
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._folders import RunFile, check_homes
from rri_metrics._results._log_runs import join_logs
from rri_metrics._results._names import gist
from rri_metrics._results._parts import count_monitor_steps, join_parts
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._patterns import PART
from rri_metrics._results._pieces import Piece, column_of, held_scores
from rri_metrics._results._query import Query
from rri_metrics._results._replays import drop_replayed
from rri_metrics._results._restarts import restart_note
from rri_metrics._results.formats import FileLog, count_rows, read_file
from rri_metrics._wording import counted, some


def gather(
    files: Sequence[ResultFile], query: Query, feedback: Feedback, notes: list[Note]
) -> list[Piece]:
    """The checked rows of all files, without those that restarts have replaced."""
    _check_size(files)
    tables: list[Piece] = []
    logs: list[tuple[ResultFile, FileLog]] = []
    names: dict[str, None] = {}  # All that the files offer, for when a score is in none.
    replaced: Counter[str] = Counter()  # How many values each path has lost to restarts.
    rows = 0
    for file in files:
        feedback.start(file)
        own = query._replace(is_part=PART in file.labels and PART not in query.labels)
        with naming(file.path), suppress(NoRows) if own.is_part else nullcontext():
            contents = read_file(file, own, feedback)
            names |= dict.fromkeys(contents.names)
            if isinstance(contents, FileLog):
                logs.append((file, contents))
                rows += math.ceil(len(contents.points) / len(query.scores))
            else:
                # The rows of a wide table's column are not those of the file.
                place = None if query.wide else contents.place
                for piece in check_table(file, contents, own, feedback):
                    replaced[file.path] += drop_replayed(piece, query.scores, place)
                    rows += len(piece.table)
                    tables.append(piece)
            _limits.check_rows(rows)

    _check_names(tables, query)
    check_homes(_run_files(tables, query))
    if PART not in query.labels:
        replaced += join_parts(tables, query.scores)
    count_monitor_steps(tables)
    runs, used, replaced_in_logs = join_logs(logs, query)
    pieces = [piece for piece in (*tables, *runs) if len(piece.table)]
    _check_scores(pieces, files, query, names)

    if replaced := replaced + replaced_in_logs:
        notes.append(restart_note(replaced.total(), replaced))
    used |= {piece.file.path for piece in tables}
    if left_out := [file.path for file in files if file.path not in used]:
        text = f"with no values of {some(query.scores)}: {some(left_out)}"
        notes.append(Note(f"Left out {counted(len(left_out), 'file')} {text}."))
    return pieces


def _run_files(tables: Sequence[Piece], query: Query) -> Iterator[RunFile]:
    for piece in tables:
        if piece.home is None:
            continue
        is_snapshot = False
        if not piece.is_log and piece.step is not None:
            steps = column_of(piece.table, piece.step)
            is_snapshot = not np.fmax.reduce(steps) > np.fmin.reduce(steps)
        for score in held_scores(piece, query.scores):
            yield RunFile(piece.file, piece.labels, score, piece.home, is_snapshot)


def _check_size(files: Sequence[ResultFile]) -> None:
    """Counting the rows of all files takes a fraction of the time to parse them."""
    rows = 0
    for file in files:
        with naming(file.path):
            rows += count_rows(file.path)
            _limits.check_rows(rows)


def _check_names(pieces: Sequence[Piece], query: Query) -> None:
    """`return` must not stand for `train/return` in one file and for `eval/return` in another."""
    for score in query.scores:
        found = {gist(x.found_as[score]): x for x in pieces if score in x.found_as}
        if len(found) > 1:
            one, other, *_ = (f"{x.found_as[score]!r} in {x.file.path}" for x in found.values())
            raise ValueError(f"{score!r} fits different columns: {one}, and {other}.")


def _check_scores(
    pieces: Sequence[Piece], files: Sequence[ResultFile], query: Query, names: Collection[str]
) -> None:
    for score in query.scores:
        if not any(score in piece.table.column_names for piece in pieces):
            paths = some([file.path for file in files], 2)
            among = f"the names {some(names, 50)}" if names else "no names"
            raise ValueError(f"{paths}: got no values of {score!r}, among {among}.")
