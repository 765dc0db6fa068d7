"""How good a predictor of ordinal gains is."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_mask, as_operand, wrong_shape
from rri_metrics._plotting import figure_and_axes
from rri_metrics._state import Moments, MomentsMetric, RowSamples, synced
from rri_metrics._typing import Axes, Figure, PlotValue
from rri_metrics.functional._ordinal import (
    OrdinalBins,
    checked_logits,
    judge_ordinal,
    predicted_labels,
)

_KEYS = ("label_hit", "label_error", "gain_bias", "gain_error", "relative_loss", "violation_rate")


class OrdinalMetrics(MomentsMetric):
    """Judge a CORAL scorer's logits against the oracle's gains.

    The predicted label is the number of positive logits. `compute()` gives means over candidates:

    - `label_hit` and `label_error`: whether the label is right, and its absolute error;
    - `gain_bias` and `gain_error`: `bins.expected(logits)` minus the gain, and its absolute value;
    - `relative_loss`: the mean binary cross-entropy over the thresholds, divided by ln 2, so that 1
      is a coin;
    - `violation_rate`: the share of neighbouring thresholds whose probability rises. It is NaN
      with fewer than three classes.

    Args:
        bins: The classes that the scorer was trained on.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> metric = OrdinalMetrics(OrdinalBins(edges=[0.1, 0.3], means=[0.0, 0.2, 0.5]))
        >>> metric([[2.0, -1.0], [2.0, 1.0]], [0.25, 0.0])["label_error"]
        tensor(1.)
        >>> metric.confusion().tolist()
        [[0, 0, 1], [0, 1, 0], [0, 0, 0]]
    """

    _kind = "ordinal"

    def __init__(self, bins: OrdinalBins, **metric_kwargs: Any) -> None:
        if not isinstance(bins, OrdinalBins):
            raise ValueError(f"Expected `bins` to be OrdinalBins, got {bins!r:.80}.")
        labels = range(bins.classes)
        # Each cell of the confusion matrix is a key too, whose samples are only counted.
        cells = tuple(f"{true} as {predicted}" for true in labels for predicted in labels)
        options = {name: tuple(numbers) for name, numbers in bins.state_dict().items()}
        super().__init__(Moments.empty([*_KEYS, *cells]), options, **metric_kwargs)
        self._bins, self._cells = bins, cells

    @property
    def bins(self) -> OrdinalBins:
        """The classes."""
        return self._bins

    def update(
        self, logits: TensorLike, gains: TensorLike, valid_mask: TensorLike | None = None
    ) -> None:
        """Add candidates. One whose gain is NaN is absent, and a NaN logit shows in all means.

        Args:
            logits: `[..., C - 1]`. The k-th stands for the label being above k.
            gains: `[...]`.
            valid_mask: The shape of `gains`; nonzero is valid.
        """
        logits, gains = checked_logits(logits, self._bins), as_operand("gains", gains)
        if gains.shape != logits.shape[:-1]:
            like = "like `logits` without its last axis"
            raise wrong_shape("gains", f"{list(logits.shape[:-1])}, {like}", gains)
        mask = as_mask(valid_mask, gains.shape, "`gains`")
        self._stage(logits, gains, mask, single=gains.ndim == 0)

    def _samples(
        self, _: None, logits: Tensor, gains: Tensor, mask: Tensor | None
    ) -> list[RowSamples]:
        present = _present(gains, mask)
        # What an absent candidate holds must not reach the gradients either.
        logits, gains = logits.where(present[..., None], 0), gains.where(present, 0)
        judged = judge_ordinal(logits.double(), gains.double(), self._bins)
        return [RowSamples(tuple(judged), torch.stack(list(judged.values())), present)]

    def _measure(self, label: None, /, *batch: Any) -> Moments:  # type: ignore[override]
        logits, gains, mask = batch
        counted = (_present(gains, mask) & ~logits.isnan().any(-1)).flatten()
        cell = self._bins.labels(gains) * self._bins.classes + predicted_labels(logits)
        cells = Moments.of(self._cells, counted[None], counted, cell.flatten().where(counted, 0))
        return self._empty.merge(super()._measure(label, *batch), cells)

    def _in_results(self, state: Moments) -> Moments:
        return state.only(_KEYS)

    @synced
    def confusion(self) -> Int64[Tensor, "classes classes"]:
        """The candidates of all ranks by true label (row) and predicted label (column).

        One with a NaN logit has no predicted label; `describe()` counts it as `nonfinite`.
        """
        return self._state.only(self._cells).columns.size.long().view(self._bins.classes, -1)

    def plot(self, val: PlotValue | None = None, ax: Axes | None = None) -> tuple[Figure, Axes]:
        """Draw `confusion()`, which is the default, or results of `compute()`.

        Returns:
            The figure and the axes.
        """
        val = self.confusion() if val is None else val
        if not isinstance(val, Tensor) or val.ndim != 2:
            return super().plot(val, ax)
        figure, ax = figure_and_axes(ax)
        counts = val.detach().cpu().numpy()
        image = ax.imshow(np.ma.masked_equal(counts, 0), vmin=0, vmax=max(counts.max(), 1))
        figure.colorbar(image, ax=ax, label="candidates")
        ax.set(xlabel="predicted label", ylabel="true label")
        ax.locator_params(integer=True)
        return figure, ax


def _present(gains: Tensor, mask: Tensor | None) -> Bool[Tensor, "..."]:
    return ~gains.isnan() if mask is None else ~gains.isnan() & mask
