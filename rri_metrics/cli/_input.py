"""From the paths and the flags about reading to the table that a command works on."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from rri_metrics._options import whole_number
from rri_metrics._results._paths import File, Pattern, find_files
from rri_metrics._results._query import STEP, Query
from rri_metrics._results._read import read_files
from rri_metrics._wording import some
from rri_metrics.cli._stderr import note
from rri_metrics.compare import final_scores, normalize_scores
from rri_metrics.compare._tidy import DEFAULT_COLUMNS

_ASSUMED = {"task": "all rows count as one task", "run": "a policy has one run of each task"}


class Input:
    """Takes the paths and the flags about reading out of `options`.

    A role is "task", "run" or "step". Its flag names its column, which otherwise has a default.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.files = find_files(options.pop("files"))
        self.notes: list[str] = []  # for a report, whose reader has not typed the command
        self._named = {role: options.pop(role) for role in DEFAULT_COLUMNS if role in options}
        self._names = DEFAULT_COLUMNS | self._named
        self._wide = Pattern(options.pop("wide")) if "wide" in options else None
        self._last = whole_number("--last", options.pop("last")) if "last" in options else None
        self._bounds: str | None = options.pop("normalize", None)
        self._decimal: str | None = options.pop("decimal", None)

    def read(
        self,
        scores: Sequence[str],
        labels: Sequence[str],
        *needs: str,
        if_there: Collection[str] = (),
    ) -> pd.DataFrame:
        """`needs` are the roles that the command works with. `if_there` are roles or labels."""
        roles = {*needs, *if_there}
        if self._last is not None:
            # Even for a command without them, the runs of each task or scene end at their own step.
            needs, roles = (*needs, "run"), roles | {*DEFAULT_COLUMNS}
            if "scene" not in (*labels, *scores, *self._names.values()):
                if_there = [*if_there, "scene"]
        if self._bounds is not None:
            needs, roles = (*needs, "task"), roles | {"task"}
        query = self._query(scores, labels, roles, if_there)
        table = self._read(self.files, query)
        self.note_assumed(table, needs)
        self._note_averages(table, query)
        named = (*labels, *scores, *(self._names[role] for role in _ASSUMED))
        if "step" not in roles and STEP not in named:  # or its averaging would be noted twice
            table = table.drop(columns=STEP, errors="ignore")
        if self._last is not None:
            runs = [name for name in table.columns if name not in (STEP, *scores)]
            table = final_scores(table, scores, last=self._last, labels=runs)
        return table if self._bounds is None else self._normalized(table, scores, self._bounds)

    def found(self, table: pd.DataFrame) -> dict[str, Any]:
        """The arguments `task` and `run` for a table from `read`."""
        return {x: self._names[x] if self._names[x] in table else None for x in _ASSUMED}

    def note_assumed(self, table: pd.DataFrame, roles: Collection[str]) -> None:
        for role, assumed in _ASSUMED.items():
            if role in roles and (name := self._names[role]) not in table:
                self._warn(f"There is no {name!r}, so {assumed}. If not, name it with --{role}.")

    def _query(
        self,
        scores: Sequence[str],
        labels: Sequence[str],
        roles: Collection[str],
        if_there: Collection[str],
    ) -> Query:
        names = self._names
        more = [name for name in if_there if name not in names]
        # The command has asked for a column if a flag names it.
        asked = {*labels, *self._named.values(), *[names["step"]] * ("step" not in if_there)}
        optional = [name for name in (*names.values(), *more) if name not in asked]
        labels = [*labels, *(names[role] for role in _ASSUMED if role in roles), *more]
        step = names["step"] if "step" in roles else None
        # Without steps, the rest is looked at only to notice a run that is averaged over steps.
        rest = [] if step else dict.fromkeys([*names.values(), STEP])
        glimpsed = [name for name in rest if name not in (*labels, *scores)]
        labels = [*labels, *glimpsed]
        return Query(scores, labels, step, self._wide, self._decimal, optional, glimpsed)

    def _read(self, files: Sequence[File], query: Query) -> pd.DataFrame:
        notes: list[str] = []
        try:
            return read_files(files, query, notes)
        finally:
            self.notes += notes
            for text in notes:
                note(text)

    def _note_averages(self, table: pd.DataFrame, query: Query) -> None:
        steps = [name for name in query.glimpsed if name in (self._names["step"], STEP)]
        labels = [name for name in table.columns if name not in (*steps, STEP, *query.scores)]
        named = [name for name in labels if name in query.labels]
        if any(_varies(table, name, labels) for name in steps if name in table):
            self._warn(
                "Each run is averaged over all its steps, early ones included. For final scores, "
                "use --last N; for progress, `rri-metrics curves`."
            )
        if mixed := [x for x in labels if x not in named and _varies(table, x, named)]:
            effect = "are averaged"
            if query.step is not None and STEP in table and self._last is None:
                effect = "count as one run, whose last steps are those of the longest"
            self._warn(f"No flag names the placeholder {some(mixed)}, so its values {effect}.")

    def _normalized(self, table: pd.DataFrame, scores: Sequence[str], path: str) -> pd.DataFrame:
        if len(scores) > 1:
            raise ValueError(f"Expected one --score with --normalize, got {some(scores)}.")
        query = Query(["low", "high"], ["task"], decimal=self._decimal)
        rows = self._read(find_files([path]), query)[["task", "low", "high"]]
        if len(twice := rows["task"][rows["task"].duplicated()].unique()):
            raise ValueError(
                f"{path}: expected one row per task, got more for {some(list(twice))}."
            )
        bounds = {task: ends for task, *ends in rows.to_numpy()}
        self.notes.append(
            f"Each task's scores are normalised: its bounds in {path} become 0 and 1."
        )
        return normalize_scores(table, scores[0], bounds, task=self.found(table)["task"])

    def _warn(self, text: str) -> None:
        """Unlike a note about a file, this is one about the result."""
        if text not in self.notes:
            self.notes.append(text)
            warnings.warn(text, stacklevel=2)


def _varies(table: pd.DataFrame, name: str, within: list[str]) -> bool:
    return bool(table.groupby(within, observed=True)[name].nunique().max() > 1)
