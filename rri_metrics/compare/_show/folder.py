"""Replace the files of a report, all of them or none, and never anyone else's.

A hidden list in the folder holds the SHA-256 of what was written. A file that is not on it, or
that was edited since, is the user's. A hidden lock makes reports into one folder take turns.
"""

import hashlib
import json
import os
import sqlite3
import tempfile
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path

from rri_metrics._file_lock import lock
from rri_metrics._wording import some

_LIST = ".rri-metrics-report.json"
_LOCK = ".rri-metrics-report.lock"
_VERSION = 1
_SECONDS_TO_WAIT = 60


def replaceable(folder: Path, names: Collection[str]) -> dict[str, bytes]:
    """The files of the earlier report. Raises if someone else's file has one of `names`."""
    if not (folder / _LOCK).exists():  # A mere look leaves nothing behind.
        return _earlier(folder, names)
    with _our_turn(folder):
        return _earlier(folder, names)


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put `files` in place, in their order, and remove the rest of the earlier report."""
    folder.mkdir(parents=True, exist_ok=True)
    with _our_turn(folder):
        _replace(folder, _earlier(folder, files), files)


def _our_turn(folder: Path) -> "closing[sqlite3.Connection]":
    """Hold the folder's lock until the `with` block ends."""
    try:
        return closing(lock(folder / _LOCK, _SECONDS_TO_WAIT))
    except sqlite3.Error as error:
        raise OSError(
            f"Cannot lock {folder / _LOCK}: {error}. Wait for the other report to finish if one is "
            "being written there, or choose another folder."
        ) from None


def _earlier(folder: Path, names: Collection[str]) -> dict[str, bytes]:
    """`replaceable`, without taking the lock."""
    if not os.path.lexists(folder):
        return {}
    digests = _listed(folder / _LIST)
    files = (path for path in folder.iterdir() if path.is_file() and not path.is_symlink())
    found = {path.name: path.read_bytes() for path in files if path.name in digests}
    ours = {name: data for name, data in found.items() if _digest(data) in digests[name]}
    taken = [name for name in names if name not in ours and os.path.lexists(folder / name)]
    if taken and not digests:
        raise FileExistsError(
            f"{folder} holds {some(taken)}, but not {_LIST}, the hidden list of what a report "
            "wrote. If this is a copy of a report, copy that list too, or delete the old report's "
            "files. Otherwise choose another folder."
        )
    if taken:
        raise FileExistsError(
            f"{folder} holds {some(taken)}, which no report wrote or which changed since. "
            "Move that away, or choose another folder."
        )
    return ours


def _replace(folder: Path, old: dict[str, bytes], files: Mapping[str, bytes]) -> None:
    """Swap the `old` report for `files`, and put the old one back if that fails."""
    # The list goes first and names both reports, so a killed process leaves no file disowned.
    digests = {
        name: sorted({_digest(report[name]) for report in (old, files) if name in report})
        for name in {**files, **old}
    }
    new = {_LIST: json.dumps({"version": _VERSION, "files": digests}, indent=1).encode(), **files}
    if (folder / _LIST).exists():
        old[_LIST] = (folder / _LIST).read_bytes()

    with tempfile.TemporaryDirectory(prefix=".rri-metrics-", dir=folder) as staging:
        # Both are written out first: going back must not need room on a full disk.
        for age, report in {"old": old, "new": new}.items():
            for name, data in report.items():
                Path(staging, f"{age}-{name}").write_bytes(data)

        def switch(age: str, report: Collection[str]) -> None:
            for name in {**new, **old}:
                if name in report:
                    os.replace(Path(staging, f"{age}-{name}"), folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)

        try:
            switch("new", new)
        except BaseException:
            switch("old", old)
            raise


def _listed(path: Path) -> dict[str, list[str]]:
    """From the hidden list: the digests that each file may have if a report wrote it."""
    if not os.path.lexists(path):
        return {}
    try:
        listed = json.loads(path.read_bytes())
        if listed["version"] == _VERSION:
            return {name: list(digests) for name, digests in listed["files"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FileExistsError(
        f"{path} is damaged or from a newer rri-metrics, so the report's files cannot be told "
        "from yours. Delete it and the old report's files, or choose another folder."
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
