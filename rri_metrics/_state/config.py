"""What a state means. States of different configurations never mix."""

import inspect
import json

from rri_metrics._state.packing import Content


def check_config(cls: type, own: Content, theirs: Content, source: str) -> None:
    """Raise `ValueError` unless both have the same `kind` and `options`."""
    if theirs.get("kind") != own["kind"]:
        raise different("kind", own["kind"], theirs.get("kind"), source)
    for name in sorted(own["options"].keys() | theirs["options"].keys()):
        # An option that a state lacks was added later, with the old behaviour as its default.
        here, there = (
            side["options"][name] if name in side["options"] else _default(cls, name)
            for side in (own, theirs)
        )
        if here != there and _as_stored(here) != _as_stored(there):
            raise different(name, here, there, source)


def different(option: str, here: object, there: object, source: str) -> ValueError:
    return ValueError(
        f"States of different configurations cannot mix: `{option}` is {here!r} here, "
        f"but {there!r} in {source}."
    )


def _as_stored(option: object) -> object:
    return json.loads(json.dumps(option, default=repr))


def _default(cls: type, option: str) -> object:
    for base in reversed(cls.__mro__):  # the class that added it, not one that presets it
        parameter = inspect.signature(base.__init__).parameters.get(option)  # type: ignore[misc]
        if parameter is not None and parameter.default is not parameter.empty:
            return parameter.default
    return "<unknown>"
