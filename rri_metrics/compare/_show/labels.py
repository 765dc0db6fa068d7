"""Users' names as labels: on one line, or wrapped to the room that they have."""

import re
import unicodedata

from rri_metrics._plotting import plain_text

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Where a line may break.
_BREAKS = re.compile(
    r"(?<=[ _/])(?![^(]{0,16}\))"  # After a separator, but not within a short aside in brackets.
    r"|(?<=\w-)(?=\D)"  # After a hyphen, but not in 3e-4.
    r"|(?<=[a-z])(?=[A-Z])"  # In CamelCase.
)


def printable(label: object) -> str:
    """`label` on one line, with its control characters spelled out."""
    return _UNPRINTABLE.sub(lambda c: ascii(c[0])[1:-1], str(label))


def words(label: object) -> list[str]:
    """The pieces of `label` between which a line may break."""
    return _BREAKS.split(printable(label))


def as_label(label: object, room: float) -> str:
    """For matplotlib: drawn literally, in lines at most `room` font sizes wide. Nothing is cut."""
    lines = [""]
    for word in words(label):
        fits = ems(word.rstrip()) <= room
        for piece in [word] if fits else list(word):  # Too long a word breaks at any letter.
            if lines[-1] and ems((lines[-1] + piece).rstrip()) > room:
                lines.append("")
            lines[-1] += piece
    return plain_text("\n".join([*map(str.rstrip, lines[:-1]), lines[-1]]))


def ems(text: str) -> float:
    """About how many font sizes wide the longest line of `text` is, in a wide font."""
    return max(sum(map(_letter_width, line)) for line in text.split("\n"))


def line_count(label: str) -> int:
    return label.count("\n") + 1


def is_wide(letter: str) -> bool:
    return unicodedata.east_asian_width(letter) in "WF"


def _letter_width(letter: str) -> float:
    if is_wide(letter):
        return 1.15
    if letter in "MWmw@%" or not letter.isascii():
        return 0.95
    if letter in " .,:;()[]-/fijlrt":
        return 0.38
    return 0.74 if letter.isupper() else 0.64
