"""JSON lines."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rri_metrics._results._cells import BadFile, trim
from rri_metrics._results._source import Rows, as_cell, find_columns, matching


def json_rows(lines: Iterable[str], names: Sequence[str]) -> Rows:
    # Numbers stay as they were written: they may be labels.
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    *labels, score = names
    scored = False

    @lru_cache(maxsize=1024)
    def keys_among(keys: tuple[str, ...]) -> list[str]:
        # A record without the score is one with a missing score.
        wanted = names if matching(keys, score) else labels
        return [keys[position] for position in find_columns(keys, wanted)]

    for line, text in enumerate(lines, 1):
        if not (text := trim(text)):
            continue
        try:
            record = decode(text)
            if not isinstance(record, dict):
                raise BadFile(f"got {text[:40]!r}, not a JSON object.")
            cells = [as_cell(record[key], key) for key in keys_among(tuple(record))]
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "too deeply nested")
            raise BadFile(
                f"expected one JSON object per line, got {text[:60]!r} ({cause}).", line
            ) from None
        except BadFile as error:
            raise BadFile(error.cause, line, error.column) from None
        scored |= len(cells) == len(names)
        yield line, cells if len(cells) == len(names) else [*cells, ""]
    if not scored:
        find_columns(list(record), [score])
