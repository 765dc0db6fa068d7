"""The steps of a TorchRL rollout, for `EpisodeMetrics` and `EpisodeTracker`."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["episode_steps"]


def episode_steps(tensordict: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`rewards`, `terminated` and `truncated` for `update`, each `[T, N]`.

    Time is the dimension named `"time"`, as collectors and `env.rollout` name it, and the other
    batch dimensions are the N environments. Use `autoreset="same_step"`, or `"never"` for a rollout
    with `break_when_all_done`. The rewards of a single group of agents are `[T, N, agents]`.

    Args:
        tensordict: A collector's batch, a rollout, or the result of one `env.step`.
    """
    names, shape = list(tensordict.names), tuple(tensordict.batch_size)
    if "time" not in names and len(shape) > 1:
        raise ValueError(
            f'Expected a dimension named "time", got the names {names} for {list(shape)}; '
            'set it with `refine_names(..., "time")` if it is the last.'
        )
    mask = tensordict.get(("collector", "mask"), None)
    if mask is not None:
        raise ValueError("Expected a row per environment, got trajectories; drop `split_trajs`.")
    after = tensordict["next"]

    def time_first(values: Tensor) -> Tensor:
        """`[T, N]`, and one more axis if a step has several values."""
        values = values.reshape(*shape, -1)
        values = values.movedim(names.index("time"), 0) if "time" in names else values[None]
        return values.reshape(len(values), -1, values.shape[-1])

    done = time_first(after["done"]).all(2)
    terminated = after.get("terminated", None)
    truncated = after.get("truncated", None)
    if terminated is not None:
        terminated = time_first(terminated).all(2)
    else:
        terminated = done if truncated is None else done & ~time_first(truncated).all(2)
    key = _reward_key(after)
    rewards = time_first(after[key])
    rewards = rewards.squeeze(2) if key == "reward" else rewards
    return rewards, terminated, torch.logical_and(done, ~terminated)


def _reward_key(after: Any) -> Any:
    if "reward" in after.keys():  # noqa: SIM118
        return "reward"
    keys = [key for key in after.keys(True, True) if type(key) is tuple and key[-1] == "reward"]
    if len(keys) != 1:
        raise ValueError(f'Expected one "reward" under "next", got {keys}; `select` one group.')
    return keys[0]
