"""Training metrics of one agent and of many, with AgileRL's interface."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rri_metrics._inputs import TensorLike, named_items
from rri_metrics._options import distinct_names
from rri_metrics.metrics._agent_base import BaseMetrics
from rri_metrics.metrics._names import AgentKey


class AgentMetrics(BaseMetrics):
    """Scalars, histograms, scores and fitness of one agent. It takes the options of `BaseMetrics`.

    Example:
        >>> metrics = AgentMetrics()
        >>> metrics.log("loss", 0.25)
        >>> metrics.log("loss", 0.75)
        >>> metrics.get_mean("loss")
        0.5
    """

    def log(self, name: str, value: TensorLike) -> None:
        """Add a number, or each element of a tensor on any device, without waiting for it."""
        self._log((name,), value)

    _plain_log = log

    def update(self, values: Mapping[str, TensorLike]) -> None:
        """`log` each entry."""
        self._log_all(((name,), value) for name, value in named_items("values", values))

    def log_histogram(self, name: str, values: TensorLike) -> None:
        """Add each element of `values` as a sample."""
        self._log_histogram((name,), values)

    def get_mean(self, name: str) -> float:
        """This rank's mean, or NaN without data. Never a collective."""
        return self._get_mean((name,))

    def get_histogram(self, name: str, agent_id: str | None = None) -> np.ndarray | None:
        """This rank's newest samples in order, or None. Never a collective; ignores `agent_id`."""
        return self._get_histogram((name,))


class MultiAgentMetrics(BaseMetrics):
    """`AgentMetrics` for several agents. Keys end in the agent, as in `loss/speaker_0`.

    Args:
        agent_ids: The agents, in the order of a row of scores.
        fitness_window: How many fitness values are kept.
        nonscalar_window: How many samples each agent's histogram keeps.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.
    """

    _kind = "multi_agent"

    def __init__(
        self,
        agent_ids: Iterable[str],
        *,
        fitness_window: int = 100,
        nonscalar_window: int = 100_000,
        **metric_kwargs: Any,
    ) -> None:
        self._agents = tuple(distinct_names("agent_ids", agent_ids))
        self._known_agents = frozenset(self._agents)
        super().__init__(
            fitness_window=fitness_window, nonscalar_window=nonscalar_window, **metric_kwargs
        )

    @property
    def agent_ids(self) -> list[str]:
        """The agents."""
        return list(self._agents)

    def log(self, name: str, value: TensorLike, agent_id: str | None = None) -> None:
        """Add a number, or each element of a tensor, for the agent that must be given."""
        self._log(self._key(name, agent_id), value)

    _plain_log = log

    def update(self, values: Mapping[str, object], agent_id: str | None = None) -> None:
        """`log` each entry of `{name: value}` for `agent_id`, or of `{agent: {name: value}}`."""
        by_agent = named_items("values", values) if agent_id is None else [(agent_id, values)]
        entries = []
        for agent, own in by_agent:
            if agent_id is None and not isinstance(own, Mapping):
                raise ValueError(
                    "Expected an `agent_id`, or `values` nested by agent, got neither."
                )
            entries += [(self._key(name, agent), x) for name, x in named_items("values", own)]
        self._log_all(entries)

    def log_histogram(self, name: str, values: TensorLike, agent_id: str | None = None) -> None:
        """Add each element of `values` as a sample, by default for the first agent."""
        self._log_histogram(self._key(name, self._or_first(agent_id)), values)

    def get_mean(self, name: str, agent_id: str) -> float:
        """This rank's mean, or NaN without data. Never a collective."""
        return self._get_mean(self._key(name, agent_id))

    def get_histogram(self, name: str, agent_id: str | None = None) -> np.ndarray | None:
        """This rank's newest samples in order, or None; by default the first agent's."""
        return self._get_histogram(self._key(name, self._or_first(agent_id)))

    def _or_first(self, agent_id: str | None) -> str:
        return self._agents[0] if agent_id is None else agent_id

    def _key(self, name: str, agent_id: str | None) -> AgentKey:
        if agent_id is None:
            raise ValueError(f"Expected `agent_id` to be one of {self.agent_ids}, got None.")
        if agent_id not in self._known_agents:
            raise KeyError(f"There is no agent {agent_id!r}; the known ones are {self.agent_ids}.")
        return name, agent_id
