"""Results as text, Markdown, LaTeX, HTML and CSV, in which labels stay text."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from rri_metrics.compare._show.cells import ShownColumn as ShownColumn
from rri_metrics.compare._show.cells import ShownTable as ShownTable
from rri_metrics.compare._show.digits import p_value, with_same_digits
from rri_metrics.compare._show.labels import is_wide, words
from rri_metrics.compare._show.labels import printable as printable

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # After the `\\` that ends a row, `[` and `*` would be read as its options.
    | {char: f"{{{char}}}" for char in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)
# Not every dialect of Markdown takes a backslash before these.
_MARKDOWN_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "~": "&#126;", "$": "&#36;"})
# An option that a note names, such as `bounds=`.
_CODE = re.compile(r"`(\w+=[^`]*)`")


def _with_arrow(column: ShownColumn, heading: str) -> str:
    return f"{heading} {column.arrow}".rstrip()


class _Markup(NamedTuple):
    """How a format writes the parts of a table."""

    label: Callable[[str], str]  # Escapes a name.
    number: Callable[[str], str]
    marks: Mapping[str, str]  # For each mark, a template for the cell.
    interval: str = " {}"  # A template for what follows the cell.
    heading: Callable[[ShownColumn, str], str] = _with_arrow  # Of a column of estimates.


_TEXT = _Markup(str, str, {"best": "{}*", "tied": "{}~", "": "{} "})


def table(title: str, frame: pd.DataFrame, interval: str) -> ShownTable:
    """Round `frame` for reading. Its columns are labels, an estimate, `low`, `high`, and the rest.

    `low` and `high` become one column, with the heading `interval`.
    """
    names = list(frame.columns)
    start = names.index("low") - 1
    cells = {name: [printable(label) for label in frame[name]] for name in names[:start]}
    cells[names[start]], cells[interval] = with_same_digits(
        frame.iloc[:, start : start + 3].to_numpy()
    )
    for name in names[start + 3 :]:
        cells[name] = list(map(p_value if name.startswith("p_") else str, frame[name]))
    columns = [ShownColumn([name, *cells[name]], i >= start) for i, name in enumerate(cells)]
    return ShownTable(printable(title), columns)


def plain(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str | float]], digits: int = 15
) -> ShownTable:
    """A table of text and numbers that have no intervals."""

    def cell(value: str | float) -> str:
        if isinstance(value, str):
            return printable(value)
        return "n/a" if math.isnan(value) else f"{value:.{digits}g}"

    columns = []
    for at, name in enumerate(header):
        numeric = not any(isinstance(row[at], str) for row in rows)
        columns.append(ShownColumn([printable(name), *(cell(row[at]) for row in rows)], numeric))
    return ShownTable(printable(title), columns)


def label_column(heading: str, labels: Iterable[object]) -> ShownColumn:
    """A column of names, such as those of the policies."""
    return ShownColumn([printable(label) for label in (heading, *labels)], numeric=False)


def estimates(heading: str, rows: np.ndarray, arrow: str) -> ShownColumn:
    """A column with a value and its interval in each cell, from rows of value, low and high."""
    values, intervals = with_same_digits(rows)
    intervals = ["" if interval == "n/a" else interval for interval in intervals]
    return ShownColumn([printable(heading), *values], True, intervals, [""] * len(rows), arrow)


def text(tables: Sequence[ShownTable]) -> str:
    """For a terminal, with "*" after the best and "~" after those tied with it."""
    blocks = []
    for table in tables:
        header, *rows = _aligned(table.columns, _TEXT)
        lines = ["  ".join(row) for row in (header, *rows)]
        if table.rule:
            lines.insert(1 + table.rule, "-" * _width(lines[0]))
        if table.groups:
            widths = iter(map(_width, header))
            spans = [(name, sum(next(widths) + 2 for _ in own)) for name, own in table.groups]
            lines.insert(0, "".join(_padded(name, width) for name, width in spans))
        footnote = textwrap.wrap(table.explained("*", "~"), 100)
        blocks.append([table.title, *(line.rstrip() for line in lines), *footnote])
    return "\n\n".join(map("\n".join, blocks))


def with_notes(tables: Sequence[ShownTable], notes: Sequence[str]) -> str:
    """The tables as text, with the notes under them."""
    return "\n".join([text(tables), "", *(f"Note: {note}" for note in notes)]).rstrip()


def markdown(tables: Sequence[ShownTable]) -> str:
    # Of the tags that underline, GitHub keeps only this one.
    style = _Markup(_markdown_text, str, {"best": "**{}**", "tied": "<ins>{}</ins>", "": "{}"})
    blocks = []
    for table in tables:
        columns = list(map(_group_in_heading, table.columns))
        header, *rows = _aligned(columns, style)
        rule = tuple(
            "-" * (len(heading) - 1) + (":" if column.numeric else "-")
            for heading, column in zip(header, columns, strict=True)
        )
        if table.rule:  # Markdown has no rule between rows.
            rows.insert(table.rule, tuple(_padded("───", len(heading)) for heading in header))
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        footnote = ["", _markdown_text(table.explained())] if table.footnote else []
        blocks.append([f"**{_markdown_text(table.title.strip())}**", "", *lines, *footnote])
    return "\n\n".join(map("\n".join, blocks))


def latex(tables: Sequence[ShownTable]) -> str:
    """A `tabular` for each table, for the `booktabs` package."""
    marks = {"best": r"{{\boldmath{}}}", "tied": r"\underline{{{}}}", "": "{}"}
    style = _Markup(_latex_text, _latex_number, marks, r" & {{\scriptsize {}}}", _latex_heading)
    blocks = []
    for table in tables:
        header, *rows = (" & ".join(row) + r" \\" for row in _aligned(table.columns, style))
        if table.rule:
            rows.insert(table.rule, r"\midrule")
        layout = "".join(map(_latex_alignment, table.columns))
        # Broken into lines about as wide as the table, or it would stretch the last column.
        letters = _width("  ".join(_aligned(table.columns, _TEXT)[0]))
        across = rf"\multicolumn{{{_span(table.columns)}}}{{l}}"
        footnote = [
            rf"{across}{{\scriptsize {_latex_text(line)}}} \\[-3pt]"
            for line in textwrap.wrap(table.explained(), letters)
        ]
        top = [f"% {_latex_text(table.title)}", rf"\begin{{tabular}}{{{layout}}}", r"\toprule"]
        body = [*_latex_groups(table), header, r"\midrule", *rows, r"\bottomrule"]
        blocks.append([*top, *body, *footnote, r"\end{tabular}"])
    return "\n\n".join(map("\n".join, blocks))


def html(template: str, **values: object) -> str:
    """Fill one of the templates beside this file."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("rri_metrics", "compare/_show"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # In what it returns, text and options take turns.
    environment.filters["around_code"] = _CODE.split
    environment.filters.update(printable=printable, words=words)
    return environment.get_template(template).render(**values)


