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
    too_small = 0 <= d0 < min_initial_error or 0 <= d0 <= eps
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
    "any": lambda values: float(any(values)) if all(map(math.isfinite, values)) else math.nan,
}


class Episodes:
    """`done` holds (env, number, return, discounted return, length, truncated, *extras).

    An extra is None for an episode that has none. `ended_at` has the step of each.
    """

    def __init__(self, envs, autoreset, gamma, extras=None):
        self.autoreset, self.gamma, self.extras = autoreset, gamma, extras or {}
        self.steps = [[] for _ in range(envs)]
        self.skipping = [False] * envs
        self.numbers = [0] * envs
        self.missed = [False] * envs
        self.done, self.ended_at, self.clock, self.seen = [], [], 0, set()

    def update(self, rewards, terminated, truncated, valid_mask=None, extras=None):
        for t, env in itertools.product(*map(range, terminated.shape)):
            self.clock += env == 0
            masked = valid_mask is not None and not valid_mask[t, env]
            step = {"reward": 0.0 if masked else rewards[t, env].item()}
            for name in self.extras:
                values, mask = extras[name] if type(extras[name]) is tuple else (extras[name], None)
                if mask is None or mask[t, env]:
                    step[name] = float(values[t, env].item())
            self.seen.update(step)
            if self.skipping[env]:
                self.skipping[env] = self.autoreset == "never"
                continue
            self.steps[env].append(step)
            if terminated[t, env] or truncated[t, env]:
                self.end(env, not terminated[t, env])

    def end(self, env, cut):
        steps = self.steps[env]
        own = [step["reward"] for step in steps]
        discounted = sum(self.gamma**t * r for t, r in enumerate(own))
        extras = [REDUCE[how]([x[k] for x in steps if k in x]) for k, how in self.extras.items()]
        if not self.missed[env]:
            row = env, self.numbers[env], sum(own), discounted, len(own), cut, *extras
            self.done.append(row)
            self.ended_at.append(self.clock)
            self.numbers[env] += 1
        self.steps[env], self.skipping[env] = [], self.autoreset in ("next_step", "never")
        self.missed[env] = False

    def restart(self, mask, mid_episode=False):
        for env in np.flatnonzero(mask):
            self.steps[env], self.skipping[env], self.missed[env] = [], False, mid_episode

    def reset(self):
        self.done, self.ended_at, self.numbers = [], [], [0] * len(self.steps)

    def newest(self, envs, window):
        """The episodes of these environments in the fewest newest steps that hold `window`."""
        kept = []
        for step in sorted(set(self.ended_at), reverse=True):
            if window is None or len(kept) < window:
                pairs = zip(self.done, self.ended_at, strict=True)
                kept += [row for row, at in pairs if at == step and row[0] in envs]
        return kept

    def means(self, window=None, groups=None):
        envs = range(len(self.steps))
        unseen = set(self.extras) - self.seen
        if groups is None:
            return episode_means(self.newest(envs, window), self.extras, unseen)
        members = {group: [env for env in envs if groups[env] == group] for group in groups}
        kept = {group: self.newest(own, window) for group, own in members.items()}
        result = episode_means([x for rows in kept.values() for x in rows], self.extras, unseen)
        for group, rows in kept.items():
            own = episode_means(rows, self.extras, unseen)
            result |= {f"{group}/{key}": x for key, x in own.items()}
        each = [episode_samples(rows, self.extras, unseen) for rows in kept.values()]
        over = {key: mean(mean(own[key]) for own in each if own[key]) for key in each[0]}
        return result | {f"mean_over_groups/{key}": x for key, x in over.items()}


def episode_samples(done, extras, unseen):
    keys = ["return", "discounted_return", "length", "truncation_rate", *extras]
    return {
        key: [row[i] for row in done if row[i] is not None and key not in unseen]
        for i, key in enumerate(keys, start=2)
    }


def episode_means(done, extras=(), unseen=()):
    samples = episode_samples(done, extras, unseen)
    return {key: mean(own) for key, own in samples.items()} | {"episodes": len(done)}


def selection_means(batches):
    names = ["regret", "rank", "percentile", "invalid_choice_rate", "valid_candidate_rate"]
    samples = {key: [] for key in [*names, "entropy"]}
    for batch in batches:
        for chosen, gains, mask, weights in zip(*(x.tolist() for x in batch), strict=True):
            valid = [k for k, gain in enumerate(gains) if mask[k] and not math.isnan(gain)]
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
            if valid and not np.isnan(point).any()
        ]
        for batch in batches
        for path, mask in zip(*(x.tolist() for x in batch), strict=True)
    ]
    moves = [[0.0, *itertools.starmap(math.dist, itertools.pairwise(x))] for x in paths if x]
    return {"path_length": mean(map(sum, moves)), "longest_move": mean(map(np.max, moves))}


def ranking_means(batches, top_k):
    """Hits and regret by trying every order in which ties could fall."""
    samples = {key: [] for key in [*(f"top{k}_hit" for k in top_k), "regret", "spearman"]}
    counts, nan_scores = [], []
    for batch in batches:
        for row in zip(*(x.tolist() for x in batch), strict=True):
            pairs = [
                (score if math.isfinite(score) else -1e300, gain)
                for score, gain, valid in zip(*row, strict=True)
                if valid and not math.isnan(gain)
            ]
            counts.append(len(pairs))
            nan_scores += [
                x != x for x, gain, valid in zip(*row, strict=True) if valid and gain == gain
            ]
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
    samples |= {"valid_candidates": counts, "nan_score_rate": nan_scores}
    return {key: mean(own) for key, own in samples.items()}


def held_curves(batches):
    curves = []
    for values, mask in batches:
        for row, flags in zip(values.tolist(), mask.tolist(), strict=True):
            curve = [NAN]
            for value, valid in zip(row, flags, strict=True):
                curve.append(value if valid and not math.isnan(value) else curve[-1])
            curves.append(curve[1:])
    return curves
