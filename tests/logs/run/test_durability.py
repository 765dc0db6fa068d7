import gc
import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from rri_metrics.compare import read_results
from rri_metrics.logs import RLRun, load, log, save, spool
from rri_metrics.logs._run import database
from tests.support import STORED, forkserver, raises, unchecked

TIMEOUT = 90


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


@contextmanager
def started(function, *args, method="forkserver"):
    """A real process that runs `function(pipe, *args)`, and a function that receives from it."""
    context = forkserver() if method == "forkserver" else multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=function, args=(theirs, *args))
    process.start()
    theirs.close()

    def receive():
        assert ours.poll(TIMEOUT)
        return ours.recv()

    try:
        yield receive
    finally:
        process.kill()
        process.join()


def values(run, env=0):
    return run.series("x", env=env)["x"].tolist()


def write_until_killed(pipe, path):
    run = RLRun(path)
    last = run.latest(0).rl_step
    for step in itertools.count(0 if last is None else last + 1):
        block = np.arange(step * 500, (step + 1) * 500)
        run.log_env_steps("x", np.tile(block, 2), env=[0] * 500 + [1] * 500, rl_step=step)
        run.flush()
        pipe.send((step + 1) * 500)


def test_what_was_flushed_survives_kill_9(path):
    for pause in 0.0, 0.013, 0.029, 0.05:
        with started(write_until_killed, path) as receive:
            acknowledged = max(receive() for _ in range(5))
            time.sleep(pause)
        with RLRun(path) as run:
            stored = values(run)
            assert len(stored) >= acknowledged and len(stored) % 500 == 0
            assert stored == values(run, 1) == list(range(len(stored)))
    assert list(path.parent.iterdir()) == [path]


