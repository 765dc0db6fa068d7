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

from rri_metrics import EvalSampler
from rri_metrics.integrations.gymnasium import TrackEpisodes
from rri_metrics.logs import ConsoleSink, TensorBoardSink

ENVS = 5  # over all ranks
NOISE = (1.0, 0.3, 0.1)  # stands in for training: the policy gets steadier


def evaluate(envs: TrackEpisodes, ids: list[int], noise: float) -> None:
    envs.metrics.reset()
    observations, _ = envs.reset(seed=ids)
    generators = [np.random.default_rng(index) for index in ids]
    while not envs.metrics.finished:
        lean = observations[:, 2] + 0.2 * observations[:, 3]
        actions = lean + noise * np.array([generator.normal() for generator in generators]) > 0
        observations, *_ = envs.step(actions.astype(int))


def main() -> None:
    parser = argparse.ArgumentParser(description="Evaluate CartPole policies into TensorBoard.")
    parser.add_argument("--out", default="outputs/cartpole")
    out = parser.parse_args().out
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
    sampler = EvalSampler(range(ENVS))
    if sampler.num_replicas > ENVS:
        parser.error(f"there are only {ENVS} environments to share among the ranks")

    ids = list(sampler)
    plain = gym.make_vec("CartPole-v1", len(ids), vectorization_mode="sync", max_episode_steps=150)
    envs = TrackEpisodes(plain, gamma=0.99, episodes_per_env=3)
    with TensorBoardSink(out) as board, ConsoleSink() as console:  # only rank 0 writes
        for step, noise in enumerate(NOISE):
            evaluate(envs, ids, noise)
            results = envs.metrics.compute()
            board.write(results, step)
            console.write(results, step)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
