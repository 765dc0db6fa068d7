"""How good the actions are that a policy really took."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from rri_metrics._inputs import TensorLike, as_mask, as_operand, move, widen, wrong_shape
from rri_metrics._state import Content, without_nonfinite
from rri_metrics.functional._ranking import entropy, judge_selection
from rri_metrics.metrics._samples import SampleMetrics

_KEYS = ("regret", "rank", "percentile", "invalid_choice_rate", "valid_candidate_rate", "entropy")


class SelectionMetrics(SampleMetrics):
    """Judge the candidate that a policy chose against the oracle's gains.

    A candidate is valid if it is unmasked and its gain is not NaN. `compute()` gives:

    - over the decisions whose choice is valid: `regret` (best gain minus chosen gain), `rank` (1
      plus the number of better candidates) and `percentile` (1 - (rank - 1) / (n - 1) of n
      valid candidates, and 1 if n is 1);
    - over all decisions: `invalid_choice_rate` and `valid_candidate_rate`;
    - over those with some probability on a valid candidate: `entropy` in nats, renormalised over
      the valid ones. Numbers that cannot be probabilities, such as logits, make it NaN.

    Args:
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> result = SelectionMetrics()([2], [[0.5, 0.0, 0.25]])
        >>> result["regret"], result["rank"], result["percentile"]
        (tensor(0.2500), tensor(2.), tensor(0.5000))
    """

    def __init__(self, **metric_kwargs: Any) -> None:
        super().__init__(_KEYS, kind="selection", **metric_kwargs)

    def update(
        self,
        selected: TensorLike,
        gains: TensorLike,
        valid_mask: TensorLike | None = None,
        probabilities: TensorLike | None = None,
    ) -> None:
        """Add B decisions among K candidates, or one without the first axis.

        Args:
            selected: Integers `[B]`. One outside 0 to K - 1, also -1, is an invalid choice.
            gains: `[B, K]`.
            valid_mask: `[B, K]`; nonzero is valid.
            probabilities: The policy's, `[B, K]`; not logits.
        """
        optional = {"valid_mask": valid_mask, "probabilities": probabilities}
        super().update(selected=as_operand("selected", selected), gains=gains, **optional)

    def measure(
        self,
        selected: TensorLike,
        gains: TensorLike,
        valid_mask: TensorLike | None = None,
        probabilities: TensorLike | None = None,
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """For each key, its value for each decision and whether that exists."""
        index, gains = as_operand("selected", selected), widen(as_operand("gains", gains))
        if gains.ndim not in (1, 2):
            raise wrong_shape("gains", "[B, K] or [K]", gains)
        if index.shape != gains.shape[:-1]:
            raise wrong_shape("selected", f"{list(gains.shape[:-1])}, one per decision", index)
        if (index.is_floating_point() or index.dtype is torch.bool) and index.numel():
            raise ValueError(f"Expected `selected` to be integers, got {index.dtype}.")
        weights = gains if probabilities is None else as_operand("probabilities", probabilities)
        if weights.shape != gains.shape:
            raise wrong_shape("probabilities", f"{list(gains.shape)}, like `gains`", weights)
        mask = as_mask(valid_mask, gains.shape, "`gains`")
        valid = ~gains.isnan() if mask is None else ~gains.isnan() & mask
        offered, width = max(gains.shape[-1], 1), gains.shape[-1] + 1
        # An absent candidate changes nothing, and gives `max` an element.
        gains, valid, weights = (pad(x, (0, 1)).reshape(-1, width) for x in (gains, valid, weights))

        fine, judged = judge_selection(move(index.long().reshape(-1), gains.device), gains, valid)
        always = torch.ones_like(fine)
        weighed = (valid & (weights != 0)).any(1) & (probabilities is not None)
        return {key: (values, fine) for key, values in judged.items()} | {
            "invalid_choice_rate": (~fine, always),
            "valid_candidate_rate": (widen(valid.sum(1)) / offered, always),
            "entropy": (entropy(widen(weights), valid), weighed),
        }

    def _upgraded(self, content: Content) -> Content:
        """Version 1 counted an absent entropy as not finite."""
        return without_nonfinite(content)
