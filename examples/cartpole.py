"""Evaluate better and better CartPole policies into TensorBoard. Needs `pip install gymnasium`.

python examples/cartpole.py
torchrun --nproc-per-node 2 examples/cartpole.py    # the same numbers
tensorboard --logdir outputs/cartpole
"""

import argparse
import os

import gymnasium as gym
import numpy as np
import torch.distributed as dist

from rri_metrics import EpisodeMetrics
from rri_metrics.logs import ConsoleSink, TensorBoardSink

ENVS = 5  # over all ranks
NOISE = (1.0, 0.3, 0.1)  # stands in for training: the policy gets steadier


def evaluate(envs: gym.vector.VectorEnv, metric: EpisodeMetrics, ids: range, noise: float) -> None:
    observations, _ = envs.reset(seed=list(ids))
    metric.restart()  # the episodes that were running are gone
    generators = [np.random.default_rng(index) for index in ids]
    while not metric.finished:
        lean = observations[:, 2] + 0.2 * observations[:, 3]
        actions = lean + noise * np.array([generator.normal() for generator in generators]) > 0
        observations, rewards, terminated, truncated, _ = envs.step(actions.astype(int))
        metric.update(rewards, terminated, truncated)


def main() -> None:
    parser = argparse.ArgumentParser(description="Evaluate CartPole policies into TensorBoard.")
    parser.add_argument("--out", default="outputs/cartpole")
    out = parser.parse_args().out
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if ranks > ENVS:
        parser.error(f"there are only {ENVS} environments to share among the ranks")

    ids = range(rank, ENVS, ranks)
    envs = gym.make_vec("CartPole-v1", len(ids), vectorization_mode="sync", max_episode_steps=150)
    metric = EpisodeMetrics(
        len(ids), autoreset=envs.metadata["autoreset_mode"], gamma=0.99, episodes_per_env=3
    )
    with TensorBoardSink(out) as board, ConsoleSink() as console:  # only rank 0 writes
        for step, noise in enumerate(NOISE):
            evaluate(envs, metric, ids, noise)
            results = metric.compute()
            board.write(results, step)
            console.write(results, step)
            metric.reset()
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
