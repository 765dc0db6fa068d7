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


REDUCE = {
    "sum": sum,
    "mean": lambda values: mean(values) if values else None,
    "last": lambda values: values[-1] if values else None,
    "max": lambda values: np.max(values) if values else None,
    "min": lambda values: np.min(values) if values else None,
    "any": lambda values: float(any(x != 0 and not math.isnan(x) for x in values)),
}


class Episodes:
    """`done` holds (env, number, return, discounted return, length, truncated, *extras).

    An extra is None for an episode that has none.
    """

    def __init__(self, envs, autoreset, gamma, extras=None):
        self.autoreset, self.gamma, self.extras = autoreset, gamma, extras or {}
        self.steps = [[] for _ in range(envs)]
        self.skipping = [False] * envs
        self.numbers = [0] * envs
        self.done = []

    def update(self, rewards, terminated, truncated, valid_mask=None, extras=None):
        for t, env in itertools.product(*map(range, terminated.shape)):
            if self.skipping[env]:
                self.skipping[env] = self.autoreset == "never"
                continue
            masked = valid_mask is not None and not valid_mask[t, env]
            step = {"reward": 0.0 if masked else rewards[t, env].item()}
            for name in self.extras:
                values, mask = extras[name] if type(extras[name]) is tuple else (extras[name], None)
                if mask is None or mask[t, env]:
                    step[name] = float(values[t, env].item())
            self.steps[env].append(step)
            if terminated[t, env] or truncated[t, env]:
                self.end(env, not terminated[t, env])

    def end(self, env, cut):
        steps = self.steps[env]
        own = [step["reward"] for step in steps]
        discounted = sum(self.gamma**t * r for t, r in enumerate(own))
        extras = [REDUCE[how]([x[k] for x in steps if k in x]) for k, how in self.extras.items()]
        self.done.append((env, self.numbers[env], sum(own), discounted, len(own), cut, *extras))
        self.numbers[env] += 1
        self.steps[env], self.skipping[env] = [], self.autoreset in ("next_step", "never")

    def restart(self, mask):
        for env in np.flatnonzero(mask):
            self.steps[env], self.skipping[env] = [], False


def episode_means(done, extras=(), window=None, groups=None):
    keys = ["return", "discounted_return", "length", "truncation_rate", *extras]
    newest = slice(-window if window else None, None)
    if groups is None:
        columns = {key: [row[i] for row in done[newest]] for i, key in enumerate(keys, start=2)}
        means = {key: finite_mean(x for x in own if x is not None) for key, own in columns.items()}
        return means | {"episodes": len(done[newest])}
    kept = {group: [x for x in done if groups[x[0]] == group][newest] for group in groups}
    each = {group: episode_means(rows, extras) for group, rows in kept.items()}
    result = episode_means([row for rows in kept.values() for row in rows], extras)
    result |= {f"{group}/{key}": x for group, own in each.items() for key, x in own.items()}
    over = {key: finite_mean(own[key] for own in each.values()) for key in keys}
    return result | {f"mean_over_groups/{key}": x for key, x in over.items()}


def selection_means(batches):
    names = ["regret", "rank", "percentile", "invalid_choice_rate", "valid_candidate_rate"]
    samples = {key: [] for key in [*names, "entropy"]}
    for batch in batches:
        for chosen, gains, mask, weights in zip(*(x.tolist() for x in batch), strict=True):
            valid = [k for k, gain in enumerate(gains) if mask[k] and math.isfinite(gain)]
            samples["invalid_choice_rate"].append(chosen not in valid)
            samples["valid_candidate_rate"].append(len(valid) / len(gains))
            if any(weights[k] for k in valid):
                samples["entropy"].append(scipy.stats.entropy([weights[k] for k in valid]))
            if chosen in valid:
                rank = 1 + sum(gains[k] > gains[chosen] for k in valid)
                samples["regret"].append(max(gains[k] for k in valid) - gains[chosen])
                samples["rank"].append(rank)
                samples["percentile"].append(1 - (rank - 1) / (len(valid) - 1 or math.inf))
    return {key: mean(own) for key, own in samples.items()}


def path_means(batches):
    paths = [
        [
            point
            for point, valid in zip(path, mask, strict=True)
            if valid and np.isfinite(point).all()
        ]
        for batch in batches
        for path, mask in zip(*(x.tolist() for x in batch), strict=True)
    ]
    moves = [[0.0, *itertools.starmap(math.dist, itertools.pairwise(x))] for x in paths if x]
    return {"path_length": mean(map(sum, moves)), "longest_move": mean(map(max, moves))}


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
                curve.append(value if valid and not math.isnan(value) else curve[-1])
            curves.append(curve[1:])
    return curves
