"""How the numbers on a page were made, in words for a paper. It names only what was used."""

import math
from collections.abc import Collection, Iterator, Sequence

from rri_metrics.compare._report.answer import joined
from rri_metrics.compare._report.request import ReportRequest
from rri_metrics.compare._show.draw import statistic_name
from rri_metrics.compare._stats.rates import all_at
from rri_metrics.compare._study.study import OWN, Study
from rri_metrics.compare._verdicts import Standing, Verdict

_BOOTSTRAPS = {
    "stratified": "Each resample draws n of the n {units} with replacement.",
    "rescaled": "Each resample draws n - 1 of the n {units} with replacement, and the interval is "
    "widened about the estimate by the ratio of Student's to the normal quantile.",
    "shared": "Each resample draws the same n - 1 of the n runs everywhere, with replacement, and "
    "the interval is widened about the estimate by the ratio of Student's to the normal quantile.",
}
_BENCHMARK = {
    "aggregates": "aggregates",
    "profile": "performance profile",
    "improvement": "probability of improvement",
}


def method(
    study: Study,
    results: Sequence[Standing],
    request: ReportRequest,
    shown: Collection[str],
    with_intervals: Collection[str],
) -> list[str]:
    """The paragraphs on the method.

    `shown` holds the kinds of results on the page, such as "curves", named as their files' names
    begin. `with_intervals` holds those of them that have an interval.
    """
    verdicts = [verdict for result in results for _, verdict in result.verdicts]
    paragraphs = [
        [*_final_scores(study), *_overshoot(results), *_units(study, results)],
        [*_intervals(study, verdicts), *_tests(study, verdicts, "differences" in shown)],
        [*_curves(study, request, shown), *_bootstrap(study, results, request, with_intervals)],
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def _final_scores(study: Study) -> Iterator[str]:
    if any(score.normalized for score in study.scores):
        yield "Scores were first normalised, task by task, to (score - low) / (high - low)."
    if study.steps is None:
        return
    run = "rollout" if study.roles.scene else "run"
    steps, share = study.window
    if steps is None:
        window = f"the mean of its rows in the last {100 * share:.10g}% of the budget"
        window += ", or else its last row before"
    elif steps == 1:
        window = "its value at its last logged step within the budget"
    else:
        window = f"the mean of its rows at its last {steps:,} logged steps within the budget"
    if study.at == OWN:
        budget = f"each {run}'s own last step"
    elif study.at is not None:
        budget = f"step {study.at:,.12g}"
    else:
        budget = "the least of the policies' longest rollouts"
        if not study.roles.scene:
            budget = "the last step of the shortest run"
        budget += " on each task" if len(study.labels["task"]) > 1 else ""
    yield f"A {run}'s final score is {window}. The budget is {budget}."


def _overshoot(results: Sequence[Standing]) -> Iterator[str]:
    for study, budgets in ((own.scores.study, own.scores.budgets) for own in results):
        if study.steps is None or budgets is None:
            continue
        if (study.steps > budgets[study.codes("task")[study.series]]).any():
            yield "A run with no row in the budget's last tenth may use one up to 1% past it."
            return


def _units(study: Study, results: Sequence[Standing]) -> Iterator[str]:
    scores = results[0].scores
    if study.roles.scene and study.roles.run and scores.unit != "run":
        yield "A scene's score is the mean of its runs, which all weigh the same."
    pairing = "paired by it" if scores.paired else "not paired"
    paired = f", and policies are {pairing}" if len(study.policies) > 1 else ""
    yield f"Each {scores.unit_name} counts as one independent unit{paired}."
    if any(own.overall and own.by_task and own.scores.unit == "run" for own in results):
        yield "In an overall mean, the tasks are fixed and weigh the same."
    if any(len(own.scores.runs) < len(own.scores.every) for own in results):
        yield "Only what every competing policy has was compared."


def _intervals(study: Study, verdicts: Sequence[Verdict]) -> Iterator[str]:
    known = [own for own in verdicts if any(math.isfinite(x.low) for x in own.means.values())]
    if not known:
        yield "No mean of the first table has an interval."
        return
    bounded = {own.scores.score.title: own.scores.score.bounds for own in known if _bounded(own)}
    ranges = joined([f"{title} ({low:g} to {high:g})" for title, (low, high) in bounded.items()])
    if not all(map(_bounded, known)):
        yield f"A mean has Student's {study.level} t interval."
        if not study.textbook:
            yield (
                "The side that the sample skewness g points to reaches |g| (2t² + 1) / (3√n) "
                "standard errors further, which is twice Johnson's (1978) term."
            )
    if bounded:
        yield (
            f"Means of {ranges} have Wilson's {study.level} interval, with an effective number of "
            "units unless all lie at the ends of that range."
        )
    if not study.textbook and _shares_models(known):
        yield (
            f"A {study.roles.name('run')} that recurs is taken for one trained model, so each side "
            "of an interval is widened, in quadrature, by a seed margin of t √max(B - R, 0): B is "
            "the jackknife variance over the models, and R the variance if all runs were "
            "independent."
        )


def _tests(study: Study, verdicts: Sequence[Verdict], has_baseline: bool) -> Iterator[str]:
    ranked = [own for own in verdicts if own.ranking and own.ranking.leads]
    kinds: dict[str, None] = {}  # A set that keeps its order.
    for verdict in verdicts if has_baseline else ranked:
        kinds |= dict.fromkeys(_kinds_of_contrast(verdict))
    if kinds:
        yield f"A difference has {', or '.join(sorted(kinds, key=len))}."
        yield "Its two-sided p-value is the level at which that interval touches 0."
    constant = {
        "the sign test" if own.scores.paired else "the exact permutation test"
        for own in ranked
        if own.ranking and any(lead.constant for lead in own.ranking.leads.values())
    }
    if constant:
        yield f"One that does not vary has no interval, and gets {' or '.join(sorted(constant))}."
    if kinds and any(own.ranking and len(own.ranking.order) > 2 for own in ranked):
        yield (
            "The best policy is picked from the data, so the marks and the opening sentences "
            "correct for all pairs of competing policies by Holm's rule. Intervals are not "
            "adjusted."
        )
    if kinds and has_baseline and len(study.policies) > 2:
        yield "The column p (Holm) corrects for the comparisons of one result with the baseline."


def _kinds_of_contrast(verdict: Verdict) -> Iterator[str]:
    scores = verdict.scores
    samples = [own for own in scores.samples.values() if own.strata.max() > 1]
    if len(samples) < 2:
        return
    rates = [not scores.study.textbook and all_at(scores.score.bounds, own) for own in samples]
    if not all(rates):
        yield "a paired t interval" if scores.paired else "Welch's t interval"
    if sum(rates) > 1:
        name = "Bonett and Price's" if scores.paired else "Agresti and Caffo's"
        yield f"{name} interval where every unit is a success or a failure"


def _curves(study: Study, request: ReportRequest, shown: Collection[str]) -> Iterator[str]:
    if "curves" not in shown and "task-curves" not in shown:
        return
    statistic = statistic_name(request.statistic).replace("IQM", "interquartile mean (IQM)")
    yield (
        f"A curve shows the {statistic}. At a step that all runs log, it takes their values there. "
        "At any other, a run has the mean of its nearest rows, or else is interpolated."
    )
    if study.roles.scene:
        yield "A finished rollout holds its last value."
    else:
        yield "A curve ends with its shortest run."


def _bootstrap(
    study: Study, results: Sequence[Standing], request: ReportRequest, shown: Collection[str]
) -> Iterator[str]:
    how, scores = request.resampling, results[0].scores
    benchmark = [f"the {name}" for kind, name in _BENCHMARK.items() if kind in shown]
    curves = ["the curves"] if "curves" in shown or "task-curves" in shown else []
    if not benchmark and not curves:
        return
    yield (
        f"Intervals of {joined(curves + benchmark)} are pointwise {study.level} percentile "
        f"intervals from {how.resamples:,} bootstrap resamples with seed {how.seed}, after Agarwal "
        "et al. (2021)."
    )
    units = "runs"
    if study.roles.scene or len(study.labels["task"]) > 1:
        units += " of each scene" if study.roles.scene else " of each task"
    if curves and scores.unit != "run":
        over = f"units (one per {scores.unit_name})"
        units = f"{units}, or for a curve of the n {over}," if benchmark else over
    yield _BOOTSTRAPS["rescaled" if how.kind == "auto" else how.kind].format(units=units)
    pooled = benchmark or "curves" in shown or study.roles.scene
    if how.kind == "auto" and pooled and _shares_models(results):
        yield (
            "Where one trained model is scored in several tasks or scenes, a seed margin adds "
            "the excess of the jackknife variance over the models above the bootstrap's variance."
        )


def _bounded(verdict: Verdict) -> bool:
    """Whether the score has two bounds, so that its means get Wilson's interval."""
    return math.isfinite(verdict.scores.method.span)


def _shares_models(results: Sequence[Verdict | Standing]) -> bool:
    return any(own.shares_models for result in results for own in result.scores.samples.values())
