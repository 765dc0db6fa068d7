"""Environments whose true episodes are known."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np


class Fives(gym.Env):
    """Each episode has `length` steps with a reward of 5. Every second step costs a life."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=4, truncates=False):
        self.length, self.truncates = length, truncates
        self.ale = SimpleNamespace(lives=self.lives)

    def lives(self):
        return 99 - self.time // 2

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        flags = over and not self.truncates, over and self.truncates
        return np.full(1, self.time / 99, "f4"), 5.0, *flags, {"cost": 1.0}


class Lives(gym.Wrapper):
    """Ends an episode at every second step, and resets only after the true end."""

    over = True

    def reset(self, **kwargs):
        return super().reset(**kwargs) if self.over else (np.zeros(1, "f4"), {"cost": 99.0})

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.over = terminated or truncated
        return observation, reward, terminated or self.unwrapped.time % 2 == 0, truncated, info


class GivesUp(gym.Wrapper):
    """Terminates every `period`-th episode after two steps, behind the back of what it wraps."""

    def __init__(self, env, period):
        super().__init__(env)
        self.period, self.episodes = period, 0

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        early = self.unwrapped.time == 2 and self.episodes % self.period == 0
        return observation, reward, terminated or early, truncated, info


def clipped(env):
    return gym.wrappers.TransformReward(env, np.sign)


def results(tracker, *keys):
    """Some means of a hook-up, by default the return, the length and the number of episodes."""
    result = tracker.metrics.compute()
    return [result[key].item() for key in keys or ("return", "length", "episodes")]
