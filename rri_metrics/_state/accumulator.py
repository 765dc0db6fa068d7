"""What every accumulator is: an immutable value with one associative `merge`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from torch import Tensor

from rri_metrics._typing import Self

Key: TypeAlias = str | tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Accumulator(ABC):
    """Its fields are tensors, JSON scalars, accumulators and tuples of these.

    No tensor is ever written in place, so accumulators may share them. The field names are part
    of the checkpoint format.
    """

    @abstractmethod
    def merge(self, *others: Self) -> Self:
        """The accumulator of all data in `self` and then in `others`."""

    def trimmed(self) -> Self:
        """What a process keeps between updates."""
        return self

    def reported(self, samples: bool) -> Self:
        """What a process adds to a result, which may have no use for raw samples."""
        return self


@dataclass(frozen=True, eq=False)
class Bundle(Accumulator):
    """Several accumulators side by side. A subclass only declares them as fields."""

    def merge(self, *others: Self) -> Self:
        return self._each(lambda name, part: part.merge(*(getattr(o, name) for o in others)))

    def trimmed(self) -> Self:
        return self._each(lambda _, part: part.trimmed())

    def reported(self, samples: bool) -> Self:
        return self._each(lambda _, part: part.reported(samples))

    def _each(self, change: Callable[[str, Any], Any]) -> Self:
        return type(self)(**{name: change(name, part) for name, part in vars(self).items()})


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """`value` with `change` applied to every tensor in it."""
    if isinstance(value, tuple):
        return tuple(x if type(x) in (str, int) else map_tensors(change, x) for x in value)
    if isinstance(value, Accumulator):
        return type(value)(**{name: map_tensors(change, x) for name, x in vars(value).items()})
    return change(value) if isinstance(value, Tensor) else value
