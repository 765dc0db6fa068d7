"""Sinks that feed TensorBoard, Weights & Biases and MLflow."""

import json
import os
import re
import textwrap
import time
from pathlib import Path
from typing import Any

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.logs._sinks.base import Arrays, Scalars, Sink, flatten
from rri_metrics.logs._sinks.histogram import BinnedSamples, histogram
from rri_metrics.logs._sinks.wandb_rows import AXIS, WandbRows, rows_of


class TensorBoardSink(Sink):
    """Writes scalars and histograms as TensorBoard events, and the config as text.

    Args:
        writer: A folder (this needs the `tensorboard` extra), or a `SummaryWriter`, which stays
            open when the sink closes.
        all_ranks: Write on every rank, not only on global rank 0. In a folder, each rank then
            gets a run of its own, `rank_<n>`.
    """

    _stores_arrays = True

    def __init__(self, writer: str | os.PathLike[str] | Any, *, all_ranks: bool = False) -> None:
        super().__init__(all_ranks=all_ranks)
        self._folder = os.fspath(writer) if isinstance(writer, str | os.PathLike) else None
        self._writer: Any = writer if self._folder is None else None
        self._configs = 0
        if self._folder is not None:
            with needs_extra("tensorboard"):
                import tensorboard  # noqa: F401  (fail now, not after the first epoch)
            if "://" not in self._folder:
                self._folder = str(Path(self._folder).absolute())

    def _open(self) -> Any:
        """The writer. Ours is made on first use, so ranks that never write leave no files."""
        if self._writer is None and self._folder is not None:
            from torch.utils.tensorboard import SummaryWriter

            run = f"/rank_{self._rank}" if self._all_ranks else ""
            self._writer = SummaryWriter(self._folder + run)
        return _client("writer", self._writer, "add_scalar", "a folder or a SummaryWriter")

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        writer = self._open()
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)
        for name, (samples, counts, edges) in _histograms(arrays).items():
            with np.errstate(over="ignore", invalid="ignore"):
                moments = samples.size, samples.sum(), samples @ samples
            bins = edges[1:].tolist(), counts.tolist()
            writer.add_histogram_raw(name, edges[0], edges[-1], *moments, *bins, global_step=step)
        writer.flush()

    def _write_config(self, config: dict[str, Any]) -> None:
        writer = self._open()
        # Indented, it is a code block, which TensorBoard does not read as Markdown.
        text = textwrap.indent(json.dumps(config, indent=2), "    ")
        writer.add_text("config", text, self._configs)
        writer.flush()
        self._configs += 1

    def _close(self) -> None:
        if self._folder is not None and self._writer is not None:
            self._writer.close()


class WandbSink(Sink):
    """Logs scalars and histograms to a Weights & Biases run, and updates its config.

    W&B drops what is logged behind its own step. So each row also holds its step as
    `rri_metrics/step`, which the charts use as their x axis, and steps may come in any order.
    A late row does not move W&B's step, and may wait for a free one, `close` or the run's end.

    Args:
        run: The result of `wandb.init()`, which stays open when the sink closes. It may be None on
            ranks that do not write.
        all_ranks: Write on every rank, not only on global rank 0.
    """

    _stores_arrays = True
    _RESERVED = (AXIS, "_step", "_runtime", "_timestamp", "_wandb")

    def __init__(self, run: Any, *, all_ranks: bool = False) -> None:
        super().__init__(all_ranks=all_ranks)
        self._run = run
        self._defined: set[str] = set()
        self._rows: WandbRows | None = None

    def _open(self) -> Any:
        return _client("run", self._run, "define_metric", "the result of wandb.init()")

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        import wandb

        run = self._open()
        row: dict[str, Any] = dict(scalars)
        for name, (_, counts, edges) in _histograms(arrays).items():
            row[name] = wandb.Histogram(np_histogram=(counts, edges))
        new = [name for name in row if name not in self._defined]
        if bad := [name for name in new if name in self._RESERVED or "*" in name]:
            raise ValueError(
                f"Expected a name that W&B does not reserve, and without `*`, got {bad[0]!r}."
            )
        for name in new:
            run.define_metric(name, step_metric=AXIS)
        self._defined.update(new)
        self._rows = rows_of(run)
        self._rows.add(row, step)

    def _write_config(self, config: dict[str, Any]) -> None:
        self._open().config.update(config, allow_val_change=True)

    def _close(self) -> None:
        if self._rows is not None:
            self._rows.flush()


class MlflowSink(Sink):
    """Logs scalars as the metrics of an MLflow run, and the config as its parameters.

    MLflow has no histograms: arrays are left out, with one warning. A character that MLflow
    refuses in a name becomes `_`. On Windows, that includes `:`.

    Args:
        client: An `mlflow.MlflowClient`.
        run_id: The run, which stays active when the sink closes. It and `client` may be None on
            ranks that do not write.
        all_ranks: Write on every rank, not only on global rank 0.
    """

    _MAX_NAME = 250

    def __init__(self, client: Any, run_id: str | None, *, all_ranks: bool = False) -> None:
        super().__init__(all_ranks=all_ranks)
        self._client = client
        self._run_id = run_id
        self._names: dict[str, str] = {}  # MLflow's name to the user's

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._log(metrics=[Metric(self._key(k), float(v), now, step) for k, v in scalars.items()])

    def _write_config(self, config: dict[str, Any]) -> None:
        from mlflow.entities import Param

        self._log(
            params=[Param(self._key(k), str(v)) for k, v in flatten("mapping", config).items()]
        )

    def _log(self, **entities: list[Any]) -> None:
        client = _client("client", self._client, "log_batch", "an MlflowClient")
        # The client cuts the lists to the server's limits of 1,000 metrics and 100 parameters.
        client.log_batch(self._run_id, **entities)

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


def _client(argument: str, client: Any, method: str, expected: str) -> Any:
    if not hasattr(client, method):
        raise ValueError(f"Expected `{argument}` to be {expected}, got {client!r}.")
    return client
