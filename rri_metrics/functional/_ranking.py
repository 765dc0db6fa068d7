"""How well scores order candidates whose true gains are known."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Float64, Int64
from torch import Tensor


def judge_ranking(
    scores: Float64[Tensor, "batch candidates"],
    gains: Float64[Tensor, "batch candidates"],
    valid: Bool[Tensor, "batch candidates"],
    top_k: Sequence[int],
) -> tuple[Float64[Tensor, "measures batch"], Bool[Tensor, "measures batch"]]:
    """Per decision, each hit rate, regret, Spearman's rho and candidate count; and which exist."""
    scores = scores.detach().where(scores.isfinite(), -math.inf)
    best_gain = gains.where(valid, -math.inf).amax(1, keepdim=True)
    best = valid & (gains == best_gain)
    chosen = valid & (scores == _highest(scores, valid))
    regret = (best_gain - gains).where(chosen, 0.0).sum(1) / chosen.sum(1).clamp(min=1)
    hits = [_hit_chance(scores, best, valid, k) for k in top_k]

    by_score, by_gain = _centred_ranks(scores, valid), _centred_ranks(gains.detach(), valid)
    score_spread, gain_spread = by_score.square().sum(1), by_gain.square().sum(1)
    rho = (by_score * by_gain).sum(1) / (score_spread * gain_spread).sqrt()
    rho = rho.where(score_spread > 0, 0.0)

    count = valid.sum(1)
    exists = [*[count > 0] * (len(hits) + 1), gain_spread > 0, count >= 0]
    return torch.stack([*hits, regret, rho, count.double()]), torch.stack(exists)


def judge_selection(
    selected: Int64[Tensor, "batch"],
    gains: Float[Tensor, "batch candidates"],
    valid: Bool[Tensor, "batch candidates"],
) -> tuple[Bool[Tensor, "batch"], dict[str, Float[Tensor, "batch"]]]:
    """Whether each choice is a valid candidate, and if so its regret, rank and percentile."""
    chosen = valid & (torch.arange(gains.shape[1], device=gains.device) == selected[:, None])
    gain = gains.where(chosen, 0.0).sum(1)
    better = (valid & (gains > gain[:, None])).sum(1).to(gains.dtype)
    return chosen.any(1), {
        "regret": _highest(gains, valid)[:, 0] - gain,
        "rank": better + 1,
        "percentile": 1 - better / (valid.sum(1) - 1).clamp(min=1),
    }


def entropy(
    weights: Float[Tensor, "batch candidates"], valid: Bool[Tensor, "batch candidates"]
) -> Float[Tensor, "batch"]:
    """In nats, of the valid weights scaled to a sum of 1. NaN if they cannot be probabilities."""
    weights = weights.where(valid, 0.0)
    exists = ((weights >= 0) & (weights < math.inf)).all(1) & (weights > 0).any(1)
    weights = weights.where(exists[:, None], 1.0)  # so that the others' gradients stay finite
    shares = weights / weights.sum(1, keepdim=True)
    return (0 - (shares * shares.where(shares > 0, 1.0).log()).sum(1)).where(exists, math.nan)


def _highest(scores: Tensor, among: Tensor) -> Tensor:
    return scores.where(among, -math.inf).amax(1, keepdim=True)


def _hit_chance(scores: Tensor, best: Tensor, valid: Tensor, k: int) -> Tensor:
    """The chance that a best candidate is among the first k, if ties fall in random order."""
    level = _highest(scores, best)
    ahead = (valid & (scores > level)).sum(1, keepdim=True)
    tied = valid & (scores == level)
    pool, misses = tied.sum(1, keepdim=True), (tied & ~best).sum(1, keepdim=True)
    # The places that are left are drawn from the tie without replacement.
    draw = torch.arange(min(k, scores.shape[1]), device=scores.device).double()
    miss = (misses - draw).clamp(min=0) / (pool - draw).clamp(min=1)
    return 1 - miss.where(draw < k - ahead, 1.0).prod(1)


def _centred_ranks(values: Tensor, valid: Tensor) -> Tensor:
    """Twice the average rank among the valid, less its mean; 0 for the absent."""
    values = values.nan_to_num().where(valid, math.inf).contiguous()  # the absent sort last
    ordered = values.sort(1).values
    ends = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    return (ends - valid.sum(1, keepdim=True)).double().where(valid, 0.0)
