"""The `rri-metrics` command. It imports nothing heavy until its arguments are read."""

import io
import os
import shlex
import sys
from collections.abc import Sequence

from rri_metrics._extras import needs_extra
from rri_metrics._notes import Refusal, as_flag
from rri_metrics.cli._parser import build_parser
from rri_metrics.cli._stderr import fail


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = sys.argv[1:] if argv is None else argv
    options = vars(build_parser().parse_args(arguments))
    command = options.pop("command")
    if command == "report":  # The page shows the command line that made it.
        options["command"] = shlex.join(["rri-metrics", *arguments])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Labels must survive a redirection to a file, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with needs_extra("report"):
            from rri_metrics.cli._dispatch import dispatch
        dispatch(command, options)
    except BrokenPipeError:
        # The reader has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Refusal as error:
        return fail(error.note.worded(as_flag))
    except (ValueError, ModuleNotFoundError) as error:
        return fail(str(error))
    except OSError as error:
        return fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return fail("out of memory. Save only the columns and rows that you need.")
    except KeyboardInterrupt:
        return 130  # What a shell gives for Ctrl-C.
    return 0
