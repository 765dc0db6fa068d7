"""The state contract on real processes, for every Metric."""

import os
import pickle
import time
import warnings
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only
from torchmetrics import MetricCollection
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.wrappers import Running

import rri_metrics as rm
from rri_metrics._state.sync import FRAME_BYTES
from tests.state.cases import CASES, bits, saved
from tests.support import raises, run_ranks

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def shard(case, rank):
    """Uneven batches with different keys. Rank 1 is idle."""
    count = 0 if rank == 1 else 1 + rank % 3
    return [case.batch(10 * rank + i, 2 + rank + i, DEVICE) for i in range(count)]


def shards(case, ranks):
    return [batch for rank in ranks for batch in shard(case, rank)]


def agree(value):
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, value)
    assert all(other == value for other in everyone)


def uneven_ranks_get_identical_bits(case, rank, world):
    metric = case.fed(shard(case, rank), DEVICE)
    result = metric.compute()
    case.check(result, shards(case, range(world)))
    agree(list(bits(result).items()))
    agree({key: bits(own) for key, own in metric.describe().items()})


def compute_repeats_after_some_ranks_updated(case, rank, world):
    metric = case.fed(shard(case, rank), DEVICE, compute_with_cache=True)
    assert bits(metric.compute()) == bits(metric.compute())
    if rank == 0:
        case.call(metric.update, case.batch(99))
    case.check(metric.compute(), [*shards(case, range(world)), case.batch(99)])


def compute_is_one_collective_or_two(case, rank, world):
    metric = case.fed(shard(case, rank), DEVICE)
    largest = max(len(case.fed(shard(case, other))._packed) for other in range(world))
    before = dist.group.WORLD._get_sequence_number_for_group()
    metric.compute()
    collectives = dist.group.WORLD._get_sequence_number_for_group() - before
    assert collectives == (1 if largest < FRAME_BYTES else 2)


def torchmetrics_keywords_work(case, rank, world):
    own, everything = shard(case, rank), shards(case, range(world))
    gather = mock.Mock(wraps=gather_all_tensors)
    case.check(case.fed(own, DEVICE, dist_sync_fn=gather).compute(), everything)
    assert gather.called
    local = case.fed(own, DEVICE, sync_on_compute=False)
    for metric in (local, case.fed(own, DEVICE)):
        with metric.sync_context():
            if rank == 0:  # no further collective
                case.check(metric.compute(), everything)
    if rank == 0:
        case.check(local.compute(), own)


def forward_syncs_only_on_request(case, rank, world):
    batch, everything = case.batch(rank), [case.batch(other) for other in range(world)]
    if rank == 0:
        case.check(case.call(case.make(), batch), [batch])
    batch = tree_map_only(torch.Tensor, lambda x: x.requires_grad_(x.is_floating_point()), batch)
    metric = case.make(dist_sync_on_step=True).to(DEVICE)
    with raises(ValueError, None if rank == 1 else "failed on rank 1"):
        case.call(metric, case.bad if rank == 1 else batch)
    result = case.call(metric, batch)
    case.check(result, everything)
    case.check(metric.compute(), everything)
    if case.gradient_of:
        result[case.gradient_of].backward()
        assert any(getattr(x, "grad", None) is not None for x in tree_leaves(batch))


def subgroups_stay_apart(case, rank, world):
    members = [0, world - 1] if world > 2 else [0]
    group = dist.new_group(members)
    metric = case.fed(shard(case, rank), DEVICE, process_group=group).clone()
    assert metric.process_group is group
    case.check(metric.compute(), shards(case, members if rank in members else [rank]))
    unpickled = pickle.loads(pickle.dumps(metric))
    assert unpickled.process_group is None
    with pytest.warns(UserWarning, match="process_group"):
        unpickled.compute()


def different_configurations_raise_on_every_rank(case, rank, world):
    for option in case.other:
        with raises(ValueError, f"`{option}` is .* here, but .* in rank"):
            case.make(**(case.other if rank == 1 else {})).compute()
    stranger = rm.Distribution if isinstance(case.make(), rm.ScalarMetrics) else rm.ScalarMetrics
    with raises(ValueError, "`kind`"):
        (stranger() if rank == 1 else case.make()).compute()


