"""What each speed path of the metrics buys: the same job with it and without it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import agents, episodes, rollouts
from benchmarks.measure import best_times, duration, print_table
from rri_metrics import AgentMetrics, EpisodeMetrics, ScalarMetrics, SelectedRolloutMetrics, _host
from rri_metrics._state import batches, queue, store, tables
from rri_metrics.functional import _rollouts
from rri_metrics.metrics import _steps

Job = Callable[[], object]


def rollout_epoch(rows: int, horizon: int, count: int, call: str = "update") -> Job:
    data = [rollouts.make_batch(rows, horizon)]
    return lambda: rollouts.epoch(SelectedRolloutMetrics(0.99), call, data, count)


def scalar_steps() -> None:
    metric, values = ScalarMetrics(), {"loss": torch.rand(256)}
    for _ in range(300):
        metric(values)


def episode_steps(length: int, convert: Callable[..., object] = np.asarray) -> Job:
    rng = np.random.default_rng(0)
    ended = rng.random((2000, 64)) < 1 / length
    block = rng.normal(size=ended.shape), ended, np.zeros_like(ended)
    steps = list(zip(*map(convert, block), strict=True))

    def job() -> None:
        metric = EpisodeMetrics(64, **episodes.OPTIONS)
        for step in steps:
            metric.update(*step)
        metric.compute()

    return job


def paths() -> Iterator[tuple[str, str, Job, AbstractContextManager[object]]]:
    """Each path, a job that it is for, and what switches it off."""
    small, large = rollout_epoch(32, 8, 2000), rollout_epoch(4096, 64, 50)
    yield "the queue", "rollouts, 32 x 8", small, patch.object(queue.BatchQueue, "is_full", always)
    yield "bytes", "rollouts, 32 x 8", small, patch.object(_host, "SMALL", 0)
    yield "skipped checks", "rollouts, 32 x 8", small, patch.object(store, "_KNOWN_LAYOUTS", 0)
    huge = rollout_epoch(65536, 128, 2)
    yield "large batches", "rollouts, 65536 x 128", huge, patch.object(store, "_LARGE", math.inf)
    yield (
        "NumPy rollouts",
        "rollouts, 4096 x 64",
        large,
        patch.object(_rollouts, "suits_numpy", never),
    )
    yield (
        "NumPy moments",
        "`forward` of scalars",
        scalar_steps,
        patch.object(tables, "suits_numpy", never),
    )
    floats = partial(agents.log_floats, AgentMetrics, 50_000, None)
    yield "lanes", "`log` of floats", floats, patch.object(AgentMetrics, "_plain_log", None)
    as_tensors = patch.object(EpisodeMetrics, "_placing", lambda *_: torch.as_tensor)
    yield "NumPy episodes", "steps as tensors", episode_steps(200, torch.tensor), as_tensors
    unknown = patch.object(_steps, "_BOOL", None)
    yield "Gymnasium's steps", "episodes of 200 steps", episode_steps(200), unknown


def always(*_: object) -> bool:
    return True


def never(*_: object) -> bool:
    return False


def without(switch: AbstractContextManager[object], job: Job) -> None:
    batches.layout_of.cache_clear()
    with switch:
        job()
    batches.layout_of.cache_clear()


def rows() -> Iterator[list[str]]:
    for name, title, job, switch in paths():
        on, off = best_times(job, partial(without, switch, job), rounds=5)
        yield [name, title, duration(off), duration(on), f"{off / on:.2f}x"]


def main() -> None:
    torch.set_num_threads(1)
    print_table("Speed paths", ["path", "job", "without", "with", "ratio"], rows())


if __name__ == "__main__":
    main()
