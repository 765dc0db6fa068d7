"""A run's labels come from its path, its config, its columns or their names. They must agree."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from rri_metrics._results._errors import BadFile
from rri_metrics._results._names import LABEL_ROLES, plays, role_of
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import RunConfig
from rri_metrics._roles import candidates
from rri_metrics._wording import some

_FLAGS = {"true": "1", "false": "0"}


def agree(name: str, in_path: str, in_file: str) -> None:
    if in_file != in_path and not _are_one_number(in_path, in_file):
        raise BadFile(
            f"its path gives the {name} {in_path!r}, but its contents {in_file!r}. If these are "
            "different things, give the placeholder another name."
        )


def with_config(
    given: Mapping[str, str], config: RunConfig, query: Query, columns: Collection[str] = ()
) -> dict[str, str]:
    """The `given` labels, and those in the config.

    These are the ones that are asked for, and the ones named for a role that nothing else plays.
    """
    labels = dict(given)
    for name in labels.keys() & config.keys():
        for value in config[name]:
            agree(name, labels[name], value)
    asked = [*query.labels, *query.optional_labels]
    names = [name for name in asked if name in config and name not in labels]
    keys = [key for key in config if role_of(key)]
    for role in LABEL_ROLES:
        if keys and not plays(role, [*asked, *columns]):
            names += candidates(role, keys)
    for name in names:
        if len(values := dict.fromkeys(config[name])) > 1:
            raise BadFile(f"it logs more than one {name}: {some(values)}. Is it one run?")
        labels[name] = config[name][-1]
    return labels


def latest(config: RunConfig) -> dict[str, str]:
    return {key: values[-1] for key, values in config.items()}


def _are_one_number(*texts: str) -> bool:
    """A config holds 0.0003 where the folder says 3e-4."""
    with suppress(ValueError):
        plain = [_FLAGS.get(text.lower(), text) for text in texts]
        return len({int(text) if text.isdecimal() else float(text) for text in plain}) == 1
    return False
