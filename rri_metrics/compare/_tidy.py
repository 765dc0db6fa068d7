"""Check a tidy table of scores and the options that go with it, and average its rows by label."""

import math
import re
import unicodedata
import warnings
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._wording import counted, some

DEFAULT_COLUMNS = {"task": "task", "run": "seed", "step": "step"}  # by role
RUN_LABELS = ("policy", "task", "scene", "seed")
# What to do when a table lacks the column that an argument names by default.
_INSTEAD = {
    ("task", "task"): " If all rows are of one task, pass `task=None`.",
    ("run", "seed"): (
        " `read_results` leaves out a column that is not in `labels`."
        " If each task has one run, pass `run=None`."
    ),
    ("step", "step"): " `read_results` leaves out a table's steps unless `step` names them.",
    ("unit", "scene"): ' For training runs, pass `unit="seed"`, or `unit="task"` over many tasks.',
}


def run_name(columns: Iterable[Hashable | None], labels: Any) -> str:
    """Such as "task 'walk', seed '2'". A column of `None` is left out."""
    pairs = zip(columns, labels, strict=True)
    return ", ".join(f"{c} {str(label)!r}" for c, label in pairs if c is not None) or "its run"


def warn(notes: Iterable[str]) -> None:
    """Warn at the line that called the public function."""
    for note in notes:
        warnings.warn(note, stacklevel=3)


def flag(argument: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"Expected `{argument}` to be a bool, got {value!r}.")
    return bool(value)


def direction(higher_is_better: object) -> int:
    """The sign that turns a better score into a higher one."""
    return 1 if flag("higher_is_better", higher_is_better) else -1


def find_policy(argument: str, label: object, policies: Collection[Hashable]) -> Hashable:
    """The policy that reads like `label`: 100 and "100" are the same."""
    for policy in policies:
        if str(policy) == str(label):
            return policy
    raise ValueError(f"Expected `{argument}` to be one of {some(policies, 20)}, got {label!r}.")


