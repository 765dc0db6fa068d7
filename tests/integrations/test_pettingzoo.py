import numpy as np
import pytest

from rri_metrics import EpisodeMetrics, EpisodeTracker
from rri_metrics.integrations.pettingzoo import episode_steps
from tests.support import raises


def test_a_real_game_whose_agents_die():
    pettingzoo = pytest.importorskip("pettingzoo")
    env = pettingzoo.make("parallel", "butterfly/knights_archers_zombies-v11", spawn_delay=2)
    agents, truth, shrank = env.possible_agents, [], False
    metric = EpisodeMetrics(1, autoreset="disabled", agent_ids=agents)
    for seed in range(2):
        env.reset(seed=seed)
        rng, earned = np.random.default_rng(seed), dict.fromkeys([*agents, "steps"], 0)
        while env.agents:
            shrank |= len(env.agents) < len(agents)
            actions = {agent: rng.choice([0, 0, 4, 2]) for agent in env.agents}
            _, rewards, terminations, truncations, _ = env.step(actions)
            metric.update(**episode_steps(agents, rewards, terminations, truncations))
            earned = {key: x + (rewards | {"steps": 1}).get(key, 0) for key, x in earned.items()}
        truth.append(list(earned.values()))
    result = metric.compute()
    assert shrank
    assert result["episodes"] == 2
    got = [*(result[f"return/{agent}"] for agent in agents), result["length"]]
    assert got == np.mean(truth, 0).tolist()


def test_agents_that_come_and_go():
    tracker = EpisodeTracker(1, autoreset="disabled", gamma=0.5, agent_ids=["a", "b", "c"])
    game = [
        ({"a": 1.0}, {"a": False}, {"a": False}),
        ({"a": 2.0, "b": 0.0}, {"a": True, "b": False}, {"a": False, "b": False}),
        ({"b": 8.0}, {"b": False}, {"b": True}),
    ]
    *early, done = (tracker.update(**episode_steps("abc", *step)) for step in game)
    assert [len(x.env) for x in early] == [0, 0]
    assert [x.tolist() for x in done[2:6]] == [[[3, 8, 0]], [[2, 2, 0]], [3], [True]]
    with raises(ValueError, r"lacks \['b'\]"):
        episode_steps("a", *game[1])
    with raises(ValueError, "reset"):
        episode_steps("abc", {}, {}, {})
