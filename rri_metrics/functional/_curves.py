"""Curves of rollouts that may stop early, and the areas under them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_mask, as_operand, move, widen, wrong_shape
from rri_metrics._options import choice
from rri_metrics.functional._numerics import can_look_at, last_true, result_dtype

# Each is a mean height, so that all three are on the scale of the values.
AREAS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda curves: curves.mean(-1),
    "trapezoid": lambda curves: (curves[..., :-1] + curves[..., 1:]).mean(-1) / 2,
    "skip_first": lambda curves: curves[..., 1:].mean(-1),
}


def area_under_curve(
    values: TensorLike, valid_mask: TensorLike | None = None, *, auc: str = "mean"
) -> Float[Tensor, "*batch"]:
    r"""The mean height of each curve $v_0, \dots, v_H$: what `CurveMetrics` averages as `auc`.

    A curve keeps its last value over masked and NaN points. An area that needs a point before the
    curve's first value is NaN.

    Args:
        values: Curves `[B, H + 1]`, or one `[H + 1]`, with H >= 1.
        valid_mask: The shape of `values`; nonzero is valid.
        auc: `"mean"` is $\frac{1}{H+1} \sum_{t=0}^{H} v_t$, `"trapezoid"` is
            $\frac{1}{H} \sum_{t=1}^{H} (v_{t-1} + v_t) / 2$, and `"skip_first"` is
            $\frac{1}{H} \sum_{t=1}^{H} v_t$.

    Returns:
        `[B]`, or 0-d for one curve.

    Example:
        >>> area_under_curve([0.0, 0.5, 0.75, math.nan]).item()
        0.5
    """
    area, values = AREAS[choice("auc", auc, AREAS)], _curves("values", values)
    if values.shape[-1] < 2:
        raise wrong_shape("values", "[B, H + 1] or [H + 1], with H >= 1", values)
    mask = as_mask(valid_mask, values.shape, "`values`")
    curves = hold_last(widen(values), mask if mask is None else move(mask, values.device))
    return area(curves).to(result_dtype(values.dtype))


def hold_last(
    values: Float[Tensor, "*batch points"], mask: Bool[Tensor, "*batch points"] | None
) -> Float[Tensor, "*batch points"]:
    """At each point, the latest value that is neither masked nor NaN; NaN before the first."""
    latest = last_true(~values.isnan() if mask is None else ~values.isnan() & mask, -1)
    return values.gather(-1, latest.clamp(min=0)).where(latest >= 0, math.nan)


class StepsToReach(NamedTuple):
    """For each curve, the first index at or past a target, and whether there is one."""

    steps: Int64[Tensor, "*batch"]
    reached: Bool[Tensor, "*batch"]


def steps_to_reach(
    values: TensorLike, target: TensorLike, *, higher_is_better: bool = True
) -> StepsToReach:
    """The first index at which each curve is at or past `target`.

    A curve that never gets there counts as H + 1, because leaving it out would make the worst
    policy look fastest. A non-finite value reaches nothing.

    Args:
        values: Curves `[B, H + 1]`, or one `[H + 1]`.
        target: One number, or `[B]`.
        higher_is_better: Whether past means above.

    Example:
        >>> steps_to_reach([[0.1, 0.9, 0.8], [0.1, 0.2, 0.3]], 0.9)
        StepsToReach(steps=tensor([1, 3]), reached=tensor([ True, False]))
    """
    values, goal = _curves("values", values), as_operand("target", target)
    if goal.shape not in ((), values.shape[:-1]):
        raise wrong_shape("target", f"[] or {list(values.shape[:-1])}", goal)
    values, goal = _comparable(values, move(goal, values.device)[..., None])
    there = values.isfinite() & (values >= goal if higher_is_better else values <= goal)
    return StepsToReach((there.cumsum(-1) == 0).sum(-1), there.any(-1))


def resample_curves(
    costs: TensorLike, values: TensorLike, grid: TensorLike
) -> Float[Tensor, "*batch grid"]:
    """Each curve's last value at or before each cost of `grid`, and NaN before its first.

    A point is absent if its value is NaN or its cost is not finite.

    Args:
        costs: The total cost so far at each point, such as metres or seconds: `[B, H + 1]`, or
            `[H + 1]` for all curves. It must not fall.
        values: Curves `[B, H + 1]`, or one `[H + 1]`.
        grid: The costs to read them at, `[G]`.

    Returns:
        `[B, G]`, or `[G]` for one curve.

    Example:
        >>> resample_curves([0.0, 1.5, 4.0], [0.0, 0.5, 0.75], [0, 1, 2, 5]).tolist()
        [0.0, 0.0, 0.5, 0.75]
    """
    values, costs = _curves("values", values), _curves("costs", costs)
    grid = move(as_operand("grid", grid), values.device)
    if costs.shape not in (values.shape, values.shape[-1:]):
        raise wrong_shape("costs", f"{list(values.shape)}, like `values`", costs)
    if grid.ndim != 1:
        raise wrong_shape("grid", "[G]", grid)
    curves = widen(values).reshape(-1, values.shape[-1])
    costs, grid = _comparable(move(costs, values.device).detach().expand_as(curves), grid.detach())
    known = costs.isfinite()
    so_far = costs.where(known, -math.inf).cummax(1).values
    if can_look_at(costs) and (known & (costs < so_far)).any():
        raise ValueError(
            "Expected `costs` that never fall, got some that do; give the `cumsum` of the steps."
        )
    at = torch.searchsorted(so_far, grid.expand(len(curves), -1).contiguous(), right=True) - 1
    held = hold_last(curves, known).gather(1, at.clamp(min=0))
    resampled = held.where((at >= 0) & ~grid.isnan(), math.nan).to(result_dtype(values.dtype))
    return resampled if values.ndim == 2 else resampled[0]


def _curves(name: str, value: object) -> Tensor:
    curves = as_operand(name, value)
    if curves.ndim not in (1, 2) or curves.shape[-1] == 0:
        raise wrong_shape(name, "[B, H + 1] or [H + 1]", curves)
    return curves


def _comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """In the coarser of their float types: the float32 nearest to 0.9 is below 0.9."""
    if {a.dtype, b.dtype} == {torch.float32, torch.float64}:
        return a.float(), b.float()
    return widen(a), widen(b)
