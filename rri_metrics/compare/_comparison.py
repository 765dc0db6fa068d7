"""Each policy's mean, and its difference from a baseline."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from typing_extensions import Unpack

from rri_metrics._extras import needs_extra
from rri_metrics._notes import Note, Option, Refusal, warn
from rri_metrics._wording import counted
from rri_metrics.compare._finding import Finding, interval_notes, too_few_units
from rri_metrics.compare._show import tables
from rri_metrics.compare._stats.fraction import recovered
from rri_metrics.compare._stats.means import Estimate, contrast, estimate, paired_gaps
from rri_metrics.compare._stats.student import holm
from rri_metrics.compare._study.compared import Compared, compared
from rri_metrics.compare._study.options import StudyOptions, expected
from rri_metrics.compare._study.study import resolve


def compare_policies(
    table: pd.DataFrame,
    score: str,
    *,
    baseline: Hashable | None = None,
    **options: Unpack[StudyOptions],
) -> "Comparison":
    """Each policy's mean score, and its difference from a baseline, with intervals.

    With scenes, the scene is the unit and policies are paired. Otherwise the run is, and they are
    not. Several tasks need a common scale.

    Args:
        table: One row per rollout, per run, or per run and step.
        score: The column to compare.
        baseline: The policy that the others are compared with.
        **options: How the table is read: see `StudyOptions`.
    """
    study = resolve(table, [score], options)
    result = Comparison(compared(study, study.scores[0]), baseline)
    warn(result._notes)
    return result


@dataclass(frozen=True)
class RecoveredFraction:
    """The share of the gap from baseline to oracle that a policy closes.

    Attributes:
        value: 0 at the baseline's mean, 1 at the oracle's.
        low: The lower end of Fieller's interval, or `-inf` if it has no bounds.
        high: The upper end, or `inf`.
        units: The number of units.
        notes: Why the interval is missing or has no bounds.
    """

    value: float
    low: float
    high: float
    units: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        share = f"{self.value:.1%}" if math.isfinite(self.value) else "n/a"
        if math.isfinite(self.low):
            share += f" [{self.low:.1%}, {self.high:.1%}]"
        return "\n".join([f"{share} of the gap, on {counted(self.units, 'unit')}", *self.notes])


class Comparison:
    """What `compare_policies` returns. Printing it shows both tables and the notes.

    Attributes:
        summary: Indexed by policy: `mean`, `low`, `high`, and the `units` and `rows` behind them.
        differences: Indexed by policy, and empty without a baseline: `difference` (policy minus
            baseline), `low`, `high`, `p_value` (two-sided: the level at which the interval touches
            0), `p_adjusted` (Holm's, over these rows) and `units`. Paired policies also have
            `wins`, `ties` and `losses`, if the score has a direction. Unpaired ones count the
            units of both.
        notes: What was left out, and why an interval is missing or wide.
    """

    def __init__(self, scores: Compared, baseline: Hashable | None) -> None:
        self._scores = scores
        self._baseline = (
            None if baseline is None else scores.study.find_policy("baseline", baseline)
        )
        means, gaps = summary(scores), differences(scores, self._baseline)
        self._tables = [*means.tables, *gaps.tables]
        self._notes = list(dict.fromkeys([*means.notes, *gaps.notes]))
        self.summary: pd.DataFrame = means.frame.set_index("policy")
        self.differences: pd.DataFrame = gaps.frame.set_index("policy")
        self.notes: tuple[str, ...] = tuple(map(str, self._notes))

    def recovered_fraction(self, policy: Hashable, *, oracle: Hashable) -> RecoveredFraction:
        r"""The share of the gap from baseline to oracle that `policy` closes.

        It is $(\overline{p} - \overline{b}) / (\overline{o} - \overline{b})$, with Fieller's
        interval and the seed margin. When the gap itself could be zero, that interval has no
        bounds, and a warning says so.
        """
        scores, study = self._scores, self._scores.study
        if self._baseline is None:
            raise ValueError("Expected a baseline: pass `baseline` to `compare_policies`.")
        policy_code = study.find_policy("policy", policy)
        oracle_code = study.find_policy("oracle", oracle)
        if oracle_code == self._baseline:
            raise expected("oracle", "another policy than the baseline", oracle)
        codes = policy_code, self._baseline, oracle_code
        if lacking := [code for code in codes if code not in scores.samples]:
            raise ValueError(f"Expected a result for {study.quoted(lacking[0])}, got none.")
        own, baseline, best = (scores.samples[code] for code in codes)
        if not scores.paired or len(own.strata) > 1:
            raise Refusal(
                "Fieller's interval needs units that all policies share: scenes, tasks with ",
                Option("unit", "task"),
                ", or the runs of one task with ",
                Option("paired", True),
                ".",
            )
        share, notes = recovered(own, baseline, best, scores.method), []
        if len(own.units) < 2:
            notes.append(too_few_units(study, ["the recovered fraction"]))
        elif math.isinf(share.low):
            gap = f"The gap from {study.quoted(self._baseline)} to {str(oracle)!r}"
            notes.append(Note(f"{gap} is too uncertain for a bounded interval: it could be zero."))
        warn(notes)
        return RecoveredFraction(*share.with_ends, len(own.units), tuple(map(str, notes)))

    def to_markdown(self) -> str:
        """The summary, and the differences if there are any, as Markdown tables."""
        return tables.markdown(self._tables)

    def to_latex(self) -> str:
        """The same tables as `tabular` environments, for the `booktabs` package."""
        return tables.latex(self._tables)

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw the differences, or else the means, with their intervals and a dot per unit.

        Returns:
            The figure and the axes.
        """
        frame = self.differences if len(self.differences) else self.summary
        baseline = self._baseline if len(self.differences) else None
        return plot_comparison(self._scores, frame.reset_index(), baseline, ax)

    def __repr__(self) -> str:
        return tables.with_notes(self._tables, self.notes)


def summary(scores: Compared) -> Finding:
    """Each policy's mean. One without a result has a row of NaN."""
    scores.check_poolable()
    study, score = scores.study, scores.score
    means = {policy: estimate(sample, scores.method) for policy, sample in scores.samples.items()}
    rows = []
    for policy, name in study.policies.items():
        if policy in means:
            units, behind = len(scores.samples[policy].units), scores.by_policy[policy].rows.sum()
            rows.append((name, *means[policy].with_ends, units, int(behind)))
        else:
            rows.append((name, *Estimate().with_ends, 0, 0))
    frame = pd.DataFrame(rows, columns=["policy", "mean", "low", "high", "units", "rows"])
    title = f"{score.title} by policy{score.better}, {scores.heading}"
    named = {study.quoted(policy): mean for policy, mean in means.items()}
    notes = [*study.notes, *scores.notes, *interval_notes(study, named)]
    return Finding(frame, [tables.table(title, frame, f"{study.level} interval")], notes)


def differences(scores: Compared, baseline: int | None) -> Finding:
    """Each other policy minus the one with the code `baseline`."""
    scores.check_poolable()
    study, sign = scores.study, scores.score.sign
    record = ["wins", "ties", "losses"] if scores.paired and sign else []
    columns = ["policy", "difference", "low", "high", "p_value", "p_adjusted", *record, "units"]
    if baseline is None:
        return Finding(pd.DataFrame(columns=columns), [], [])
    if len(study.policies) == 1:
        note = Note("The baseline is the only policy, so there are no differences.")
        return Finding(pd.DataFrame(columns=columns), [], [note])

    rows, named = [], {}
    rival, rival_name = scores.samples.get(baseline), str(study.policies[baseline])
    for policy, name in study.policies.items():
        if policy == baseline:
            continue
        gap, units, signs = Estimate(), 0, np.zeros(0)
        if rival is not None and (own := scores.samples.get(policy)) is not None:
            gap = contrast(own, rival, scores.method, paired=scores.paired)
            units = len(own.units) if scores.paired else len(own.units) + len(rival.units)
            if record:
                signs = np.sign(sign * paired_gaps(own, rival).units)
        counts = [int((signs == outcome).sum()) for outcome in (1, 0, -1)] if record else []
        rows.append((name, *gap.with_ends, gap.p_value, math.nan, *counts, units))
        named[f"{str(name)!r} - {rival_name!r}"] = gap
    frame = pd.DataFrame(rows, columns=columns)
    frame["p_adjusted"] = holm(frame["p_value"].to_numpy())
    title = f"Difference from {rival_name}, {scores.pairing}"
    table = tables.table(title, frame, f"{study.level} interval")
    return Finding(frame, [table], [*study.notes, *scores.notes, *interval_notes(study, named)])


def plot_comparison(
    scores: Compared, frame: pd.DataFrame, baseline: int | None, ax: Any = None
) -> tuple[Any, Any]:
    """Draw `frame`: that of `differences` if there is a `baseline`, else that of `summary`."""
    with needs_extra("report"):  # Matplotlib is slow to import, and a table needs none of it.
        from rri_metrics.compare._show.draw import draw_units

    study, score, samples = scores.study, scores.score, scores.samples
    label, dots = score.title, {policy: sample.units for policy, sample in samples.items()}
    if baseline is not None:
        label += f": difference from {study.policies[baseline]}"
        if baseline not in samples:
            dots = {}
        elif scores.paired:
            dots = {x: paired_gaps(own, samples[baseline]).units for x, own in samples.items()}
        else:
            dots = {x: units - samples[baseline].mean for x, units in dots.items()}
    interval = f", {study.level} interval" if frame["low"].notna().any() else ""
    ax = draw_units(
        ax,
        frame.set_index("policy"),
        [dots.get(policy, np.zeros(0)) for policy in study.policies if policy != baseline],
        list(study.policies.values()),
        label + score.better,
        (f"one {scores.unit_name}", f"mean{interval}"),
        None if baseline is None else 0,
    )
    return ax.figure, ax
