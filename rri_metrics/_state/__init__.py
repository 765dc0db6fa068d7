"""How state is held, and where each promise about it is kept.

| file | keeps |
| --- | --- |
| `accumulator`, `moments`, `tables`, `counts`, `windows`, `recent`, `rows`, `groups`, `bundles` | any split gives the same result |
| `store` | a call counts once or not at all, whatever interrupts it |
| `batches`, `queue`, `lanes` | small batches are cheap, inputs are copied, and memory is bounded |
| `views` | reading all ranks or one batch changes nothing |
| `sync` | one collective, and an error on all ranks in place of a hang |
| `config` | different options never mix |
| `checkpoint`, `packing` | what a release stored loads exactly |
| `devices` | CUDA's streams and graphs, and `meta` |
| `forks` | no hang on torch's threads in a forked child |
| `tracing` | `torch.compile` and `torch.export` around the caller |
| `adapter` | TorchMetrics' interface, and a model that owns a metric |
| `metric`, `means`, `carrying` | the bases that metrics are written on |

The way of a batch: `update` checks it and *stages* it, which puts a copy in the store's queue. When
the queue is full or someone reads, it is *folded*: its batches are joined, *measured* into an
accumulator, and merged into the one that is *held*. A metric's *home* is the device of that
accumulator, and its *local* value is what it carries between batches, such as running episodes.
"""  # noqa: E501

from rri_metrics._state.accumulator import Bundle, StateKey
from rri_metrics._state.batches import Batch
from rri_metrics._state.bundles import Collected, EpisodeState, Sketch, Tracked
from rri_metrics._state.carrying import CarryingMetric
from rri_metrics._state.checkpoint import stored, without_nonfinite
from rri_metrics._state.config import different
from rri_metrics._state.counts import Counts
from rri_metrics._state.forks import serial_on_host
from rri_metrics._state.groups import GroupedState
from rri_metrics._state.lanes import Lane, with_lanes
from rri_metrics._state.means import MomentsMetric, RowSamples
from rri_metrics._state.metric import MergeableMetric
from rri_metrics._state.moments import MomentColumns, Moments, key_name
from rri_metrics._state.packing import Content
from rri_metrics._state.recent import Recent
from rri_metrics._state.rows import Block, RowLabels, Rows
from rri_metrics._state.store import Snapshot, at
from rri_metrics._state.tracing import eager, writes
from rri_metrics._state.views import ignores_samples, synced
from rri_metrics._state.windows import Windows

__all__ = [
    "Batch",
    "Block",
    "Bundle",
    "CarryingMetric",
    "Collected",
    "Content",
    "Counts",
    "EpisodeState",
    "GroupedState",
    "Lane",
    "MergeableMetric",
    "MomentColumns",
    "Moments",
    "MomentsMetric",
    "Recent",
    "RowLabels",
    "RowSamples",
    "Rows",
    "Sketch",
    "Snapshot",
    "StateKey",
    "Tracked",
    "Windows",
    "at",
    "different",
    "eager",
    "ignores_samples",
    "key_name",
    "serial_on_host",
    "stored",
    "synced",
    "with_lanes",
    "without_nonfinite",
    "writes",
]
