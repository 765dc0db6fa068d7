"""The commands and their flags. Nothing heavy is imported, so `--help` answers at once."""

import argparse
from typing import Any


def build_parser() -> argparse.ArgumentParser:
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
