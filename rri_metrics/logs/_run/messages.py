"""Metrana's JSON messages, `rlSeries` and `envAttrUpdates`, in protobuf's JSON form."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from rri_metrics.logs._run import arguments
from rri_metrics.logs._run.arguments import Attribute
from rri_metrics.logs._run.points import NO_EPISODE, SeriesPoints, join, points_of, stretches
from rri_metrics.logs._run.series import (
    ENVIRONMENT_STEP,
    EPISODE,
    Rules,
    SeriesKey,
    Write,
    batch_edges,
)

T = TypeVar("T")
JsonObject: TypeAlias = dict[str, Any]

MAX_VALUES = 10_000
_ORDERED, _UNORDERED = "ORDERING_MODE_ABSOLUTE_ORDERED", "ORDERING_MODE_ABSOLUTE_UNORDERED"
_ORDERINGS = (_ORDERED, _UNORDERED, 3, 2)  # protobuf's JSON also allows an enum's number
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d{1,3})?")
_ATTRIBUTE_TYPES = {"boolValue": bool, "intValue": int, "floatValue": float, "stringValue": str}
_BATCH_FIELDS = (
    "rlStep", "episode", "values", "valuesF32", "firstMinorStep", "minorSteps",
    "timestampMillis", "timestampsMillis", "treatMinorsAsFlatSteps", "envStepsFromOne",
)  # fmt: skip


class Message(NamedTuple):
    writes: list[Write]
    attributes: list[Attribute]
    digest: str


def parse(update: object) -> Message:
    """The content of a message, checked as far as that needs no stored series."""
    fields = _fields("the update", update, "rlSeries", "envAttrUpdates")
    writes = [write for entry in _list(fields, "rlSeries") for write in _parse_series(entry)]
    attributes = [a for entry in _list(fields, "envAttrUpdates") for a in _parse_attributes(entry)]
    content = json.dumps(fields.get("rlSeries"), sort_keys=True, default=dict)
    return Message(writes, attributes, hashlib.sha256(content.encode()).hexdigest())


def series_json(writes: Iterable[Write]) -> list[JsonObject]:
    """The `rlSeries` field that holds `writes`."""
    return [
        {
            "metricName": key.name,
            "environmentId": key.env,
            "scale": key.scale,
            **({"labels": labels} if (labels := json.loads(key.labels)) else {}),
            "ordering": _ORDERED if rules.ordered else _UNORDERED,
            "rlStepBatches": [_batch_json(write.points, rules) for write in group],
        }
        for (key, rules), group in groupby(writes, lambda write: write[:2])
    ]


def series_messages(
    key: SeriesKey, rules: Rules, chunks: Iterable[SeriesPoints]
) -> Iterator[JsonObject]:
    """One series as messages of at most `MAX_VALUES` values each."""
    writes: list[Write] = []
    room = MAX_VALUES
    for batch in _batches(chunks, rules):
        if batch.size > room:
            yield {"rlSeries": series_json(writes)}
            writes, room = [], MAX_VALUES
        writes.append(Write(key, rules, batch))
        room -= batch.size
    if writes:
        yield {"rlSeries": series_json(writes)}


def attributes_message(attributes: Iterable[Attribute]) -> JsonObject:
    updates = [
        {
            "environmentId": env,
            **({} if episode == NO_EPISODE else {"episode": str(episode)}),
            "attributes": [_attribute_json(attribute) for attribute in group],
        }
        for (env, episode), group in groupby(attributes, lambda attribute: attribute[:2])
    ]
    return {"envAttrUpdates": updates}


def _batches(chunks: Iterable[SeriesPoints], rules: Rules) -> Iterator[SeriesPoints]:
    """The longest batches that the format allows, wherever the chunks were cut."""
    for _, alike in groupby(chunks, lambda chunk: chunk.values.itemsize):
        unfinished: list[SeriesPoints] = []
        for chunk in alike:
            points = join([*unfinished, chunk])
            *finished, last = (
                points.take(slice(start, min(start + MAX_VALUES, part.stop)))
                for part in stretches(batch_edges(points, rules))
                for start in range(part.start, part.stop, MAX_VALUES)
            )
            yield from finished
            unfinished = [last]
        yield from unfinished


def _batch_json(batch: SeriesPoints, rules: Rules) -> JsonObject:
    rl_steps, episodes, minors, times, values = batch
    fields: JsonObject = {"rlStep": str(rl_steps[0])}
    if rules.episodic:
        fields["episode"] = str(episodes[0])
    if (np.diff(minors) == 1).all():
        fields["firstMinorStep"] = str(minors[0])
    else:
        fields["minorSteps"] = list(map(str, minors))
    numbers = list(map(_float_json, values.tolist()))
    fields["valuesF32" if values.itemsize == 4 else "values"] = numbers
    if (times == times[0]).all():
        fields["timestampMillis"] = str(times[0])
    else:
        fields["timestampsMillis"] = list(map(str, times.tolist()))
    if rules.own_numbering:
        fields["treatMinorsAsFlatSteps"] = True
    if rules.from_one:
        fields["envStepsFromOne"] = True
    return fields


def _attribute_json(attribute: Attribute) -> JsonObject:
    value = attribute.value
    field = next(field for field, kind in _ATTRIBUTE_TYPES.items() if type(value) is kind)
    if isinstance(value, float):
        value = _float_json(value)
    return {"path": attribute.path, field: str(value) if field == "intValue" else value}


def _float_json(value: float) -> float | str:
    return value if math.isfinite(value) else _NON_FINITE[str(value)]


def _parse_series(entry: object) -> Iterator[Write]:
    names = "metricName", "environmentId", "scale", "labels", "ordering", "rlStepBatches"
    fields = _fields("an `rlSeries` entry", entry, *names)
    key = SeriesKey(
        arguments.text("metricName", fields.get("metricName")),
        _choice("scale", fields.get("scale"), (EPISODE, ENVIRONMENT_STEP)),
        arguments.labels_json(fields.get("labels")),
        _env(fields),
    )
    ordered = _choice("ordering", fields.get("ordering", _ORDERED), _ORDERINGS) in (_ORDERED, 3)
    for item in _list(fields, "rlStepBatches"):
        batch = _fields("an `rlStepBatches` entry", item, *_BATCH_FIELDS)
        flags = (_scalar(flag, batch.get(flag, False), bool) for flag in _BATCH_FIELDS[-2:])
        yield Write(key, Rules(ordered, "episode" in batch, *flags), _parse_batch(batch, key.scale))


def _parse_batch(fields: JsonObject, scale: str) -> SeriesPoints:
    field = _one_of(fields, "values", "valuesF32")
    values = np.array([_scalar(field, value, float) for value in _list(fields, field)])
    if len(values) > MAX_VALUES:
        raise ValueError(f"Expected at most {MAX_VALUES:,} values in a batch, got {len(values):,}.")
    if field == "valuesF32":
        with np.errstate(over="ignore"):
            wide, values = values, values.astype(np.float32)
        if (too_large := wide[np.isinf(values) & np.isfinite(wide)]).size:
            raise ValueError(f"Expected `valuesF32` to fit float32, got {too_large[0]}.")

    def one_or_each(one: str, each: str) -> tuple[str, object, int]:
        if _one_of(fields, one, each) == one:
            return one, _scalar(one, fields[one], int), len(values)
        return each, [_index(each, item) for item in _list(fields, each)], len(values)

    rl_step = _index("rlStep", fields.get("rlStep", 0))  # protobuf leaves out a 0
    minors = arguments.consecutive(*one_or_each("firstMinorStep", "minorSteps"))
    if "timestampMillis" in fields or "timestampsMillis" in fields:
        times = arguments.indices(*one_or_each("timestampMillis", "timestampsMillis"))
    else:
        times = arguments.timestamps(None, len(values))
    episodes = minors if scale == EPISODE else _episode(fields)
    return points_of(values, rl_step, episodes, minors, times)


def _parse_attributes(entry: object) -> Iterator[Attribute]:
    fields = _fields("an `envAttrUpdates` entry", entry, "environmentId", "episode", "attributes")
    env, episode = _env(fields), _episode(fields)
    for item in _list(fields, "attributes"):
        attribute = _fields("an attribute", item, "path", *_ATTRIBUTE_TYPES)
        field = _one_of(attribute, *_ATTRIBUTE_TYPES)
        value: object = _scalar(field, attribute[field], _ATTRIBUTE_TYPES[field])
        yield arguments.attribute(env, episode, attribute.get("path"), value)


def _fields(what: str, message: object, *known: str) -> JsonObject:
    """The fields that are set, by their JSON names. Protobuf's own names are accepted too."""
    if not isinstance(message, Mapping):
        raise ValueError(f"Expected {what} to be a JSON object, got {message!r:.80}.")
    fields = {
        re.sub("_(.)", lambda match: match[1].upper(), name) if "_" in str(name) else name: value
        for name, value in message.items()
        if value is not None and not (isinstance(value, list) and not value)
    }
    if unknown := [name for name in fields if name not in known]:
        raise ValueError(f"Expected {what} to have only {', '.join(known)}; got `{unknown[0]}`.")
    return fields


