"""Make each item of a Trainer's validation and test loaders count once, or refuse them."""

import copy
from collections.abc import Iterable, Iterator
from inspect import signature
from typing import Any, TypeVar

from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader

from rri_metrics.integrations._shares import Padding, of_all_ranks, padding_of_ranks, refusal

_T = TypeVar("_T")


class LoaderGuard:
    """Wraps the strategy's `process_dataloader` until `remove()`.

    Every rank passes each loader through that method, after Lightning has put its own sampler in
    and before it draws from it. A callback's hooks come too late for both, and never on a rank
    without items.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._process = trainer, trainer.strategy.process_dataloader
        self._paddings: dict[int, list[Padding]] = {}  # by a loader's `id`, what it still has
        vars(trainer.strategy)["process_dataloader"] = self._processed

    def remove(self) -> None:
        vars(self._trainer.strategy).pop("process_dataloader", None)

    def _processed(self, loader: Any) -> object:
        trainer = self._trainer
        if not (trainer.evaluating or trainer.sanity_checking):
            self._paddings.pop(id(loader), None)
            return self._process(loader)
        paddings = padding_of_ranks(loader, trainer.world_size)
        own = paddings[trainer.global_rank]
        # A batch of only padding stays, since the step may hold a collective.
        if own.items and not own.whole_batch:
            loader = _without_padding(loader, own.items)
        loader = self._process(loader)
        self._paddings[id(loader)] = [x if x.whole_batch else Padding() for x in paddings]
        return loader

    def spare_batches(self) -> set[tuple[int, int]]:
        """The loader's and the batch's index for this rank's batches that hold only padding."""
        trainer, spare = self._trainer, set()
        given = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        loaders = CombinedLoader(given).flattened
        can_discard = self._mode(loaders) == "sequential" and not self._step_draws_batches()
        for index, loader in enumerate(loaders):
            paddings = self._paddings.get(id(loader))
            if paddings is None:  # a tuner has set it up, as if for training
                paddings = padding_of_ranks(loader, trainer.world_size)
            if any(x.items and not (x.whole_batch and can_discard) for x in paddings):
                raise refusal("its sampler pads")
            if paddings[trainer.global_rank].whole_batch:
                spare.add((index, len(loader) - 1))
        return spare

    def _mode(self, loaders: list[Any]) -> str:
        """How the loaders are combined. One that cuts or repeats some of them raises."""
        if len(loaders) == 1:
            return "sequential"
        loop: Any = self._trainer._active_loop  # the mode is not public
        mode: str = loop._combined_loader._mode
        if mode in ("min_size", "max_size_cycle"):
            lengths = {sized_len(loader) for loader in loaders} - {None}
            if any(of_all_ranks(len(lengths) > 1, self._trainer.world_size)):
                raise ValueError(
                    f"Expected each item to count once, but `CombinedLoader` in mode {mode!r} cuts "
                    "or repeats loaders of unequal length. Use the mode 'sequential', and "
                    "`rri_metrics.EvalSampler` in each loader."
                )
        return mode

    def _step_draws_batches(self) -> bool:
        module = self._trainer.lightning_module
        step = module.test_step if self._trainer.testing else module.validation_step
        return "dataloader_iter" in signature(step).parameters


class _UnpaddedBatches:
    """Batches of indices, without the end of the last."""

    def __init__(self, batches: Iterable[list[int]], padding: int) -> None:
        self.batches, self.padding = batches, padding
        self.sampler = getattr(batches, "sampler", batches)  # where Lightning calls `set_epoch`

    def __len__(self) -> int:
        return len(self.batches)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[list[int]]:
        *whole, last = self.batches
        return iter([*whole, last[: -self.padding]])


def _without_padding(loader: DataLoader[_T], padding: int) -> DataLoader[_T]:
    """A copy of the loader whose last batch is shorter by `padding` items."""
    source = "sampler" if loader.batch_sampler is None else "batch_sampler"
    twin = copy.copy(loader)
    # `DataLoader` refuses the assignment, and keeps persistent workers in `_iterator`.
    vars(twin)[source] = _UnpaddedBatches(getattr(loader, source), padding)
    twin._iterator = None
    return twin
