"""The scalars of a TensorBoard event file, all of them."""

import json
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._results._cells import BadFile
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._log import Config, Log, settings, streamed
from rri_metrics._results._query import Query

# A record is its length in 8 bytes, a checksum of those in 4, the event, and its checksum in 4.
_HEADER, _FRAME = 12, 16


def is_event_file(path: str, start: bytes) -> bool:
    """The first event names the format. A writer that died early may have left less."""
    if "tfevents" in os.path.basename(path) and not start[40:].strip(b"\0"):
        return True
    return start[4:8] == bytes(4) and b"brain.Event:" in start


def read_events(path: str, query: Query, feedback: Feedback) -> Log:
    with needs_extra("tensorboard"):
        from tensorboard.util.tensor_util import make_ndarray

    path = os.path.abspath(path)  # The reader would take `a://b` for an address.
    # That is how `TensorBoardSink` names the folders of ranks.
    folder = re.fullmatch("rank_([0-9]{1,9})", os.path.basename(os.path.dirname(path)))
    rank = int(folder[1]) if folder else 0
    series: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    config: Config = []
    for event in _events(path, feedback):
        for entry in event.summary.value:
            if (tag := entry.tag) == "config/text_summary":
                with suppress(ValueError, AttributeError, IndexError):  # Any text may be there.
                    config += settings(json.loads(entry.tensor.string_val[0]))
            if not (is_plain := entry.HasField("simple_value")) and not _is_scalar_tensor(entry):
                continue
            fields = series[tag]
            if not query.wants(tag):
                continue
            value = entry.simple_value if is_plain else float(make_ndarray(entry.tensor))
            # A restart opens a new file. Here, these are episodes that ended at the same step.
            step, _, repeat, time, _ = fields[-5:] or [-1.0] * 5
            repeat, time = (repeat + 1, time) if step == event.step else (0, event.wall_time)
            fields.extend((event.step, rank, repeat, time, value))
    return streamed("TensorBoard", series, config)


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
