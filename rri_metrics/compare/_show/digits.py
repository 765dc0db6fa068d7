"""How many digits a table shows of its estimates, intervals and p-values."""

import math
from collections.abc import Callable

import numpy as np


def with_same_digits(rows: np.ndarray) -> tuple[list[str], list[str]]:
    """Rows of value, low and high as the values and the intervals, with the same digits."""
    number = _number_format(rows)
    ends = [
        "n/a" if math.isnan(low) else f"[{number(low)}, {number(high)}]" for _, low, high in rows
    ]
    return [number(value) for value in rows[:, 0]], ends


def _number_format(rows: np.ndarray) -> Callable[[float], str]:
    """Three digits of the largest number, or more to show two of the narrowest interval."""
    largest = abs(rows[np.isfinite(rows)]).max(initial=0) or 1
    widths = rows[:, 2] - rows[:, 1]
    finest = widths[widths > 1e-9 * largest].min(initial=largest / 10)
    decimals = 1 - math.floor(math.log10(finest))
    if 1e-4 <= largest < 1e9:
        spec = f".{max(decimals, 0)}f"
    else:
        spec = f".{decimals + math.floor(math.log10(largest))}e"

    def number(value: float) -> str:
        if math.isnan(value):
            return "n/a"
        rounded = float(format(value, spec))
        return format(rounded + 0.0, spec)  # Adding 0.0 takes the sign off a -0.0.

    return number


def p_value(p: float) -> str:
    if math.isnan(p):
        return "n/a"
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"
