"""What the best and the worst of k of a group's rollouts are expected to score."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float64, Int64
from torch import Tensor


def judge_groups(
    ordered: Float64[Tensor, "rollouts"], sizes: Int64[Tensor, "groups"], ks: Sequence[int]
) -> dict[str, Float64[Tensor, "groups"]]:
    r"""For each group, `best_of_<k>`, `worst_of_<k>` and `uniform_rate`.

    Of n scores, the i-th lowest is the highest of k with probability
    $\binom{i-1}{k-1} / \binom{n}{k}$. A group with fewer than k scores, or with a NaN, gives NaN.

    Args:
        ordered: The scores, group after group, and within each ascending with NaN last.
        sizes: The number of scores in each group, 1 or more.
        ks: The numbers of draws.
    """
    device, ends = ordered.device, sizes.cumsum(0)
    group = torch.repeat_interleave(sizes)
    position = torch.arange(len(ordered), device=device)
    lower, higher = position - (ends - sizes)[group], (ends - 1)[group] - position
    lowest, highest = ordered[ends - sizes], ordered[ends - 1]
    is_uniform, has_nan = lowest == highest, highest.isnan()
    all_are_finite = bool((lowest.isfinite() & highest.isfinite()).all())
    finite = ordered if all_are_finite else ordered.where(ordered.isfinite(), 0.0)
    counts = torch.arange(int(sizes.max()) if len(sizes) else 0, device=device).double()

    def per_group(values: Tensor) -> Tensor:
        return values.new_zeros(len(sizes)).index_add(0, group, values)

    def expected_winner(beaten: Tensor, k: int) -> Tensor:
        """The winner of k draws, where each score wins against so many others of its group."""
        if k == 1:
            mean = per_group(finite) / sizes
        else:
            # The ways to draw k - 1 losers would overflow, so they are taken as logarithms, and
            # relative to those of the group's surest winner.
            ways = (counts + 1).lgamma() - (counts - k + 2).lgamma()
            most = ways[sizes - 1].where(sizes >= k, 0.0)
            weights = (ways.where(counts >= k - 1, -math.inf)[beaten] - most[group]).exp()
            mean = per_group(weights * finite) / per_group(weights).clamp(min=1)
        if not all_are_finite:  # an infinity that can win decides, however small its weight
            mean = mean + per_group(ordered.where(ordered.isinf() & (beaten >= k - 1), 0.0))
        # Rounding must not set apart two policies whose rollouts all score the same.
        mean = mean + (highest - mean).detach().where(is_uniform & mean.isfinite(), 0.0)
        return mean.where((sizes >= k) & ~has_nan, math.nan)

    return {
        **{f"best_of_{k}": expected_winner(lower, k) for k in ks},
        **{f"worst_of_{k}": expected_winner(higher, k) for k in ks},
        "uniform_rate": is_uniform.double().where(~has_nan, math.nan),
    }
