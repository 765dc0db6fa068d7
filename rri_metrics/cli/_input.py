"""From the paths and the flags about reading to the table that a command works on."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from rri_metrics._options import whole_number
from rri_metrics._results._paths import Pattern, find_files
from rri_metrics._results._query import STEP, Query
from rri_metrics._results._read import read_files
from rri_metrics._typing import Self
from rri_metrics._wording import some
from rri_metrics.cli._stderr import note
from rri_metrics.compare import final_scores, normalize_scores

_ASSUMED = {"task": "all rows count as one task", "run": "a policy has one run of each task"}


@dataclass(frozen=True)
class Input:
    """The flags about reading. None means that one was not given."""

    files: Sequence[str]
    task: str | None = None
    run: str | None = None
    step: str | None = None
    last: int | None = None
    wide: str | None = None
    normalize: str | None = None
    decimal: str | None = None

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Remove these flags from `options`."""
        return cls(**{x.name: options.pop(x.name) for x in fields(cls) if x.name in options})

    @property
    def names(self) -> dict[str, str]:
        return {"task": self.task or "task", "run": self.run or "seed", "step": self.step or STEP}

    def read(self, scores: Sequence[str], labels: Sequence[str], *needs: str) -> pd.DataFrame:
        """The table. `needs` are those of "task", "run" and "step" that the command works with."""
        if self.last is not None:
            whole_number("--last", self.last)
            needs += ("run", "step")
        needs += ("task",) * (self.normalize is not None)
        # Runs of different tasks end at their own steps, whether or not the command has tasks.
        query = self._query(scores, labels, {*needs, *["task"] * (self.last is not None)})
        table = self._read(self.files, query)
        for role, assumed in _ASSUMED.items():
            if role in needs and (name := self.names[role]) not in table:
                _warn(f"There is no {name!r}, so {assumed}. If not, name it with --{role}.")
        self._warn_of_averages(table, query)
        if self.last is not None:
            runs = [name for name in table.columns if name not in (STEP, *scores)]
            table = final_scores(table, scores, last=self.last, labels=runs)
        return table if self.normalize is None else self._normalized(table, scores, self.normalize)

    def found(self, table: pd.DataFrame) -> dict[str, Any]:
        """The arguments `task` and `run` for a table from `read`."""
        return {x: self.names[x] if self.names[x] in table else None for x in _ASSUMED}

    def _query(self, scores: Sequence[str], labels: Sequence[str], roles: Collection[str]) -> Query:
        names = self.names
        optional = [names[x] for x in _ASSUMED if not getattr(self, x) and names[x] not in labels]
        labels = [*labels, *(names[role] for role in _ASSUMED if role in roles)]
        step = names["step"] if "step" in roles else None
        # Without steps, the rest is looked at only to notice a run that is averaged over steps.
        rest = [] if step else dict.fromkeys([*names.values(), STEP])
        glimpsed = [name for name in rest if name not in (*labels, *scores)]
        wide = None if self.wide is None else Pattern(self.wide)
        return Query(scores, [*labels, *glimpsed], step, wide, self.decimal, optional, glimpsed)

    def _read(self, paths: Sequence[str], query: Query) -> pd.DataFrame:
        notes: list[str] = []
        try:
            return read_files(find_files(paths), query, notes)
        finally:
            for text in notes:
                note(text)

    def _warn_of_averages(self, table: pd.DataFrame, query: Query) -> None:
        steps = [name for name in query.glimpsed if name in (self.names["step"], STEP)]
        labels = [name for name in table.columns if name not in (*steps, STEP, *query.scores)]
        named = [name for name in labels if name in query.labels]
        if any(_varies(table, name, labels) for name in steps if name in table):
            _warn(
                "Each run is averaged over all its steps, early ones included. For final scores, "
                "use --last N; for progress, `rri-metrics curves`."
            )
        if mixed := [x for x in labels if x not in named and _varies(table, x, named)]:
            _warn(f"No option names the placeholder {some(mixed)}, so its values are averaged.")

    def _normalized(self, table: pd.DataFrame, scores: Sequence[str], path: str) -> pd.DataFrame:
        if len(scores) > 1:
            raise ValueError(f"Expected one --score with --normalize, got {some(scores)}.")
        rows = self._read([path], Query(["low", "high"], ["task"], decimal=self.decimal))
        if twice := set(rows["task"][rows["task"].duplicated()]):
            raise ValueError(f"{path}: expected one row per task, got more for {some(twice)}.")
        bounds = {task: ends for task, *ends in rows[["task", "low", "high"]].to_numpy()}
        return normalize_scores(table, scores[0], bounds, task=self.found(table)["task"])


def _varies(table: pd.DataFrame, name: str, within: list[str]) -> bool:
    return bool(table.groupby(within, observed=True)[name].nunique().max() > 1)


def _warn(text: str) -> None:
    """Unlike a note about a file, this becomes part of the result."""
    warnings.warn(text, stacklevel=2)
