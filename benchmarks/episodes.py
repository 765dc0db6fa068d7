"""EpisodeMetrics beside Gymnasium's RecordEpisodeStatistics, on replayed arrays."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from benchmarks.measure import best_times, duration, peak_megabytes, print_table
from rri_metrics import EpisodeMetrics

Block = tuple[np.ndarray, np.ndarray, np.ndarray]


class Replay(gym.vector.VectorEnv):
    def __init__(self, block: Block) -> None:
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.block, self.num_envs = block, block[0].shape[1]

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
    for _ in block[0]:
        envs.step(None)
    return int(envs.episode_count)


def ours(block: Block, whole: bool) -> int:
    envs = Replay(block)
    metric = EpisodeMetrics(envs.num_envs, autoreset="next_step")
    envs.reset()
    if whole:
        metric.update(*block)
    else:
        for _ in block[0]:
            _, rewards, terminated, truncated, _ = envs.step(None)
            metric.update(rewards, terminated, truncated)
    return int(metric.compute()["episodes"])


def speed_rows() -> Iterator[list[str]]:
    for title, steps, envs, whole in (
        ("single steps of 64", 10_000, 64, False),
        ("a block of 128 x 4096", 128, 4096, True),
    ):
        block = make_block(steps, envs)
        runs = partial(gymnasiums, block), partial(ours, block, whole)
        assert runs[0]() == runs[1]()
        theirs, own = best_times(*runs)
        yield [title, duration(theirs / steps), duration(own / steps), f"{theirs / own:.1f}x"]


def scaling_rows() -> Iterator[list[str]]:
    block = make_block(1000, 64)

    def stream(steps: int) -> None:
        metric = EpisodeMetrics(64, autoreset="next_step", gamma=0.99)
        for _ in range(steps // 1000):
            metric.update(*block)
        metric.compute()

    for steps in (10**4, 10**5, 10**6):
        (seconds,) = best_times(partial(stream, steps), rounds=2)
        yield [f"{steps:,}", duration(seconds / steps), f"{peak_megabytes():.0f} MB"]


def main() -> None:
    torch.set_num_threads(1)
    print_table("64 environments, in blocks", ["T", "per step", "peak memory"], scaling_rows())
    print_table(
        "Episode statistics, per step", ["input", "Gymnasium", "ours", "ratio"], speed_rows()
    )


if __name__ == "__main__":
    main()
