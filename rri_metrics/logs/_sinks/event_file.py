"""A TensorBoard event file that is written without a thread."""

import errno
import io
import os
import socket
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary


class EventFile:
    """The part of `SummaryWriter` that the sink uses. `flush` appends all events or none.

    `SummaryWriter` writes from a thread, which dies of a full disk and which a forked child lacks.
    """

    def __init__(self, folder: str) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        writer = f"{socket.gethostname()}.{os.getpid()}.{time.time_ns()}"
        self._path = Path(
            folder, f"events.out.tfevents.{int(time.time()):010d}.{writer}"
        ).absolute()
        self._events: list[Event] = []

    def add_scalar(self, tag: str, value: float, global_step: int) -> None:
        self._add(summary.scalar(tag, value), global_step)  # type: ignore[no-untyped-call]

    def add_histogram_raw(self, tag: str, *fields: object, global_step: int) -> None:
        self._add(summary.histogram_raw(tag, *fields), global_step)  # type: ignore[no-untyped-call]

    def add_text(self, tag: str, text: str, global_step: int) -> None:
        self._add(summary.text(tag, text), global_step)  # type: ignore[no-untyped-call]

    def flush(self) -> None:
        events, self._events = self._events, []
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab", buffering=0) as file:
            if not file.tell():
                began = events[0].wall_time if events else time.time()
                events.insert(0, Event(wall_time=began, file_version="brain.Event:2"))
            records = io.BytesIO()
            for event in events:
                RecordWriter(records).write(event.SerializeToString())
            written = file.write(records.getvalue())
            if written < records.tell():
                file.truncate(file.tell() - written)  # readers would stop at a torn record
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path))

    def _add(self, values: object, step: int) -> None:
        self._events.append(Event(wall_time=time.time(), step=step, summary=values))
