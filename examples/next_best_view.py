"""Compare three policies that choose camera views to reconstruct a scene.

python examples/next_best_view.py
python examples/next_best_view.py --meshes FOLDER         # on your own files
torchrun --nproc-per-node 2 examples/next_best_view.py    # the same numbers
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch
import torch.distributed as dist
from jaxtyping import Float
from simulator import CAMERAS, MOST_VIEWS, Scene, load_scene, make_scene
from torch import Tensor
from torch.nn.functional import pad
from tqdm import tqdm

from rri_metrics import (
    CandidateRankingMetrics,
    CurveMetrics,
    EvalSampler,
    PathMetrics,
    ScoreTable,
    SelectedRolloutMetrics,
    SelectionMetrics,
)
from rri_metrics.compare import compare_policies, write_report
from rri_metrics.functional import (
    area_under_curve,
    path_length,
    resample_curves,
    rollouts_from_errors,
    summarize_rollouts,
)
from rri_metrics.geometry import Reconstruction

POLICIES = ("random", "heuristic", "oracle")
ROLLOUTS = (0, 1, 2)  # each starts at the camera of its number
SCORE = "endpoint_log_gain"
VOXEL, NEAR = 0.02, 0.05  # metres: the map's resolution, and how close a point covers the surface
METRES = torch.arange(31.0)  # the path lengths at which policies are compared
TITLES = {
    SCORE: "log gain",
    "coverage": "coverage (%)",
    "auc": "mean coverage over views (%)",
    "path_length": "path (m)",
}


class Evaluation:
    """One policy's rollouts, and the metrics that follow them."""

    def __init__(self, policy: str) -> None:
        self.policy = policy
        self.gains = SelectedRolloutMetrics()
        self.ranking = CandidateRankingMetrics()
        self.choices = SelectionMetrics()
        self.paths = PathMetrics()
        self.error_removed = CurveMetrics(MOST_VIEWS)
        self.coverage_per_view = CurveMetrics(MOST_VIEWS)
        self.coverage_per_metre = CurveMetrics(len(METRES) - 1)

    def rollout(self, scene: Scene, first: int) -> tuple[Tensor, Tensor, Tensor]:
        """The error, the coverage and the camera's position at each view, padded."""
        reconstruction = Reconstruction(
            scene.surface, scene.views[first], voxel_size=VOXEL, thresholds=[NEAR]
        )
        taken, unused = [first], torch.arange(CAMERAS) != first
        for _ in range(scene.battery):
            valid = unused & ~scene.blocked[taken[-1]]
            if not valid.any():
                break
            rri = reconstruction.score(scene.views).rri
            if self.policy == "random":
                scores = torch.rand(CAMERAS, generator=scene.generator)
            elif self.policy == "heuristic":  # Far from all views so far; blind to the surface.
                scores = torch.cdist(scene.positions, scene.positions[taken]).amin(dim=1)
            else:
                scores = rri
            choice = scores.where(valid, -torch.inf).argmax()
            self.ranking.update(scores[None], rri[None], valid[None])
            self.choices.update(choice[None], rri[None], valid[None])
            reconstruction.add(scene.views[choice])
            taken.append(int(choice))
            unused[choice] = False
        history = reconstruction.history()
        errors, coverage = history["total"], history[f"coverage@{NEAR}"]
        return padded(errors), padded(coverage), padded(scene.positions[taken])

    def run(self, scene: Scene) -> dict[str, Tensor]:
        """The scores of each rollout in a scene."""
        rollouts = [self.rollout(scene, first) for first in ROLLOUTS]
        errors, coverage, positions = map(torch.stack, zip(*rollouts, strict=True))
        metres = pad(positions.diff(dim=1).norm(dim=-1).cumsum(dim=1), (1, 0))
        batch = rollouts_from_errors(errors)
        self.gains.update(*batch)
        self.paths.update(positions)
        self.error_removed.update(1 - errors / errors[:, :1])
        self.coverage_per_view.update(coverage)
        self.coverage_per_metre.update(resample_curves(metres, coverage, METRES))
        return summarize_rollouts(*batch)._asdict() | {
            "coverage": coverage.nan_to_num().amax(dim=1),  # It never falls.
            "auc": area_under_curve(coverage),
            "path_length": path_length(positions),
        }


def padded(curve: Float[Tensor, "views *point"]) -> Float[Tensor, "most *point"]:
    """NaN once the rollout has ended. The metrics then keep the last value."""
    missing = curve.new_full([MOST_VIEWS + 1 - len(curve), *curve.shape[1:]], torch.nan)
    return torch.cat([curve, missing])


