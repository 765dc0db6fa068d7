"""Read the steps of a TorchRL batch, time first."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torch import Tensor

from rri_metrics._host import on_host

NestedName = tuple[str, ...]


class BatchSteps(NamedTuple):
    """T steps of N environments. All are `[T, N]`, unless noted."""

    rewards: Tensor  # with a last axis of agents, if there are any
    extras: dict[str, Tensor]
    done: NDArray[np.bool_]
    terminated: NDArray[np.bool_]
    repeated: NDArray[np.bool_]  # copies of an environment's last step
    blank_ends: NDArray[np.bool_]  # ends of only some environments, with an observation of zeros
    ids: NDArray[np.int64] | None
    at_start: NDArray[np.bool_] | None  # `[N]`: whether the first step follows a reset, if known


def read_batch(
    batch: TensorDictBase, group: str | NestedName | None, extras: Iterable[str], *, as_given: bool
) -> BatchSteps:
    if not isinstance(batch, TensorDictBase) or "next" not in batch:
        raise ValueError(f'Expected a tensordict with "next", got {batch!r:.200}.')
    steps = _time_first(batch)
    ids = _column(steps, "collector", "traj_ids")
    if ("collector", "mask") in steps or (ids is not None and (ids < 0).any()):
        raise ValueError(
            "Expected a full row per environment, got padded ones; drop the collector's "
            "`split_trajs`, `trajs_per_batch` or `preemptive_threshold`."
        )
    owner = _reward_owner(steps, group)
    done, terminated = _ends(steps, owner)
    return BatchSteps(
        rewards=_rewards(steps, owner, as_given),
        extras={name: _extra(steps, name) for name in extras},
        done=done,
        terminated=terminated,
        repeated=_repeated(steps, done) if ids is None else np.zeros_like(done),
        blank_ends=_blank_ends(steps, done),
        ids=None if ids is None else on_host(ids[..., 0]),
        at_start=_at_start(steps),
    )


def _time_first(batch: TensorDictBase) -> TensorDictBase:
    """With time as the first dimension. The others are the environments."""
    names = list(batch.names)
    if "time" in names:
        time = names.index("time")
    elif ("collector", "traj_ids") in batch and names:  # `cat_results=0` loses the name
        time = len(names) - 1
    elif len(names) <= 1:
        return batch.unsqueeze(0)
    else:
        raise ValueError(
            f'Expected a dimension named "time", got the names {names} for {list(batch.shape)}; '
            'set it with `refine_names(..., "time")` if it is the last.'
        )
    others = [axis for axis in range(len(names)) if axis != time]
    return cast(TensorDictBase, batch.permute(time, *others))


def _column(steps: TensorDictBase, *key: str) -> Tensor | None:
    """`[T, N, values]`, or None if there is no such key."""
    values: Tensor | None = steps.get(key, None)
    return None if values is None else values.reshape(len(steps), steps.numel() // len(steps), -1)


def _reward_owner(steps: TensorDictBase, group: str | NestedName | None) -> NestedName:
    """The key of the group whose rewards count, which is empty for the environment's own."""
    keys = [(key,) if isinstance(key, str) else key for key in steps["next"].keys(True, True)]
    owners = [key[:-1] for key in keys if key[-1] == "reward"]
    if len(owners) > 1 and ("next", "original_reward") in steps:
        raise ValueError("Expected `MultiStep` on one reward, since it keeps only one original.")
    if group is not None:
        wanted = (group,) if isinstance(group, str) else group
    else:
        wanted = owners[0] if len(owners) == 1 else ()
    if wanted not in owners:
        groups = [key[0] if len(key) == 1 else key for key in owners if key]
        raise ValueError(
            f'Expected `group` to be one with a "reward" under "next", {groups}, got {group!r}.'
        )
    return wanted


def _rewards(steps: TensorDictBase, owner: NestedName, as_given: bool) -> Tensor:
    rewards = _column(steps, "next", "original_reward")  # which `MultiStep` leaves
    if rewards is None:
        rewards = _column(steps, "next", *owner, "reward")
    assert rewards is not None
    before = _column(steps, *owner, "episode_reward")
    after = _column(steps, "next", *owner, "episode_reward")
    if not as_given and before is not None and after is not None and after.shape == rewards.shape:
        if (ahead := _column(steps, "steps_to_next_obs")) is not None:
            after = torch.where(ahead > 1, before.roll(-1, 0), after)  # `MultiStep` moved it
        # A difference of float32 sums is less exact than the reward, so only where that changed.
        rewards = torch.where(before + rewards == after, rewards, after - before)
    return rewards if owner or rewards.shape[2] > 1 else rewards[..., 0]


def _ends(steps: TensorDictBase, owner: NestedName) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where episodes are done, and where by termination. With agents, all of them must be."""
    level = ("next",) if ("next", "done") in steps else ("next", *owner)
    columns = (_column(steps, *level, name) for name in ("done", "terminated", "truncated"))
    done, terminated, truncated = (x if x is None else on_host(x.bool().all(2)) for x in columns)
    if done is None:
        raise ValueError(f'Expected "done" under "next", got {list(steps["next"].keys())}.')
    if terminated is None:
        terminated = done if truncated is None else ~truncated
    return done, done & terminated


def _extra(steps: TensorDictBase, name: str) -> Tensor:
    if "steps_to_next_obs" in steps:
        raise ValueError('Expected `extras` before `MultiStep`, which moves them in "next".')
    values = _column(steps, "next", name)
    if values is None:
        values = _column(steps, "next", "info", name)
    if values is None or values.shape[2] != 1:
        raise ValueError(f'Expected one {name!r} per step, under "next" or its "info".')
    return values[..., 0]


def _at_start(steps: TensorDictBase) -> NDArray[np.bool_] | None:
    if (is_init := _column(steps, "is_init")) is not None:
        return np.array(on_host(is_init[0].all(1)), bool)
    if (count := _column(steps, "step_count")) is not None:
        return np.array(on_host((count[0] == 0).all(1)), bool)
    return None


def _blank_ends(steps: TensorDictBase, done: NDArray[np.bool_]) -> NDArray[np.bool_]:
    ends: NDArray[np.bool_] = done & ~done.all(1, keepdims=True)
    key = next((x for x in ("observation", "pixels") if torch.is_tensor(steps.get(x, None))), None)
    if key is None or not ends.any():
        return np.zeros_like(done)
    before, after = _column(steps, key), _column(steps, "next", key)
    if before is None or after is None or not (after.is_floating_point() or after.shape[2] > 1):
        return np.zeros_like(done)  # a single integer names a state, which may be state 0
    at = torch.from_numpy(ends.copy())
    ends[ends] = on_host((after[at] == 0).all(1) & (before[at] != 0).any(1))
    return ends


def _repeated(steps: TensorDictBase, done: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """`break_when_all_done` copies an environment's last step for as long as another goes on."""
    after_end: NDArray[np.bool_] = done.cumsum(0) - done > 0
    waiting = after_end[-1]
    if not waiting.any() or waiting.all() or not done[after_end].all():
        return np.zeros_like(done)
    # Episodes of a single step end as often, but differ from the end before them.
    envs, first = torch.from_numpy(waiting.nonzero()[0]), torch.from_numpy(done.argmax(0)[waiting])
    for key in steps.keys(True, True):
        values = _column(steps, *((key,) if isinstance(key, str) else key))
        assert values is not None
        if not values[first, envs].isclose(values[-1, envs], 0, 0, equal_nan=True).all():
            return np.zeros_like(done)
    return after_end
