"""Compare policies on the units, such as scenes, that they were run on."""

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rri_metrics._wording import counted, some
from rri_metrics.compare import _tables
from rri_metrics.compare._plots import plot_units
from rri_metrics.compare._student import (
    all_same,
    difference,
    fieller_interval,
    holm,
    t_interval,
    t_test,
    too_skewed,
    welch,
    wilson_interval,
)
from rri_metrics.compare._tidy import (
    as_numbers,
    direction,
    find_policy,
    flag,
    means_by_policy,
    two_ends,
    warn,
)

# From benchmarks/coverage.py.
_ENOUGH_UNITS = 10
_SUMMARY = {"mean": float, "low": float, "high": float, "units": int, "rows": int}
_TEST = dict.fromkeys(["difference", "low", "high", "p_value", "p_adjusted"], float)
_PAIRED = {**_TEST, "wins": int, "ties": int, "losses": int, "units": int}
_UNPAIRED = {**_TEST, "units": int}
_USE_BOUNDS = " For a score with a fixed range, give `bounds`."


def compare_policies(
    table: pd.DataFrame,
    score: str,
    *,
    baseline: Hashable | None = None,
    policy: str = "policy",
    unit: str = "scene",
    confidence: float = 0.95,
    higher_is_better: bool = True,
    bounds: Sequence[float] | None = None,
    paired: bool = True,
) -> "Comparison":
    r"""Each policy's mean score, and its paired difference from a baseline, with intervals.

    Rows of one unit are not independent, so they are averaged first. Over the $n$ unit means,
    or their differences from the baseline's, the interval is
    $\overline{x} \pm t_{n-1}\, s\, n^{-1/2}$.
    Non-finite scores and unpaired units are left out, with a warning.

    Args:
        table: One row per rollout, such as `ScoreTable.to_frame()`.
        score: The column to compare.
        baseline: The policy that the others are compared with.
        policy: The column that names the policy.
        unit: The column that names what was sampled independently.
        confidence: The level of all intervals, between 0 and 1.
        higher_is_better: Decides what counts as a win. A difference is always policy minus
            baseline.
        bounds: The lowest and highest possible score, such as `(0, 1)` for a success rate. Each
            policy's interval is then Wilson's, and stays within them.
        paired: `False` is for units that the policies do not share, such as training runs.
            Differences then get Welch's interval and test.
    """
    notes: list[str] = []
    means = means_by_policy(table, score, notes, policy=policy, unit=unit)
    question = ask(table[score], unit, confidence, higher_is_better, bounds, paired)
    if baseline is not None:
        question = replace(question, baseline=find_policy("baseline", baseline, means))
        if len(means) == 1:
            notes.append("The baseline is the only policy, so there are no differences.")
    result = Comparison(means, question, notes)
    warn(notes)
    return result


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


@dataclass(frozen=True)
class RecoveredFraction:
    """The share of the gap from baseline to oracle that a policy closes.

    Attributes:
        value: 0 at the baseline's mean, 1 at the oracle's.
        low: The lower end of Fieller's interval, or `-inf` if it has no bounds.
        high: The upper end, or `inf`.
        units: The number of units that policy, baseline and oracle all have.
        notes: What was left out, and why an interval is missing or has no bounds.
    """

    value: float
    low: float
    high: float
    units: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        estimate = f"{self.value:.1%}" if math.isfinite(self.value) else "n/a"
        if math.isfinite(self.low):
            estimate += f" [{self.low:.1%}, {self.high:.1%}]"
        return "\n".join([f"{estimate} of the gap, on {counted(self.units, 'unit')}", *self.notes])


