"""What each format of log becomes: named series of numbers at steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# `slot` is the rank of a per-update value, or a number for the episode, and `time` is in seconds.
# `repeat` counts the values that one writer gave the same step just before.
POINT = np.dtype([(field, np.float64) for field in ("step", "slot", "repeat", "time", "value")])

Config = list[tuple[str, object]]  # A key comes again each time that it was logged.


class Log(NamedTuple):
    """The series of a file that share their labels."""

    format: str
    names: Sequence[str]  # Of all series.
    points: Mapping[str, np.ndarray]  # Of the wanted ones, as `POINT`s in the order of writing.
    config: Config
    episodic: bool = False


def as_points(step: Any, slot: Any, time: Any, value: Any) -> np.ndarray:
    points = np.zeros(len(value), POINT)
    points["step"], points["slot"], points["time"], points["value"] = step, slot, time, value
    return points


def streamed(format: str, series: Mapping[str, Sequence[float]], config: Config) -> Log:
    """From the fields of each name's points, end to end. A name that is not wanted has none."""
    points = {name: np.asarray(fields).view(POINT) for name, fields in series.items() if fields}
    return Log(format, list(series), points, config)


def settings(config: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """The values of nested mappings, under keys joined with `/`."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from settings(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value
