"""Sinks that write lines of text."""

import json
import math
import os
import sys
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rri_metrics.logs._forks import fork_safe_lock
from rri_metrics.logs._sinks.base import Arrays, Scalars, Settings, Sink
from rri_metrics.logs._sinks.histogram import histogram

FORMAT_VERSION = 2
# A child that is forked while a thread prints would find the lock of standard output taken.
_PRINTING = fork_safe_lock()


class JsonlSink(Sink):
    """Appends one line of strict JSON per call.

    NaN and the infinities are stored as the strings `"NaN"`, `"Infinity"` and `"-Infinity"`, which
    `float()` reads. If a crash has torn the file's last line, the next record starts a new one.

    Each line names its writer, which is new for every sink. That tells a run that was restarted at
    an earlier step from one that logs a value late.

    Args:
        path: The file. It and its folders are created on the first write.
        all_ranks: Write on every rank, not only on global rank 0. Each line names its rank.
    """

    _stores_arrays = True

    def __init__(self, path: str | os.PathLike[str], *, all_ranks: bool = False) -> None:
        super().__init__(all_ranks=all_ranks)
        self._path = Path(path).absolute()
        self._writer = uuid.uuid4().hex[:12]

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        histograms = {name: _binned(samples) for name, samples in arrays.items()}
        self._append(step=step, scalars=scalars, histograms=histograms)

    def _write_config(self, config: Settings) -> None:
        self._append(config=config)

    def _append(self, **fields: object) -> None:
        stamp = {"version": FORMAT_VERSION, "time": time.time(), "rank": self._rank}
        record = {**stamp, "writer": self._writer, **fields}
        line = json.dumps(_strict(record), allow_nan=False).encode() + b"\n"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    line = b"\n" + line
            file.write(line)  # In one piece, so that ranks do not cut into each other's lines.


class ConsoleSink(Sink):
    """Prints one line per call to standard output. An array is shown as its size, mean and range.

    Args:
        all_ranks: Print on every rank, not only on global rank 0. Each line names its rank.
    """

    _stores_arrays = True

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        shown = {name: f"{x:.6g}" if isinstance(x, float) else x for name, x in scalars.items()}
        self._print(f"step {step}", shown | {name: _summary(x) for name, x in arrays.items()})

    def _write_config(self, config: Settings) -> None:
        self._print("config", {name: repr(value) for name, value in config.items()})

    def _print(self, title: str, fields: Mapping[str, object]) -> None:
        rank = f"rank {self._rank}, " if self._all_ranks else ""
        pairs = (f"{k if k.isprintable() else repr(k)}={v}" for k, v in fields.items())
        with _PRINTING:
            sys.stdout.write(f"{rank}{title}: {'  '.join(pairs)}\n")
            sys.stdout.flush()


def _binned(samples: np.ndarray) -> dict[str, object]:
    finite, counts, edges = histogram(samples)
    nonfinite = samples.size - finite.size
    return {"counts": counts.tolist(), "edges": edges.tolist(), "nonfinite": nonfinite}


def _summary(samples: np.ndarray) -> str:
    finite = samples[np.isfinite(samples)]
    parts = [f"n {finite.size}"]
    if finite.size:
        parts += [f"mean {finite.mean():.6g}", f"min {finite.min():.6g}", f"max {finite.max():.6g}"]
    if finite.size < samples.size:
        parts.append(f"nonfinite {samples.size - finite.size}")
    return f"[{', '.join(parts)}]"


def _strict(value: object) -> object:
    """`value` with strings for the floats that JSON lacks."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
