"""The scalars of a TensorBoard event file, all of them."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._results._errors import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import FileLog, LogWriter, configure, points_of

# A record is its length in 8 bytes, a checksum of those in 4, the event, and its checksum in 4.
_HEADER, _FRAME = 12, 16


def is_event_file(path: str, start: bytes) -> bool:
    """The first event names the format. A writer that died early may have left less."""
    if "tfevents" in os.path.basename(path) and not start[40:].strip(b"\0"):
        return True
    return start[4:8] == bytes(4) and b"brain.Event:" in start


def read_events(path: str, query: Query, feedback: Feedback) -> FileLog:
    with needs_extra("tensorboard"):
        from tensorboard.compat.proto.event_pb2 import SessionLog
        from tensorboard.util.tensor_util import make_ndarray

    writers: list[LogWriter] = []
    names: dict[str, None] = {}
    rows, time = [], -math.inf
    # The loader would take `a://b` for an address.
    for event in _events(os.path.abspath(path), feedback):
        # The order of the events holds even if the clock was set back.
        time = max(event.wall_time, math.nextafter(time, math.inf))
        restarts = event.session_log.status == SessionLog.START
        if restarts or not writers:
            writers.append(LogWriter(time, time, purge=event.step if restarts else None))
        writers[-1].end = time
        for entry in event.summary.value:
            if entry.tag == "config/text_summary":
                with suppress(ValueError, AttributeError, IndexError):  # Any text may be there.
                    configure(writers[-1].config, json.loads(entry.tensor.string_val[0]))
            is_plain = entry.HasField("simple_value")
            if not is_plain and not _is_scalar_tensor(entry):
                continue
            names[entry.tag] = None
            if query.wants(entry.tag):
                value = entry.simple_value if is_plain else float(make_ndarray(entry.tensor))
                rows.append((entry.tag, float(event.step), value, len(writers) - 1))
    return FileLog("TensorBoard", points_of(rows), writers, list(names))


def _is_scalar_tensor(entry: Any) -> bool:
    # A writer may name the plugin only the first time. Hyperparameters come as a number too.
    is_other = entry.metadata.plugin_data.plugin_name not in ("", "scalars")
    tensor = entry.tensor
    return entry.HasField("tensor") and not (
        is_other or tensor.tensor_shape.dim or tensor.string_val
    )


def _events(path: str, feedback: Feedback) -> Iterator[Any]:
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import masked_crc32c

    size, done = os.path.getsize(path), 0
    for record in RawEventFileLoader(path).Load():
        done += len(record) + _FRAME
        feedback.reached(done, size)
        yield Event.FromString(record)
    if done >= size:
        return
    # The loader stops in silence, at a torn end and at damage alike.
    with open(path, "rb") as file:
        file.seek(done)
        rest = file.read(size - done).rstrip(b"\0")
    length, checksum = (int.from_bytes(part, "little") for part in (rest[:8], rest[8:_HEADER]))
    is_cut = masked_crc32c(rest[:8]) == checksum and len(rest) < length + _FRAME
    if len(rest) >= _HEADER and not is_cut:
        raise BadFile(f"it is damaged at byte {done:,}, so the events after that cannot be read.")
    feedback.note("skipped its last event, which is cut short.")
