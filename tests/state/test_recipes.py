"""The manual's recipes, in plain torch with Fabric and with Accelerate."""

import importlib.util
import os

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from rri_metrics import EvalSampler, SelectedRolloutMetrics
from tests import oracles
from tests.support import manual_code, run_ranks

# Eleven rollouts whose numbers bfloat16 holds exactly.
ROLLOUTS = TensorDataset(
    torch.arange(44.0).view(11, 4), torch.full([11], 16.0), torch.arange(11.0), torch.ones(11, 4)
)
EXPECTED = oracles.rollout_means([ROLLOUTS.tensors])


def evaluated(batches, **options):
    metric = SelectedRolloutMetrics(**options)
    for batch in batches:
        metric.update(*batch)
    return {key: value.item() for key, value in metric.compute().items()}


def loader():
    return DataLoader(ROLLOUTS, batch_size=5, sampler=EvalSampler(ROLLOUTS))


def plain_recipe(rank, world):
    gain = manual_code("distributed.md", "EvalSampler(rollouts)")["metric"].describe()[
        "endpoint_gain"
    ]
    return gain["mean"].item(), gain["count"].item()


def test_the_plain_recipe_counts_each_trajectory_once():
    assert run_ranks(3, plain_recipe) == [(0.625, 7)] * 3


def with_fabric(rank, world):
    from lightning.fabric import Fabric

    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    fabric = Fabric(accelerator="cpu", devices=world, strategy="ddp")
    fabric.launch()
    return evaluated(fabric.setup_dataloaders(loader()))


def with_accelerate(rank, world):
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world, "LOCAL_WORLD_SIZE": world}
    os.environ.update({name: str(x) for name, x in places.items()}, MASTER_ADDR="127.0.0.1")
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == world
    prepared = accelerator.prepare(DataLoader(ROLLOUTS, batch_size=2))
    gathered = evaluated(map(accelerator.gather_for_metrics, prepared), sync_on_compute=False)
    assert gathered == pytest.approx(EXPECTED)
    return evaluated(loader())


@pytest.mark.parametrize(
    ("library", "recipe"), [("lightning", with_fabric), ("accelerate", with_accelerate)]
)
def test_the_recipe_needs_no_flag(library, recipe):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    assert run_ranks(2, recipe) == [pytest.approx(EXPECTED)] * 2
