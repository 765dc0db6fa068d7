"""The arguments of a run's calls, checked and turned into writes."""

import json
import numbers
import re
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import as_array, as_tensor, python_scalar
from rri_metrics.logs._run.points import Coordinate

AttributeValue: TypeAlias = str | int | float | bool

_RESERVED_PATHS = ("environment_id", "latest_episode", "latest_rl_step")
_TEXT = re.compile(r"[^\x00\ud800-\udfff]+")
_MAX_ENV_BYTES = 128
_LIMIT = 2**63 - 1


class Attribute(NamedTuple):
    env: str
    episode: int
    path: str
    value: AttributeValue


@runtime_checkable
class FinishedEpisodes(Protocol):
    """What `EpisodeTracker.update` returns."""

    @property
    def env(self) -> Tensor: ...
    @property
    def episode(self) -> Tensor: ...
    @property
    def episode_return(self) -> Tensor: ...
    @property
    def length(self) -> Tensor: ...
    @property
    def extras(self) -> Mapping[str, Tensor]: ...
    @property
    def agent_ids(self) -> Sequence[str]: ...


def text(argument: str, value: object) -> str:
    """A name that SQLite and JSON can both hold."""
    if not isinstance(value, str) or not _TEXT.fullmatch(value):
        raise ValueError(f"Expected `{argument}` to be a name in Unicode text, got {value!r:.80}.")
    return value


def env_name(env: object) -> str:
    """The stored name of an environment: its text or number, with `-` for `/`."""
    if type(env) not in (int, str):
        env = python_scalar(env)
    name = str(env) if type(env) is int else text("env", env).replace("/", "-")
    if (size := len(name.encode())) > _MAX_ENV_BYTES:
        raise ValueError(f"Expected `env` to have at most {_MAX_ENV_BYTES} bytes, got {size}.")
    return name


def labels_json(labels: object) -> str:
    """Labels as text that does not depend on their order."""
    if labels is None:
        return "{}"
    if not isinstance(labels, Mapping) or not all(
        isinstance(part, str) for pair in labels.items() for part in pair
    ):
        raise ValueError(f"Expected `labels` to map strings to strings, got {labels!r:.80}.")
    return json.dumps(dict(labels), sort_keys=True)


def attribute(env: str, episode: int, path: object, value: object) -> Attribute:
    path, value = text("path", path), python_scalar(value)
    if path in _RESERVED_PATHS:
        raise ValueError(f"Expected an attribute path that is not reserved, got {path!r}.")
    if not isinstance(value, AttributeValue) or (
        isinstance(value, int) and not -_LIMIT - 1 <= value <= _LIMIT
    ):
        raise ValueError(
            f"Expected `{path}` to be a str, 64-bit int, float or bool, got {value!r:.80}."
        )
    return Attribute(env, episode, path, value)


def index(argument: str, value: object) -> int:
    """One step, episode number or timestamp."""
    if type(value) is not int:
        value = python_scalar(value)
    if type(value) is not int or not 0 <= value < _LIMIT:
        raise ValueError(
            f"Expected `{argument}` to be an integer from 0 to 2**63 - 2, got {value!r:.80}."
        )
    return value


def indices(argument: str, value: object, count: int) -> Coordinate:
    """One index for all of `count` values, or an array with one for each."""
    if getattr(value, "ndim", None) == 0 or isinstance(value, numbers.Number):
        return index(argument, value)
    array = _array(argument, value)
    if array.shape != (count,):
        raise ValueError(
            f"Expected `{argument}` to be one integer or one for each of {count} values, "
            f"got the shape {list(array.shape)}."
        )
    if count:  # on short arrays, these are several times as fast as `min` and `max`
        index(argument, array.item(array.argmin()))
        index(argument, array.item(array.argmax()))
    return array.astype(np.int64)


def consecutive(argument: str, value: object, count: int) -> np.ndarray:
    """The steps of `count` values, from the first one or from all."""
    steps = indices(argument, value, count)
    if isinstance(steps, int):
        index(argument, steps + max(count - 1, 0))
        return np.arange(steps, steps + count)
    return steps


