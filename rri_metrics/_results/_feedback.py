"""What the user is told while files are read."""

import sys
from collections.abc import Sequence

from rri_metrics._extras import needs_extra
from rri_metrics._notes import Note
from rri_metrics._results._paths import ResultFile


class Feedback:
    """Adds to `notes`, and shows a progress bar until `close` if standard error is a terminal."""

    def __init__(self, files: Sequence[ResultFile], notes: list[Note]) -> None:
        self._notes = notes
        self._file = ResultFile("", 0, {})
        self._bytes_before = 0
        self._bar = None
        if sys.stderr is not None and sys.stderr.isatty():
            with needs_extra("report"):
                from tqdm import tqdm
            total = sum(file.size for file in files)
            self._bar = tqdm(desc="reading", total=total, unit="B", unit_scale=True, leave=False)

    def start(self, file: ResultFile) -> None:
        self._bytes_before += self._file.size
        self._file = file
        self.reached(0, 1)

    def reached(self, done: int, total: int) -> None:
        """How far the current file has been read, in any unit."""
        if self._bar is not None:
            within = self._file.size * min(done, total) // max(total, 1)
            self._bar.update(self._bytes_before + within - self._bar.n)

    def note(self, text: str) -> None:
        """Something to know about the current file."""
        self._notes.append(Note(f"{self._file.path}: {text}"))

    def skipped_torn(self, line: int) -> None:
        self.note(f"skipped line {line}, which is cut short.")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
