"""`RLRun` beside one SQLite row per point, and the cost of `log`."""

import sqlite3
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count, repeat
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import best_times, duration, print_table
from rri_metrics.logs import RLRun, log, spool

BATCH = 1000
REWARDS = np.random.default_rng(0).normal(size=BATCH).astype(np.float32)
INSERT = "INSERT INTO points VALUES (?, ?, ?, ?, ?, ?)"


def fresh(path: Path) -> Path:
    path.unlink(missing_ok=True)
    return path


def open_rows(path: Path) -> sqlite3.Connection:
    """The baseline, at its fastest: no index, no checks, one commit, and `RLRun`'s journal."""
    connection = sqlite3.connect(fresh(path))
    connection.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        CREATE TABLE points (series, rl_step, episode, env_step, timestamp, value)"""
    )
    return connection


def write_rows(path: Path, points: int) -> None:
    with closing(open_rows(path)) as connection, connection:
        for step in range(points // BATCH):
            now = time.time_ns() // 1_000_000
            columns = repeat(0), repeat(step), repeat(step), count(), repeat(now), REWARDS.tolist()
            connection.executemany(INSERT, zip(*columns, strict=False))


def write_run(path: Path, points: int) -> None:
    with RLRun(fresh(path)) as run:
        for step in range(points // BATCH):
            run.log_env_steps("reward", REWARDS, env=0, rl_step=step, episode=step)


def read_rows(path: Path) -> np.ndarray:
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT rl_step, episode, env_step, value FROM points WHERE series = 0"
        return np.fromiter(connection.execute(query), "i8,i8,i8,f4")


def read_run(path: Path) -> object:
    with RLRun(path) as run:  # opening verifies the whole file, and is timed too
        return run.series("reward", env=0)


def write_vector_rows(path: Path, envs: int, steps: int) -> None:
    with closing(open_rows(path)) as connection, connection:
        for step in range(steps):
            shared = step // 128, step // 200, step % 200, time.time_ns() // 1_000_000
            columns = count(), *map(repeat, shared), REWARDS[:envs].tolist()
            connection.executemany(INSERT, zip(*columns, strict=False))


def write_vector_run(path: Path, envs: int, steps: int) -> None:
    with RLRun(fresh(path)) as run:
        for step in range(steps):
            episodes = np.full(envs, step // 200)
            run.log_env_steps(
                "reward", REWARDS[:envs], env=range(envs), rl_step=step // 128, episode=episodes
            )


def beside_rows(rows: Path, run: Path, points: int = 1_000_000) -> Iterator[list[str]]:
    tasks: dict[str, tuple[Callable[[], object], ...]] = {
        "write": (partial(write_rows, rows, points), partial(write_run, run, points)),
        "read": (partial(read_rows, rows), partial(read_run, run)),
    }
    for task, rivals in tasks.items():
        theirs, ours = best_times(*rivals, rounds=5)
        yield [task, duration(theirs / points), duration(ours / points), f"{theirs / ours:.1f}x"]
    yield sizes(rows, run, points)


def vector_step(rows: Path, run: Path, envs: int = 64, steps: int = 4000) -> Iterator[list[str]]:
    theirs, ours = best_times(
        partial(write_vector_rows, rows, envs, steps),
        partial(write_vector_run, run, envs, steps),
        rounds=3,
    )
    yield ["write", duration(theirs / steps), duration(ours / steps), f"{theirs / ours:.2f}x"]
    yield sizes(rows, run, envs * steps)


def sizes(rows: Path, run: Path, points: int) -> list[str]:
    theirs, ours = (path.stat().st_size / points for path in (rows, run))
    return ["bytes per point", f"{theirs:.1f}", f"{ours:.2f}", f"{theirs / ours:.1f}x"]


def growth(run: Path) -> Iterator[list[str]]:
    for points in (1_000_000, 3_000_000, 10_000_000):
        times = best_times(partial(write_run, run, points), partial(read_run, run), rounds=3)
        costs = [duration(seconds / points) for seconds in times]
        yield [f"{points:,}", *costs, f"{run.stat().st_size / points:.2f}"]


def logging() -> Iterator[list[str]]:
    values = {"loss": torch.zeros(())}

    def train(records: int) -> None:
        for step in range(records):
            log(values, step=step)

    idle = min(timeit.repeat(lambda: log(values, step=0), number=100_000, repeat=5))
    yield ["outside `spool`", duration(idle / 100_000)]
    for records in (1000, 10_000, 100_000):
        [seconds] = best_times(partial(spool(train), records), rounds=2)
        yield [f"`spool` of {records:,} records", duration(seconds / records)]


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        rows, run = Path(folder, "rows.db"), Path(folder, "run.db")
        header = ["", "`executemany`", "`RLRun`", "ratio"]
        title = "One million float32 points in batches of 1,000, per point"
        print_table(title, header, beside_rows(rows, run))
        print_table("A vector step of 64 environments, per step", header, vector_step(rows, run))
        print_table("`RLRun` by size, per point", ["points", "write", "read", "bytes"], growth(run))
    print_table("`log`, per call", ["where", "time"], logging())


if __name__ == "__main__":
    main()
