"""A flag for each of `StudyOptions`. It is the same on every command that compares policies."""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rri_metrics._wording import some

# Both `--flag a b` and `--flag a --flag b`.
_SEVERAL: dict[str, Any] = {"action": "extend", "nargs": "+"}
_OF_SEVERAL_COLUMNS = ("policy", "task", "scene")


def add_study_flags(command: ArgumentParser) -> None:
    _roles(command)
    _final_scores(command)
    _meaning(command)
    _intervals(command)


def _roles(command: ArgumentParser) -> None:
    group = command.add_argument_group(
        "roles", "Columns are found by their usual names. --no-ROLE says that there is none."
    )
    for role in "policy", "task", "scene", "run", "step":
        several = role in _OF_SEVERAL_COLUMNS
        text = f"the {'columns that name' if several else 'column that names'} the {role}"
        group.add_argument(f"--{role}", metavar="NAME", help=text, **(_SEVERAL if several else {}))
        group.add_argument(
            f"--no-{role}", dest=role, action="store_const", const=None, help=argparse.SUPPRESS
        )
    group.add_argument("--repeats", metavar="NAME", help="columns to average over", **_SEVERAL)
    text = "policies that do not compete, such as an oracle"
    group.add_argument("--reference", metavar="POLICY", help=text, **_SEVERAL)


def _final_scores(command: ArgumentParser) -> None:
    group = command.add_argument_group("final scores")
    group.add_argument(
        "--at",
        type=_number_or_word,
        metavar="STEP",
        help="where to compare, or 'own' for each run's end (default: the shortest run's end)",
    )
    group.add_argument(
        "--last",
        type=_number_or_word,
        metavar="N",
        help="how many logged steps to average, or a share (default: 10%%, but 1 within scenes)",
    )
    text = "what a failed run counts as: a number or 'drop', or SCORE=VALUE for each score"
    group.add_argument("--failed", metavar="VALUE", help=text, **_SEVERAL)


def _meaning(command: ArgumentParser) -> None:
    group = command.add_argument_group("what the scores mean")
    for way in "lower", "higher":
        text = "the scores for which this holds, or with no name all (default: by their names)"
        group.add_argument(
            f"--{way}-is-better", action="extend", nargs="*", metavar="SCORE", help=text
        )
    group.add_argument(
        "--no-higher-is-better",
        dest="lower_is_better",
        action="store_const",
        const=[],
        help="--lower-is-better for all scores",
    )
    group.add_argument(
        "--normalize",
        metavar="FILE",
        help="rescale each task by a table with the columns task, low and high, or by 'minmax'",
    )
    group.add_argument("--same-scale", action="store_true", help="average the tasks as they are")
    group.add_argument(
        "--bounds",
        nargs=2,
        type=_bound,
        metavar=("LOW", "HIGH"),
        help="keep intervals within the scores' range; either may be 'none'",
    )
    text = "change a unit, such as coverage=100 for percent"
    group.add_argument("--scale", metavar="SCORE=FACTOR", help=text, **_SEVERAL)
    group.add_argument("--titles", metavar="SCORE=TEXT", help="a score's heading", **_SEVERAL)


def _intervals(command: ArgumentParser) -> None:
    group = command.add_argument_group("intervals")
    group.add_argument(
        "--unit",
        metavar="NAME",
        help="what is independent: scene, run, task or a column (default: scene, else run)",
    )
    group.add_argument(
        "--paired",
        action=argparse.BooleanOptionalAction,
        help="whether the policies share their units (default: unless those are runs)",
    )
    group.add_argument(
        "--confidence", type=float, default=0.95, metavar="LEVEL", help="(default: %(default)s)"
    )
    text = "t gives textbook intervals, without the margins for seeds and skew"
    group.add_argument("--interval", choices=["auto", "t"], help=text)


def as_options(flags: Mapping[str, Any], scores: Sequence[str]) -> dict[str, Any]:
    """The parsed flags as the functions take them."""
    options = dict(flags)
    for name in "lower_is_better", "higher_is_better":
        if options.get(name) == []:  # The flag without a name means all scores.
            options[name] = True
    for role in _OF_SEVERAL_COLUMNS:
        if len(options.get(role) or ()) == 1:
            (options[role],) = options[role]
    match options.get("steps"):
        case [points] if points.is_integer():  # One whole number is a number of points.
            options["steps"] = int(points)
    # These take SCORE=VALUE, and `--failed` also one value for all scores.
    kinds: dict[str, Callable[[str], object]] = {
        "scale": float,
        "titles": str,
        "failed": _number_or_word,
    }
    for name, kind in kinds.items():
        match options.get(name):
            case [text] if name == "failed" and "=" not in text:
                options[name] = kind(text)
            case [*texts]:
                options[name] = dict(_pair(name, text, kind, scores) for text in texts)
    return options


def _pair(
    flag: str, text: str, kind: Callable[[str], object], scores: Sequence[str]
) -> tuple[str, object]:
    """The score and the value of one SCORE=VALUE."""
    # Both the score and a title may hold a `=`, so the longest score that fits is meant.
    if named := [score for score in scores if text.startswith(f"{score}=")]:
        score = max(named, key=len)
        with suppress(ValueError):
            return score, kind(text.removeprefix(f"{score}="))
    value = "TEXT" if kind is str else "NUMBER"
    raise ValueError(f"Expected --{flag} SCORE={value} for one of {some(scores)}, got {text!r}.")


def _number_or_word(text: str) -> float | str:
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return text


def _bound(text: str) -> float | None:
    bound = None if text.lower() == "none" else float(text)
    return None if bound in (float("inf"), float("-inf")) else bound  # JSON has no infinity.
