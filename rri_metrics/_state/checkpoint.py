"""The stored form of a state, and the two entries that it has in a `state_dict`.

Its content, which `packing.py` turns into bytes, is:

- `kind` and `options`: the configuration;
- `state`: the accumulator, under the names in `_STORED_NAMES`;
- `local`: a list of what belongs to one rank, in an order that each kind fixes;
- `rank`: the rank that saved it.

Version 2 changed the state of episodes and no longer counts an absent curve point or entropy as
not finite. Those metrics read version 1 in `_upgraded`.
"""

import warnings
import zlib
from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor

from rri_metrics._state.accumulator import Accumulator
from rri_metrics._state.bundles import Collected, EpisodeState, Sketch, Tracked
from rri_metrics._state.counts import Counts
from rri_metrics._state.groups import GroupedState
from rri_metrics._state.moments import MomentColumns, Moments
from rri_metrics._state.packing import Content, as_bytes, as_tuples, pack, unpack
from rri_metrics._state.recent import Recent
from rri_metrics._state.rows import Rows
from rri_metrics._state.sync import global_rank, world_size
from rri_metrics._state.windows import Windows

NAMES = ("packed", "checksum")
SOURCE = "the checkpoint"

# For each accumulator, the stored name of each field in order. Users' files hold these for good.
_STORED_NAMES: dict[type, tuple[str, ...]] = {
    Moments: ("keys", "table"),
    Counts: ("values",),
    Windows: ("size", "keys", "chunks"),
    Recent: ("size", "keys", "samples", "valid", "group", "step", "widest"),
    Rows: ("blocks",),
    Tracked: ("scalars", "windows", "progress"),
    Collected: ("sampling", "episodes", "windows"),
    EpisodeState: ("totals", "recent", "had"),
    GroupedState: ("overall", "groups", "waiting"),
    Sketch: ("moments", "counts"),
}
_A = TypeVar("_A", bound=Accumulator)


def stored(state: Accumulator) -> Content:
    fields = zip(_STORED_NAMES[type(state)], state.fields().values(), strict=True)
    return {name: stored(x) if isinstance(x, Accumulator) else x for name, x in fields}


def restored(like: _A, saved: Content) -> _A:
    """An accumulator of the type of `like`, from what `stored` gave."""
    fields = zip(_STORED_NAMES[type(like)], like.fields().values(), strict=True)
    return type(like)(
        *(
            restored(x, saved[name]) if isinstance(x, Accumulator) else as_tuples(saved[name])
            for name, x in fields
        )
    )


def without_nonfinite(content: Content) -> Content:
    """The content of a `Moments` state, as if its samples that are not finite had been masked."""
    columns = MomentColumns(*content["state"]["table"].unbind(1))
    none = torch.zeros_like(columns.size)
    table = torch.stack(columns._replace(nonfinite=none, nonfinite_total=none), 1)
    return content | {"state": content["state"] | {"table": table}}


def entries(packed: Tensor, prefix: str) -> dict[str, Tensor]:
    checksum = torch.tensor(zlib.crc32(as_bytes(packed, SOURCE)), device="cpu")
    return {prefix + name: x for name, x in zip(NAMES, (packed, checksum), strict=True)}


def read(found: Mapping[str, object], unknown: list[str]) -> Content:
    """The unpacked content of `entries`. `unknown` are other keys that stood beside them."""
    if unknown:
        raise ValueError(f"The checkpoint has unknown entries: {unknown}.")
    packed, checksum = map(found.get, NAMES)
    expected = zlib.crc32(as_bytes(packed, SOURCE))
    if not isinstance(checksum, Tensor) or checksum.flatten().tolist() != [expected]:
        raise ValueError(
            "The checkpoint is damaged: its state does not match its checksum. "
            "`torch.distributed.checkpoint` does this to a persistent metric, because it takes "
            "each entry from one rank as if all had the same: save bytes under a key per rank."
        )
    return unpack(packed, SOURCE)


def warn_if_copied(content: Content, empty: Accumulator) -> None:
    """If several ranks load one rank's data, at least one of them has not saved it."""
    if world_size() == 1 or global_rank() == content["rank"]:
        return
    cpu = torch.device("cpu")
    theirs, nothing = (pack({"state": x}, cpu) for x in (content["state"], stored(empty)))
    if content["local"] or not torch.equal(theirs, nothing):
        warnings.warn(
            f"Rank {global_rank()} loads a metric state that rank {content['rank']} saved. If "
            "several ranks load it, its data count several times: load it on that rank only, or "
            "give each rank its own checkpoint.",
            stacklevel=2,
        )
