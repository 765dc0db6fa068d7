"""The argument `groups`, which says for each row of a batch where it belongs."""

from collections.abc import Iterable
from typing import SupportsIndex, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import Array, as_tensor
from rri_metrics.metrics._table_rows import label_column

GroupLabels: TypeAlias = str | SupportsIndex | Tensor | np.ndarray | Iterable[object]


def group_column(groups: object, rows: int) -> Array:
    """`rows` labels from one or that many: an integer tensor, or an array of Python objects."""
    if isinstance(groups, np.ndarray) and groups.dtype.kind in "iu":
        groups = as_tensor("groups", groups)
    if isinstance(groups, Tensor):
        if groups.is_floating_point() or groups.dtype is torch.bool:
            raise ValueError(f"Expected `groups` to be strings or integers, got {groups.dtype}.")
        is_ready = (
            type(groups) is Tensor and groups.dtype is torch.int64 and groups.shape == (rows,)
        )
        return groups if is_ready else label_column("groups", groups, rows)
    is_flat = isinstance(groups, list) or (isinstance(groups, np.ndarray) and groups.ndim == 1)
    labels = cast(list[object], groups)
    if is_flat and len(labels) == rows and set(map(type, labels)) <= {str, int}:
        return np.asarray(labels, object)
    column = label_column("groups", groups, rows)
    if float in set(map(type, column)):
        raise ValueError(f"Expected `groups` to be strings or integers, got {groups!r:.80}.")
    return column


def per_sample(labels: Array, samples_per_row: int) -> Array:
    """Each row's label, repeated for its samples."""
    if samples_per_row == 1:
        return labels
    if isinstance(labels, np.ndarray):
        return labels.repeat(samples_per_row)
    return labels[:, None].expand(-1, samples_per_row).flatten()
