"""One score of a study, with its direction, scale and bounds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

from rri_metrics._notes import Option, Refusal
from rri_metrics.compare._study import names
from rri_metrics.compare._study.columns import Codes
from rri_metrics.compare._study.normalizing import TaskEnds, normalized
from rri_metrics.compare._study.options import (
    by_score,
    expected,
    flag,
    for_score,
    is_number,
    one_of,
    one_or_more,
)

DROP = "drop"
UNBOUNDED = (-math.inf, math.inf)
# A score this large is taken to be raw. Human-normalised Atari scores pass it in few games.
_NOT_NORMALISED = 10


@dataclass(frozen=True)
class StudyScore:
    """All numbers here are as they are shown: after `normalize` and `scale`."""

    name: str
    title: str
    sign: int  # 1 if higher is better, -1 if lower is, and 0 if that is not known.
    factor: float  # From `scale`.
    bounds: tuple[float, float]
    normalized: bool
    common_scale: bool  # Whether tasks may be averaged.
    looks_raw: bool  # Whether most values are far beyond what a normalised score reaches.
    failed: float | str | None  # As the user gave it.
    failure_values: Float[np.ndarray, " tasks"]  # What that is on each task, or NaN.

    @property
    def has_gap(self) -> bool:
        """Whether the optimality gap, the shortfall from 1, can mean anything."""
        return self.factor == 1 and self.sign >= 0

    @property
    def arrow(self) -> str:
        return {1: "↑", -1: "↓", 0: ""}[self.sign]

    @property
    def better(self) -> str:
        """Such as " (lower is better)", to follow the title."""
        return {1: " (higher is better)", -1: " (lower is better)", 0: ""}[self.sign]


def resolve_score(
    name: str,
    values: Float[np.ndarray, " rows"],
    tasks: Codes,
    ends: TaskEnds | None,
    scores: Sequence[str],
    options: Mapping[str, Any],
) -> tuple[StudyScore, Float[np.ndarray, " rows"]]:
    """The score and its values as shown. `ends` are what `normalize` maps to 0 and 1."""
    failed = for_score("failed", options.get("failed"), name, scores)
    if not (failed is None or is_number(failed) or failed == DROP):
        raise expected("failed", f"a finite number or {DROP!r}", failed)
    failure_values = np.full(tasks.max() + 1, failed if is_number(failed) else np.nan, float)
    sign = _sign(name, scores, options)
    if ends is not None:
        values, failure_values = normalized(values, ends[tasks]), normalized(failure_values, ends)
        if (ends[:, 0] > ends[:, 1]).any():  # Only a user who wants 1 to be good turns them round.
            sign = names.HIGHER

    finite = np.isfinite(values)
    if not finite.any():
        raise ValueError(f"Expected column {name!r} to hold a finite score, got none.")
    known = values if finite.all() else values[finite]
    if is_number(failed):
        known = np.append(known, failure_values)
    low, high = float(known.min()), float(known.max())
    rate = _ends_of_rate(known, low, high)
    bounds = for_score("bounds", options.get("bounds"), name, scores)
    if bounds is not None:
        bounds = _checked_bounds(name, bounds, low, high)
    elif options.get("interval") == "t":
        bounds = UNBOUNDED
    elif rate is not None:
        bounds = rate
    elif ends is None and low >= 0 and names.is_distance(name):
        bounds = (0, math.inf)
    else:
        bounds = UNBOUNDED

    factor = by_score("scale", options.get("scale"), scores).get(name, 1)
    if not is_number(factor) or factor <= 0:
        raise expected("scale", "a positive finite number", factor)
    same_scale = flag("same_scale", options.get("same_scale", False))
    score = StudyScore(
        name,
        title=str(by_score("titles", options.get("titles"), scores).get(name, name)),
        sign=sign,
        factor=float(factor),
        bounds=(float(factor * bounds[0]), float(factor * bounds[1])),
        normalized=ends is not None,
        common_scale=same_scale or ends is not None or rate is not None or 0 <= low <= high <= 1,
        looks_raw=bool(np.count_nonzero(abs(known) > _NOT_NORMALISED) > len(known) / 2),
        failed=failed,
        failure_values=factor * failure_values,
    )
    return score, values if factor == 1 else factor * values


def _sign(name: str, scores: Sequence[str], options: Mapping[str, Any]) -> int:
    """Which way is better, by the options or else by the name."""
    signs = set()
    for option, sign in ("higher_is_better", names.HIGHER), ("lower_is_better", names.LOWER):
        given = options.get(option, ())
        if isinstance(given, bool | np.bool_):
            signs.add(sign if given else -sign)
        elif name in [one_of(option, each, scores) for each in one_or_more(given)]:
            signs.add(sign)
    if len(signs) > 1:
        both = Option("higher_is_better"), " and ", Option("lower_is_better")
        raise Refusal(*both, f" disagree about {name!r}.")
    return signs.pop() if signs else names.direction(str(name))


def _ends_of_rate(
    values: Float[np.ndarray, " rows"], low: float, high: float
) -> tuple[float, float] | None:
    """The bounds of a score that holds only 0 and 1, or only 0 and 100."""
    for top in 1.0, 100.0:
        if {low, high} <= {0, top} and ((values == 0) | (values == top)).all():
            return 0.0, top
    return None


def _checked_bounds(name: str, given: object, low: float, high: float) -> tuple[float, float]:
    """The option `bounds` as two floats. `low` and `high` are the extremes of the values."""
    ends = list(given) if isinstance(given, Iterable) else []
    if len(ends) != 2 or not all(isinstance(end, Real | None) for end in ends):
        raise expected("bounds", "two numbers (low, high)", given)
    least = -math.inf if ends[0] is None else float(ends[0])
    most = math.inf if ends[1] is None else float(ends[1])
    if not least < most:
        raise expected("bounds", "two different numbers, the lower one first", given)
    if low < least or high > most:
        raise Refusal(
            f"Expected every {name!r} to lie within ",
            Option("bounds"),
            f", from {least:g} to {most:g}, got {low if low < least else high}.",
        )
    return least, most
