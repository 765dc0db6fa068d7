"""What the metrics of one agent and of many share: names, scalars, histograms and progress."""

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_operand, as_operand_or_array, named_items
from rri_metrics._options import whole_number
from rri_metrics._state import (
    Batch,
    CarryingMetric,
    Content,
    Lane,
    Moments,
    Snapshot,
    Tracked,
    Windows,
    at,
    eager,
    ignores_samples,
    key_name,
    serial_on_host,
    synced,
    with_lanes,
    writes,
)
from rri_metrics._typing import Self
from rri_metrics.metrics import _progress
from rri_metrics.metrics._names import HISTOGRAM, SCALAR, AgentKey, LoggedNames, names_in
from rri_metrics.metrics._progress import Progress

_NUMBERS = (float, int, np.floating, np.integer)


class BaseMetrics(CarryingMetric[Tracked, LoggedNames]):
    """The abstract base of `AgentMetrics` and `MultiAgentMetrics`.

    A registered name without data is NaN. A name that would give an `agent/...` key, or the key of
    another name, is refused. An accelerator's tensors are queued where they are, and copied when
    the metrics are read or about a thousand have gathered.

    `forward` and `merge_state` leave the attributes below alone. A checkpoint gives scores and
    fitness back as floats and lists. Without agents, the columns of a row are numbered from 0.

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
    _plain_log: ClassVar[object] = None  # the `log` that does no more than call `_log`

    def __init__(
        self, *, fitness_window: int = 100, nonscalar_window: int = 100_000, **metric_kwargs: Any
    ) -> None:
        fitness_window = whole_number("fitness_window", fitness_window, minimum=0)
        size = whole_number("nonscalar_window", nonscalar_window, minimum=0)
        options: dict[str, object] = {"fitness_window": fitness_window, "nonscalar_window": size}
        if self._agents:
            options["agent_ids"] = list(self._agents)
        empty = Tracked(Moments.empty(), Windows(size), Moments.empty())
        super().__init__(empty, options, LoggedNames(self._agents), **metric_kwargs)
        self.steps = 0
        self.steps_per_second = 0.0
        self.scores: list[Any] = []
        self.fitness: deque[Any] = deque(maxlen=fitness_window)
        self._started: float | None = None

    @abstractmethod
    def log(self, name: str, value: TensorLike) -> None:
        """Add to a scalar metric."""

    @abstractmethod
    def log_histogram(self, name: str, values: TensorLike) -> None:
        """Add to a histogram."""

    @abstractmethod
    def get_histogram(self, name: str, agent_id: str | None = None) -> np.ndarray | None:
        """This rank's newest samples."""

    def update(self, values: Mapping[str, TensorLike]) -> None:
        """`log` each entry."""
        for name, value in named_items("values", values):
            self.log(name, value)

    @property
    def additional_metrics(self) -> list[str]:
        """The names of the scalar metrics."""
        return self._names().of_kind(SCALAR)

    @property
    def nonscalar_metrics(self) -> list[str]:
        """The names of the histograms."""
        return self._names().of_kind(HISTOGRAM)

    def register(self, name: str) -> None:
        """Declare a scalar metric, which its first `log` also does. A known name is refused."""
        self._register(name, SCALAR)

    def register_histogram(self, name: str) -> None:
        """Declare a histogram, which its first `log_histogram` also does."""
        self._register(name, HISTOGRAM)

    def add_scores(self, scores: Iterable[object]) -> None:
        """Extend `scores`."""
        self.scores.extend([_progress.own_copy("scores", x, self._agents) for x in scores])

    def add_fitness(self, value: object) -> None:
        """Append to `fitness`."""
        self.fitness.append(_progress.own_copy("fitness", value, self._agents))

    def increment_steps(self, n: int) -> None:
        """Add `n` to `steps`."""
        n = n.item() if hasattr(n, "item") else n  # a float32 would stop at 2^24
        # No other thread or signal handler gets between the read and the write, as in `setattr`.
        vars(self if self._origin is None else self._origin)["steps"] += n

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
        super().reset()
        self.scores.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    @ignores_samples
    def compute(self) -> dict[str, Tensor]:
        """The mean of each scalar, and the `agent/...` values that have data, over all ranks."""
        state = self._state
        return state.scalars.means() | _progress.results(state.progress)

    @synced
    @ignores_samples
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """For each mean, the statistics of its finite values and the number of the others."""
        return self._state.scalars.describe() | _progress.statistics(self._state.progress)

    @synced
    def histograms(self) -> dict[str, Tensor]:
        """For each histogram with samples, every rank's whole window, in rank order."""
        return {key_name(key): value for key, value in self._state.windows.samples().items()}

    @eager
    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        if not isinstance(other, BaseMetrics):
            return NotImplemented
        if other is self:  # as in torch's weak dictionaries of modules, also while it traces
            return True
        own, theirs = self._state, other._state
        return (
            self._agents == other._agents
            and repr(self._progress()) == repr(other._progress())  # so that NaN equals NaN
            and own.scalars.agrees_with(theirs.scalars)
            and own.windows.agrees_with(theirs.windows)
        )

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    __hash__ = CarryingMetric.__hash__

    def _open(self, now: Snapshot) -> None:
        super()._open(now)
        if type(self).log is type(self)._plain_log:
            vars(self)["log"] = with_lanes(self.log, self._lanes)

    @writes
    def _log(self, key: AgentKey, value: object) -> None:
        number = value
        if type(value) is Tensor and value.is_cpu and value.ndim == 0:
            number = value.item()
        if not isinstance(number, _NUMBERS):
            self._log_all([(key, value)])
            return
        lanes, lane_key = self._lanes, key if self._agents else key[0]
        lane = lanes.get(lane_key)
        if lane is None or not lane.took(float(number)):
            # A label apart, so that an accelerator's tensors under this key are copied together.
            lane = Lane((key, SCALAR, "numbers"), float(number))
            self._add([lane])
            lanes[lane_key] = lane

    def _log_all(self, values: Iterable[tuple[AgentKey, object]]) -> None:
        checked = ((key, as_operand(key[0], value).flatten()) for key, value in values)
        self._add([self._batch((key, SCALAR), [samples]) for key, samples in checked])

    @writes
    def _log_histogram(self, key: AgentKey, values: object) -> None:
        samples = as_operand_or_array(key[0], values).reshape(-1)
        samples = samples if len(samples) else np.empty(0, int)  # no float has arrived
        self._add([self._batch((key, HISTOGRAM), [samples])])

    @eager
    def _register(self, name: str, kind: str) -> None:
        nothing = self._batch(((name, *self._agents[:1]), kind), [np.empty(0, int)])
        self._advance(
            lambda names, new: (names.plus(new, known_is_fine=False), [nothing]), [(name, kind)]
        )

    def _add(self, entries: Sequence[Batch | Lane]) -> None:
        """Queue entries whose labels start with a key and a kind, and register their names."""
        labels = cast("list[tuple[AgentKey, str]]", [entry.label for entry in entries])
        wanted = [(label[0][0], label[1]) for label in labels]
        # A number may be logged during a graph capture, where no stream may wait for another.
        self._advance(lambda names, new: (names.plus(new), entries), wanted, reads_tensors=False)

    def _names(self) -> LoggedNames:
        if self._shown is None and not self._is_synced:
            return self._local
        return LoggedNames.of(self._state, self._agents)

    @eager
    def _get_mean(self, key: AgentKey) -> float:
        scalars = self._own_state().scalars
        row = _position(key, scalars, "scalar metric")
        return float(scalars[row : row + 1].mean())

    @eager
    @serial_on_host
    def _get_histogram(self, key: AgentKey) -> np.ndarray | None:
        windows = self._own_state().windows
        _position(key, windows, "histogram")
        (chunks,) = windows.only(key).newest().chunks
        return chunks[0].cpu().numpy() if chunks else None

    def _measure(
        self, label: tuple[AgentKey, str] | tuple[AgentKey, str, str], samples: Tensor
    ) -> Tracked:
        key, empty = label[0], self._empty
        if label[1] == HISTOGRAM:
            return replace(empty, windows=Windows.of(empty.windows.size, key, samples))
        return replace(empty, scalars=Moments.of([key], samples[None]))

    def _merged(self, *parts: Tracked) -> Tracked:
        merged = super()._merged(*parts)
        names = LoggedNames.of(merged, self._agents)
        if not self._agents:
            return merged
        # A name has a key for every agent, also for those that never logged it.
        return self._blank(names, merged.scalars.table.device).merge(merged)

    def _blank(self, names: LoggedNames, device: torch.device) -> Tracked:
        scalars, windows = (names.keys_of(names.of_kind(kind)) for kind in (SCALAR, HISTOGRAM))
        size = self._empty.windows.size
        blank = Moments.empty(scalars, device), Windows.empty(size, windows)
        return Tracked(*blank, Moments.empty((), device))

    def _after_reset(self, local: LoggedNames) -> tuple[Tracked, LoggedNames]:
        return self._blank(local, self._home), local

    def _progress(self) -> Progress:
        counters = self.steps, self.steps_per_second
        return Progress.read(*counters, self.scores, self.fitness, self._agents)

    def _reported(self, samples: bool = True) -> Tracked:
        progress = at(self._home, self._progress().moments(self._agents))
        return replace(super()._reported(samples), progress=progress)

    def _to_save(self, local: LoggedNames) -> Progress:
        return self._progress()

    def _loaded_local(self, saved: Sequence[object], state: Tracked, source: str) -> LoggedNames:
        return LoggedNames.of(state, self._agents)

    def _after_merge(self, local: LoggedNames, state: Tracked) -> LoggedNames:
        return LoggedNames.of(state, self._agents)

    def _load(self, content: Content, source: str) -> None:
        super()._load(content, source)
        steps, speed, scores, fitness = content["local"]
        fitness = deque(fitness, self._config["options"]["fitness_window"])
        vars(self).update(steps=steps, steps_per_second=speed, scores=scores, fitness=fitness)

    def __getstate__(self) -> Content:
        # A tensor that still has its graph can be neither copied nor sent to another process.
        def detached(values: Iterable[object]) -> list[object]:
            return [x.detach() if isinstance(x, Tensor) else x for x in list(values)]

        fitness = deque(detached(self.fitness), getattr(self.fitness, "maxlen", None))
        state = super().__getstate__() | {"scores": detached(self.scores), "fitness": fitness}
        state.pop("log", None)
        return state


def _position(key: AgentKey, known: Moments | Windows, what: str) -> int:
    if key not in known.position:
        raise KeyError(f"There is no {what} {key[0]!r}; the known ones are {names_in(known.keys)}.")
    return known.position[key]
