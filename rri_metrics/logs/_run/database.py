"""The SQLite file of a run: its connection, transactions, checks and errors."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from rri_metrics.logs._run import schema
from rri_metrics.logs._run.place import OpenedFile, WriterLock

T = TypeVar("T")
SqlRow: TypeAlias = tuple[Any, ...]

_LOCK_TIMEOUT = 60.0
_CLOSE_TIMEOUT = 5.0


class Database:
    """One run's file, or its stand-in in memory. All access is inside `transact`."""

    def __init__(
        self, path: str | os.PathLike[str] | None, *, verify: bool, read_only: bool
    ) -> None:
        self.path = None if path is None else Path(path).resolve()
        self._name = "The run in memory" if path is None else os.fspath(path)
        self._connection: sqlite3.Connection | None = None
        self._cursors: weakref.WeakSet[sqlite3.Cursor] = weakref.WeakSet()
        self._file: OpenedFile | None = None
        self._turn = None if self.path is None else WriterLock(self.path)
        self._is_snapshot = False
        self._opened: list[int] = []  # `_inodes()` as the connection found them
        # What series remember between transactions. A rollback empties it.
        self.memo: dict[object, object] = {}
        if read_only and self.path is None:
            raise ValueError("Expected a `path` with `read_only=True`, got None.")
        if self.path is not None and read_only:
            os.stat(self._name)  # SQLite would not say that it is missing
        elif self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        # Closing a writable connection would fold a leftover log into a file that we refuse.
        self.read_only = read_only or self._log_size() is not None
        try:
            is_new = self.transact(self._check_identity)
            if is_new and read_only:
                raise ValueError(f"{self._name} is empty, and not the database of a run.")
            if verify and not is_new:
                self.transact(self._verify)
        except BaseException:
            self._drop_connection()
            raise
        if read_only:
            return
        self.disconnect()
        self.read_only = False
        if is_new:
            self._create()
        self._file = None if self.path is None else OpenedFile(self.path)
        # Connected, so that closing folds in the log that a killed writer left.
        self.transact(lambda: None)

    def transact(
        self, job: Callable[[], T], *, write: bool = False, undo: Callable[[], None] = lambda: None
    ) -> T:
        """Run `job` on one consistent view. Unless its writes are committed, `undo` is called."""
        try:
            if write:
                self.check_is_there()
                self._wait_for_turn(_LOCK_TIMEOUT)
            self._begin(write)
            result = job()
            if write:
                self.execute(schema.INDEX)
            if len(self._opened) < 2:  # SQLite opens the log with its first read
                self._opened = self._inodes()
            self.execute("COMMIT")
            self._end_turn()
        except BaseException as error:
            # Ctrl-C may also come just after COMMIT, and a COMMIT that fails may have rolled back.
            is_ours = isinstance(error, sqlite3.Error | UnicodeDecodeError)
            if is_ours or (self._connection is not None and self._connection.in_transaction):
                undo()
                self._roll_back()
            self._end_turn()
            if is_ours:
                raise self._plain(error) from None
            raise
        return result

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._connected().execute(sql, parameters)

    def put(self, table: str, *row: object) -> None:
        """Insert a row, or replace the one with its key."""
        marks = "?, " * len(row)
        self.execute(f"REPLACE INTO {table} VALUES ({marks}?)", *row, schema.row_checksum(row))

    def rows(self, table: str, clause: str = "", *parameters: object) -> Iterator[SqlRow]:
        """The rows that `clause` selects, each checked against its checksum."""
        self._cursors.add(cursor := self._connected().cursor())
        for row in cursor.execute(f"SELECT * FROM {table} {clause}", parameters):
            if schema.row_checksum(row[:-1]) != row[-1]:
                raise self._damaged(f"a checksum in the table `{table}` does not match")
            yield row[:-1]

    def check_is_there(self) -> None:
        """Raise if what is written now could never be read."""
        if self._file is None or self._file.is_at_its_path:
            return
        # A connection follows a renamed folder, but a new one would not find it.
        if self._connection is None or not self._file.is_in_its_folder:
            raise FileNotFoundError(
                f"{self._name} was deleted or moved while the run was open, so nothing more can "
                "be stored in it. Move it back, or open a new RLRun."
            )

    def disconnect(self) -> None:
        """Let go of the file until the next transaction."""
        if self.path is not None:
            self.close()

    def close(self) -> None:
        """The last connection folds the log into the file as it closes, which is a write too."""
        try:
            with suppress(sqlite3.Error):  # without a turn, SQLite's own locks still hold
                if self._connection is not None and self._wait_for_turn(_CLOSE_TIMEOUT):
                    self._drop_connection()
                    if self._turn is not None and self._log_size() is None:
                        self._turn.remove()
        finally:
            self._drop_connection()
            self._end_turn()

    def _wait_for_turn(self, timeout: float) -> bool:
        """Keep other writers out, and say so. A renamed or read-only folder takes no lock."""
        if self._turn is None or self._file is None:
            return False
        if self._is_snapshot or not self._file.is_at_its_path:
            return False
        self._turn.acquire(timeout)
        return True

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._turn.release()

    def _drop_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _connected(self) -> sqlite3.Connection:
        assert self._connection is not None
        return self._connection

    def _begin(self, write: bool) -> None:
        if self._is_snapshot or self._has_lost_its_log():
            self._drop_connection()  # it would never notice a writer who has come since
        if self._connection is None:
            self.check_is_there()  # or SQLite would make a new file
            self._opened = []
            self._connection = self._connect()
            # A commit survives the process at once, and a power cut after the next checkpoint.
            self.execute("PRAGMA synchronous = NORMAL")
        elif self._connection.in_transaction:  # the handling of an error was interrupted
            self._roll_back()
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def _roll_back(self) -> None:
        self.memo.clear()
        if self._connection is not None:
            # A cursor that a traceback keeps alive would hold on to its view of the file.
            for cursor in list(self._cursors):
                cursor.close()
            self._connection.rollback()

    def _has_lost_its_log(self) -> bool:
        """Whether the file is in its place, but the log that this connection uses is deleted.

        A process loses its locks when it closes any handle on the file, as after copying it.
        Another one then takes itself for the last, and deletes the log as it closes.
        """
        now = self._inodes()
        return len(self._opened) == 2 and now != self._opened and now[:1] == self._opened[:1]

    def _inodes(self) -> list[int]:
        """Those of the file and then of its log, as far as they exist."""
        inodes = []
        with suppress(OSError):
            for suffix in ("", "-wal") if self.path is not None else ():
                inodes.append(os.stat(f"{self.path}{suffix}").st_ino)
        return inodes

    def _log_size(self) -> int | None:
        """The bytes in the write-ahead log beside the file; None if there is no log."""
        with suppress(FileNotFoundError):
            if self.path is not None and self.path.exists():
                return os.path.getsize(f"{self.path}-wal")
        return None

    def _connect(self) -> sqlite3.Connection:
        uri = ":memory:"
        if self.path is not None:
            uri = self.path.as_uri()
            # Even a reader would have to create the log.
            self._is_snapshot = (
                not os.access(self.path.parent, os.W_OK) and self._log_size() is None
            )
            if self._is_snapshot:
                uri += "?immutable=1"
            elif self.read_only:
                uri += "?mode=ro"
        return sqlite3.connect(
            uri, _LOCK_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True
        )

    def _create(self) -> None:
        def create_tables() -> None:
            if self._check_identity():  # another process may have been faster
                for statement in schema.SCHEMA:
                    self.execute(statement)
                self.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {schema.VERSION}")

        self.transact(create_tables, write=True)
        # With a write-ahead log, readers and the writer do not wait for each other.
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.Error as error:  # SQLite does not wait for this lock
                plain = self._plain(error)
                if not isinstance(plain, TimeoutError) or time.monotonic() > deadline:
                    raise plain from None
                time.sleep(0.01)

    def _check_identity(self) -> bool:
        """Whether the file is empty. Raises unless it is that, or a run of this version."""
        [application] = self.execute("PRAGMA application_id").fetchone()
        [version] = self.execute("PRAGMA user_version").fetchone()
        [page_size] = self.execute("PRAGMA page_size").fetchone()
        size = 0 if self.path is None else self.path.stat().st_size
        if size == 0:
            return True
        if application != schema.APPLICATION_ID:
            raise ValueError(f"{self._name} is not the database of a run.")
        if version > schema.VERSION:
            raise ValueError(
                f"{self._name} has schema version {version}, newer than {schema.VERSION}; "
                "upgrade rri-metrics."
            )
        found = {sql for [sql] in self.execute("SELECT sql FROM sqlite_master")}
        if version != schema.VERSION or not found.issuperset(schema.SCHEMA):
            raise self._damaged("its tables are not those of a run")
        # SQLite would read the rest of the page as zeros. With a log, the log holds that page.
        if size % page_size and not self._log_size():
            raise self._damaged("it ends within a page")
        return False

    def _verify(self) -> None:
        [finding] = self.execute("PRAGMA integrity_check(1)").fetchone()
        if finding != "ok":
            raise self._damaged(finding.splitlines()[-1])
        for table in schema.TABLES:
            for _ in self.rows(table):
                pass
        stored = self.execute("SELECT series, sum(points) FROM chunks GROUP BY series")
        if dict(stored) != dict(self.execute("SELECT id, points FROM series")):
            raise self._damaged("a series has lost points")

    def _damaged(self, cause: object) -> ValueError:
        return ValueError(f"{self._name} is damaged: {cause}.")

    def _plain(self, error: BaseException) -> Exception:
        # SQLite's fixed text for each result code: Python 3.10 does not give the code.
        match str(error):
            case "file is not a database":
                return ValueError(f"{self._name} is not the database of a run.")
            case "database is locked" | "locking protocol":
                return TimeoutError(f"{self._name} is locked by another process.")
            case "database or disk is full" | "disk I/O error":
                return OSError(
                    f"{self._name} cannot be written: the disk is full or failing ({error}). "
                    "All that was flushed is still there; make room and try again."
                )
            case (
                "unable to open database file"
                | "attempt to write a readonly database"
                | "access permission denied"
            ):
                return OSError(f"{self._name} cannot be used: {error}.")
        return self._damaged(error)
