"""Give every rank the bytes of all ranks, in one collective if they fit a fixed frame."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from jaxtyping import UInt8
from torch import Tensor

# The same for every metric, so that even ranks that disagree get far enough to say so.
FRAME_BYTES = 4096
_LENGTH_BYTES = 8


def gather_bytes(
    own: UInt8[Tensor, "bytes"],
    group: Any,
    gather: Callable[..., Any] | None,
    metric_device: torch.device,
) -> list[Tensor]:
    """All ranks' CPU bytes in rank order. `gather` is the user's `dist_sync_fn`, if any."""
    device = _wire_device(group, metric_device)

    def exchange(data: Tensor, size: int) -> Tensor:
        padded = torch.nn.functional.pad(data, (0, size - len(data))).to(device)
        if gather is not None:
            return torch.stack(list(gather(padded, group=group))).cpu()
        received = padded.new_empty(dist.get_world_size(group), size)
        dist.all_gather(list(received.unbind()), padded, group=group)
        return received.cpu()

    length = torch.tensor([len(own)], device="cpu").view(torch.uint8)
    message = torch.cat([length, own])
    messages = exchange(message[:FRAME_BYTES], FRAME_BYTES)
    ends = (messages.view(torch.int64)[:, 0] + _LENGTH_BYTES).tolist()
    if max(ends) > FRAME_BYTES:
        messages = exchange(message, max(ends))
    return [messages[rank, _LENGTH_BYTES:end] for rank, end in enumerate(ends)]


def global_rank() -> int:
    return dist.get_rank() if _has_group() else 0


def first_rank(group: Any) -> int:
    """The global rank of the group's own rank 0."""
    return dist.get_global_rank(group, 0) if _is_group(group) else 0


def is_member(group: Any) -> bool:
    """`new_group` hands the ranks outside the group a placeholder."""
    return not _has_group() or group != dist.GroupMember.NON_GROUP_MEMBER


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _is_group(group: Any) -> bool:
    return _has_group() and isinstance(group, dist.ProcessGroup)


def _wire_device(group: Any, metric_device: torch.device) -> torch.device:
    """A device that the backend serves: NCCL needs CUDA even for a metric on the CPU."""
    group = dist.group.WORLD if group is None and _has_group() else group
    if not _is_group(group):
        return metric_device
    served = [entry.split(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if "cpu" in served:
        return torch.device("cpu")
    if metric_device.type in served:
        return metric_device
    return group.bound_device_id or torch.device(served[0])
