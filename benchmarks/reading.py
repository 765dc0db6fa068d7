"""`read_results` against Arrow's and TensorBoard's own readers, and with more and more runs."""

import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import csv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.measure import best_times, duration, print_table
from rri_metrics._results import read_results
from rri_metrics.logs import JsonlSink, RLRun, TensorBoardSink

POINTS = 100
SINKS = {"JsonlSink": JsonlSink, "RLRun": RLRun, "TensorBoard": TensorBoardSink}


def write_run(kind: str, path: Path, points: int) -> Path:
    """A file with the series `r` and `l`."""
    values = np.random.default_rng(0).normal(size=points).tolist()
    if kind in SINKS:
        with SINKS[kind](path) as sink:
            for step, value in enumerate(values):
                sink.write({"r": value, "l": 10}, step)
        return next(path.iterdir()) if path.is_dir() else path
    title = '#{"t_start": 0.0}\n' if kind == "monitor.csv" else ""
    path.write_text(f"{title}r,l,t\n" + "".join(f"{x},10,{t}\n" for t, x in enumerate(values)))
    return path


def one_table(folder: Path) -> Iterator[list[str]]:
    labels = {
        "policy": [f"policy_{number}" for number in range(5)],
        "task": [f"task-{number}" for number in range(20)],
        "seed": range(10),
        "step": range(0, 1_000_000, 1_000),
    }
    frame = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False)
    frame["return"] = np.random.default_rng(0).normal(size=len(frame))
    frame.to_csv(plain := folder / "table.csv", index=False)
    frame.to_parquet(parquet := folder / "table.parquet")
    frame.to_csv(quoted := folder / "quoted.csv", index=False, quoting=2, lineterminator="\r\n")
    frame.sample(frac=1, random_state=0).to_csv(shuffled := folder / "shuffled.csv", index=False)

    def arrow(path: Path) -> pd.DataFrame:
        return csv.read_csv(path, csv.ReadOptions(use_threads=False)).to_pandas(use_threads=False)

    files = {
        "CSV": (plain, plain),
        "Parquet": (parquet, plain),
        "CSV with quotes and CRLF": (quoted, quoted),
        "CSV, shuffled": (shuffled, shuffled),
    }
    for title, (path, text) in files.items():
        read = partial(read_results, path, "return")
        assert read()["return"].equals(arrow(text)["return"])
        theirs, ours = best_times(partial(arrow, text), read, rounds=5)
        yield [title, duration(theirs), duration(ours), f"{ours / theirs:.2f}x"]


def many_runs(folder: Path) -> Iterator[list[str]]:
    for kind in ("CSV", "monitor.csv", *SINKS):
        run = write_run(kind, folder / f"{kind}.run", POINTS)
        for seed in range(1_000):
            (copy := folder / kind / f"policy_{seed // 100}" / str(seed)).mkdir(parents=True)
            shutil.copy(run, copy / "log")
        read = partial(read_results, scores="r", step="t")
        few, many = (f"{folder}/{kind}/policy_{x}/{{seed}}/log" for x in ("0", "{policy}"))
        assert len(read(few)) == 100 * POINTS
        short, long = best_times(partial(read, few), partial(read, many), rounds=2)
        yield [kind, duration(short), duration(long), f"{long / short:.1f}x"]


def events(folder: Path, points: int) -> Iterator[list[str]]:
    path = str(write_run("TensorBoard", folder / "events", points))

    def accumulate() -> list[float]:
        accumulator = EventAccumulator(path, size_guidance={"scalars": 0}).Reload()
        return [event.value for event in accumulator.Scalars("r")]

    assert read_results(path, "r")["r"].tolist() == accumulate()
    theirs, ours = best_times(accumulate, lambda: read_results(path, "r"), rounds=3)
    yield [duration(theirs), duration(ours), f"{theirs / ours:.2f}x"]


def main(points: int = 20_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            "A million rows, against `pyarrow.csv.read_csv(...).to_pandas()`; one thread",
            ["file", "pyarrow, of the CSV", "read_results", "times as long"],
            one_table(Path(folder)),
        )
        print_table(
            f"read_results on run files of {POINTS} steps; ten times as long is linear",
            ["format", "100 files", "1,000 files", "ratio"],
            many_runs(Path(folder)),
        )
        print_table(
            f"One of two tags in an event file of {points:,} steps, with no point sampled away",
            ["EventAccumulator", "read_results", "speed-up"],
            events(Path(folder), points),
        )


if __name__ == "__main__":
    main()