def test_the_bounds_on_what_is_unflushed(path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    now = 0.0
    with RLRun(path) as run, RLRun(path) as reader, unchecked():
        run.log_env_steps("x", np.zeros(99_999), env=0, rl_step=0)
        assert reader.list_series() == []
        run.log_env_steps("x", 0.0, env=0, rl_step=0)
        assert reader.list_series()[0].points == 100_000
        run.log_env_steps("x", 0.0, env=0, rl_step=0)
        now = 5.0
        run.log_env_steps("x", 0.0, env=0, rl_step=0)
        assert reader.list_series()[0].points == 100_002
        for _ in range(250):
            assert reader.latest(499) == (None, None)
            run.log_env_steps("y", np.zeros(500), env=range(500), rl_step=0)
        assert reader.list_series()[-1].points == 250


def test_a_run_that_is_never_closed_flushes_when_it_is_collected(path):
    RLRun(path).log_env_steps("x", 1.0, env=0, rl_step=0)
    gc.collect()
    with RLRun(path) as run:
        assert values(run) == [1.0]


def log_under_a_flushing_signal_handler(pipe):
    def flush(*_):
        try:
            run.flush()
        except RuntimeError as error:
            refusals.append(str(error))
        signal.setitimer(signal.ITIMER_REAL, 0.0003)

    run, refusals, count = RLRun(), [], 0
    signal.signal(signal.SIGALRM, flush)
    flush()
    with unchecked():
        while len(refusals) < 200:
            run.log_env_steps("x", count, env=0, rl_step=0)
            run.env_attributes(0)
            count += 1
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    pipe.send((count, values(run), refusals[0]))


def test_a_signal_handler_cannot_cut_into_a_call():
    with started(log_under_a_flushing_signal_handler) as receive:
        count, stored, refusal = receive()
    assert stored == list(range(count))
    assert "signal handler" in refusal


def test_frequent_flushes_do_not_make_tiny_chunks(path):
    with RLRun(path) as run:
        for step in range(50):
            run.log_env_steps("x", step, env=0, rl_step=step)
            run.flush()
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT points FROM chunks").fetchall() == [(50,)]


def fill_the_disk(pipe, path):
    errors, unlimited = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    with RLRun(path) as run:
        run.log_env_steps("x", 1.0, env=0, rl_step=0)
        run.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
        run.log_env_steps("x", np.full(50_000, 2.0), env=0, rl_step=1)
        too_many = np.full(100_000, 3.0)
        for call in (
            run.flush,
            run.close,
            lambda: run.log_env_steps("x", too_many, env=0, rl_step=2),
        ):
            with pytest.raises(OSError) as caught:
                call()
            errors.append(str(caught.value))
        with RLRun(path) as reader:
            pipe.send((errors, values(reader)))
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    pipe.send("closed")


def test_a_full_disk_leaves_the_file_whole_and_the_points_waiting(path):
    with started(fill_the_disk, path) as receive:
        errors, while_full = receive()
        receive()
    assert all("run.db cannot be written: the disk is full" in error for error in errors)
    assert while_full == [1.0]
    with RLRun(path) as run:
        assert values(run) == [1.0] + [2.0] * 50_000


def write_one_environment(pipe, path, env, barrier):
    barrier.wait(TIMEOUT)
    with RLRun(path) as run:
        for step in range(60):
            run.log_env_steps("x", np.arange(step * 100, (step + 1) * 100), env=env, rl_step=step)
            run.flush()
    pipe.send("closed")


def test_several_processes_create_and_write_one_file_while_another_reads(path):
    barrier = forkserver().Barrier(4)
    with (
        started(write_one_environment, path, 0, barrier) as first,
        started(write_one_environment, path, 1, barrier) as second,
        started(write_one_environment, path, 2, barrier) as third,
    ):
        barrier.wait(TIMEOUT)
        deadline, seen = time.monotonic() + TIMEOUT, []
        while seen != [list(range(6000))] * 3:
            assert time.monotonic() < deadline
            with RLRun(path) as run:
                seen = [values(run, env) for env in run.environments()]
            assert all(part == list(range(len(part))) for part in seen)
        assert first() == second() == third() == "closed"


def log_in_child(pipe, run, parent_has_closed):
    run.log_env_steps("x", 2.0, env=1, rl_step=0)
    run.flush()
    pipe.send("flushed")
    parent_has_closed.wait(TIMEOUT)
    run.log_env_steps("x", 3.0, env=1, rl_step=0)
    run.flush()
    pipe.send("flushed")
    time.sleep(TIMEOUT)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux only")
def test_a_forked_child_writes_on_its_own(path):
    run, closed = RLRun(path), multiprocessing.get_context("fork").Event()
    run.log_env_steps("x", 1.0, env=0, rl_step=0)
    with started(log_in_child, run, closed, method="fork") as receive:
        receive()
        run.close()
        closed.set()
        receive()
    with RLRun(path) as run:
        assert (values(run, 0), values(run, 1)) == ([1.0], [2.0, 3.0])


def log_and_close(pipe, path, value):
    with RLRun(path) as run:
        run.log_env_steps("x", value, env=1, rl_step=0)
    pipe.send(None)


def read_all(pipe, path):
    with RLRun(path, read_only=True) as run:
        pipe.send(values(run))


@pytest.mark.parametrize("read_only", [False, True])
def test_a_process_that_copied_its_open_run_stays_in_step_with_others(path, read_only):
    RLRun(path).close()
    with RLRun(path, read_only=read_only) as run:
        for value in 1.0, 2.0:
            shutil.copy(path, path.with_name("backup.db"))  # which drops SQLite's lock
            with started(log_and_close, path, value) as receive:
                receive()
            assert values(run, 1)[-1] == value
        if not read_only:
            run.log_env_steps("x", 3.0, env=0, rl_step=0)
            run.flush()
            with started(read_all, path) as receive:
                assert receive() == [3.0]


def test_reading_the_results_of_ones_own_open_run_keeps_its_lock(path):
    with RLRun(path) as run:
        run.write({"loss": 0.5}, step=1)
        run.flush()
        assert read_results(path, "loss")["loss"].tolist() == [0.5]
        with started(log_and_close, path, 1.0) as receive:
            receive()
        assert path.with_name(f"{path.name}-wal").exists()


def test_an_open_run_follows_its_folder(tmp_path):
    with RLRun(tmp_path / "new/run.db") as run:
        run.log_env_steps("x", 1.0, env=0, rl_step=0)
        run.flush()
        (tmp_path / "new").rename(tmp_path / "old")
        with RLRun(tmp_path / "new/run.db"):
            run.log_env_steps("x", 2.0, env=0, rl_step=0)
            assert values(run) == [1.0, 2.0]


@pytest.mark.parametrize("loss", ["file", "folder", "replaced"])
def test_a_run_whose_file_was_deleted_says_so(tmp_path, loss):
    path = tmp_path / "folder" / "run.db"
    run = RLRun(path)
    run.write({"loss": 1}, 0)
    run.flush()
    os.link(path, tmp_path / "kept.db")
    shutil.rmtree(path.parent) if loss == "folder" else path.unlink()
    if loss == "replaced":
        shutil.copy(STORED / "run-v1.db", path)
    for call in run.flush, run.close, lambda: run.write({"new": 1}, 1):
        with raises(FileNotFoundError, r"run\.db was deleted or moved"):
            call()
    assert path.exists() == (loss == "replaced")


def test_a_run_whose_file_comes_back_has_lost_nothing(path):
    with RLRun(path) as run:
        run.log_env_steps("x", 1.0, env=0, rl_step=0)
        moved = path.rename(path.with_name("moved.db"))
        with raises(FileNotFoundError):
            run.flush()
        moved.rename(path)
    with RLRun(path) as run:
        assert values(run) == [1.0]


def test_writers_take_turns_until_a_commit_has_returned(path, monkeypatch):
    """SQLite's own lock is free while it folds the log into the file, at the end of COMMIT."""

    def execute(self, sql, *parameters, execute=database.Database.execute):
        cursor = execute(self, sql, *parameters)
        if sql == "COMMIT" and waiting:
            with raises(TimeoutError, r"run\.db is locked"):
                waiting.pop().flush()
        return cursor

    monkeypatch.setattr(database, "_LOCK_TIMEOUT", 0.05)
    with RLRun(path) as first, RLRun(path) as second:
        for env, run in enumerate([first, second]):
            run.log_env_steps("x", env, env=env, rl_step=0)
        waiting = [second]
        monkeypatch.setattr(database.Database, "execute", execute)
        first.flush()
        assert not waiting
        second.flush()
        assert (values(first, 0), values(first, 1)) == ([0], [1])
    assert list(path.parent.iterdir()) == [path]


def test_two_writers_of_one_series_merge_or_are_told(path):
    options = {"env": 0, "rl_step": 0, "ordered": False}
    with RLRun(path) as first, RLRun(path) as second:
        first.log_episodes("x", [1, 3], episode=[1, 3], **options)
        second.log_episodes("x", [0, -1, 2], episode=0, **options)
        second.log_episodes("x", 5, env=1, rl_step=0, episode=0)
        first.flush()
        with raises(ValueError, "Another writer .* episode 1 is already stored"):
            second.flush()
        assert (values(first, 0), values(first, 1)) == ([0, 1, 2, 3], [5])


def test_a_lock_that_is_never_released_times_out(path, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_TIMEOUT", 0.05)
    with RLRun(path) as run:
        run.log_env_steps("x", 1.0, env=0, rl_step=0)
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with raises(TimeoutError, r"run\.db is locked"):
                run.flush()
        assert values(run) == [1.0]


def read_without_write_access(pipe, path):
    if os.getuid() == 0:
        os.setuid(65534)
    with RLRun(path) as run, pytest.raises(OSError, match="readonly"):
        pipe.send(run.config())
        run.set_env_attributes(0, {"a": 1})
    pipe.send("refused")


def test_a_read_only_folder_can_be_read():
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(STORED / "run-v1.db", folder)
        os.chmod(folder, 0o555)
        with started(read_without_write_access, path) as receive:
            assert (receive(), receive()) == ({"lr": 0.001}, "refused")


def assert_refused(path, message):
    def files():
        return {f.name: f.read_bytes() for f in path.parent.iterdir() if f.suffix != ".db-shm"}

    before = files()
    with raises(ValueError, rf"run\.db .*({message})"):
        RLRun(path)
    assert files() == before


@pytest.mark.parametrize("content", [b"x", b"step,loss\n" * 500])
def test_foreign_files(path, content):
    path.write_bytes(content)
    assert_refused(path, "not the database of a run")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_foreign_databases(path, journal, tmp_path_factory):
    crashed = tmp_path_factory.mktemp("crashed")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE series (a)")
        shutil.copytree(path.parent, crashed, dirs_exist_ok=True)
    assert_refused(path, "not the database of a run")
    assert_refused(crashed / "run.db", "not the database of a run")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("PRAGMA user_version = 2", "schema version 2, newer than 1"),
        ("DROP TABLE attributes", "damaged"),
        ("DELETE FROM chunks WHERE series = 1", "lost points"),
        ("UPDATE series SET rl_step = 9", "checksum"),
        ("UPDATE attributes SET value = '4'", "checksum"),
    ],
)
def test_altered_databases(path, sql, message):
    shutil.copy(STORED / "run-v1.db", path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)
    assert_refused(path, message)


