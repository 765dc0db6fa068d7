"""Which keys of the runs' configs become columns.

A config has hundreds of keys. Kept are those that could be a factor of the experiment.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rri_metrics._results._names import LABEL_ROLES, is_incidental, role_of
from rri_metrics._results._pieces import Piece
from rri_metrics._results._query import Query
from rri_metrics._roles import candidates


def telling_keys(pieces: Sequence[Piece]) -> list[str]:
    """The keys that are a column elsewhere, tell apart what the labels do not, or group runs."""
    labels = dict.fromkeys(name for piece in pieces for name in piece.labels)
    columns = {name for piece in pieces for name in piece.table.column_names}
    keys = dict.fromkeys(key for piece in pieces for key in piece.config if key not in labels)
    by_labels = _groups(pieces, labels)
    cells = _groups(pieces, [x for x in labels if role_of(x) in ("policy", "task", "scene")])
    kept = []
    for key in keys:
        if key not in columns and len({piece.config.get(key) for piece in pieces}) == 1:
            continue
        role = role_of(key)
        if role in LABEL_ROLES and key in candidates(role, [*labels, *columns, key]):
            continue  # It would take the role from the column that has it.
        tells_apart = any(len(_values(group, key)) > 1 for group in by_labels)
        is_factor = role != "step" and any(_sorts_runs(group, key) for group in cells)
        if key in columns or (not is_incidental(key) and (tells_apart or is_factor)):
            kept.append(key)
    return kept


def idle_labels(pieces: Sequence[Piece], query: Query) -> set[str]:
    """The labels that configs gave for their names alone, and that would only be in the way."""
    found = {x for piece in pieces for x in piece.labels if x in piece.config}
    found -= {x for piece in pieces for x in piece.labels if x not in piece.config}
    found -= {*query.columns, *(x for piece in pieces for x in piece.table.column_names)}
    idle = set()
    for name in found:
        values = {piece.labels.get(name) for piece in pieces}
        # One scene is no sample of scenes, and a label that only some runs bother to log no label.
        if len(values - {None}) == 1 and (None in values or role_of(name) == "scene"):
            idle.add(name)
    for role in LABEL_ROLES:
        rivals = sorted(name for name in found - idle if role_of(name) == role)
        finest = max(rivals, key=lambda name: len(_groups(pieces, [name])), default="")
        if len(rivals) > 1 and len(_groups(pieces, rivals)) == len(_groups(pieces, [finest])):
            idle |= set(rivals) - {finest}
    return idle


def _groups(pieces: Sequence[Piece], labels: Iterable[str]) -> list[list[Piece]]:
    names, groups = list(labels), defaultdict(list)
    for piece in pieces:
        groups[tuple(map(piece.labels.get, names))].append(piece)
    return list(groups.values())


def _values(pieces: Sequence[Piece], key: str) -> Mapping[str | None, set[object]]:
    """The runs that have each value."""
    runs: defaultdict[str | None, set[object]] = defaultdict(set)
    for piece in pieces:
        runs[piece.config.get(key)].add(frozenset(piece.labels.items()))
    return runs


def _sorts_runs(pieces: Sequence[Piece], key: str) -> bool:
    """Whether it varies, but not from each run to the next, as a name or a folder does."""
    runs = _values(pieces, key)
    return len(runs) > 1 and any(len(own) > 1 for own in runs.values())
