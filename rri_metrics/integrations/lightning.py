"""Log, reset and checkpoint the metrics of a LightningModule."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torchmetrics import Metric

from rri_metrics._options import distinct_names
from rri_metrics.integrations._lightning_loaders import LoaderGuard
from rri_metrics.integrations._shares import of_all_ranks
from rri_metrics.metrics._episodes import EpisodeMetrics

__all__ = ["EpochMetrics"]

_KEY = "rri_metrics.EpochMetrics"  # in Lightning's checkpoint: by name, a `state_dict` per rank


class EpochMetrics(Callback):
    """Logs a module's metrics at the end of each epoch, and resets them at the start of the next.

    The keys are `train/<key>`, `val/<key>` and `test/<key>`, which `ModelCheckpoint` and
    `EarlyStopping` can monitor. Metrics of one stage that share a key get `val/<name>/<key>`. A
    result that is no scalar is not logged.

    Each validation and test starts from nothing, without running episodes, and counts each item of
    its loaders once. The padding of a `DistributedSampler` is left out, while every rank keeps its
    number of batches: a last batch loses its repeated item, and one that holds nothing else runs
    without counting. Any other item that would count twice or not at all raises `ValueError` on
    all ranks, before the first batch. Loaders without integer indices are taken as they are.

    Checkpoints hold each rank's state of the `train` metrics, so leave them non-persistent.

    Args:
        train: The names of the module's attributes that `training_step` updates. Its `__init__`
            must make them.
        val: Likewise for `validation_step`.
        test: Likewise for `test_step`.
        check_loaders: False takes all loaders as they are, for ranks with data of their own.
    """

    def __init__(
        self,
        train: str | Iterable[str] = (),
        val: str | Iterable[str] = (),
        test: str | Iterable[str] = (),
        *,
        check_loaders: bool = True,
    ) -> None:
        self._names = {
            stage: distinct_names(stage, [names] if isinstance(names, str) else names, minimum=0)
            for stage, names in {"train": train, "val": val, "test": test}.items()
        }
        self._check_loaders = check_loaders
        self._open_epoch: int | None = None  # whose batches the `train` metrics are collecting
        self._just_resumed = False  # and no training batch has run since
        self._loaders: LoaderGuard | None = None  # during a call of the trainer
        self._spare_batches: set[tuple[int, int]] = set()  # loader and batch, of only padding
        self._before_spare: dict[str, dict[str, Any]] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        validated = {id(metric) for metric in self._metrics(pl_module, "val", "test").values()}
        for name, metric in self._metrics(pl_module, "train").items():
            if id(metric) in validated:
                raise ValueError(
                    f"Expected `{name}` to serve training alone, because validation runs in the "
                    "middle of its epoch; make a second metric with `clone()`."
                )
        self._open_epoch, self._just_resumed = None, False
        evaluated = self._metrics(pl_module, "test" if stage == "test" else "val").values()
        if self._check_loaders and stage != "predict" and any(map(_syncs, evaluated)):
            self._loaders = LoaderGuard(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._loaders is not None:
            self._loaders.remove()
        self._loaders = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, _: BaseException) -> None:
        self.teardown(trainer, pl_module, "")  # which Lightning skips after an error

    # Training

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._open_epoch != trainer.current_epoch:
            for metric in self._metrics(pl_module, "train").values():
                metric.reset()
        self._open_epoch = trainer.current_epoch

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_epoch_start(trainer, pl_module)  # which a resumed run may skip
        self._just_resumed = False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(pl_module, "train")
        self._open_epoch = None

    # Validation and testing

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_evaluation(trainer, pl_module, "val")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_evaluation(trainer, pl_module, "test")

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if (dataloader_idx, batch_idx) in self._spare_batches:
            metrics = self._metrics(pl_module, "test" if trainer.testing else "val")
            self._before_spare = {name: _state(metric) for name, metric in metrics.items()}

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        while self._before_spare:
            name, state = self._before_spare.popitem()
            pl_module.get_submodule(name).load_state_dict(state)

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._just_resumed and self._names["val"] and not trainer.sanity_checking:
            warnings.warn(
                "The checkpoint is from the middle of a validation. These `val/` values cover the "
                "batches that Lightning has run since.",
                stacklevel=2,
            )
        self._log(pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(pl_module, "test")

    def _start_evaluation(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        for metric in self._metrics(module, stage).values():
            metric.reset()
            for part in metric.modules():
                if isinstance(part, EpisodeMetrics):
                    part.restart()
        self._spare_batches = set() if self._loaders is None else self._loaders.spare_batches()
        self._before_spare = {}

    # Checkpoints

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        for name, metric in self._metrics(pl_module, "train").items():
            state = _state(metric, reset=self._open_epoch is None)
            ranks = of_all_ranks(tree_map_only(Tensor, Tensor.cpu, state), trainer.world_size)
            checkpoint.setdefault(_KEY, {})[name] = ranks

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn != "fit":
            return
        self._open_epoch, self._just_resumed = checkpoint.get("epoch"), True
        for name, metric in self._metrics(pl_module, "train").items():
            states = checkpoint.get(_KEY, {}).get(name, [])
            if len(states) == trainer.world_size:
                metric.load_state_dict(states[trainer.global_rank])
            else:
                metric.reset()
                warnings.warn(
                    f"The checkpoint has `{name}` for {len(states)} ranks, not for "
                    f"{trainer.world_size}, so it starts empty. If the checkpoint is from the "
                    "middle of an epoch, that epoch's values cover only the rest.",
                    stacklevel=2,
                )

    # The metrics

    def _metrics(self, module: LightningModule, *stages: str) -> dict[str, Metric]:
        metrics, modules = {}, dict(module.named_modules(remove_duplicate=False))
        for name in (name for stage in stages for name in self._names[stage]):
            if not hasattr(modules.get(name), "compute"):
                known = [own for own, x in module.named_modules() if hasattr(x, "compute")]
                raise ValueError(
                    f"Expected one of the metrics that the module's `__init__` makes, {known}, "
                    f"got {name!r}."
                )
            metrics[name] = cast(Metric, modules[name])  # or a `MetricCollection`, which acts alike
        return metrics

    def _log(self, module: LightningModule, stage: str) -> None:
        metrics = self._metrics(module, stage)
        results = {name: _scalars(name, metric) for name, metric in metrics.items()}
        uses = Counter(key for result in results.values() for key in result)
        for name, result in results.items():
            prefix = f"{stage}/{name}" if any(uses[key] > 1 for key in result) else stage
            values = {f"{prefix}/{key}": value for key, value in result.items()}
            # With both flags, Lightning neither reduces synced values again nor advises to.
            synced = _syncs(metrics[name])
            module.log_dict(values, sync_dist=synced, rank_zero_only=synced)


def _syncs(metric: Metric) -> bool:
    """One that does not counts only what its own rank gives it, whatever the other ranks see."""
    return any(getattr(part, "sync_on_compute", False) for part in metric.modules())


def _scalars(name: str, metric: Metric) -> dict[str, Tensor]:
    result = metric.compute()
    values = result.items() if isinstance(result, Mapping) else [(name, result)]
    tensors = {key: torch.as_tensor(x) for key, x in values if isinstance(x, Tensor | Real)}
    return {key: x.float() for key, x in tensors.items() if x.numel() == 1}


def _state(metric: Metric, *, reset: bool = False) -> dict[str, Any]:
    twin = metric.clone()
    twin.persistent(True)
    if reset:
        twin.reset()
    return dict(twin.state_dict())
