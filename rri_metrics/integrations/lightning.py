"""Log, reset and checkpoint the metrics of a LightningModule."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rri_metrics._options import distinct_names

__all__ = ["EpochMetrics"]

_KEY = "rri_metrics.EpochMetrics"  # in Lightning's checkpoint: by name, a `state_dict` per rank
_STAGES: dict[Any, list[str]] = {"fit": ["train", "val"], "validate": ["val"], "test": ["test"]}


class EpochMetrics(Callback):
    """At the end of each stage's epoch, computes its metrics, logs them and resets them.

    The keys are `train/<key>`, `val/<key>` and `test/<key>`, which `ModelCheckpoint` and
    `EarlyStopping` can monitor. Checkpoints hold each rank's state, so leave the metrics
    non-persistent.

    Args:
        train: The names of the module's attributes that `training_step` updates.
        val: Likewise for `validation_step`.
        test: Likewise for `test_step`.
    """

    def __init__(
        self,
        train: str | Iterable[str] = (),
        val: str | Iterable[str] = (),
        test: str | Iterable[str] = (),
    ) -> None:
        self._names = {
            stage: distinct_names(stage, [names] if isinstance(names, str) else names, minimum=0)
            for stage, names in {"train": train, "val": val, "test": test}.items()
        }
        self._resumed_epoch: int | None = None
        self._just_resumed = False  # and no training batch has run since

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        validated = {id(metric) for metric in self._metrics(pl_module, "val", "test").values()}
        for name, metric in self._metrics(pl_module, "train").items():
            if id(metric) in validated:
                raise ValueError(
                    f"Expected `{name}` to serve training alone, because validation runs in the "
                    "middle of its epoch; make a second metric with `clone()`."
                )
        # A call that ended in an error or Ctrl-C has left a part of its epoch behind.
        self._reset(pl_module, *_STAGES.get(stage, ()))
        self._just_resumed = False

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # After a checkpoint of an epoch's last step, Lightning goes on without ending that epoch.
        if self._resumed_epoch not in (None, trainer.current_epoch):
            self._reset(pl_module, *self._names)
        self._resumed_epoch = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_epoch_start(trainer, pl_module)  # which a resumed run may skip
        if self._just_resumed:  # Lightning has abandoned a validation that was under way
            self._reset(pl_module, "val")
        self._just_resumed = False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(pl_module, "train")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._just_resumed and self._names["val"] and not trainer.sanity_checking:
            warnings.warn(
                "The checkpoint is from the middle of a validation. Lightning starts its loader "
                "over, so these `val/` values may count some batches twice and miss others.",
                stacklevel=2,
            )
        self._log(pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(pl_module, "test")

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        own = {name: _saved(x) for name, x in self._metrics(pl_module, *self._names).items()}
        ranks = [own] * trainer.world_size
        if len(ranks) > 1:
            dist.all_gather_object(ranks, own)
        checkpoint.setdefault(_KEY, {}).update({name: [x[name] for x in ranks] for name in own})

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn != "fit":  # an evaluation of the weights starts from nothing
            # `BatchSizeFinder` also gets here, after trials that no callback saw.
            self._reset(pl_module, *_STAGES.get(trainer.state.fn, ()))
            return
        self._resumed_epoch, self._just_resumed = checkpoint.get("epoch"), True
        for name, metric in self._metrics(pl_module, *self._names).items():
            states = checkpoint.get(_KEY, {}).get(name, [])
            if len(states) == trainer.world_size:
                metric.load_state_dict(states[trainer.global_rank])
            else:
                warnings.warn(
                    f"The checkpoint has `{name}` for {len(states)} ranks, not for "
                    f"{trainer.world_size}, so it starts empty. If the checkpoint is from the "
                    "middle of an epoch, that epoch's values cover only the rest.",
                    stacklevel=2,
                )

    def _metrics(self, module: LightningModule, *stages: str) -> dict[str, Any]:
        metrics, modules = {}, dict(module.named_modules(remove_duplicate=False))
        for name in (name for stage in stages for name in self._names[stage]):
            metrics[name] = modules.get(name)
            if not hasattr(metrics[name], "compute"):
                known = [own for own, x in module.named_modules() if hasattr(x, "compute")]
                raise ValueError(
                    f"Expected one of the metrics that the module's `__init__` makes, {known}, "
                    f"got {name!r}."
                )
        return metrics

    def _log(self, module: LightningModule, stage: str) -> None:
        metrics, logged = self._metrics(module, stage), dict[str, Tensor]()
        for name, metric in metrics.items():
            result = metric.compute()
            for key, value in result.items() if isinstance(result, Mapping) else [(name, result)]:
                if f"{stage}/{key}" in logged:
                    raise ValueError(
                        f"Two of {list(metrics)} give the key {key!r}; put one in a "
                        "`MetricCollection` with a `prefix`."
                    )
                logged[f"{stage}/{key}"] = value.float()
        module.log_dict(logged)
        self._reset(module, stage)

    def _reset(self, module: LightningModule, *stages: str) -> None:
        for metric in self._metrics(module, *stages).values():
            metric.reset()


def _saved(metric: Any) -> dict[str, Any]:
    twin = metric.clone()
    twin.persistent(True)
    return dict(tree_map_only(Tensor, Tensor.cpu, twin.state_dict()))
