"""Quantiles of a whole epoch in fixed memory."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from jaxtyping import Float64, Int64
from torch import Tensor

from rri_metrics._inputs import TensorLike, masked_samples
from rri_metrics._options import non_negative
from rri_metrics._plotting import figure_and_axes
from rri_metrics._state import Counts, MergeableMetric, Moments, Sketch, synced
from rri_metrics._typing import Axes, Figure, PlotValue
from rri_metrics.functional._buckets import LogBuckets

_FINEST = 1e-4  # 17 MB of counters


class Histogram(NamedTuple):
    """Bins as in NumPy: one edge more than counts."""

    edges: Float64[Tensor, "edges"]
    counts: Int64[Tensor, "bins"]


class Distribution(MergeableMetric[Sketch]):
    """Quantiles, mean and range of all values, in fixed memory and with an exact merge.

    `compute()` gives `p5`, `p50`, `p95` (one key per quantile), `mean`, `min`, `max` and `count`.
    A value that is not finite shows in `mean`. The other keys are of the finite values.

    Args:
        quantiles: Each between 0 and 1.
        relative_error: How far a quantile may be from NumPy's with `method="lower"`; at least
            0.0001 and below 1. It is relative to the value, not to the spread, so subtract 1000
            from values near 1000 ± 1.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "distribution"
    relative_error: float

    def __init__(
        self,
        *,
        quantiles: Iterable[float] = (0.05, 0.5, 0.95),
        relative_error: float = 0.005,
        **metric_kwargs: Any,
    ) -> None:
        relative_error = non_negative("relative_error", relative_error)
        if not _FINEST <= relative_error < 1:
            raise ValueError(f"Expected `relative_error` in [{_FINEST}, 1), got {relative_error}.")
        if not isinstance(quantiles, Iterable):
            raise ValueError(f"Expected `quantiles` to be a sequence, got {quantiles!r}.")
        levels = [non_negative("quantiles", level) for level in quantiles]
        named = {f"p{100 * level:.12g}": level for level in levels}
        if len(named) < len(levels) or max(levels, default=0) > 1:
            raise ValueError(f"Expected distinct `quantiles` between 0 and 1, got {levels}.")
        buckets = LogBuckets(relative_error)
        zeros = torch.zeros(buckets.count, dtype=torch.int64, device="cpu")
        empty = Sketch(Moments.empty(["mean"]), Counts(zeros))
        super().__init__(empty, {"relative_error": relative_error}, **metric_kwargs)
        self._quantiles, self._buckets = named, buckets

    def update(self, values: TensorLike, valid_mask: TensorLike | None = None) -> None:
        """Add values of any shape. `valid_mask` has that shape too."""
        samples, mask = masked_samples("values", values, valid_mask)
        self._stage(samples.flatten(), mask if mask is None else mask.flatten())

    def _measure(self, _: None, values: Tensor, mask: Tensor | None) -> Sketch:
        present = values.isfinite() if mask is None else values.isfinite() & mask
        counts = torch.zeros(self._buckets.count, dtype=torch.int64, device=values.device)
        counts = counts.scatter_add(0, self._buckets.index(values), present.long())
        return Sketch(Moments.of(["mean"], values[None], mask), Counts(counts))

    def compute(self) -> dict[str, Tensor]:
        """The quantiles, `mean`, `min`, `max` and `count`, over all ranks."""
        moments, below = self._state.moments, self._state.counts.values.cumsum(0)
        statistics = moments.describe()["mean"]
        low, high, last = statistics["min"].detach(), statistics["max"].detach(), below[-1] - 1
        result = {}
        for name, level in self._quantiles.items():
            rank = (last.double() * level).floor().long()[None]
            estimate = self._buckets.centre(torch.searchsorted(below, rank, right=True)).float()
            estimate = estimate.clamp(low, high).where(rank > 0, low).where(rank < last, high)
            result[name] = estimate[0]
        finite = {name: statistics[name] for name in ("min", "max", "count")}
        return result | moments.means() | finite

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind `mean`, with the number of non-finite values, over all ranks."""
        return self._state.moments.describe()

    @synced
    def histogram(self) -> Histogram:
        """`edges` and `counts` over all ranks, with one edge more than counts, as in NumPy.

        Each occupied bucket is a bin, and each gap between them is one bin with a count of 0.
        """
        counts = self._state.counts.values
        occupied = counts.nonzero()[:, 0]
        starts = torch.unique(torch.cat([occupied, occupied + 1]))
        edges, _ = self._buckets.bounds(starts)
        return Histogram(edges if len(edges) else edges.new_zeros(1), counts[starts[:-1]])

    def plot(self, val: PlotValue | None = None, ax: Axes | None = None) -> tuple[Figure, Axes]:
        """Draw `histogram()` on a logarithmic axis, or the results of `compute()` in `val`.

        Returns:
            The figure and the axes.
        """
        if val is not None:
            return super().plot(val, ax)
        edges, counts = (tensor.cpu() for tensor in self.histogram())
        figure, ax = figure_and_axes(ax)
        if edges[0] > 2.0**-150:
            ax.set_xscale("log")
        elif len(counts):
            # Linear through zero, up to the hundredth of the values that is nearest to it.
            sizes, order = torch.maximum(edges[:-1].abs(), edges[1:].abs()).sort()
            weights = (counts[order] * (sizes > 2.0**-149)).cumsum(0)
            near = float(sizes[weights > weights[-1] / 100][0]) if weights[-1] else 1.0
            ax.set_xscale("symlog", linthresh=10.0 ** math.floor(math.log10(near)))
        # The outline keeps a bucket visible that is narrower than a pixel.
        ax.stairs(counts.numpy(), edges.numpy(), fill=True, linewidth=0.8, edgecolor="C0")
        ax.set(xlabel="value", ylabel="count per bucket")
        return figure, ax
