"""Gains as ordered classes, and how well a model predicts those."""

import math
from itertools import pairwise

import torch
from jaxtyping import Float, Float32, Float64, Int64
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from rri_metrics._inputs import TensorLike, as_operand, move, widen, wrong_shape
from rri_metrics._options import whole_number


class OrdinalBins:
    """C ordered classes of gains: the labels of a CORAL scorer, and the gain that it predicts.

    It is an immutable value, usually made by `fit`. It works on the device of its input, and no
    cast of a model rounds it. To save it with a model, store `state_dict()`, and restore it with
    `OrdinalBins(**state)`.

    Args:
        edges: The C - 1 increasing gains between the classes. An edge belongs to the lower class.
        means: The gain that stands for each of the C classes.

    Example:
        >>> bins = OrdinalBins.fit([0, 0, 0, 0, 1, 2, 3, 4, 8], classes=4)
        >>> bins
        OrdinalBins(edges=[0.0, 1.0, 3.0], means=[0.0, 1.0, 2.5, 6.0])
        >>> bins.labels([0.0, 2.0]), bins.levels(2.0)
        (tensor([0, 2]), tensor([1., 1., 0.]))
        >>> bins.expected(torch.tensor([20.0, 20.0, 0.0]))
        tensor(4.2500)
    """

    def __init__(self, edges: TensorLike, means: TensorLike) -> None:
        self._edges, self._means = _finite_list("edges", edges), _finite_list("means", means)
        if any(low >= high for low, high in pairwise(self._edges)):
            raise ValueError(f"Expected `edges` to increase, got {self._edges}.")
        if len(self._means) != len(self._edges) + 1:
            raise ValueError(
                f"Expected {len(self._edges) + 1} `means`, one more than `edges`, "
                f"got {len(self._means)}."
            )

    @classmethod
    def fit(cls, gains: TensorLike, classes: int = 15) -> "OrdinalBins":
        """Classes of equal size: the inner quantiles of the finite `gains`, and each class's mean.

        Quantiles that tie, as when many gains are 0, give fewer classes and never an empty one. So
        size a model by the result's `classes`. Under DDP, fit the same gains on every rank.

        Args:
            gains: Any shape.
            classes: The most classes, 2 or more.
        """
        classes = whole_number("classes", classes, minimum=2)
        values = as_operand("gains", gains).detach().cpu().double().flatten()
        values = values[values.isfinite()].sort().values
        if not len(values):
            raise ValueError("Expected `gains` to hold a finite value, got none.")
        # In integers, so that a quantile which falls on a gain is exactly that gain.
        places = torch.arange(1, classes, device="cpu") * (len(values) - 1)
        below, share = places // classes, (places % classes).double() / classes
        edges = values[below].lerp(values[(below + 1).clamp(max=len(values) - 1)], share)
        ends = torch.searchsorted(values, edges, right=True)
        has_both_sides = (ends > pad(ends, (1, 0))[:-1]) & (ends < len(values))
        members = values.tensor_split(ends[has_both_sides].tolist())
        return cls(edges[has_both_sides], [own.mean().item() for own in members])

    @property
    def classes(self) -> int:
        """C. A scorer has C - 1 logits."""
        return len(self._means)

    @property
    def edges(self) -> Float64[Tensor, "thresholds"]:
        """The C - 1 gains between the classes, on the CPU."""
        return torch.tensor(self._edges, dtype=torch.float64, device="cpu")

    @property
    def means(self) -> Float64[Tensor, "classes"]:
        """The gain of each class, on the CPU."""
        return torch.tensor(self._means, dtype=torch.float64, device="cpu")

    def labels(self, gains: TensorLike) -> Int64[Tensor, "..."]:
        """The number of edges below each gain. A NaN is in no class, and gives -1."""
        values = widen(as_operand("gains", gains).detach()).contiguous()
        return torch.bucketize(values, move(self.edges, values.device)).where(~values.isnan(), -1)

    def levels(self, gains: TensorLike) -> Float32[Tensor, "... thresholds"]:
        """CORAL's targets `[..., C - 1]`: at k, whether the label is above k. NaN gives NaN."""
        labels = self.labels(gains)[..., None]
        above = labels > torch.arange(self.classes - 1, device=labels.device)
        return above.float().where(labels >= 0, math.nan)

    def expected(self, logits: TensorLike) -> Float[Tensor, "..."]:
        r"""The predicted gain, $\sum_k m_k (p_{k-1} - p_k)$, with gradients.

        The $m_k$ are `means`, and $p_k = P(\text{label} > k)$ is the running minimum of the
        sigmoids of `logits`, which are `[..., C - 1]`. The result is float64 if they are, and
        otherwise float32.
        """
        logits = checked_logits(logits, self)
        above = pad(widen(logits).sigmoid(), (1, 0), value=1.0).cummin(-1).values
        chances = above - pad(above[..., 1:], (0, 1))
        gains = (chances * move(self.means, logits.device)).sum(-1)
        return gains if logits.dtype is torch.float64 else gains.float()

    def state_dict(self) -> dict[str, list[float]]:
        """`edges` and `means` as plain lists, which JSON and `weights_only=True` keep exactly."""
        return {"edges": list(self._edges), "means": list(self._means)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OrdinalBins) and self.state_dict() == other.state_dict()

    def __hash__(self) -> int:
        return hash((*self._edges, *self._means))

    def __repr__(self) -> str:
        return f"OrdinalBins(edges={self._edges}, means={self._means})"


def checked_logits(logits: object, bins: OrdinalBins) -> Tensor:
    tensor = as_operand("logits", logits)
    if tensor.shape[-1:] != (bins.classes - 1,):
        expected = (
            f"[..., {bins.classes - 1}], one less than the {bins.classes} classes of the bins"
        )
        raise wrong_shape("logits", expected, tensor)
    return tensor


def predicted_labels(logits: Float[Tensor, "*shape thresholds"]) -> Int64[Tensor, "*shape"]:
    """The number of positive logits."""
    return (logits > 0).sum(-1)


def judge_ordinal(
    logits: Float64[Tensor, "*shape thresholds"],
    gains: Float64[Tensor, "*shape"],
    bins: OrdinalBins,
) -> dict[str, Float64[Tensor, "*shape"]]:
    """Each measure of each candidate; NaN if one of its logits is. Some need 1 or 2 thresholds."""
    miss = (predicted_labels(logits) - bins.labels(gains)).abs()
    bias = bins.expected(logits) - gains
    judged = {"label_hit": miss == 0, "label_error": miss, "gain_bias": bias}
    judged["gain_error"] = bias.abs()
    if bins.classes > 1:
        for_the_truth = logits.where(bins.levels(gains) > 0, -logits)
        judged["relative_loss"] = -logsigmoid(for_the_truth).mean(-1) / math.log(2)
    if bins.classes > 2:
        # By the logits, since sigmoids round to the same number long before those do.
        judged["violation_rate"] = (logits[..., 1:] > logits[..., :-1]).double().mean(-1)
    is_sound = ~logits.isnan().any(-1)
    return {key: values.double().where(is_sound, math.nan) for key, values in judged.items()}


def _finite_list(name: str, value: object) -> list[float]:
    tensor = as_operand(name, value).detach().cpu().double()
    if tensor.ndim != 1 or not tensor.isfinite().all():
        raise ValueError(f"Expected `{name}` to be a list of finite numbers, got {value!r:.80}.")
    return tensor.tolist()
