"""The `rri-metrics` command. It imports nothing heavy until its arguments are read."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = vars(_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Labels must survive a redirection to a file, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        from rri_metrics.compare._command import run

        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: _note(str(message))
            for output in run(note=_note, **options):
                print(output, flush=True)
    except BrokenPipeError:
        # The reader has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, ModuleNotFoundError) as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory. Save only the columns and rows that you need.")
    except KeyboardInterrupt:
        return 130
    return 0


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _fail(text: str) -> int:
    print(f"rri-metrics: error: {text}", file=sys.stderr)
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rri-metrics", description="Say which policy is better, from files of scores."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    compare = _command(commands, "compare", "means and paired differences, with t intervals")
    _column(compare, "--unit", "scene", "what was sampled independently")
    compare.add_argument("--baseline", metavar="NAME", help="the policy to compare the others with")
    compare.add_argument(
        "--confidence", type=float, default=0.95, metavar="LEVEL", help="(default: %(default)s)"
    )
    compare.add_argument(
        "--higher-is-better",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether the higher score wins (default: it does)",
    )
    _input_and_output(compare)

    aggregate = _command(
        commands, "aggregate", "mean, median, IQM and optimality gap over many tasks"
    )
    _column(aggregate, "--task", "task", "the task")
    _column(aggregate, "--run", "seed", "the run")
    for flag, default in (("--resamples", 10_000), ("--seed", 0)):
        aggregate.add_argument(
            flag,
            type=int,
            default=default,
            metavar="N",
            help="of the bootstrap (default: %(default)s)",
        )
    _input_and_output(aggregate)
    return parser


def _command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    command.add_argument("files", nargs="+", metavar="FILE", help="CSV, TSV, JSON lines or Parquet")
    command.add_argument("--score", required=True, metavar="NAME", help="the column of scores")
    _column(command, "--policy", "policy", "the policy")
    return command


def _column(command: argparse.ArgumentParser, flag: str, default: str, names: str) -> None:
    text = f"the column that names {names} (default: {default})"
    command.add_argument(flag, default=default, metavar="NAME", help=text)


def _input_and_output(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="'.' or ',': the decimal mark, for files that leave it in doubt",
    )
    command.add_argument(
        "--format",
        choices=["text", "markdown", "latex", "csv", "json"],
        default="text",
        help="(default: text)",
    )
    command.add_argument(
        "--plot", metavar="FILE", help="also save a plot: .png, .pdf, .svg or .jpg"
    )
