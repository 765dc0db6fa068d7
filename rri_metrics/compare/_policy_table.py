"""The table of a paper: policies by scores, with the best and those that are as good marked."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rri_metrics._wording import some
from rri_metrics.compare import _tables
from rri_metrics.compare._student import (
    all_or_nothing,
    difference,
    holm,
)
from rri_metrics.compare._tidy import (
    as_numbers,
    averaged_steps,
    find_policy,
    in_order,
    means_by_policy,
    one_of,
    one_or_more,
    warn,
)
from rri_metrics.compare._units import Question, against_baseline, ask, few_units, mean_interval

_LEVEL = 0.05
_ESTIMATE = ["mean", "low", "high"]


def policy_table(
    table: pd.DataFrame,
    scores: str | Sequence[str],
    *,
    policy: str = "policy",
    unit: str = "scene",
    by: str | None = None,
    lower_is_better: str | Collection[str] = (),
    scale: Mapping[str, float] | None = None,
    titles: Mapping[str, str] | None = None,
    reference: Hashable | Collection[Hashable] = (),
    paired: bool = True,
    confidence: float = 0.95,
    bounds: Mapping[str, Sequence[float]] | Sequence[float] | None = None,
) -> "PolicyTable":
    """A row per policy and a column per score: the mean over units, as `compare_policies` gives it.

    The best mean of a column is marked, and so is every policy that a test cannot tell from it
    (two-sided, Holm-adjusted within the column, at 5%) or that cannot be tested. The test is the
    paired t test, or the exact sign test where the units are all 0 or 1, or all at the `bounds`.
    With `paired=False` it is Welch's test, or Fisher's exact test.

    Args:
        table: One row per rollout or run.
        scores: The columns to show.
        policy: The column that names the policy.
        unit: The column that names what was sampled independently.
        by: A column, such as a category, for each of whose labels the scores are repeated.
        lower_is_better: The scores of which the lowest is best.
        scale: A positive factor by score, such as `{"coverage": 100}` for percent.
        titles: A heading by score.
        reference: Policies, such as an oracle, that stand below a rule and do not compete.
        paired: `False` is for units that the policies do not share, such as training runs.
        confidence: The level of the intervals, between 0 and 1.
        bounds: The lowest and highest possible value before `scale`, by score or for all, as in
            `compare_policies`. A score that holds only 0 and 1 has `(0, 1)` by default.
    """
    scores = one_or_more(scores)
    if not scores:
        raise ValueError("Expected `scores` to name one or more columns, got none.")
    if by in ("policy", "score", *_ESTIMATE, "best", "tied"):
        raise ValueError(f"Expected `by` not to be named like a column of the result, got {by!r}.")
    lower = [one_of("lower_is_better", name, scores) for name in one_or_more(lower_is_better)]
    scale, titles = by_score("scale", scale, scores), by_score("titles", titles, scores)
    if not all(
        isinstance(factor, Real) and 0 < float(factor) < math.inf for factor in scale.values()
    ):
        raise ValueError(f"Expected `scale` to hold positive finite numbers, got {scale}.")

    notes: list[str] = []
    means = {s: means_by_policy(table, s, notes, policy=policy, by=by, unit=unit) for s in scores}
    notes += averaged_steps(table, scores, [policy, unit, by])
    questions = {
        s: ask(
            table[s], unit, confidence, s not in lower, bounds_of(table, s, bounds, scores), paired
        )
        for s in scores
    }
    references = [find_policy("reference", r, means[scores[0]]) for r in one_or_more(reference)]
    policies = sorted(means[scores[0]], key=references.__contains__)
    competing = len(policies) - len(set(references))

    frames, columns = [], []
    doubts: dict[str, list[str]] = {}
    for group in [""] if by is None else in_order(table[by]):
        for score in scores:
            units = {name: _in_group(means[score][name], str(group)) for name in policies}
            found: list[str] = []
            cells = _estimates(units, competing, questions[score], found)
            cells[_ESTIMATE] *= scale.get(score, 1)
            labels = {"score": score} if by is None else {"score": score, by: group}
            frames.append(cells.assign(**labels)[["policy", *labels, *cells.columns[1:]]])
            columns.append(_column(cells, titles.get(score, score), score in lower, group))
            for note in dict.fromkeys(found):
                doubts.setdefault(note, []).append(" on ".join(map(str, labels.values())))
    notes += [
        note if len(where) == len(columns) else f"In {some(where)}: {note}"
        for note, where in doubts.items()
    ]
    every = [(questions[s], [own["mean"] for own in means[s].values()]) for s in scores]
    by_group = (own.groupby("by", observed=True).size() for _, each in every for own in each)
    notes += few_units(pd.concat(by_group), every)

    shown = _tables.Table(
        _tables.printable(f"Mean and {questions[scores[0]].level}, one unit per {unit}"),
        [_tables.Column(["policy", *map(_tables.printable, policies)], False), *columns],
        competing if references else 0,
        _footnote(paired, bool(references), {s: x for s, x in scale.items() if s not in titles}),
    )
    frame = pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
    result = PolicyTable(frame, shown, list(dict.fromkeys(notes)))
    warn(result.notes)
    return result


class PolicyTable:
    """What `policy_table` returns. It prints as text, and as a table in a notebook.

    Attributes:
        frame: A row per cell: `policy`, `score`, the column `by` if given, `mean`, `low`, `high`,
            `best` and `tied`. Values are scaled, and scores have their own names. `tied` is false
            for the best, and both flags are for a reference or a policy without a score.
        notes: What was left out, and which intervals are missing or may be too narrow.
    """

    def __init__(self, frame: pd.DataFrame, shown: _tables.Table, notes: list[str]) -> None:
        self.frame: pd.DataFrame = frame
        self.notes: tuple[str, ...] = tuple(notes)
        self._shown = shown

    def to_markdown(self) -> str:
        """The table, with the best in bold, those tied with it underlined, and a footnote."""
        return _tables.markdown(self._tables())

    def to_latex(self) -> str:
        """The same as a `tabular` environment, for the `booktabs` package."""
        return _tables.latex(self._tables())

    def __repr__(self) -> str:
        return _tables.with_notes(self._tables(), self.notes)

    def _repr_html_(self) -> str:
        table = _tables.html("_table.html", table=self._shown)
        return table + _tables.html("_notes.html", notes=self.notes)

    def _tables(self) -> list[_tables.Table]:
        return [self._shown]


def by_score(argument: str, value: object, scores: Sequence[str]) -> dict[str, Any]:
    """An option that maps some of the scores to a value each."""
    if not isinstance(value, Mapping | None):
        raise ValueError(f"Expected `{argument}` to be a dict by score, got {value!r}.")
    return {one_of(argument, name, scores): own for name, own in (value or {}).items()}


def bounds_of(table: pd.DataFrame, score: str, bounds: Any, scores: Sequence[str]) -> Any:
    """The bounds that were given for `score` or for all, or else those of a score of 0 and 1."""
    if isinstance(bounds, Mapping):
        bounds = by_score("bounds", bounds, scores).get(score)
    values = as_numbers(table[score])
    return (0, 1) if bounds is None and all_or_nothing(values[np.isfinite(values)]) else bounds


def _in_group(means: pd.DataFrame, group: str) -> pd.Series:
    return means["mean"][means.index.get_level_values("by") == group].droplevel("by")


def _estimates(
    means: dict[Hashable, pd.Series], competing: int, question: Question, notes: list[str]
) -> pd.DataFrame:
    """A row for each policy, of which the first `competing` can be best or tied."""
    rows = [(n, *mean_interval(n, own.to_numpy(), question, notes)) for n, own in means.items()]
    cells = pd.DataFrame(rows, columns=["policy", *_ESTIMATE])
    merit = question.sign * cells["mean"].where(cells.index < competing)
    cells["best"] = difference(merit.to_numpy(), merit.max()) == 0
    cells["tied"] = False
    others = cells.index[merit.notna() & ~cells["best"]]
    if len(others):
        question = replace(question, baseline=rows[int(cells["best"].argmax())][0])
        tests = [against_baseline(means, rows[row][0], question, notes) for row in others]
        gaps, p_values = np.transpose(tests)
        # On the units that they share, another policy can be ahead of the best.
        cells.loc[others, "tied"] = ~((holm(p_values) < _LEVEL) & (question.sign * gaps < 0))
    return cells


def _column(cells: pd.DataFrame, title: str, lower: bool, group: Hashable) -> _tables.Column:
    marks = np.select([cells["best"], cells["tied"]], ["best", "tied"], "").tolist()
    column = _tables.estimates(title, cells[_ESTIMATE].to_numpy(), not lower)
    return column._replace(marks=marks, group=_tables.printable(group))


def _footnote(paired: bool, references: bool, unnamed_scale: Mapping[str, float]) -> str:
    sentences = [
        "<best>: the best mean.",
        f"<tied>: cannot be told from the best ({'paired' if paired else 'unpaired'} test, "
        f"Holm-adjusted, at {_LEVEL:.0%}).",
        *["Below the rule: for reference only."] * references,
        *(f"{score!r} is multiplied by {factor:,.10g}." for score, factor in unnamed_scale.items()),
    ]
    return _tables.printable(" ".join(sentences))
