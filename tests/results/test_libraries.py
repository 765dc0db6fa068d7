"""Each command in the manual's table of libraries, on files that are laid out as theirs are."""

import json
import re
import shlex
from itertools import product

import numpy as np
import pandas as pd
import pytest

from rri_metrics.cli import main
from rri_metrics.logs import JsonlSink, TensorBoardSink
from tests.support import ROOT, unchecked

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

COMMANDS = dict(
    re.findall(r"^\| (.+) \| `('?runs/.*)` \|$", (ROOT / "docs/results.md").read_text(), re.M)
)
STEPS = [100, 200, 300]
# The score rises to its last value, so a mean over all steps would be too low.
RUNS = [
    (policy, seed, [0, 0, final + (seed - 1) / 8])
    for (policy, final), seed in product({"ppo": 0.25, "sac": 0.75}.items(), range(3))
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_run(library, write, policy, seed, values):
    folder, points = f"runs/{policy}/{seed}", list(zip(STEPS, values, strict=True))
    if library == "`RLRun`, `JsonlSink`":
        with JsonlSink(f"{folder}/run.jsonl") as sink:
            for step, value in points:
                sink.write({"return": value}, step)
    elif library == "TensorBoard, CleanRL":
        pytest.importorskip("tensorboard")
        with TensorBoardSink(f"runs/Ant-v4__{policy}__{seed}__1700000000") as sink:
            for step, value in points:
                sink.write({"charts/episodic_return": value}, step)
    elif library == "Stable-Baselines3, monitors":
        episodes = "".join(f"{value},100,{step}\n" for step, value in points)
        write(f"{folder}/0.monitor.csv", f'#{{"t_start": 1, "env_id": "Ant"}}\nr,l,t\n{episodes}')
    elif library == "Stable-Baselines3, its CSV logger":
        text = "".join(f"{value},{step},{step // 100}\n" for step, value in points)
        header = "rollout/ep_rew_mean,time/total_timesteps,time/iterations\n"
        write(f"{folder}/progress.csv", header + text)
    elif library == "Stable-Baselines3, evaluations":
        results = np.add.outer(values, [-1, 1])
        path = write(f"{folder}/evaluations.npz", "")
        np.savez(path, timesteps=STEPS, results=results, ep_lengths=np.ones((3, 2)))
    elif library == "Lightning":
        for version, own in enumerate([points[:2], points[2:]]):
            text = "".join(
                f"{step // 100},{step},1,\n{step // 100},{step},,{x}\n" for step, x in own
            )
            write(f"{folder}/version_{version}/metrics.csv", f"epoch,step,loss,val/return\n{text}")
    elif library == "Spinning Up":
        text = "".join(f"{step // 100}\t{value}\t{step}\t1.5\n" for step, value in points)
        header = "Epoch\tAverageEpRet\tTotalEnvInteracts\tTime\n"
        write(f"runs/{policy}/{policy}_s{seed}/progress.txt", header + text)
    elif library == "RLlib":
        records = (
            {
                "env_runners": {"episode_return_mean": x, "num_env_steps_sampled_lifetime": step},
                "num_env_steps_sampled_lifetime": step,
                "trial_id": f"{policy}_{seed}",
                "pid": seed,
                "config": {"env": "Ant", "seed": seed + 42, "model": {"layers": [64, 64]}},
            }
            for step, x in points
        )
        write(f"{folder}/result.json", lines(records))
    elif library == "DreamerV3":
        write(f"{folder}/scores.jsonl", lines({"step": s, "episode/score": x} for s, x in points))
    elif library == "PyMARL":
        names = {"test_battle_won_mean": values, "test_battle_won_mean_T": STEPS, "loss": [1]}
        write(f"{folder}/info.json", json.dumps(names, indent=2))
    elif library == "Sacred":
        series = {"steps": STEPS, "timestamps": [f"{seed} {x}" for x in STEPS], "values": values}
        write(f"{folder}/metrics.json", json.dumps({"return": series}, indent=2))
    elif library == "marl-eval, BenchMARL":
        steps = {f"step_{s}": {"step_count": s, "return": [x - 1, x + 1]} for s, x in points}
        run = {f"seed_{seed}": steps | {"absolute_metrics": {"return": [9]}}}
        write(f"runs/{policy}{seed}.json", json.dumps({"vmas": {"balance": {policy: run}}}))
    elif library == "LeRobot":
        won = [episode < 8 * values[-1] for episode in range(8)]
        tasks = [{"task_group": "g", "task_id": n, "metrics": {"successes": won}} for n in range(3)]
        write(f"{folder}/eval_info.json", json.dumps({"per_task": tasks, "overall": {"n": seed}}))
    elif library == "NumPy":
        np.save(write(f"runs/{policy}_{seed}.npy", ""), values)
    else:
        assert library == "Weights & Biases, an exported chart"
        ends = ["", "__MIN", "__MAX"]
        chart = {f"{p}-{s} - return{end}": own for p, s, own in RUNS for end in ends}
        write(
            "runs/chart.csv", pd.DataFrame({"Step": STEPS} | chart).to_csv(index=False, quoting=1)
        )


@pytest.mark.parametrize("library", COMMANDS)
def test_the_command_gives_the_final_scores(library, write, capsys):
    for run in RUNS:
        write_run(library, write, *run)
    with unchecked():
        status = main(["table", *shlex.split(COMMANDS[library]), "--format", "csv"])
    out, err = capsys.readouterr()
    assert status == 0, err
    table = pd.read_csv(write("out.csv", out))
    assert table[["policy", "mean"]].to_numpy().tolist() == [["ppo", 0.25], ["sac", 0.75]]
