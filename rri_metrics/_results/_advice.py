"""Propose patterns: for the files of a folder, and for runs that a pattern does not tell apart."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice, takewhile
from pathlib import Path

from rri_metrics._results._names import plays
from rri_metrics._results._patterns import PART, PLACEHOLDER, WILDCARD
from rri_metrics._wording import counted, listed

_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".ndjson"}
_SUFFIXES = {*_TEXT_SUFFIXES, ".parquet", ".xlsx", ".npy", ".npz", ".db", ".sqlite"}
_EVENTS = "*tfevents*"
_FILES_SEEN = 20_000


def looks_like_results(path: str) -> bool:
    """By its name. A folder of runs holds checkpoints, videos and the like too."""
    return _suffix(path) in (_EVENTS, *_SUFFIXES)


def about_folder(folder: str, files: Iterable[str]) -> str:
    """Which result files are among the `files` of `folder`, with a pattern for each kind."""
    kinds = _kinds(sorted(filter(looks_like_results, islice(files, _FILES_SEEN))))
    if not kinds:
        return f"{folder} is a folder with no file whose name is that of a result file."
    offers = []
    for paths in sorted(kinds, key=len, reverse=True):
        parts = [Path(os.path.relpath(path, folder)).parts for path in paths]
        pattern = os.path.join(folder, *_pattern(parts))
        example = f", such as {paths[0]}" if pattern != paths[0] else ""
        offers.append(f"{pattern!r} ({counted(len(paths), 'file')}{example})")
    return (
        f"{folder} is a folder. Name its result files by a pattern, with each placeholder named "
        f"for what it stands for: {listed(offers, '; ', 6)}."
    )


def with_placeholder(pattern: str, paths: Sequence[str], name: str) -> str:
    """`pattern` with `{name}` in the first place where the `paths` that it found differ."""
    by_path = [Path(path).parts for path in paths]
    parts = list(Path(pattern).parts)
    if "**" in parts:  # It becomes as many folders as the first path has.
        at = parts.index("**")
        parts = [part for part in parts if part != "**"]
        parts[at:at] = ["*"] * (len(by_path[0]) - len(parts))
    differing = [
        at
        for at, part in enumerate(parts)
        if len({own[at : at + 1] for own in by_path}) > 1
        and (re.search(WILDCARD, part) or not re.search(PLACEHOLDER, part))
    ]
    for at in differing:
        filler = f"{{{name}}}" if at == differing[0] else "*"
        filled, found = re.subn(f"(?:{WILDCARD})+", filler, parts[at], count=1)
        parts[at] = filled if found else filler
    return os.path.join(*parts)


def free_name(labels: Collection[str]) -> str:
    """A name for one more placeholder."""
    roles = (role for role in ("run", "policy") if not plays(role, labels))
    return next(name for name in chain(roles, _variants()) if name not in labels)


def _variants() -> Iterator[str]:
    return chain(["variant"], (f"variant_{number}" for number in count(2)))


def _suffix(path: str) -> str:
    name = os.path.basename(path).lower()
    return _EVENTS if "tfevents" in name else os.path.splitext(name.removesuffix(".gz"))[1]


def _kinds(paths: Sequence[str]) -> list[list[str]]:
    """Files at one depth are of a kind if their names are alike, or else their first words."""
    by_name = defaultdict(list)
    for path in paths:
        name = re.sub(r"\d+", "", os.path.basename(path))
        by_name[len(Path(path).parts), name].append(path)
    kinds: defaultdict[object, list[str]] = defaultdict(list)
    for (depth, _), alike in by_name.items():
        kinds[depth, _suffix(alike[0]), _first_word(alike[0])] += alike
    return list(kinds.values())


def _first_word(path: str) -> bytes:
    if _suffix(path) in _TEXT_SUFFIXES and not path.endswith(".gz"):
        with suppress(OSError), open(path, "rb") as file:
            return b"".join(re.findall(rb"[A-Za-z_]+", file.read(200))[:1])
    return b""


def _pattern(paths: Sequence[Sequence[str]]) -> list[str]:
    """For the parts of equally deep paths: a placeholder wherever they differ."""
    words = chain(["policy", "task"], _variants())
    numbers = chain(["seed"], (f"number_{number}" for number in count(2)))
    return [_name_pattern(set(names), words, numbers) for names in zip(*paths, strict=True)]


def _name_pattern(names: set[str], words: Iterator[str], numbers: Iterator[str]) -> str:
    """`words` and `numbers` give the names of placeholders for each."""
    if "tfevents" in min(names):
        return _EVENTS
    if len(names) == 1:
        return glob.escape(min(names))
    if all(re.fullmatch(r"[^-]+-v\d+", name) for name in names):  # As Gymnasium names them.
        return f"{{{next(words)}}}"
    start, end = _shared_ends(names)
    end = re.sub(r"^-v\d+", "", end)  # The version of an environment is part of its name.
    middles = [name[len(start) : len(name) - len(end)] for name in names]
    if all(map(str.isdecimal, middles)):
        if start == "rank_" or end == ".monitor.csv":
            middle = "*"
        else:
            middle = f"{{{PART if start == 'version_' else next(numbers)}}}"
    elif mark := _only_match(r".+?([_-](?:seed[_-]?|s)?)\d+", middles):  # As in PPO_1 and SAC_2.
        middle = f"{{{next(words)}}}{mark}{{{next(numbers)}:d}}"
    elif _is_grid([middle.partition("-") for middle in middles]):  # As in ppo-Ant and sac-Hopper.
        middle = f"{{{next(words)}:w}}-{{{next(words)}}}"
    else:
        middle = f"{{{next(words)}}}"
    return glob.escape(start) + middle + glob.escape(end)


def _only_match(pattern: str, names: Iterable[str]) -> str | None:
    """The group of `pattern`, if all names fit and agree on it."""
    found = {match and match[1] for match in map(re.compile(pattern).fullmatch, names)}
    return found.pop() if len(found) == 1 else None


def _is_grid(splits: Sequence[tuple[str, str, str]]) -> bool:
    """Whether the names are all pairs of some first and some second halves."""
    firsts, _, seconds = map(set, zip(*splits, strict=True))
    is_words = all(re.fullmatch(r"\w+", first) for first in firsts) and "" not in seconds
    return is_words and len(firsts) * len(seconds) == len(splits)


def _shared_ends(names: Collection[str]) -> tuple[str, str]:
    """The words that all names start with, and those that they end with."""
    words = [re.findall(r"[^\W\d_]+|\d+|.", name, re.DOTALL) for name in names]
    spare = min(map(len, words)) - 1  # A placeholder needs something to stand for.
    start = _shared_start(words)[:spare]
    end = _shared_start([own[::-1] for own in words])[: spare - len(start)]
    return "".join(start), "".join(reversed(end))


def _shared_start(lists: Sequence[list[str]]) -> list[str]:
    places = takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))
    return [items[0] for items in places]
