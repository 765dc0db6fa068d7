"""Gather the rows of all files, each under its labels."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rri_metrics._results import _limits
from rri_metrics._results._cells import BadFile, Labels
from rri_metrics._results._columns import Columns, Values
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._files import Contents
from rri_metrics._results._labels import agree, placeholder_hint, with_config
from rri_metrics._results._log import Log
from rri_metrics._results._merge import merge
from rri_metrics._results._monitor import LENGTH, TIME, Monitor, monitor_steps
from rri_metrics._results._paths import File
from rri_metrics._results._query import STEP, Query
from rri_metrics._results._source import Source
from rri_metrics._wording import counted, some

Run = frozenset[tuple[str, str]]  # Its labels.


@dataclass
class Piece:
    """Some rows of the result."""

    path: str
    labels: dict[str, Any]  # Each is one code of its `Labels`, or a code per row.
    scores: dict[str, np.ndarray]
    steps: np.ndarray | None = None
    others: dict[str, np.ndarray] = field(default_factory=dict)  # As text.

    def __len__(self) -> int:
        return len(next(iter(self.scores.values())))


class Gatherer:
    """Takes the files one by one. The rows of a log are known only once its whole run is."""

    def __init__(self, query: Query, feedback: Feedback) -> None:
        self._query, self._feedback = query, feedback
        self.labels = {
            name: Labels(name, may_be_empty=name in query.glimpsed) for name in query.labels
        }
        self._pieces: list[Piece] = []
        self._logs: defaultdict[Run, list[tuple[str, Log]]] = defaultdict(list)
        self._monitors: defaultdict[Run, list[tuple[Piece, np.ndarray, Values]]] = defaultdict(list)
        self._names: dict[str, None] = {}  # All that the logs have.
        self._left_out: list[str] = []
        self._rows = 0

    def add(self, file: File, contents: Contents) -> None:
        before = self._rows
        if isinstance(contents, Source):
            (self._add_wide if self._query.wide else self._add_table)(file, contents)
            if self._rows == before:
                raise BadFile("it has no rows of scores.")
        elif isinstance(contents, Monitor):
            self._add_monitor(file, contents)
        else:
            for log in contents:
                self._add_log(file, log)
        if self._rows == before:
            self._left_out.append(file.path)

    def finish(self, notes: list[str]) -> list[Piece]:
        for monitors in self._monitors.values():
            pieces, times, lengths = zip(*monitors, strict=True)
            for piece, steps in zip(pieces, monitor_steps(times, lengths), strict=True):
                piece.steps = steps
        found = [*self._pieces, *self._merged_logs(notes)]
        for score in self._query.scores:
            if not any(score in piece.scores for piece in found):
                paths = [*self._left_out, *(piece.path for piece in found)]
                names = f"the names {some(self._names, 50)}" if self._names else "no names"
                raise ValueError(f"{some(paths, 2)}: got no values of {score!r}, among {names}.")
        if self._left_out:
            notes.append(
                f"Left out {counted(len(self._left_out), 'file')} with no values of "
                f"{some(self._query.scores)}: {some(self._left_out)}."
            )
        return found

    def _add_table(self, file: File, source: Source) -> None:
        columns = Columns(source, self._query.decimal)
        codes, steps = self._label_columns(columns, file.labels), self._step_column(columns)
        scores = {x: columns.scores(columns.find_unused(x), x) for x in self._query.scores}
        codes |= self._glimpsed_columns(columns)
        texts = Labels("", may_be_empty=True)
        unused = columns.unused() if self._query.keeps_others else {}
        others = {name: columns.labels(at, texts) for name, at in unused.items()}
        columns.read(self._rows, 1, self._feedback)
        piece = self._add_piece(file.path, file.labels, codes, scores, steps)
        cells = np.array([text or None for text in texts.texts()], object)
        piece.others = {name: cells[np.asarray(own)] for name, own in others.items()}

    def _add_wide(self, file: File, source: Source) -> None:
        pattern, (score,) = self._query.wide, self._query.scores
        assert pattern is not None
        columns = Columns(source, self._query.decimal)
        codes = self._label_columns(columns, [*file.labels, *pattern.names])
        steps = self._step_column(columns)
        codes |= self._glimpsed_columns(columns)
        wide = [
            (labels, columns.scores(position, score), columns.filled(position))
            for position, labels in columns.find_wide(pattern).items()
        ]
        columns.read(self._rows, len(wide), self._feedback)
        for labels, scores, filled in wide:
            for name in labels.keys() & file.labels.keys():
                agree(name, file.labels[name], labels[name])
            # An empty cell is a step or a scene at which only the other columns have a value.
            if not len(rows := np.flatnonzero(filled)):
                self._feedback.note(f"the column of {some(labels.values())} is empty.")
            self._add_piece(file.path, file.labels | labels, codes, {score: scores}, steps, rows)

    def _add_monitor(self, file: File, monitor: Monitor) -> None:
        self._names |= dict.fromkeys(monitor.source.header)
        columns = Columns(monitor.source, self._query.decimal)
        wanted = list(filter(columns.matching, self._query.scores))
        if not wanted:
            return
        given = with_config(file.labels, monitor.config, self._query)
        codes = self._label_columns(columns, [*given, STEP]) | self._glimpsed_columns(columns)
        scores = {name: columns.scores(columns.find(name), name) for name in wanted}
        lengths, times = (columns.steps(columns.find(x), x) for x in (LENGTH, TIME))
        columns.read(self._rows, 1, self._feedback)
        if piece := self._add_piece(file.path, given, codes, scores, None):
            entry = piece, monitor.wall_times(np.asarray(times)), lengths
            self._monitors[frozenset(given.items())].append(entry)

    def _add_log(self, file: File, log: Log) -> None:
        self._names |= dict.fromkeys(log.names)
        if not (size := max(map(len, log.points.values()), default=0)):
            return
        given = with_config(file.labels, log.config, self._query)
        for name in self._query.labels:
            if self._query.requires(name) and name not in (*given, STEP):
                keys = f"only {some(dict(log.config), 30)}" if log.config else "nothing"
                cause = f"expected a label {name!r}, but its config has {keys}."
                raise BadFile(cause + placeholder_hint(name))
        self._rows += size
        _limits.check_rows(self._rows)
        self._logs[frozenset(given.items())].append((file.path, log))

    def _merged_logs(self, notes: list[str]) -> Iterator[Piece]:
        replaced, restarted = 0, []
        for run, files in self._logs.items():
            paths, logs = zip(*files, strict=True)
            steps, scores, count = merge(logs, self._query.scores)
            replaced += count
            restarted += paths * bool(count)
            yield Piece(paths[0], self._codes(dict(run)), scores, steps)
        if replaced:
            notes.append(
                f"Later values at the same steps replaced {counted(replaced, 'value')}, as after a "
                f"restart: {some(dict.fromkeys(restarted))}. If these are different runs, give "
                "them different labels, such as {seed} in the path."
            )

    def _label_columns(self, columns: Columns, given: Collection[str]) -> dict[str, Values]:
        codes = {}
        for name in self._query.labels:
            is_needed = self._query.requires(name) and name not in given
            if name not in self._query.glimpsed and (is_needed or columns.matching(name)):
                position = columns.find_unused(name, placeholder_hint(name))
                codes[name] = columns.labels(position, self.labels[name])
        return codes

    def _glimpsed_columns(self, columns: Columns) -> dict[str, Values]:
        found = {name: columns.matching(name) for name in self._query.glimpsed}
        return {name: columns.labels(at[0], self.labels[name]) for name, at in found.items() if at}

    def _step_column(self, columns: Columns) -> Values | None:
        name = self._query.step
        if name is None or not (self._query.requires(name) or columns.matching(name)):
            return None
        return columns.steps(columns.find_unused(name), name)

    def _add_piece(
        self,
        path: str,
        given: Mapping[str, str],
        codes: Mapping[str, Values],
        scores: Mapping[str, Values],
        steps: Values | None,
        rows: slice | np.ndarray = slice(None),
    ) -> Piece:
        for name in codes.keys() & given.keys():
            for code in set(codes[name]) - {self.labels[name][given[name]]}:
                agree(name, given[name], self.labels[name].texts()[code])
        piece = Piece(
            path,
            {name: np.asarray(own)[rows] for name, own in codes.items()} | self._codes(given),
            {name: np.asarray(own)[rows] for name, own in scores.items()},
            None if steps is None else np.asarray(steps)[rows],
        )
        self._rows += len(piece)
        self._pieces += [piece] if piece else []
        return piece

    def _codes(self, labels: Mapping[str, str]) -> dict[str, int]:
        return {name: self.labels[name][label] for name, label in labels.items()}
