"""Coverage, error or gain against the number of views."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float32, Int64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_mask, as_operand, wrong_shape
from rri_metrics._options import choice, whole_number
from rri_metrics._plotting import figure_and_axes, plain_text
from rri_metrics._state import (
    Content,
    Moments,
    MomentsMetric,
    RowSamples,
    synced,
    without_nonfinite,
)
from rri_metrics._typing import Axes, Figure, PlotValue
from rri_metrics.functional._curves import AREAS, hold_last


class Curve(NamedTuple):
    """At each point, the mean over rollouts, its standard error, and their number."""

    mean: Float32[Tensor, "points"]
    sem: Float32[Tensor, "points"]
    count: Int64[Tensor, "points"]  # type: ignore[assignment]


class CurveMetrics(MomentsMetric):
    """The mean curve of rollouts. `compute()` gives its area `auc` and its last value `final`.

    A rollout keeps its last value over masked and NaN points, so that the curve does not drift
    toward those that go on longest. Before its first value it is absent: from those points, and
    from an area that needs them. An infinite value shows.

    Args:
        horizon: The number of steps. A curve has one point more.
        auc: `"mean"` of all points, the `"trapezoid"` rule divided by the horizon, or
            `"skip_first"`, the mean without step 0.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "curves"
    horizon: int
    auc: str

    def __init__(self, horizon: int, *, auc: str = "mean", **metric_kwargs: Any) -> None:
        horizon = whole_number("horizon", horizon)
        auc = choice("auc", auc, AREAS)
        self._keys = (*map(str, range(horizon)), "final", "auc")
        super().__init__(
            Moments.empty(self._keys), {"horizon": horizon, "auc": auc}, **metric_kwargs
        )

    def update(self, values: TensorLike, valid_mask: TensorLike | None = None) -> None:
        """Add curves `[B, horizon + 1]`, or one `[horizon + 1]`. The mask has the same shape."""
        values, points = as_operand("values", values), self.horizon + 1
        if values.ndim not in (1, 2) or values.shape[-1] != points:
            raise wrong_shape("values", f"[B, {points}] or [{points}]", values)
        self._stage(values, as_mask(valid_mask, values.shape, "`values`"), single=values.ndim == 1)

    def _samples(self, _: None, values: Tensor, mask: Tensor | None) -> list[RowSamples]:
        curves, area = hold_last(values.double(), mask), AREAS[self.auc]
        absent = curves.isnan()
        samples = torch.cat([curves.T, area(curves)[None]])
        exists = torch.cat([~absent.T, area(absent.double())[None] == 0])
        return [RowSamples(self._keys, samples, exists)]

    def _in_results(self, state: Moments) -> Moments:
        return state.only(["auc", "final"])

    def _upgraded(self, content: Content) -> Content:
        """Version 1 counted absent values as not finite."""
        return without_nonfinite(content)

    @synced
    def curve(self) -> Curve:
        """A named tuple of the `mean`, its standard error `sem` and the `count` at each point."""
        points = self._state[:-1]
        statistics = points.statistics()
        return Curve(points.mean().float(), statistics["sem"], statistics["count"])

    def plot(
        self,
        val: PlotValue | None = None,
        ax: Axes | None = None,
        *,
        label: str | None = None,
        x: TensorLike | None = None,
    ) -> tuple[Figure, Axes]:
        """Draw `curve()` with a band of one standard error, or the results of `compute()` in `val`.

        Args:
            val: One result, or several in order.
            ax: The axes to draw on.
            label: The curve's name in the legend.
            x: The cost at each point, `[horizon + 1]`, such as the grid of `resample_curves`. By
                default it is the step.

        Returns:
            The figure and the axes.
        """
        if val is not None:
            return super().plot(val, ax)
        points = self.horizon + 1
        costs = as_operand("x", range(points) if x is None else x).detach().cpu()
        if costs.shape != (points,):
            raise wrong_shape("x", f"[{points}]", costs)
        mean, sem, _ = (tensor.cpu().numpy() for tensor in self.curve())
        figure, ax = figure_and_axes(ax)
        name = None if label is None else plain_text(label)
        (line,) = ax.plot(costs.tolist(), mean, marker=".", label=name)
        band = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        ax.fill_between(costs.tolist(), mean - sem, mean + sem, **band)
        ax.set(xlabel="step" if x is None else "cost", ylabel="mean ± standard error")
        ax.locator_params(axis="x", integer=x is None)
        if label is not None:
            ax.legend()
        return figure, ax
