import os
import shutil
import tempfile
from pathlib import Path

import pytest

from rri_metrics.logs import RLRun
from tests.logs.run.test_durability import started, values, write_until_killed
from tests.support import STORED, raises


def content(path):
    """The bytes of the run and of its log. SQLite's index of the log is no part of it."""
    log = Path(f"{path}-wal")
    return path.read_bytes(), log.read_bytes() if log.exists() else b""


def test_nothing_is_created(tmp_path):
    with raises(FileNotFoundError, "run.db"):
        RLRun(tmp_path / "new" / "run.db", read_only=True)
    with raises(ValueError, "a `path`"):
        RLRun(read_only=True)
    assert not list(tmp_path.iterdir())
    (tmp_path / "run.db").touch()
    with raises(ValueError, "run.db is empty"):
        RLRun(tmp_path / "run.db", read_only=True)
    assert content(tmp_path / "run.db") == (b"", b"")


def test_every_write_is_refused_at_its_call(tmp_path):
    path = Path(shutil.copy(STORED / "run-v1.db", tmp_path))
    before = content(path)
    with RLRun(path, read_only=True) as run:
        for call in (
            lambda: run.write({"x": 1}, 9),
            lambda: run.write_config({"x": 1}),
            lambda: run.log_episodes("x", 1, env=0, rl_step=9, episode=0),
            lambda: run.log_env_steps("x", 1, env=0, rl_step=9),
            lambda: run.set_env_attributes(0, {"x": 1}),
            lambda: run.apply(next(run.export())),
        ):
            with raises(ValueError, "read_only=True"):
                call()
        assert (run.config(), len(run.to_frame())) == ({"lr": 0.001}, 9)
    assert content(path) == before


def test_a_live_run_and_then_a_crashed_one(tmp_path):
    path = tmp_path / "run.db"
    with started(write_until_killed, path) as receive:
        receive()
        with RLRun(path, read_only=True) as run:
            first = len(values(run))
            while receive() <= first:
                pass
            assert len(values(run)) > first
    before = content(path)
    with RLRun(path, read_only=True) as run:
        stored = values(run)
    assert before[1] and content(path) == before
    assert stored == list(range(len(stored))) and len(stored) > first


def test_a_cut_file_is_refused_also_beside_the_log_that_a_reader_left(tmp_path):
    path = Path(shutil.copy(STORED / "run-v1.db", tmp_path))
    RLRun(path, read_only=True).close()
    path.write_bytes(path.read_bytes()[:-1])
    with raises(ValueError, "damaged"):
        RLRun(path, read_only=True, verify=False)


def follow_as_another_user(pipe, path):
    os.setuid(65534)
    with RLRun(path, read_only=True) as run:
        seen = None
        while True:
            if seen != (seen := values(run)):
                pipe.send(seen)


@pytest.mark.skipif(os.getuid() != 0, reason="reads as another user")
def test_a_writer_is_followed_from_a_folder_that_the_reader_cannot_write():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.db")
        with RLRun(path) as run:
            run.log_env_steps("x", 1, env=0, rl_step=0)
        os.chmod(folder, 0o755)
        with started(follow_as_another_user, path) as receive:
            assert receive() == [1]
            assert list(path.parent.iterdir()) == [path]
            with RLRun(path) as run:
                run.log_env_steps("x", 2, env=0, rl_step=0)
                run.flush()
                assert receive() == [1, 2]


def test_repr(tmp_path):
    path = tmp_path / "run.db"
    with RLRun(path) as run:
        assert repr(run) == f"<RLRun '{path}'>"
    with RLRun(path, read_only=True) as run:
        pass
    assert repr(run) == f"<RLRun '{path}', read-only, closed>"
    assert repr(RLRun()) == "<RLRun in memory>"
