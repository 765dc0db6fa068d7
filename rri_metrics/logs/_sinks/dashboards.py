"""Sinks that feed TensorBoard, Weights & Biases and MLflow."""

import json
import os
import re
import textwrap
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.logs._forks import fork_safe_lock
from rri_metrics.logs._sinks.base import Arrays, Scalars, Settings, Sink, flatten
from rri_metrics.logs._sinks.histogram import BinnedSamples, histogram
from rri_metrics.logs._typing import EventFile, MlflowClient, SummaryWriter, WandbRun

T = TypeVar("T")

# The clients have locks of their own, which a child must not inherit while a thread holds them.
_TENSORBOARD, _WANDB, _MLFLOW = fork_safe_lock(), fork_safe_lock(), fork_safe_lock()


class TensorBoardSink(Sink):
    """Writes scalars and histograms as TensorBoard events, and the config as text.

    On a full disk, `write` raises `OSError`, and works again once there is room. TensorBoard
    stores scalars as float32, and gets no histogram for an array without a finite sample.

    Args:
        writer: A folder (this needs the `tensorboard` extra), or a `SummaryWriter`, which stays
            open when the sink closes. Where that writer can no longer work, after an `OSError` or
            in a forked child, the sink goes on in a new file in its folder.
        all_ranks: Write on every rank, not only on global rank 0. In a folder, each rank then
            gets a run of its own, `rank_<n>`.
    """

    _stores_arrays = True

    def __init__(
        self, writer: str | os.PathLike[str] | SummaryWriter | None, *, all_ranks: bool = False
    ) -> None:
        super().__init__(all_ranks=all_ranks)
        self._folder: str | None = None
        self._given: SummaryWriter | None = None
        if isinstance(writer, str | os.PathLike):
            with needs_extra("tensorboard"):
                import tensorboard  # noqa: F401  (fail now, not after the first epoch)
            folder = os.fspath(writer)
            self._folder = folder if "://" in folder else str(Path(folder).absolute())
        else:
            self._given = writer
        self._file: EventFile | None = None
        self._threaded = self._given
        self._thread_lives_in: int | None = os.getpid()  # None once a failure has ended it
        self._configs = 0

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        with self._writing() as writer:
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)
            for name, (samples, counts, edges) in _histograms(arrays).items():
                with np.errstate(over="ignore", invalid="ignore"):
                    moments = samples.size, samples.sum(), samples @ samples
                fields = edges[0], edges[-1], *moments, edges[1:].tolist(), counts.tolist()
                writer.add_histogram_raw(name, *fields, global_step=step)

    def _write_config(self, config: Settings) -> None:
        # Indented, it is a code block, which TensorBoard does not read as Markdown.
        text = textwrap.indent(json.dumps(config, indent=2), "    ")
        with self._writing() as writer:
            writer.add_text("config", text, self._configs)
        self._configs += 1

    def _close(self) -> None:
        is_ours = self._threaded is not self._given
        if is_ours and self._threaded is not None and self._thread_lives_in == os.getpid():
            self._threaded.close()

    @contextmanager
    def _writing(self) -> Iterator[EventFile | SummaryWriter]:
        with _TENSORBOARD:
            try:
                yield (writer := self._writer())
                writer.flush()
            except OSError:
                self._thread_lives_in = None
                raise

    def _writer(self) -> EventFile | SummaryWriter:
        """Ours is made on first use, so ranks that never write leave no files."""
        if self._file is not None:
            return self._file
        if self._folder is None:
            given = _client("writer", self._given, "add_scalar", "a folder or a SummaryWriter")
            # tensorboardX's writer says `logdir`.
            folder = str(getattr(given, "log_dir", None) or getattr(given, "logdir", "runs"))
        else:
            folder = self._folder + (f"/rank_{self._rank}" if self._all_ranks else "")
        if self._threaded is not None and self._thread_lives_in == os.getpid():
            return self._threaded
        if "://" in folder:  # only TensorBoard's own writer reaches a remote folder
            from torch.utils import tensorboard

            self._threaded, self._thread_lives_in = tensorboard.SummaryWriter(folder), os.getpid()
            return self._threaded
        from rri_metrics.logs._sinks import event_file

        self._file = event_file.EventFile(folder)
        return self._file


