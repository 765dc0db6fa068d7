"""The table of a paper: policies by scores, with the best and those that are as good marked."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from typing_extensions import Unpack

from rri_metrics._notes import warn
from rri_metrics._wording import counted
from rri_metrics.compare._finding import Finding, merged
from rri_metrics.compare._show import tables
from rri_metrics.compare._study.options import StudyOptions, expected
from rri_metrics.compare._study.study import Study, resolve
from rri_metrics.compare._verdicts import Standing, Verdict, standings

_CELL = ["mean", "low", "high", "best", "tied"]


def policy_table(
    table: pd.DataFrame,
    scores: str | Sequence[str],
    *,
    by: str | None = None,
    **options: Unpack[StudyOptions],
) -> "PolicyTable":
    """Each policy's mean of each score, as `compare_policies` gives it, with the best marked.

    So is every policy that cannot be told from the best, by the tests of `compare_policies` with
    Holm's correction for all pairs of policies. With several tasks, each score has a table with a
    row per task, and an overall row if the tasks have a common scale.

    Args:
        table: One row per rollout, per run, or per run and step.
        scores: The columns to show.
        by: A column, such as a category, for each of whose labels the scores are repeated.
        **options: How the table is read: see `StudyOptions`.
    """
    study = resolve(table, scores, options, by=by)
    finding = tabulate(study, list(standings(study)))
    warn(finding.notes)
    return PolicyTable(finding)


class PolicyTable:
    """What `policy_table` returns. It prints as text, and as a table in a notebook.

    Attributes:
        frame: A row per cell: `policy`, `score`, `task` if there are several, the column `by` if
            given, `mean`, `low`, `high`, `best` and `tied`. Overall rows have no task. Values are
            scaled, and scores have their own names. `tied` is false for the best, and both flags
            are for a reference, a policy without a result, and a score without a direction.
        notes: What was left out, and why an interval is missing or wide.
    """

    def __init__(self, finding: Finding) -> None:
        self.frame: pd.DataFrame = finding.frame
        self.notes: tuple[str, ...] = tuple(map(str, finding.notes))
        self._tables = finding.tables

    def to_markdown(self) -> str:
        """The table, with the best in bold, those tied with it underlined, and a footnote."""
        return tables.markdown(self._tables)

    def to_latex(self) -> str:
        """The same as a `tabular` environment, for the `booktabs` package."""
        return tables.latex(self._tables)

    def __repr__(self) -> str:
        return tables.with_notes(self._tables, self.notes)

    def _repr_html_(self) -> str:
        shown = "".join(tables.html("table.html", table=table) for table in self._tables)
        return shown + tables.html("notes.html", notes=self.notes)


def tabulate(study: Study, results: Sequence[Standing]) -> Finding:
    """One table of all results that have a single task, and one of its own for each other."""
    single = [result for result in results if not result.by_task]
    shown = [_policies_by_scores(study, single)] if single else []
    shown += [_tasks_by_policies(study, result) for result in results if result.by_task]
    notes = merged({result.name: result.notes for result in results})
    return Finding(_frame(study, results), shown, notes)


def _frame(study: Study, results: Sequence[Standing]) -> pd.DataFrame:
    """`PolicyTable.frame`."""
    has_tasks = any(result.by_task for result in results)
    labels = ["policy", "score", *(["task"] if has_tasks else []), *study.roles.by]
    if len({*labels, *_CELL}) < len(labels) + len(_CELL):
        raise expected("by", "named unlike the columns of the result", study.roles.by[0])
    rows = []
    for policy, name in study.policies.items():
        for result in results:
            for task, verdict in result.verdicts:
                row = {"policy": name, "score": result.scores.score.name, "task": task}
                row |= dict.fromkeys(study.roles.by, result.group)
                marks = verdict.mark(policy) == "best", verdict.mark(policy) == "tied"
                rows.append(
                    (*(row[label] for label in labels), *verdict.mean(policy).with_ends, *marks)
                )
    # As objects first, or pandas would turn the task 3 beside no task into 3.0.
    frame = pd.DataFrame(rows, columns=[*labels, *_CELL], dtype=object)
    typed = frame.infer_objects()
    return typed.assign(task=frame["task"]) if has_tasks else typed


def _policies_by_scores(study: Study, results: Sequence[Standing]) -> tables.ShownTable:
    """A row for each policy, and a column for each result."""
    policies = study.policies
    columns = [tables.label_column("policy", policies.values())]
    for result in results:
        ((_, verdict),), score = result.verdicts, result.scores.score
        column = tables.estimates(score.title, _estimates(verdict), score.arrow)
        group = "" if result.group is None else tables.printable(result.group)
        columns.append(column._replace(marks=[verdict.mark(x) for x in policies], group=group))

    headings: dict[str, list[str]] = {}
    for result in results:
        headings.setdefault(result.scores.heading, []).append(result.name)
    title, sentences = _contents(study, results).capitalize(), _legend(study, results)
    if len(headings) == 1:
        title += f", {results[0].scores.heading}"
    else:
        sentences += [f"For {', '.join(names)}, {heading}." for heading, names in headings.items()]
    rule = len(policies) - len(study.references) if study.references else 0
    if rule:
        sentences.append("Below the rule: for reference only.")
    footnote = tables.printable(" ".join(sentences))
    return tables.ShownTable(tables.printable(title), columns, rule, footnote)


def _tasks_by_policies(study: Study, result: Standing) -> tables.ShownTable:
    """A row for each task, maybe an overall one, and a column for each policy."""
    scores, verdicts = result.scores, [verdict for _, verdict in result.verdicts]
    names = ["overall" if task is None else task for task, _ in result.verdicts]
    columns = [tables.label_column(study.roles.name("task"), names)]
    if scores.budgets is not None and len(set(scores.budgets[scores.tasks])) > 1:
        steps = [f"{x:.12g}" if np.isfinite(x) else "n/a" for x in scores.budgets[scores.tasks]]
        if result.overall is not None:
            steps.append("")  # The overall row has no step of its own.
        columns.append(tables.ShownColumn(["step", *steps], numeric=True))
    # Tasks need not share a scale, so each row is rounded on its own.
    rows = [tables.estimates("", _estimates(verdict), "") for verdict in verdicts]
    for place, (policy, name) in enumerate(study.policies.items()):
        cells = [tables.printable(name), *(row.cells[1 + place] for row in rows)]
        intervals = [row.intervals[place] for row in rows]
        marks = [verdict.mark(policy) for verdict in verdicts]
        columns.append(tables.ShownColumn(cells, numeric=True, intervals=intervals, marks=marks))

    sentences = _legend(study, [result])
    if wins := task_wins(result):
        counts = ", ".join(
            f"{study.policies[policy]} on {count:,}" for policy, count in wins.most_common()
        )
        sentences.append(f"Best of {counted(len(result.by_task), 'task')}: {counts}.")
    if references := [str(name) for x, name in study.policies.items() if x in study.references]:
        sentences.append(f"For reference only: {', '.join(references)}.")
    if result.overall is None:
        sentences.append("No overall row, since the tasks have no common scale.")
    title = f"{result.name} {scores.score.arrow}".strip()
    title += f": {_contents(study, [result])}, {scores.heading}"
    rule = 0 if result.overall is None else len(result.by_task)
    footnote = tables.printable(" ".join(sentences))
    return tables.ShownTable(tables.printable(title), columns, rule, footnote)


def task_wins(result: Standing) -> Counter[int]:
    """On how many tasks each policy has the best mean."""
    rankings = (verdict.ranking for verdict in result.by_task.values())
    return Counter(policy for ranking in rankings if ranking for policy in sorted(ranking.best))


def _contents(study: Study, results: Sequence[Standing]) -> str:
    """What the cells hold, for a title."""
    verdicts = (verdict for result in results for _, verdict in result.verdicts)
    lows = [mean.low for verdict in verdicts for mean in verdict.means.values()]
    return "mean" if np.isnan(lows).all() else f"mean and {study.level} interval"


def _estimates(verdict: Verdict) -> np.ndarray:
    return np.array([verdict.mean(policy).with_ends for policy in verdict.scores.study.policies])


def _legend(study: Study, results: Sequence[Standing]) -> list[str]:
    """The sentences that explain the marks. Each format fills in "<best>" and "<tied>"."""
    sentences = []
    if ranked := [own for result in results for _, own in result.verdicts if own.ranking]:
        sentences.append("<best>: the best mean.")
    leads = [lead for own in ranked if own.ranking for lead in own.ranking.leads.values()]
    if any(not np.isnan(lead.p_value) for lead in leads):
        kinds = {"paired test" if own.scores.paired else "unpaired test" for own in ranked}
        test = kinds.pop() if len(kinds) == 1 else "test"
        level = 100 * (1 - study.confidence)
        how = f"{test}, Holm-adjusted, at {level:.10g}%"
        sentences.append(f"<tied>: cannot be told from the best ({how}).")
    elif leads:
        sentences.append("<tied>: cannot be told from the best, as there is too little to test.")
    for score in {result.scores.score.name: result.scores.score for result in results}.values():
        if score.factor != 1 and score.title == score.name:
            sentences.append(f"{score.name!r} is multiplied by {score.factor:,.10g}.")
    return sentences
