"""`rri-metrics curves`."""

from functools import partial
from typing import Any

from rri_metrics.cli._input import load
from rri_metrics.cli._output import Answer
from rri_metrics.compare import plot_learning_curves
from rri_metrics.compare._curves import bands, panels


def run(flags: dict[str, Any]) -> Answer:
    given = load(flags, needs_steps=True)
    study, options, (score,) = given.study, given.options, given.study.scores
    # One curve over tasks without a common scale would follow the largest of them.
    own_scales = (
        len(study.labels["task"]) > 1 and not score.common_scale and study.roles.unit != "task"
    )
    options["by_task"] = options.get("by_task", False) or own_scales
    found = panels(study, score, options.get("steps"), by_task=options["by_task"])
    frame, tables, notes = bands(found, options["statistic"], given.resampling)
    plot = partial(plot_learning_curves, frame)
    return Answer(options, tables, {"curves": frame}, frame, plot, notes)
