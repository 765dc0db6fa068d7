"""The formulas of a reconstruction's error and gain, for one scene or many.

Searches only say what is nearest to what. The distances are computed here, in torch, and so carry
gradients. Any leading axes are scenes.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from rri_metrics.geometry._results import SurfaceError, ViewGain

MIXER = 0x2545F4914F6CDD1D  # any odd number with well-spread bits


def errors_between(
    a: Float[Tensor, "*pairs 3"], b: Float[Tensor, "*pairs 3"], squared: bool
) -> Float[Tensor, "*pairs"]:
    """The squared or plain distance within each pair."""
    x, y, z = (a - b).unbind(-1)  # several times as fast as `sum` along so short an axis
    squares = (x * x).addcmul_(y, y).addcmul_(z, z)
    if squared:
        return squares
    is_apart = squares > 0  # At 0, the root's derivative is infinite.
    return squares.where(is_apart, 1.0).sqrt().where(is_apart, 0.0)


class Fit(NamedTuple):
    """All that must be kept of a cloud to know its error after more points are added.

    Attributes:
        points: How many points it has.
        accuracy_sum: The sum of their errors.
        nearest: For each part of the truth, the error to the nearest point. It is infinite if none
            is known, and 0 for padding.
        parts: How many parts are no padding. They are samples, faces or true points.
    """

    points: Int64[Tensor, "*scenes"]
    accuracy_sum: Float[Tensor, "*scenes"]
    nearest: Float[Tensor, "*scenes parts"]
    parts: Int64[Tensor, "*scenes"]

    def merge(self, other: "Fit") -> "Fit":
        """The fit of both clouds together."""
        return Fit(
            self.points + other.points,
            self.accuracy_sum + other.accuracy_sum,
            other.nearest.where(other.nearest < self.nearest, self.nearest),
            self.parts,
        )

    def error(self) -> SurfaceError:
        """The means, which are NaN without a point on either side."""
        exists = (self.points > 0) & (self.parts > 0)
        accuracy = (self.accuracy_sum / self.points.clamp(min=1)).where(exists, math.nan)
        completeness = (self.nearest.sum(-1) / self.parts.clamp(min=1)).where(exists, math.nan)
        return SurfaceError(accuracy, completeness, accuracy + completeness)

    def known_distances(self, squared: bool) -> Float[Tensor, "*scenes parts"]:
        """`nearest` as plain distances, beyond which a search need not look."""
        return self.nearest.detach().sqrt() if squared else self.nearest.detach()


def view_gain(before: Tensor, after: Tensor, first: Tensor, eps: float = 0.0) -> ViewGain:
    """What a view earns. A share of no error, or of none so far, is 0."""
    drop = (before - after).where(~before.isnan(), 0.0)
    rri, gain = (
        (drop / (whole + eps).where(whole > 0, 1.0)).where(whole > 0, 0.0)
        for whole in (before, first)
    )
    return ViewGain(after, rri, gain)


def fingerprints(
    points: Float[Tensor, "*scenes points 3"],
    is_counted: Bool[Tensor, "*scenes points"] | None = None,
) -> Int64[Tensor, "*scenes"]:
    """A hash of the points that count, whatever their order and the padding. It is 0 for none."""
    bits = points.detach().view(torch.int64 if points.element_size() == 8 else torch.int32)
    hashes = torch.ones(points.shape[:-1], dtype=torch.int64, device=points.device)
    words: list[Tensor | int] = [*bits.unbind(-1), 0]
    for word in words:  # The last round spreads a change in the sign of z.
        hashes.add_(word).mul_(MIXER).bitwise_xor_(hashes >> 31)
    return (hashes if is_counted is None else hashes * is_counted).sum(-1)