class Comparison:
    """What `compare_policies` returns. Printing it shows both tables and the notes.

    Attributes:
        summary: Indexed by policy: `mean`, `low`, `high`, and the `units` and `rows` behind them.
        differences: Indexed by policy, on the units that it shares with the baseline:
            `difference`, `low`, `high`, `p_value` (two-sided paired t test), `p_adjusted` (Holm),
            `wins`, `ties`, `losses` and `units`. Empty without a baseline. With `paired=False`
            the test is Welch's, `units` counts those of both, and there are no wins, ties or
            losses.
        notes: What was left out, and which intervals are missing or may be too narrow.
    """

    def __init__(
        self, means: dict[Hashable, pd.DataFrame], question: Question, notes: list[str]
    ) -> None:
        self._question = question
        self._means = {name: units["mean"] for name, units in means.items()}
        self._gaps = {
            name: self._paired([name], notes)[0]
            if question.paired
            else own.to_numpy() - self._means[question.baseline].mean()
            for name, own in self._means.items()
            if question.baseline is not None and name != question.baseline
        }

        summary = {
            name: (*self._mean(name, notes), len(units), units["size"].sum())
            for name, units in means.items()
        }
        self.summary: pd.DataFrame = _frame(summary, _SUMMARY)

        subtract = self._paired_difference if question.paired else self._unpaired_difference
        differences = {name: subtract(name, notes) for name in self._gaps}
        self.differences: pd.DataFrame = _frame(
            differences, _PAIRED if question.paired else _UNPAIRED
        )
        self.differences["p_adjusted"] = holm(self.differences["p_value"].to_numpy())
        sizes = [*self.summary["units"], *(self.differences["units"] if question.paired else [])]
        if few := [size for size in sizes if 2 <= size < _ENOUGH_UNITS]:
            notes.append(self._few_units(min(few)))
        self.notes: tuple[str, ...] = tuple(notes)

    def recovered_fraction(self, policy: Hashable, *, oracle: Hashable) -> RecoveredFraction:
        r"""The share of the gap from baseline to oracle that `policy` closes.

        It is $(\overline{p} - \overline{b}) / (\overline{o} - \overline{b})$
        on the units that all three have, with
        Fieller's interval. When the gap itself could be zero, that interval has no bounds, and
        a warning says so.
        """
        if self._question.baseline is None:
            raise ValueError("Expected a baseline: pass `baseline` to `compare_policies`.")
        if not self._question.paired:
            raise ValueError("Expected `paired=True`: Fieller's interval needs shared units.")
        policy = find_policy("policy", policy, self._means)
        oracle = find_policy("oracle", oracle, self._gaps)
        notes: list[str] = []
        gain, gap = self._paired([policy, oracle], notes)
        value, low, high = fieller_interval(gain, gap, self._question.confidence)
        if len(gap) < 2:
            notes.append(self._no_interval("The recovered fraction", len(gap)))
        elif math.isinf(low):
            notes.append(
                f"The gap from {str(self._question.baseline)!r} to {str(oracle)!r} is too "
                "uncertain for a bounded interval: it could be zero."
            )
        warn(notes)
        return RecoveredFraction(value, low, high, len(gap), tuple(notes))

    def to_markdown(self) -> str:
        """The summary, and the differences if there are any, as Markdown tables."""
        return _tables.markdown(self._tables())

    def to_latex(self) -> str:
        """The same tables as `tabular` environments, for the `booktabs` package."""
        return _tables.latex(self._tables())

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw the differences, or else the means, with their intervals and a dot per unit.

        Returns:
            The figure and the axes.
        """
        score, unit = self._question.score, self._question.unit
        legend = (f"one {unit}", f"mean, {self._question.level}")
        frame, label, reference = self.summary, score, None
        units = [means.to_numpy() for means in self._means.values()]
        if self._gaps:
            label = f"{score}: difference from {self._question.baseline}"
            frame, units, reference = self.differences, list(self._gaps.values()), 0
        policies = list(self._means)
        return plot_units(frame, units, policies, label + self._direction, legend, reference, ax)

    def __repr__(self) -> str:
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return f"{_tables.text(self._tables())}\n\n{notes}".rstrip()

    @property
    def _direction(self) -> str:
        return f" ({'higher' if self._question.sign > 0 else 'lower'} is better)"

    def _tables(self) -> list[_tables.Table]:
        score, unit, baseline = self._question.score, self._question.unit, self._question.baseline
        titled = [(f"{score} by policy, one unit per {unit}{self._direction}", self.summary)]
        if self._gaps:
            how = f"paired by {unit}" if self._question.paired else "unpaired"
            titled += [(f"Difference from {baseline}, {how}", self.differences)]
        level = self._question.level
        return [_tables.table(title, frame.reset_index(), level) for title, frame in titled]

    def _mean(self, name: Hashable, notes: list[str]) -> tuple[float, float, float]:
        values, bounds = self._means[name].to_numpy(), self._question.bounds
        if bounds is not None and len(values) >= 2:
            return wilson_interval(values, bounds, self._question.confidence)
        return self._interval(repr(str(name)), values, notes, _USE_BOUNDS)

    def _paired_difference(self, name: Hashable, notes: list[str]) -> tuple[float, ...]:
        gaps = self._gaps[name]
        interval = self._interval(f"{str(name)!r} - {str(self._question.baseline)!r}", gaps, notes)
        signs = np.sign(self._question.sign * gaps)
        record = [int((signs == sign).sum()) for sign in (1, 0, -1)]
        return (*interval, t_test(gaps), math.nan, *record, len(gaps))

    def _unpaired_difference(self, name: Hashable, notes: list[str]) -> tuple[float, ...]:
        own, baseline = self._means[name], self._means[self._question.baseline]
        row = welch(own.to_numpy(), baseline.to_numpy(), self._question.confidence)
        if not math.isnan(row[1]) and all_same(own.to_numpy()) and all_same(baseline.to_numpy()):
            notes.append(self._no_width(f"{str(name)!r} - {str(self._question.baseline)!r}"))
        return (*row, math.nan, len(own) + len(baseline))

    def _paired(
        self, policies: list[Hashable], notes: list[str]
    ) -> Float[np.ndarray, "policies units"]:
        """Each policy minus the baseline, on the units that all of them have."""
        names = [self._question.baseline, *policies]
        means = shared_units(self._means, names, self._question.unit, notes)
        return difference(means[1:], means[0])

    def _interval(
        self, subject: str, values: Float[np.ndarray, " units"], notes: list[str], advice: str = ""
    ) -> tuple[float, float, float]:
        if len(values) < 2:
            notes.append(self._no_interval(subject, len(values)))
        elif all_same(values):
            notes.append(self._no_width(subject) + advice)
        elif len(values) >= _ENOUGH_UNITS and too_skewed(values):
            notes.append(
                f"{subject} is so skewed that its interval on {len(values):,} units is likely too "
                f"narrow.{advice}"
            )
        return t_interval(values, self._question.confidence)

    def _few_units(self, units: int) -> str:
        start, end = f"Intervals on as few as {units} units", f"Use {_ENOUGH_UNITS} or more."
        if self._question.bounds is None:
            weak = "hold for bell-shaped scores, but are too narrow for skewed or 0-or-1 ones"
            shares = all(means.between(0, 1).all() for means in self._means.values())
            return f"{start} {weak}. {end}{_USE_BOUNDS if shares else ''}"
        differences = ", and for differences of 0-or-1 scores" if self._gaps else ""
        return f"{start} are too narrow for rare failures among steady scores{differences}. {end}"

    def _no_width(self, subject: str) -> str:
        return (
            f"{subject} is the same in every {self._question.unit}, so its interval has no "
            "width. Other units may still differ."
        )

    def _no_interval(self, subject: str, units: int) -> str:
        return (
            f"{subject} has {counted(units, 'unit')} and so no interval: it takes two or more to "
            f"see how scores vary from {self._question.unit} to {self._question.unit}."
        )


def _frame(rows: dict[Hashable, Any], columns: dict[str, Any]) -> pd.DataFrame:
    index = pd.Index(list(rows), name="policy", tupleize_cols=False)
    return pd.DataFrame(list(rows.values()), index=index, columns=list(columns)).astype(columns)
