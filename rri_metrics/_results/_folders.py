"""Logs in different folders are different runs, unless they are ranks or parts of one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rri_metrics._results._advice import free_name, with_placeholder
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._patterns import PART
from rri_metrics._wording import some


class RunFile(NamedTuple):
    """A file that holds a score of the run with these labels."""

    file: ResultFile
    labels: Mapping[str, str]
    score: str
    home: str  # What all files of a run share.
    is_snapshot: bool = False  # A table of one step. Such tables may lie in a folder per step.


def folder_and_rank(path: str) -> tuple[str, int | None]:
    """The folder of a file's run, and its rank if it is in a folder `rank_<n>` of that."""
    folder = os.path.dirname(os.path.abspath(path))
    if rank := re.fullmatch("rank_([0-9]{1,9})", os.path.basename(folder)):
        return os.path.dirname(folder), int(rank[1])
    return folder, None


def check_homes(files: Iterable[RunFile]) -> None:
    """Raise if files of different homes hold a score under the same labels."""
    homes: defaultdict[object, dict[str, RunFile]] = defaultdict(dict)
    for own in files:
        run = frozenset(own.labels.items()), own.file.labels.get(PART), own.score
        if own.home not in homes[run] or not own.is_snapshot:
            homes[run][own.home] = own
    for found in homes.values():
        if len(found) > 1 and not all(own.is_snapshot for own in found.values()):
            raise different_runs(list(found.values()))


def different_runs(files: Sequence[RunFile]) -> ValueError:
    first, paths = files[0], [own.file.path for own in files]
    found = f"{some(paths, 3)} hold {first.score!r} under the same labels, but are different runs."
    if len({len(Path(path).parts) for path in paths}) > 1:  # No one pattern would find them all.
        return ValueError(f"{found} Read those of one depth, with a placeholder for each folder.")
    inside = "".join(f"/{key.text}" for key in first.file.keys)
    apart, joined = (
        with_placeholder(first.file.pattern, paths, name) + inside
        for name in (free_name(first.labels), PART)
    )
    resumed = "" if PART in first.file.labels else f" If they are one resumed run: {joined!r}."
    return ValueError(f"{found} Tell them apart with a placeholder: {apart!r}.{resumed}")
