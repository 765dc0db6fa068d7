"""Plain loops in float64 for `Grouped`, `BestOfK` and `OrdinalMetrics`."""

import math
from collections import defaultdict
from itertools import accumulate, pairwise

from tests.oracles import NAN, mean

ORDINAL_KEYS = "label_hit label_error gain_bias gain_error relative_loss violation_rate".split()  # noqa: SIM905


def labels_of(groups, rows):
    groups = groups.tolist() if hasattr(groups, "tolist") else groups
    return [groups] * rows if isinstance(groups, str | int) else groups


def grouped(expect, batches):
    """`expect` of all rows and of each group's. A batch is tensors, and then its labels."""
    rows = defaultdict(list)
    for *tensors, groups in batches:
        for row, label in enumerate(labels_of(groups, len(tensors[0]))):
            rows[str(label)].append([x[row : row + 1] for x in tensors])
    result = expect([batch[:-1] for batch in batches])
    each = {label: expect(own) for label, own in rows.items()}
    for key in list(result) if each else ():
        result |= {f"{label}/{key}": own[key] for label, own in each.items()}
        values = [own[key] for own in each.values() if not math.isnan(own[key])]
        result[f"mean_over_groups/{key}"] = mean(values)
    return result


def expected_maximum(scores, k):
    """In exact integers, but for the last division."""
    if len(scores) < k:
        return NAN
    draws = math.comb(len(scores), k)
    return sum(x * (math.comb(below, k - 1) / draws) for below, x in enumerate(sorted(scores)))


def best_of_k(batches, k):
    scores = defaultdict(list)
    for values, groups, mask in batches:
        for row, label in enumerate(labels_of(groups, len(values))):
            if mask[row].any():
                scores[label] += values[row][mask[row]].tolist()
    each = list(scores.values())
    return {
        **{f"best_of_{n}": mean(expected_maximum(own, n) for own in each) for n in k},
        **{
            f"worst_of_{n}": mean(-expected_maximum([-x for x in own], n) for own in each)
            for n in k
        },
        "uniform_rate": mean(len(set(own)) == 1 for own in each),
        "groups": len(each),
    }


def ordinal_candidates(batches, edges, means):
    """The true label, the predicted one and the six measures of each candidate."""
    for logits, gains, mask in batches:
        present = mask & ~gains.isnan()
        for own, gain in zip(logits[present].tolist(), gains[present].tolist(), strict=True):
            true, predicted = sum(edge < gain for edge in edges), sum(x > 0 for x in own)
            above = [1 / (1 + math.exp(-x)) for x in own]
            falling = pairwise([*accumulate([1, *above], min), 0])
            bias = sum(m * (a - b) for m, (a, b) in zip(means, falling, strict=True)) - gain
            loss = mean(-math.log2(p if true > k else 1 - p) for k, p in enumerate(above))
            rises = mean(b > a for a, b in pairwise(own))  # as sigmoids do, before rounding
            miss = abs(true - predicted)
            yield true, predicted, (miss == 0, miss, bias, abs(bias), loss, rises)


def ordinal_means(batches, edges, means):
    rows = [measures for *_, measures in ordinal_candidates(batches, edges, means)]
    return {key: mean(row[i] for row in rows) for i, key in enumerate(ORDINAL_KEYS)}
