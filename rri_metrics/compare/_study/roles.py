"""Which columns name the policy, the task, the scene, the run and the step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from rri_metrics._notes import Option, Refusal, Several
from rri_metrics._roles import USUAL_NAMES, candidates
from rri_metrics._wording import some
from rri_metrics.compare._study.options import expected, one_or_more

ColumnNames = tuple[str, ...]
# What `unit` takes besides a column's name.
UNIT_WORDS = {"scene": "scene", "task": "task", "run": "run", "seed": "run"}
_USUAL_REPEATS = ("episode", "rollout", "sample")
_MAY_SHARE_A_COLUMN = ({"task", "by"}, {"run", "repeats"})


@dataclass(frozen=True)
class Roles:
    """The columns that have each role. A role that the table lacks has none."""

    policy: ColumnNames
    task: ColumnNames
    scene: ColumnNames
    run: ColumnNames
    step: ColumnNames
    repeats: ColumnNames
    # The column for each of whose labels there is a result of its own.
    by: ColumnNames
    # A unit that holds several scenes, such as a building.
    cluster: ColumnNames
    # One of "scene", "run", "task" and "cluster", if the user chose it.
    unit: str | None
    # Columns that were given up, as `seed` is by `run=None`.
    ignored: ColumnNames

    @property
    def claimed(self) -> set[str]:
        labels = {*self.policy, *self.task, *self.scene, *self.run, *self.by, *self.cluster}
        return {*labels, *self.step, *self.repeats, *self.ignored}

    def name(self, role: str) -> str:
        """What the user calls a role."""
        return " and ".join(map(str, getattr(self, role))) or role

    def with_usual_repeats(self, table: pd.DataFrame) -> "Roles":
        """With any free column called `episode`, `rollout` or `sample` among the repeats."""
        free = (column for column in table.columns if column not in self.claimed)
        usual = [column for column in free if str(column).strip().lower() in _USUAL_REPEATS]
        return replace(self, repeats=(*self.repeats, *usual))


def find_roles(
    table: pd.DataFrame, scores: Sequence[str], options: Mapping[str, Any], by: str | None = None
) -> Roles:
    """Each role comes from its option, or else from the columns' names."""
    named = {role: _names(options[role]) for role in (*USUAL_NAMES, "repeats") if role in options}
    named["by"] = _names(by)
    _check(table, {"score": tuple(scores), **named})
    taken = {*scores, *(column for columns in named.values() for column in columns)}
    free = [column for column in table.columns if column not in taken]

    found, ignored = {"repeats": (), **named}, []
    for role in USUAL_NAMES:
        if role not in named:
            found[role] = _by_name(role, table, free, options.get("unit"))
        elif not named[role]:  # Given as None, so every column that suits the role is given up.
            while others := candidates(role, (name for name in free if name not in ignored)):
                ignored += others
    # A table by task is still one of tasks, and seeds that are repeats are still runs.
    for role, option in ("task", "by"), ("run", "repeats"):
        if role not in named and not found[role]:
            found[role] = tuple(candidates(role, found[option])[:1])
    _check(table, {role: found[role] for role in USUAL_NAMES})
    roles = Roles(**found, cluster=(), unit=None, ignored=tuple(ignored))
    return _with_unit(roles, table, scores, options.get("unit"))


def _names(value: object) -> ColumnNames:
    return () if value is None else tuple(one_or_more(value))


def _check(table: pd.DataFrame, named: Mapping[str, ColumnNames]) -> None:
    """Each name is that of one column, and no column has two roles."""
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            "Expected `table` to be a DataFrame, such as `ScoreTable.to_frame()`, "
            f"got {type(table).__name__}."
        )
    if table.empty:
        raise ValueError("Expected `table` to have rows, got none.")
    owners: dict[str, str] = {}
    for option, columns in named.items():
        if option in ("run", "step", "by") and len(columns) > 1:
            raise expected(option, "one column", list(columns))
        for column in columns:
            if list(table.columns).count(column) != 1:
                raise Refusal(
                    "Expected ",
                    Option(option),
                    " to name one of the columns ",
                    f"{some(table.columns, 20)} exactly once, got {column!r}.",
                )
            owner = owners.setdefault(column, option)
            if owner != option and {owner, option} not in _MAY_SHARE_A_COLUMN:
                raise Refusal(
                    "Expected ",
                    Option(owner),
                    " and ",
                    Option(option),
                    f" each to name another column, got {column!r} for both.",
                )


def _by_name(role: str, table: pd.DataFrame, free: Sequence[str], unit: object) -> ColumnNames:
    """The one of the `free` columns whose name suits `role`, if any. Raises if several do."""
    found = candidates(role, free)
    if role == "step" and unit in found:
        return ()
    if len(set(found)) > 1:
        raise Refusal(
            "The columns ",
            Several.quoted(found),
            f" could each be the {role}. Choose one, as in ",
            Option(role, found[0]),
            ", or none with ",
            Option(role, None),
            ".",
        )
    # A log without a config leaves such a column empty.
    return tuple(name for name in found[:1] if table[name].notna().to_numpy().any())


def _with_unit(roles: Roles, table: pd.DataFrame, scores: Sequence[str], unit: str | None) -> Roles:
    """Apply the option `unit`, which names a role, the column of a role, or another column.

    Another column groups the scenes into clusters, or takes their place if there are none.
    """
    if unit is None:
        return roles
    for role in "scene", "task", "run":
        columns = getattr(roles, role)
        by_word = columns and unit not in table.columns and UNIT_WORDS.get(unit) == role
        if (columns == (unit,) or by_word) and columns != roles.by:
            return replace(roles, unit=role)
    others = {"score": tuple(scores), "policy": roles.policy, "step": roles.step, "by": roles.by}
    _check(table, {**others, "unit": (unit,)})
    if roles.scene:
        return replace(roles, cluster=(unit,), unit="cluster")
    return replace(roles, scene=(unit,), unit="scene")
