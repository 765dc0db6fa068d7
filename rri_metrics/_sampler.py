"""Share a dataset among the ranks, so that each item counts once."""

from collections.abc import Iterator, Sized

import torch.distributed as dist
from torch.utils.data import DistributedSampler


class EvalSampler(DistributedSampler[int]):
    """Gives each rank every n-th item of a dataset, in order and without padding.

    `DistributedSampler` repeats items to make the ranks equal, and a metric counts those twice.
    Here ranks may differ by one item, and so by one batch: the loop must hold no collective.

    Without a process group it gives all items. It asks for the rank each time it is used, so it
    may be built before the group is. Lightning and Fabric leave it in place.

    Args:
        dataset: Anything with a length.

    Example:
        >>> list(EvalSampler(["kitchen", "office", "stairs"]))
        [0, 1, 2]
    """

    def __init__(self, dataset: Sized) -> None:
        # The base class would fix the rank now, and fails without a process group.
        if not isinstance(dataset, Sized):
            raise ValueError(f"Expected a `dataset` with a length, got {type(dataset).__name__}.")
        self.dataset = dataset  # type: ignore[assignment]
        self.shuffle = self.drop_last = False
        self.seed = self.epoch = 0

    @property
    def rank(self) -> int:  # type: ignore[override]
        """The rank of this process, or 0 without a process group."""
        return dist.get_rank() if _in_a_group() else 0

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """The number of ranks, or 1 without a process group."""
        return dist.get_world_size() if _in_a_group() else 1

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        """The number of items of this rank."""
        return len(range(self.rank, self.total_size, self.num_replicas))

    @property
    def total_size(self) -> int:  # type: ignore[override]
        """The number of items of all ranks."""
        return len(self.dataset)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.rank, self.total_size, self.num_replicas))


def _in_a_group() -> bool:
    return dist.is_available() and dist.is_initialized()