def both_recipes_resume(case, rank, world):
    metric, everything = case.fed(shard(case, rank), DEVICE), shards(case, range(world))
    with metric.sync_context():
        of_all_ranks = saved(metric)
    per_rank, on_rank_zero = case.make(), case.make()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        per_rank.load_state_dict(saved(metric))
        if rank == 0:
            on_rank_zero.load_state_dict(of_all_ranks)
    case.check(per_rank.compute(), everything)
    case.check(on_rank_zero.compute(), everything)
    if rank > 0:
        with pytest.warns(UserWarning, match="count several times"):
            case.make().load_state_dict(of_all_ranks)


def the_last_ranks_checkpoint_warns_on_the_others(case, rank, world):
    box = [saved(case.fed([case.batch(0)]))]
    dist.broadcast_object_list(box, src=world - 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        case.make().load_state_dict(box[0])
    assert len(caught) == (rank != world - 1)


def different_methods_raise_on_every_rank(case, rank, world):
    metric = case.fed(shard(case, rank), DEVICE, dist_sync_on_step=True)
    others = {"describe": metric.describe, "sync": metric.sync}
    others["forward"] = lambda: case.call(metric, case.batch(0))
    for name, call in others.items():
        own, theirs = (name, "compute") if rank == 1 else ("compute", name)
        with raises(ValueError, f"called `{own}` while rank . called `{theirs}`"):
            call() if rank == 1 else metric.compute()
    case.check(metric.compute(), shards(case, range(world)))


def wrappers_sync(case, rank, world):
    collection = MetricCollection({"own": case.make()})
    running = Running(case.make(), window=1)
    for batch in shard(case, rank):
        case.call(collection.update, batch)
        case.call(running.update, batch)
    case.check(collection.compute(), shards(case, range(world)))
    case.check(running.compute(), [x for other in range(world) for x in shard(case, other)[-1:]])


CHECKS = [
    uneven_ranks_get_identical_bits,
    compute_repeats_after_some_ranks_updated,
    compute_is_one_collective_or_two,
    torchmetrics_keywords_work,
    forward_syncs_only_on_request,
    subgroups_stay_apart,
    different_configurations_raise_on_every_rank,
    both_recipes_resume,
    the_last_ranks_checkpoint_warns_on_the_others,
    different_methods_raise_on_every_rank,
    wrappers_sync,
]


def run_checks(rank, world, checks):
    for case in CASES.values():
        for check in checks:
            check(case, rank, world)
    return len(CASES) * len(checks)


@pytest.mark.parametrize(("world", "checks"), [(2, CHECKS), (3, CHECKS), (8, CHECKS[:2])])
def test_contract(world, checks):
    assert run_ranks(world, run_checks, checks) == [len(CASES) * len(checks)] * world


def lose_a_rank(rank, world, how):
    case = CASES[rm.SelectedRolloutMetrics]
    metric = case.fed([case.batch(rank)])
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=3 if how == "freezes" else 10))
    metric.process_group = group
    metric.compute()
    if rank == 1:
        time.sleep(4 if how == "freezes" else 0.2)
        os._exit(1)
    start = time.monotonic()
    with raises(RuntimeError):
        metric.compute()
    waited = time.monotonic() - start
    metric.sync_on_compute = False
    case.check(metric.compute(), [case.batch(rank)])
    return waited


@pytest.mark.parametrize(("world", "how"), [(8, "dies"), (2, "freezes")])
def test_a_lost_rank_gives_the_others_an_error_and_leaves_their_state(world, how):
    waited = run_ranks(world, lose_a_rank, how)
    assert waited.pop(1) is None
    assert max(waited) < 30  # its own group's timeout, not the default group's 60 s


def over_nccl(rank, world):
    torch.cuda.set_device(rank)
    group = dist.new_group(backend="nccl")
    for case in CASES.values():
        for device in ("cpu", "cuda"):
            metric = case.fed(shard(case, rank), device, process_group=group)
            before = group._get_sequence_number_for_group()
            result = metric.compute()
            assert group._get_sequence_number_for_group() - before in (1, 2)
            assert {value.device.type for value in result.values()} == {device}
            case.check(result, shards(case, range(world)))
    return True


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_nccl_also_for_a_metric_on_the_cpu():
    assert all(run_ranks(min(2, torch.cuda.device_count()), over_nccl))
