"""Sort a table's rows into series: those of one run, in one scene and rollout if it has any."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rri_metrics._notes import Option, Refusal
from rri_metrics.compare._study import factors
from rri_metrics.compare._study.columns import Coded, Codes, as_numbers, coded_column, groups
from rri_metrics.compare._study.roles import Roles


class RowsAsSeries(NamedTuple):
    keys: pd.DataFrame  # A row for each series, with the code of each of its labels.
    series: Codes  # For each row.
    steps: Float[np.ndarray, " rows"] | None


def sort_rows(
    table: pd.DataFrame,
    roles: Roles,
    labels: Mapping[str, Coded],
    values: Mapping[str, Float[np.ndarray, " rows"]],
    *,
    needs_steps: bool,
    has_budget: bool,
) -> RowsAsSeries:
    """`values` are the scores. Raises if a column without a role tells experiments apart."""
    series, examples = groups(*(own.codes for own in labels.values()))
    keys = pd.DataFrame({role: own.codes[examples] for role, own in labels.items()})
    scored = np.logical_or.reduce([~np.isnan(own) for own in values.values()])
    steps = _steps(table, roles, series, scored, always=needs_steps or has_budget)
    if roles.scene or steps is not None:
        roles = roles.with_usual_repeats(table)

    suspects = factors.suspects(table, list(values), roles)
    # Among steps, a row without a score is one of another score. Elsewhere it is a failed run.
    rows = np.ones(len(table), bool) if steps is None else scored
    if suspects and rows.any():
        layout = factors.RowLayout(keys, series[rows], None if steps is None else steps[rows])
        for column in suspects:
            factors.refuse_factor(column[rows], layout, roles)
    if roles.scene and steps is not None:
        keys, series = _by_rollout(table, roles, keys, series, steps, has_budget=has_budget)
    return RowsAsSeries(keys, series, steps)


def _steps(
    table: pd.DataFrame,
    roles: Roles,
    series: Codes,
    scored: Bool[np.ndarray, " rows"],
    *,
    always: bool,
) -> Float[np.ndarray, " rows"] | None:
    """Each row's step. Unless `always`, steps count only if some run has several."""
    if not roles.step:
        return None
    if not always and series.max() + 1 == len(series):  # Each series is a single row.
        return None
    column = table[roles.step[0]]
    try:
        steps = as_numbers(column)
    except ValueError as error:
        raise Refusal(f"{error} If it holds no steps, give ", Option("step", None), ".") from None
    if not always and not _several_steps(steps, series):
        return None
    if (lacking := scored & ~np.isfinite(steps)).any():
        raise ValueError(
            f"Expected a finite number in column {column.name!r} for every score, got "
            f"{steps[lacking][0]} in row {column.index[int(lacking.argmax())]}."
        )
    return steps


def _several_steps(steps: Float[np.ndarray, " rows"], series: Codes) -> bool:
    """Whether some series has rows at different steps."""
    if not (known := np.isfinite(steps)).all():
        steps, series = steps[known], series[known]
    one_of_each = np.empty(series.max(initial=0) + 1)
    one_of_each[series] = steps  # Whichever is written last will do.
    return bool((steps != one_of_each[series]).any())


def _by_rollout(
    table: pd.DataFrame,
    roles: Roles,
    keys: pd.DataFrame,
    series: Codes,
    steps: Float[np.ndarray, " rows"],
    *,
    has_budget: bool,
) -> tuple[pd.DataFrame, Codes]:
    """Each rollout in a scene becomes a series of its own, since it may end at its own step."""
    repeats = [column for column in roles.repeats if column not in roles.run]
    rollouts, examples = groups(series, *(coded_column(table[x]).codes + 1 for x in repeats))
    if _several_steps(steps, rollouts):
        return keys.iloc[series[examples]].reset_index(drop=True), rollouts
    if has_budget or not _several_steps(steps, series):
        return keys, series
    raise Refusal(
        f"Each {' and '.join(repeats)} has one {roles.name('step')}, and those of a scene differ. "
        "If that is where it ended, give ",
        Option("step", None),
        ". If it is a checkpoint, choose one with ",
        Option("at"),
        ".",
    )
