"""Tables in which a reader can look up any scene or run, and how much data there is."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rri_metrics._wording import counted
from rri_metrics.compare._report.exhibit import Exhibit
from rri_metrics.compare._show import tables
from rri_metrics.compare._study.columns import whole_if_possible
from rri_metrics.compare._study.final import finals
from rri_metrics.compare._study.runs import KEYS
from rri_metrics.compare._study.study import Study
from rri_metrics.compare._verdicts import Standing

_PLACE = ["task", "cluster", "scene"]
# On the page. The CSV file has all.
_MOST_CELLS = 20_000


def scenes(subject: Standing) -> Exhibit:
    """Each scene's score by policy, from the best policy's worst loss to its greatest win."""
    scores, study = subject.scores, subject.scores.study
    means = scores.every.averaged(("policy", *_PLACE))
    wide = means.keys.assign(value=means.values).pivot(
        index=_PLACE, columns="policy", values="value"
    )
    wide = wide.reindex(columns=list(study.policies))
    places = wide.index.to_frame(index=False)
    if study.roles.by and subject.group is None:
        places = places.merge(study.keys[[*_PLACE, "by"]].drop_duplicates(), how="left")
    columns = _labelled(study, places, ["scene", "cluster", "task", "by"])
    label_count = len(columns)
    columns += [(str(study.policies[x]), wide[x].to_numpy()) for x in study.policies]

    title, leads = f"The {subject.name} of each policy", _leads(subject, wide)
    if np.isfinite(leads).any():
        order = np.argsort(leads, kind="stable")
        columns = [(name, values[order]) for name, values in [*columns, ("lead", leads)]]
        best = "the best policy of the task"
        if subject.overall is not None and subject.overall.ranking is not None:
            best = str(study.policies[subject.overall.ranking.order[0]])
        title += f", and the lead of {best} over its best rival there, losses first"
    return _folded(f"{subject.name} in {counted(len(wide), 'scene')}", title, columns, label_count)


def runs(subject: Standing) -> Exhibit:
    """Each run's final score and last step, also if it was left out."""
    scores, study = subject.scores, subject.scores.study
    ends = finals(study, scores.score).ends
    keys = study.keys.assign(end=np.where(np.isfinite(ends), ends, np.nan))
    every = keys.groupby(list(KEYS), as_index=False).agg(end=("end", "max"), by=("by", "first"))
    known = scores.every.keys.assign(value=scores.every.values, rows=scores.every.rows)
    every = every.merge(known, on=list(KEYS), how="left")

    roles = ["policy", *(["by"] if subject.group is None else []), *_PLACE, "run"]
    columns = _labelled(study, every, roles) or [("policy", np.full(len(every), study.policies[0]))]
    label_count = len(columns)
    columns.append((scores.score.title, every["value"].to_numpy()))
    columns.append(("rows", every["rows"].fillna(0).to_numpy(int)))
    title = f"The {subject.name} of each run, and how many rows it is the mean of"
    what = "each run in each scene" if study.roles.scene else counted(len(every), "run")
    if study.steps is not None:
        columns.append(("last step", whole_if_possible(every["end"])))
        title += f": {scores.when}"
        short = every.groupby("task")["end"].transform("max") - every["end"]
        if not study.roles.scene and (early := int((short > 0).sum())):
            columns.append(("steps short", whole_if_possible(short)))
            what += f", {early:,} of them shorter than the longest"
            what += " on their task" if study.roles.task else ""
    return _folded(f"{subject.name} of {what}", title, columns, label_count)


def counts(study: Study) -> Exhibit:
    """How much data each policy has."""
    # What tells two of each apart. With scenes, a run is one model that is scored in all of them.
    kinds = {"task": ["task"], "scene": _PLACE, "run": ["run"] if study.roles.scene else KEYS[1:]}
    numbers = {
        f"{role}s": study.keys.drop_duplicates(["policy", *roles])["policy"].value_counts()
        for role, roles in kinds.items()
        if getattr(study.roles, role)
    }
    numbers["rows"] = pd.Series(np.bincount(study.codes("policy")[study.series]))
    frame = pd.DataFrame(numbers).loc[list(study.policies)].reset_index(drop=True)
    frame.insert(0, "policy", [str(name) for name in study.policies.values()])
    title = "Data per policy, missing scores included"
    return Exhibit(frame, [tables.plain(title, list(frame.columns), frame.to_numpy().tolist())])


def _leads(subject: Standing, wide: pd.DataFrame) -> np.ndarray:
    """In each row, by how much the best policy beats its best rival. Rows are sorted by task."""
    study, sign = subject.scores.study, subject.scores.score.sign
    leads, tasks = np.full(len(wide), np.nan), wide.index.get_level_values("task")
    for task in tasks.unique():
        rows = slice(*tasks.searchsorted([task, task + 1]))
        verdict = subject.overall or subject.by_task.get(study.labels["task"][task])
        if verdict is not None and verdict.ranking is not None and verdict.ranking.leads:
            best, *rivals = verdict.ranking.order
            merits = sign * wide.iloc[rows]
            leads[rows] = merits[best] - merits[rivals].max(axis=1)
    return leads


def _labelled(
    study: Study, keys: pd.DataFrame, roles: Sequence[str]
) -> list[tuple[str, np.ndarray]]:
    """A column of labels for each of `roles` that the study has, under the user's name for it."""
    columns = {
        study.roles.name(role): np.array(list(map(str, study.labels[role])), object)[keys[role]]
        for role in roles
        if role in keys and getattr(study.roles, role)
    }
    return list(columns.items())


def _folded(
    summary: str, title: str, columns: list[tuple[str, np.ndarray]], label_count: int
) -> Exhibit:
    """A table folded under `summary`. The first `label_count` of `columns` hold labels."""
    headings: list[str] = []
    for name, _ in columns:
        while name in headings:  # A policy may be called "lead".
            name += "_"
        headings.append(name)
    frame = pd.DataFrame({name: own for name, (_, own) in zip(headings, columns, strict=True)})
    shown = frame.head(max(_MOST_CELLS // len(columns), 1))
    cells = [
        tables.label_column(name, shown[name])
        if place < label_count
        else tables.ShownColumn([tables.printable(name), *_numbers(shown[name])], numeric=True)
        for place, name in enumerate(headings)
    ]
    footnote = ""
    if len(shown) < len(frame):
        footnote = f"These are the first {len(shown):,} of {len(frame):,} rows. The file has all."
    table = tables.ShownTable(tables.printable(title), cells, footnote=footnote)
    return Exhibit(frame, [table], folded_under=tables.printable(summary))


def _numbers(values: pd.Series) -> list[str]:
    """Four digits, but all of those before the point."""
    whole = (values.dropna() % 1 == 0).all()

    def number(value: float) -> str:
        in_full = (whole or abs(value) >= 999.95) and abs(value) < 1e15
        return f"{value + 0.0:,.0f}" if in_full else f"{value + 0.0:#.4g}"

    return ["n/a" if np.isnan(value) else number(value) for value in values]
