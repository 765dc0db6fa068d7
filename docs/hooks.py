"""Typeset formulas as MathML when the manual is built, so that reading it needs no network."""

import html
import re

from latex2mathml.converter import convert

FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def typeset(match: re.Match[str]) -> str:
    return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")


def on_page_content(content: str, **_: object) -> str:
    return FORMULA.sub(typeset, content)
