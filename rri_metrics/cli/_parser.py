"""The commands and their flags. Nothing heavy is imported, so `--help` answers at once.

A flag without a default here is absent unless it is given, so the function's own default holds.
"""

import argparse
from argparse import ArgumentParser
from typing import Any

# Both `--flag a b` and `--flag a --flag b`.
_SEVERAL: dict[str, Any] = {"action": "extend", "nargs": "+"}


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
    _compare(add("compare", "means and differences, with t intervals"))
    _aggregate(add("aggregate", "mean, median, IQM and optimality gap over many tasks"))
    _curves(add("curves", "learning curves, with bootstrap bands"))
    _table(add("table", "policies by scores, with the best marked"))
    _report(add("report", "one page with all that the data allows, and its tables and figures"))
    _reconstruction(add("reconstruction", "the scores of a benchmark for two meshes or clouds"))
    return parser


def _list(command: ArgumentParser) -> None:
    _paths(command, "files, folders or quoted globs")
    _column(command, "--step", "the tables' steps", "step")
    _format(command)


def _compare(command: ArgumentParser) -> None:
    _scores(command)
    _column(command, "--unit", "what was sampled independently", "scene")
    _baseline(command, default=None)
    _intervals(command)
    command.add_argument(
        "--higher-is-better",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether the higher score wins",
    )
    _reading(command)
    _format(command, plot=True)


def _aggregate(command: ArgumentParser) -> None:
    _scores(command)
    _reading(command)
    _bootstrap(command)
    _format(command, plot=True)


def _curves(command: ArgumentParser) -> None:
    _scores(command)
    _grid(command)
    command.add_argument("--by-task", action="store_true", help="a curve for each task")
    _reading(command, last=False)
    _bootstrap(command)
    _format(command, plot=True)


def _table(command: ArgumentParser) -> None:
    _scores(command, several=True)
    _column(command, "--unit", "what was sampled independently", "scene")
    _layout(command)
    _intervals(command)
    _reading(command)
    _format(command)


def _report(command: ArgumentParser) -> None:
    _scores(command, several=True)
    command.add_argument("--out", required=True, metavar="FOLDER", help="where index.html goes")
    command.add_argument("--title", metavar="TEXT", help="the page's heading")
    command.add_argument(
        "--unit",
        metavar="NAME",
        help="names what was sampled independently (default: scene, else the task, else the run)",
    )
    _baseline(command)
    _layout(command)
    _intervals(command)
    _grid(command)
    _reading(command)
    _bootstrap(command, "rescaled")


def _reconstruction(command: ArgumentParser) -> None:
    command.add_argument("prediction", metavar="PREDICTION", help="PLY, OBJ, OFF, STL, GLB or XYZ")
    command.add_argument("truth", metavar="TRUTH", help="likewise")
    command.add_argument(
        "--protocol",
        required=True,
        type=lambda name: name.replace("-", "_"),
        choices=["nice_slam", "gennbv", "tanks_and_temples", "dtu"],
        help="its files must be in metres for the first two, and in millimetres for dtu",
    )
    command.add_argument("--threshold", type=float, metavar="DISTANCE", help="of tanks_and_temples")
    command.add_argument(
        "--samples", type=int, metavar="N", help="the points for a mesh (default: 200000)"
    )
    command.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    _format(command)


def _paths(command: ArgumentParser, text: str) -> None:
    command.add_argument("files", nargs="+", metavar="PATH", help=text)


def _scores(command: ArgumentParser, *, several: bool = False) -> None:
    _paths(command, "tables or logs, or quoted patterns such as 'runs/{policy}/{seed}/run.db'")
    more: dict[str, Any] = {"dest": "scores", **_SEVERAL} if several else {"default": None}
    text = "one or more columns or series" if several else "a column or a series"
    command.add_argument("--score", required=True, metavar="NAME", help=text, **more)
    _column(command, "--policy", "the policy", "policy")


def _column(command: Any, flag: str, names: str, default: str) -> None:
    command.add_argument(
        flag, default=default, metavar="NAME", help=f"names {names} (default: {default})"
    )


def _reading(command: ArgumentParser, *, last: bool = True) -> None:
    group = command.add_argument_group("reading")
    for flag, text in {
        "--task": "names the task (default: task, if it is there)",
        "--run": "names the run (default: seed, if it is there)",
        "--step": "the tables' column of steps (default: step)",
    }.items():
        group.add_argument(flag, metavar="NAME", help=text)
    if last:
        text = "score each run by its last N steps"
        group.add_argument("--last", type=int, metavar="N", help=text)
    group.add_argument(
        "--wide",
        nargs="?",
        const="{policy}",
        metavar="PATTERN",
        help="take the scores from columns named like '{policy} - return' (default: '{policy}')",
    )
    group.add_argument(
        "--normalize", metavar="FILE", help="rescale by a table with the columns task, low, high"
    )
    group.add_argument(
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
        help="(default: iqm)",
    )
    command.add_argument(
        "--steps",
        nargs="+",
        type=float,
        metavar="N",
        help="a number of points, or two or more steps (default: up to 100 logged steps, else 20)",
    )


def _layout(command: ArgumentParser) -> None:
    group = command.add_argument_group("the table")
    group.add_argument("--by", metavar="NAME", help="repeat the scores for each of these labels")
    for flag, metavar, text in [
        ("--lower-is-better", "SCORE", "scores of which the lowest is best"),
        ("--scale", "SCORE=FACTOR", "change a unit, such as coverage=100 for percent"),
        ("--titles", "SCORE=TEXT", "the heading of a score"),
        ("--reference", "POLICY", "policies that do not compete, such as an oracle"),
    ]:
        group.add_argument(flag, metavar=metavar, help=text, **_SEVERAL)


def _baseline(command: ArgumentParser, **default: Any) -> None:
    text = "the policy to compare the others with"
    command.add_argument("--baseline", metavar="NAME", help=text, **default)


def _intervals(command: ArgumentParser) -> None:
    command.add_argument(
        "--confidence", type=float, default=0.95, metavar="LEVEL", help="(default: %(default)s)"
    )
    command.add_argument(
        "--bounds",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="keep the intervals within the scores' range, such as 0 1 for a success rate",
    )
    command.add_argument(
        "--paired",
        action=argparse.BooleanOptionalAction,
        help="whether the policies share their units, as by default; if not, the test is Welch's",
    )


def _bootstrap(command: ArgumentParser, kind: str = "stratified") -> None:
    group = command.add_argument_group("bootstrap")
    group.add_argument(
        "--bootstrap",
        choices=["stratified", "rescaled", "shared"],
        help=f"rescaled for few runs, shared for one model per run on all tasks (default: {kind})",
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
