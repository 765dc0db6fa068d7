"""`rri-metrics aggregate`."""

from functools import partial
from typing import Any

from rri_metrics._notes import Note
from rri_metrics.cli._input import load
from rri_metrics.cli._output import Answer
from rri_metrics.cli._stderr import note
from rri_metrics.compare import plot_aggregate_scores
from rri_metrics.compare._aggregate import aggregates, benchmark

# Past this many runs times resamples, the user is told to expect a wait.
_SLOW_DRAWS = 5 * 10**8


def run(flags: dict[str, Any]) -> Answer:
    given = load(flags)
    scores, how = benchmark(given.study, given.study.scores[0]), given.resampling
    if len(scores.runs) * how.resamples > _SLOW_DRAWS:
        note(Note(f"Resampling {len(scores.runs):,} runs {how.resamples:,} times takes a while."))
    frame, tables, notes = aggregates(scores, how)
    plot = partial(plot_aggregate_scores, frame)
    return Answer(given.options, tables, {"aggregates": frame}, frame, plot, notes)
