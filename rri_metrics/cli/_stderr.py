"""What goes to standard error."""

import sys

from rri_metrics._notes import Note, as_flag


def note(message: Note) -> None:
    print(f"note: {message.worded(as_flag)}", file=sys.stderr)


def fail(text: str) -> int:
    print(f"rri-metrics: error: {text}", file=sys.stderr)
    return 2
