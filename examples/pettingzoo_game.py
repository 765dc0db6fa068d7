"""Two learners play PettingZoo's rock-paper-scissors. Needs `pip install pettingzoo pygame-ce`.

python examples/pettingzoo_game.py
torchrun --nproc-per-node 2 examples/pettingzoo_game.py    # the same numbers, but for the speed
"""

import os

os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"

import pettingzoo
import torch
import torch.distributed as dist

from rri_metrics import EvalSampler, MultiAgentMetrics

GAMES, ROUNDS = 7, 40


def play(env: pettingzoo.ParallelEnv, metrics: MultiAgentMetrics, seed: int) -> None:
    """One game, in which each player learns its own move probabilities by REINFORCE."""
    torch.manual_seed(seed)
    env.reset(seed=seed)
    logits = {agent: torch.randn(3, requires_grad=True) for agent in env.agents}
    optimizer = torch.optim.SGD(logits.values(), lr=0.3)
    score = dict.fromkeys(env.agents, 0.0)
    metrics.init_training_step()
    while env.agents:
        policies = {agent: torch.distributions.Categorical(logits=x) for agent, x in logits.items()}
        actions = {agent: policy.sample() for agent, policy in policies.items()}
        _, rewards, *_ = env.step({agent: int(action) for agent, action in actions.items()})
        metrics.update({agent: {"entropy": policy.entropy()} for agent, policy in policies.items()})
        optimizer.zero_grad()
        for agent, policy in policies.items():
            loss = -rewards[agent] * policy.log_prob(actions[agent])
            loss.backward()
            metrics.log("loss", loss, agent)  # no `.item()` needed
            metrics.log_histogram("action", actions[agent], agent)
            score[agent] += rewards[agent]
        optimizer.step()
    metrics.add_scores([list(score.values())])
    metrics.finalize_training_step(ROUNDS)


def main() -> None:
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
    games = EvalSampler(range(GAMES))
    env = pettingzoo.make("parallel", "classic/rps-v2", max_cycles=ROUNDS)
    metrics = MultiAgentMetrics(env.possible_agents)
    for game in games:
        play(env, metrics, seed=game)

    results, histograms = metrics.compute(), metrics.histograms()  # on every rank
    if games.rank == 0:
        for key, value in results.items():
            print(f"{key:24}{value.item():.6g}")
        for key, actions in histograms.items():
            print(f"{key:24}rock, paper, scissors: {actions.bincount(minlength=3).tolist()}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
