"""Returns and endpoint gains of trajectories."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Float64, Int64, Shaped
from torch import Tensor

from rri_metrics._host import on_host
from rri_metrics._inputs import TensorLike, as_mask, as_operand, move, widen, wrong_shape
from rri_metrics._options import non_negative
from rri_metrics.functional._numerics import (
    defined_where,
    last_true,
    quietly,
    result_dtype,
    suits_numpy,
)
from rri_metrics.functional._rollouts_numpy import summarize_in_numpy

DEFAULT_RRI_EPSILON = 1e-8
"""The default `eps`, which keeps a gain finite at a final error of zero."""


class RolloutSummary(NamedTuple):
    """One value per trajectory. A return or a gain that does not exist is NaN."""

    return_h: Float[Tensor, "*batch"]
    endpoint_gain: Float[Tensor, "*batch"]
    endpoint_log_gain: Float[Tensor, "*batch"]
    valid_steps: Int64[Tensor, "*batch"]
    valid_endpoint: Bool[Tensor, "*batch"]


class Rollouts(NamedTuple):
    """The four arguments of `SelectedRolloutMetrics.update`."""

    rewards: Float[Tensor, "*batch steps"]
    initial_error: Float[Tensor, "*batch"]
    final_error: Float[Tensor, "*batch"]
    valid_mask: Bool[Tensor, "*batch steps"]


def discounted_return(
    rewards: TensorLike, valid_mask: TensorLike | None = None, *, gamma: float = 1.0
) -> Float[Tensor, "*batch"]:
    r"""$\sum_t \gamma^t r_t$ over the steps that are unmasked and finite; NaN if there is none.

    $t$ is the position of a step, also after a gap.

    Args:
        rewards: `[B, H]` or `[H]`.
        valid_mask: The shape of `rewards`; nonzero is valid.
        gamma: The discount.

    Example:
        >>> discounted_return([1.0, 9.0, 4.0], [True, False, True], gamma=0.5).item()
        2.0
    """
    rewards, mask = _check_steps(rewards, valid_mask)
    returns, _ = sum_steps(rewards, mask, non_negative("gamma", gamma))
    return returns.to(result_dtype(rewards.dtype))


def endpoint_gain(
    initial_error: TensorLike, final_error: TensorLike, *, eps: float = DEFAULT_RRI_EPSILON
) -> Float[Tensor, "*batch"]:
    r"""$(d_0 - d_H) / (d_0 + \varepsilon)$; NaN unless both errors are finite and not negative.

    It is NaN too for $d_0 \le \varepsilon$, since a scene that starts solved has nothing to gain.
    The errors have one shape, or one of them is a scalar.

    Example:
        >>> endpoint_gain([4.0, -1.0], 1.0, eps=0.0).tolist()
        [0.75, nan]
    """
    return _of_endpoints(_gain, initial_error, final_error, non_negative("eps", eps))


def endpoint_log_gain(
    initial_error: TensorLike, final_error: TensorLike, *, eps: float = DEFAULT_RRI_EPSILON
) -> Float[Tensor, "*batch"]:
    r"""$\log(d_0 + \varepsilon) - \log(d_H + \varepsilon)$; NaN where `endpoint_gain` is."""
    return _of_endpoints(_log_gain, initial_error, final_error, non_negative("eps", eps))


def summarize_rollouts(
    rewards: TensorLike,
    initial_error: TensorLike,
    final_error: TensorLike,
    valid_mask: TensorLike | None = None,
    *,
    gamma: float = 1.0,
    eps: float = DEFAULT_RRI_EPSILON,
    min_initial_error: float = 0.0,
) -> RolloutSummary:
    """Per trajectory, the values that `SelectedRolloutMetrics` averages. It takes the same input.

    Returns:
        A named tuple of `return_h`, `endpoint_gain`, `endpoint_log_gain`, `valid_steps` and
        `valid_endpoint`: each `[B]`, or 0-d for rewards `[H]`, in the precision of `rewards`.
    """
    rewards, initial, final, mask = check_rollouts(rewards, initial_error, final_error, valid_mask)
    summary = summarize(
        rewards,
        move(initial, rewards.device),
        move(final, rewards.device),
        mask,
        non_negative("gamma", gamma),
        non_negative("eps", eps),
        non_negative("min_initial_error", min_initial_error),
    )
    dtype = result_dtype(rewards.dtype)
    return RolloutSummary(*(x.to(dtype) if x.is_floating_point() else x for x in summary))


def rollouts_from_errors(
    errors: TensorLike, valid_mask: TensorLike | None = None, *, eps: float = DEFAULT_RRI_EPSILON
) -> Rollouts:
    r"""$r_t = (\text{previous valid error} - \text{new error}) / (d_0 + \varepsilon)$.

    A step is valid if it is unmasked and its error is finite and not negative. $d_H$ is the last
    valid error, or $d_0$ if there is none. Without a valid $d_0$ the rewards are NaN.

    Args:
        errors: Error curves `[B, H + 1]` or `[H + 1]`, starting at $d_0$.
        valid_mask: One entry per step, `[B, H]` or `[H]`; nonzero is valid.
        eps: Added to $d_0$.

    Returns:
        A named tuple of `rewards`, `initial_error`, `final_error` and `valid_mask`.

    Example:
        >>> rollouts_from_errors([8.0, 4.0, math.nan, 2.0], eps=0.0).rewards.tolist()
        [0.5, 0.0, 0.25]
    """
    formula = partial(_improvement, eps=non_negative("eps", eps))
    errors = as_operand("errors", errors)
    if errors.ndim not in (1, 2) or errors.shape[-1] == 0:
        raise wrong_shape("errors", "[B, H + 1] or [H + 1]", errors)
    curve = widen(errors)
    root, new = curve[..., :1], curve[..., 1:]
    mask = as_mask(valid_mask, new.shape, "the steps of `errors`")
    valid = _is_error(new) if mask is None else _is_error(new) & move(mask, new.device)
    held = torch.cat([root, curve.gather(-1, last_true(valid, -1) + 1)], -1)
    rewards = defined_where(valid & _is_error(root), formula, held[..., :-1], new, root)
    dtype = result_dtype(errors.dtype)
    initial, final = held[..., 0].to(dtype), held[..., -1].to(dtype)
    return Rollouts(rewards.where(valid, 0.0).to(dtype), initial, final, valid)


def check_rollouts(
    rewards: object, initial_error: object, final_error: object, valid_mask: object = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The arguments as tensors, with exactly one error of each kind per trajectory."""
    steps, mask = _check_steps(rewards, valid_mask)
    rows = (steps.shape[0],) if steps.ndim == 2 else ()
    initial = _check_error("initial_error", initial_error, rows)
    return steps, initial, _check_error("final_error", final_error, rows), mask


