"""The names by which the columns of a table of results are recognised."""

import re
from collections.abc import Iterable

# For each role, the name that its column usually has, and then the others that it may have.
USUAL_NAMES = {"policy": "policy", "task": "task", "scene": "scene", "run": "seed", "step": "step"}
_OTHER_NAMES = {
    "policy": {"algo", "algorithm", "method"},
    "task": {"env", "env_id", "environment", "game"},
    "scene": {"scene_id", "prompt"},
    "run": {"run", "run_id", "trial"},
    "step": {
        "timestep",
        "timesteps",
        "total_timesteps",
        "timesteps_total",
        "global_step",
        "env_steps",
        "totalenvinteracts",
    },
}
# Weights & Biases counts its rows in this column, so any real count of steps is better.
_LAST_RESORT_STEP = "_step"
_CLOCK_WORDS = {
    *("time", "timestamp", "timestamps", "walltime", "runtime", "clock", "date", "datetime"),
    *("elapsed", "duration", "seconds", "created", "updated"),
}


def candidates(role: str, columns: Iterable[object]) -> list[str]:
    """The columns whose names suit `role` best. More than one leaves the role in doubt.

    >>> candidates("step", ["_step", "time/total_timesteps", "reward"])
    ['time/total_timesteps']
    """
    usual = USUAL_NAMES[role]
    names = {name: name.strip().lower() for name in columns if isinstance(name, str)}
    if usual in names:
        return [usual]
    # From the best kind of match to the worst. The first that finds a column decides.
    choices = [[name for name, plain in names.items() if plain == usual]]
    if role == "step":
        endings = {usual, *_OTHER_NAMES[role]}
        choices.append([name for name, plain in names.items() if plain.split("/")[-1] in endings])
        choices.append([name for name, plain in names.items() if plain == _LAST_RESORT_STEP])
    else:
        choices.append([name for name, plain in names.items() if plain in _OTHER_NAMES[role]])
    return next(filter(None, choices), [])


def is_unnamed(column: object) -> bool:
    """Whether a column has no name, or the one that pandas gives to such a column."""
    return not isinstance(column, str) or bool(re.fullmatch(r"\s*|Unnamed: \d+", column))


def is_clock(column: str) -> bool:
    """Whether a column's name says that it holds the time, which tells no experiments apart."""
    words = set(name_words(column.split("/")[-1]))
    return bool(words & _CLOCK_WORDS) and not words & {"step", "steps", "limit", "max"}


def name_words(name: str) -> list[str]:
    """The words of a name in any style, in lower case.

    >>> name_words("eval/AverageEpRet_L2")
    ['eval', 'average', 'ep', 'ret', 'l2']
    """
    # Split "epRet" and "MSELoss" before a capital, but keep a plural such as "MSEs" whole.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())
