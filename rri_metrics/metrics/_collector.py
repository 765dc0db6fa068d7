"""The telemetry of a reinfors collector, pooled over calls and ranks."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._options import distinct_names, whole_number
from rri_metrics._state import (
    Collected,
    MergeableMetric,
    Moments,
    Windows,
    ignores_samples,
    key_name,
    synced,
)

_SUMMED = (
    *("decisions", "infer_calls", "infer_rows", "infer_seconds", "padded_rows", "requested_rows"),
    *("cache_lookups", "cache_hits", "terminal_sims", "depthcap_sims", "shared_rows", "fresh_rows"),
    *("hit_rows", "extra_eval_rows", "traversals", "advantage_samples", "strategy_samples"),
    "collect_seconds",
)
_WEIGHTED = ("mean_leaves", "mean_rounds", "mean_expansions", "mean_sigma", "mean_disagreement")


def _by_decisions(field: str, t: Mapping[str, float]) -> tuple[float, float]:
    mean, weight = t[field], t["decisions"]
    return mean * weight if weight else 0.0, weight  # the mean of no decisions may be NaN


# What one call adds to a numerator and to a denominator. A call that lacks a field adds to neither.
_RATIOS: dict[str, Callable[[Mapping[str, float]], tuple[float, float]]] = {
    **{field: partial(_by_decisions, field) for field in _WEIGHTED},
    "rows_per_infer_call": lambda t: (t["infer_rows"], t["infer_calls"]),
    "physical_batch_size": lambda t: (t["infer_rows"] + t["padded_rows"], t["infer_calls"]),
    "rows_per_second": lambda t: (t["infer_rows"], t["infer_seconds"]),
    "cache_hit_rate": lambda t: (t["cache_hits"], t["cache_lookups"]),
    "terminal_fraction": lambda t: (t["terminal_sims"], t["terminal_sims"] + t["depthcap_sims"]),
}
_LENGTH = "length"


class CollectorMetrics(MergeableMetric[Collected]):
    """Totals, pooled ratios and episode means from the telemetry of `reinfors` batches.

    | key after `sampling/` | rule |
    | --- | --- |
    | `decisions`, `infer_calls`, `infer_rows`, `infer_seconds`, `padded_rows` | sum |
    | `requested_rows`, `cache_lookups`, `cache_hits`, `terminal_sims`, `depthcap_sims` | sum |
    | `shared_rows`, `fresh_rows`, `hit_rows`, `extra_eval_rows`, `traversals` | sum |
    | `advantage_samples`, `strategy_samples`, `collect_seconds`, those in `counters` | sum |
    | `max_depth` | maximum |
    | `mean_leaves`, `mean_rounds`, `mean_expansions` | mean, weighted by `decisions` |
    | `mean_sigma`, `mean_disagreement` | likewise |
    | `rows_per_infer_call` | `infer_rows / infer_calls` |
    | `physical_batch_size` | `(infer_rows + padded_rows) / infer_calls` |
    | `rows_per_second` | `infer_rows / infer_seconds` |
    | `cache_hit_rate` | `cache_hits / cache_lookups` |
    | `rows_saved` | `requested_rows - infer_rows` |
    | `terminal_fraction` | `terminal_sims / (terminal_sims + depthcap_sims)` |

    Each key pools the calls that had all its fields: it is absent if there was none, and NaN if its
    denominator is 0. Sums are int64, unless the name ends in `_seconds` or a value was no whole
    number. `episodes/count`, `episodes/mean_length` and `episodes/mean_return_player_<i>` are over
    all episodes.

    Args:
        counters: More fields to sum. Other unknown fields are ignored.
        nonscalar_window: How many episodes each rank keeps for `histograms()`.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "collector"
    is_differentiable = False
    counters: tuple[str, ...]
    nonscalar_window: int

    def __init__(
        self, *, counters: Iterable[str] = (), nonscalar_window: int = 100_000, **metric_kwargs: Any
    ) -> None:
        more = sorted(set(distinct_names("counters", counters, minimum=0)) - set(_SUMMED))
        if taken := {*_RATIOS, "rows_saved", "max_depth", "episodes"}.intersection(more):
            raise ValueError(f"Expected `counters` without a rule yet, got {sorted(taken)}.")
        size = whole_number("nonscalar_window", nonscalar_window, minimum=0)
        empty = Collected(Moments.empty(), Moments.empty(), Windows(size))
        options = {"counters": tuple(more), "nonscalar_window": size}
        super().__init__(empty, options, **metric_kwargs)

    def update(self, telemetry: Mapping[str, object]) -> None:
        """Add the `telemetry` of one collected batch. Any field may be missing."""
        if not isinstance(telemetry, Mapping):
            raise ValueError(f"Expected `telemetry` to be a mapping, got {type(telemetry)}.")
        telemetry = dict(telemetry.items())
        sampling = _sampling(telemetry, (*_SUMMED, *self.counters))
        episodes = _episode_samples(telemetry.get("episodes"))
        calls = {tuple(sampling): np.array([list(sampling.values())])} if sampling else {}
        self._stage_all((label, [x]) for label, x in (*calls.items(), *episodes.items()))

    def _measure(self, label: str | tuple[tuple[str, str], ...], samples: Tensor) -> Collected:
        if isinstance(label, tuple):
            return replace(self._empty, sampling=Moments.of(label, samples.T))
        windows = Windows.of(self.nonscalar_window, label, samples)
        return replace(self._empty, episodes=Moments.of([label], samples[None]), windows=windows)

    def _episodes(self) -> Moments:
        return Moments.empty([_LENGTH], self._home).merge(self._state.episodes)

    @ignores_samples
    def compute(self) -> dict[str, Tensor]:
        """The `sampling/...` values that any call had and the `episodes/...` ones."""
        sampling, episodes = self._state.sampling, self._episodes()
        keys = cast(tuple[tuple[str, str], ...], sampling.keys)
        totals = dict(zip(keys, sampling.sums()[0], strict=True))
        highest = sampling.columns.high + sampling.columns.nonfinite_total  # a NaN shows
        result = {}
        for ((name, role), total), high in zip(totals.items(), highest, strict=True):
            if role == "over":
                value = (totals[name, "numerator"] / total).where(total != 0, math.nan).float()
            elif role in ("sum", "max"):
                whole = (name, "fraction") not in totals and not name.endswith("_seconds")
                value = (total if role == "sum" else high).to(
                    torch.int64 if whole else torch.float32
                )
            else:
                continue
            result[f"sampling/{name}"] = value
        result["episodes/count"] = episodes.columns.size[0].long()
        means = episodes.means()
        return result | {f"episodes/mean_{name}": mean for name, mean in means.items()}

    @synced
    @ignores_samples
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """The statistics behind the episode means. Telemetry has no samples behind the others."""
        return {f"episodes/mean_{name}": own for name, own in self._episodes().describe().items()}

    @synced
    def histograms(self) -> dict[str, Tensor]:
        """`episodes/length` and `episodes/return_player_<i>`: each rank's newest, in rank order."""
        samples = self._state.windows.samples()
        return {f"episodes/{key_name(name)}": own for name, own in samples.items()}