def own_scenes(args: argparse.Namespace) -> Iterator[tuple[int | str, Scene]]:
    """This rank's scenes with their names. Each is on one rank, so it counts once."""
    files = args.meshes and sorted(path for path in args.meshes.rglob("*") if path.is_file())
    sources = files if args.meshes else range(args.scenes)
    sampler = EvalSampler(sources)
    for index in tqdm(sampler, unit="scene", leave=False, disable=sampler.rank > 0 or None):
        source = sources[index]
        if isinstance(source, int):
            yield source, make_scene(source)
            continue
        try:
            yield source.relative_to(args.meshes).as_posix(), load_scene(source)
        except ValueError as error:
            tqdm.write(f"Skipped {source.name}. {error}", file=sys.stderr)


def evaluate(args: argparse.Namespace) -> None:
    evaluations = {policy: Evaluation(policy) for policy in POLICIES}
    table = ScoreTable(keys=("policy", "scene", "rollout"))
    for name, scene in own_scenes(args):
        for policy, evaluation in evaluations.items():
            table.update(evaluation.run(scene), policy=policy, scene=name, rollout=ROLLOUTS)

    # These calls gather from all ranks, so every rank makes them.
    rows = table.to_frame()
    if rows.empty:
        sys.exit(f"There is no mesh in {args.meshes}.")
    means = {policy: own.gains.compute() for policy, own in evaluations.items()}
    moves = {name: own.choices.compute() | own.paths.compute() for name, own in evaluations.items()}
    judged = {"heuristic": evaluations["heuristic"].ranking.compute()}
    figures = draw(evaluations)
    if dist.is_initialized() and dist.get_rank() > 0:
        return

    show(f"{len(ROLLOUTS)} rollouts per policy in each of {rows.scene.nunique()} scenes", means)
    columns = ["regret", "rank", "percentile", "path_length", "longest_move"]
    show("The views taken, against the best on offer, and the metres flown", moves, columns)
    show("The heuristic's ranking of the views, against their true RRI", judged)
    comparison = compare_policies(rows, SCORE, baseline="random")
    recovered = comparison.recovered_fraction("heuristic", oracle="oracle")
    print(f"{comparison}\n\nFrom random to oracle, the heuristic closes {recovered}")

    args.out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(args.out / name, dpi=150)
    rows.to_csv(args.out / "rollouts.csv", index=False)
    page = write_report(
        rows,
        list(TITLES),
        args.out / "report",
        title="Three ways to choose the next view",
        titles=TITLES,
        baseline="random",
        reference="oracle",
        scale={"coverage": 100, "auc": 100},
    )
    print(f"\nSaved {', '.join(figures)} and rollouts.csv in {args.out}. The report is {page}")


def draw(evaluations: dict[str, Evaluation]) -> dict[str, plt.Figure]:
    curves, removed = plt.subplots(figsize=(6, 3.6), layout="constrained")
    coverage, (views, metres) = plt.subplots(
        1, 2, figsize=(9, 3.6), layout="constrained", sharey=True
    )
    for policy, own in evaluations.items():
        own.error_removed.plot(ax=removed, label=policy)
        own.coverage_per_view.plot(ax=views, label=policy)
        own.coverage_per_metre.plot(ax=metres, label=policy, x=METRES)
    removed.set(xlabel="views after the first", ylabel="share of the error removed")
    views.set(xlabel="views after the first", ylabel=f"visible area within {100 * NEAR:g} cm")
    metres.set(xlabel="metres flown", ylabel="")
    for figure in (curves, coverage):
        figure.suptitle("Mean and standard error over rollouts", fontsize="medium")
    return {"curves.png": curves, "coverage.png": coverage}


def show(title: str, rows: dict[str, dict[str, Tensor]], columns: list[str] | None = None) -> None:
    frame = pd.DataFrame(rows).T.astype(float)
    print(title, frame.to_string(columns=columns, float_format="%.4f"), "", sep="\n")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Compare next-best-view policies.")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--scenes", type=int, default=10, help="how many scenes to generate")
    source.add_argument(
        "--meshes",
        type=Path,
        metavar="FOLDER",
        help="use the PLY, OBJ, OFF, STL and glTF meshes in it, each scaled to a radius of 1 m",
    )
    parser.add_argument("--out", type=Path, default=Path("outputs/next_best_view"))
    args = parser.parse_args(argv)
    if args.scenes < 1:
        parser.error("--scenes must be 1 or more")
    if args.meshes and not args.meshes.is_dir():
        parser.error(f"--meshes must be a folder, got {args.meshes}")
    torch.set_num_threads(1)  # The tensors are small.
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
        evaluate(args)
        dist.destroy_process_group()
    else:
        evaluate(args)


if __name__ == "__main__":
    main()
