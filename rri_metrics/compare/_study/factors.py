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

# A number for each row that is the same where a column's values are, whatever their type.
Hashes = UInt64[np.ndarray, " rows"]
# A pattern counts if it shows in this share of a policy's cells, and at least this many times.
_MOST = 0.9
_FEWEST_CELLS = 3


class RowLayout:
    """Where the rows stand. A series is the rows of one run in one scene."""

    def __init__(
        self, keys: pd.DataFrame, series: Codes, steps: Float[np.ndarray, " rows"] | None
    ) -> None:
        self.keys, self.series, self.steps = keys, series, steps

    def role(self, name: str) -> Codes:
        """The code of each row's label in the role `name`."""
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
        """The groups of rows that belong to one run, over all its scenes."""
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


def refuse_factor(column: pd.Series, layout: RowLayout, roles: Roles) -> None:
    """Raise if `column`, which holds the same rows as `layout`, tells experiments apart."""
    try:
        hashes = pd.util.hash_pandas_object(column, index=False).to_numpy()
    except TypeError:  # Lists and the like are no labels.
        return
    if (hashes == hashes[0]).all():
        return
    numeric = column.dtype.kind in "iufb"
    binary = numeric and bool(column.dropna().isin([0, 1]).all())

    name = str(column.name)
    outcome = is_outcome(name, numeric=numeric)
    if outcome and (binary or not numeric):  # A few runs often have equally many successes.
        return
    if _splits_cells(hashes, layout, binary=binary) or _restarts(hashes, layout):
        cause = "splits the rows that would be averaged into the same groups again and again"
        fitting = ["policy", "scene", "run", "step"]
    elif not binary and not outcome and _sorts_runs(column, hashes, layout, roles):
        cause, fitting = "sorts a policy's runs into equal groups", ["policy"]
    elif numeric and not binary and not roles.scene and _rises(column.to_numpy(float), layout):
        cause, fitting = "rises through each run", ["scene", "run", "step"]
    elif not roles.policy and not numeric:
        cause, fitting = "may be the policy, which no column names", ["policy"]
    else:
        return
    # Offer no role that another column has, or that text cannot have.
    taken = {"run": bool(roles.run), "step": layout.steps is not None or not numeric}
    remedies: list[str | Option] = []
    for role in fitting:
        if not taken.get(role):
            remedies += _remedy(role, name, roles)
    raise Refusal(
        f"Column {name!r} {cause}, so its values would be pooled.",
        *remedies,
        " To average over it, give ",
        Option("repeats", (*roles.repeats, name) if roles.repeats else name),
        ".",
    )


def _remedy(role: str, name: str, roles: Roles) -> list[str | Option]:
    """The sentence that says how to give the column `name` a role."""
    if role == "policy" and roles.policy:
        return [" If it is part of the policy, give ", Option(role, (*roles.policy, name)), "."]
    if role == "scene" and roles.scene:
        return [" If it is part of the scene, give ", Option(role, (name, *roles.scene)), "."]
    return [f" If it is the {role}, give ", Option(role, name), "."]


def _differs(hashes: Hashes, group: Codes, examples: np.ndarray) -> Bool[np.ndarray, " groups"]:
    """Whether each group has several values."""
    unlike = hashes != hashes[examples][group]
    return np.bincount(group[unlike], minlength=len(examples)) > 0


def _splits_cells(hashes: Hashes, layout: RowLayout, *, binary: bool) -> bool:
    """Whether nearly all cells of a policy hold the same values with the same counts."""
    cell, examples = layout.cells
    if len(examples) == len(hashes):
        return False
    contents = np.zeros(len(examples), np.uint64)
    np.add.at(contents, cell, hashes)  # Equal sums of hashes stand for equal contents.
    split, sizes = _differs(hashes, cell, examples), np.bincount(cell)
    policies = layout.role("policy")[examples]
    # Cells of 0 and 1 match by chance too often for the two allowances below. The first is that a
    # sweep of two seeds has enough cells only in all policies together.
    all_as_one = np.zeros_like(policies)
    for owners in [policies] if binary else [policies, all_as_one]:
        # A kind is those split cells of one owner that have the same contents.
        kind, first = groups(owners[split], pd.factorize(contents[split])[0])
        matches = np.bincount(kind)
        kind_owners, kind_sizes = owners[split][first], sizes[split][first]
        cells = np.bincount(owners)[kind_owners]
        if not binary:  # The second is that a cell which lacks a run says nothing either way.
            as_large = _count_as_large(sizes, owners, kind_sizes, kind_owners)
            cells = np.where(4 * matches >= cells, as_large, cells)  # If a quarter of all match.
        if (matches >= np.maximum(_MOST * cells, _FEWEST_CELLS)).any():
            return True
    return False


def _count_as_large(
    sizes: np.ndarray, owners: np.ndarray, kind_sizes: np.ndarray, kind_owners: np.ndarray
) -> np.ndarray:
    """For each kind of cell, how many of its owner's cells are as large or larger."""
    limit = sizes.max() + 1
    ordered = np.sort(owners * limit + sizes)  # By owner, and within that by size.
    start = ordered.searchsorted(kind_owners * limit + kind_sizes)
    stop = ordered.searchsorted((kind_owners + 1) * limit)
    counts: np.ndarray = stop - start
    return counts


def _restarts(hashes: Hashes, layout: RowLayout) -> bool:
    """Whether the value changes just where a run's steps start again.

    This finds a sweep whose runs share their seeds but log at different steps, so share no cell.
    """
    if layout.steps is None:
        return False
    before, after = layout.neighbours
    changes, moves = hashes[before] != hashes[after], layout.steps[after] - layout.steps[before]
    if not 0 < changes.sum() <= (moves > 0).sum():
        return False
    return bool((changes == (moves < 0)).all())


def _sorts_runs(column: pd.Series, hashes: Hashes, layout: RowLayout, roles: Roles) -> bool:
    """Whether a policy's runs have one value each, and each value the same number of runs."""
    if roles.run:
        if _differs(hashes, *layout.runs).any():
            return False
        rows = groups(layout.series)[1]
    elif layout.steps is None and not roles.scene:
        rows = np.arange(len(hashes))  # Nothing else tells the runs apart.
    else:
        return False
    # Within each scene and task, or a family of tasks would look like a sweep.
    place, examples = groups(*(layout.role(x)[rows] for x in ("policy", "by", "task", "scene")))
    kind, first = groups(place, pd.factorize(hashes[rows])[0])
    # For each place: how many values the column has there, and the fewest and most runs of one.
    runs_of_kind, place_of_kind = np.bincount(kind).astype(float), place[first]
    values = np.bincount(place_of_kind)
    smallest = lowest(runs_of_kind, place_of_kind, len(examples))
    largest = highest(runs_of_kind, place_of_kind, len(examples))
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


def _rises(values: Float[np.ndarray, " rows"], layout: RowLayout) -> bool:
    """Whether the values count something off in each run, as steps would."""
    if layout.steps is not None:
        return False
    before, after = layout.neighbours
    up, series = values[after] > values[before], layout.series[before]
    never_falls = (values[after] >= values[before]).all()
    rises_in_each_run = np.array_equal(np.unique(series[up]), np.unique(series))
    return bool(never_falls and rises_in_each_run and up.sum() >= _FEWEST_CELLS)
