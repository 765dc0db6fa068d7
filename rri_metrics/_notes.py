"""Messages that name options, so that Python and the command line can each spell them their way."""

import json
import shlex
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """An option in a message, with the value to give it. `...` is no value in particular."""

    name: str
    value: object = ...


Spelling = Callable[[Option], str]


def as_argument(option: Option) -> str:
    """`failed="drop"`, `policy=["policy", "lr"]`, `step=None` or `step=`."""
    if option.value is ...:
        return f"`{option.name}=`"
    if isinstance(option.value, str | tuple):
        return f"`{option.name}={json.dumps(option.value, ensure_ascii=False)}`"
    return f"`{option.name}={option.value!r}`"


def as_flag(option: Option) -> str:
    """`--failed drop`, `--policy policy lr`, `--no-step` or `--step`."""
    name = option.name.replace("_", "-")
    if option.value is None:
        return f"--no-{name}"
    if option.value is ... or option.value is True:
        return f"--{name}"
    values = option.value if isinstance(option.value, tuple) else (option.value,)
    return f"--{name} {shlex.join(map(str, values))}"


@dataclass(frozen=True, init=False)
class Note:
    """What was done with a user's data, as text with options in between.

    >>> note = Note("Give ", Option("failed", "drop"), ".")
    >>> print(note, note.worded(as_flag))
    Give `failed="drop"`. Give --failed drop.
    """

    parts: tuple[str | Option, ...]

    def __init__(self, *parts: str | Option) -> None:
        object.__setattr__(self, "parts", parts)

    def worded(self, spell: Spelling) -> str:
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)

    def __str__(self) -> str:
        return self.worded(as_argument)


class Refusal(ValueError):
    """An error whose remedy is an option. It takes the same parts as a `Note`."""

    @property
    def note(self) -> Note:
        return Note(*self.args)

    def __str__(self) -> str:
        return str(self.note)


def warn(notes: Iterable[Note]) -> None:
    """Show each note once to whoever called the public function that calls this."""
    for note in dict.fromkeys(notes):
        warnings.warn(str(note), stacklevel=3)
