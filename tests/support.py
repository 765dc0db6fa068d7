"""Helpers for all tests."""

import gc
import io
import multiprocessing
import os
import pickle
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from pathlib import Path

import jaxtyping
import pytest
import torch.distributed as dist

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"


@contextmanager
def unchecked():
    """Switch the jaxtyping hook off, which users do not have."""
    before = jaxtyping.config.jaxtyping_disable
    jaxtyping.config.update("jaxtyping_disable", True)
    try:
        yield
    finally:
        jaxtyping.config.update("jaxtyping_disable", before)


@contextmanager
def raises(error, match=None):
    """`pytest.raises` for the error that a user gets: the hook would fire before our checks."""
    with unchecked(), pytest.raises(error, match=match) as caught:
        yield caught


def manual_code(page, marker):
    """The Python block of a page of the manual that holds `marker`, as a namespace."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    namespace = {"__name__": "manual"}
    exec(next(block for block in blocks if marker in block), namespace)
    return namespace


def run_python(*args, ranks=None, cwd=None, timeout=150):
    """The stdout of `python *args`, under torchrun if `ranks` is given."""
    launcher = [] if ranks is None else [
        "-m", "torch.distributed.run", f"--nproc-per-node={ranks}",
        "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1",
    ]  # fmt: skip
    with subprocess.Popen(
        [sys.executable, *launcher, *map(str, args)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            process.send_signal(signal.SIGTERM)  # torchrun passes it on to its workers
    assert process.returncode == 0, err
    return out


def forkserver():
    """Its processes start with the slow imports done."""
    context = multiprocessing.get_context("forkserver")
    ours = ["rri_metrics.logs", "rri_metrics.compare", "tests.state.cases"]
    context.set_forkserver_preload([*ours, "hypothesis.strategies", "lightning"])
    return context


def run_script(script, *args, ranks=1, cwd=None):
    """The stdout of a script on real gloo processes, which start faster than torchrun's."""
    return "".join(run_ranks(ranks, _script_main, str(script), [*map(str, args)], cwd))


def _script_main(rank, world, script, args, cwd):
    os.chdir(cwd or ".")
    sys.argv = [script, *args]
    sys.path.insert(0, os.path.dirname(script))
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(script, run_name="__main__")
    return printed.getvalue()


def _rank_main(function, args, rank, world, folder, group_timeout):
    gc.freeze()  # a collection would copy all of the server's memory
    try:
        dist.init_process_group(
            "gloo",
            init_method=f"file://{folder}/store",
            rank=rank,
            world_size=world,
            timeout=timedelta(seconds=group_timeout),
        )
        outcome = (True, function(rank, world, *args))
    except BaseException:
        outcome = (False, traceback.format_exc())
    Path(folder, f"{rank}.out").write_bytes(pickle.dumps(outcome))
    os._exit(0)


def run_ranks(world, function, *args, timeout=120, group_timeout=60):
    """What `function(rank, world, *args)` returns on each of `world` real gloo processes.

    A rank that exits without returning gives None.
    """
    context = forkserver()
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(
                target=_rank_main, args=(function, args, rank, world, folder, group_timeout)
            )
            for rank in range(world)
        ]
        deadline = time.monotonic() + timeout
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
            hung = [rank for rank, process in enumerate(processes) if process.is_alive()]
        finally:
            for process in processes:
                process.kill()
        files = [Path(folder, f"{rank}.out") for rank in range(world)]
        outcomes = [pickle.loads(f.read_bytes()) if f.exists() else (True, None) for f in files]
    failures = [f"rank {rank}: {value}" for rank, (ok, value) in enumerate(outcomes) if not ok]
    assert not failures, "\n".join(failures)
    assert not hung, f"ranks {hung} hung"
    return [value for _, value in outcomes]
