"""What the vector environments of Stable-Baselines3 tell about their wrappers and resets."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
)

from rri_metrics.integrations._wrappers import (
    Layer,
    Reporting,
    layer_of,
    layers_in_workers,
    layers_of,
    reporting_of,
    wrappers_of,
)


def _vector_wrappers(envs: VecEnv) -> Iterator[VecEnvWrapper]:
    while isinstance(envs, VecEnvWrapper):
        yield envs
        envs = envs.venv


def innermost_normalizer(envs: VecEnv) -> VecNormalize | None:
    normalizers = [x for x in _vector_wrappers(envs) if isinstance(x, VecNormalize)]
    return normalizers[-1] if normalizers else None


def reporting_of_envs(envs: VecEnv) -> list[Reporting]:
    outer: list[Layer] = []
    for wrapper in _vector_wrappers(envs):
        layer = layer_of(wrapper)
        # We undo `VecNormalize` in the steps, but cannot in a report around it.
        if isinstance(wrapper, VecNormalize) and any(x.reports for x in outer):
            layer = layer._replace(changes_rewards=wrapper.norm_reward)
        outer.append(layer)
    base = envs.unwrapped
    if isinstance(base, DummyVecEnv):
        inner = [layers_of(env) for env in base.envs]
    elif isinstance(base, SubprocVecEnv):
        inner = layers_in_workers(base.env_method)
    else:
        inner = [[]] * envs.num_envs
    remedy = "Have `Monitor` or `VecMonitor` inside that wrapper, and none around it"
    return [reporting_of([*outer, *own], remedy) for own in inner]


def report_key(envs: VecEnv, reporting: list[Reporting]) -> str:
    """Where `infos` hold the reports. Gymnasium's reporter may have been given another key."""
    if all(x.reporter == "RecordEpisodeStatistics" for x in reporting):
        return str(envs.get_attr("_stats_key")[0])
    return "episode"


class ResetWatch:
    """Notices a `reset` of a `DummyVecEnv` or `SubprocVecEnv`: it renews its seeds and options."""

    def __init__(self, envs: VecEnv) -> None:
        self._base = envs.unwrapped
        self._seen = self._lists()

    def was_reset(self) -> bool:
        """Since the last call."""
        before, self._seen = self._seen, self._lists()
        return all(old is not new for old, new in zip(before, self._seen, strict=True))

    def _lists(self) -> list[object]:
        return [getattr(self._base, name, None) for name in ("_seeds", "_options")]


def clocks(envs: VecEnv) -> NDArray[np.int64]:
    """The step of each `TimeLimit` that others in this process can reach, or else 0."""
    base = envs.unwrapped
    if not isinstance(base, DummyVecEnv):
        return np.zeros(envs.num_envs, np.int64)
    steps = ([vars(x).get("_elapsed_steps") or 0 for x in wrappers_of(env)] for env in base.envs)
    return np.array([max(own, default=0) for own in steps])


def evaluations(callback: object) -> Iterator[EvalCallback]:
    """Each `EvalCallback` in a tree of callbacks."""
    if isinstance(callback, EvalCallback):
        yield callback
    if isinstance(callback, BaseCallback):
        listed = callback.callbacks if isinstance(callback, CallbackList) else []
        for child in [*listed, getattr(callback, "callback", None)]:
            yield from evaluations(child)


def resets_unseen(evaluated: VecEnv, trained: VecEnv, monitored: bool) -> bool:
    """Whether evaluating would reset training environments without passing their reporters."""
    reached = {id(part) for chain in _chains(evaluated) for part in chain}
    for *wrappers, env in _chains(trained):
        bypassed = any(id(x) not in reached and layer_of(x).reports for x in wrappers)
        if id(env) in reached and (bypassed or not monitored):
            return True
    return False


def _chains(envs: VecEnv) -> list[list[object]]:
    """For each environment, its wrappers and then itself, as far as they are in this process."""
    outer, base = list(_vector_wrappers(envs)), envs.unwrapped
    if not isinstance(base, DummyVecEnv):
        return [[*outer, base]]
    return [[*outer, *wrappers_of(env), env.unwrapped] for env in base.envs]
