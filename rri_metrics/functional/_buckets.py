"""Logarithmic buckets over the float32 range, after DDSketch (Masson, Rim and Lee, 2019)."""

import math

import torch
from jaxtyping import Float64, Int64, Shaped
from torch import Tensor

_LOG_TINY = math.log(2.0**-126)  # the smallest normal float32
_LOG_LOW, _LOG_HIGH = math.log(2.0**-150), math.log(2.0**128)  # beyond these: 0 and infinity


class LogBuckets:
    """Buckets in rising order. Each one's centre is within `relative_error` of all its members.

    Zero has the middle bucket. The two outermost take what overflows float32.
    """

    def __init__(self, relative_error: float) -> None:
        error = relative_error - 2.0**-22  # room for rounding to float32
        self._width = math.log((1 + error) / (1 - error))
        # Rounding to a subnormal can double an error, so those buckets are half as wide.
        self._origin = 2 * _LOG_LOW - _LOG_TINY
        self._per_sign = math.ceil((_LOG_HIGH - self._origin) / self._width) + 1
        self.count = 2 * self._per_sign + 1

    def index(self, values: Shaped[Tensor, "n"]) -> Int64[Tensor, "n"]:
        """The bucket of each value. NaN falls into that of zero."""
        values = values.detach().float().double()
        log = values.abs().log()
        stretched = log + (log - _LOG_TINY).clamp(max=0)
        level = ((stretched - self._origin) / self._width).ceil().clamp(0, self._per_sign)
        return level.nan_to_num(0.0).copysign(values).long() + self._per_sign

    def bounds(self, index: Int64[Tensor, "n"]) -> tuple[Float64[Tensor, "n"], ...]:
        """The lower and the upper edge of each bucket."""
        signed = (index - self._per_sign).double()
        inner, outer = self._edge(signed.abs() - 1), self._edge(signed.abs())
        return (
            torch.where(signed > 0, inner, -outer),
            torch.where(signed < 0, -inner, outer),
        )

    def centre(self, index: Int64[Tensor, "n"]) -> Float64[Tensor, "n"]:
        low, high = self.bounds(index)
        # The harmonic mean is equally far from both edges, in relative terms.
        centre = (2 * low * high / (low + high)).where(index != self._per_sign, 0.0)
        return centre.where((index > 0) & (index < self.count - 1), centre * math.inf)

    def _edge(self, level: Tensor) -> Tensor:
        stretched = level * self._width + self._origin
        return (stretched - (stretched - _LOG_TINY).clamp(max=0) / 2).exp()