def _one_of(fields: JsonObject, *names: str) -> str:
    present = [name for name in names if name in fields]
    if len(present) != 1:
        raise ValueError(f"Expected exactly one of {', '.join(names)}; got {present or 'none'}.")
    return present[0]


def _list(fields: JsonObject, name: str) -> list[object]:
    items = fields.get(name, [])
    if not isinstance(items, list):
        raise ValueError(f"Expected `{name}` to be a list, got {items!r:.80}.")
    return items


def _choice(name: str, value: object, choices: Sequence[T]) -> T:
    for choice in choices:
        if choice == value:
            return choice
    raise ValueError(f"Expected `{name}` to be {choices[0]} or {choices[1]}, got {value!r}.")


def _scalar(name: str, value: object, kind: type[T]) -> T:
    """`value` as a `kind`. A number may come as a string, and must survive exactly if integer."""
    if isinstance(value, kind) and (kind is bool or not isinstance(value, bool)):
        return value
    if kind is float and isinstance(value, str) and value in _NON_FINITE.values():
        return cast(T, float(value))
    if (
        kind in (int, float)
        and isinstance(value, int | float | str)
        and _NUMBER.fullmatch(str(value))
    ):
        number = Decimal(value)
        if math.isfinite(number) and (kind is float or number == int(number)):
            return cast(T, float(number) if kind is float else int(number))
    raise ValueError(f"Expected `{name}` to hold a JSON {kind.__name__}, got {value!r:.80}.")


def _index(name: str, value: object) -> int:
    is_digits = isinstance(value, str) and value.isdecimal()  # the usual form, and much faster
    return arguments.index(name, int(str(value)) if is_digits else _scalar(name, value, int))


def _episode(fields: JsonObject) -> int:
    return _index("episode", fields["episode"]) if "episode" in fields else NO_EPISODE


def _env(fields: JsonObject) -> str:
    return arguments.env_name(arguments.text("environmentId", fields.get("environmentId")))
