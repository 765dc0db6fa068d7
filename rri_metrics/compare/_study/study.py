"""`Study`: a table whose columns have their roles, and whose options are checked."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rri_metrics._notes import Note, Option, Refusal, Several
from rri_metrics._wording import some
from rri_metrics.compare._study import factors
from rri_metrics.compare._study.columns import Codes, as_numbers, coded, coded_column, groups, plain
from rri_metrics.compare._study.normalizing import MINMAX, task_ends
from rri_metrics.compare._study.options import (
    check_names,
    expected,
    flag,
    is_number,
    one_of,
    one_or_more,
)
from rri_metrics.compare._study.roles import Roles, find_roles
from rri_metrics.compare._study.scores import Score, resolve_score

OWN = "own"
_LABELS = ("by", "policy", "task", "cluster", "scene", "run")


class Window(NamedTuple):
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
    scores: Sequence[Score]
    references: frozenset[int]
    paired: bool | None
    at: float | str | None
    window: Window
    confidence: float
    textbook: bool
    notes: Sequence[Note]

    @property
    def level(self) -> str:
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
        return others if others.any() else ~others

    def codes(self, role: str) -> Codes:
        """For each series."""
        return self.keys[role].to_numpy()

    def find_policy(self, option: str, label: object) -> int:
        return _find_policy(option, label, self.labels["policy"])

    def described(self, keys: pd.DataFrame, ends: Iterable[str] | None = None) -> Several:
        """Each row of `keys` as in "policy 'ppo', seed '2'", and then its part of `ends`."""
        roles = [role for role in _LABELS if role in keys and getattr(self.roles, role)]
        texts = [
            ", ".join(
                f"{self.roles.name(role)} {str(self.labels[role][code])!r}"
                for role, code in zip(roles, row, strict=True)
            )
            or "the run"
            for row in keys[roles].to_numpy().tolist()
        ]
        if ends is not None:
            texts = [f"{text} {end}" for text, end in zip(texts, ends, strict=True)]
        return Several(tuple(dict.fromkeys(texts)), "; ")

    def split(self, role: str) -> dict[int, "Study"]:
        """A study for each code of `role`."""
        if len(self.labels[role]) == 1:
            return {0: self}
        codes = self.codes(role)[self.series]
        each = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        return {code: self._of_rows(rows) for code, rows in enumerate(each) if len(rows)}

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
    series, examples = groups(*(own.codes for own in labels.values()))
    keys = pd.DataFrame({role: own.codes[examples] for role, own in labels.items()})
    values = {name: as_numbers(table[name]) for name in names}
    scored = np.logical_or.reduce([~np.isnan(own) for own in values.values()])

    at, last = _checked_at(options.get("at")), options.get("last")
    if not roles.step and (needs_steps or at is not None or last is not None):
        raise Refusal(
            *(f"Expected a column of steps among {some(table.columns, 20)}. Name it with ",),
            *(Option("step"), "."),
        )
    steps = _steps(table, roles, series, scored, always=needs_steps or is_number(at))
    if roles.scene or steps is not None:
        roles = roles.with_usual_repeats(table)
    if columns := factors.suspects(table, names, roles):
        layout = factors.Layout(keys, series[scored], None if steps is None else steps[scored])
        for column in columns if scored.any() else ():
            factors.refuse_factor(column[scored], layout, roles)
    if roles.scene and steps is not None:
        keys, series = _by_rollout(table, roles, keys, series, steps, has_budget=is_number(at))

    notes: list[Note] = []
    shown = []
    for name in names:
        ends, normalize = None, options.get("normalize")
        if normalize is not None:
            if len(names) > 1 and normalize != MINMAX:
                raise Refusal(
                    "Expected one score with ", Option("normalize"), f", got {some(names)}."
                )
            ends, notes = task_ends(
                "normalize",
                normalize,
                values[name],
                labels["task"],
                has_tasks=bool(roles.task),
                decimal=decimal,
            )
        score, values[name] = resolve_score(
            name, values[name], labels["task"].codes, ends, names, options
        )
        shown.append(score)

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
        shown,
        frozenset(_find_policy("reference", name, labels["policy"].labels) for name in references),
        paired=None if paired is None else flag("paired", paired),
        at=at,
        window=_window(last, roles),
        confidence=float(confidence),
        textbook=one_of("interval", options.get("interval", "auto"), ("auto", "t")) == "t",
        notes=notes,
    )


def _find_policy(option: str, label: object, policies: Sequence[Hashable]) -> int:
    """The policy that reads like `label`: 100 and "100" are the same."""
    texts = [str(policy) for policy in policies]
    return texts.index(one_of(option, plain(label), texts))


def _refuse_look_alikes(policies: Sequence[Hashable]) -> None:
    seen: dict[str, str] = {}
    for text in map(str, policies):
        if (other := seen.setdefault(text.casefold().rstrip("."), text)) != text:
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


def _window(last: Any, roles: Roles) -> Window:
    if last is None:
        return Window(1) if roles.scene else Window(None, 0.1)
    if is_number(last) and last >= 1 and last == int(last):
        return Window(int(last))
    percent = re.fullmatch(r"(\d+\.?\d*) ?%", str(last))
    if not percent or not 0 < float(percent[1]) <= 100:
        raise expected("last", "a count of steps, or a share such as '5%'", last)
    return Window(None, float(percent[1]) / 100)


def _steps(
    table: pd.DataFrame,
    roles: Roles,
    series: Codes,
    scored: Bool[np.ndarray, " rows"],
    *,
    always: bool,
) -> Float[np.ndarray, " rows"] | None:
    """They count only if some run has several."""
    if not roles.step or (not always and series.max() + 1 == len(series)):
        return None
    column = table[roles.step[0]]
    try:
        steps = as_numbers(column)
    except ValueError as error:
        raise Refusal(f"{error} If it holds no steps, give ", Option("step", None), ".") from None
    if not always and not _several_steps(steps, series):
        return None
    if (lacking := scored & ~np.isfinite(steps)).any():
        raise ValueError(
            f"Expected a finite number in column {column.name!r} for every score, got "
            f"{steps[lacking][0]} in row {column.index[int(lacking.argmax())]}."
        )
    return steps


def _several_steps(steps: Float[np.ndarray, " rows"], series: Codes) -> bool:
    if not (known := np.isfinite(steps)).all():
        steps, series = steps[known], series[known]
    one_of_each = np.empty(series.max(initial=0) + 1)
    one_of_each[series] = steps
    return bool((steps != one_of_each[series]).any())


def _by_rollout(
    table: pd.DataFrame,
    roles: Roles,
    keys: pd.DataFrame,
    series: Codes,
    steps: Float[np.ndarray, " rows"],
    *,
    has_budget: bool,
) -> tuple[pd.DataFrame, Codes]:
    """Each rollout in a scene becomes a series of its own, since it may end at its own step."""
    repeats = [column for column in roles.repeats if column not in roles.run]
    rollouts, examples = groups(series, *(coded_column(table[x]).codes + 1 for x in repeats))
    if _several_steps(steps, rollouts):
        return keys.iloc[series[examples]].reset_index(drop=True), rollouts
    if has_budget or not _several_steps(steps, series):
        return keys, series
    raise Refusal(
        f"Each {' and '.join(repeats)} has one {roles.name('step')}, and those of a scene differ. "
        "If that is where it ended, give ",
        *(Option("step", None), ". If it is a checkpoint, choose one with ", Option("at"), "."),
    )
