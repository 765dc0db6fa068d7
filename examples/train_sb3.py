"""Train two algorithms on three seeds, and leave a folder of runs. Needs Stable-Baselines3.

python examples/train_sb3.py
rri-metrics report "outputs/sb3/{policy}/seed_{seed}.db" --score return --out outputs/sb3-report
"""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rri_metrics.integrations.sb3 import EpisodeCallback
from rri_metrics.logs import RLRun

ALGORITHMS = {"a2c": (A2C, {"n_steps": 8}), "ppo": (PPO, {"n_steps": 64, "batch_size": 256})}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train A2C and PPO on CartPole.")
    parser.add_argument("--out", type=Path, default=Path("outputs/sb3"))
    parser.add_argument("--steps", type=int, default=20_480)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if any(args.out.glob("*/seed_*.db")):
        parser.error(f"{args.out} already holds runs; remove it, or give another --out")
    torch.set_num_threads(1)  # the networks are too small for more

    for name, (algorithm, settings) in ALGORITHMS.items():
        (args.out / name).mkdir(parents=True, exist_ok=True)
        for seed in range(args.seeds):
            envs = VecNormalize(make_vec_env("CartPole-v1", n_envs=8, seed=seed))
            model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)
            with RLRun(args.out / name / f"seed_{seed}.db") as run:
                model.learn(args.steps, callback=(callback := EpisodeCallback(run)))
            print(f"{name}, seed {seed}: return {callback.metrics.compute()['return']:.1f}")

    runs = f"{args.out}/{{policy}}/seed_{{seed}}.db"
    print(f'Next: rri-metrics report "{runs}" --score return --out {args.out}-report')


if __name__ == "__main__":
    main()
