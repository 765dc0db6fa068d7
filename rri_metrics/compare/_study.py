"""What a report is about: how its rows are labelled, what was asked for, and each score."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from rri_metrics.compare._policy_table import PolicyTable, bounds_of
from rri_metrics.compare._tidy import (
    DEFAULT_COLUMNS,
    as_numbers,
    check_columns,
    in_order,
    one_or_more,
)

_NO_UNIT = "run"


class Layout(NamedTuple):
    """The columns of a table by their roles. None: there is no such column."""

    policy: str
    unit: str
    task: str | None
    run: str | None
    step: str | None
    labels: list[str]  # All that tell runs apart.
    tasks: int  # How many there are.

    @property
    def has_runs_of_tasks(self) -> bool:
        return self.task is not None and self.run is not None

    @property
    def curve_run(self) -> str | None:
        """What a curve's band is over. With one task, that is what the table's interval is over."""
        return self.run if self.tasks > 1 or self.unit == self.task else self.unit

    @property
    def curve_part(self) -> str | None:
        """The runs, if a curve averages them within each unit."""
        return None if self.run == self.curve_run else self.run


class Score(NamedTuple):
    """One score as it is shown: scaled, and in a column named by its title."""

    title: str
    suffix: str  # For the names of files.
    final: pd.DataFrame
    logged: pd.DataFrame
    higher_is_better: bool
    scaled: bool
    bounds: list[float] | None
    best: Hashable | None
    # What the first table's tests were given: `final` and `bounds` before scaling.
    tested: tuple[pd.DataFrame, Any]


@dataclass(frozen=True)
class Study:
    layout: Layout
    policies: list[Hashable]
    baseline: Hashable | None
    paired: bool
    confidence: float
    steps: Any
    statistic: str
    resampling: dict[str, Any]


def lay_out(
    table: pd.DataFrame, policy: str, unit: str | None, by: str | None, **roles: str | None
) -> tuple[pd.DataFrame, Layout]:
    """Find the columns of `task`, `run` and `step`, and a unit, which the table gets if need be."""
    columns = getattr(table, "columns", ())
    found = {
        role: name
        for role, name in roles.items()
        if name is not None and (name != DEFAULT_COLUMNS[role] or name in columns)
    }
    check_columns(table, {"policy": policy, **found})
    task, run, step = (found.get(role) for role in DEFAULT_COLUMNS)
    if step is not None and table[step].nunique() < 2:
        step = None
    tasks = 1 if task is None else len(in_order(table[task]))
    scene = "scene" if "scene" in table else None
    units = [unit] if unit is not None else [scene, task if tasks > 1 else None, run]
    unit = next((name for name in units if name not in (None, by, policy)), unit)
    if unit is None:
        if _NO_UNIT in table:
            raise ValueError(f"Expected `run` or `unit` to name a column, such as {_NO_UNIT!r}.")
        table, unit = table.assign(**{_NO_UNIT: ""}), _NO_UNIT
    labels = [x for x in dict.fromkeys([policy, task, scene, run, unit, by]) if x is not None]
    return table, Layout(policy, unit, task, run, step, labels, tasks)


def shown_scores(
    table: pd.DataFrame,
    final: pd.DataFrame,
    scores: Sequence[str],
    layout: Layout,
    headline: PolicyTable,
    options: dict[str, Any],
) -> list[Score]:
    """`options` are those that `headline` was made with."""
    columns = layout.labels if layout.step is None else [*layout.labels, layout.step]
    # A row that only holds another score lacks nothing.
    blank = table[list(scores)].isna().all(axis=1)
    shown = []
    for name, suffix in zip(scores, _suffixes(scores), strict=True):
        title = str((options["titles"] or {}).get(name, name))
        if title in columns:
            raise ValueError(f"Expected `titles` not to repeat a label's name, got {title!r}.")
        factor = (options["scale"] or {}).get(name, 1)
        bounds = bounds_of(final, name, options["bounds"], scores)
        logged = table[table[name].notna() | blank]
        cells = headline.frame
        wins = Counter(cells["policy"][(cells["score"] == name) & cells["best"]])
        score = Score(
            title,
            suffix,
            final[layout.labels].assign(**{title: factor * as_numbers(final[name])}),
            logged[columns].assign(**{title: factor * as_numbers(logged[name])}),
            higher_is_better=name not in one_or_more(options["lower_is_better"]),
            scaled=factor != 1,
            bounds=None if bounds is None else [factor * end for end in bounds],
            best=max(wins, key=wins.__getitem__, default=None),
            tested=(final[layout.labels].assign(**{title: final[name]}), bounds),
        )
        shown.append(score)
    return shown


def _suffixes(scores: Sequence[str]) -> list[str]:
    """Ends of file names that are safe on any system, and differ also where case is ignored."""
    names = ["_".join(re.findall(r"[a-z0-9]+", str(name).lower()))[:60] for name in scores]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return [f"-{name}" for name in names]
