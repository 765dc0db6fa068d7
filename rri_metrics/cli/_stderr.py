"""What goes to standard error."""

import sys

# How the functions' messages name an option, and how it is spelled here.
_FLAGS = {
    '`bootstrap="rescaled"`': "--bootstrap rescaled",
    '`bootstrap="shared"`': "--bootstrap shared",
    "`paired=False`": "--no-paired",
    "give `bounds`": "give --bounds LOW HIGH",
    "`normalize_scores` first": "--normalize FILE",
    "give a single step as a list": "for certain steps, give two or more",
}


def with_flags(text: str) -> str:
    for option, flag in _FLAGS.items():
        text = text.replace(option, flag)
    return text


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def fail(text: str) -> int:
    print(f"rri-metrics: error: {with_flags(text)}", file=sys.stderr)
    return 2
