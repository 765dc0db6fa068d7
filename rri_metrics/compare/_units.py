"""Means over independent units, such as scenes, and what the user should know about them."""

import math
import numbers
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rri_metrics._wording import counted, some
from rri_metrics.compare._student import (
    all_same,
    difference,
    fisher_test,
    sign_test,
    t_interval,
    t_test,
    too_skewed,
    welch,
    wilson_interval,
)
from rri_metrics.compare._tidy import as_numbers, direction, flag, two_ends

# From benchmarks/coverage.py.
_ENOUGH_UNITS = 10
_USE_BOUNDS = " For a score with a fixed range, give `bounds`."


@dataclass(frozen=True)
class Question:
    score: str
    unit: str
    confidence: float
    sign: int
    bounds: tuple[float, float] | None
    paired: bool
    baseline: Hashable | None = None

    @property
    def level(self) -> str:
        return f"{100 * self.confidence:.10g}% interval"


def ask(
    scores: pd.Series, unit: str, confidence: Any, higher_is_better: Any, bounds: Any, paired: Any
) -> Question:
    """Check the options of a comparison."""
    if not isinstance(confidence, numbers.Real) or not 0 < float(confidence) < 1:
        raise ValueError(f"Expected `confidence` to be between 0 and 1, got {confidence!r}.")
    if bounds is not None:
        low, high = bounds = two_ends("`bounds`", bounds)
        values = as_numbers(scores)
        if (outside := np.isfinite(values) & ((values < low) | (values > high))).any():
            raise ValueError(
                f"Expected every {scores.name!r} to lie within `bounds`, from {low:g} to {high:g}, "
                f"got {values[outside][0]} in row {scores.index[int(outside.argmax())]}."
            )
    sign = direction(higher_is_better)
    return Question(str(scores.name), unit, float(confidence), sign, bounds, flag("paired", paired))


def shared_units(
    means: Mapping[Hashable, pd.Series], names: list[Hashable], unit: str, notes: list[str]
) -> Float[np.ndarray, "policies units"]:
    """The means of the policies in `names`, on the units that all of them have."""
    units = pd.concat([means[name] for name in names], axis=1, ignore_index=True)
    shared = units.notna().all(axis=1)
    if unpaired := sorted(units.index[~shared]):
        advice = " For independent runs, use `paired=False`." if shared.mean() < 0.5 else ""
        notes.append(
            f"Pairing {some(names[::-1])}: left out {counted(len(unpaired), 'unpaired unit')} "
            f"({unit} {some(unpaired)}).{advice}"
        )
    return units[shared].to_numpy().T


def against_baseline(
    means: Mapping[Hashable, pd.Series], name: Hashable, question: Question, notes: list[str]
) -> tuple[float, float]:
    """The difference from the baseline, and its p-value: an exact one for success or failure."""
    if question.paired:
        base, own = shared_units(means, [question.baseline, name], question.unit, notes)
    else:
        base, own = means[question.baseline].to_numpy(), means[name].to_numpy()
    if not len(own):
        return math.nan, math.nan
    gap = float(own.mean() - base.mean())
    for ends in filter(None, [(0, 1), question.bounds]):
        if np.isin(own, ends).all() and np.isin(base, ends).all():
            if question.paired:
                return gap, sign_test(own - base)
            return gap, fisher_test(1.0 * (own == ends[1]), 1.0 * (base == ends[1]))
    if not question.paired:
        return gap, welch(own, base, question.confidence)[3]
    gaps = difference(own, base)
    if len(gaps) > 1 and gaps[0] and all_same(gaps):
        notes.append(
            f"{str(name)!r} - {str(question.baseline)!r} is the same in every {question.unit}, so "
            "the test takes it as certain. Other units may still differ."
        )
    return gap, t_test(gaps)


def mean_interval(
    name: Hashable, values: Float[np.ndarray, " units"], question: Question, notes: list[str]
) -> tuple[float, float, float]:
    """A policy's mean, and the ends of its interval."""
    if question.bounds is not None and len(values) >= 2:
        return wilson_interval(values, question.bounds, question.confidence)
    return noted_interval(repr(str(name)), values, question, notes, _USE_BOUNDS)


def noted_interval(
    subject: str,
    values: Float[np.ndarray, " units"],
    question: Question,
    notes: list[str],
    advice: str = "",
) -> tuple[float, float, float]:
    """Student's interval, with a note if it is missing or doubtful."""
    if len(values) < 2:
        notes.append(no_interval(subject, len(values), question.unit))
    elif all_same(values):
        notes.append(no_width(subject, question.unit) + advice)
    elif len(values) >= _ENOUGH_UNITS and too_skewed(values):
        notes.append(
            f"{subject} is so skewed that its interval on {len(values):,} units is likely too "
            f"narrow.{advice}"
        )
    return t_interval(values, question.confidence)


def few_units(
    sizes: Iterable[int], scores: Iterable[tuple[Question, Iterable[pd.Series]]]
) -> list[str]:
    """One note, if an interval rests on few units. `scores` come with each policy's means."""
    fewest = min((size for size in sizes if size >= 2), default=_ENOUGH_UNITS)
    if fewest >= _ENOUGH_UNITS:
        return []
    scores = list(scores)
    if unbounded := [means for question, means in scores if question.bounds is None]:
        weak = "hold for bell-shaped scores, but are too narrow for skewed or 0-or-1 ones"
        shares = any(all(own.between(0, 1).all() for own in means) for means in unbounded)
        advice = _USE_BOUNDS if shares else ""
    else:
        weak, advice = "are too narrow for rare failures among steady scores", ""
        if scores[0][0].baseline is not None:
            weak += ", and for differences of 0-or-1 scores"
    return [f"Intervals on as few as {fewest} units {weak}. Use {_ENOUGH_UNITS} or more.{advice}"]


def no_width(subject: str, unit: str) -> str:
    return (
        f"{subject} is the same in every {unit}, so its interval has no width. "
        "Other units may still differ."
    )


def no_interval(subject: str, units: int, unit: str) -> str:
    return (
        f"{subject} has {counted(units, 'unit')} and so no interval: it takes two or more to "
        f"see how scores vary from {unit} to {unit}."
    )
