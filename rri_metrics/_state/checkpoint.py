"""The two entries that a metric has in a `state_dict`: its packed state and a checksum of it."""

import warnings
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rri_metrics._state.packing import as_bytes, unpack
from rri_metrics._state.sync import global_rank

NAMES = ("packed", "checksum")
SOURCE = "the checkpoint"


def entries(packed: Tensor) -> dict[str, Tensor]:
    checksum = torch.tensor(zlib.crc32(as_bytes(packed, SOURCE)), device="cpu")
    return {"packed": packed, "checksum": checksum}


def read(found: Mapping[str, Any], unknown: list[str]) -> dict[str, Any]:
    """The unpacked content of `entries`. `unknown` are other keys that stood beside them."""
    if unknown:
        raise ValueError(f"The checkpoint has unknown entries: {unknown}.")
    packed, checksum = map(found.get, NAMES)
    expected = zlib.crc32(as_bytes(packed, SOURCE))
    if not isinstance(checksum, Tensor) or checksum.flatten().tolist() != [expected]:
        raise ValueError("The checkpoint is damaged: its state does not match its checksum.")
    return unpack(packed, SOURCE)


def is_of_another_rank(saved_by: int) -> bool:
    """The usual way to resume, rank 0's checkpoint on every rank, would multiply its data."""
    return global_rank() not in (0, saved_by)


def warn_of_copies(saved_by: int) -> None:
    warnings.warn(
        f"Rank {global_rank()} loads a metric state that rank {saved_by} saved. If several ranks "
        "load it, its data count several times: load it on rank 0 only, or give each rank its own "
        "checkpoint.",
        stacklevel=2,
    )
