"""Results by group: `<group>/<key>`, and `mean_over_groups/<key>` in which all weigh the same.

In `Moments`, a key over all rows is a string, and that of one group is `(label, key)`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from jaxtyping import Bool, Int64, Shaped
from torch import Tensor

from rri_metrics._inputs import move, python_scalar
from rri_metrics._state import Moments, StateKey, key_name

OVER_GROUPS = "mean_over_groups"


def group_label(label: object) -> str | None:
    """A string or an integer as it stands in keys. None for anything else."""
    label = python_scalar(label)
    if isinstance(label, str):
        return str.__str__(label)  # the value of an enum, not its name
    return str(label) if isinstance(label, int) else None


def group_keys(labels: Iterable[str], keys: Sequence[str]) -> list[tuple[str, str]]:
    return [(label, key) for label in labels for key in keys]


def grouped_moments(
    keys: Sequence[str],
    samples: Shaped[Tensor, "keys samples"],
    mask: Bool[Tensor, "*#keys samples"] | None,
    labels: Sequence[str | None],
    group: Int64[Tensor, "samples"],
) -> Moments:
    """The moments of each key over all samples, and then those of each group.

    `group` is each sample's index in `labels`. Those labelled None belong to no group.
    """
    overall = Moments.of(keys, samples, mask)
    named = [label for label in labels if label is not None]
    if not named:
        return overall
    every = [(key,) if label is None else (label, key) for label in labels for key in keys]
    each = Moments.of(every, samples, mask, group)
    return overall.merge(each.only(group_keys(named, keys)))


def with_mean_over_groups(moments: Moments, *, finite_only: bool = False) -> Moments:
    """`moments`, and then for each key the moments of the means of the groups that have samples.

    Raises:
        ValueError: Two keys have the same name in the results.
    """
    own = [key for key in moments.keys if isinstance(key, tuple)]
    if not own:
        return moments
    position = {key: index for index, key in enumerate(dict.fromkeys(key[1] for key in own))}
    over = group_keys([OVER_GROUPS], list(position))
    refuse_equal_names([*moments.keys, *over])
    totals, sizes = moments.only(own).sums(finite_only=finite_only)
    of_key = move(torch.tensor([position[key[1]] for key in own], device="cpu"), totals.device)
    return moments.merge(Moments.of(over, (totals / sizes.clamp(min=1))[None], sizes > 0, of_key))


def refuse_equal_names(keys: Iterable[StateKey]) -> None:
    for name, count in Counter(map(key_name, keys)).items():
        if count > 1:
            raise ValueError(f"Expected `groups` that give distinct keys, got {name!r} twice.")
