"""What every accumulator is: an immutable value with one associative `merge`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, cast

from torch import Tensor

from rri_metrics._typing import Self

# A name in the results, or its parts, which `key_name` joins.
StateKey: TypeAlias = str | tuple[str, ...]
_T = TypeVar("_T")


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

    @property
    def position(self) -> dict[StateKey, int]:
        """The index of each key."""
        # `cached_property` takes a lock before Python 3.12, which a forked child could inherit.
        if "_position" not in vars(self):
            vars(self)["_position"] = {key: i for i, key in enumerate(getattr(self, "keys", ()))}
        return cast("dict[StateKey, int]", vars(self)["_position"])

    def fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, eq=False)
class Bundle(Accumulator):
    """Several accumulators side by side. A subclass only declares them as fields."""

    def merge(self, *others: Self) -> Self:
        sides = zip(*(bundle.parts() for bundle in (self, *others)), strict=True)
        return type(self)(*(first.merge(*rest) for first, *rest in sides))

    def trimmed(self) -> Self:
        return type(self)(*(part.trimmed() for part in self.parts()))

    def reported(self, samples: bool) -> Self:
        return type(self)(*(part.reported(samples) for part in self.parts()))

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts())

    def parts(self) -> list[Accumulator]:
        return [getattr(self, name) for name in self.__dataclass_fields__]


def map_tensors(change: Callable[[Tensor], Tensor], value: _T) -> _T:
    """`value` with `change` applied to every tensor in it."""
    if isinstance(value, Tensor):
        return cast(_T, change(value))
    if isinstance(value, tuple):
        if _are_labels(value):
            return cast(_T, value)
        items = [map_tensors(change, x) for x in value]
        return cast(_T, getattr(value, "_make", tuple)(items))
    if isinstance(value, Accumulator):
        fields = value.fields().items()
        return type(value)(**{k: x if k == "keys" else map_tensors(change, x) for k, x in fields})
    return value


def _are_labels(items: tuple[object, ...]) -> bool:
    """A column of labels can be millions long, and this is ten times as fast as a visit of each."""
    return set(map(type, items)) <= {str, int, float}


def elements(value: object) -> int:
    """How many numbers the tensors in `value` hold."""
    if isinstance(value, Tensor):
        return value.numel()
    if isinstance(value, tuple):
        return len(value) if _are_labels(value) else sum(map(elements, value))
    if isinstance(value, Accumulator):
        names = value.__dataclass_fields__
        return sum([elements(getattr(value, name)) for name in names if name != "keys"])
    return 0
