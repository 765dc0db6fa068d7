"""Refuse a column that tells experiments apart but has no role, as `lr` does in a sweep.

Its values would be pooled without a word. Other scores have no role either, so a column counts
only if it has a pattern that chance is unlikely to make.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, UInt64

from rri_metrics._notes import Option, Refusal
from rri_metrics._roles import is_clock, is_unnamed
from rri_metrics.compare._study.columns import Codes, groups
from rri_metrics.compare._study.names import is_outcome, is_own_key
from rri_metrics.compare._study.roles import Roles

# A number for each row that is the same where a column's values are.
Marks = UInt64[np.ndarray, " rows"]
_MOST = 0.9
_FEWEST_CELLS = 3


class Layout:
    """Where the rows that have a score stand. A series is the rows of one run in one scene."""

    def __init__(
        self, keys: pd.DataFrame, series: Codes, steps: Float[np.ndarray, " rows"] | None
    ) -> None:
        self.keys, self.series, self.steps = keys, series, steps

    def role(self, name: str) -> Codes:
        codes: np.ndarray = self.keys[name].to_numpy()[self.series]
        return codes

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The groups of rows that agree in all roles."""
        if self.steps is None:
            return groups(self.series)
        return groups(self.series, pd.factorize(self.steps)[0])

    @cached_property
    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        return groups(*map(self.role, ("by", "policy", "task", "run")))

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row that another one of its series follows, and that other one."""
        order = self.series.argsort(kind="stable")
        same = np.diff(self.series[order]) == 0
        return order[:-1][same], order[1:][same]


def suspects(table: pd.DataFrame, scores: Sequence[str], roles: Roles) -> list[pd.Series]:
    """The columns that have no role and are not known to be harmless."""
    claimed = {*roles.claimed, *scores}
    return [
        column
        for name, column in table.items()
        if not (name in claimed or is_unnamed(name) or column.dtype.kind in "mM")
        and not (is_clock(str(name)) or is_own_key(str(name)))
    ]


def refuse_factor(column: pd.Series, layout: Layout, roles: Roles) -> None:
    """`column` holds the same rows as `layout`."""
    try:
        marks = pd.util.hash_pandas_object(column, index=False).to_numpy()
    except TypeError:  # Lists and the like are no labels.
        return
    if (marks == marks[0]).all():
        return
    numeric = column.dtype.kind in "iufb"
    binary = numeric and bool(column.dropna().isin([0, 1]).all())

    name = str(column.name)
    if binary and is_outcome(name):  # A few runs often have equally many successes.
        return
    if _splits_cells(marks, layout, also_across_policies=not binary) or _restarts(marks, layout):
        cause = "splits the rows that would be averaged into the same groups again and again"
        fitting = ["policy", "scene", "run", "step"]
    elif not binary and _sorts_runs(marks, layout, roles):
        cause, fitting = "sorts a policy's runs into equal groups", ["policy"]
    elif numeric and not binary and not roles.scene and _rises(column.to_numpy(float), layout):
        cause, fitting = "rises through each run", ["scene", "run", "step"]
    elif not roles.policy and not numeric:
        cause, fitting = "may be the policy, which no column names", ["policy"]
    else:
        return
    taken = {"run": bool(roles.run), "step": layout.steps is not None or not numeric}
    remedies = [part for role in fitting if not taken.get(role) for part in _as(role, name, roles)]
    raise Refusal(
        f"Column {name!r} {cause}, so its values would be pooled.",
        *remedies,
        " To average over it, give ",
        Option("repeats", name),
        ".",
    )


def _as(role: str, name: str, roles: Roles) -> list[str | Option]:
    """The sentence that says how to give the column `name` a role."""
    if role == "policy" and roles.policy:
        return [" If it is part of the policy, give ", Option(role, (*roles.policy, name)), "."]
    if role == "scene" and roles.scene:
        return [" If it is part of the scene, give ", Option(role, (name, *roles.scene)), "."]
    return [f" If it is the {role}, give ", Option(role, name), "."]


def _differs(marks: Marks, group: Codes, examples: np.ndarray) -> Bool[np.ndarray, " groups"]:
    """Whether each group has several values."""
    unlike = marks != marks[examples][group]
    return np.bincount(group[unlike], minlength=len(examples)) > 0


def _splits_cells(marks: Marks, layout: Layout, *, also_across_policies: bool) -> bool:
    """Whether nearly all cells of a policy hold the same values with the same counts."""
    cell, examples = layout.cells
    if len(examples) == len(marks):
        return False
    contents = np.zeros(len(examples), np.uint64)
    np.add.at(contents, cell, marks)  # Equal sums of hashes stand for equal contents.
    split = _differs(marks, cell, examples)
    policies = layout.role("policy")[examples]
    for owners in [policies, 0 * policies] if also_across_policies else [policies]:
        kind, cells = groups(owners[split], pd.factorize(contents[split])[0])
        needed = np.maximum(_MOST * np.bincount(owners), _FEWEST_CELLS)
        if (np.bincount(kind, minlength=len(cells)) >= needed[owners[split][cells]]).any():
            return True
    return False


def _restarts(marks: Marks, layout: Layout) -> bool:
    """Whether the value changes just where a run's steps start again.

    This finds a sweep whose runs share their seeds but log at different steps, so share no cell.
    """
    if layout.steps is None:
        return False
    before, after = layout.neighbours
    changes, moves = marks[before] != marks[after], layout.steps[after] - layout.steps[before]
    if not 0 < changes.sum() <= (moves > 0).sum():
        return False
    return bool((changes == (moves < 0)).all())


def _sorts_runs(marks: Marks, layout: Layout, roles: Roles) -> bool:
    """Whether a policy's runs have one value each, and each value the same number of runs."""
    if roles.run:
        if _differs(marks, *layout.runs).any():
            return False
        rows = groups(layout.series)[1]
    elif layout.steps is None and not roles.scene:
        rows = np.arange(len(marks))  # Nothing else tells the runs apart.
    else:
        return False
    # Within each scene and task, or a family of tasks would look like a sweep.
    place, examples = groups(*(layout.role(x)[rows] for x in ("policy", "by", "task", "scene")))
    kind, kinds = groups(place, pd.factorize(marks[rows])[0])
    sizes, values = np.bincount(kind), np.bincount(place[kinds])
    equal = sizes * values[place[kinds]] == np.bincount(place)[place[kinds]]
    sorts = (values > 1) & (np.bincount(place[kinds], equal & (sizes > 1)) == values)
    policies = layout.role("policy")[rows][examples]
    return bool(
        (np.bincount(policies, sorts) >= np.maximum(_MOST * np.bincount(policies), 1)).any()
    )


def _rises(values: Float[np.ndarray, " rows"], layout: Layout) -> bool:
    """Whether the values count something off in each run, as steps would."""
    if layout.steps is not None:
        return False
    before, after = layout.neighbours
    moves, series = values[after] - values[before], layout.series[before]
    everywhere = np.array_equal(np.unique(series[moves > 0]), np.unique(series))
    return bool((moves >= 0).all() and everywhere and (moves > 0).sum() >= _FEWEST_CELLS)
