"""Messages that name options, so that Python and the command line can each spell them their way."""

import json
import shlex
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rri_metrics._wording import listed


@dataclass(frozen=True)
class Option:
    """An option in a message, with the value to give it. `...` is no value in particular."""

    name: str
    value: object = ...


@dataclass(frozen=True)
class Several:
    """A list in a message. A terminal shows its first few items, and a report all of them."""

    items: tuple[str, ...]
    separator: str = ", "

    @classmethod
    def quoted(cls, labels: Iterable[object]) -> "Several":
        return cls(tuple(repr(str(label)) for label in labels))


# How an option is written in a message: `as_argument` or `as_flag`.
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
    if option.value is None or option.value is False:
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

    parts: tuple[str | Option | Several, ...]

    def __init__(self, *parts: str | Option | Several) -> None:
        object.__setattr__(self, "parts", parts)

    def worded(self, spell: Spelling) -> str:
        """The text, with its options as `spell` writes them and long lists cut short."""
        words = []
        for part in self.parts:
            if isinstance(part, Option):
                words.append(spell(part))
            elif isinstance(part, Several):
                words.append(listed(part.items, part.separator))
            else:
                words.append(part)
        return "".join(words)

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
