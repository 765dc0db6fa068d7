"""The commands and their flags. Nothing heavy is imported, so `--help` answers at once.

A flag without a default here is absent unless it is given, so the function's own default holds.
"""

import argparse
from argparse import ArgumentParser

from rri_metrics.cli._study_flags import add_study_flags


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="rri-metrics",
        description="Say which policy is better, from files of scores and folders of runs.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )

    _list(add("list", "the names in each file, with their counts and steps"))
    _compare(add("compare", "means and differences, with intervals"))
    _aggregate(add("aggregate", "mean, median, IQM and optimality gap over many tasks"))
    _curves(add("curves", "learning curves, with bootstrap bands"))
    _table(add("table", "policies by scores, with the best marked"))
    _report(add("report", "one page with all that the data allows, and its tables and figures"))
    _reconstruction(add("reconstruction", "the scores of a benchmark for two meshes or clouds"))
    return parser


def _list(command: ArgumentParser) -> None:
    _paths(command, "files, folders or quoted globs")
    command.add_argument("--step", default="step", metavar="NAME", help="the tables' steps")
    _format(command)


def _compare(command: ArgumentParser) -> None:
    _scores(command)
    _baseline(command)
    add_study_flags(command)
    _format(command, plot=True)


def _aggregate(command: ArgumentParser) -> None:
    _scores(command)
    add_study_flags(command)
    _bootstrap(command)
    _format(command, plot=True)


def _curves(command: ArgumentParser) -> None:
    _scores(command)
    _grid(command)
    command.add_argument("--by-task", action="store_true", help="a curve for each task")
    add_study_flags(command)
    _bootstrap(command)
    _format(command, plot=True)


def _table(command: ArgumentParser) -> None:
    _scores(command, several=True)
    add_study_flags(command)
    _format(command)


def _report(command: ArgumentParser) -> None:
    _scores(command, several=True)
    command.add_argument("--out", required=True, metavar="FOLDER", help="where index.html goes")
    command.add_argument("--title", metavar="TEXT", help="the page's heading")
    _baseline(command)
    _grid(command)
    add_study_flags(command)
    _bootstrap(command)


def _reconstruction(command: ArgumentParser) -> None:
    command.add_argument("prediction", metavar="PREDICTION", help="a mesh or a point cloud")
    command.add_argument("truth", metavar="TRUTH", help="likewise")
    command.add_argument(
        "--protocol",
        required=True,
        type=lambda name: name.replace("-", "_"),
        choices=["nice_slam", "gennbv", "tanks_and_temples", "dtu"],
        help="its files must be in metres for the first two, and in millimetres for dtu",
    )
    command.add_argument(
        "--threshold",
        type=float,
        metavar="DISTANCE",
        help="of tanks_and_temples, and of nice_slam (default: 0.05)",
    )
    command.add_argument(
        "--no-align", dest="align", action="store_false", help="nice_slam without its ICP"
    )
    command.add_argument(
        "--samples", type=int, metavar="N", help="the points for a mesh (default: 200000)"
    )
    command.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    _format(command)


def _paths(command: ArgumentParser, text: str) -> None:
    command.add_argument("files", nargs="+", metavar="PATH", help=text)


def _scores(command: ArgumentParser, *, several: bool = False) -> None:
    _paths(command, "tables or logs, or quoted patterns such as 'runs/{policy}/{seed}/run.db'")
    if several:
        command.add_argument(
            "--score",
            dest="scores",
            required=True,
            action="extend",
            nargs="+",
            metavar="NAME",
            help="one or more columns or series",
        )
        text = "repeat the scores for each of this column's labels"
        command.add_argument("--by", metavar="NAME", help=text)
    else:
        command.add_argument("--score", required=True, metavar="NAME", help="a column or a series")
    command.add_argument(
        "--wide",
        nargs="?",
        const="{policy}",
        metavar="PATTERN",
        help="take the scores from columns named like '{policy} - return' (default: '{policy}')",
    )
    command.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="'.' or ',': the decimal mark, for files that leave it in doubt",
    )


def _grid(command: ArgumentParser) -> None:
    command.add_argument(
        "--statistic",
        choices=["iqm", "mean", "median", "optimality_gap"],
        default="iqm",
        help="of the curves (default: iqm)",
    )
    command.add_argument(
        "--steps",
        nargs="+",
        type=float,
        metavar="N",
        help="a number of points, or two or more steps (default: those that all runs log, else 20)",
    )


def _baseline(command: ArgumentParser) -> None:
    text = "the policy to compare the others with"
    command.add_argument("--baseline", default=None, metavar="NAME", help=text)


def _bootstrap(command: ArgumentParser) -> None:
    group = command.add_argument_group("bootstrap")
    group.add_argument(
        "--bootstrap",
        choices=["auto", "stratified", "rescaled", "shared"],
        default="auto",
        help="stratified is rliable's (default: auto, which is rescaled with the seed margin)",
    )
    for flag, default in (("--resamples", 10_000), ("--seed", 0)):
        group.add_argument(
            flag, type=int, default=default, metavar="N", help="(default: %(default)s)"
        )


def _format(command: ArgumentParser, *, plot: bool = False) -> None:
    group = command.add_argument_group("output")
    group.add_argument(
        "--format", choices=["text", "markdown", "latex", "csv", "json"], help="(default: text)"
    )
    if plot:
        group.add_argument(
            "--plot", metavar="FILE", help="also save a plot: .png, .pdf, .svg or .jpg"
        )
