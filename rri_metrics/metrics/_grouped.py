"""Any averaging metric, by task, stage or category."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from rri_metrics._inputs import Array, move
from rri_metrics._state import (
    Block,
    Content,
    GroupedState,
    MergeableMetric,
    Moments,
    MomentsMetric,
    Rows,
    RowSamples,
    at,
    key_name,
    synced,
)
from rri_metrics.metrics._group_column import GroupLabels, group_column, per_sample
from rri_metrics.metrics._groups import OVER_GROUPS, group_keys, with_mean_over_groups
from rri_metrics.metrics._table_rows import coded_labels

_CPU = torch.device("cpu")
_SYNC_SETTINGS = (
    "process_group",
    "dist_sync_fn",
    "distributed_available_fn",
    "sync_on_compute",
    "dist_sync_on_step",
)


class Grouped(MergeableMetric[GroupedState]):
    """A metric's results over all rows, for each group, and as a mean over the groups.

    `compute()` and `describe()` give the metric's own keys, `<group>/<key>`, and
    `mean_over_groups/<key>`, in which every group that has samples weighs the same. Groups may
    appear at any time and differ between ranks. `reset()` forgets them. A group whose name
    would spell another key, as `a` with the keys `x` and `a/x` does, is quoted: `'a'/x`.

    Args:
        metric: One that averages over the rows of its batches: `SelectedRolloutMetrics`,
            `CandidateRankingMetrics`, `SelectionMetrics`, `OrdinalMetrics`, `CurveMetrics`,
            `PathMetrics`, `ScalarMetrics`, or your own `SampleMetrics`. It becomes `base_metric`
            and lends its formula. Its own state is neither read nor changed.
        **metric_kwargs: The keywords of `torchmetrics.Metric`. Those about syncing are by default
            those of `metric`.

    Example:
        >>> from rri_metrics import ScalarMetrics
        >>> metric = Grouped(ScalarMetrics())
        >>> metric.update({"gain": [1.0, 3.0, 8.0]}, groups=["chair", "chair", "lamp"])
        >>> {key: value.item() for key, value in metric.compute().items()}
        {'gain': 4.0, 'chair/gain': 2.0, 'lamp/gain': 8.0, 'mean_over_groups/gain': 5.0}
    """

    def __init__(self, metric: Metric, **metric_kwargs: Any) -> None:
        if not isinstance(metric, MomentsMetric):
            got = type(metric).__name__
            if isinstance(metric, type):
                got = f"the class {metric.__name__}"
            raise ValueError(
                "Expected `metric` to be one that averages over rows, such as "
                f"SelectedRolloutMetrics() or a SampleMetrics, got {got}. EpisodeMetrics has "
                "`groups=`, and a ScoreTable takes a group as one more key."
            )
        self._kind = f"grouped {metric._kind}"
        empty = GroupedState(at(_CPU, metric._initial[0]), Moments.empty(), Rows())
        inherited = {name: getattr(metric, name) for name in _SYNC_SETTINGS}
        super().__init__(empty, metric._config["options"], **inherited | metric_kwargs)
        self.base_metric = metric
        self.to(metric.device)

    def update(self, *args: object, groups: GroupLabels, **kwargs: object) -> None:
        """Add a batch of B rows. All samples of a row belong to its group.

        Args:
            *args: Those of the metric's own `update`.
            groups: One label for the batch, or B of them: strings, integers or an integer tensor.
                An integer stands for its digits. A tensor on an accelerator is not waited for: its
                rows are kept until the next `compute`, `describe` or `sync`.
            **kwargs: Those of the metric's own `update`.
        """
        measured = self.base_metric._samples_of(args, kwargs, gradients=self._keeps_gradients)
        self._stage_all([self._labelled(samples, groups) for samples in measured])

    def _labelled(
        self, samples: RowSamples, groups: object
    ) -> tuple[tuple[tuple[str, ...], str], list[Array | None]]:
        """What to queue: a row per sample, with its values, its mask and its group."""
        keys, values, mask = samples
        labels = group_column(groups, keys[0], values.shape[1:])
        if isinstance(labels, Tensor) and labels.is_cpu and self._home != _CPU:
            labels = np.array(labels.tolist(), object)  # so that they stay where they can be read
        if isinstance(labels, np.ndarray) and OVER_GROUPS in labels.tolist():
            raise ValueError(f"Expected no group named {OVER_GROUPS!r}, which is a result.")
        if any(key.startswith(f"{OVER_GROUPS}/") for key in keys):
            raise ValueError(f"Expected no key under {OVER_GROUPS!r}, which is a result: {keys}.")
        labels = per_sample(labels, math.prod(values.shape[2:]))
        mask = None if mask is None else mask.expand_as(values).flatten(1).T
        # Batches are joined only with those whose labels are of the same kind.
        return (keys, str(labels.dtype)), [values.flatten(1).T, mask, labels]

    def _measure(
        self, label: tuple[tuple[str, ...], str], values: Tensor, mask: Tensor | None, groups: Array
    ) -> GroupedState:
        mask = torch.ones_like(values, dtype=torch.bool) if mask is None else mask
        own = groups if isinstance(groups, Tensor) else tuple(groups)
        block = Block(label[0], values.double(), (own, mask))
        overall = self._empty.overall.merge(Moments.of(label[0], values.T, mask.T))
        state = replace(self._empty, overall=overall, waiting=Rows((block,)))
        return state if _would_wait(groups) else _sorted_in(state)

    def _reported(self, samples: bool = True) -> GroupedState:
        return self._condensed(_sorted_in)

    def compute(self) -> dict[str, Tensor]:
        """The metric's keys, `<group>/<key>` and `mean_over_groups/<key>`, over all ranks."""
        if type(self.base_metric).compute is not MomentsMetric.compute:
            return self._computed_by_the_metric()
        return self._moments().means(finite_only=self.base_metric._finite_only)

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind each mean, over all ranks. For `mean_over_groups`, a sample is the
        mean of one group."""
        return self._moments().describe()

    def _moments(self) -> Moments:
        state = _sorted_in(at(_CPU, self._state))  # there, all ranks get the same bits
        overall = self.base_metric._in_results(state.overall)
        place = overall.position
        shown = [key for key in _pairs(state.groups) if key[1] in place]
        shown.sort(key=lambda key: (_order(key[0]), place[key[1]]))
        names = _told_apart(shown, map(key_name, overall.keys))
        moments = overall.merge(Moments(names, state.groups.only(shown).table))
        finite_only = self.base_metric._finite_only
        return at(self._home, with_mean_over_groups(moments, finite_only=finite_only))

    def _computed_by_the_metric(self) -> dict[str, Tensor]:
        """A subclass's own `compute`, such as the root of a mean, runs for each group."""
        state = _sorted_in(self._state)
        keys_of = _keys_by_group(_pairs(state.groups))
        each: dict[tuple[str, str], Tensor] = {}
        for label in sorted(keys_of, key=_order):
            own = state.groups.only(group_keys([label], keys_of[label]))
            result = self._result_of(Moments(tuple(keys_of[label]), own.table))
            each |= {(label, key): value for key, value in result.items()}
        results = self._result_of(state.overall)
        each = dict(zip(_told_apart(each, results), each.values(), strict=True))
        results |= {key_name(key): value for key, value in each.items()}
        if each:
            values = torch.stack([value.cpu().double() for value in each.values()])
            over_groups = with_mean_over_groups(Moments.of(each, values[:, None]))[len(each) :]
            results |= at(self._home, over_groups).means()
        return results

    def _result_of(self, moments: Moments) -> dict[str, Tensor]:
        result = self.base_metric._computed_from(self._empty.overall.merge(moments))
        if not isinstance(result, dict) or any(getattr(x, "ndim", 1) for x in result.values()):
            raise ValueError(
                f"Expected {type(self.base_metric).__name__}.compute() to give a dict of 0-d "
                f"tensors, which can be named by group, got {result!r:.80}."
            )
        return result

    def _current(self, content: Content, source: str) -> Content:
        """The wrapped metric knows its options' defaults and its keys, so it checks them."""
        if content.get("kind") != self._kind:
            return super()._current(content, source)  # which raises
        own = {"kind": self.base_metric._kind, "state": content["state"]["overall"]}
        self.base_metric._state_in(content | own, source)
        return content

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """A `MetricCollection` would pass on the keywords of its other metrics."""
        own = {"groups": kwargs.pop("groups")} if "groups" in kwargs else {}
        return self.base_metric._filter_kwargs(**kwargs) | own

    def extra_repr(self) -> str:
        return ""  # `base_metric` shows the options