def one_of(argument: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Expected `{argument}` to be one of {some(choices, 20)}, got {value!r}.")
    return value


def one_or_more(value: Any) -> list[Any]:
    """An option that takes one name or several, without repeats."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(dict.fromkeys(value)) if several else [value]


def ascending(argument: str, value: object) -> np.ndarray:
    """An option that must be a list of finite numbers, sorted and without repeats."""
    numbers = np.asarray(value, dtype=np.float64)
    if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError(f"Expected `{argument}` to be a list of finite numbers, got {numbers}.")
    return np.unique(numbers)


def two_ends(argument: str, value: Any) -> tuple[float, float]:
    """An option that must be two different finite numbers."""
    ends = list(value) if isinstance(value, Iterable) else []
    finite = all(isinstance(end, Real) and math.isfinite(end) for end in ends)
    if len(ends) != 2 or not finite or ends[0] == ends[1]:
        raise ValueError(
            f"Expected {argument} to be two different finite numbers (low, high), got {value!r}."
        )
    return float(ends[0]), float(ends[1])


def rows_by_policy(
    table: pd.DataFrame,
    score: str,
    notes: list[str],
    *,
    policy: str,
    step: str | None = None,
    **keys: str | None,
) -> dict[Hashable, pd.DataFrame]:
    """For each policy, its rows with a finite `score`, in order of that, and `keys` as text.

    A key of `None` is the same in all rows. No bit of the result depends on the order of the rows
    or on the type of the labels. What the user should know is added to `notes`.
    """
    named = {name: key for name, key in {"policy": policy, **keys}.items() if key is not None}
    check_columns(table, {"score": score, **named, **({} if step is None else {"step": step})})
    rows = pd.DataFrame({name: as_text(table[column], notes) for name, column in named.items()})
    rows = rows.assign(**{name: "" for name in keys if name not in named})
    rows["score"] = as_numbers(table[score])
    if step is not None:
        rows["step"] = as_steps(table[step], np.isfinite(rows["score"].to_numpy()))
    groups = dict(iter(rows.groupby("policy", observed=True)))

    result = {}
    for label in in_order(table[policy]):
        own = groups[str(label)]
        finite = np.isfinite(own["score"])
        if not finite.all():
            where = "".join(
                f" ({named[key]} {some(sorted(own[key][~finite].unique()))})"
                for key in list(named)[1:2]
            )
            notes.append(
                f"{str(label)!r}: left out {(~finite).sum():,} of {counted(len(own), 'row')} whose "
                f"{score!r} is missing or not finite{where}."
            )
        result[label] = own[finite].sort_values("score")
    return result


def means_by_policy(
    table: pd.DataFrame, score: str, notes: list[str], *, policy: str, **keys: str | None
) -> dict[Hashable, pd.DataFrame]:
    """For each policy, the `mean` and `size` of the finite scores of each group of `keys`."""
    return {
        name: rows.groupby(list(keys), observed=True)["score"].agg(["mean", "size"])
        for name, rows in rows_by_policy(table, score, notes, policy=policy, **keys).items()
    }


def check_some_finite(score: str, by_policy: dict[Hashable, pd.DataFrame]) -> None:
    """Of the result of `rows_by_policy` or `means_by_policy`."""
    if all(own.empty for own in by_policy.values()):
        raise ValueError(f"Expected column {score!r} to hold a finite score, got none.")


def averaged_steps(
    table: pd.DataFrame, scores: Collection[str], labels: Collection[str | None]
) -> list[str]:
    """A note, if a mean by `labels` takes in several steps of one run."""
    if "step" not in table or "step" in (*scores, *labels):
        return []
    run = [name for name in table.columns if name in (*labels, *RUN_LABELS) and name not in scores]
    # Columns that no argument names may hold anything, such as lists, and must not raise.
    with suppress(TypeError):
        steps = table.loc[:, table.columns.isin([*run, "step"])].dropna(subset="step")
        if steps.drop_duplicates().duplicated(run).any():
            return [
                "Each run is averaged over all its steps, early ones included. For final scores, "
                "pass the table through `final_scores` first."
            ]
    return []


def check_columns(table: pd.DataFrame, columns: dict[str, str]) -> None:
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            "Expected `table` to be a DataFrame, such as `ScoreTable.to_frame()`, "
            f"got {type(table).__name__}."
        )
    for argument, column in columns.items():
        if (found := list(table.columns).count(column)) != 1:
            advice = "" if found else _INSTEAD.get((argument, str(column)), "")
            raise ValueError(
                f"Expected `{argument}` to name one of the columns {some(table.columns, 20)} "
                f"exactly once, got {column!r}.{advice}"
            )
    if len(set(columns.values())) < len(columns):
        raise ValueError(f"Expected each argument to name another column, got {columns}.")
    if table.empty:
        raise ValueError("Expected `table` to have rows, got none.")


def as_numbers(column: pd.Series) -> np.ndarray:
    expected = f"Expected column {column.name!r} to hold real numbers"
    if column.dtype.kind in "cmM":
        raise ValueError(f"{expected}, got {column.dtype}.")
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}: {error}.") from None


def as_steps(column: pd.Series, needed: np.ndarray) -> np.ndarray:
    steps = as_numbers(column)
    if (lacking := needed & ~np.isfinite(steps)).any():
        raise ValueError(
            f"Expected a finite number in column {column.name!r} for every score, got "
            f"{steps[lacking][0]} in row {column.index[int(lacking.argmax())]}."
        )
    return steps


def as_text(column: pd.Series, notes: list[str]) -> pd.Categorical:
    codes, values = pd.factorize(column)
    if codes.min() < 0:
        raise ValueError(
            f"Expected a label in every row of column {column.name!r}, got none in row "
            f"{column.index[int(codes.argmin())]}. If it was 'NA' or 'None' in a file, "
            "read the file with `keep_default_na=False`."
        )
    text_codes, texts = pd.factorize(np.array([str(v) for v in values], dtype=object), sort=True)
    seen: dict[str, str] = {}
    for text in texts:
        gist = unicodedata.normalize("NFKC", text).casefold().strip().removesuffix(".0").rstrip(".")
        if seen.setdefault(gist, text) != text:
            notes.append(
                f"{seen[gist]!r} and {text!r} in column {column.name!r} look alike, "
                "but count as different labels."
            )
            break
    return pd.Categorical.from_codes(text_codes[codes], pd.Index(texts))


def in_order(column: pd.Series) -> list[Hashable]:
    """Its labels in the order of an ordered categorical, else with "step2" before "step10"."""
    labels = {str(label): label for label in column.drop_duplicates()}
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return [labels[name] for name in map(str, column.dtype.categories) if name in labels]
    padded = {name: re.sub(r"(?<![\d.])\d+", lambda n: n[0].zfill(20), name) for name in labels}
    return [labels[name] for name in sorted(labels, key=lambda name: (padded[name], name))]
