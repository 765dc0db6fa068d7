"""Which keys of the runs' configs become columns.

A config has hundreds of keys. Kept are those that could be a factor of the experiment, so that a
sweep over a learning rate is never pooled as if it were more seeds.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rri_metrics._results._names import LABEL_ROLES, is_incidental, role_of
from rri_metrics._results._pieces import Piece
from rri_metrics._results._query import Query
from rri_metrics._roles import candidates


def kept_keys(pieces: Sequence[Piece]) -> list[str]:
    """The keys that some table has as a column, or that vary in a way that the labels miss."""
    labels = dict.fromkeys(name for piece in pieces for name in piece.labels)
    columns = {name for piece in pieces for name in piece.table.column_names}
    keys = dict.fromkeys(key for piece in pieces for key in piece.config if key not in labels)
    runs = _groups(pieces, labels)
    pooled = _groups(pieces, [x for x in labels if role_of(x) in ("policy", "task", "scene")])

    def is_kept(key: str) -> bool:
        role = role_of(key)
        if role in LABEL_ROLES and key in candidates(role, [*labels, *columns, key]):
            return False  # It would take the role from the column that has it.
        if key in columns:
            return True
        if is_incidental(key) or len({piece.config.get(key) for piece in pieces}) == 1:
            return False
        varies_within_a_run = any(len(_runs_by_value(run, key)) > 1 for run in runs)
        return varies_within_a_run or (role != "step" and any(_is_factor(x, key) for x in pooled))

    return list(filter(is_kept, keys))


def needless_labels(pieces: Sequence[Piece], query: Query) -> set[str]:
    """The labels that only configs gave, that nobody asked for, and that would be in the way."""
    found = {x for piece in pieces for x in piece.labels if x in piece.config}
    found -= {x for piece in pieces for x in piece.labels if x not in piece.config}
    found -= {*query.columns, *(x for piece in pieces for x in piece.table.column_names)}
    needless = set()
    for name in found:
        values = {piece.labels.get(name) for piece in pieces}
        # With one value, it would split off the runs that do not log it, or pass for the scenes.
        if len(values - {None}) == 1 and (None in values or role_of(name) == "scene"):
            needless.add(name)
    # Of `env` and `env_id`, one is enough if it tells apart all that both do.
    for role in LABEL_ROLES:
        rivals = sorted(name for name in found - needless if role_of(name) == role)
        finest = max(rivals, key=lambda name: len(_groups(pieces, [name])), default="")
        if len(rivals) > 1 and len(_groups(pieces, rivals)) == len(_groups(pieces, [finest])):
            needless |= set(rivals) - {finest}
    return needless


def _groups(pieces: Sequence[Piece], labels: Iterable[str]) -> list[list[Piece]]:
    names, groups = list(labels), defaultdict(list)
    for piece in pieces:
        groups[tuple(map(piece.labels.get, names))].append(piece)
    return list(groups.values())


def _runs_by_value(pieces: Sequence[Piece], key: str) -> Mapping[str | None, set[object]]:
    runs: defaultdict[str | None, set[object]] = defaultdict(set)
    for piece in pieces:
        runs[piece.config.get(key)].add(frozenset(piece.labels.items()))
    return runs


def _is_factor(pieces: Sequence[Piece], key: str) -> bool:
    """Whether it varies and some runs share a value, which a name or a folder never does."""
    runs = _runs_by_value(pieces, key)
    return len(runs) > 1 and any(len(own) > 1 for own in runs.values())
