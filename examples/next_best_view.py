"""Compare three policies that choose camera views to reconstruct a scene.

python examples/next_best_view.py
torchrun --nproc-per-node 2 examples/next_best_view.py    # the same numbers
"""

import argparse
import os
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch
import torch.distributed as dist
from jaxtyping import Float
from simulator import CAMERAS, MOST_VIEWS, Scene, make_scene
from torch import Tensor

from rri_metrics import CandidateRankingMetrics, CurveMetrics, ScoreTable, SelectedRolloutMetrics
from rri_metrics.compare import compare_policies
from rri_metrics.functional import rollouts_from_errors, summarize_rollouts
from rri_metrics.geometry import Reconstruction, ReferenceSurface

POLICIES = ("random", "heuristic", "oracle")
STARTS = (0, 1, 2)  # the first camera of each rollout
SCORE = "endpoint_log_gain"


def rollout(
    policy: str,
    scene: Scene,
    surface: ReferenceSurface,
    start: int,
    ranking: CandidateRankingMetrics,
) -> Float[Tensor, " views"]:
    """The error after the first view and after each chosen one; NaN once the battery is empty."""
    reconstruction = Reconstruction(surface, scene.views[start])
    unused = torch.arange(CAMERAS) != start
    for _ in range(scene.battery):
        if policy == "random":
            scores = torch.rand(CAMERAS)
        elif policy == "heuristic":  # Far from all views so far. It never sees the surface.
            scores = torch.cdist(scene.directions, scene.directions[~unused]).amin(dim=1)
            ranking.update(scores[None], reconstruction.score(scene.views).rri[None], unused[None])
        else:
            scores = reconstruction.score(scene.views).rri
        choice = scores.where(unused, -torch.inf).argmax()
        reconstruction.add(scene.views[choice])
        unused[choice] = False
    return torch.cat([reconstruction.errors, torch.full([MOST_VIEWS - scene.battery], torch.nan)])


def evaluate(scenes: int, out: Path, rank: int, ranks: int) -> None:
    metrics = {policy: SelectedRolloutMetrics() for policy in POLICIES}
    curves = {policy: CurveMetrics(MOST_VIEWS) for policy in POLICIES}
    ranking = CandidateRankingMetrics()
    table = ScoreTable(keys=("policy", "scene", "start"))

    for index in range(rank, scenes, ranks):  # Each scene is on one rank, so it counts once.
        scene = make_scene(index)
        surface = ReferenceSurface(scene.vertices, scene.faces, samples=2_000)
        torch.manual_seed(10**6 + index)  # The random policy must not depend on the rank.
        for policy in POLICIES:
            errors = torch.stack([rollout(policy, scene, surface, i, ranking) for i in STARTS])
            batch = rollouts_from_errors(errors)
            metrics[policy].update(*batch)
            curves[policy].update(1 - errors / errors[:, :1])  # An early end keeps its last value.
            table.update(summarize_rollouts(*batch), policy=policy, scene=index, start=STARTS)

    # These calls gather from all ranks, so every rank makes them.
    means = {policy: floats(metrics[policy].compute()) for policy in POLICIES}
    judged = {"heuristic": floats(ranking.compute())}
    rows = table.to_frame()
    figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for policy in POLICIES:
        curves[policy].plot(ax=axes, label=policy)
    if rank > 0:
        return

    show(f"{len(STARTS)} rollouts per policy in each of {scenes} scenes", means)
    show("The heuristic's ranking of the views, against their true RRI", judged)
    comparison = compare_policies(rows, SCORE, baseline="random")
    recovered = comparison.recovered_fraction("heuristic", oracle="oracle")
    print(f"{comparison}\n\nFrom random to oracle, the heuristic closes {recovered}")

    out.mkdir(parents=True, exist_ok=True)
    axes.set(xlabel="views after the first", ylabel="share of the error removed")
    axes.set_title("Mean and standard error over rollouts", fontsize="medium")
    figure.savefig(out / "curves.png", dpi=150)
    comparison.plot()[0].savefig(out / "comparison.png", dpi=150)
    rows.to_csv(out / "rollouts.csv", index=False)
    print(
        f"\nSaved curves.png, comparison.png and rollouts.csv in {out}. For the paired table again:"
    )
    csv = shlex.quote(str(out / "rollouts.csv"))
    print(f"rri-metrics compare {csv} --score {SCORE} --baseline random")


def floats(values: dict[str, Tensor]) -> dict[str, float]:
    return {name: value.item() for name, value in values.items()}


def show(title: str, rows: dict[str, dict[str, float]]) -> None:
    print(title, pd.DataFrame(rows).T.to_string(float_format="%.4f"), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare next-best-view policies.")
    parser.add_argument("--scenes", type=int, default=15)
    parser.add_argument("--out", type=Path, default=Path("outputs/next_best_view"))
    args = parser.parse_args()
    if args.scenes < 1:
        parser.error("--scenes must be 1 or more")
    torch.set_num_threads(1)  # The tensors are small.
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
        evaluate(args.scenes, args.out, dist.get_rank(), dist.get_world_size())
        dist.destroy_process_group()
    else:
        evaluate(args.scenes, args.out, rank=0, ranks=1)


if __name__ == "__main__":
    main()
