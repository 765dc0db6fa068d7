import os
import warnings

import pytest
import torch
from torch.utils.data import DataLoader

lightning = pytest.importorskip("lightning")

from lightning.pytorch.callbacks import (
    BatchSizeFinder,
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
)
from torchmetrics import CatMetric, SumMetric

from rri_metrics import Distribution, EpisodeMetrics, EvalSampler, ScalarMetrics, ScoreTable
from rri_metrics.integrations.lightning import EpochMetrics
from tests import oracles
from tests.state.test_recipes import ROLLOUTS
from tests.support import manual_code, raises, run_ranks

EXPECTED = oracles.rollout_means([ROLLOUTS.tensors])


def make_module():
    class Trained(manual_code("distributed.md", "class Evaluated")["Evaluated"]):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
            self.seen, self.stock = Distribution(quantiles=[]), SumMetric()
            self.scalars, self.counts = ScalarMetrics(), []

        def train_dataloader(self):
            return DataLoader(torch.ones(600 * self.trainer.world_size, 1), batch_size=300)

        def val_dataloader(self):
            return DataLoader(ROLLOUTS, batch_size=2, sampler=EvalSampler(ROLLOUTS))

        def training_step(self, batch, index):
            self.seen.update(batch * (index + 2 * self.global_rank))
            self.stock.update(1)
            self.scalars.update({"epoch": self.current_epoch})
            return self.layer(batch).sum()

        def validation_step(self, batch):
            super().validation_step(batch)
            self.counts.append(int(self.metric.rollout_count))

        test_step = validation_step

        def test_dataloader(self):
            return self.val_dataloader()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    return Trained()


def make_trainer(folder, *callbacks, world=1, **options):
    own = EpochMetrics(train=["seen", "stock", "scalars"], val="metric", test=["metric"])
    return lightning.Trainer(
        accelerator="cpu",
        devices=world,
        strategy="ddp" if world > 1 else "auto",
        callbacks=[*callbacks, own],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=folder,
        **options,
    )


def logged(trainer, stage):
    own = trainer.callback_metrics.items()
    return {key.split("/")[1]: x.item() for key, x in own if key.startswith(stage)}


def resumed_within_an_epoch(rank, world, folder):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    each_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    results, stop = [], EarlyStopping("val/return_h")
    warnings.filterwarnings("error" if world > 1 else "ignore", ".*sync_dist=True")
    for callbacks, checkpoint in (([each_step, stop], None), ([], f"{folder}/step=1.ckpt")):
        trainer = make_trainer(folder, *callbacks, world=world, precision="bf16-true", max_epochs=1)
        trainer.fit(module := make_module(), ckpt_path=checkpoint, weights_only=True)
        assert max(module.counts) == len(range(rank, 11, world))  # none from the sanity check
        results.append((logged(trainer, "train"), logged(trainer, "val")))
    assert stop.best_score == results[0][1]["return_h"]
    return results


@pytest.mark.parametrize("world", [1, 2])
def test_in_bfloat16_with_a_sanity_check_and_a_resume(world, tmp_path):
    train = {"mean": world - 0.5, "min": 0, "max": 2 * world - 1, "count": 600 * world}
    train |= {"stock": 2 * world, "epoch": 0}
    expected = [[(train, pytest.approx(EXPECTED))] * 2] * world
    assert run_ranks(world, resumed_within_an_epoch, tmp_path) == expected


def test_in_time_for_checkpoints_and_early_stopping(tmp_path):
    best = ModelCheckpoint(tmp_path, "{epoch}", monitor="train/epoch", mode="max")
    stop = EarlyStopping("val/return_h", patience=1)
    trainer = make_trainer(tmp_path, best, stop, max_epochs=5)
    trainer.fit(module := make_module())
    assert (stop.stopped_epoch, best.best_model_score) == (1, 1)
    trainer.test(module, ckpt_path="best", verbose=False)
    assert logged(trainer, "test") == pytest.approx(EXPECTED)


def test_resuming_from_an_epochs_last_step_keeps_the_epochs_apart(tmp_path):
    last_step = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2)
    make_trainer(tmp_path, last_step, max_epochs=1).fit(make_module())
    trainer = make_trainer(tmp_path, max_epochs=2)
    trainer.fit(make_module(), ckpt_path=tmp_path / "step=2.ckpt")
    assert (logged(trainer, "train")["epoch"], logged(trainer, "train")["count"]) == (1, 600)


@pytest.mark.parametrize("call", ["fit", "validate", "test"])
def test_a_call_after_an_interrupted_one_starts_from_nothing(tmp_path, call):
    def fail(*_):
        raise MemoryError

    module, options = make_module(), {"max_epochs": 1, "num_sanity_val_steps": 0}
    failing = LambdaCallback(on_validation_batch_end=fail, on_test_batch_end=fail)
    with pytest.raises(MemoryError):
        getattr(make_trainer(tmp_path, failing, **options), call)(module)
    getattr(trainer := make_trainer(tmp_path, **options), call)(module)
    assert logged(trainer, "test" if call == "test" else "val") == pytest.approx(EXPECTED)
    assert call != "fit" or logged(trainer, "train")["count"] == 600


