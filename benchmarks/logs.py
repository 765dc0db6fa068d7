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
Step = tuple[np.ndarray, range | np.ndarray, np.ndarray]  # rewards, environments and episodes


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


def vector_steps(kind: str, envs: int = 64, steps: int = 4000) -> list[Step]:
    """Each environment ends an episode every 200 steps, and few end in the same step."""
    names = np.array([f"maze-{env}" for env in range(envs)])
    ages = np.random.default_rng(0).integers(200, size=envs) + np.arange(steps)[:, None]
    found: list[Step] = []
    for age in ages:
        # With next-step autoreset, the step after an episode's end belongs to none.
        playing = age % 200 > 0 if kind == "masked" else slice(None)
        env = range(envs) if kind == "numbered" else names[playing]
        found.append((REWARDS[:envs][playing], env, age[playing] // 200))
    return found


def write_vector_rows(path: Path, steps: list[Step]) -> None:
    with closing(open_rows(path)) as connection, connection:
        for step, (rewards, envs, episodes) in enumerate(steps):
            names = envs if isinstance(envs, range) else envs.tolist()
            now = time.time_ns() // 1_000_000
            columns = repeat(step // 128), episodes.tolist(), repeat(step % 200), repeat(now)
            connection.executemany(INSERT, zip(names, *columns, rewards.tolist(), strict=False))


def write_vector_run(path: Path, steps: list[Step]) -> None:
    with RLRun(fresh(path)) as run:
        for step, (rewards, envs, episodes) in enumerate(steps):
            run.log_env_steps("reward", rewards, env=envs, rl_step=step // 128, episode=episodes)


def beside_rows(rows: Path, run: Path, points: int = 1_000_000) -> Iterator[list[str]]:
    tasks: dict[str, tuple[Callable[[], object], ...]] = {
        "write": (partial(write_rows, rows, points), partial(write_run, run, points)),
        "read": (partial(read_rows, rows), partial(read_run, run)),
    }
    for task, rivals in tasks.items():
        theirs, ours = best_times(*rivals, rounds=5)
        yield [task, duration(theirs / points), duration(ours / points), f"{theirs / ours:.1f}x"]
    yield sizes(rows, run, points)


def vector_step(rows: Path, run: Path) -> Iterator[list[str]]:
    kinds = {
        "numbered": "`env=range(64)`",
        "named": "an array of names",
        "masked": "names, without those that only reset",
    }
    for kind, title in kinds.items():
        steps = vector_steps(kind)
        theirs, ours = best_times(
            partial(write_vector_rows, rows, steps), partial(write_vector_run, run, steps)
        )
        times = [duration(seconds / len(steps)) for seconds in (theirs, ours)]
        yield [title, *times, f"{theirs / ours:.2f}x"]
    yield sizes(rows, run, sum(len(rewards) for rewards, _, _ in steps))


def updates(run: Path, steps: int = 2000) -> Iterator[list[str]]:
    values = {f"loss/{name}": 0.5 for name in range(10)}

    def write(flush: bool) -> None:
        with RLRun(fresh(run)) as sink:
            for step in range(steps // 10 if flush else steps):
                sink.write(values, step)
                if flush:
                    sink.flush()

    theirs, ours = best_times(partial(write, True), partial(write, False), rounds=3)
    yield [duration(10 * theirs / steps), duration(ours / steps), f"{10 * theirs / ours:.1f}x"]


def frames(run: Path) -> Iterator[list[str]]:
    for envs in (1024, 4096):
        with RLRun(fresh(run)) as opened:
            for step in range(4):
                opened.log_env_steps("reward", np.ones(envs), env=range(envs), rl_step=step)
            [seconds] = best_times(opened.to_frame, rounds=3)
        yield [f"{envs:,}", f"{4 * envs:,}", duration(seconds)]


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
        header = ["with `flush()` each time", "committed once a second", "ratio"]
        print_table("`RLRun.write` of ten values, per call", header, updates(run))
        print_table("`RLRun.to_frame`", ["environments", "rows", "time"], frames(run))
        print_table("`RLRun` by size, per point", ["points", "write", "read", "bytes"], growth(run))
    print_table("`log`, per call", ["where", "time"], logging())


if __name__ == "__main__":
    main()
