"""Names with placeholders, such as `seed_{seed:d}`, whose parts become labels."""

import fnmatch
import re
from itertools import product

from rri_metrics._results._cells import as_label

PLACEHOLDER = r"\{(?P<name>[^{}:,/]+)(?::(?P<kind>[^{}]*))?\}"
WILDCARD = r"(?<![^/])\*\*(?:/|$)|\*+|\?|\[!?\]?[^\]/]*\]"
# The placeholder that joins files into one resumed run, and is no label.
PART = "part"
_KINDS = {"d": "[0-9]", "w": r"\w"}


class Pattern:
    """Text with placeholders such as `{policy}`, and with `wildcards` those of a glob too.

    In a path, a placeholder or wildcard stays within the name of one file or folder.
    """

    def __init__(self, text: str, *, wildcards: bool = False, is_path: bool = False) -> None:
        self.text = text
        self.names = list(dict.fromkeys(m["name"] for m in re.finditer(PLACEHOLDER, text)))
        self._wildcards = wildcards or is_path
        self._letter = "[^/]" if is_path else "."
        # A name splits in two ways if it matters whether its parts take much or little.
        self._readings = [self._compile(*lazy) for lazy in product(["?", ""], repeat=2)]

    def match(self, name: str) -> dict[str, str] | None:
        """The label for each placeholder, or None if the whole of `name` does not match."""
        matches = filter(None, (reading.fullmatch(name) for reading in self._readings))
        splits = [
            dict(zip(self.names, map(as_label, groups), strict=True))
            for groups in dict.fromkeys(match.groups() for match in matches)
        ]
        if len(splits) > 1:
            raise ValueError(
                f"{name!r} fits {self.text!r} in two ways: {splits[0]} and {splits[1]}. Narrow a "
                "placeholder: {name:w} takes only letters, digits and _, and {name:d} only digits."
            )
        return splits[0] if splits else None

    def _compile(self, lazy_labels: str, lazy_wildcards: str) -> re.Pattern[str]:
        wildcard = f"|(?P<wildcard>{WILDCARD})" if self._wildcards else ""
        parts = []
        seen: set[str] = set()
        for token in re.finditer(f"{PLACEHOLDER}{wildcard}|.", self.text, re.DOTALL):
            name, kind = token["name"], token["kind"]
            if kind not in (None, *_KINDS):
                raise ValueError(
                    f"Expected {{{name}}}, {{{name}:d}} or {{{name}:w}}, got {token[0]}."
                )
            if name in seen:
                parts.append(f"(?P=label{self.names.index(name)})")
            elif name:
                letter = _KINDS.get(kind, self._letter)
                parts.append(f"(?P<label{len(seen)}>{letter}+{lazy_labels})")
                seen.add(name)
            elif token.lastgroup == "wildcard":
                is_last = token.end() == len(self.text)
                parts.append(self._wildcard(token[0], is_last, lazy_wildcards))
            else:
                parts.append(re.escape(token[0]))
        return re.compile("".join(parts), re.DOTALL)

    def _wildcard(self, text: str, is_last: bool, lazy: str) -> str:
        if text == "**/":
            return f"(?:[^/]+/)*{lazy}"
        if text == "**" and is_last:
            return ".*"
        if text.startswith("*"):
            return f"{self._letter}*{lazy}"
        return "(?!/)" + fnmatch.translate(text)[:-2]  # Without its anchor at the end.
