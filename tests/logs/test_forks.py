"""Runs and sinks in forked children. Each trial forks from a small process of its own."""

import multiprocessing
import os
import signal
import sys
import threading
from functools import partial

import gymnasium as gym
import pytest

from rri_metrics.logs import ConsoleSink, JsonlSink, RLRun, TensorBoardSink
from tests.logs.sinks.test_dashboards import events_in
from tests.support import run_ranks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux only")
FORK = multiprocessing.get_context("fork")


class LogsRewards(gym.Wrapper):
    def __init__(self, run, number):
        super().__init__(gym.make("Pendulum-v1"))
        self.run, self.number = run, number

    def step(self, action):
        result = super().step(action)
        self.run.log_env_steps("reward", result[1], env=self.number, rl_step=0)
        return result


def play(rank, world, path, terminate):
    with RLRun(path) as run:
        run.log_env_steps("reward", 7.0, env="parent", rl_step=0)  # queued during the fork
        makers = [partial(LogsRewards, run, number) for number in range(4)]
        envs = gym.vector.AsyncVectorEnv(makers, context="fork")
        envs.reset(seed=0)
        rewards = [envs.step(envs.action_space.sample())[1].tolist() for _ in range(25)]
        envs.close(terminate=terminate)
    return rewards


@pytest.mark.parametrize("terminate", [False, True])
def test_the_workers_of_a_vector_environment_keep_their_points(tmp_path, terminate):
    [rewards] = run_ranks(1, play, tmp_path / "run.db", terminate)
    with RLRun(tmp_path / "run.db") as run:
        stored = [run.series("reward", env=env)["reward"].tolist() for env in range(4)]
        assert run.series("reward", env="parent")["reward"].tolist() == [7.0]
    assert stored == [list(column) for column in zip(*rewards, strict=True)]


def exit_code(function):
    child = FORK.Process(target=function)
    child.start()
    child.join(30)
    return child.exitcode


def open_in_a_worker(rank, world, path):
    kept = []

    def work():
        kept.append(RLRun(path))
        kept[0].log_env_steps("x", [1.0, 2.0], env=0, rl_step=0)

    return exit_code(work)


def test_a_worker_that_never_closes_its_own_run(tmp_path):
    assert run_ranks(1, open_in_a_worker, tmp_path / "run.db") == [0]
    with RLRun(tmp_path / "run.db") as run:
        assert run.series("x", env=0)["x"].tolist() == [1.0, 2.0]


def inherit_a_run_in_memory(rank, world):
    def work():
        assert run.series("x", env=0)["x"].tolist() == [1.0]
        with pytest.raises(ValueError, match="Give the run a path"):
            run.log_env_steps("x", 2.0, env=0, rl_step=0)

    run = RLRun()
    run.log_env_steps("x", 1.0, env=0, rl_step=0)
    return exit_code(work)


def test_a_child_can_read_a_run_in_memory_but_not_write():
    assert run_ranks(1, inherit_a_run_in_memory) == [0]


def summary_writer_sink(folder):
    from torch.utils.tensorboard import SummaryWriter

    return TensorBoardSink(SummaryWriter(folder))


def console_sink(path):
    sys.stdout = path.open("w")
    return ConsoleSink()


def fork_beside_a_writing_thread(rank, world, make, path):
    def write():
        for step in range(10**9):
            sink.write({"parent": step}, step)
            has_begun.set()
            if done:
                return

    sink, has_begun, done, statuses = make(path), threading.Event(), [], []
    (thread := threading.Thread(target=write)).start()
    for step in range(10):
        has_begun.clear()
        has_begun.wait(30)
        if not (child := os.fork()):
            signal.alarm(10)
            try:
                sink.write({"child": step}, step)
                sink.close()
                os._exit(0)
            finally:
                os._exit(1)
        statuses.append(os.waitpid(child, 0)[1])
        if statuses[-1]:
            break
    done.append(True)
    thread.join()
    sink.close()
    return statuses


@pytest.mark.parametrize(
    "make", [JsonlSink, RLRun, console_sink, TensorBoardSink, summary_writer_sink]
)
def test_a_child_forked_beside_a_writing_thread_writes_too(tmp_path, make):
    is_tensorboard = make in (TensorBoardSink, summary_writer_sink)
    if is_tensorboard:
        pytest.importorskip("tensorboard")
    assert run_ranks(1, fork_beside_a_writing_thread, make, tmp_path / "log") == [[0] * 10]
    if is_tensorboard:
        assert {event.step for event in events_in(tmp_path / "log").Scalars("child")} == {
            *range(10)
        }
