"""How good a view scorer's choices are."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from rri_metrics._inputs import TensorLike, as_mask, as_operand, wrong_shape
from rri_metrics._options import whole_number
from rri_metrics._state import Content, Moments, MomentsMetric, RowSamples
from rri_metrics.functional._ranking import judge_ranking

_NAN_RATE = "nan_score_rate"


class CandidateRankingMetrics(MomentsMetric):
    """Judge a model's scores of candidates against the oracle's gains.

    `compute()` gives means over decisions: `top<k>_hit` (a best candidate is among the k highest
    scores), `regret` (best gain minus chosen gain), `spearman` and `valid_candidates`. Tied scores
    count by their expectation under a random order. `nan_score_rate` is the share of the valid
    candidates whose score is NaN. A decision without a valid candidate counts only in
    `valid_candidates`. `spearman` uses average ranks.

    Args:
        top_k: The k of each hit rate.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "candidate_ranking"
    top_k: tuple[int, ...]

    def __init__(self, *, top_k: int | Iterable[int] = (1, 3), **metric_kwargs: Any) -> None:
        given = top_k if isinstance(top_k, Iterable) else [top_k]
        top_k = tuple(sorted({whole_number("top_k", k) for k in given}))
        self._keys = (*(f"top{k}_hit" for k in top_k), "regret", "spearman", "valid_candidates")
        super().__init__(Moments.empty([*self._keys, _NAN_RATE]), {"top_k": top_k}, **metric_kwargs)

    def update(
        self, scores: TensorLike, gains: TensorLike, valid_mask: TensorLike | None = None
    ) -> None:
        """Add B decisions among K candidates: all arguments `[B, K]`, or `[K]` for one decision.

        A candidate whose gain is NaN is absent. A score that is not finite ranks last.
        """
        scores, gains = as_operand("scores", scores), as_operand("gains", gains)
        if scores.ndim not in (1, 2):
            raise wrong_shape("scores", "[B, K] or [K]", scores)
        if gains.shape != scores.shape:
            raise wrong_shape("gains", f"{list(scores.shape)}, like `scores`", gains)
        mask = as_mask(valid_mask, scores.shape, "`scores`")
        self._stage(scores, gains, mask, single=scores.ndim == 1)

    def _samples(
        self, _: None, scores: Tensor, gains: Tensor, mask: Tensor | None
    ) -> list[RowSamples]:
        valid = ~gains.isnan() if mask is None else ~gains.isnan() & mask
        if gains.shape[1] == 0:  # an absent candidate changes nothing, and gives `max` an element
            scores, gains, valid = (pad(x, (0, 1)) for x in (scores, gains, valid))
        judged = judge_ranking(scores.double(), gains.double(), valid, self.top_k)
        return [
            RowSamples(self._keys, *judged),
            RowSamples((_NAN_RATE,), scores.isnan()[None], valid),
        ]

    def _state_in(self, content: Content, source: str) -> Moments:
        """A checkpoint may lack `nan_score_rate`."""
        return Moments.empty(self._empty.keys).merge(super()._state_in(content, source))
