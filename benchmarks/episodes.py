"""The manual's episode loops beside Gymnasium's RecordEpisodeStatistics, on replayed arrays."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from benchmarks.measure import best_times, duration, peak_megabytes, print_table
from rri_metrics import EpisodeMetrics, EpisodeTracker
from rri_metrics.integrations.gymnasium import TrackEpisodes

Block = tuple[np.ndarray, np.ndarray, np.ndarray]
OPTIONS: dict[str, Any] = {"autoreset": "next_step", "gamma": 0.99}


class Replay(gym.vector.VectorEnv):
    def __init__(self, block: Block) -> None:
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.block, self.num_envs = block, block[0].shape[1]
        self.reset()

    def reset(self, **_: Any) -> tuple[None, dict[str, Any]]:
        self.steps = zip(*self.block, strict=True)
        return None, {}

    def step(self, actions: None) -> tuple[Any, ...]:
        return None, *next(self.steps), {}


def make_block(steps: int, envs: int) -> Block:
    """Episodes last about 200 steps."""
    rng = np.random.default_rng(0)
    ended = rng.random((steps, envs)) < 1 / 200
    ended[1:] &= ~ended[:-1]  # the step after an end only resets
    return rng.normal(size=(steps, envs)), ended, np.zeros_like(ended)


def gymnasiums(block: Block) -> int:
    envs = gym.wrappers.vector.RecordEpisodeStatistics(Replay(block))
    envs.reset()
    for _ in range(len(block[0])):
        envs.step(None)
    return int(envs.episode_count)


def single_steps(block: Block) -> int:
    envs = Replay(block)
    metric = EpisodeMetrics(envs.num_envs, **OPTIONS)
    for _ in range(len(block[0])):
        _, rewards, terminated, truncated, _ = envs.step(None)
        metric.update(rewards, terminated, truncated)
    return int(metric.compute()["episodes"])


def reading_finished(block: Block) -> int:
    envs = Replay(block)
    metric = EpisodeMetrics(envs.num_envs, episodes_per_env=10**6, **OPTIONS)
    for _ in range(len(block[0])):
        assert not metric.finished
        _, rewards, terminated, truncated, _ = envs.step(None)
        metric.update(rewards, terminated, truncated)
    return int(metric.compute()["episodes"])


def wrapped(block: Block) -> int:
    envs = TrackEpisodes(Replay(block), episodes_per_env=10**6, gamma=0.99)
    for _ in range(len(block[0])):
        assert not envs.metrics.finished
        envs.step(None)
    return int(envs.metrics.compute()["episodes"])


def tracked(block: Block) -> int:
    envs, episodes = Replay(block), 0
    tracker = EpisodeTracker(envs.num_envs, **OPTIONS)
    for _ in range(len(block[0])):
        _, rewards, terminated, truncated, _ = envs.step(None)
        episodes += tracker.update(rewards, terminated, truncated).env.numel()
    return episodes


def as_one_block(block: Block) -> int:
    metric = EpisodeMetrics(block[0].shape[1], **OPTIONS)
    metric.update(*block)
    return int(metric.compute()["episodes"])


def speed_rows() -> Iterator[list[str]]:
    loops = {
        "single steps": single_steps,
        "the same, reading `finished`": reading_finished,
        "`TrackEpisodes`, reading `finished`": wrapped,
        "`EpisodeTracker`": tracked,
    }
    jobs = [
        (title, loop, size) for title, loop in loops.items() for size in ((5000, 64), (1000, 4096))
    ]
    for title, loop, (steps, envs) in [*jobs, ("a block of 128 steps", as_one_block, (128, 4096))]:
        block = make_block(steps, envs)
        runs = partial(gymnasiums, block), partial(loop, block)
        assert runs[0]() == runs[1]()
        theirs, own = best_times(*runs)
        times = duration(theirs / steps), duration(own / steps)
        yield [title, f"{envs:,}", *times, f"{theirs / own:.1f}x"]


def with_extras(block: Block, extras: dict[str, np.ndarray]) -> None:
    metric = EpisodeMetrics(block[0].shape[1], extras=dict.fromkeys(extras, "sum"), **OPTIONS)
    for step in zip(*block, strict=True):
        metric.update(*step, extras=extras or None)
    metric.compute()


def extras_rows() -> Iterator[list[str]]:
    steps, envs = 1000, 4096
    block, rng = make_block(steps, envs), np.random.default_rng(0)
    for dtype in (np.float64, np.float32):
        extras = {f"term_{index}": rng.random(envs, dtype) for index in range(12)}
        none, twelve = best_times(*(partial(with_extras, block, x) for x in ({}, extras)))
        times = duration(none / steps), duration(twelve / steps)
        yield [dtype.__name__, *times, f"{twelve / none:.1f}x"]


def scaling_rows() -> Iterator[list[str]]:
    block = make_block(1000, 64)

    def stream(steps: int) -> None:
        metric = EpisodeMetrics(64, **OPTIONS)
        for _ in range(steps // 1000):
            metric.update(*block)
        metric.compute()

    for steps in (10**4, 10**5, 10**6):
        (seconds,) = best_times(partial(stream, steps), rounds=1)
        yield [f"{steps:,}", duration(seconds / steps), f"{peak_megabytes():.0f} MB"]


def main() -> None:
    torch.set_num_threads(1)
    print_table("64 environments, in blocks", ["T", "per step", "peak memory"], scaling_rows())
    header = ["loop", "environments", "Gymnasium", "ours", "ratio"]
    print_table("Episode statistics, per step", header, speed_rows())
    header = ["extras", "none", "twelve", "cost"]
    print_table("`sum` extras on 4,096 environments, per step", header, extras_rows())


if __name__ == "__main__":
    main()
