"""The options that say how a table is read, and checks of their values."""

import math
import os
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from rri_metrics._notes import Option, Refusal
from rri_metrics._wording import some


class StudyOptions(TypedDict, total=False):
    """How a table is read. Every function in `compare` that takes a table takes these keywords.

    A role that is left out is found by its column's name. `None` says that there is no such column.

    Attributes:
        policy: The column that names the policy, or several, such as `["algo", "lr"]`.
        task: The column of tasks, or several. Each task has its own scale and budget.
        scene: The column of scenes, or several. A scene belongs to its task.
        run: The column that tells trained models apart. A label that recurs across scenes or
            tasks is taken for one model.
        step: The column of training steps, or of views within a scene.
        repeats: Columns to average over. If one is the run's, its runs are independent.
        unit: What was sampled independently: `"scene"`, `"run"`, `"task"` or a column. By
            default, the scene if there are scenes, and else the run.
        paired: Whether the policies share their units. By default they do, unless those are runs.
        reference: Policies, such as an oracle, that are shown but do not compete.
        failed: What a failed run counts as: a number or `"drop"`, for all scores or by score.
        at: The step at which runs are compared, or `"own"` for each run's last. By default, the
            end of each task's shortest run.
        last: What a final score is the mean of: a count of logged steps, or a share of the budget
            such as `"5%"`. By default `"10%"`, but 1 within scenes. Curves do not use it.
        normalize: The scores that become 0 and 1 on each task: a dict of pairs, the path of a
            table with the columns `task`, `low` and `high`, or `"minmax"`.
        same_scale: Whether the tasks' scores can be averaged as they are.
        lower_is_better: The scores of which less is better, or `True` for all.
        higher_is_better: Likewise. `False` is `lower_is_better=True`.
        bounds: The lowest and highest possible score, for all scores or by score. Either may be
            `None` or infinite. They are meant after `normalize` and before `scale`.
        scale: A positive factor by score, such as `{"coverage": 100}` for percent.
        titles: A heading by score.
        confidence: The level of every interval and mark, 0.95 by default.
        interval: `"t"` gives textbook intervals, without the margins for seeds and for skew.
    """

    policy: str | Sequence[str] | None
    task: str | Sequence[str] | None
    scene: str | Sequence[str] | None
    run: str | None
    step: str | None
    repeats: str | Sequence[str]
    unit: str | None
    paired: bool | None
    reference: Hashable | Collection[Hashable]
    failed: float | str | Mapping[str, float | str] | None
    at: float | str | None
    last: int | str | None
    normalize: Mapping[Any, Sequence[float]] | str | os.PathLike[str] | None
    same_scale: bool
    lower_is_better: bool | str | Collection[str]
    higher_is_better: bool | str | Collection[str]
    bounds: Sequence[float | None] | Mapping[str, Sequence[float | None]] | None
    scale: Mapping[str, float] | None
    titles: Mapping[str, str] | None
    confidence: float
    interval: str


def check_names(options: Mapping[str, object]) -> None:
    """What Python itself would check, if the options stood in each signature."""
    if unknown := options.keys() - StudyOptions.__annotations__.keys():
        raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}.")


def expected(option: str, what: str, got: object) -> Refusal:
    """The error to raise for an option that is not `what` it should be."""
    return Refusal("Expected ", Option(option), f" to be {what}, got {got!r}.")


def one_of(option: str, value: object, choices: Collection[str]) -> str:
    """Check that an option is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise expected(option, f"one of {some(choices, 20)}", value)
    return value


def flag(option: str, value: object) -> bool:
    """Check that an option is a bool."""
    if not isinstance(value, bool | np.bool_):
        raise expected(option, "a bool", value)
    return bool(value)


def is_number(value: object) -> bool:
    """Whether it is a finite number, which no bool is."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def one_or_more(value: Any) -> list[Any]:
    """An option that takes one name or several, without repeats."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(dict.fromkeys(value)) if several else [value]


def by_score(option: str, value: object, scores: Sequence[str]) -> dict[str, Any]:
    """An option that maps some of the scores to a value each."""
    if not isinstance(value, Mapping | None):
        raise expected(option, "a dict by score", value)
    return {one_of(option, name, scores): own for name, own in (value or {}).items()}


def for_score(option: str, value: object, score: str, scores: Sequence[str]) -> Any:
    """An option that is either the same for all scores or a dict by score."""
    return by_score(option, value, scores).get(score) if isinstance(value, Mapping) else value


def ascending(option: str, value: object) -> np.ndarray:
    """An option that must be a list of finite numbers, sorted and without repeats."""
    numbers = np.asarray(value, dtype=np.float64)
    if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
        raise expected(option, "a list of finite numbers", numbers.tolist())
    return np.unique(numbers)