def floats(argument: str, values: object) -> np.ndarray:
    """A flat copy of `values`: float32 if they are floats that it holds, else float64."""
    array = _array(argument, values)
    if array.ndim > 1:
        raise ValueError(
            f"Expected `{argument}` to have at most one axis, got the shape {list(array.shape)}."
        )
    if array.dtype.kind in "iu" and ((array > 2**53) | (array < -(2**53))).any():
        raise ValueError(f"Expected the integers in `{argument}` to fit float64: at most 2**53.")
    is_narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if is_narrow else np.float64).reshape(-1)


def exact_float(argument: str, value: int | float) -> float:
    return value if isinstance(value, float) else float(floats(argument, value)[0])


def finished(
    episodes: object, prefix: object
) -> tuple[list[str], list[int], Coordinate, np.ndarray]:
    """A tracker's result: names, environments, episode numbers, and the values name by name."""
    if not isinstance(episodes, FinishedEpisodes):
        raise ValueError(
            "Expected `episodes` to be the result of `EpisodeTracker.update`, "
            f"got {type(episodes).__name__}."
        )
    if not isinstance(prefix, str):
        raise ValueError(f"Expected `prefix` to be a string, got {prefix!r:.80}.")
    envs = episodes.env.tolist()
    if not envs:
        return [], [], 0, np.empty(0)
    columns = {"return": episodes.episode_return}
    if episodes.agent_ids:
        returns = zip(episodes.agent_ids, episodes.episode_return.T, strict=True)
        columns = {f"return/{agent}": own for agent, own in returns}
    columns["length"] = episodes.length
    for name, extra in episodes.extras.items():
        if columns.setdefault(name, extra) is not extra:
            raise ValueError(f"Expected no extra named like the series `{name}`.")
    values = [floats(name, column) for name, column in columns.items()]
    if any(len(column) != len(envs) for column in values):
        raise ValueError(f"Expected each field of `episodes` to have {len(envs)} entries.")
    names = [text("prefix", prefix + name) for name in columns]
    return names, envs, indices("episode", episodes.episode, len(envs)), np.concatenate(values)


def env_names(env: object, count: int) -> tuple[str, ...]:
    """The name of the environment of all `count` values, or one for each."""
    if isinstance(env, range) and len(env) == count:
        return _plain_names(env)
    if type(env) is np.ndarray and env.shape == (count,) and env.dtype.kind in "iuU":
        return _array_names(env.tobytes(), env.dtype)
    if isinstance(env, Tensor | np.ndarray):
        env = env.tolist()
    if not isinstance(env, list | tuple | range):
        return (env_name(env),)
    if len(env) != count:
        raise ValueError(f"Expected one value for each of {len(env)} environments, got {count}.")
    is_plain = set(map(type, env)) <= {int, str}  # to a cache, 1.0 and True would be 1
    return _plain_names(tuple(env)) if is_plain else tuple(map(env_name, env))


# A vector environment gives the same names in every step, or most of them.
_plain_name = lru_cache(2**16)(env_name)


@lru_cache(8)
def _plain_names(envs: Sequence[int | str]) -> tuple[str, ...]:
    return tuple(map(_plain_name, envs))


@lru_cache(8)
def _array_names(content: bytes, dtype: np.dtype) -> tuple[str, ...]:
    return tuple(map(_plain_name, np.frombuffer(content, dtype).tolist()))


def timestamps(value: object, count: int) -> Coordinate:
    """Milliseconds since 1970; by default, now."""
    return time.time_ns() // 1_000_000 if value is None else indices("timestamp", value, count)


def _array(argument: str, value: object) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype.char in "fdlq":  # the usual, ready as it is
        return value
    if isinstance(value, np.ndarray):
        return as_array(argument, value)
    tensor = as_tensor(argument, value).detach().cpu()
    if tensor.is_floating_point() and tensor.dtype != torch.float64:
        tensor = tensor.float()  # NumPy has no bfloat16
    return tensor.numpy()
