"""The best and the worst of k rollouts of a scene or prompt."""

import math
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._extras import needs_extra
from rri_metrics._inputs import Array, TensorLike, as_mask, as_operand
from rri_metrics._options import whole_number
from rri_metrics._state import Block, MergeableMetric, Moments, RowLabels, Rows, at, synced
from rri_metrics._typing import DataFrame
from rri_metrics.functional._best_of_k import judge_groups
from rri_metrics.metrics._group_column import GroupLabels, coded_quickly, group_column, per_sample
from rri_metrics.metrics._table_rows import coded_labels


class BestOfK(MergeableMetric[Rows]):
    """What the best and the worst of k rollouts score, as a mean over scenes or prompts.

    `compute()` gives, over the groups of all ranks:

    - `best_of_<k>`: the expected maximum of k of a group's rollouts, drawn without replacement.
      For successes, that is the unbiased pass@k.
    - `worst_of_<k>`: the minimum likewise, which is pass^k.
    - `uniform_rate`: the share of groups whose rollouts all score the same.
    - `groups`: their number.

    A key is NaN if some group has fewer than k rollouts, since leaving that group out would bias
    it, and all are if a score is NaN. `to_frame()` shows which. Every score is kept until `reset`.

    Args:
        k: The numbers of draws.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> metric = BestOfK(k=2)
        >>> metric.update([0, 1, 0, 0], "maze")
        >>> metric.compute()["best_of_2"]
        tensor(0.5000)
    """

    _kind = "best_of_k"
    k: tuple[int, ...]

    def __init__(self, k: int | Iterable[int] = (1, 8), **metric_kwargs: Any) -> None:
        draws = {whole_number("k", own) for own in (k if isinstance(k, Iterable) else [k])}
        if not draws:
            raise ValueError(f"Expected `k` to hold a number of draws, got {k!r}.")
        super().__init__(Rows(), {"k": tuple(sorted(draws))}, **metric_kwargs)

    def _home_for(self, device: torch.device) -> torch.device:
        return torch.device("cpu") if self.compute_on_cpu else super()._home_for(device)

    def update(
        self, values: TensorLike, groups: GroupLabels, valid_mask: TensorLike | None = None
    ) -> None:
        """Add rollouts. Those of one group may arrive in any batches and on any ranks.

        Args:
            values: A score for each rollout: `[B]`, `[B, n]` for n rollouts of each row's group, or
                one number.
            groups: The scene or prompt: one string or integer for the batch, or B of them. A label
                means the same group on every rank.
            valid_mask: The shape of `values`; nonzero is valid.
        """
        values = as_operand("values", values)
        mask = as_mask(valid_mask, values.shape, "`values`")
        labels = group_column(groups, "values", values.shape or (1,))
        labels = per_sample(labels, math.prod(values.shape[1:]))
        flat_mask = None if mask is None else mask.flatten()
        # Batches are joined only with those whose labels are of the same kind.
        self._stage(values.flatten(), flat_mask, labels, label=str(labels.dtype))

    def _measure(self, _: str, values: Tensor, mask: Tensor | None, labels: Array) -> Rows:
        # Dropping the masked rows would wait for an accelerator, so a mask is kept as a label.
        own = labels if isinstance(labels, Tensor) else tuple(labels.tolist())
        columns = (own,) if mask is None else (own, mask)
        return Rows((Block(("value",), values.double()[:, None], columns),) if len(values) else ())

    def compute(self) -> dict[str, Tensor]:
        """The means over groups, and their number, of all ranks."""
        moments = self._moments()
        columns = moments.columns
        return moments.means() | {"groups": (columns.size + columns.nonfinite)[0].long()}

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind each mean, in which a sample is a group. One with fewer than k
        rollouts counts as `nonfinite`."""
        return self._moments().describe()

    @synced
    def to_frame(self) -> DataFrame:
        """A pandas table with a row per group of all ranks, sorted by its label.

        The columns are the label as `scene`, the number of `rollouts`, and the group's value under
        each key. Add a `policy` column, and it is ready for `compare_policies`.
        """
        with needs_extra("report"):
            import pandas as pd
        labels, sizes, judged = self._judged(coded_labels)
        scores = {key: values.numpy() for key, values in judged.items()}
        return pd.DataFrame({"scene": labels, "rollouts": sizes.numpy(), **scores}).infer_objects()

    def _moments(self) -> Moments:
        _, _, judged = self._judged(coded_quickly)
        return at(self._home, Moments.of(judged, torch.stack(list(judged.values()))))

    def _judged(
        self, coded: Callable[[list[RowLabels]], tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, Tensor, dict[str, Tensor]]:
        """Each group's label, size and results. On the CPU, so that all ranks get the same bits."""
        blocks = list(map(Block._make, self._state.blocks))
        labels, group = coded([block.labels[0] for block in blocks])
        nothing = torch.zeros(0, dtype=torch.float64, device="cpu")
        values = torch.cat([nothing, *(block.scores[:, 0].cpu() for block in blocks)])

        order = values.detach().numpy().argsort()
        if any(block.labels[1:] for block in blocks):
            order = order[np.concatenate(list(map(_mask_of, blocks)))[order]]
        # In a small type, NumPy sorts by radix.
        group = group.astype(np.min_scalar_type(len(labels)))[order]
        order = order[group.argsort(kind="stable")]
        counts = np.bincount(group, minlength=len(labels))
        ordered, sizes = values[torch.from_numpy(order)], torch.from_numpy(counts[counts > 0])
        return labels[counts > 0], sizes, judge_groups(ordered, sizes, self.k)


def _mask_of(block: Block) -> np.ndarray:
    if len(block.labels) == 1:
        return np.ones(len(block.scores), bool)
    return cast(Tensor, block.labels[1]).cpu().numpy()