class WandbSink(Sink):
    """Logs scalars and histograms to a Weights & Biases run, and updates its config.

    W&B drops what is logged behind its own step, so the sink leaves that step to you. It adds its
    values to W&B's open row, with its step as `rri_metrics/step`, the x axis of their charts.
    Only if that row holds another of its steps already does it begin the next row.

    Names with `*`, and `_step`, `_runtime`, `_timestamp` and `_wandb`, are refused.

    Args:
        run: The result of `wandb.init()`, which stays open when the sink closes. It may be None on
            ranks that do not write.
        all_ranks: Write on every rank, not only on global rank 0.
    """

    _stores_arrays = True
    _AXIS = "rri_metrics/step"
    _RESERVED = (_AXIS, "_step", "_runtime", "_timestamp", "_wandb")

    def __init__(self, run: WandbRun | None, *, all_ranks: bool = False) -> None:
        super().__init__(all_ranks=all_ranks)
        self._run = run
        self._defined: set[str] = set()
        self._process = os.getpid()

    def _open(self) -> WandbRun:
        return _client("run", self._run, "define_metric", "the result of wandb.init()")

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        import wandb

        run = self._open()
        row: dict[str, object] = dict(scalars)
        for name, (_, counts, edges) in _histograms(arrays).items():
            row[name] = wandb.Histogram(np_histogram=(counts, edges))
        new = [name for name in row if name not in self._defined]
        if bad := [name for name in new if name in self._RESERVED or "*" in name]:
            raise ValueError(
                f"Expected a name that W&B does not reserve, and without `*`, got {bad[0]!r}."
            )
        with _WANDB:
            for name in new:
                run.define_metric(name, step_metric=self._AXIS)
            self._defined.update(new)
            _log_row(run, {**row, self._AXIS: step}, step, is_child=os.getpid() != self._process)

    def _write_config(self, config: Settings) -> None:
        with _WANDB:
            self._open().config.update(config, allow_val_change=True)  # type: ignore[no-untyped-call]


# W&B's step and ours, of the last row. It is kept by run, since all its sinks fill the same rows.
_last_rows: weakref.WeakKeyDictionary[WandbRun, tuple[int, int]] = weakref.WeakKeyDictionary()


def _log_row(run: WandbRun, row: dict[str, object], step: int, *, is_child: bool) -> None:
    if run.settings.mode in ("shared", "disabled"):  # these have no step of their own
        run.log(row)
        return
    if is_child:  # it cannot know what its parent has put into the open row, nor tell it
        run.log({}, commit=True)
        run.log(row, commit=True)
        return
    open_row = run.step
    last_row, last_step = _last_rows.get(run, (-1, -1))
    if last_row == open_row and last_step != step:
        run.log({}, commit=True)
        open_row += 1
    _last_rows[run] = open_row, step
    run.log(row, commit=False)


class MlflowSink(Sink):
    """Logs scalars as the metrics of an MLflow run, and the config as its parameters.

    MLflow has no histograms: arrays are left out, with one warning. A character that MLflow
    refuses in a name becomes `_`: all but letters, digits, spaces and `_ - . : /`, and on Windows
    also `:`. Two names that would then be the same are refused, as is one of over 250 characters.
    MLflow cuts a parameter at 6,000 characters, and never lets it change.

    Args:
        client: An `mlflow.MlflowClient`.
        run_id: The run, which stays active when the sink closes. It and `client` may be None on
            ranks that do not write.
        all_ranks: Write on every rank, not only on global rank 0.
    """

    _MAX_NAME = 250

    def __init__(
        self, client: MlflowClient | None, run_id: str | None, *, all_ranks: bool = False
    ) -> None:
        super().__init__(all_ranks=all_ranks)
        self._client = client
        self._run_id = run_id
        self._names: dict[str, str] = {}  # MLflow's name to the user's

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        with self._logging() as (client, run_id):
            from mlflow.entities import Metric

            now = int(time.time() * 1000)
            metrics = [Metric(self._key(k), float(v), now, step) for k, v in scalars.items()]
            client.log_batch(run_id, metrics=metrics)  # which cuts it to the server's limits

    def _write_config(self, config: Settings) -> None:
        with self._logging() as (client, run_id):
            from mlflow.entities import Param

            params = [Param(self._key(k), str(v)) for k, v in flatten("mapping", config).items()]
            client.log_batch(run_id, params=params)

    @contextmanager
    def _logging(self) -> Iterator[tuple[MlflowClient, str]]:
        client = _client("client", self._client, "log_batch", "an MlflowClient")
        if self._run_id is None:
            raise ValueError("Expected `run_id` to be the id of an MLflow run, got None.")
        with _MLFLOW:
            yield client, self._run_id

    def _key(self, name: str) -> str:
        """MLflow's name for `name`. Checked here, since the client would fail between batches."""
        key = re.sub(r"[^/\w.\- ]" if os.name == "nt" else r"[^/\w.\- :]", "_", name)
        is_plain_path = not key.startswith("..") and not {"", ".", ".."} & set(key.split("/"))
        if len(key) > self._MAX_NAME or not is_plain_path:
            raise ValueError(
                f"Expected a name that MLflow accepts (at most {self._MAX_NAME} characters, and a "
                f"relative path without empty, `.` or `..` parts), got {name!r}."
            )
        if (other := self._names.setdefault(key, name)) != name:
            raise ValueError(f"MLflow would store both {other!r} and {name!r} as {key!r}.")
        return key


def _histograms(arrays: Arrays) -> dict[str, BinnedSamples]:
    """The histograms that have anything to show."""
    binned = {name: histogram(samples) for name, samples in arrays.items()}
    return {name: bins for name, bins in binned.items() if bins.samples.size}


def _client(argument: str, client: T | None, method: str, expected: str) -> T:
    if client is None or not hasattr(client, method):
        raise ValueError(f"Expected `{argument}` to be {expected}, got {client!r}.")
    return client
