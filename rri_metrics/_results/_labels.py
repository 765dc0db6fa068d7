"""A label may come from the path, a logged config, a column or its name. They must agree."""

from collections.abc import Mapping
from contextlib import suppress

from rri_metrics._results._cells import BadFile, as_label
from rri_metrics._results._log import Config
from rri_metrics._results._query import Query
from rri_metrics._results._source import as_cell
from rri_metrics._wording import some


def placeholder_hint(name: str) -> str:
    hint = f" A placeholder in the path, {{{name}}}, can give it too."
    return hint + " Training runs need another unit: the task or the seed." * (name == "scene")


def agree(name: str, in_path: str, in_file: str) -> None:
    if in_file and in_file != in_path:
        raise BadFile(f"its path gives the {name} {in_path!r}, but its contents {in_file!r}.")


def with_config(from_path: Mapping[str, str], config: Config, query: Query) -> dict[str, str]:
    """The labels of the path, and those wanted ones that the config has."""
    labels = dict(from_path)
    for name in query.labels:
        logged = {as_label(as_cell(value)): value for key, value in config if key == name}
        if name in from_path:
            for text, value in logged.items():
                if not _is_number(value, from_path[name]):
                    agree(name, from_path[name], text)
        elif len(logged) > 1 and name not in query.glimpsed:
            raise BadFile(f"it logs more than one {name}: {some(logged)}. Is it one run?")
        elif len(logged) == 1 and "" not in logged:
            (labels[name],) = logged
    return labels


def _is_number(value: object, text: str) -> bool:
    """A config holds 0.0003 where the folder says 3e-4."""
    with suppress(ValueError):
        return value == (int(text) if text.isdecimal() else float(text))
    return False
