"""The protocol between ranks: each sends one message, and all get the same result or an error.

A message names the method that sends it, and holds a state or the error that prevented one. All
messages travel in one collective if they fit a fixed frame, and otherwise in two.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias, cast

import torch
import torch.distributed as dist
from jaxtyping import UInt8
from torch import Tensor

from rri_metrics._state.packing import Content, pack, unpack

Gather: TypeAlias = Callable[..., Iterable[Tensor]]  # a `dist_sync_fn`
# A process group, None for all ranks, or whatever a user's `dist_sync_fn` takes in their place.
Group: TypeAlias = object

# The same for every metric, so that even ranks that disagree get far enough to say so.
FRAME_BYTES = 4096
_LENGTH_BYTES = 8

# If gloo's thread is the last to hold a tensor, it needs the GIL to free it. On torch 2.4,
# `destroy_process_group` holds the GIL while it waits for that thread, and hangs. So we hold the
# tensors longer. Large ones take so long to unpack that the thread is done by then.
_recently_sent: deque[object] = deque(maxlen=4)
_KEPT_BYTES = 2**23


def exchange(
    method: str,
    message: Callable[[], Content],
    group: Group,
    gather: Gather | None,
    metric_device: torch.device,
) -> list[Content]:
    """All ranks' `message()` in rank order, with this rank's own tensors and their gradients."""
    cpu = torch.device("cpu")
    try:
        own = {**message(), "method": method}
        sent = pack(own, cpu)
    except Exception as error:  # the other ranks are already waiting for this one
        failure = pack({"error": f"{type(error).__name__}: {error}"}, cpu)
        _gather_bytes(failure, group, gather, metric_device)
        raise
    received = _gather_bytes(sent, group, gather, metric_device)
    messages = [unpack(packed, f"rank {rank}") for rank, packed in enumerate(received)]
    for rank, theirs in enumerate(messages):
        if "error" in theirs:
            raise ValueError(f"The call failed on rank {rank}, with {theirs['error']}")
        if theirs.get("method") != method:
            raise ValueError(
                f"This rank called `{method}` while rank {rank} called `{theirs.get('method')}`. "
                "All ranks must call the synced methods of all metrics in the same order."
            )
    # A custom `gather` does not say which message is ours, but any with the same bytes will do.
    for rank, packed in enumerate(received):
        if torch.equal(packed, sent):
            return [*messages[:rank], own, *messages[rank + 1 :]]
    return messages


def _gather_bytes(
    own: UInt8[Tensor, "bytes"],
    group: Group,
    gather: Gather | None,
    metric_device: torch.device,
) -> list[Tensor]:
    """All ranks' CPU bytes in rank order. `gather` is the user's `dist_sync_fn`, if any."""
    device = _wire_device(group, metric_device)

    def gathered(data: Tensor, size: int) -> Tensor:
        padded = torch.nn.functional.pad(data, (0, size - len(data))).to(device)
        if gather is not None:
            return torch.stack(list(gather(padded, group=group))).cpu()
        received = padded.new_empty(dist.get_world_size(cast("dist.ProcessGroup", group)), size)
        rows = list(received.unbind())
        dist.all_gather(rows, padded, group=group)
        if received.nbytes <= _KEPT_BYTES:
            _recently_sent.append((rows, padded))
        return received.cpu()

    length = torch.tensor([len(own)], device="cpu").view(torch.uint8)
    message = torch.cat([length, own])
    messages = gathered(message[:FRAME_BYTES], FRAME_BYTES)
    ends = (messages.view(torch.int64)[:, 0] + _LENGTH_BYTES).tolist()
    if max(ends) > FRAME_BYTES:
        messages = gathered(message, max(ends))
    return [messages[rank, _LENGTH_BYTES:end] for rank, end in enumerate(ends)]


def global_rank() -> int:
    return dist.get_rank() if _has_group() else 0


def world_size() -> int:
    return dist.get_world_size() if _has_group() else 1


def first_rank(group: Group) -> int:
    """The global rank of the group's own rank 0."""
    if _has_group() and isinstance(group, dist.ProcessGroup):
        return dist.get_global_rank(group, 0)
    return 0


def is_member(group: Group) -> bool:
    """`new_group` hands the ranks outside the group a placeholder."""
    return not _has_group() or group != dist.GroupMember.NON_GROUP_MEMBER


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _wire_device(group: Group, metric_device: torch.device) -> torch.device:
    """A device that the backend serves: NCCL needs CUDA even for a metric on the CPU."""
    group = dist.group.WORLD if group is None and _has_group() else group
    if not _has_group() or not isinstance(group, dist.ProcessGroup):
        return metric_device
    served = [entry.split(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if "cpu" in served:
        return torch.device("cpu")
    if metric_device.type in served:
        return metric_device
    return group.bound_device_id or torch.device(served[0])
