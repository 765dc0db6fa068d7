"""`rri-metrics compare`."""

from functools import partial
from typing import Any

from rri_metrics.cli._input import load
from rri_metrics.cli._output import Answer
from rri_metrics.compare._comparison import differences, plot_comparison, summary
from rri_metrics.compare._study.compared import compared


def run(flags: dict[str, Any]) -> Answer:
    given = load(flags)
    study = given.study
    scores = compared(study, study.scores[0])
    baseline = None
    if flags["baseline"] is not None:
        baseline = study.find_policy("baseline", flags["baseline"])
    means, gaps = summary(scores), differences(scores, baseline)
    if gaps.frame.empty:  # Also if the baseline is the only policy.
        baseline = None
    main = means.frame if baseline is None else gaps.frame
    higher_is_better = scores.score.sign > 0 if scores.score.sign else None
    return Answer(
        {"unit": scores.unit_name, **given.options, "higher_is_better": higher_is_better},
        [*means.tables, *gaps.tables],
        {"summary": means.frame, "differences": gaps.frame},
        main,
        partial(plot_comparison, scores, main, baseline),
        [*means.notes, *gaps.notes],
    )
