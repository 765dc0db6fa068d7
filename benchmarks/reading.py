"""How the time of `read_results` grows with the number of runs, and TensorBoard's own reader."""

import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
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
