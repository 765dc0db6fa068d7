"""Train a CORAL view scorer on an oracle's gains, and validate it by stage.

python examples/train_scorer.py
python examples/train_scorer.py --validate --devices 2    # its checkpoint: the same numbers
"""

import argparse
from pathlib import Path

import lightning
import pandas as pd
import torch
from jaxtyping import Float
from simulator import CAMERAS, Scene, make_scene
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize
from torch.utils.data import DataLoader, TensorDataset

from rri_metrics import CandidateRankingMetrics, EvalSampler, Grouped, OrdinalMetrics
from rri_metrics.functional import OrdinalBins
from rri_metrics.geometry import Reconstruction
from rri_metrics.integrations.lightning import EpochMetrics

STAGES = (1, 2, 3)  # how many views the reconstruction has when the next is chosen
FEATURES = 6
VOXEL = 0.02  # metres


def features(scene: Scene, taken: list[int]) -> Float[Tensor, "cameras features"]:
    """What a planner knows of each candidate: where it is, and the points seen so far."""
    directions = normalize(scene.positions, dim=1).float()
    to_views = directions @ directions[taken].T
    points = scene.views[taken].flatten(0, 1).float()
    depths = directions @ points[points.isfinite().all(1)].T  # towards each candidate
    stage = torch.full((CAMERAS,), len(taken) / max(STAGES))
    angles = to_views.amax(1), to_views.mean(1), to_views.amin(1)
    return torch.stack([*angles, depths.mean(1), depths.amax(1), stage], dim=1)


def oracle_labels(seeds: range) -> list[Tensor]:
    """The features, true gains and stage of each decision along a random path in each scene."""
    decisions = []
    for scene in map(make_scene, seeds):
        path = torch.randperm(CAMERAS, generator=scene.generator).tolist()
        reconstruction = Reconstruction(scene.surface, scene.views[path[0]], voxel_size=VOXEL)
        for stage in STAGES:
            gains = reconstruction.score(scene.views).rri
            gains[path[:stage]] = torch.nan  # a view that was taken is no candidate
            decisions.append((features(scene, path[:stage]), gains, torch.tensor(stage)))
            reconstruction.add(scene.views[path[stage]])
    return [torch.stack(column) for column in zip(*decisions, strict=True)]


class Scorer(lightning.LightningModule):
    """CORAL: one score per candidate, and a bias per threshold."""

    def __init__(self, bins: dict[str, list[float]]) -> None:
        super().__init__()
        self.save_hyperparameters()  # so the checkpoint holds the bins
        self.bins = OrdinalBins(**bins)
        self.score = nn.Sequential(nn.Linear(FEATURES, 32), nn.GELU(), nn.Linear(32, 1, bias=False))
        self.biases = nn.Parameter(torch.linspace(2, -2, self.bins.classes - 1))
        self.ordinal = Grouped(OrdinalMetrics(self.bins))
        self.ranking = Grouped(CandidateRankingMetrics())

    def forward(self, candidates: Tensor) -> Tensor:
        return self.score(candidates) + self.biases

    def training_step(self, batch: list[Tensor]) -> Tensor:
        candidates, gains, _ = batch
        valid = gains.isfinite()
        levels = self.bins.levels(gains[valid])
        return binary_cross_entropy_with_logits(self(candidates[valid]), levels)

    def validation_step(self, batch: list[Tensor]) -> None:
        candidates, gains, stage = batch
        logits = self(candidates)
        self.ordinal.update(logits, gains, groups=stage)
        self.ranking.update(self.bins.expected(logits), gains, groups=stage)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def trainer(out: Path, devices: int = 1, epochs: int = 1) -> lightning.Trainer:
    return lightning.Trainer(
        callbacks=[EpochMetrics(val=["ordinal", "ranking"])],
        accelerator="cpu",
        devices=devices,
        max_epochs=epochs,
        default_root_dir=out,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def validation_loader(out: Path) -> DataLoader:
    dataset = TensorDataset(*torch.load(out / "validation.pt", weights_only=True))
    return DataLoader(dataset, batch_size=8, sampler=EvalSampler(dataset))


def train(out: Path, scenes: int, epochs: int) -> None:
    """Label `scenes` scenes to train on and a third as many to validate, and save a scorer."""
    out.mkdir(parents=True, exist_ok=True)
    training = oracle_labels(range(scenes))
    torch.save(oracle_labels(range(scenes, scenes + max(scenes // 3, 1))), out / "validation.pt")
    torch.manual_seed(0)
    scorer = Scorer(OrdinalBins.fit(training[1], classes=15).state_dict())
    loader = DataLoader(TensorDataset(*training), batch_size=16, shuffle=True)
    fitting = trainer(out, epochs=epochs)
    fitting.fit(scorer, loader, validation_loader(out))
    fitting.save_checkpoint(out / "scorer.ckpt", weights_only=True)


def validate(out: Path, devices: int) -> None:
    """Print the saved scorer's results, with a column for each stage."""
    scorer = Scorer.load_from_checkpoint(out / "scorer.ckpt", weights_only=True)
    validating = trainer(out, devices)
    [results] = validating.validate(scorer, validation_loader(out), verbose=False)
    columns: dict[str, dict[str, float]] = {}
    for name, value in results.items():
        group, _, key = name.removeprefix("val/").rpartition("/")
        column = f"stage {group}" if group.isdecimal() else group or "all"
        columns.setdefault(column, {})[key] = value
    if validating.is_global_zero:
        print(pd.DataFrame(columns).to_string(float_format="{:.4f}".format))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/train_scorer"))
    parser.add_argument("--scenes", type=int, default=45, help="how many to train on")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--validate", action="store_true", help="only validate the last scorer")
    parser.add_argument("--devices", type=int, default=1, help="processes for --validate")
    args = parser.parse_args()
    if args.devices > 1 and not args.validate:
        parser.error("--devices goes with --validate.")
    if args.validate and not (args.out / "scorer.ckpt").exists():
        parser.error(f"{args.out} has no scorer yet; run without --validate first.")
    if not args.validate:
        train(args.out, args.scenes, args.epochs)
    validate(args.out, args.devices)


if __name__ == "__main__":
    main()
