"""Which items count, for the loaders that users hand to a Trainer."""

import os

import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

lightning = pytest.importorskip("lightning")

from lightning.pytorch.utilities import CombinedLoader
from torchmetrics import MetricCollection, SumMetric

from rri_metrics import Distribution, EvalSampler
from rri_metrics.integrations.lightning import EpochMetrics
from tests.support import run_ranks, unchecked

# Each item is a digit of the sum, which so says how often it counted.
ITEMS = [10.0**index for index in range(7)]
ONCE = 1_111_111


class Summing(lightning.LightningModule):
    def __init__(self, lockstep=False):
        super().__init__()
        self.layer, self.lockstep, self.batches = torch.nn.BatchNorm1d(1), lockstep, 0
        self.ours, self.stock = Distribution(quantiles=[]), MetricCollection({"sum": SumMetric()})

    def training_step(self, batch):
        return self.layer(batch).sum()

    def validation_step(self, batch, index, dataloader_idx=0):
        self.batches += 1
        values = torch.cat(batch) if isinstance(batch, list) else batch
        self.ours.update(values)
        self.stock.update(values)
        if self.lockstep:
            self.log("loss", 1.0, on_step=True, sync_dist=True)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def counted(loaders, world=1, call="validate", lockstep=False, check_loaders=True, **options):
    """The sum of the items that counted, or the error."""
    names = ["ours", "stock"]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world,
        strategy="ddp" if world > 1 else "auto",
        callbacks=[EpochMetrics(val=names, test=names, check_loaders=check_loaders)],
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    module = Summing(lockstep)
    try:
        with unchecked():
            if call == "fit":
                trainer.fit(module, DataLoader(torch.rand(6, 1), batch_size=2), loaders)
            else:
                getattr(trainer, call)(module, loaders, verbose=False)
    except ValueError as error:
        assert module.batches == 0
        assert "EvalSampler" in str(error)
        return str(error)
    finally:
        assert "process_dataloader" not in vars(trainer.strategy)
    logged = {key.split("/")[-1]: value.item() for key, value in trainer.callback_metrics.items()}
    assert logged["mean"] * logged["count"] == pytest.approx(logged["sum"])
    return logged["sum"]


def load(items=ITEMS, batch_size=2, **options):
    return DataLoader(items, batch_size, **options)


def cases(rank, world):
    """Name, the sum or a part of the error, the loaders, and options."""
    own, as_is = range(rank, 7, world), {"use_distributed_sampler": False}
    lockstep, subset = {"lockstep": True}, Subset(ITEMS, own)
    yield "EvalSampler", ONCE, load(sampler=EvalSampler(ITEMS)), {}
    yield "EvalSampler in fit", ONCE, load(sampler=EvalSampler(ITEMS)), {"call": "fit"}
    yield "a batch of padding", ONCE, load(), lockstep
    yield "padding in a batch", ONCE, load(batch_size=4), lockstep | {"call": "test"}
    yield "padding in fit", 2 * ONCE, [load(), load(batch_size=3)], lockstep | {"call": "fit"}
    yield "shuffled", ONCE, load(batch_size=3, sampler=DistributedSampler(ITEMS)), {"call": "fit"}
    yield "more ranks than items", 11, load(ITEMS[:2]), lockstep
    yield "a part on purpose", 11_110, load(sampler=[1, 2, 3, 4]), {}
    yield "a range", ONCE, load(sampler=own), as_is
    yield "a subset per rank", ONCE, load(subset), as_is
    yield "a limit", 111_111, load(), {"limit_val_batches": 1}
    yield "a stream", ONCE, load(Stream(ITEMS[rank::world])), {}
    yield "own data", ONCE, load(ITEMS[rank::world]), as_is | {"check_loaders": False}

    yield "a shard of a shard", "of its 7 items", load(sampler=own), {}
    yield "a shard of a subset", "of its 7 items", load(subset), {}
    yield "a shard of own data", "[3, 2, 2]", load(ITEMS[rank::world]), {}
    yield "all on every rank", "7 items would count as 21", load(), as_is | {"call": "fit"}
    yield "drop_last", "only 6 of its 7", load(sampler=EvalSampler(ITEMS), drop_last=True), {}
    torch.manual_seed(0)
    yield "at random", "at random", load(sampler=SubsetRandomSampler(range(6))), {}
    yield "combined", "pads", CombinedLoader([load(), load()], "max_size"), {}
    few = load(ITEMS[:2], sampler=EvalSampler(ITEMS[:2]))
    yield "an idle rank", "ranks [2]", few, {}
    yield "an idle rank in fit", "ranks [2]", [load(), few], {"call": "fit"}


def wrong_cases(rank, world):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    wrong = {}
    for name, expected, loaders, options in cases(rank, world):
        got = counted(loaders, world, **options)
        if not (expected in str(got) if isinstance(expected, str) else expected == got):
            wrong[name] = got
    return wrong


def test_on_three_ranks_each_item_counts_once_or_all_raise():
    assert run_ranks(3, wrong_cases) == [{}] * 3


def test_in_one_process():
    assert counted(load(shuffle=True)) == ONCE
    assert counted(load(sampler=SubsetRandomSampler([0, 2]))) == 101
    assert counted(load(Subset(ITEMS, [0, 0, 1]))) == 12
    assert counted(load(sampler=iter(range(7)))) == ONCE
    assert counted(load({"a": 1.0, "b": 10.0}, sampler=["a", "b"])) == 11
    batches = BatchSampler(range(7), 2, drop_last=False)
    assert counted(load(torch.tensor(ITEMS), None, sampler=batches)) == ONCE
    assert "only 6 of its 7" in counted(load(drop_last=True))
    assert "count as 20" in counted(load(sampler=WeightedRandomSampler([1, 1], 20)))
    assert "max_size_cycle" in counted(CombinedLoader([load(), load(ITEMS[:2])], "max_size_cycle"))


def test_looking_at_a_loader_draws_no_random_numbers():
    states = []
    for check in (True, False):
        torch.manual_seed(0)
        counted(load(shuffle=True), check_loaders=check)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)
