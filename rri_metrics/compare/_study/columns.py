"""A table's columns as arrays: labels become codes, and rows with the same codes a group."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

# For each row, the number of its label or group, counted from 0.
Codes = Int[np.ndarray, " rows"]
_WHOLE_NUMBER = re.compile(r"(?<![\d.])\d+")


class Coded(NamedTuple):
    """Row i has the label `labels[codes[i]]`. Neither the rows' order nor types change a code."""

    codes: Codes
    labels: list[Hashable]


def plain(label: object) -> str:
    """A label as text, in one Unicode form and with one kind of space."""
    return " ".join(unicodedata.normalize("NFC", str(label)).replace("\u200b", "").split())


def coded(table: pd.DataFrame, columns: Sequence[str]) -> Coded:
    """The labels of any number of columns. Those of two read like `ppo, lr=0.001`."""
    if not columns:
        return Coded(np.broadcast_to(0, len(table)), ["all"])
    first = coded_column(table[columns[0]])
    if first.codes.min() < 0:
        raise ValueError(
            f"Expected a label in every row of column {columns[0]!r}, got none in row "
            f"{table.index[int(first.codes.argmin())]}. Give that row one. pandas reads the "
            "labels 'NA' and 'None' as none, unless it is told `keep_default_na=False`."
        )
    if len(columns) == 1:
        return first
    # These may be empty, as a learning rate is for a random policy.
    others = {column: coded_column(table[column]) for column in columns[1:]}
    codes, rows = groups(first.codes, *(other.codes + 1 for other in others.values()))
    labels: list[Hashable] = []
    for row in rows:
        known = {column: other for column, other in others.items() if other.codes[row] >= 0}
        more = (f", {column}={other.labels[other.codes[row]]}" for column, other in known.items())
        labels.append(str(first.labels[first.codes[row]]) + "".join(more))
    return Coded(codes, labels)


def coded_column(column: pd.Series) -> Coded:
    """Code the labels in the order of an ordered categorical, else with "run2" before "run10".

    An empty cell gets the code -1.
    """
    if column.dtype.kind in "iu" and not column.hasnans:
        numbers = column.to_numpy()
        if numbers.min() >= 0 and numbers.max() < len(numbers):  # These need no hashing.
            codes, rows = groups(numbers.astype(np.intp))
            return Coded(codes, numbers[rows].tolist())
    ordered = isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)
    codes, values = pd.factorize(column, sort=ordered)
    texts = [plain(value) for value in values.tolist()]
    labels = {
        text: text if isinstance(value, str) else value
        for text, value in zip(texts, values.tolist(), strict=True)
    }
    order = list(labels) if ordered else sorted(labels, key=_natural)
    places = {text: place for place, text in enumerate(order)}
    # `factorize` gives an empty cell -1, which picks the -1 at the end.
    recoded = np.array([*(places[text] for text in texts), -1])
    return Coded(recoded[codes], [labels[text] for text in order])


def _natural(text: str) -> tuple[str, str]:
    """A key that sorts whole numbers within a text by their size."""
    return _WHOLE_NUMBER.sub(lambda number: number[0].zfill(20), text), text


def groups(*codes: Codes) -> tuple[Codes, Int[np.ndarray, " groups"]]:
    """Each row's group, counted from 0 in the order of the codes, and one row of each group.

    Rows that agree in all `codes` form a group. Callers name the second array `examples`: indexing
    with it gives what the rows of each group have in common.

    >>> group, examples = groups(np.array([1, 0, 1]), np.array([2, 2, 2]))
    >>> group.tolist(), examples.tolist()
    ([1, 0, 1], [1, 2])
    """
    rows = len(codes[0])
    # The codes become the digits of one number, so that rows are grouped without a sort.
    keys, count = np.zeros(rows, np.intp), 1
    for own in codes:
        if (size := int(own.max(initial=0)) + 1) > 1:
            keys *= size
            keys += own
            count *= size
        if count > 4 * rows:  # Too sparse to count, and the next product might overflow.
            distinct, keys = np.unique(keys, return_inverse=True)
            count = len(distinct)
    examples = np.full(count, -1)
    examples[keys] = np.arange(rows)
    used = examples >= 0
    if not used.all():  # Renumber the groups without gaps.
        keys = (used.cumsum() - 1)[keys]
    return keys, examples[used]


def highest(
    values: Float[np.ndarray, " rows"], group: Codes, count: int
) -> Float[np.ndarray, " groups"]:
    """The highest value of each of `count` groups. An empty one gets minus infinity."""
    result = np.full(count, -np.inf)
    np.maximum.at(result, group, values)
    return result


def lowest(
    values: Float[np.ndarray, " rows"], group: Codes, count: int
) -> Float[np.ndarray, " groups"]:
    return -highest(-values, group, count)


def means(
    values: Float[np.ndarray, " rows"], group: Codes, count: int
) -> tuple[Float[np.ndarray, " groups"], Int[np.ndarray, " groups"]]:
    """The mean and the size of each of `count` groups. An empty one has a mean of NaN."""
    sizes = np.bincount(group, minlength=count)
    # Summed in ascending order, no bit of a mean depends on the rows' order. Two need no sorting.
    if sizes.max(initial=0) > 2:
        order = values.argsort()
        values, group = values[order], group[order]
    sums = np.bincount(group, values, minlength=count)
    return sums / np.where(sizes > 0, sizes, np.nan), sizes


def rows_by_code(codes: Codes) -> dict[int, Int[np.ndarray, " own_rows"]]:
    """Each code that occurs, with the indices of its rows in their order."""
    each = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {code: rows for code, rows in enumerate(each) if len(rows)}


def whole_if_possible(steps: pd.Series) -> np.ndarray:
    """As integers if all are whole and exact in a float, so that 1000 is not shown as 1000.0."""
    whole = ((steps % 1 == 0) & (steps.abs() < 2**53)).all()
    return steps.to_numpy(np.int64 if whole else float)


def as_numbers(column: pd.Series) -> Float[np.ndarray, " rows"]:
    """The column in float64, with NaN for an empty cell."""
    wanted = f"Expected column {column.name!r} to hold real numbers"
    if column.dtype == np.float64:
        return column.to_numpy()
    if column.dtype.kind in "cmM":  # Complex numbers, durations and dates.
        raise ValueError(f"{wanted}, got {column.dtype}.")
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}: {error}.") from None
