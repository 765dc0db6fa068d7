"""The argument `groups`, which says for each row of a batch where it belongs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from itertools import chain, count
from operator import itemgetter
from typing import SupportsIndex, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import Array, as_tensor
from rri_metrics._state import RowLabels
from rri_metrics.metrics._table_rows import coded_labels, label_column

GroupLabels: TypeAlias = str | SupportsIndex | Tensor | np.ndarray | Iterable[object]
_CHUNK = 1024  # labels that stay in the cache while they are looked up


def group_column(groups: object, name: str, shape: Sequence[int]) -> Array:
    """A label for each row of the samples `name`: an integer tensor, or an array of objects."""
    rows = shape[0]
    if isinstance(groups, np.ndarray) and groups.dtype.kind in "iu":
        groups = as_tensor("groups", groups)
    if type(groups) is Tensor and groups.dtype is torch.int64 and groups.shape == (rows,):
        return groups
    labels = groups.tolist() if isinstance(groups, np.ndarray) else groups
    is_many = isinstance(labels, Sized) and not isinstance(labels, str | bytes)
    if is_many and getattr(labels, "ndim", 1) > 0:
        given = list(getattr(labels, "shape", [len(cast(Sized, labels))]))
        if given != [rows]:
            raise ValueError(
                f"Expected `groups` to be one label or {rows}, got shape {given}. The samples of "
                f"`{name}` have shape {list(shape)}, and their first axis must be the batch's rows."
            )
    if isinstance(labels, list) and set(map(type, labels)) <= {str, int}:
        return np.asarray(groups, object)
    with suppress(ValueError):  # whose message is about a table's labels, which may be floats
        column = label_column("groups", groups, rows)
        if isinstance(column, Tensor) or float not in set(map(type, column)):
            return column
    got = groups.dtype if isinstance(groups, Tensor) else f"{groups!r:.80}"
    raise ValueError(f"Expected `groups` to be strings or integers, got {got}.")


def coded_quickly(pieces: Sequence[RowLabels]) -> tuple[np.ndarray, np.ndarray]:
    """`coded_labels` without its sorting: the labels are in any order, and some may have no row."""
    tensors = [x for x in pieces if isinstance(x, Tensor) and x.dtype is torch.int64]
    if len(tensors) == len(pieces):
        numbers = torch.cat(tensors).cpu().numpy() if tensors else np.zeros(0, np.int64)
        are_indices = len(numbers) and numbers.min() >= 0 and numbers.max() < len(numbers)
        return (np.arange(numbers.max() + 1), numbers) if are_indices else coded_labels(pieces)
    code: defaultdict[object, int] = defaultdict(count().__next__)
    columns = (piece.tolist() if isinstance(piece, Tensor) else piece for piece in pieces)
    chunks = (own[at : at + _CHUNK] for own in columns for at in range(0, len(own), _CHUNK))
    # `itemgetter` is much faster than `map`, but gives no tuple for a single label.
    found = (itemgetter(*own)(code) if len(own) > 1 else [code[own[0]]] for own in chunks)
    codes = np.fromiter(chain.from_iterable(found), np.int64, sum(map(len, pieces)))
    return np.fromiter(code, object, len(code)), codes


def per_sample(labels: Array, samples_per_row: int) -> Array:
    """Each row's label, repeated for its samples."""
    if samples_per_row == 1:
        return labels
    if isinstance(labels, np.ndarray):
        return labels.repeat(samples_per_row)
    return labels[:, None].expand(-1, samples_per_row).flatten()
