"""What the metrics of one agent and of many share: names, scalars, histograms and progress."""

import struct
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import update_wrapper
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_operand, as_operand_or_array
from rri_metrics._options import whole_number
from rri_metrics._state import (
    Bundle,
    MergeableMetric,
    Moments,
    Windows,
    eager,
    ignores_samples,
    key_name,
    synced,
)
from rri_metrics.metrics import _progress
from rri_metrics.metrics._progress import Progress

# A key is `(name,)`, or `(name, agent)` if there are several agents.
AgentKey = tuple[str, ...]

FLOATS_PER_FOLD = 2**15
_NUMBERS = (float, int, np.floating, np.integer)


@dataclass(frozen=True, eq=False)
class Tracked(Bundle):
    """A name is registered when it has keys here. `progress` is filled only to report."""

    scalars: Moments
    windows: Windows
    progress: Moments


class BaseMetrics(MergeableMetric[Tracked]):
    """The abstract base of `AgentMetrics` and `MultiAgentMetrics`.

    Args:
        fitness_window: How many fitness values are kept.
        nonscalar_window: How many samples each histogram keeps.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Attributes:
        steps (int): Environment steps so far.
        steps_per_second (float): The speed of the last training step.
        scores (list): Episode scores, each a number or a row with one per agent.
        fitness (deque): The newest fitness values, likewise.
    """

    _kind = "agent"
    _agents: tuple[str, ...] = ()
    # Python numbers wait here, by agent and name. Each fold empties it, so its names are checked.
    _floats: dict[str | None, dict[str, list[float]]]

    def __init__(
        self, *, fitness_window: int = 100, nonscalar_window: int = 100_000, **metric_kwargs: Any
    ) -> None:
        fitness_window = whole_number("fitness_window", fitness_window, minimum=0)
        size = whole_number("nonscalar_window", nonscalar_window, minimum=0)
        options: dict[str, Any] = {"fitness_window": fitness_window, "nonscalar_window": size}
        if self._agents:
            options["agent_ids"] = list(self._agents)
        empty = Tracked(Moments.empty(), Windows(size), Moments.empty())
        super().__init__(empty, options, **metric_kwargs)
        self.steps = 0
        self.steps_per_second = 0.0
        self.scores: list[Any] = []
        self.fitness: deque[Any] = deque(maxlen=fitness_window)
        self._started: float | None = None
        self._open_floats()

    @abstractmethod
    def log(self, name: str, value: TensorLike) -> None:
        """Add to a scalar metric."""

    @abstractmethod
    def log_histogram(self, name: str, values: TensorLike) -> None:
        """Add to a histogram."""

    @abstractmethod
    def get_histogram(self, name: str, agent_id: str | None = None) -> np.ndarray | None:
        """This rank's newest samples."""

    @property
    def additional_metrics(self) -> list[str]:
        """The names of the scalar metrics."""
        return _names(self._held.scalars.keys)

    @property
    def nonscalar_metrics(self) -> list[str]:
        """The names of the histograms."""
        return _names(self._held.windows.keys)

    def register(self, name: str) -> None:
        """Declare a scalar metric, which its first `log` also does. A known name is refused."""
        self._register(new_scalars=[name])

    def register_histogram(self, name: str) -> None:
        """Declare a histogram, which its first `log_histogram` also does."""
        self._register(new_histograms=[name])

    def add_scores(self, scores: Iterable[Any]) -> None:
        """Extend `scores`."""
        self.scores.extend([_progress.own_copy("scores", x, self._agents) for x in scores])

    def add_fitness(self, value: Any) -> None:
        """Append to `fitness`."""
        self.fitness.append(_progress.own_copy("fitness", value, self._agents))

    def increment_steps(self, n: int) -> None:
        """Add `n` to `steps`."""
        self.steps += n.item() if hasattr(n, "item") else n  # a float32 would stop at 2^24

    def init_training_step(self) -> None:
        """Start the clock for `finalize_training_step`."""
        self._started = time.monotonic()

    def finalize_training_step(self, num_steps: int) -> None:
        """Add to `steps`, and set `steps_per_second` if `init_training_step` started the clock."""
        self.increment_steps(num_steps)
        if self._started is not None:
            self.steps_per_second = num_steps / max(time.monotonic() - self._started, 1e-9)

    def clear(self) -> None:
        """Empty the scores, scalars and histograms. Registrations, fitness and steps stay."""
        self.reset()

    def reset(self) -> None:
        """The same as `clear`."""
        own = self._unsynced or self._held
        super().reset()
        for floats in self._floats.values():
            floats.clear()
        scalars = Moments.empty(own.scalars.keys, self._home)
        self._held = replace(self._empty, scalars=scalars, windows=own.windows.emptied())
        self.scores.clear()

    @ignores_samples
    def compute(self) -> dict[str, Tensor]:
        """The mean of each scalar, and the `agent/...` values that have data, over all ranks."""
        state = self._state
        return state.scalars.means(finite_only=False) | _progress.results(state.progress)

    @synced
    @ignores_samples
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """For each mean, the statistics of its finite values and the number of the others."""
        return self._state.scalars.describe() | _progress.statistics(self._state.progress)

    @synced
    def histograms(self) -> dict[str, Tensor]:
        """For each histogram with samples, every rank's whole window, in rank order."""
        return {key_name(key): value for key, value in self._state.windows.samples().items()}

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        if not isinstance(other, BaseMetrics):
            return False
        own, theirs = self._state, other._state
        return (
            self._agents == other._agents
            and repr(self._saved_local()) == repr(other._saved_local())  # so that NaN equals NaN
            and own.scalars.agrees_with(theirs.scalars)
            and own.windows.agrees_with(theirs.windows)
        )

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other

    __hash__ = MergeableMetric.__hash__

    def _open_floats(self) -> None:
        vars(self)["_floats"] = {agent: {} for agent in self._agents or [None]}
        # A closure, because looking up attributes of a Module would double the cost of `log`.
        if shortcut := self._log_shortcut():
            vars(self)["log"] = update_wrapper(shortcut, self.log)

    def _log_shortcut(self) -> Callable[..., None] | None:
        """`log` with a fast lane for Python floats, unless a subclass has its own `log`."""
        return None

    @eager
    def _log(self, key: AgentKey, value: Any) -> None:
        on_host = type(value) is Tensor and value.is_cpu and value.ndim == 0
        number = value.item() if on_host else value
        if not isinstance(number, _NUMBERS):
            self._log_all([(key, value)])
            return
        name, number, own = key[0], float(number), self._floats[key[1] if self._agents else None]
        if name not in own:
            self._ensure(scalars=[key])
            own[name] = []
        own[name].append(number)
        if len(own[name]) >= FLOATS_PER_FOLD:
            self._fold()

    def _log_all(self, values: Iterable[tuple[AgentKey, Any]]) -> None:
        checked = [(key, as_operand(key[0], value)) for key, value in values]
        self._ensure(scalars=[key for key, _ in checked])
        for key, samples in checked:
            self._stage(samples.flatten(), label=(key, "scalar"))

    @eager
    def _log_histogram(self, key: AgentKey, values: Any) -> None:
        samples = as_operand_or_array(key[0], values).reshape(-1)
        self._ensure(histograms=[key])
        if len(samples):
            self._stage(samples, label=(key, "histogram"))

    @eager
    def _get_mean(self, key: AgentKey) -> float:
        scalars = (self._unsynced or self._state).scalars
        _check_known(key, scalars.keys, "scalar metric")
        return float(scalars.mean(finite_only=False)[scalars.keys.index(key)])

    @eager
    def _get_histogram(self, key: AgentKey) -> np.ndarray | None:
        windows = (self._unsynced or self._state).windows
        _check_known(key, windows.keys, "histogram")
        (chunks,) = windows.only(key).newest().chunks
        return chunks[0].cpu().numpy() if chunks else None

    def _ensure(
        self, scalars: Sequence[AgentKey] = (), histograms: Sequence[AgentKey] = ()
    ) -> None:
        self._refuse_if_synced()
        held = self._held
        new_scalars = [key for key in scalars if key not in held.scalars.keys]
        new_histograms = [key for key in histograms if key not in held.windows.keys]
        if new_scalars or new_histograms:
            self._register(_names(new_scalars), _names(new_histograms))

    def _register(
        self, new_scalars: Sequence[str] = (), new_histograms: Sequence[str] = ()
    ) -> None:
        self._refuse_if_synced()
        known = {*self.additional_metrics, *self.nonscalar_metrics}
        for name in (*new_scalars, *new_histograms):
            if not isinstance(name, str):
                raise ValueError(f"Expected the name of a metric to be a string, got {name!r}.")
            if name in known:
                kind = "scalar" if name in self.additional_metrics else "histogram"
                raise ValueError(f"The name {name!r} is already registered, as a {kind}.")
        suffixes: list[AgentKey] = [(agent,) for agent in self._agents] or [()]
        scalar_keys, window_keys = (
            tuple((name, *suffix) for name in names for suffix in suffixes)
            for names in (new_scalars, new_histograms)
        )
        windows = replace(self._empty.windows, keys=window_keys).emptied()
        scalars = Moments.empty(scalar_keys, self._home)
        self._absorb(replace(self._empty, scalars=scalars, windows=windows))

    def _fold(self) -> None:
        for agent, own in self._floats.items():
            for name, floats in own.items():
                key = (name,) if agent is None else (name, agent)
                data = struct.pack(f"{len(floats)}d", *floats)  # twice as fast as NumPy's way
                self._queue.add((key, "numbers"), [np.frombuffer(data)])
            own.clear()
        super()._fold()

    def _measure(self, label: tuple[AgentKey, str], samples: Tensor) -> Tracked:
        (key, kind), empty = label, self._empty
        if kind == "histogram":
            return replace(empty, windows=Windows.of(empty.windows.size, key, samples))
        return replace(empty, scalars=Moments.of([key], samples[None]))

    def _merged(self, *parts: Tracked) -> Tracked:
        merged = super()._merged(*parts)
        names: set[str] = set()
        for key in (*merged.scalars.keys, *merged.windows.keys):
            name = key_name(key)
            if name in names or _progress.is_reserved(name):
                raise ValueError(f"The name {key[0]!r} would give the key {name!r} a second time.")
            names.add(name)
        return merged

    def _reported(self, samples: bool = True) -> Tracked:
        progress = Progress.read(self, self._agents).moments(self._agents)
        return replace(super()._reported(samples), progress=self._at_home(progress))

    def _saved_local(self) -> Progress:
        return Progress.read(self, self._agents)

    def _load_local(self, saved: Any, source: str) -> None:
        self.steps, self.steps_per_second, *lists = saved
        scores, fitness = ([list(x) if isinstance(x, tuple) else x for x in own] for own in lists)
        self.scores = scores
        self.fitness = deque(fitness, self._config["options"]["fitness_window"])

    def __getstate__(self) -> dict[str, Any]:
        # A tensor that still has its graph can be neither copied nor sent to another process.
        def detached(values: Iterable[Any]) -> list[Any]:
            return [x.detach() if torch.is_tensor(x) else x for x in values]

        fitness = deque(detached(self.fitness), getattr(self.fitness, "maxlen", None))
        state = super().__getstate__() | {"scores": detached(self.scores), "fitness": fitness}
        state.pop("log", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._open_floats()


def _names(keys: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(key[0] for key in keys))


def _check_known(key: AgentKey, known: Sequence[Any], what: str) -> None:
    if key not in known:
        raise KeyError(f"There is no {what} {key[0]!r}; the known ones are {_names(known)}.")
