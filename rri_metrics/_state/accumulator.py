"""What every accumulator is: an immutable value with one associative `merge`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from torch import Tensor

from rri_metrics._typing import Self

Key: TypeAlias = str | tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Accumulator(ABC):
    """Its fields are tensors, JSON scalars, accumulators and tuples of these.

    No tensor is ever written in place, so accumulators may share them. `checkpoint.py` says under
    which names the fields are stored.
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

    @property
    def width(self) -> int:
        """The number of keys, which a merge takes time for, however little it adds."""
        return len(getattr(self, "keys", ()))

    @cached_property
    def position(self) -> dict[Key, int]:
        """The index of each key."""
        return {key: index for index, key in enumerate(getattr(self, "keys", ()))}

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, eq=False)
class Bundle(Accumulator):
    """Several accumulators side by side. A subclass only declares them as fields."""

    def merge(self, *others: Self) -> Self:
        return self._each(lambda name, part: part.merge(*(getattr(o, name) for o in others)))

    def trimmed(self) -> Self:
        return self._each(lambda _, part: part.trimmed())

    def reported(self, samples: bool) -> Self:
        return self._each(lambda _, part: part.reported(samples))

    @property
    def width(self) -> int:
        return sum(part.width for part in self.fields().values())

    def _each(self, change: Callable[[str, Any], Any]) -> Self:
        return type(self)(**{name: change(name, part) for name, part in self.fields().items()})


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """`value` with `change` applied to every tensor in it."""
    if isinstance(value, tuple):
        items = [x if type(x) in (str, int) else map_tensors(change, x) for x in value]
        return getattr(value, "_make", tuple)(items)
    if isinstance(value, Accumulator):
        fields = value.fields().items()
        return type(value)(**{k: x if k == "keys" else map_tensors(change, x) for k, x in fields})
    return change(value) if isinstance(value, Tensor) else value


def elements(value: Any) -> int:
    """How many numbers the tensors in `value` hold."""
    if isinstance(value, Accumulator):
        return sum(elements(x) for name, x in value.fields().items() if name != "keys")
    if isinstance(value, tuple):
        return sum(1 if type(x) in (str, int) else elements(x) for x in value)
    return value.numel() if isinstance(value, Tensor) else 0
