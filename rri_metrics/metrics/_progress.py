"""The plain attributes that a training loop keeps on an agent's metrics, read as numbers."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsInt

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from rri_metrics._inputs import as_tensor, wrong_shape
from rri_metrics._state import Moments
from rri_metrics._typing import Self

_TOTALS = ("agent/steps", "agent/steps_per_second")
_MEANS = ("agent/score", "agent/fitness")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_ARRAYS = (Tensor, np.ndarray)


class Progress(NamedTuple):
    """A snapshot in Python numbers. A score or a fitness is a float, or one per agent."""

    steps: int
    steps_per_second: float
    scores: list[float | list[float]]
    fitness: list[float | list[float]]

    @classmethod
    def read(
        cls,
        steps: SupportsInt,
        speed: SupportsFloat,
        scores: Iterable[object],
        fitness: Iterable[object],
        agents: Sequence[str],
    ) -> Self:
        rows = _plain_rows("scores", scores, agents), _plain_rows("fitness", fitness, agents)
        return cls(int(steps), float(speed), *rows)

    def moments(self, agents: Sequence[str]) -> Moments:
        """What this rank adds to the `agent/...` results. Only what has data gets a key."""
        samples: dict[str, list[float]] = {}
        for key, values in zip(_MEANS, (self.scores, self.fitness[-1:]), strict=True):
            for value in values:
                if isinstance(value, float):
                    samples.setdefault(key, []).append(value)
                    continue
                for agent, own in zip(agents or range(len(value)), value, strict=True):
                    samples.setdefault(f"{key}/{agent}", []).append(own)
        totals = zip(_TOTALS, (self.steps, self.steps_per_second), strict=True)
        samples |= {key: [total] for key, total in totals if total}
        rows = (torch.tensor([row], dtype=torch.float64, device="cpu") for row in samples.values())
        return Moments.empty().merge(*map(Moments.of, ([key] for key in samples), rows))


def results(progress: Moments) -> dict[str, Tensor]:
    result, totals = progress.means(), progress.by_name(progress.sums()[0])
    for key, dtype in zip(_TOTALS, (torch.int64, torch.float32), strict=True):
        if key in result:
            result[key] = totals[key].to(dtype)
    return result


def statistics(progress: Moments) -> dict[str, dict[str, Tensor]]:
    return {key: value for key, value in progress.describe().items() if key not in _TOTALS}


def is_reserved(key: str) -> bool:
    return key in _TOTALS or any(f"{key}/".startswith(f"{mean}/") for mean in _MEANS)


def own_copy(name: str, value: object, agents: Sequence[str]) -> object:
    """A checked score or fitness in the caller's type, safe from their next write to it."""
    if isinstance(value, _NUMBERS):
        return value
    if _as_row(name, value, agents).is_meta:
        raise ValueError(f'Expected `{name}` to hold values, got a tensor on "meta".')

    def copy_of(leaf: object) -> object:
        is_tensor = isinstance(leaf, Tensor)
        return as_tensor(name, leaf).detach().clone() if is_tensor else copy.copy(leaf)

    return tree_map(copy_of, value)


def _plain_rows(
    name: str, values: Iterable[object], agents: Sequence[str]
) -> list[float | list[float]]:
    own: list[Any] = list(values)  # a copy, since another thread may append
    if not set(map(type, own)).isdisjoint(_ARRAYS):
        own = [x.item() if type(x) in _ARRAYS and not x.ndim else x for x in own]
    if all(issubclass(kind, _NUMBERS) for kind in set(map(type, own))):
        return list(map(float, own))
    return [
        float(x) if isinstance(x, _NUMBERS) else _as_row(name, x, agents).cpu().double().tolist()
        for x in own
    ]


def _as_row(name: str, value: object, agents: Sequence[str]) -> Tensor:
    if isinstance(value, Mapping) and agents and set(value.keys()) == set(agents):
        value = [value[agent] for agent in agents]
    row = as_tensor(name, value)
    if row.ndim > 1 or (row.ndim == 1 and agents and len(row) != len(agents)):
        raise wrong_shape(name, f"[], or [{len(agents) or 'agents'}] for a row, in each item", row)
    return row
