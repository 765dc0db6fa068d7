"""Who is best, for each score, on each task and overall."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from rri_metrics._notes import Note, Option
from rri_metrics.compare._finding import interval_notes
from rri_metrics.compare._stats.means import Estimate, estimate
from rri_metrics.compare._stats.ranking import Ranking, rank
from rri_metrics.compare._study.compared import Compared, compared
from rri_metrics.compare._study.study import Study


@dataclass(frozen=True)
class Verdict:
    """All policies on one task, or on all tasks together. Policies go by their codes."""

    scores: Compared
    means: dict[int, Estimate]
    ranking: Ranking | None  # None if the score has no direction, or no policy competes.

    def mean(self, policy: int) -> Estimate:
        return self.means.get(policy, Estimate())

    def mark(self, policy: int) -> str:
        """How a table marks the policy: "best", "tied", or "" for not at all."""
        if self.ranking is None:
            return ""
        if policy in self.ranking.best:
            return "best"
        return "tied" if policy in self.ranking.tied else ""


@dataclass(frozen=True)
class Standing:
    """The verdicts on one score, for one label of `by` if that was given."""

    scores: Compared
    group: Hashable | None
    by_task: dict[Hashable, Verdict]  # Empty if there is one task.
    overall: Verdict | None  # None if the tasks have no common scale.

    @property
    def name(self) -> str:
        title = self.scores.score.title
        return title if self.group is None else f"{title} on {self.group}"

    @property
    def verdicts(self) -> list[tuple[Hashable | None, Verdict]]:
        """Each with its task, which is None for the overall one."""
        overall = [] if self.overall is None else [(None, self.overall)]
        return [*self.by_task.items(), *overall]

    @property
    def notes(self) -> list[Note]:
        study, score = self.scores.study, self.scores.score
        named = {
            study.quoted(policy) + ("" if task is None else f" on {str(task)!r}"): mean
            for task, verdict in self.verdicts
            for policy, mean in verdict.means.items()
        }
        notes = [*study.notes, *self.scores.notes, *interval_notes(study, named)]
        if not score.sign:
            notes.append(
                Note(
                    "The name does not say which way is better, so no policy is marked. Give ",
                    Option("lower_is_better"),
                    " or ",
                    Option("higher_is_better"),
                    ".",
                )
            )
        return notes


def standings(study: Study) -> Iterator[Standing]:
    """For each label of `by`, and within that for each score."""
    for code, part in study.split("by").items():
        group = study.labels["by"][code] if study.roles.by else None
        for score in study.scores:
            yield standing(compared(part, score), group)


def standing(scores: Compared, group: Hashable | None = None) -> Standing:
    """The verdict on each task, and on all of them if they can be pooled."""
    tasks = scores.by_task() if len(scores.tasks) > 1 else {}
    by_task = {scores.study.labels["task"][task]: verdict(own) for task, own in tasks.items()}
    return Standing(scores, group, by_task, verdict(scores) if scores.poolable else None)


def verdict(scores: Compared) -> Verdict:
    """Each policy's mean, and the ranking of those that compete."""
    means = {policy: estimate(sample, scores.method) for policy, sample in scores.samples.items()}
    rivals = {x: own for x, own in scores.samples.items() if x not in scores.study.references}
    if not rivals or not scores.score.sign:
        return Verdict(scores, means, None)
    return Verdict(
        scores, means, rank(rivals, scores.method, scores.score.sign, paired=scores.paired)
    )