def test_the_trials_of_a_batch_size_finder_do_not_count(tmp_path):
    module, finder = make_module(), BatchSizeFinder(steps_per_trial=1, max_trials=1)
    module.batch_size = 2
    (trainer := make_trainer(tmp_path, finder)).validate(module, verbose=False)
    assert logged(trainer, "val") == pytest.approx(EXPECTED)


def test_a_validation_that_a_resume_abandons_stays_out_of_the_next(tmp_path):
    def save(trainer, module, output, batch, index):
        if index == 2 and trainer.global_step == 1:
            trainer.save_checkpoint(tmp_path / "preempted.ckpt")

    saving, options = LambdaCallback(on_validation_batch_end=save), {"val_check_interval": 1}
    make_trainer(tmp_path, saving, max_epochs=1, **options).fit(make_module())
    trainer = make_trainer(tmp_path, max_epochs=1, **options)
    trainer.fit(make_module(), ckpt_path=tmp_path / "preempted.ckpt")
    assert logged(trainer, "val") == pytest.approx(EXPECTED)


def test_a_validation_that_resumes_half_way_gives_the_batches_that_it_ran(tmp_path):
    def step(batch, batch_idx):
        module.metric.update(*batch)
        if batch_idx == 2:
            module.trainer.save_checkpoint(path)

    module, path, ran = make_module(), tmp_path / "preempted.ckpt", []
    module.validation_step = step
    make_trainer(tmp_path, max_epochs=1).fit(module)
    noting = LambdaCallback(
        on_validation_batch_start=lambda _, __, batch, index: ran.append(batch),
        on_validation_end=lambda trainer, _: results.append((logged(trainer, "val"), [*ran])),
    )
    results = []
    with pytest.warns(UserWarning, match="middle of a validation"):
        make_trainer(tmp_path, noting, max_epochs=2).fit(make_module(), ckpt_path=path)
    values, batches = results[0]
    assert 0 < len(batches) < 6
    assert values == pytest.approx(oracles.rollout_means(batches))


def test_resuming_from_the_end_of_a_fit_keeps_the_epochs_apart(tmp_path):
    (trainer := make_trainer(tmp_path, max_epochs=1)).fit(module := make_module())
    assert module.seen.compute()["count"] == 600
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    trainer = make_trainer(tmp_path, max_epochs=2)
    trainer.fit(make_module(), ckpt_path=tmp_path / "end.ckpt")
    assert (logged(trainer, "train")["epoch"], logged(trainer, "train")["count"]) == (1, 600)


def test_the_rows_are_there_in_the_modules_hook_and_after_the_call(tmp_path):
    module, rows = make_module(), []
    module.table = ScoreTable(keys=["scene"])
    module.test_step = lambda batch: module.table.update({"gain": batch[1]}, scene=batch[2].long())
    module.on_test_epoch_end = lambda: rows.append(len(module.table.to_frame()))
    trainer = make_trainer(tmp_path, EpochMetrics(test="table"))
    for _ in range(2):
        trainer.test(module, verbose=False)
        rows.append(len(module.table.to_frame()))
    assert rows == [11] * 4


def test_running_episodes_of_the_sanity_check_are_dropped(tmp_path):
    module = make_module()
    module.episodes = EpisodeMetrics(1, autoreset="same_step")
    module.val_dataloader = lambda: DataLoader(range(7))
    module.validation_step = lambda step: module.episodes.update([1.0], step == 4, False)
    returns = []
    noting = LambdaCallback(on_train_epoch_end=lambda x, _: returns.append(logged(x, "val/return")))
    make_trainer(tmp_path, EpochMetrics(val="episodes"), noting, max_epochs=2).fit(module)
    assert [x["return"] for x in returns] == [5, 5]


def test_twins_are_told_apart_and_what_is_no_scalar_is_left_out(tmp_path):
    module = make_module()
    module.near, module.far, module.all = ScalarMetrics(), ScalarMetrics(), CatMetric()

    def step(batch, index, dataloader_idx):
        (module.near, module.far)[dataloader_idx].update({"gain": batch})
        module.all.update(batch)

    module.validation_step = step
    trainer = make_trainer(tmp_path, EpochMetrics(val=["near", "far", "all"]))
    result, _ = trainer.validate(module, [DataLoader([1.0, 2.0]), DataLoader([4.0])], verbose=False)
    assert (result["val/near/gain"], result["val/far/gain"]) == (1.5, 4)
    assert not {"val/gain", "val/all"} & result.keys()


def test_mistakes_are_named(tmp_path):
    module = make_module()
    for names, message in (
        ({"val": "metrik"}, "'metric'.*'metrik'"),
        ({"train": "metric", "val": "metric"}, "training alone"),
    ):
        with raises(ValueError, message):
            make_trainer(tmp_path, EpochMetrics(**names)).validate(module, verbose=False)
