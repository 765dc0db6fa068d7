"""Read all files, and join those of each run."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from rri_metrics._notes import Note
from rri_metrics._results import _limits
from rri_metrics._results._check import check_table
from rri_metrics._results._errors import naming
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._folders import RunFile, check_homes
from rri_metrics._results._logs import join_logs
from rri_metrics._results._names import gist
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._patterns import PART
from rri_metrics._results._pieces import Piece, held_scores
from rri_metrics._results._query import Query
from rri_metrics._results._restarts import restart_note
from rri_metrics._results._tables import count_monitor_steps, drop_replayed, join_parts
from rri_metrics._results.formats import FileLog, count_rows, read_file
from rri_metrics._wording import counted, some


def gather(
    files: Sequence[ResultFile], query: Query, feedback: Feedback, notes: list[Note]
) -> list[Piece]:
    _check_size(files)
    tables: list[Piece] = []
    logs: list[tuple[ResultFile, FileLog]] = []
    names: dict[str, None] = {}  # All that the logs have.
    replaced: Counter[str] = Counter()
    rows = 0
    for file in files:
        feedback.start(file)
        with naming(file.path):
            contents = read_file(file, query, feedback)
            if isinstance(contents, FileLog):
                logs.append((file, contents))
                names |= dict.fromkeys(contents.names)
                rows += math.ceil(len(contents.points) / len(query.scores))
            else:
                if contents.is_log:
                    names |= dict.fromkeys([*map(str, contents.frame), *contents.lists])
                for piece in check_table(file, contents, query, feedback):
                    # The rows of a wide table's column are not those of the file.
                    place = _no_place if query.wide else contents.place
                    replaced[file.path] += drop_replayed(piece, query.scores, place)
                    rows += len(piece.table)
                    tables.append(piece)
            _limits.check_rows(rows)

    _check_names(tables, query)
    check_homes(
        RunFile(piece.file, piece.labels, score, piece.home)
        for piece in tables
        for score in held_scores(piece, query.scores)
        if piece.home is not None
    )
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


def _no_place(row: int) -> str:
    return ""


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
