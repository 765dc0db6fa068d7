"""The names that an agent's metrics know. Each is a scalar or a histogram, and owns its keys."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rri_metrics._state import Tracked, key_name
from rri_metrics._typing import Self
from rri_metrics.metrics._progress import is_reserved

# A key is `(name,)`, or `(name, agent)` if there are several agents.
AgentKey = tuple[str, ...]
SCALAR, HISTOGRAM = "scalar", "histogram"


class LoggedNames(NamedTuple):
    """An immutable map from each key of the results to its name and kind.

    Each layer is less than half the size of the one before, so a new name copies little.
    """

    agents: tuple[str, ...]
    layers: tuple[dict[str, tuple[str, str]], ...] = ()

    @classmethod
    def of(cls, state: Tracked, agents: tuple[str, ...]) -> Self:
        """Raises `ValueError` if two names of `state` would give one key."""
        parts = ((state.scalars.keys, SCALAR), (state.windows.keys, HISTOGRAM))
        return cls(agents).plus([(name, kind) for keys, kind in parts for name in names_in(keys)])

    def plus(self, wanted: Iterable[tuple[str, str]], *, known_is_fine: bool = True) -> Self:
        """With these names and kinds. It is the same object if all of them are known."""
        new: dict[str, tuple[str, str]] = {}
        for name, kind in wanted:
            if not isinstance(name, str):
                raise ValueError(f"Expected the name of a metric to be a string, got {name!r}.")
            first = key_name((name, *self.agents[:1]))
            owner = new.get(first) or self._owner(first)
            if owner == (name, kind) and known_is_fine:
                continue
            if owner and owner[0] == name:
                raise ValueError(
                    f"The name {name!r} is already registered, as a {owner[1]}; it cannot be "
                    "registered a second time."
                )
            for key in map(key_name, self.keys_of([name])):
                if key in new or self._owner(key) or is_reserved(key):
                    raise ValueError(f"The name {name!r} would give the key {key!r} a second time.")
                new[key] = name, kind
        if not new:
            return self
        layers = list(self.layers)
        while layers and len(layers[-1]) <= 2 * len(new):
            new = layers.pop() | new
        return self._replace(layers=(*layers, new))

    def of_kind(self, kind: str) -> list[str]:
        owners = (owner for layer in self.layers for owner in layer.values())
        return names_in(owner for owner in owners if owner[1] == kind)

    def keys_of(self, names: Sequence[str]) -> tuple[AgentKey, ...]:
        suffixes: list[AgentKey] = [(agent,) for agent in self.agents] or [()]
        return tuple((name, *suffix) for name in names for suffix in suffixes)

    def _owner(self, key: str) -> tuple[str, str] | None:
        for layer in self.layers:
            if key in layer:
                return layer[key]
        return None


def names_in(keys: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(key[0] for key in keys))
