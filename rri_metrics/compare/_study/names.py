"""What a score's name says: which way is better, and whether it can be negative."""

import re

from rri_metrics._roles import name_words

HIGHER, LOWER, EITHER = 1, -1, 0

# The keys of this package's metrics, by the way that is better.
_OWN_KEYS = {
    HIGHER: (
        "return discounted_return return_h endpoint_gain endpoint_log_gain valid_endpoint_rate "
        "spearman percentile auc rri gain coverage label_hit completion_ratio precision recall "
        "fscore"
    ),
    LOWER: (
        "regret rank invalid_choice_rate nan_score_rate path_length longest_move label_error "
        "gain_error relative_loss violation_rate chamfer chamfer_m2"
    ),
    EITHER: (
        "length episodes truncation_rate valid_steps valid_candidates valid_candidate_rate entropy "
        "gain_bias uniform_rate groups accuracy completion completeness"
    ),
}
_DIRECTION_OF_KEY = {key: sign for sign, keys in _OWN_KEYS.items() for key in keys.split()}
# The last is how a result of `steps_to_reach` is usually named.
_NUMBERED_KEY = re.compile(r"top\d+_hit|(best|worst)_of_\d+|(steps|views)_to_\w+")

# The sets below hold single words of any other name.
_DISTANCES = {"error", "mse", "rmse", "mae", "chamfer", "distance", "hausdorff", "lpips"}
_LOWER = {*_DISTANCES, "loss", "regret", "cost", "collision", "rank", "failure", "violation"}
# The accuracy of a reconstruction is a distance, and a long episode may be good or bad.
_EITHER = {
    *("accuracy", "accuracies", "completeness", "completion"),
    *("length", "step", "views", "time"),
}
_EITHER_ALONE = {"total", "overall"}
# Beside a word of `_LOWER`, one of these leaves the direction in doubt.
_HIGHER = {
    *("reward", "return", "gain", "success", "score", "coverage", "correlation", "improvement"),
    *("removed", "reduced", "reduction", "decrease", "drop", "free", "avoided", "avoidance"),
    *("no", "non", "without", "neg", "negative", "inverse", "reciprocal"),
}
_OUTCOMES = {
    *("success", "succeeded", "solved", "won", "win", "reached", "correct", "done"),
    *("terminated", "truncated", "timeout", "failed", "failure"),
    *("crashed", "collision", "collided"),
}


def is_own_key(name: str) -> bool:
    """Whether one of our metrics gives this key, maybe after a prefix such as `val/`."""
    key = name.split("/")[-1]
    return key in _DIRECTION_OF_KEY or bool(_NUMBERED_KEY.fullmatch(key))


def is_outcome(name: str, *, numeric: bool) -> bool:
    """Whether a column's name says that it holds how a rollout went, so is no setting."""
    words = name_words(name)
    last = _words(words[-1]) if words else set()
    if not numeric:
        return bool(last & {"status", "outcome"})
    of_episode = bool({"ep", "episode"} & set(words[:-1])) and "max" not in words
    return of_episode or bool(last & _OUTCOMES)


def direction(name: str) -> int:
    """`HIGHER` or `LOWER` for the way that is better, or `EITHER` if the name does not say.

    >>> [direction(name) for name in ("total_reward", "val/L2Errors", "error_removed")]
    [1, -1, 0]
    """
    prefix, _, key = name.rpartition("/")
    if key in _DIRECTION_OF_KEY and not _words(prefix) & _LOWER:
        return _DIRECTION_OF_KEY[key]
    words = _words(name)
    if words & _EITHER:
        return EITHER
    if words & _LOWER:
        return EITHER if words & _HIGHER else LOWER
    return EITHER if key.strip().lower() in _EITHER_ALONE else HIGHER


def is_distance(name: str) -> bool:
    """Whether the name says that the score cannot be negative."""
    is_path = name.split("/")[-1] in ("path_length", "longest_move")
    return is_path or (direction(name) == LOWER and bool(_words(name) & _DISTANCES))


def _words(name: str) -> set[str]:
    """With the singular of each that may be a plural."""
    words = name_words(re.sub(r"\d+", " ", name))
    return {word.removesuffix(ending) for word in words for ending in ("", "s", "es")}