def sum_steps(
    rewards: Shaped[Tensor, "*batch steps"], mask: Bool[Tensor, "*batch steps"] | None, gamma: float
) -> tuple[Float[Tensor, "*batch"], Int64[Tensor, "*batch"]]:
    """Each trajectory's discounted return and number of valid steps."""
    rewards = widen(rewards)
    valid = rewards.abs() < math.inf
    if mask is not None:
        valid = valid & move(mask, rewards.device)
    discounts = gamma ** widen(torch.arange(rewards.shape[-1], device=rewards.device))
    if gamma > 1:  # a discount may overflow, and must not reach absent steps
        discounts = discounts.where(valid, 0.0)
    steps = valid.sum(-1)
    return (rewards.where(valid, 0.0) * discounts).sum(-1).where(steps > 0, math.nan), steps


def summarize(
    rewards: Tensor,
    initial: Tensor,
    final: Tensor,
    mask: Tensor | None,
    gamma: float,
    eps: float,
    min_initial_error: float,
) -> RolloutSummary:
    """The summary of checked arguments, in the precision of our arithmetic."""
    returns, steps = sum_steps(rewards, mask, gamma)
    initial, final = widen(initial), widen(final)
    # The rewards of a solved scene are divided by the same tiny error as its gain.
    solved = (initial >= 0) & ((initial <= eps) | (initial < min_initial_error))
    valid = _is_error(initial) & _is_error(final) & ~solved
    gain = defined_where(valid, partial(_gain, eps=eps), initial, final)
    log_gain = defined_where(valid, partial(_log_gain, eps=eps), initial, final)
    return RolloutSummary(returns.where(~solved, math.nan), gain, log_gain, steps, valid)


def summary_rows(
    rewards: Shaped[Tensor, "batch steps"],
    initial: Shaped[Tensor, "batch"],
    final: Shaped[Tensor, "batch"],
    mask: Bool[Tensor, "batch steps"] | None,
    gamma: float,
    eps: float,
    min_initial_error: float,
) -> Float64[Tensor, "5 batch"]:
    """The fields of `summarize` as rows, from its NumPy twin where that can run."""
    batch, options = (rewards, initial, final, mask), (gamma, eps, min_initial_error)
    if gamma <= 1 and suits_numpy(*batch):
        arrays = [on_host(x) for x in batch]
        return torch.from_numpy(quietly(summarize_in_numpy, *arrays, *options))
    return torch.stack([field.double() for field in summarize(*batch, *options)])


def _improvement(before: Tensor, after: Tensor, root: Tensor, eps: float) -> Tensor:
    return (before - after) / (root + eps)


def _gain(initial: Tensor, final: Tensor, eps: float) -> Tensor:
    return _improvement(initial, final, initial, eps)


def _log_gain(initial: Tensor, final: Tensor, eps: float) -> Tensor:
    return (initial + eps).log() - (final + eps).log()


def _is_error(error: Tensor) -> Tensor:
    return (error >= 0) & (error < math.inf)


def _of_endpoints(
    formula: Callable[..., Tensor], initial_error: object, final_error: object, eps: float
) -> Tensor:
    initial = as_operand("initial_error", initial_error)
    final = as_operand("final_error", final_error)
    if initial.ndim and final.ndim and initial.shape != final.shape:
        raise wrong_shape("final_error", f"{list(initial.shape)}, like `initial_error`", final)
    dtype = result_dtype(torch.result_type(initial, final))
    device = final.device if initial.is_cpu else initial.device
    initial, final = widen(move(initial, device)), widen(move(final, device))
    valid = _is_error(initial) & _is_error(final) & (initial > eps)
    return defined_where(valid, partial(formula, eps=eps), initial, final).to(dtype)


def _check_steps(rewards: object, valid_mask: object) -> tuple[Tensor, Tensor | None]:
    steps = as_operand("rewards", rewards)
    if steps.ndim not in (1, 2):
        raise wrong_shape("rewards", "[B, H] or [H]", steps)
    return steps, as_mask(valid_mask, steps.shape, "`rewards`")


def _check_error(name: str, value: object, rows: tuple[int, ...]) -> Tensor:
    error = as_operand(name, value)
    if error.shape == rows:
        return error
    if error.ndim == 0:
        return error.expand(rows)
    count = rows[0] if rows else 1
    if error.shape not in ((count,), (count, 1)):
        raise wrong_shape(name, f"[{count}] or [{count}, 1] (one per trajectory), or []", error)
    return error.reshape(rows)
