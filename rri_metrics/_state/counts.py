"""A fixed number of counters."""

from dataclasses import dataclass

from jaxtyping import Int64
from torch import Tensor

from rri_metrics._state.accumulator import Accumulator
from rri_metrics._typing import Self


@dataclass(frozen=True, eq=False)
class Counts(Accumulator):
    values: Int64[Tensor, "counters"]

    def merge(self, *others: Self) -> Self:
        return type(self)(sum((other.values for other in others), self.values))
