"""`Study`: a table whose columns have their roles, and whose options are checked."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rri_metrics._notes import Note, Option, Refusal, Several
from rri_metrics._wording import some
from rri_metrics.compare._study.columns import (
    Coded,
    Codes,
    as_numbers,
    coded,
    plain,
    rows_by_code,
)
from rri_metrics.compare._study.normalizing import MINMAX, TaskEnds, task_ends
from rri_metrics.compare._study.options import (
    check_names,
    expected,
    flag,
    is_number,
    one_of,
    one_or_more,
)
from rri_metrics.compare._study.roles import Roles, find_roles
from rri_metrics.compare._study.scores import StudyScore, resolve_score
from rri_metrics.compare._study.series import sort_rows

OWN = "own"  # As `at`: each run is scored at its own last step.
_LABELS = ("by", "policy", "task", "cluster", "scene", "run")


class FinalWindow(NamedTuple):
    """What a final score is the mean of: so many logged steps, or else this share of the budget."""

    steps: int | None
    share: float = 0.0


@dataclass(frozen=True)
class Study:
    """The rows of a table as series: those of one run, in one scene and rollout if it has any."""

    roles: Roles
    # A row for each series, sorted, with a column of codes for each of `labels`.
    keys: pd.DataFrame
    labels: Mapping[str, Sequence[Hashable]]
    # For each row of the table: its series, its step, and each score.
    series: Codes
    steps: Float[np.ndarray, " rows"] | None
    values: Mapping[str, Float[np.ndarray, " rows"]]
    scores: Sequence[StudyScore]
    references: frozenset[int]  # The codes of the policies that do not compete.
    paired: bool | None  # None leaves it to the kind of unit.
    at: float | str | None  # A step, `OWN`, or None for the end of the shortest run.
    window: FinalWindow
    confidence: float
    textbook: bool  # Whether intervals go without the margins for seeds and for skew.
    notes: Sequence[Note]

    @property
    def level(self) -> str:
        """The confidence as text, such as "95%"."""
        return f"{100 * self.confidence:.10g}%"

    @property
    def policies(self) -> dict[int, Hashable]:
        """By their codes, with the references last."""
        order = sorted(range(len(self.labels["policy"])), key=self.references.__contains__)
        return {code: self.labels["policy"][code] for code in order}

    @cached_property
    def competes(self) -> Bool[np.ndarray, " series"]:
        """Whether each series has a say in the budget and in which scenes count."""
        others = ~self.keys["policy"].isin(self.references).to_numpy()
        return others if others.any() else ~others  # If all are references, all have a say.

    def codes(self, role: str) -> Codes:
        """The code of each series' label in `role`."""
        return self.keys[role].to_numpy()

    def quoted(self, policy: int) -> str:
        """The name of the policy with this code, in quotes, for a message."""
        return repr(str(self.labels["policy"][policy]))

    def find_policy(self, option: str, label: object) -> int:
        """The code of the policy `label`. An error names the `option` that gave it."""
        return _find_policy(option, label, self.labels["policy"])

    def described(self, keys: pd.DataFrame, endings: Iterable[str] | None = None) -> Several:
        """Each row of `keys` as in "policy 'ppo', seed '2'", and then its text in `endings`."""
        roles = [role for role in _LABELS if role in keys and getattr(self.roles, role)]
        texts = []
        for row in keys[roles].to_numpy().tolist():
            parts = [
                f"{self.roles.name(role)} {str(self.labels[role][code])!r}"
                for role, code in zip(roles, row, strict=True)
            ]
            texts.append(", ".join(parts) or "the run")
        if endings is not None:
            texts = [f"{text} {ending}" for text, ending in zip(texts, endings, strict=True)]
        return Several(tuple(dict.fromkeys(texts)), "; ")

    def split(self, role: str) -> dict[int, "Study"]:
        """A study for each code of `role`."""
        if len(self.labels[role]) == 1:
            return {0: self}
        each = rows_by_code(self.codes(role)[self.series])
        return {code: self._of_rows(rows) for code, rows in each.items()}

    def _of_rows(self, rows: Codes) -> "Study":
        used, series = np.unique(self.series[rows], return_inverse=True)
        return replace(
            self,
            keys=self.keys.iloc[used].reset_index(drop=True),
            series=series,
            steps=None if self.steps is None else self.steps[rows],
            values={name: values[rows] for name, values in self.values.items()},
        )


