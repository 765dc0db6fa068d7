"""A Markdown table, with or without text around it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from rri_metrics._results._cells import trim
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._source import Cells, Source, miscounted, resemblance
from rri_metrics._results._text import Text


def is_markdown(head: Sequence[str], delimited: Source) -> bool:
    """Whether the header that was found has bars between its cells and a rule below it."""
    below = filter(trim, head[delimited.header_line :])
    return delimited.separator == "|" and _is_rule(next(below, ""))


def markdown_source(
    text: Text, delimited: Source, names: Sequence[str], feedback: Feedback
) -> Source:
    """The rows of all tables that have this header. It was found by its `names`."""
    start = delimited.header_line or 1
    first = start, next(islice(text.lines(), start - 1, None))
    filled = (numbered for numbered in _shown(text.lines()) if numbered[0] > start)
    header = _cells(first[1])

    def rows(positions: Sequence[int]) -> Cells:
        is_ours, above = True, -1
        for (number, line), (_, below) in pairwise(chain([first], filled, [(0, "")])):
            if "|" not in line:
                continue
            cells = _cells(line)
            # Within a table, a rule only sets rows apart.
            if _is_rule(below) and number > above + 1:
                is_ours = cells == header
                if not is_ours and resemblance(cells, names)[0] >= resemblance(header, names)[0]:
                    feedback.note(
                        f"skipped the table in line {number}, whose header differs from that in "
                        f"line {first[0]}."
                    )
            above = number
            if is_ours and any(cells) and cells != header and not _is_rule(line):
                if len(cells) != len(header):
                    raise miscounted(cells, number, len(header), "the header")
                yield number, [cells[position] for position in positions]

    return delimited._replace(format="Markdown", header=header, rows=rows)


def _shown(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines that are neither empty nor commented out."""
    hidden = False
    for number, line in enumerate(lines, 1):
        hidden = hidden or trim(line).startswith("<!--")
        if trim(line) and not hidden:
            yield number, line
        hidden = hidden and "-->" not in line


def _is_rule(line: str) -> bool:
    return "|" in line and "-" in line and not trim(line).strip("|-: \t")


def _cells(line: str) -> list[str]:
    inside = re.sub(r"^\||(?<!\\)\|$", "", trim(line))
    # A backslash makes the punctuation after it plain text.
    cells = re.split(r"(?<!\\)\|", inside)
    return [re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", cell.strip()) for cell in cells]
