"""Checks of options. They need no torch, so the command line can use them too."""

import math
import numbers
from collections.abc import Collection, Iterable


def non_negative(name: str, value: object) -> float:
    """An option that must be a finite number, zero or more."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"Expected `{name}` to be a finite number >= 0, got {value!r}.")
    return float(value) + 0.0  # -0.0 is the same option as 0.0


def whole_number(name: str, value: object, *, minimum: int = 1) -> int:
    """An option that must be an integer, `minimum` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"Expected `{name}` to be an integer >= {minimum}, got {value!r}.")
    return int(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """An option that must be one of a few fixed strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Expected `{name}` to be one of {list(choices)}, got {value!r}.")
    return value


def distinct_names(name: str, value: object, *, minimum: int = 1) -> list[str]:
    """An option that must be several different strings."""
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else None
    if names is None or not all(isinstance(item, str) for item in names):
        raise ValueError(f"Expected `{name}` to be a list of strings, got {value!r}.")
    if len(set(names)) < max(len(names), minimum):
        raise ValueError(f"Expected `{name}` to hold distinct names, got {names!r}.")
    return [str(item) for item in names]