def test_cut_databases(path):
    whole = (STORED / "run-v1.db").read_bytes()
    for size in 50, 100, 4096, len(whole) // 2, len(whole) - 4096, len(whole) - 1:
        path.write_bytes(whole[:size])
        assert_refused(path, "damaged|not the database")


def test_a_flipped_value_is_refused_and_other_series_can_be_rescued(path):
    whole = (STORED / "run-v1.db").read_bytes()
    good = np.array([0.5, 1.0, 2.0, 4.0], "<f4").tobytes()
    path.write_bytes(whole.replace(good, b"\1" + good[1:]))
    assert_refused(path, "damaged: a checksum")
    with RLRun(path, verify=False) as run:
        assert run.series("loss")["loss"].tolist() == [0.25]
        with raises(ValueError, "damaged: a checksum"):
            run.series("reward", env="maze")


def test_a_flipped_byte_anywhere_is_refused_or_harmless(path):
    def content():
        with RLRun(path) as run:
            return list(run.export()), run.list_series(), run.series("loss"), run.config()

    whole = (STORED / "run-v1.db").read_bytes()
    path.write_bytes(whole)
    expected, refused = content(), 0
    for place in random.Random(0).sample([i for i, byte in enumerate(whole) if byte], 200):
        altered = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        path.write_bytes(altered)
        try:
            with unchecked():
                assert content() == expected
        except ValueError as error:
            assert "run.db" in str(error)
            refused += 1
        assert path.read_bytes() == altered
    assert refused > 150


