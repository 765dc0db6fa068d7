"""The sentence that a report opens with. It says in words what the table's marks say."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from rri_metrics._wording import counted
from rri_metrics.compare._policy_table import task_wins
from rri_metrics.compare._show import tables
from rri_metrics.compare._stats.means import Estimate
from rri_metrics.compare._stats.ranking import Ranking
from rri_metrics.compare._study.study import Study
from rri_metrics.compare._verdicts import Standing, Verdict

# More policies than this are counted instead of named. The table has them all.
_MOST_NAMED = 4


def answer(standing: Standing) -> str:
    """Who is best and by how much, as a sentence that follows the name of the score."""
    scores, overall = standing.scores, standing.overall
    extent = f"{'with' if scores.unit == 'run' else 'on'} {scores.extent}"
    if not scores.score.sign:
        return f"no policy is named best {extent}, since the name does not say which way is better."
    if overall is None:
        start = "no policy is best overall, since the tasks have no common scale"
        return f"{start}; {extent}, {_wins(standing)}."
    if overall.ranking is None:
        return f"only references have a result, {extent}."
    return f"{_claim(overall, overall.ranking, extent)}."


def joined(words: Sequence[str]) -> str:
    """As in "a, b and c", for any number of words."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _claim(verdict: Verdict, ranking: Ranking, extent: str) -> str:
    study = verdict.scores.study
    first, *others = ranking.order
    best = str(study.policies[first])
    if references := [policy for policy in verdict.means if policy in study.references]:
        best = f"{_names(study, references)} aside, {best}"
    if not others:
        mean, interval = _rounded(verdict.means[first], study)
        return f"{best} is the only policy with a result: its mean is {mean} ({interval}), {extent}"

    close = [policy for policy in others if verdict.mark(policy)]
    if not close:
        return f"{best} is best, {_lead(verdict, ranking.leads[others[0]], others[0])}, {extent}"
    claim = f"{best} cannot be told apart from {_names(study, close)}, {extent}"
    if close[0] in ranking.best:
        return f"{claim}: it has the same mean as {_names(study, ranking.best - {first})}"
    lead = ranking.leads[close[0]]
    claim += f": it is {_lead(verdict, lead, close[0])}"
    if lead.low * lead.high > 0:  # The interval excludes 0, so only Holm's rule makes it a tie.
        pairs = math.comb(len(ranking.order), 2)
        claim += f", which may be chance among {pairs:,} pairs of policies"
    return claim


def _lead(verdict: Verdict, lead: Estimate, rival: int) -> str:
    """`lead` is the best minus `rival`, so it is negative if lower is better."""
    study, sign = verdict.scores.study, verdict.scores.score.sign
    if sign < 0:
        lead = Estimate(-lead.value, -lead.high, -lead.low)
    gap, interval = _rounded(lead, study)
    return f"ahead of {study.policies[rival]} by {gap} ({interval})"


def _rounded(estimate: Estimate, study: Study) -> tuple[str, str]:
    """The value and the words for its interval, with the digits that a table would show."""
    column = tables.estimates("", np.array([estimate.with_ends]), "")
    (ends,) = column.intervals
    return column.cells[1], f"{study.level} interval {ends}" if ends else "no interval"


def _wins(standing: Standing) -> str:
    """Who has the best mean on how many tasks, and where no other policy is tied with it."""
    study, wins = standing.scores.study, task_wins(standing)
    if not wins:
        return "only references have a result"
    rankings = [own.ranking for own in standing.by_task.values() if own.ranking]
    text = _tally(study, wins, " has the best mean")
    if wins.total() > len(rankings):
        text += " (equal means count for each)"
    clear = Counter(own.order[0] for own in rankings if own.leads and len(own.best | own.tied) == 1)
    if not clear:
        return f"{text}, but no lead is clear"
    if clear == wins:
        return f"{text}, and every lead is clear"
    return f"{text}, and the lead is clear for {_tally(study, clear)}"


def _tally(study: Study, tasks: Counter[int], verb: str = "") -> str:
    """As in "a on 3 tasks and b on 1"."""
    (first, most), *others = tasks.most_common()
    counts = [f"{study.policies[first]}{verb} on {counted(most, 'task')}"]
    counts += [f"{study.policies[x]} on {count:,}" for x, count in others[: _MOST_NAMED - 1]]
    if rest := others[_MOST_NAMED - 1 :]:
        counts.append(f"{counted(len(rest), 'other')} on at most {rest[0][1]:,}")
    return joined(counts)


def _names(study: Study, policies: Iterable[int]) -> str:
    names = [str(study.policies[policy]) for policy in policies]
    if len(names) > _MOST_NAMED:
        return f"{names[0]} and {counted(len(names) - 1, 'other')}"
    return joined(names)
