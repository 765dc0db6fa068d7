"""Compare policies on the units, such as scenes, that they were run on."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rri_metrics._wording import counted
from rri_metrics.compare import _tables
from rri_metrics.compare._plots import plot_units
from rri_metrics.compare._student import all_same, difference, fieller_interval, holm, t_test, welch
from rri_metrics.compare._tidy import averaged_steps, find_policy, means_by_policy, warn
from rri_metrics.compare._units import (
    Question,
    ask,
    few_units,
    mean_interval,
    no_interval,
    no_width,
    noted_interval,
    shared_units,
)

_SUMMARY = {"mean": float, "low": float, "high": float, "units": int, "rows": int}
_TEST = dict.fromkeys(["difference", "low", "high", "p_value", "p_adjusted"], float)
_PAIRED = {**_TEST, "wins": int, "ties": int, "losses": int, "units": int}
_UNPAIRED = {**_TEST, "units": int}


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
    notes += averaged_steps(table, [score], [policy, unit])
    question = ask(table[score], unit, confidence, higher_is_better, bounds, paired)
    if baseline is not None:
        question = replace(question, baseline=find_policy("baseline", baseline, means))
        if len(means) == 1:
            notes.append("The baseline is the only policy, so there are no differences.")
    result = Comparison(means, question, notes)
    warn(notes)
    return result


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

        summary = {}
        self._notes_on_means: list[str] = []
        for name, units in means.items():
            interval = mean_interval(name, units["mean"].to_numpy(), question, self._notes_on_means)
            summary[name] = (*interval, len(units), units["size"].sum())
        self.summary: pd.DataFrame = _frame(summary, _SUMMARY)
        notes += self._notes_on_means

        subtract = self._paired_difference if question.paired else self._unpaired_difference
        differences = {name: subtract(name, notes) for name in self._gaps}
        self.differences: pd.DataFrame = _frame(
            differences, _PAIRED if question.paired else _UNPAIRED
        )
        self.differences["p_adjusted"] = holm(self.differences["p_value"].to_numpy())
        sizes = [*self.summary["units"], *(self.differences["units"] if question.paired else [])]
        notes += few_units(sizes, [(question, self._means.values())])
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
            notes.append(no_interval("The recovered fraction", len(gap), self._question.unit))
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
        return _tables.with_notes(self._tables(), self.notes)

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

    def _paired_difference(self, name: Hashable, notes: list[str]) -> tuple[float, ...]:
        gaps = self._gaps[name]
        interval = noted_interval(self._versus(name), gaps, self._question, notes)
        signs = np.sign(self._question.sign * gaps)
        record = [int((signs == sign).sum()) for sign in (1, 0, -1)]
        return (*interval, t_test(gaps), math.nan, *record, len(gaps))

    def _unpaired_difference(self, name: Hashable, notes: list[str]) -> tuple[float, ...]:
        own, baseline = self._means[name], self._means[self._question.baseline]
        row = welch(own.to_numpy(), baseline.to_numpy(), self._question.confidence)
        if not math.isnan(row[1]) and all_same(own.to_numpy()) and all_same(baseline.to_numpy()):
            notes.append(no_width(self._versus(name), self._question.unit))
        return (*row, math.nan, len(own) + len(baseline))

    def _paired(
        self, policies: list[Hashable], notes: list[str]
    ) -> Float[np.ndarray, "policies units"]:
        """Each policy minus the baseline, on the units that all of them have."""
        names = [self._question.baseline, *policies]
        means = shared_units(self._means, names, self._question.unit, notes)
        return difference(means[1:], means[0])

    def _versus(self, name: Hashable) -> str:
        return f"{str(name)!r} - {str(self._question.baseline)!r}"


def _frame(rows: dict[Hashable, Any], columns: dict[str, Any]) -> pd.DataFrame:
    index = pd.Index(list(rows), name="policy", tupleize_cols=False)
    return pd.DataFrame(list(rows.values()), index=index, columns=list(columns)).astype(columns)
