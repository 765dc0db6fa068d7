"""Find the files that globs name, and the labels that their placeholders stand for."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from rri_metrics._results import _limits
from rri_metrics._results._cells import as_label
from rri_metrics._wording import some

_PLACEHOLDER = r"\{(?P<name>[^{}:,/]+)(?::(?P<kind>[^{}]*))?\}"
_WILDCARD = r"(?<![^/])\*\*(?:/|$)|\*+|\?|\[!?\]?[^\]/]*\]"
_KINDS = {"d": "[0-9]", "w": r"\w"}
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")


class File(NamedTuple):
    path: str
    size: int
    labels: dict[str, str]


class Pattern:
    """Text with placeholders such as `{policy}`. In a path, wildcards work too."""

    def __init__(self, text: str, *, is_path: bool = False) -> None:
        self.text, self._is_path = text, is_path
        self.names = list(dict.fromkeys(m["name"] for m in re.finditer(_PLACEHOLDER, text)))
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
        tokens = (
            f"{_PLACEHOLDER}|(?P<wildcard>{_WILDCARD})|." if self._is_path else _PLACEHOLDER + "|."
        )
        parts = []
        seen: set[str] = set()
        for token in re.finditer(tokens, self.text, re.DOTALL):
            name, kind = token["name"], token["kind"]
            if kind not in (None, *_KINDS):
                raise ValueError(
                    f"Expected {{{name}}}, {{{name}:d}} or {{{name}:w}}, got {token[0]}."
                )
            if name in seen:
                parts.append(f"(?P=label{self.names.index(name)})")
            elif name:
                letter = _KINDS.get(kind, "[^/]" if self._is_path else ".")
                parts.append(f"(?P<label{len(seen)}>{letter}+{lazy_labels})")
                seen.add(name)
            elif token.lastgroup == "wildcard":
                parts.append(_wildcard(token[0], token.end() == len(self.text), lazy_wildcards))
            else:
                parts.append(re.escape(token[0]))
        return re.compile("".join(parts), re.DOTALL)


def _wildcard(text: str, is_last: bool, lazy: str) -> str:
    if text == "**/":
        return f"(?:[^/]+/)*{lazy}"
    if text.startswith("*"):
        return ".*" if is_last and text == "**" else f"[^/]*{lazy}"
    return "(?!/)" + fnmatch.translate(text)[:-2]  # Without its anchor at the end.


def find_files(paths: Sequence[str], *, once: bool = True) -> list[File]:
    """The files of each path, sorted by name. Raises at a limit, and with `once` at a repeat."""
    files: list[File] = []
    for path in paths:
        found = sorted(islice(_matches(path), _limits.FILES + 1))
        if not found:
            raise ValueError(
                f"No file matches {path!r}. A pattern must reach down to the names of the files."
            )
        files += found
        if len(files) > _limits.FILES:
            raise ValueError(f"{some(paths)}: more than the limit of {_limits.FILES:,} files.")
    if (size := sum(file.size for file in files)) > _limits.BYTES:
        raise ValueError(f"{some(paths)}: {size:,} bytes, but the limit is {_limits.BYTES:,}.")
    seen: dict[str, File] = {}
    for file in files:
        first = seen.setdefault(os.path.realpath(file.path), file)
        if once and first is not file:
            also = f", also as {first.path}" * (first.path != file.path)
            raise ValueError(f"{file.path} is given twice{also}, so its rows would count twice.")
    return files


def _matches(path: str) -> Iterator[File]:
    if not os.path.exists(path):
        path = os.path.expanduser(path)  # The quotes around a pattern keep the shell from it.
    if os.path.isdir(path):
        example = os.path.join(path, "{policy}", "{seed}", "*")
        raise ValueError(f"{path}: Is a directory. Name its files by a pattern, like {example!r}.")
    if os.path.exists(path) or not re.search(f"{_PLACEHOLDER}|{_WILDCARD}", path):
        yield File(path, os.path.getsize(path), {})
        return
    # A folder that exists is taken literally too, whatever brackets its name has.
    folder = os.path.dirname(path)
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    rest = re.sub("/+", "/", path[len(folder) :].replace(os.sep, "/")).lstrip("/")
    pattern = Pattern(rest, is_path=True)
    for name in glob.iglob(
        re.sub(_PLACEHOLDER, "?*", rest), root_dir=folder or None, recursive=True
    ):
        found = os.path.join(folder, name)
        if os.path.isdir(found) or name.endswith(_SQLITE_SIDE_FILES):
            continue
        if (labels := pattern.match(name.replace(os.sep, "/"))) is not None:
            # A broken link fails only when it is opened, so that `list` can go on.
            yield File(found, os.path.getsize(found) if os.path.exists(found) else 0, labels)
