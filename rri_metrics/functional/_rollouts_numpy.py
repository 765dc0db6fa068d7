"""The NumPy twin of `_rollouts.summarize`, which on the CPU takes a third of its time."""

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float64, Shaped

_PIECE = 2**15  # steps at a time, so that they and their temporaries stay in the cache


def summarize_in_numpy(
    rewards: Shaped[np.ndarray, "batch steps"],
    initial: Shaped[np.ndarray, "batch"],
    final: Shaped[np.ndarray, "batch"],
    mask: Bool[np.ndarray, "batch steps"] | None,
    gamma: float,
    eps: float,
    min_initial_error: float,
) -> Float64[np.ndarray, "5 batch"]:
    """The fields of a `RolloutSummary`, for a `gamma` up to 1."""
    summary = np.empty((5, len(rewards)))
    returns, gain, log_gain, steps, valid_endpoint = summary
    _sum_steps(rewards, mask, gamma, returns, steps)
    initial, final = initial.astype(float), final.astype(float)
    unsolved = initial > eps if eps >= min_initial_error else initial >= min_initial_error
    valid = unsolved & (initial < math.inf) & (final >= 0) & (final < math.inf)
    returns[(steps == 0) | ((initial >= 0) > unsolved)] = math.nan
    root = np.where(valid, initial + eps, math.nan)
    np.divide(initial - final, root, out=gain)
    np.subtract(np.log(root), np.log(final + eps), out=log_gain)
    valid_endpoint[:] = valid
    return summary


def _sum_steps(
    rewards: np.ndarray,
    mask: np.ndarray | None,
    gamma: float,
    returns: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Fill `returns` and `steps`, in few passes over the rewards."""
    count, horizon = rewards.shape
    values = rewards if rewards.dtype.kind == "f" and horizon < 2**24 else rewards.astype(float)
    discounts, ones = _discounts(gamma, horizon, values.dtype)
    rows = max(1, _PIECE // max(horizon, 1))
    for start in range(0, count, rows):
        at = slice(start, start + rows)
        finite, valid = values[at], np.isfinite(values[at])
        if np.count_nonzero(valid) < valid.size:
            # Multiplying the bits by 0 also clears a NaN, far faster than `where`.
            finite = (finite.view(f"i{values.itemsize}") * valid).view(values.dtype)
            valid = valid if mask is None else valid & mask[at]
        elif mask is not None:
            valid = mask[at]
        weights = valid.astype(values.dtype)
        steps[at] = weights.dot(ones)
        weights *= finite
        returns[at] = weights.astype(np.float64, copy=False).dot(discounts)


@lru_cache(maxsize=256)
def _discounts(gamma: float, horizon: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    return gamma ** np.arange(float(horizon)), np.ones(horizon, dtype)
