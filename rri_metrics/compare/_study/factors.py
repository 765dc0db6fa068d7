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
from rri_metrics.compare._study.columns import Codes, groups, highest, lowest
from rri_metrics.compare._study.names import is_outcome, is_own_key
from rri_metrics.compare._study.roles import Roles

# A number for each row that is the same where a column's values are.
Marks = UInt64[np.ndarray, " rows"]
_MOST = 0.9
_FEWEST_CELLS = 3


class Layout:
    """Where the rows stand. A series is the rows of one run in one scene."""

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
    outcome = is_outcome(name, numeric=numeric)
    if outcome and (binary or not numeric):  # A few runs often have equally many successes.
        return
    if _splits_cells(marks, layout, binary=binary) or _restarts(marks, layout):
        cause = "splits the rows that would be averaged into the same groups again and again"
        fitting = ["policy", "scene", "run", "step"]
    elif not binary and not outcome and _sorts_runs(column, marks, layout, roles):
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
        Option("repeats", (*roles.repeats, name) if roles.repeats else name),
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


def _splits_cells(marks: Marks, layout: Layout, *, binary: bool) -> bool:
    """Whether nearly all cells of a policy hold the same values with the same counts."""
    cell, examples = layout.cells
    if len(examples) == len(marks):
        return False
    contents = np.zeros(len(examples), np.uint64)
    np.add.at(contents, cell, marks)  # Equal sums of hashes stand for equal contents.
    split, sizes = _differs(marks, cell, examples), np.bincount(cell)
    policies = layout.role("policy")[examples]
    # Cells of 0 and 1 match by chance too often for the two allowances below. The first is that a
    # sweep of two seeds has enough cells only in all policies together.
    for owners in [policies] if binary else [policies, 0 * policies]:
        kind, first = groups(owners[split], pd.factorize(contents[split])[0])
        matches, owner, size = np.bincount(kind), owners[split][first], sizes[split][first]
        cells = np.bincount(owners)[owner]
        if not binary:  # The second is that a cell which lacks a run says nothing either way.
            as_large = _at_least(sizes, owners, size, owner)
            cells = np.where(4 * matches >= cells, as_large, cells)
        if (matches >= np.maximum(_MOST * cells, _FEWEST_CELLS)).any():
            return True
    return False


def _at_least(
    sizes: np.ndarray, owners: np.ndarray, size: np.ndarray, owner: np.ndarray
) -> np.ndarray:
    """For each `size` and `owner`, how many of that owner's `sizes` are as large or larger."""
    limit = sizes.max() + 1
    ordered = np.sort(owners * limit + sizes)
    counts: np.ndarray = ordered.searchsorted((owner + 1) * limit) - ordered.searchsorted(
        owner * limit + size
    )
    return counts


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


def _sorts_runs(column: pd.Series, marks: Marks, layout: Layout, roles: Roles) -> bool:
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
    kind, first = groups(place, pd.factorize(marks[rows])[0])
    arguments = np.bincount(kind).astype(float), place[first], len(examples)
    smallest, largest, values = lowest(*arguments), highest(*arguments), np.bincount(place[first])
    # A run may be missing, unless there are just two values of a kind that outcomes have too.
    fractions = column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())
    spare = (smallest > 2) & (fractions | (values > 2))
    even = (values > 1) & (smallest > 1) & (largest <= smallest + spare)

    policies = layout.role("policy")[rows][examples]
    places = np.maximum(np.bincount(policies), 1)
    swept = np.bincount(policies, even) >= _MOST * places
    # An outcome falls into equal groups by chance, so in few of the policies in which it varies.
    scattered = ~swept & (np.bincount(policies, (values > 1) & ~even) > 0)
    return bool(swept.sum() > (0 if fractions else scattered.sum()))


def _rises(values: Float[np.ndarray, " rows"], layout: Layout) -> bool:
    """Whether the values count something off in each run, as steps would."""
    if layout.steps is not None:
        return False
    before, after = layout.neighbours
    up, series = values[after] > values[before], layout.series[before]
    everywhere = np.array_equal(np.unique(series[up]), np.unique(series))
    return bool(
        (values[after] >= values[before]).all() and everywhere and up.sum() >= _FEWEST_CELLS
    )
