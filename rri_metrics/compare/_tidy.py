"""Check a tidy table of scores and average its rows by label."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Hashable, Iterable

import numpy as np
import pandas as pd

from rri_metrics._wording import counted, some


def warn(notes: Iterable[str]) -> None:
    """Warn at the line that called the public function."""
    for note in notes:
        warnings.warn(note, stacklevel=3)


def direction(higher_is_better: object) -> int:
    """The sign that turns a better score into a higher one."""
    if not isinstance(higher_is_better, bool | np.bool_):
        raise ValueError(f"Expected `higher_is_better` to be a bool, got {higher_is_better!r}.")
    return 1 if higher_is_better else -1


def find_policy(argument: str, label: object, policies: Collection[Hashable]) -> Hashable:
    """The policy that reads like `label`: 100 and "100" are the same."""
    for policy in policies:
        if str(policy) == str(label):
            return policy
    raise ValueError(f"Expected `{argument}` to be one of {some(policies, 20)}, got {label!r}.")


def means_by_policy(
    table: pd.DataFrame, score: str, notes: list[str], *, policy: str, **keys: str
) -> dict[Hashable, pd.DataFrame]:
    """For each policy, the `mean` and `size` of the finite scores of each group of `keys`.

    The groups are labelled by text. No bit of the result depends on the order of the rows or on
    the type of the labels. What the user should know is added to `notes`.
    """
    _check_columns(table, {"score": score, "policy": policy, **keys})
    rows = pd.DataFrame(
        {name: _labels(table[column], notes) for name, column in {"policy": policy, **keys}.items()}
    )
    rows["score"] = _scores(table[score])
    originals = {str(label): label for label in table[policy].drop_duplicates()}
    groups = dict(iter(rows.groupby("policy", observed=True)))

    means = {}
    for name in _in_order(table[policy], originals):
        own = groups[name]
        finite = np.isfinite(own["score"])
        if not finite.all():
            key, column = next(iter(keys.items()))
            where = sorted(own[key][~finite].unique())
            notes.append(
                f"{name!r}: left out {(~finite).sum():,} of {counted(len(own), 'row')} whose "
                f"{score!r} is missing or not finite ({column} {some(where)})."
            )
        by_key = own[finite].sort_values("score").groupby(list(keys), observed=True)
        means[originals[name]] = by_key["score"].agg(["mean", "size"])
    return means


def _check_columns(table: pd.DataFrame, columns: dict[str, str]) -> None:
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            "Expected `table` to be a DataFrame, such as `ScoreTable.to_frame()`, "
            f"got {type(table).__name__}."
        )
    for argument, column in columns.items():
        if list(table.columns).count(column) != 1:
            raise ValueError(
                f"Expected `{argument}` to name one of the columns {some(table.columns, 20)} "
                f"exactly once, got {column!r}."
            )
    if len(set(columns.values())) < len(columns):
        raise ValueError(f"Expected each argument to name another column, got {columns}.")
    if table.empty:
        raise ValueError("Expected `table` to have rows, got none.")


def _scores(column: pd.Series) -> np.ndarray:
    expected = f"Expected column {column.name!r} to hold real numbers"
    if column.dtype.kind in "cmM":
        raise ValueError(f"{expected}, got {column.dtype}.")
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}: {error}.") from None


def _labels(column: pd.Series, notes: list[str]) -> pd.Categorical:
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


def _in_order(column: pd.Series, names: Collection[str]) -> list[str]:
    """In the order of an ordered categorical, else by name with "step2" before "step10"."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return [name for name in map(str, column.dtype.categories) if name in names]
    padded = {name: re.sub(r"(?<![\d.])\d+", lambda n: n[0].zfill(20), name) for name in names}
    return sorted(names, key=lambda name: (padded[name], name))
