"""Find a name among the columns of a table, and tell what a name says about its column."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from rri_metrics._results._cells import trim
from rri_metrics._results._errors import BadFile
from rri_metrics._roles import candidates, is_clock, name_words
from rri_metrics._wording import some

LABEL_ROLES = ("policy", "task", "scene", "run")
_MACHINE_WORDS = {"cuda", "device", "gpu", "host", "hostname", "node", "pid", "port"}
_RANKS = {"rank", "local_rank", "global_rank"}


@lru_cache(maxsize=4096)
def gist(name: str) -> str:
    """The same for any letter case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", trim(name)).casefold())


def spelled(header: Sequence[str], name: str) -> list[int]:
    """Where `name` is: spelled exactly, or else in any letter case and spacing."""
    exact = [at for at, cell in enumerate(header) if trim(cell) == name]
    return exact or [at for at, cell in enumerate(header) if gist(cell) == gist(name)]


def matching(header: Sequence[str], name: str) -> list[int]:
    """Where `name` is spelled, or else where it is the end of a name such as `eval/return`."""
    ending = f"/{gist(name)}"
    return spelled(header, name) or [at for at, x in enumerate(header) if gist(x).endswith(ending)]


def count_found(header: Sequence[str], names: Iterable[str]) -> int:
    return sum(bool(matching(header, name)) for name in names)


def find_column(header: Sequence[str], name: str, place: str = "", hint: str = "") -> int:
    found = matching(header, name)
    if not found:
        among = some([cell for cell in header if trim(cell)], 30)
        raise BadFile(f"expected one column {name!r}, got none among {among}.{hint}", place=place)
    if len(found) > 1:
        rivals = some([header[at] for at in found])
        raise BadFile(f"expected one column {name!r}, got {len(found)}: {rivals}.", place=place)
    return found[0]


@lru_cache(maxsize=4096)
def role_of(name: str) -> str | None:
    """The role that a column of this name would play if it had no rival."""
    return next((role for role in (*LABEL_ROLES, "step") if candidates(role, [name])), None)


def plays(role: str, names: Collection[str]) -> bool:
    """Whether any of `names` is named for `role`."""
    return any(role_of(name) == role for name in names)


@lru_cache(maxsize=4096)
def is_incidental(name: str) -> bool:
    """Whether a name says when or on which machine something ran, rather than what ran."""
    words = name_words(name.split("/")[-1])
    return is_clock(name) or is_rank(name) or bool(_MACHINE_WORDS.intersection(words))


def is_rank(name: str) -> bool:
    return gist(name.split("/")[-1]) in _RANKS


def placeholder_hint(name: str) -> str:
    return f" A placeholder in the path, {{{name}}}, can give it too."
