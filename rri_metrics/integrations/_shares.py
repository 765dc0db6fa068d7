"""Judge, by the indices of all ranks, whether a loader gives each of its items once."""

import operator
from collections.abc import Iterable, Iterator, Sized
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist
from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset

_T = TypeVar("_T")


class RankShare(NamedTuple):
    """What one rank's loader gives. Items are indices into the dataset."""

    batches: list[list[int]]
    offered: list[int]  # the items that its sampler chooses from
    size: int  # of the dataset
    may_pad: bool  # whether its sampler is a `DistributedSampler`
    steady: bool  # whether each pass gives the same items


def refusal(problem: str) -> ValueError:
    return ValueError(
        f"Expected each item of an evaluation loader to count once, but {problem}. Use "
        "`DataLoader(dataset, sampler=rri_metrics.EvalSampler(dataset))` without `drop_last`, on "
        "the same dataset on every rank. If the ranks have data of their own, pass "
        "`check_loaders=False` to `EpochMetrics`."
    )


def of_all_ranks(own: _T, world: int) -> list[_T]:
    ranks = [own] * world
    if world > 1:
        dist.all_gather_object(ranks, own)
    return ranks


class Padding(NamedTuple):
    """The repeated items at the end of one rank's last batch."""

    items: int = 0
    whole_batch: bool = False


def padding_of_ranks(loader: object, world: int) -> list[Padding]:
    """Each rank's padding. Any other repeated or missing item raises, on all ranks."""
    gathered = of_all_ranks((sized_len(loader), _share(loader, world)), world)
    idle = [rank for rank, (batches, _) in enumerate(gathered) if batches == 0]
    if 0 < len(idle) < world:
        raise ValueError(
            f"Expected an evaluation batch for each of the {world} ranks, but ranks {idle} have "
            "none, and Lightning would leave them out of the hooks in which the others wait. With "
            "`rri_metrics.EvalSampler`, use no more ranks than the dataset has items."
        )
    shares = [share for _, share in gathered if share is not None]
    return _judged(shares) if len(shares) == world else [Padding()] * world


def _judged(shares: list[RankShare]) -> list[Padding]:
    if len({share.size for share in shares}) > 1:
        raise refusal(f"the ranks' datasets have {[share.size for share in shares]} items")
    items = [list(chain.from_iterable(share.batches)) for share in shares]
    seen = set[int]()
    repeats: list[list[int]] = [[] for _ in shares]  # for each rank, positions among its items
    for position, row in enumerate(zip_longest(*items)):  # the order in which samplers deal
        for rank, item in enumerate(row):
            if item in seen:
                repeats[rank].append(position)
            elif item is not None:
                seen.add(item)

    offered = set(chain.from_iterable(share.offered for share in shares))
    if len(seen) < len(offered):
        raise refusal(f"only {len(seen)} of its {len(offered)} items would count")
    paddings = []
    for share, own, repeated in zip(shares, items, repeats, strict=True):
        last = len(share.batches[-1]) if share.batches else 0
        at_the_end = repeated == list(range(len(own) - len(repeated), len(own)))
        if repeated and not (share.may_pad and at_the_end and len(repeated) <= last):
            raise refusal(f"its {len(seen)} items would count as {sum(map(len, items))}")
        paddings.append(Padding(len(repeated), 0 < len(repeated) == last))
    if not all(share.steady for share in shares):
        raise refusal("each rank draws its items at random")
    return paddings


def _is_indexed(loader: DataLoader[Any]) -> bool:
    """Whether we can list its indices, without using them up or listing for ever."""
    source = _batch_source(loader)
    sampler = getattr(source, "sampler", source)
    return (
        not isinstance(loader.dataset, IterableDataset)
        and isinstance(loader.dataset, Sized)
        and isinstance(sampler, Sized)
        and not isinstance(sampler, Iterator)
    )


def _batch_source(loader: DataLoader[Any]) -> Iterable[object]:
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def _share(loader: object, world: int) -> RankShare | None:
    """None if the loader has no integer indices."""
    if not isinstance(loader, DataLoader) or not _is_indexed(loader):
        return None
    source = _batch_source(loader)
    sampler = source if loader.batch_sampler is None else getattr(source, "sampler", source)
    dealt, size = isinstance(sampler, DistributedSampler), len(cast(Sized, loader.dataset))
    with torch.random.fork_rng(devices=[]):  # a sampler that shuffles would move the user's seed
        drawn, again = list(source), list(source)
        offered: Iterable[object] = range(size)
        # A sampler of the user's own may choose a part of the dataset on purpose.
        if isinstance(sampler, DistributedSamplerWrapper):
            offered = list(sampler.dataset)  # type: ignore[call-overload]
        elif world == 1 and not dealt:
            offered = list(sampler)
    try:
        batches, chosen_from = [_indices(batch) for batch in drawn], _indices(list(offered))
    except TypeError:
        return None
    if isinstance(loader.dataset, Subset):  # each rank may have another one
        behind = [int(index) for index in loader.dataset.indices]
        if len(set(behind)) == len(behind):  # or else it repeats items on purpose
            batches = [[behind[index] for index in batch] for batch in batches]
            chosen_from = [behind[index] for index in chosen_from]
            size = len(cast(Sized, loader.dataset.dataset))
    steady = world == 1 or sorted(_indices(drawn)) == sorted(_indices(again))
    return RankShare(batches, chosen_from, size, dealt, steady)


def _indices(drawn: Any) -> list[int]:
    """An index, or lists of them, as one list."""
    if isinstance(drawn, list | range) or getattr(drawn, "ndim", 0) > 0:
        return [index for part in drawn for index in _indices(part)]
    return [operator.index(drawn)]
