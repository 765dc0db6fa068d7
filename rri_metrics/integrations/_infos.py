"""Read one value per environment from the `info` of a step."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rri_metrics._host import on_host

# Gymnasium's dict of arrays, or a dict per environment.
Info = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Flags = NDArray[np.bool_]


class InfoValues(NamedTuple):
    values: NDArray[np.float64]  # 0 where not present
    present: Flags


def info_values(info: Info, path: Sequence[str], envs: int) -> InfoValues:
    """The values under a path of nested keys."""
    if not isinstance(info, Mapping):
        found = [nested(own, path) for own in info]
        values = np.array([0.0 if x is None else on_host(x) for x in found], float)
        return InfoValues(_one_each(values, path, envs), np.array([x is not None for x in found]))
    column = nested(info, path)
    if column is None:
        return InfoValues(np.zeros(envs), np.zeros(envs, bool))
    values = _one_each(np.asarray(on_host(column)), path, envs)
    mask = nested(info, [*path[:-1], f"_{path[-1]}"])
    present = np.ones(envs, bool) if mask is None else np.asarray(on_host(mask), bool)
    if values.dtype == object:  # as Gymnasium keeps NumPy's booleans, beside None
        present = present & np.array([value is not None for value in values])
    return InfoValues(np.where(present, values, 0).astype(float), present)


def nested(info: Any, path: Sequence[str]) -> Any:
    for key in path:
        if not isinstance(info, Mapping):
            return None
        info = info.get(key)
    return info


def _one_each(values: NDArray[Any], path: Sequence[str], envs: int) -> NDArray[Any]:
    if values.shape not in ((envs,), (envs, 1)):
        raise ValueError(
            f"Expected one `{path[-1]}` per environment in `info`, got {values.shape}."
        )
    return values.reshape(envs)


class UnseenExtras:
    """Warns at the first end of an episode about extras that may be misspelt."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def check(self, extras: Mapping[str, InfoValues], ended: Flags) -> None:
        self._names = [name for name in self._names if not extras[name].present.any()]
        if self._names and ended.any():
            names, self._names = self._names, []
            warnings.warn(
                f"An episode has ended, and no `info` has held {names} yet. An extra is NaN until "
                "one does.",
                stacklevel=3,
            )
