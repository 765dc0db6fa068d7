"""`rri-metrics table`."""

from collections.abc import Callable
from typing import Any

from rri_metrics._options import distinct_names
from rri_metrics._wording import some
from rri_metrics.cli._input import Input
from rri_metrics.cli._output import Answer
from rri_metrics.compare import policy_table


def run(options: dict[str, Any]) -> Answer:
    parse_layout(options)
    labels = [options[key] for key in ("policy", "unit", "by") if key in options]
    table = Input(options).read(options["scores"], labels)
    result = policy_table(table, **options)
    return Answer(options, result._tables(), {"table": result.frame}, result.frame)


def parse_layout(options: dict[str, Any]) -> None:
    """Turn the lists of `SCORE=VALUE` in `options` into dicts."""
    scores = distinct_names("--score", options["scores"])

    def pair(flag: str, text: str, kind: Callable[[str], Any]) -> tuple[str, Any]:
        # Both the score and a title may hold a `=`.
        named = [score for score in scores if text.startswith(f"{score}=")]
        try:
            return (score := max(named, key=len)), kind(text[len(score) + 1 :])
        except ValueError:
            value = "NUMBER" if kind is float else "TEXT"
            raise ValueError(
                f"Expected --{flag} SCORE={value} for one of {some(scores)}, got {text!r}."
            ) from None

    for flag, kind in {"scale": float, "titles": str}.items():
        if flag in options:
            options[flag] = dict(pair(flag, text, kind) for text in options[flag])