def work_under_a_memory_cap(pipe, path):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 100 * 2**20,) * 2)
    block = np.arange(1000, dtype=np.float32)
    with RLRun(path) as run:
        for step in range(10_000):
            run.log_env_steps("x", block + step, env=0, rl_step=step, episode=step // 10)
    with RLRun(path) as run:
        episode = run.series("x", env=0, episode=777)
        [first] = next(run.export())["rlSeries"]
        pipe.send((run.list_series()[0].points, episode["x"][[0, -1]].tolist(), first["scale"]))
    logs = spool(lambda: [log({"x": torch.full((64,), i)}, step=i) for i in range(10_000)])()[1]
    save(logs, path.with_suffix(".logs"))
    pipe.send(load(path.with_suffix(".logs"))["x"].sum().item())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_million_points_fit_in_100_megabytes(path):
    with started(work_under_a_memory_cap, path) as receive:
        assert receive() == (10_000_000, [7770, 7779 + 999], "ENVIRONMENT_STEP")
        assert receive() == 64 * sum(range(10_000))
    assert path.stat().st_size < 4.2 * 10_000_000


def write_and_pause(pipe, path):
    run = RLRun(path)
    for step in range(3):
        run.write({"loss": step}, step)
    pipe.send("written")
    time.sleep(TIMEOUT)


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_what_write_was_given_reaches_the_file_during_a_pause(path):
    with started(write_and_pause, path) as receive:
        receive()
        with RLRun(path, read_only=True) as reader:
            wait_for(lambda: reader.series("loss")["loss"].tolist() == [0, 1, 2])


@pytest.fixture
def timers(monkeypatch):
    """The clock stands still, and the test fires the timers that runs have set."""
    found = []
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(threading.Timer, "start", lambda timer: found.append(timer))
    return found


def fire(timers):
    [timer] = timers
    timers.clear()
    assert timer.interval <= 1 and timer.daemon
    timer.function(*timer.args)


def test_one_timer_commits_many_writes_and_leaves_the_other_series_queued(path, timers):
    with RLRun(path) as run, RLRun(path, read_only=True) as reader:
        for first in 0, 10:
            for step in range(first, first + 10):
                run.write({"loss": step}, step)
                run.log_env_steps("x", step, env=0, rl_step=step)
            assert reader.latest().rl_step < first + 1
            fire(timers)
            assert [(s.name, s.points) for s in reader.list_series()] == [("loss", first + 10)]


def test_an_error_on_the_timer_is_raised_by_the_next_flush(path, timers):
    with RLRun(path) as run, RLRun(path) as other:
        run.write({"a": 0, "b": 0}, 0)
        run.write({"a": 1, "b": 1}, 1)
        other.write({"a": 2}, 1)
        other.flush()
        timers.pop()
        fire(timers)
        with raises(ValueError, "Another writer"):
            run.flush()
        assert [run.series(name)[name].tolist() for name in "ab"] == [[0, 2], [0, 1]]


def test_without_threads_each_write_is_committed(path, monkeypatch):
    def start(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Timer, "start", start)
    with RLRun(path) as run, RLRun(path, read_only=True) as reader:
        for step in range(3):
            run.write({"loss": step}, step)
            assert reader.latest().rl_step == step
