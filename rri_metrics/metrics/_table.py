"""One row per rollout, for comparing policies."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rri_metrics._extras import needs_extra
from rri_metrics._inputs import Array, TensorLike, as_operand, move, named_items, wrong_shape
from rri_metrics._options import distinct_names
from rri_metrics._state import Block, MergeableMetric, Moments, Rows, at, synced


class DistinctRows(NamedTuple):
    """The distinct rows, in the order of their labels."""

    labels: dict[str, np.ndarray]
    scores: dict[str, tuple[Tensor, Tensor]]  # the rows that have this score, and their values


class ScoreTable(MergeableMetric[Rows]):
    """Keeps the scores of every rollout, with its labels.

    Rows with the same labels become one row, the mean of their finite values. That undoes a
    sampler's padding; if the values differ, you get a warning.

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

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """A `MetricCollection` would pass the keywords of its other metrics as labels."""
        parameters = self._update_signature.parameters.values()
        own = {*self._keys, *(x.name for x in parameters if x.kind is not x.VAR_KEYWORD)}
        return {name: x for name, x in kwargs.items() if name in own}

    def update(self, scores: Mapping[str, TensorLike] | tuple[Any, ...], **labels: Any) -> None:
        """Add B rows.

        Args:
            scores: `[B]` values by name: a mapping, or a named tuple such as the result of
                `summarize_rollouts`. Scalars are one row.
            **labels: Every key: one string or number for all rows, or B of them.
        """
        named = scores._asdict() if hasattr(scores, "_asdict") else scores
        columns = {name: as_operand(name, x) for name, x in named_items("scores", named)}
        if labels.keys() != set(self._keys):
            raise ValueError(f"Expected the labels {list(self._keys)}, got {list(labels)}.")
        if not columns or columns.keys() & labels.keys():
            raise ValueError(f"Expected `scores` not named like a key, got {list(columns)}.")
        rows = next(iter(columns.values())).numel()
        for name, column in columns.items():
            if column.ndim > 1 or column.numel() != rows:
                raise wrong_shape(name, "[B], with one B for all scores", column)
        checked = [_label_column(key, labels[key], rows) for key in self._keys]
        if rows:
            label = (tuple(columns), *map(torch.is_tensor, checked))
            self._stage(*(column.flatten() for column in columns.values()), *checked, label=label)

    def _measure(self, label: tuple[Any, ...], *columns: Any) -> Rows:
        names = label[0]
        scores = torch.stack([column.double() for column in columns[: len(names)]], 1)
        labels = (x.long() if torch.is_tensor(x) else tuple(x) for x in columns[len(names) :])
        return Rows((Block(names, scores, tuple(labels)),))

    def compute(self) -> dict[str, Tensor]:
        """The mean of each score over the rows where it is finite, of all ranks."""
        return self._moments().means()

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind each mean. `sem` takes the rows as independent."""
        return self._moments().describe()

    @synced
    def to_frame(self) -> Any:
        """A pandas table of all ranks' rows, sorted by the keys: the keys, then the scores by name.

        Scores are float64, and NaN where a row lacks one. Numbers sort before strings.
        """
        with needs_extra("report"):
            import pandas as pd
        table = self._table()
        rows = len(table.labels[self._keys[0]])
        scores = {name: np.full(rows, math.nan) for name in table.scores}
        for name, (having, values) in table.scores.items():
            scores[name][having.numpy()] = values.numpy()
        return pd.DataFrame(table.labels | scores).infer_objects()

    def _moments(self) -> Moments:
        each = (Moments.of([name], x[None]) for name, (_, x) in self._table().scores.items())
        moments: Moments = at(self._home, Moments.empty().merge(*each))
        return moments

    def _table(self) -> DistinctRows:
        blocks = list(map(Block._make, self._state.blocks))
        columns = ([block.labels[i] for block in blocks] for i in range(len(self._keys)))
        distinct, row = _distinct_rows(columns)
        table = DistinctRows(dict(zip(self._keys, distinct, strict=True)), {})
        pieces: dict[str, list[tuple[Tensor, Tensor]]] = {}
        for block, own in zip(
            blocks, torch.split(row, [len(x.scores) for x in blocks]), strict=True
        ):
            for name, column in zip(block.names, block.scores.unbind(1), strict=True):
                pieces.setdefault(name, []).append((own, column))
        conflicts = []
        for name in sorted(pieces):
            rows, values = (torch.cat(x) for x in zip(*pieces[name], strict=True))
            having, index = torch.unique(rows, return_inverse=True)
            mean, differs = _collapse(move(values, rows.device), index, len(having))
            table.scores[name] = having, mean
            if differs.any():
                first = int(having[differs][0])
                where = ", ".join(f"{key}={own[first]!r}" for key, own in table.labels.items())
                conflicts.append(f"{where} has {name} = {values.cpu()[rows == first].tolist()[:5]}")
        if conflicts:
            warnings.warn(
                f"Rows with the same labels differ, and were averaged: {conflicts[0]}. If they are "
                "different rollouts, add another key, such as `episode`; if they are different "
                "scores, rename one.",
                stacklevel=2,
            )
        return table


def _label_column(key: str, value: Any, rows: int) -> Array:
    if isinstance(value, Tensor):
        if value.is_floating_point() or value.is_complex() or value.dtype is torch.bool:
            raise ValueError(
                f"Expected `{key}` to be strings or integers, got {value.dtype}. Give a float "
                "label as a Python number, which no cast has rounded."
            )
        if value.shape not in ((), (rows,)):
            raise wrong_shape(key, f"[] or [{rows}]", value)
        return as_operand(key, value).long().expand(rows)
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


def _distinct_rows(columns: Iterable[Iterable[Any]]) -> tuple[list[np.ndarray], Tensor]:
    """The sorted distinct combinations of labels, and the position of each row among them."""
    names, codes = [], []
    for pieces in columns:
        labels = list(chain(*(x.tolist() if torch.is_tensor(x) else x for x in pieces)))
        distinct = set(labels)
        texts = {label for label in distinct if isinstance(label, str)}
        ordered = sorted(distinct - texts) + sorted(texts)
        code = dict(zip(ordered, range(len(ordered)), strict=True))
        names.append(np.fromiter(ordered, object, len(ordered)))
        codes.append(np.fromiter(map(code.__getitem__, labels), np.int64, len(labels)))
    row = np.zeros_like(codes[0])
    for own, code_of_row in zip(names, codes, strict=True):
        _, first, row = np.unique(row * len(own) + code_of_row, True, True)
    return [own[c[first]] for own, c in zip(names, codes, strict=True)], torch.from_numpy(row)


def _collapse(values: Tensor, row: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Per row: the mean of its finite values, and whether they differ."""

    def reduced(x: Tensor, how: str, fill: float) -> Tensor:
        return x.new_full((rows,), fill).scatter_reduce(0, row, x, how)

    finite = values.isfinite()
    given, count = (reduced(x.double(), "sum", 0) for x in (torch.ones_like(finite), finite))
    low = reduced(values.detach().where(finite, math.inf), "amin", math.inf)
    high = reduced(values.detach().where(finite, -math.inf), "amax", -math.inf)
    # About the lowest value, so that copies of one value give exactly that value.
    mean = low + reduced((values - low[row]).where(finite, 0.0), "sum", 0) / count.clamp(min=1)
    others = reduced(values.detach().where(~finite, 0.0), "sum", 0)
    # The same rollout in another batch may differ by float32 rounding.
    differs = (count < given) | ~torch.isclose(low, high, rtol=1e-6, atol=0)
    return mean.where(count > 0, others), differs & (count > 0)
