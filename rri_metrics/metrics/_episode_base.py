"""Where the running episodes of `EpisodeMetrics` live, and how they are saved.

They follow the steps: NumPy arrays on the CPU, and tensors on an accelerator or with gradients.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._host import on_host
from rri_metrics._inputs import Array, move
from rri_metrics._state import (
    Batch,
    CarryingMetric,
    Content,
    Counts,
    EpisodeState,
    MomentColumns,
    different,
    stored,
)
from rri_metrics.functional._episodes import Outcome
from rri_metrics.functional._numerics import quietly, suits_numpy
from rri_metrics.functional._running import Running
from rri_metrics.metrics._steps import StepFormat

CPU = torch.device("cpu")


class EpisodeBase(CarryingMetric[EpisodeState, Running]):
    """Holds finished episodes as its state, and running ones as its local value."""

    _kind = "episodes"
    _format: StepFormat
    _groups: tuple[str, ...] | None  # each environment's label
    _keys: tuple[str, ...]  # of the means over all episodes; the extras come last

    # Following the steps

    def _placing(self, arrays: Sequence[Array]) -> Callable[[Array], Array]:
        """What brings an array to where the episodes of these inputs are worked out."""
        tensors = [x for x in arrays if isinstance(x, Tensor)]
        if not tensors and self._home == CPU:
            return on_host
        # An accelerator's steps stay there even if the metric is on the CPU, so that none waits.
        device = next((x.device for x in tensors if not x.is_cpu and not x.is_mps), self._home)
        self._admit(device, *(x.device for x in tensors))
        if self._keeps_gradients and not suits_numpy(*tensors):
            return partial(on_device, device=device)
        return on_host if device == CPU else lambda x: on_device(x, device).detach()

    def _followed(
        self, running: Running, call: tuple[Callable[..., Outcome], Sequence[object]]
    ) -> tuple[Running, Sequence[Batch]]:
        """A step for `_advance`: a rule of `functional._episodes`, on arrays that are placed."""
        rule, arrays = call
        if type(arrays[0]) is not np.ndarray or type(running.number) is not np.ndarray:
            running = placed_like(running, cast(Array, arrays[0]))
        running, ends = rule(running, self._format.rules, arrays)
        return running, () if ends is None else [self._batch(None, ends)]

    # The state

    def _with_local(self, state: EpisodeState, local: Running) -> EpisodeState:
        """The state learns which extras this rank's steps have had, also in running episodes."""
        if not self._format.extras:
            return state
        had = state.had.values
        return replace(state, had=Counts(had.maximum(on_device(local.seen, had.device).long())))

    def _absorbed(self, own: EpisodeState, other: EpisodeState) -> EpisodeState:
        return own.merge(replace(other, recent=other.recent.apart_from(own.recent)))

    def _after_reset(self, local: Running) -> tuple[EpisodeState, Running]:
        return self._empty, local._replace(number=local.number * 0)

    # Checkpoints

    def _to_save(self, local: Running) -> Sequence[object]:
        own = local.mapped(partial(on_device, device=self._home))
        returns, discounted, _, *rest = own.sums  # the discount follows from the length
        return [(returns, discounted, *rest), *own[1:], self._groups]

    def _loaded_local(self, saved: Sequence[Any], state: EpisodeState, source: str) -> Running:
        (returns, discounted, length, *blocks), *flags, clock, groups = saved
        if len(length) != self._format.envs:
            raise different("num_envs", self._format.envs, len(length), source)
        if groups != self._groups:
            raise different("groups", self._groups, groups, source)
        like = self._format.start()
        discount = quietly(np.power, self._format.rules.gamma, on_host(length))
        sums = zip((returns, discounted, discount, length, *blocks), like.sums, strict=True)
        shaped = tuple(x.reshape(fresh.shape) for x, fresh in sums)
        return Running._make([shaped, *flags, clock]).mapped(lambda x: on_host(x).copy())

    def _upgraded(self, content: Content) -> Content:
        """Version 1 had either totals or recent rows, no steps, and a count for every extra."""
        blank = self._initial[0]
        state, old = stored(blank), content["state"]
        if "samples" in old:  # each row becomes a step of its own
            rows = len(old["samples"])
            step = torch.arange(-rows, 0, device="cpu")
            widest = dict(zip(blank.recent.keys, blank.recent.widest, strict=True))
            most = [widest.get(key, 1) for key in old["keys"]]
            state["recent"] = old | {"step": step, "widest": most}
            has_samples = old["valid"].any(0)
        else:
            state["totals"] = old
            columns = MomentColumns(*old["table"][: len(self._keys)].unbind(1))
            has_samples = columns.size + columns.nonfinite > 0
        # It did not note which extras a step has had. A sum of 0 may be a true one, so it stays.
        had = has_samples[len(self._keys) - len(self._format.extras) :]
        state["had"] = {"values": had.long()}
        local = content.get("local")
        return content | {"state": state, "local": local and self._upgraded_local(local, had)}

    def _upgraded_local(self, saved: Sequence[Any], had: Tensor) -> list[object]:
        returns, discounted, length, skipping, number = saved[:5]
        extras, groups = saved[5:] or ((), None)
        values, counts, reductions = extras[::2], extras[1::2], self._format.rules.extras
        blocks = [[values[i] for i in own] for own in reductions.columns.values()]
        if reductions.counted:
            blocks.append([counts[i].double() for i in reductions.counted])
        sums = [returns, discounted, length, *(torch.stack(columns, 1) for columns in blocks)]
        seen = had | had.new_tensor([bool(count.any()) for count in counts])
        missed, clock = torch.zeros_like(skipping), 0
        return [sums, skipping, missed, number, seen, clock, groups]


def on_device(array: Array, device: torch.device) -> Tensor:
    return move(torch.from_numpy(array.copy()) if isinstance(array, np.ndarray) else array, device)


def placed_like(running: Running, like: Array) -> Running:
    """`running` in arrays of the type of `like`, and on its device."""
    if isinstance(like, np.ndarray):
        return running.mapped(on_host)

    def placed(array: Array) -> Tensor:
        tensor = on_device(array, like.device)
        # Outside inference mode, autograd may save it.
        stale = tensor.is_inference() and not torch.is_inference_mode_enabled()
        return tensor.clone() if stale else tensor

    return running.mapped(placed)