def csv(frame: pd.DataFrame) -> str:
    """All digits. An apostrophe keeps a spreadsheet from running a label as a formula."""
    # A spreadsheet that splits at semicolons starts a cell inside the label.
    formula = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")

    @cache  # A long table repeats its labels.
    def quoted(label: str) -> str:
        return formula.sub(r"\1'", printable(label))

    def harmless(cell: object) -> object:
        return quoted(cell) if isinstance(cell, str) else cell

    labels = frame.select_dtypes(exclude=["number", "bool"]).astype(object).map(harmless)
    frame = frame.assign(**labels).rename(columns=harmless)
    return frame.to_csv(index=False, lineterminator="\n").removesuffix("\n")


def _group_in_heading(column: ShownColumn) -> ShownColumn:
    """Markdown has only one row of headings."""
    if not column.group:
        return column
    heading, *body = column.cells
    return column._replace(cells=[f"{column.group}: {heading}", *body])


def _markdown_text(label: str) -> str:
    label = label.translate(_MARKDOWN_ENTITIES)
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", label)


def _latex_text(label: str) -> str:
    # LaTeX would join two hyphens into a dash.
    return re.sub(r"-(?=-)", "-{}", label.translate(_LATEX))


def _latex_number(cell: str) -> str:
    """In math mode, with 1e-05 as a power of ten."""
    if cell in ("n/a", ""):
        return cell
    return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", cell) + "$"


def _latex_alignment(column: ShownColumn) -> str:
    if column.marks:  # The means, and close beside them their intervals.
        return r"r@{\ }l"
    return "r" if column.numeric else "l"


def _latex_heading(column: ShownColumn, text: str) -> str:
    arrow = {"↑": r" $\uparrow$", "↓": r" $\downarrow$", "": ""}[column.arrow]
    return rf"\multicolumn{{2}}{{c}}{{{text}{arrow}}}"


def _latex_groups(table: ShownTable) -> list[str]:
    """The row of upper headings and the rules under them, if there are any."""
    headings, rules, done = [], "", 0
    for name, columns in table.groups:
        span = _span(columns)
        headings.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex_text(name)}}}")
        rules += rf"\cmidrule(lr){{{done + 1}-{done + span}}}" if name else ""
        done += span
    return [" & ".join(headings) + r" \\", rules] if headings else []


def _span(columns: Sequence[ShownColumn]) -> int:
    """In LaTeX, an interval has a column to itself, so that the means line up."""
    return sum(2 if column.marks else 1 for column in columns)


def _aligned(columns: list[ShownColumn], style: _Markup) -> list[tuple[str, ...]]:
    """The rows, with each cell escaped and padded to its column's width."""
    padded = []
    for column in columns:
        heading, *body = column.cells
        heading = style.label(heading)
        body = list(map(style.number if column.numeric else style.label, body))
        if column.marks:
            heading = style.heading(column, heading)
            means = [style.marks[m].format(x) for m, x in zip(column.marks, body, strict=True)]
            ends = [style.interval.format(style.number(x)) for x in column.intervals]
            left, right = (max(map(len, part)) for part in (means, ends))
            body = [a.rjust(left) + b.ljust(right) for a, b in zip(means, ends, strict=True)]
        width = max(map(_width, [column.group, heading, *body]))
        flush_right = column.numeric and not column.marks
        padded.append([_padded(cell, width, flush_right) for cell in (heading, *body)])
    return list(zip(*padded, strict=True))


def _padded(cell: str, width: int, flush_right: bool = False) -> str:
    gap = " " * (width - _width(cell))
    return gap + cell if flush_right else cell + gap


def _width(cell: str) -> int:
    """In terminal columns: East Asian letters take two."""
    return sum(1 + is_wide(char) for char in cell)