def _sampling(
    telemetry: Mapping[str, object], summed: Iterable[str]
) -> dict[tuple[str, str], float]:
    """What one call adds, by result and role."""
    roles = dict.fromkeys(summed, "sum") | {"max_depth": "max"}
    fields = {
        name: _number(name, telemetry[name])
        for name in (*roles, *_WEIGHTED)
        if telemetry.get(name) is not None
    }
    added = {(name, role): fields[name] for name, role in roles.items() if name in fields}
    if "requested_rows" in fields and "infer_rows" in fields:
        added["rows_saved", "sum"] = fields["requested_rows"] - fields["infer_rows"]
    # A count is reported as an integer, unless some call gave it a fraction or a NaN.
    added |= {(name, "fraction"): 1.0 for (name, _), x in added.items() if not x.is_integer()}
    for name, terms in _RATIOS.items():
        with suppress(KeyError):
            added[name, "numerator"], added[name, "over"] = terms(fields)
    return added


def _episode_samples(episodes: Any) -> dict[str, np.ndarray]:
    samples: dict[str, list[float]] = {}
    try:
        for returns, length, *_ in () if episodes is None else episodes:
            if isinstance(returns, Mapping):
                raise TypeError(f"the returns are a mapping, {returns!r}.")
            samples.setdefault(_LENGTH, []).append(_length(length))
            for player, value in enumerate(returns):
                samples.setdefault(f"return_player_{player}", []).append(_number("return", value))
    except (TypeError, ValueError) as error:
        message = f"Expected `episodes` to hold (returns per player, length, seeded): {error}"
        raise ValueError(message) from None
    return {name: np.array(values) for name, values in samples.items()}


def _length(value: object) -> int:
    length = _number("length", value)
    if not length.is_integer() or not 0 <= length < 2**53:
        raise ValueError(f"Expected `length` to be a count, got {value!r}.")
    return int(length)


def _number(name: str, value: object) -> float:
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ValueError(f"Expected `{name}` to be a number, got {value!r}.")
    return float(value)
