"""Plain loops in float64 that say what each metric should give, sharing no code with it."""

import itertools
import math

import numpy as np
import scipy.stats

NAN = math.nan


def mean(values):
    values = list(values)
    return sum(values) / len(values) if values else NAN


def finite_mean(values):
    return mean(value for value in values if math.isfinite(value))


def rollout(rewards, d0, dh, mask, gamma=1.0, eps=1e-8, min_initial_error=0.0):
    steps = [(t, r) for t, (r, m) in enumerate(zip(rewards, mask, strict=True)) if m]
    steps = [(t, r) for t, r in steps if math.isfinite(r)]
    too_small = 0 <= d0 < min_initial_error
    total = sum(gamma**t * r for t, r in steps) if steps and not too_small else NAN
    valid = 0 <= d0 < math.inf and 0 <= dh < math.inf and not too_small
    gain = (d0 - dh) / (d0 + eps) if valid else NAN
    log_gain = math.log(d0 + eps) - math.log(dh + eps) if valid else NAN
    return total, gain, log_gain, len(steps), valid


def rollout_means(batches, **options):
    rows = [
        rollout(*row, **options)
        for batch in batches
        for row in zip(*(x.tolist() for x in batch), strict=True)
    ]
    keys = ["return_h", "endpoint_gain", "endpoint_log_gain", "valid_steps", "valid_endpoint_rate"]
    return {key: finite_mean(row[i] for row in rows) for i, key in enumerate(keys)}


class Episodes:
    """`done` holds (env, number, return, discounted return, length, truncated)."""

    def __init__(self, envs, autoreset, gamma):
        self.skips, self.gamma = autoreset == "next_step", gamma
        self.rewards = [[] for _ in range(envs)]
        self.skipping = [False] * envs
        self.numbers = [0] * envs
        self.done = []

    def update(self, rewards, terminated, truncated):
        for step in zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True):
            for env, (reward, ended, cut) in enumerate(zip(*step, strict=True)):
                if self.skipping[env]:
                    self.skipping[env] = False
                    continue
                own = self.rewards[env]
                own.append(reward)
                if ended or cut:
                    discounted = sum(self.gamma**t * r for t, r in enumerate(own))
                    row = (env, self.numbers[env], sum(own), discounted, len(own), not ended)
                    self.done.append(row)
                    self.numbers[env] += 1
                    self.rewards[env], self.skipping[env] = [], self.skips

    def restart(self, mask):
        for env in np.flatnonzero(mask):
            self.rewards[env], self.skipping[env] = [], False


def episode_means(done):
    keys = ["return", "discounted_return", "length", "truncation_rate"]
    means = {key: finite_mean(row[i] for row in done) for i, key in enumerate(keys, start=2)}
    return means | {"episodes": len(done)}


def ranking_means(batches, top_k):
    """Hits and regret by trying every order in which ties could fall."""
    samples = {key: [] for key in [*(f"top{k}_hit" for k in top_k), "regret", "spearman"]}
    counts = []
    for batch in batches:
        for row in zip(*(x.tolist() for x in batch), strict=True):
            pairs = [
                (score if math.isfinite(score) else -1e300, gain)
                for score, gain, valid in zip(*row, strict=True)
                if valid and math.isfinite(gain)
            ]
            counts.append(len(pairs))
            if not pairs:
                continue
            scores, gains = zip(*pairs, strict=True)
            orders = [
                [gain for _, gain in sorted(order, key=lambda pair: -pair[0])]
                for order in itertools.permutations(pairs)
            ]
            for k in top_k:
                samples[f"top{k}_hit"].append(mean(max(gains) in order[:k] for order in orders))
            samples["regret"].append(mean(max(gains) - order[0] for order in orders))
            if len(set(gains)) > 1:
                ranks = scipy.stats.rankdata([scores, gains], axis=1)
                samples["spearman"].append(np.corrcoef(ranks)[0, 1] if len(set(scores)) > 1 else 0)
    return {key: mean(own) for key, own in samples.items()} | {"valid_candidates": mean(counts)}


def held_curves(batches):
    curves = []
    for values, mask in batches:
        for row, flags in zip(values.tolist(), mask.tolist(), strict=True):
            curve = [NAN]
            for value, valid in zip(row, flags, strict=True):
                curve.append(value if valid and math.isfinite(value) else curve[-1])
            curves.append(curve[1:])
    return curves
