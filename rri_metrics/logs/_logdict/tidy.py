"""A logdict as a pandas table."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from rri_metrics._extras import needs_extra
from rri_metrics._inputs import as_operand
from rri_metrics._typing import DataFrame
from rri_metrics.logs._logdict.trees import Tree, named_leaves


def tidy_frame(data: Mapping[str, Tree], axes: Mapping[str, Mapping[str, Tensor]]) -> DataFrame:
    """One row per number in `data`, with its steps."""
    with needs_extra("report"):
        import pandas as pd
    if taken := sorted(axes.keys() & {"key", "entry", "element", "value"}):
        raise ValueError(f"Expected no step axis named like a column, got `{taken[0]}`.")
    tables = []
    for key, tree in data.items():
        for name, leaf in named_leaves(key, tree):
            entry, element = np.divmod(np.arange(leaf.numel()), leaf.shape[1:].numel())
            table = pd.DataFrame({"key": name, "entry": entry, "element": element})
            for axis, steps in axes.items():
                if key in steps:
                    column = _column(_per_number(axis, steps[key], name, leaf))
                    # Nullable, or keys without this axis would turn its integers into floats.
                    is_partial = len(steps) < len(data)
                    table[axis] = pd.array(column) if is_partial else column
            tables.append(table.assign(value=_column(leaf)))
    frame = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return frame.reindex(columns=["key", "entry", "element", *axes, "value"])


def _per_number(axis: str, steps: Tensor, name: str, leaf: Tensor) -> Tensor:
    if steps.shape != leaf.shape[: steps.ndim]:
        raise ValueError(
            f"Expected the shape of `{axis}` to begin that of `{name}`, {list(leaf.shape)}, "
            f"got {list(steps.shape)}."
        )
    return steps.reshape(steps.shape + (1,) * (leaf.ndim - steps.ndim)).expand_as(leaf)


def _column(tensor: Tensor) -> np.ndarray:
    tensor = as_operand("logs", tensor.detach().cpu().flatten())
    return (tensor.double() if tensor.is_floating_point() else tensor.long()).numpy()
