"""What the sections after the first table are about: each score, or each on each label of `by`."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rri_metrics._notes import Refusal
from rri_metrics.compare._study.compared import compared
from rri_metrics.compare._study.study import Study
from rri_metrics.compare._verdicts import Standing, standing


def subjects(study: Study, results: Sequence[Standing]) -> dict[str, Standing]:
    """Each subject, by the suffix of its files' names. `results` are those of the first table."""
    found = []
    for score in study.scores:
        own = [result for result in results if result.scores.score.name == score.name]
        pooled = _pooled(study, own) if study.roles.by else None
        found += own if pooled is None else [pooled]
    return dict(zip(_suffixes(found), found, strict=True))


def _pooled(study: Study, labels: Sequence[Standing]) -> Standing | None:
    """All labels together, if they only sort the scenes or tasks and no final score changes."""
    places = study.keys[["by", "task", "cluster", "scene"]].drop_duplicates()
    if places.duplicated(["task", "cluster", "scene"]).any():
        return None
    try:
        scores = compared(study, labels[0].scores.score)
    except Refusal:  # Such as when each label has its own policies.
        return None
    apart = np.sort(np.concatenate([label.scores.runs.values for label in labels]))
    if not np.array_equal(np.sort(scores.runs.values), apart):
        return None
    return standing(replace(scores, notes=()))  # The labels' own notes say it all.


def _suffixes(found: Sequence[Standing]) -> list[str]:
    """What each subject's file names end in: safe on any system, and distinct in any case."""
    names = [
        "-".join(_slug(x) for x in (own.scores.score.name, own.group) if x is not None)
        for own in found
    ]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return [f"-{name}" for name in names]


def _slug(label: object) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", str(label).lower()))[:60]
