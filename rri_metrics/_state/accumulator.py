"""What every accumulator is: an immutable value with one associative `merge`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, TypeVar

from torch import Tensor

Key: TypeAlias = str | tuple[str, ...]
_T = TypeVar("_T")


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

    def without_samples(self) -> Self:
        """What `compute()` needs of other ranks."""
        return self


@dataclass(frozen=True, eq=False)
class Bundle(Accumulator):
    """Several accumulators side by side. A subclass only declares them as fields."""

    def merge(self, *others: Self) -> Self:
        return self._each(lambda name, part: part.merge(*(getattr(o, name) for o in others)))

    def trimmed(self) -> Self:
        return self._each(lambda _, part: part.trimmed())

    def without_samples(self) -> Self:
        return self._each(lambda _, part: part.without_samples())

    def _each(self, change: Callable[[str, Any], Any]) -> Self:
        return replace(self, **{name: change(name, part) for name, part in vars(self).items()})


def map_tensors(change: Callable[[Tensor], Tensor], value: _T) -> _T:
    """`value` with `change` applied to every tensor in it."""

    def visit(node: Any) -> Any:
        if node is None or type(node) in (str, int):
            return node
        if isinstance(node, tuple):
            return tuple(map(visit, node))
        if isinstance(node, Accumulator):
            return replace(node, **{name: visit(part) for name, part in vars(node).items()})
        return change(node) if isinstance(node, Tensor) else node

    changed: _T = visit(value)
    return changed
