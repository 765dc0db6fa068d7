"""The steps of a PettingZoo parallel environment, for `EpisodeMetrics` and `EpisodeTracker`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

__all__ = ["episode_steps"]


def episode_steps(
    agent_ids: Iterable[Any],
    rewards: Mapping[Any, Any],
    terminations: Mapping[Any, Any],
    truncations: Mapping[Any, Any],
) -> dict[str, np.ndarray]:
    """The keywords for `update` from one step, for `num_envs=1` and `autoreset="disabled"`.

    An agent that is not there earns nothing. The episode ends when every agent that is there is
    done, and it is truncated if one of those was only truncated.

    Args:
        agent_ids: All agents that may appear, in the order of the metric's `agent_ids`.
        rewards: As `env.step` returns them.
        terminations: Likewise.
        truncations: Likewise.

    Returns:
        `rewards` and `valid_mask` `[1, agents]`, and `terminated` and `truncated` `[1]`.
    """
    agents, there = list(agent_ids), {*terminations, *truncations}
    if unknown := {*rewards, *there}.difference(agents):
        raise ValueError(
            f"Expected `agent_ids` to hold every agent, as `env.possible_agents` does, but it "
            f"lacks {sorted(unknown, key=str)}."
        )
    if not there:
        raise ValueError("Expected a step with agents; reset the environment after its end.")
    terminated = all(terminations.get(agent) for agent in there)
    over = all(terminations.get(agent) or truncations.get(agent) for agent in there)
    return {
        "rewards": np.array([[rewards.get(agent, 0.0) for agent in agents]], float),
        "terminated": np.array([terminated]),
        "truncated": np.array([over and not terminated]),
        "valid_mask": np.array([[agent in rewards for agent in agents]]),
    }