def resolve(
    table: pd.DataFrame,
    scores: str | Sequence[str],
    options: Mapping[str, Any],
    *,
    by: str | None = None,
    needs_steps: bool = False,
    decimal: str | None = None,
) -> Study:
    """Read `table` as `options`, which are `StudyOptions`, say.

    `by` is a column for each of whose labels there is a result. With `needs_steps`, steps count
    even if no run has several. `decimal` is the decimal mark of a file given as `normalize`.
    """
    check_names(options)
    if not (names := one_or_more(scores)):
        raise ValueError("Expected `scores` to name one or more columns, got none.")
    roles = find_roles(table, names, options, by)
    labels = {role: coded(table, getattr(roles, role)) for role in _LABELS}
    _refuse_look_alikes(labels["policy"].labels)
    at, last = _checked_at(options.get("at")), options.get("last")
    if not roles.step and (needs_steps or at is not None or last is not None):
        missing = f"Expected a column of steps among {some(table.columns, 20)}. Name it with "
        raise Refusal(missing, Option("step"), ".")
    values = {name: as_numbers(table[name]) for name in names}
    keys, series, steps = sort_rows(
        table, roles, labels, values, needs_steps=needs_steps, has_budget=is_number(at)
    )

    ends, notes = _normalizing(options.get("normalize"), values, roles, labels["task"], decimal)
    resolved = []
    for name in names:
        score, values[name] = resolve_score(
            name, values[name], labels["task"].codes, ends.get(name), names, options
        )
        resolved.append(score)

    confidence, paired = options.get("confidence", 0.95), options.get("paired")
    if not is_number(confidence) or not 0 < confidence < 1:
        raise expected("confidence", "between 0 and 1", confidence)
    references = one_or_more(options.get("reference", ()))
    return Study(
        roles,
        keys,
        {role: own.labels for role, own in labels.items()},
        series,
        steps,
        values,
        resolved,
        frozenset(_find_policy("reference", name, labels["policy"].labels) for name in references),
        paired=None if paired is None else flag("paired", paired),
        at=at,
        window=_window(last, roles),
        confidence=float(confidence),
        textbook=one_of("interval", options.get("interval", "auto"), ("auto", "t")) == "t",
        notes=notes,
    )


def _normalizing(
    given: object,
    values: Mapping[str, Float[np.ndarray, " rows"]],
    roles: Roles,
    tasks: Coded,
    decimal: str | None,
) -> tuple[dict[str, TaskEnds], list[Note]]:
    """For each score, what `normalize` maps to 0 and 1, and the notes on its file."""
    if given is None:
        return {}, []
    if len(values) > 1 and given != MINMAX:
        raise Refusal("Expected one score with ", Option("normalize"), f", got {some(values)}.")
    ends = {}
    for name, own in values.items():
        ends[name], notes = task_ends(
            "normalize", given, own, tasks, has_tasks=bool(roles.task), decimal=decimal
        )
    return ends, notes


def _find_policy(option: str, label: object, policies: Sequence[Hashable]) -> int:
    """The policy that reads like `label`: 100 and "100" are the same."""
    texts = [str(policy) for policy in policies]
    return texts.index(one_of(option, plain(label), texts))


def _refuse_look_alikes(policies: Sequence[Hashable]) -> None:
    seen: dict[str, str] = {}
    for text in map(str, policies):
        # Letters of another width, as an East Asian keyboard types them, are like another case.
        gist = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (other := seen.setdefault(gist, text)) != text:
            raise ValueError(
                f"The policies {other!r} and {text!r} differ only in case or a final dot. Spell "
                "them alike if they are one policy, and else give one of them another name."
            )


def _checked_at(at: Any) -> float | str | None:
    if is_number(at):
        return float(at)
    if at is not None and at != OWN:
        raise expected("at", f"a step or {OWN!r}", at)
    return None if at is None else OWN


def _window(last: Any, roles: Roles) -> FinalWindow:
    if last is None:
        return FinalWindow(1) if roles.scene else FinalWindow(None, 0.1)
    if is_number(last) and last >= 1 and last == int(last):
        return FinalWindow(int(last))
    percent = re.fullmatch(r"(\d+\.?\d*) ?%", str(last))
    if not percent or not 0 < float(percent[1]) <= 100:
        raise expected("last", "a count of steps, or a share such as '5%'", last)
    return FinalWindow(None, float(percent[1]) / 100)
