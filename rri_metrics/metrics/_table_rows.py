"""The labels of a `ScoreTable`, and its rows in their order."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import Array, as_tensor, wrong_shape
from rri_metrics._state import Block, RowLabels, Rows


class SortedRows(NamedTuple):
    """Rows in the order of their labels, on the CPU."""

    labels: dict[str, np.ndarray]
    scores: dict[str, tuple[Tensor, Tensor]]  # the rows that have this score, and their values


def label_column(key: str, value: object, rows: int) -> Array:
    if isinstance(value, Tensor):
        if value.is_floating_point() or value.is_complex() or value.dtype is torch.bool:
            raise ValueError(
                f"Expected `{key}` to be strings or integers, got {value.dtype}. Give a float "
                "label as a Python number, which no cast has rounded."
            )
        if value.shape not in ((), (rows,)):
            raise wrong_shape(key, f"[] or [{rows}]", value)
        labels = as_tensor(key, value)  # int64 lacks the upper half of uint64
        return (labels if labels.dtype is torch.uint64 else labels.long()).expand(rows)
    if hasattr(value, "tolist"):  # NumPy and pandas
        array = np.asarray(value)
        # By way of its digits, a float32 0.1 is the label 0.1.
        value = (array.astype(str).astype(float) if array.dtype.kind == "f" else value).tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        return np.full(rows, _label(key, value), dtype=object)
    if len(value) != rows:
        raise ValueError(f"Expected `{key}` to be one label or {rows}, got {len(value)}.")
    if not set(map(type, value)) <= {str, int}:
        value = [_label(key, item) for item in value]
    return np.fromiter(value, object, rows)


def _label(key: str, value: object) -> str | float:
    if isinstance(value, float | np.floating) and math.isfinite(value):
        number = float(str(value))
        return int(number) if number.is_integer() and abs(number) < 2**53 else number  # 1.0 is 1
    if isinstance(value, np.generic | Tensor) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"Expected `{key}` to be strings or finite numbers, got {value!r}.")
    return str.__str__(value) if isinstance(value, str) else int(value)


def all_rows(keys: Sequence[str], state: Rows) -> SortedRows:
    """Every row as it was added."""
    blocks = list(map(Block._make, state.blocks))
    labels, row = _distinct_labels(keys, blocks)
    in_order, order = row.sort(stable=True)
    repeated = {key: own[in_order.numpy()] for key, own in labels.items()}
    return SortedRows(repeated, _scores(blocks, order.argsort()))


def distinct_rows(keys: Sequence[str], state: Rows) -> SortedRows:
    """One row for each combination of labels. Raises `ValueError` if its values differ."""
    blocks = list(map(Block._make, state.blocks))
    labels, row = _distinct_labels(keys, blocks)
    table = SortedRows(labels, {})
    for name, (rows, values) in _scores(blocks, row).items():
        having, index = torch.unique(rows, return_inverse=True)
        merged, differs = _merged(values, index, len(having))
        if differs.any():
            first = int(rows[differs].min())
            where = ", ".join(f"{key}={own[first]!r}" for key, own in labels.items())
            raise ValueError(
                f"Rows with the same labels differ: {where} has {name} = "
                f"{values[rows == first].tolist()[:5]}. If they are different rollouts, give them "
                "labels that are distinct over all ranks, or add a key such as `rollout`. "
                '`to_frame(repeats="keep")` lists every row.'
            )
        table.scores[name] = having, merged
    return table


def _scores(blocks: Sequence[Block], row: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
    """For each score in the order of their names, the `row` of each of its values, and those."""
    pieces: dict[str, list[tuple[Tensor, Tensor]]] = {}
    for block, own in zip(blocks, torch.split(row, [len(x.scores) for x in blocks]), strict=True):
        for name, column in zip(block.names, block.scores.cpu().unbind(1), strict=True):
            pieces.setdefault(name, []).append((own, column))
    return {
        name: (torch.cat([rows for rows, _ in own]), torch.cat([values for _, values in own]))
        for name, own in sorted(pieces.items())
    }


def _distinct_labels(
    keys: Sequence[str], blocks: Sequence[Block]
) -> tuple[dict[str, np.ndarray], Tensor]:
    """The sorted distinct combinations of labels, and the position of each row among them."""
    columns = [coded_labels(block.labels[i] for block in blocks) for i in range(len(keys))]
    row = np.zeros_like(columns[0][1])
    for names, codes in columns:
        _, first, row = np.unique(row * len(names) + codes, True, True)
    distinct = (names[codes[first]] for names, codes in columns)
    return dict(zip(keys, distinct, strict=True)), torch.from_numpy(row)


def coded_labels(pieces: Iterable[RowLabels]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels of a column, numbers before strings, and each row's index among them."""
    pieces = list(pieces)
    tensors = [x for x in pieces if isinstance(x, Tensor) and x.dtype is torch.int64]
    if tensors and len(tensors) == len(pieces):  # several times as fast as by way of Python
        numbers, index = torch.unique(torch.cat(tensors), return_inverse=True)
        return numbers.cpu().numpy().astype(object), index.cpu().numpy()
    labels = chain(*(x.tolist() if isinstance(x, Tensor) else x for x in pieces))
    arrival: defaultdict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(arrival.__getitem__, labels), np.int64)
    texts = sorted(label for label in arrival if isinstance(label, str))
    ordered = sorted(label for label in arrival if not isinstance(label, str)) + texts
    place = np.fromiter(map(arrival.__getitem__, ordered), np.int64).argsort()
    return np.fromiter(ordered, object, len(ordered)), place[codes]


def _merged(values: Tensor, row: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """The mean of each row's values, and for each value whether it differs from the lowest."""

    def reduced(x: Tensor, how: str) -> Tensor:
        return x.new_zeros(rows).scatter_reduce(0, row, x, how, include_self=False)

    low = reduced(values.detach(), "amin")  # NaN if any is
    # The same rollout in another batch may differ by float32 rounding.
    same = torch.isclose(values.detach(), low[row], rtol=1e-6, atol=0, equal_nan=True)
    # About the lowest value, so that copies of one value give exactly that value.
    return low + reduced((values - low[row]).where(values.isfinite(), 0.0), "mean"), ~same