def _would_wait(labels: Array) -> bool:
    return isinstance(labels, Tensor) and not labels.is_cpu


def _sorted_in(state: GroupedState) -> GroupedState:
    """`state` with its waiting rows in their groups. This reads their labels."""
    parts = []
    for keys, values, (groups, mask) in map(Block._make, state.waiting.blocks):
        labels, index = coded_labels([groups])
        # 1 and "1" give the same keys, so they are one group.
        names, merged = np.unique(np.array(list(map(str, labels)), object), return_inverse=True)
        group = move(torch.from_numpy(merged[index]), values.device)
        own = Moments.of(group_keys(names, keys), values.T, cast(Tensor, mask).T, group)
        parts.append(GroupedState(Moments.empty(), own, Rows()))
    return replace(state, waiting=Rows()).merge(*parts)


def _pairs(groups: Moments) -> tuple[tuple[str, str], ...]:
    return cast(tuple[tuple[str, str], ...], groups.keys)


def _told_apart(
    pairs: Iterable[tuple[str, str]], overall: Iterable[str]
) -> tuple[tuple[str, str], ...]:
    """The pairs of group and key, with each group quoted that would spell another's key.

    `update` cannot refuse those, since the other key may be on another rank.
    """
    pairs = list(pairs)
    keys_of = _keys_by_group(pairs)
    taken = {*overall, *(f"{OVER_GROUPS}/{key}" for _, key in pairs)}
    names = {}
    for label, keys in keys_of.items():
        name = label
        while any(f"{name}/{key}" in taken for key in keys) or (name != label and name in keys_of):
            name = repr(name)
        taken.update(f"{name}/{key}" for key in keys)
        names[label] = name
    return tuple((names[label], key) for label, key in pairs)


def _keys_by_group(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    keys_of = defaultdict(list)
    for label, key in pairs:
        keys_of[label].append(key)
    return keys_of


def _order(label: str) -> tuple[int, str]:
    """Numbers by their size, and then texts."""
    return (len(label) if label.isdecimal() else 2**63, label)
