"""Results as text, Markdown, LaTeX and CSV, in which labels stay text."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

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


class Column(NamedTuple):
    cells: list[str]  # The heading comes first.
    numeric: bool


class Table(NamedTuple):
    title: str
    columns: list[Column]


def printable(label: object) -> str:
    """`label` on one line, with its control characters spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda c: ascii(c[0])[1:-1], str(label))


def table(title: str, frame: pd.DataFrame, interval: str) -> Table:
    """Round `frame` for reading: labels, then an estimate, `low` and `high`, then the rest."""
    names = list(frame.columns)
    start = names.index("low") - 1
    estimates = frame.iloc[:, start : start + 3].to_numpy()
    number = _number_format(estimates)
    cells = {name: [printable(label) for label in frame[name]] for name in names[:start]}
    cells[names[start]] = [number(value) for value in estimates[:, 0]]
    cells[interval] = [
        "n/a" if math.isnan(low) else f"[{number(low)}, {number(high)}]"
        for _, low, high in estimates
    ]
    for name in names[start + 3 :]:
        cells[name] = list(map(_p_value if name.startswith("p_") else str, frame[name]))
    columns = [Column([name, *cells[name]], i >= start) for i, name in enumerate(cells)]
    return Table(printable(title), columns)


def text(tables: Sequence[Table]) -> str:
    blocks = [[title, *map("  ".join, _aligned(columns, str, str))] for title, columns in tables]
    return "\n\n".join(map("\n".join, blocks))


def markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for title, columns in tables:
        header, *rows = _aligned(columns, _markdown_text, str)
        rule = [
            "-" * (len(heading) - 1) + (":" if column.numeric else "-")
            for heading, column in zip(header, columns, strict=True)
        ]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        blocks.append([f"**{_markdown_text(title.strip())}**", "", *lines])
    return "\n\n".join(map("\n".join, blocks))


def latex(tables: Sequence[Table]) -> str:
    blocks = []
    for title, columns in tables:
        header, *rows = (
            " & ".join(row) + r" \\" for row in _aligned(columns, _latex_text, _latex_number)
        )
        layout = "".join("r" if column.numeric else "l" for column in columns)
        top = [f"% {_latex_text(title)}", rf"\begin{{tabular}}{{{layout}}}", r"\toprule"]
        blocks.append([*top, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])
    return "\n\n".join(map("\n".join, blocks))


def csv(frame: pd.DataFrame) -> str:
    """All digits. An apostrophe keeps a spreadsheet from running a label as a formula."""
    # A spreadsheet that splits at semicolons starts a cell inside the label.
    formula = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")
    labels = [formula.sub(r"\1'", printable(label)) for label in frame["policy"]]
    return frame.assign(policy=labels).to_csv(index=False, lineterminator="\n").removesuffix("\n")


def _number_format(estimates: np.ndarray) -> Callable[[float], str]:
    """Three digits of the largest number, or more to show two of the narrowest interval."""
    largest = abs(estimates[np.isfinite(estimates)]).max(initial=0) or 1
    widths = estimates[:, 2] - estimates[:, 1]
    finest = widths[widths > 1e-9 * largest].min(initial=largest / 10)
    decimals = 1 - math.floor(math.log10(finest))
    if 1e-4 <= largest < 1e9:
        spec = f".{max(decimals, 0)}f"
    else:
        spec = f".{decimals + math.floor(math.log10(largest))}e"
    # Adding 0.0 takes the sign off a number that rounds to zero.
    return lambda value: "n/a" if math.isnan(value) else f"{float(f'{value:{spec}}') + 0.0:{spec}}"


def _p_value(p: float) -> str:
    return "n/a" if math.isnan(p) else "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _markdown_text(label: str) -> str:
    # Entities, because not every dialect takes a backslash before these.
    label = re.sub(
        r"[&<~$]", lambda c: {"&": "&amp;", "<": "&lt;"}.get(c[0], f"&#{ord(c[0])};"), label
    )
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", label)


def _latex_text(label: str) -> str:
    return re.sub(r"-(?=-)", "-{}", label.translate(_LATEX))


def _latex_number(cell: str) -> str:
    return (
        cell if cell == "n/a" else "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", cell) + "$"
    )


def _aligned(
    columns: list[Column], label: Callable[[str], str], number: Callable[[str], str]
) -> list[tuple[str, ...]]:
    """The rows, with each cell escaped and padded to its column's width."""
    padded = []
    for (heading, *body), numeric in columns:
        cells = [label(heading), *map(number if numeric else label, body)]
        width = max(map(_width, cells))
        gaps = [" " * (width - _width(cell)) for cell in cells]
        padded.append([g + c if numeric else c + g for c, g in zip(cells, gaps, strict=True)])
    return list(zip(*padded, strict=True))


def _width(cell: str) -> int:
    """In terminal columns: East Asian letters take two."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in cell)
