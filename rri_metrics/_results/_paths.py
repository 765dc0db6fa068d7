"""Find the files that patterns name, and the labels that their placeholders stand for."""

import glob
import os
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rri_metrics._notes import Note
from rri_metrics._results import _limits
from rri_metrics._results._advice import about_folder
from rri_metrics._results._patterns import PLACEHOLDER, WILDCARD, Pattern
from rri_metrics._wording import some

# What lies beside the file of an open `RLRun`.
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal", "-lock")
_INTO_A_DOCUMENT = re.compile(r"(.*?\.jsonl?(?:\.gz)?)/(.+)", re.IGNORECASE)


class ResultFile(NamedTuple):
    path: str
    size: int
    labels: dict[str, str]
    pattern: str = ""  # That which found it.
    keys: tuple[Pattern, ...] = ()  # The rest of the pattern, for the keys of a JSON document.


def find_files(
    paths: Sequence[str], notes: list[Note], skip: Collection[str] = ()
) -> list[ResultFile]:
    """The files of each path, sorted by name. Raises at a limit, and if two paths share a file.

    A pattern passes over the files whose real paths are in `skip`, if others match.
    """
    files: list[ResultFile] = []
    for path in paths:
        files += files_of(path, notes, skip)
        _check_count(len(files), paths)
    if (size := sum(file.size for file in files)) > _limits.BYTES:
        raise ValueError(f"{some(paths)}: {size:,} bytes, but the limit is {_limits.BYTES:,}.")
    seen: dict[tuple[str, ...], ResultFile] = {}
    for file in files:
        first = seen.setdefault((os.path.realpath(file.path), *(x.text for x in file.keys)), file)
        if first is not file:
            also = f", also as {first.path}" if first.path != file.path else ""
            raise ValueError(f"{file.path} is given twice{also}, so its rows would count twice.")
    return files


def files_of(path: str, notes: list[Note], skip: Collection[str] = ()) -> list[ResultFile]:
    """The file of that name, or else all that match it."""
    if not os.path.exists(path):
        path = os.path.expanduser(path)  # The quotes around a pattern keep the shell from it.
    if os.path.isdir(path):
        raise ValueError(about_folder(path, files_below(path)))
    if os.path.exists(path):
        return [ResultFile(path, os.path.getsize(path), {}, path)]
    if (split := _INTO_A_DOCUMENT.fullmatch(path)) and (files := _matches(split[1], notes, skip)):
        keys = tuple(Pattern(key, wildcards=True) for key in split[2].split("/") if key)
        return [file._replace(keys=keys) for file in files]
    if not re.search(f"{PLACEHOLDER}|{WILDCARD}", path):
        os.stat(path)  # Raises, and says what is missing.
    if files := _matches(path, notes, skip):
        return files
    folder, _ = _split(path)
    found = about_folder(folder, files_below(folder)) if folder not in ("", os.sep) else ""
    raise ValueError(
        f"No file matches {path!r}. {found or 'A pattern must reach down to the names of files.'}"
    )


def files_below(folder: str) -> Iterator[str]:
    """The regular files at any depth."""
    return filter(os.path.isfile, _glob(folder, ["**"]))


def _check_count(count: int, paths: Sequence[str]) -> None:
    if count > _limits.FILES:
        raise ValueError(f"{some(paths)}: more than the limit of {_limits.FILES:,} files.")


def _split(path: str) -> tuple[str, str]:
    """The folder that exists, whatever brackets its name has, and the pattern within it."""
    folder = os.path.dirname(path)
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder, re.sub("/+", "/", path[len(folder) :].replace(os.sep, "/")).lstrip("/")


def _matches(path: str, notes: list[Note], skip: Collection[str]) -> list[ResultFile]:
    found = list(islice(_all_matches(path, notes), _limits.FILES + 1))
    _check_count(len(found), [path])
    # A link such as `latest` repeats a run, which keeps its own name.
    once: dict[str, ResultFile] = {}
    for file in sorted(found, key=lambda file: (_links(file.path), file.path)):
        once.setdefault(os.path.realpath(file.path), file)
    kept = [file for real, file in once.items() if real not in skip]
    return sorted(kept or once.values(), key=lambda file: file.path)


def _links(path: str) -> int:
    """How many links the path goes through."""
    parent = os.path.dirname(path)
    return 0 if parent == path else os.path.islink(path) + _links(parent)


def _all_matches(path: str, notes: list[Note]) -> Iterator[ResultFile]:
    folder, rest = _split(path)
    pattern = Pattern(rest, is_path=True)
    for found in _glob(folder, re.sub(PLACEHOLDER, "?*", rest).split("/")):
        if os.path.exists(found) and not os.path.isfile(found):
            continue
        labels = pattern.match(found[len(folder) :].replace(os.sep, "/").lstrip("/"))
        if labels is None:
            continue
        if os.path.exists(found):
            yield ResultFile(found, os.path.getsize(found), labels, path)
        else:
            notes.append(Note(f"{found}: skipped, because it is a link that leads nowhere."))


def _glob(path: str, parts: Sequence[str]) -> Iterator[str]:
    """As `glob.iglob`, whose `**` would follow a loop of links."""
    if not parts:
        if not path.endswith(_SQLITE_SIDE_FILES):
            yield path
    elif parts[0] == "**":
        for folder in _folders(path):
            yield from _glob(folder, parts[1:] or ["*"])
    else:
        for name in glob.iglob(parts[0], root_dir=path or None):
            yield from _glob(os.path.join(path, name), parts[1:])


def _folders(top: str) -> Iterator[str]:
    """`top` and the folders below it, each once: by its own name, or else through a link."""
    waiting, seen = deque([top]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        yield folder
        for name in glob.iglob(f"*{os.sep}", root_dir=folder or None):
            child = os.path.join(folder, name.rstrip(os.sep))
            if not os.path.islink(child):
                waiting.appendleft(child)
            elif not real.startswith(os.path.join(os.path.realpath(child), "")):  # Not upwards.
                waiting.append(child)
