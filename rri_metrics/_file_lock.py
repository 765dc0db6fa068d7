"""A lock between processes, as an exclusive transaction on an empty SQLite database.

That works on every platform, has a timeout, and ends with its process. Unlike the package
`filelock`, it installs no audit hook in the user's process.
"""

import sqlite3
from pathlib import Path


def lock(path: Path, timeout: float) -> sqlite3.Connection:
    """Wait for the lock, which is held until the result is closed."""
    connection = sqlite3.connect(path, timeout, check_same_thread=False)
    try:
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except BaseException:
        connection.close()
        raise
    return connection
