"""Where a run's file lies: whether it is still there, and whose turn it is to write to it."""

import os
import sqlite3
import weakref
from pathlib import Path

from rri_metrics._file_lock import lock


def inode(path: str | Path, folder: int | None = None) -> int | None:
    """The identity of the file at `path`, which may be relative to an open folder; or None."""
    try:
        return os.stat(path, dir_fd=folder).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


class OpenedFile:
    """The file that a run opened. SQLite goes on writing to one that was deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode = inode(path)
        # A handle on the file itself would drop SQLite's locks when it is closed.
        self._folder = os.open(path.parent, os.O_RDONLY) if os.name == "posix" else None
        if self._folder is not None:
            weakref.finalize(self, os.close, self._folder).atexit = False

    @property
    def is_at_its_path(self) -> bool:
        return inode(self._path) == self._inode

    @property
    def is_in_its_folder(self) -> bool:
        """Also true if the folder has been renamed."""
        name = self._path if self._folder is None else self._path.name
        return inode(name, self._folder) == self._inode


class WriterLock:
    """Lets one writer of a run at a time commit or close.

    SQLite's own lock ends before the checkpoint that follows a commit. Up to version 3.51.2,
    another commit in that moment can corrupt the file.

    The lock is an empty file beside the run.
    """

    def __init__(self, run: Path) -> None:
        self._path = Path(f"{run}-lock")
        self._connection: sqlite3.Connection | None = None

    def acquire(self, timeout: float) -> None:
        while True:
            self.release()
            wanted = inode(self._path)
            self._connection = lock(self._path, timeout)
            if wanted is not None and wanted == inode(self._path):  # not removed while we waited
                return

    def release(self) -> None:
        """Does nothing unless the lock is held."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def remove(self) -> None:
        """Delete the lock's file while holding it. Windows cannot, so there it stays."""
        if os.name == "posix":
            self._path.unlink(missing_ok=True)
