"""Compare policies on the units, such as scenes, that they were run on."""

import math
import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rri_metrics._wording import counted, some
from rri_metrics.compare import _tables
from rri_metrics.compare._plots import plot_units
from rri_metrics.compare._student import fieller_interval, holm, t_interval, t_test, too_skewed
from rri_metrics.compare._tidy import direction, find_policy, means_by_policy, warn

# Unit means that agree to this relative error differ only by the rounding of their sums.
_ROUNDING = 8 * float(np.finfo(np.float64).eps)
# From benchmarks/coverage.py.
_ENOUGH_UNITS = 10
_SUMMARY = {"mean": float, "low": float, "high": float, "units": int, "rows": int}
_DIFFERENCES = {
    **dict.fromkeys(["difference", "low", "high", "p_value", "p_adjusted"], float),
    **dict.fromkeys(["wins", "ties", "losses", "units"], int),
}


def compare_policies(
    table: pd.DataFrame,
    score: str,
    *,
    baseline: Hashable | None = None,
    policy: str = "policy",
    unit: str = "scene",
    confidence: float = 0.95,
    higher_is_better: bool = True,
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
    """
    if not isinstance(confidence, numbers.Real) or not 0 < confidence < 1:
        raise ValueError(f"Expected `confidence` to be between 0 and 1, got {confidence!r}.")
    sign = direction(higher_is_better)
    notes: list[str] = []
    means = means_by_policy(table, score, notes, policy=policy, unit=unit)
    if baseline is not None:
        baseline = find_policy("baseline", baseline, means)
        if len(means) == 1:
            notes.append("The baseline is the only policy, so there are no differences.")
    result = Comparison(means, _Question(score, unit, baseline, float(confidence), sign), notes)
    warn(notes)
    return result


@dataclass(frozen=True)
class _Question:
    score: str
    unit: str
    baseline: Hashable | None
    confidence: float
    sign: int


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
            `wins`, `ties`, `losses` and `units`. Empty without a baseline.
        notes: What was left out, and which intervals are missing or may be too narrow.
    """

    def __init__(
        self, means: dict[Hashable, pd.DataFrame], question: _Question, notes: list[str]
    ) -> None:
        self._question = question
        self._means = {name: units["mean"] for name, units in means.items()}
        self._gaps = {
            name: self._paired([name], notes)[0]
            for name in means
            if question.baseline is not None and name != question.baseline
        }

        summary = {}
        for name, units in means.items():
            interval = self._interval(repr(str(name)), units["mean"].to_numpy(), notes)
            summary[name] = (*interval, len(units), units["size"].sum())
        self.summary: pd.DataFrame = _frame(summary, _SUMMARY)

        differences = {}
        for name, gaps in self._gaps.items():
            interval = self._interval(f"{str(name)!r} - {str(question.baseline)!r}", gaps, notes)
            signs = np.sign(question.sign * gaps)
            record = [(signs == sign).sum() for sign in (1, 0, -1)]
            differences[name] = (*interval, t_test(gaps), math.nan, *record, len(gaps))
        self.differences: pd.DataFrame = _frame(differences, _DIFFERENCES)
        self.differences["p_adjusted"] = holm(self.differences["p_value"].to_numpy())
        sizes = [*self.summary["units"], *self.differences["units"]]
        if few := [size for size in sizes if 2 <= size < _ENOUGH_UNITS]:
            notes.append(
                f"Intervals on as few as {min(few)} units hold for bell-shaped scores, but are too "
                f"narrow for skewed or 0-or-1 ones. Use {_ENOUGH_UNITS} or more."
            )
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
        legend = (f"one {unit}", f"mean, {self._level}")
        if self._gaps:
            label = f"{score}: difference from {self._question.baseline}{self._direction}"
            return plot_units(self.differences, list(self._gaps.values()), label, legend, 0, ax)
        units = [means.to_numpy() for means in self._means.values()]
        return plot_units(self.summary, units, f"{score}{self._direction}", legend, None, ax)

    def __repr__(self) -> str:
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return f"{_tables.text(self._tables())}\n\n{notes}".rstrip()

    @property
    def _level(self) -> str:
        return f"{100 * self._question.confidence:.10g}% interval"

    @property
    def _direction(self) -> str:
        return f" ({'higher' if self._question.sign > 0 else 'lower'} is better)"

    def _tables(self) -> list[_tables.Table]:
        score, unit, baseline = self._question.score, self._question.unit, self._question.baseline
        titled = [(f"{score} by policy, one unit per {unit}{self._direction}", self.summary)]
        if self._gaps:
            titled += [(f"Difference from {baseline}, paired by {unit}", self.differences)]
        return [_tables.table(title, frame.reset_index(), self._level) for title, frame in titled]

    def _paired(
        self, policies: list[Hashable], notes: list[str]
    ) -> Float[np.ndarray, "policies units"]:
        """Each policy minus the baseline, on the units that all of them have."""
        names = [self._question.baseline, *policies]
        units = pd.concat([self._means[name] for name in names], axis=1, ignore_index=True)
        shared = units.notna().all(axis=1)
        if unpaired := sorted(units.index[~shared]):
            notes.append(
                f"Pairing {some(names[::-1])}: left out {counted(len(unpaired), 'unpaired unit')} "
                f"({self._question.unit} {some(unpaired)})."
            )
        means = units[shared].to_numpy().T
        gaps = means[1:] - means[0]
        return np.where(abs(gaps) <= _ROUNDING * abs(means[0]), 0.0, gaps)

    def _interval(
        self, subject: str, values: Float[np.ndarray, " units"], notes: list[str]
    ) -> tuple[float, float, float]:
        if len(values) < 2:
            notes.append(self._no_interval(subject, len(values)))
        elif np.allclose(values, values[0], rtol=1e-12, atol=0):
            notes.append(
                f"{subject} is the same in every {self._question.unit}, so its interval has no "
                "width. Other units may still differ."
            )
        elif len(values) >= _ENOUGH_UNITS and too_skewed(values):
            notes.append(
                f"{subject} is so skewed that its interval on {len(values):,} units is likely too "
                "narrow."
            )
        return t_interval(values, self._question.confidence)

    def _no_interval(self, subject: str, units: int) -> str:
        return (
            f"{subject} has {counted(units, 'unit')} and so no interval: it takes two or more to "
            f"see how scores vary from {self._question.unit} to {self._question.unit}."
        )


def _frame(rows: dict[Hashable, Any], columns: dict[str, Any]) -> pd.DataFrame:
    index = pd.Index(list(rows), name="policy", tupleize_cols=False)
    return pd.DataFrame(list(rows.values()), index=index, columns=list(columns)).astype(columns)
