"""The manual's recipes, in plain torch and in real Lightning runs."""

import os

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from rri_metrics import ScalarMetrics
from tests import oracles
from tests.support import manual_code, run_ranks

# Eleven rollouts whose numbers bfloat16 holds exactly.
ROLLOUTS = TensorDataset(
    torch.arange(44.0).view(11, 4), torch.full([11], 16.0), torch.arange(11.0), torch.ones(11, 4)
)
EXPECTED = oracles.rollout_means([ROLLOUTS.tensors])


def plain_recipe(rank, world):
    evaluate = manual_code("distributed.md", "def evaluate")["evaluate"]
    return {key: value.item() for key, value in evaluate(ROLLOUTS).items()}


def test_the_plain_recipe_counts_each_trajectory_once():
    assert run_ranks(3, plain_recipe) == [pytest.approx(EXPECTED)] * 3


def fit_and_resume(rank, world, folder):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    recipe = manual_code("distributed.md", "class Evaluated")

    class Trained(recipe["Evaluated"]):
        def __init__(self):
            super().__init__(ROLLOUTS)
            self.layer = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Linear(1, 1))
            self.seen = ScalarMetrics()  # never reset
            self.counts = []

        def train_dataloader(self):
            return DataLoader(torch.ones(600, 1), batch_size=300)

        def training_step(self, batch, index):
            self.seen.update({"bit": batch * index, "rank": batch * self.global_rank})
            return self.layer(batch).sum()

        def on_validation_epoch_end(self):
            with self.metric.sync_context():
                self.counts.append(int(self.metric.rollout_count))
            super().on_validation_epoch_end()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    for epochs, checkpoint in ((1, None), (2, f"{folder}/last.ckpt")):
        module = Trained()
        trainer = recipe["lightning"].Trainer(
            accelerator="cpu",
            devices=world,
            strategy="ddp" if world > 1 else "auto",
            precision="bf16-true",
            max_epochs=epochs,
            num_sanity_val_steps=1,
            use_distributed_sampler=False,
            callbacks=[recipe["Resumable"](x, getattr(module, x)) for x in ("seen", "metric")],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            default_root_dir=folder,
        )
        trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
        trainer.save_checkpoint(f"{folder}/last.ckpt")
        assert module.counts == [2 * world, 11]  # the sanity check, then the epoch
        logged = {key: value.item() for key, value in trainer.callback_metrics.items()}
        assert logged == pytest.approx(EXPECTED)
    return {key: (int(x["count"]), float(x["mean"])) for key, x in module.seen.describe().items()}


@pytest.mark.parametrize("world", [1, 2])
def test_lightning_in_bfloat16_with_a_sanity_check_and_a_resume(world, tmp_path):
    expected = {"bit": (1200 * world, 0.5), "rank": (1200 * world, (world - 1) / 2)}
    assert run_ranks(world, fit_and_resume, tmp_path) == [expected] * world
