"""Log a vector environment, get killed, resume from a checkpoint, and plot an episode.

Run: python examples/resumable_run.py [--out outputs/resumable_run]
"""

import argparse
import multiprocessing
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from rri_metrics import EpisodeTracker
from rri_metrics.logs import RLRun

TIME_LIMITS = [60, 75, 90, 105]
NAMES = np.array([f"0-{env}" for env in range(len(TIME_LIMITS))])  # as `log_finished` names them
STEPS_PER_UPDATE = 32
UPDATES_PER_CHECKPOINT = 4


def after(last: int | None) -> int:
    return 0 if last is None else last + 1


def collect(folder: Path, updates: int) -> None:
    """Play random actions for `updates` more RL steps, from the checkpoint if there is one."""
    makers = [partial(gym.make, "Pendulum-v1", max_episode_steps=limit) for limit in TIME_LIMITS]
    envs = gym.vector.SyncVectorEnv(makers)
    checkpoint, start = folder / "checkpoint.txt", 0
    with RLRun(folder / "run.db") as run:
        if checkpoint.exists():
            start = int(checkpoint.read_text()) + 1
            run.rewind(start - 1)
        # An episode that the checkpoint cut short keeps its steps, and gets no return.
        first_episodes = [after(run.latest(name).episode) for name in NAMES]
        tracker = EpisodeTracker(
            len(NAMES), autoreset=envs.metadata["autoreset_mode"], first_episode=first_episodes
        )
        random = np.random.default_rng(start)
        envs.reset(seed=start)

        def begin_episode(env: int, episode: int) -> None:
            gravity = round(random.uniform(5, 15), 1)
            envs.envs[env].set_wrapper_attr("g", gravity)
            run.set_env_attributes(NAMES[env], {"gravity": gravity}, episode=episode)

        for env, episode in enumerate(first_episodes):
            run.set_env_attributes(NAMES[env], {"time_limit": TIME_LIMITS[env]})
            begin_episode(env, episode)

        for rl_step in range(start, start + updates):
            for _ in range(STEPS_PER_UPDATE):
                torques = random.uniform(-2, 2, (len(NAMES), 1))
                _, rewards, terminated, truncated, _ = envs.step(torques)
                playing = ~tracker.skipping.numpy()  # the others only reset in this step
                run.log_env_steps(
                    "reward",
                    rewards[playing],
                    env=NAMES[playing],
                    rl_step=rl_step,
                    episode=tracker.episode.numpy()[playing],
                )
                done = tracker.update(rewards, terminated, truncated)
                run.log_finished(done, rl_step=rl_step)
                for env, episode in zip(done.env.tolist(), done.episode.tolist(), strict=True):
                    begin_episode(env, episode + 1)
            run.flush()
            if rl_step % UPDATES_PER_CHECKPOINT == 0:  # a real one would hold the policy too
                draft = checkpoint.with_suffix(".tmp")
                draft.write_text(str(rl_step))
                draft.replace(checkpoint)
    envs.close()


def collect_until_killed(folder: Path, updates: int) -> None:
    """Watch a collector through the file, and kill it once it has made `updates` RL steps."""
    with RLRun(folder / "run.db") as run:
        goal = after(run.latest().rl_step) + updates
        context = multiprocessing.get_context("spawn")
        collector = context.Process(target=collect, args=(folder, 10**4))
        collector.start()
        try:
            while after(run.latest().rl_step) < goal:
                if not collector.is_alive():
                    raise RuntimeError("The collector stopped early.")
                time.sleep(0.01)
        finally:
            collector.kill()
            collector.join()
        print(f"Killed the collector after RL step {run.latest().rl_step}.")


def plot_last_episode(run: RLRun, env: str, path: Path) -> None:
    episode = int(run.series("return", env=env).episode["return"][-1])
    logs = run.series("reward", env=env, episode=episode)
    gravity = run.env_attributes(env, episode=episode)["gravity"]
    figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
    axes.plot(logs.env_step["reward"], logs["reward"])
    axes.set(xlabel="environment step", ylabel="reward")
    axes.set_title(f"Pendulum {env}, episode {episode}, gravity {gravity}")
    figure.savefig(path)
    plt.close(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/resumable_run"))
    out = parser.parse_args().out
    collect_until_killed(out, updates=11)
    print(f"Its last checkpoint is of RL step {(out / 'checkpoint.txt').read_text()}.")
    collect(out, updates=10)
    with RLRun(out / "run.db", read_only=True) as run:
        print(f"Resumed from there, and went on to RL step {run.latest().rl_step}.")
        plot_last_episode(run, NAMES[-1], out / "episode.png")
    print(f"Wrote {out / 'run.db'} and {out / 'episode.png'}.")


if __name__ == "__main__":
    main()
