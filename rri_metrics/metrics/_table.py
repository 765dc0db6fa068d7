"""One row per rollout, for comparing policies."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._extras import needs_extra
from rri_metrics._inputs import Array, TensorLike, as_operand, named_items, wrong_shape
from rri_metrics._options import choice, distinct_names
from rri_metrics._state import Block, MergeableMetric, Moments, Rows, at, synced
from rri_metrics._typing import DataFrame
from rri_metrics.metrics._table_rows import all_rows, distinct_rows, label_column
from rri_metrics.metrics._tracker import Episodes


class ScoreTable(MergeableMetric[Rows]):
    """Keeps the scores of every rollout, with its labels.

    Rows with the same labels and the same values, to float32 rounding, are one row. That undoes a
    sampler's padding. If their values differ, `compute`, `describe` and `to_frame` raise
    `ValueError`; the table can still be saved, and `to_frame(repeats="keep")` lists every row.

    A score that is NaN is absent from its mean, and an infinite one shows.

    Args:
        keys: The names of the labels that identify a rollout.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> table = ScoreTable(keys=("policy", "scene"))
        >>> table.update({"gain": [0.25, 0.75]}, policy="greedy", scene=["hall", "yard"])
        >>> table.compute()
        {'gain': tensor(0.5000)}
    """

    _kind = "score_table"

    def __init__(
        self, *, keys: Iterable[str] = ("policy", "scene", "seed"), **metric_kwargs: Any
    ) -> None:
        self._keys = tuple(distinct_names("keys", keys))
        if taken := {"self", "scores"}.intersection(self._keys):
            raise ValueError(f"Expected `keys` that `update` can take as keywords, got {taken}.")
        super().__init__(Rows(), {"keys": self._keys}, **metric_kwargs)

    def _home_for(self, device: torch.device) -> torch.device:
        return torch.device("cpu") if self.compute_on_cpu else super()._home_for(device)

    def _filter_kwargs(self, **kwargs: object) -> dict[str, object]:
        """A `MetricCollection` would pass the keywords of its other metrics as labels."""
        parameters = self._update_signature.parameters.values()
        own = {*self._keys, *(x.name for x in parameters if x.kind is not x.VAR_KEYWORD)}
        return {name: x for name, x in kwargs.items() if name in own}

    def update(
        self, scores: Mapping[str, TensorLike] | tuple[object, ...], **labels: object
    ) -> None:
        """Add B rows.

        Args:
            scores: `[B]` values by name: a mapping, or a named tuple such as the result of
                `summarize_rollouts` or `EpisodeTracker.update`. Scalars are one row.
            **labels: Every key: one string or number for all rows, or B of them.
        """
        named = scores._asdict() if hasattr(scores, "_asdict") else scores
        if isinstance(scores, Episodes):
            named = dict(zip(scores._fields, scores[:6], strict=False)) | scores.extras
        columns = {name: as_operand(name, x) for name, x in named_items("scores", named)}
        if labels.keys() != set(self._keys):
            raise ValueError(f"Expected the labels {list(self._keys)}, got {list(labels)}.")
        if not columns or columns.keys() & labels.keys():
            raise ValueError(f"Expected `scores` not named like a key, got {list(columns)}.")
        rows = next(iter(columns.values())).numel()
        for name, column in columns.items():
            if column.ndim > 1 or column.numel() != rows:
                raise wrong_shape(name, "[B], with one B for all scores", column)
        checked = [label_column(key, labels[key], rows) for key in self._keys]
        if rows:
            # Batches are joined only with those whose labels are of the same kinds.
            label = tuple(columns), tuple(torch.is_tensor(x) and x.dtype for x in checked)
            self._stage(*(column.flatten() for column in columns.values()), *checked, label=label)

    def _measure(self, label: tuple[tuple[str, ...], object], *columns: Array) -> Rows:
        names = label[0]
        scores = torch.stack([cast(Tensor, x).double() for x in columns[: len(names)]], 1)
        labels = (x if isinstance(x, Tensor) else tuple(x) for x in columns[len(names) :])
        return Rows((Block(names, scores, tuple(labels)),))

    def compute(self) -> dict[str, Tensor]:
        """The mean of each score over the rows that have it, of all ranks."""
        return self._moments().means()

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind each mean. `sem` takes the rows as independent."""
        return self._moments().describe()

    @synced
    def to_frame(self, *, repeats: str = "merge") -> DataFrame:
        """A pandas table of all ranks' rows, sorted by the keys: the keys, then the scores by name.

        Scores are float64, and NaN where a row lacks one. Numbers sort before strings.

        Args:
            repeats: What becomes of rows with the same labels. `"merge"` makes them one row, and
                raises `ValueError` if their values differ. `"keep"` gives each as it was added.
        """
        keep = choice("repeats", repeats, ("merge", "keep")) == "keep"
        with needs_extra("report"):
            import pandas as pd
        table = (all_rows if keep else distinct_rows)(self._keys, self._state)
        rows = len(table.labels[self._keys[0]])
        scores = {name: np.full(rows, math.nan) for name in table.scores}
        for name, (having, values) in table.scores.items():
            scores[name][having.numpy()] = values.numpy()
        return pd.DataFrame(table.labels | scores).infer_objects()

    def _moments(self) -> Moments:
        scores = distinct_rows(self._keys, self._state).scores
        each = (Moments.of([name], x[None], ~x.isnan()) for name, (_, x) in scores.items())
        moments: Moments = at(self._home, Moments.empty().merge(*each))
        return moments
