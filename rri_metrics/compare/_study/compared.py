"""What the policies are compared on: the scenes and tasks that they share, as units."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from rri_metrics._notes import Note, Option, Refusal, Several
from rri_metrics._wording import counted
from rri_metrics.compare._stats.means import Method
from rri_metrics.compare._stats.sample import Sample
from rri_metrics.compare._study.final import finals
from rri_metrics.compare._study.normalizing import MINMAX
from rri_metrics.compare._study.runs import RunScores
from rri_metrics.compare._study.scores import StudyScore
from rri_metrics.compare._study.study import Study

# For each kind of unit, the roles that tell a sample's groups apart.
_GROUPS = {
    "scene": ("task", "cluster", "scene"),
    "cluster": ("task", "cluster"),
    "task": ("task",),
    "run": ("task",),
}


@dataclass(frozen=True)
class Compared:
    """One score of the runs that count, and the samples that the statistics take.

    Policies and tasks go by their codes in the study.
    """

    study: Study
    score: StudyScore
    unit: str  # One of `_GROUPS`.
    runs: RunScores  # In the scenes and tasks that all competing policies share.
    every: RunScores  # With the others too.
    budgets: Float[np.ndarray, " tasks"] | None = None  # The steps at which runs are compared.
    notes: Sequence[Note] = ()

    @property
    def paired(self) -> bool:
        return _is_paired(self.study, self.unit)

    @property
    def method(self) -> Method:
        return Method(1 - self.study.confidence, self.score.bounds, self.study.textbook)

    @property
    def unit_name(self) -> str:
        return self.study.roles.name(self.unit)

    @property
    def pairing(self) -> str:
        """For a title: "paired by scene" or "unpaired"."""
        return f"paired by {self.unit_name}" if self.paired else "unpaired"

    @cached_property
    def tasks(self) -> list[int]:
        return [int(task) for task in np.unique(self.runs.codes("task"))]

    @property
    def poolable(self) -> bool:
        """Whether one mean over all tasks says something."""
        return len(self.tasks) == 1 or self.score.common_scale or self.unit == "task"

    def check_poolable(self) -> None:
        if not self.poolable:
            raise Refusal(
                f"The {len(self.tasks):,} tasks may each have their own scale of "
                f"{self.score.name!r}, and the largest would decide their mean. Rescale them with ",
                Option("normalize"),
                ", as in ",
                Option("normalize", MINMAX),
                ", or give ",
                Option("same_scale", True),
                " or ",
                Option("unit", "task"),
                ".",
                " To compare task by task, use policy_table or the command table.",
            )

    def by_task(self) -> dict[int, "Compared"]:
        """A comparison within each task. One task cannot be its own unit, so scenes or runs are."""
        unit = self.unit if self.unit != "task" else _natural_unit(self.study)
        every = dict(self.every.split("task"))
        return {
            task: replace(self, unit=unit, runs=runs, every=every[task], notes=())
            for task, runs in self.runs.split("task")
        }

    @cached_property
    def by_policy(self) -> dict[int, RunScores]:
        """The runs of each policy that has all that is shared, in the order of the study's."""
        found = dict(self.runs.split("policy"))
        roles = _shared_roles(self.study, self.unit)
        needed = self.runs.count(roles)
        present = (policy for policy in self.study.policies if policy in found)
        return {policy: found[policy] for policy in present if found[policy].count(roles) == needed}

    @cached_property
    def samples(self) -> dict[int, Sample]:
        return {policy: self.sample(runs) for policy, runs in self.by_policy.items()}

    def sample(self, runs: RunScores) -> Sample:
        """Of one policy's runs."""
        roles, grouping = self.study.roles, _GROUPS[self.unit]
        runs = runs.averaged((*grouping, "run"))
        # Runs that only number repeats are no trained models, so no label may recur.
        only_repeats = set(roles.run) & set(roles.repeats)
        labels = np.arange(len(runs)) if only_repeats else runs.codes("run")
        return Sample(runs.values, runs.groups(grouping)[0], labels, over_groups=self.unit != "run")

    def unit_keys(self, policy: int) -> RunScores:
        """A row for each of the units of the policy's sample, in the same order."""
        grouping = _GROUPS[self.unit]
        runs = self.by_policy[policy].averaged((*grouping, "run"))
        return runs if self.unit == "run" else runs.averaged(grouping)

    @property
    def heading(self) -> str:
        """What was compared, as in "one unit per scene: 6 of 12 scenes, 4 rows each, at step 9"."""
        rows = _span(np.concatenate([self.unit_keys(x).rows for x in self.by_policy]))
        facts = [self.extent, f"{rows} {'row' if rows == '1' else 'rows'} each", self.when]
        facts.append("normalised" if self.score.normalized else "")
        return f"one unit per {self.unit_name}: {', '.join(filter(None, facts))}"

    @property
    def extent(self) -> str:
        """How much there is, as in "6 of 12 scenes" or "5 runs on each of 26 tasks"."""
        tasks = self._share(("task",), "task")
        several_tasks = self.every.count(("task",)) > 1
        if self.unit == "task":
            return tasks
        if self.unit != "run" and self.paired:
            noun = "scene" if self.unit == "scene" and "scene" in self.unit_name.lower() else "unit"
            units = self._share(_GROUPS[self.unit], noun)
            return f"{units} in {tasks}" if several_tasks else units
        sizes = _span(np.concatenate([sample.strata for sample in self.samples.values()]))
        noun = "run" if self.unit == "run" else "unit"
        units = f"{sizes} {noun}" if sizes == "1" else f"{sizes} {noun}s"
        if self.unit == "run" and self.study.roles.scene:
            units += f" over {self._share(_GROUPS['scene'], 'scene')}"
        each = "each of " if self.unit == "run" and len(self.tasks) > 1 else ""
        return f"{units} on {each}{tasks}" if several_tasks else units

    @property
    def when(self) -> str:
        """The steps that were used, as in "the last 10% up to step 1,000"."""
        are_curves = self.runs.values.ndim > 1
        if self.study.steps is None or are_curves:
            return ""
        end = "each run's end"
        if self.budgets is not None:
            budgets = self.budgets[self.tasks]
            budgets = budgets[np.isfinite(budgets)]  # A task on which all runs failed has none.
            by_task = " by task" if len(set(budgets)) > 1 else ""
            end = f"step {_span(budgets)}{by_task}" if len(budgets) else end
        steps, share = self.study.window
        if steps == 1:
            return f"at {end}"
        window = f"{100 * share:.10g}%" if steps is None else f"{steps:,} steps"
        return f"the last {window} up to {end}"

    def _share(self, roles: Sequence[str], noun: str) -> str:
        """How many groups by `roles` are compared, as in "12 scenes" or "6 of 12 scenes"."""
        used, total = self.runs.count(roles), self.every.count(roles)
        return counted(total, noun) if used == total else f"{used:,} of {counted(total, noun)}"


def compared(study: Study, score: StudyScore) -> Compared:
    """The runs' final scores, on the scenes and tasks that every competing policy has."""
    found = finals(study, score)
    result = shared(study, score, found.runs)
    return replace(result, budgets=found.budgets, notes=[*found.notes, *result.notes])


def shared(study: Study, score: StudyScore, every: RunScores) -> Compared:
    """Keep the scenes and tasks that every competing policy has."""
    unit = study.roles.unit or _natural_unit(study)
    roles = _shared_roles(study, unit)
    place, examples = every.groups(roles)  # A place is a scene, a task or a paired run.
    policies = every.codes("policy")
    present = set(np.unique(policies).tolist())
    rivals = sorted((present - study.references) or present)  # Of only references, all compete.
    # One run of each rival in each place, so that counting runs counts rivals.
    first_runs = every.groups(("policy", *roles))[1]
    first_runs = first_runs[np.isin(policies[first_runs], rivals)]
    by_all = np.bincount(place[first_runs], minlength=len(examples)) == len(rivals)

    known_roles = [role for role in roles if role == "task" or getattr(study.roles, role)]
    noun = study.roles.name(known_roles[-1])
    if not by_all.any():
        unpaired = (" If the units are independent, give ", Option("paired", False), ".")
        raise Refusal(
            f"No {noun} has a {score.name!r} of every policy, so they cannot be compared.",
            *(unpaired if len(roles) > 1 else ()),
            " A policy given as ",
            Option("reference"),
            " need not have all.",
        )
    kept = every if by_all.all() else every[by_all[place]]
    result = Compared(study, score, unit, kept, every)
    _refuse_uneven_tasks(result)
    notes = []
    if not by_all.all():
        lacking = np.bincount(policies[first_runs])[rivals] < len(examples)
        names = _names(study, np.array(rivals)[lacking].tolist())
        places = study.described(every.keys.iloc[examples[~by_all]][list(roles)])
        blame = (" (missing for ", names, ")") if names.items else ()
        notes.append(Note("Left out what not all policies have", *blame, ": ", places, "."))
    if present <= set(rivals):
        incomplete = set(study.policies) - present
    else:  # A reference may have scores, and yet lack some of what the rivals share.
        incomplete = set(study.policies) - set(result.by_policy)
    if incomplete:
        start = f"No result for lack of scores on some or every {noun}: "
        notes.append(Note(start, _names(study, sorted(incomplete)), "."))
    return replace(result, notes=notes)


def _refuse_uneven_tasks(scores: Compared) -> None:
    """Unpaired scenes weigh the same, so more scenes of an easy task would flatter a policy."""
    if scores.paired or scores.unit in ("run", "task") or len(scores.tasks) == 1:
        return
    counts = (np.bincount(scores.unit_keys(policy).codes("task")) for policy in scores.by_policy)
    if len({tuple(own / own.sum()) for own in counts}) > 1:
        raise Refusal(
            "The policies' units are spread differently over the tasks, so their means do not "
            "compare. Take the tasks one by one, as a table does with ",
            Option("by", scores.study.roles.task[0]),
            ".",
        )


def _natural_unit(study: Study) -> str:
    return "scene" if study.roles.scene else "run"


def _is_paired(study: Study, unit: str) -> bool:
    """Seed 0 of one policy has nothing to do with seed 0 of another."""
    return unit != "run" if study.paired is None else study.paired


def _shared_roles(study: Study, unit: str) -> tuple[str, ...]:
    """The roles whose labels all policies must have."""
    paired = _is_paired(study, unit)
    if unit in ("scene", "cluster") and not paired:
        return ("task",)
    scenes = ("cluster", "scene") if study.roles.scene else ()
    return ("task", *scenes, "run") if unit == "run" and paired else ("task", *scenes)


def _names(study: Study, policies: Iterable[int]) -> Several:
    return Several.quoted(study.labels["policy"][policy] for policy in policies)


def _span(numbers: np.ndarray) -> str:
    """Such as "5", or "3 to 5" if they differ."""
    low, high = numbers.min(), numbers.max()
    return f"{low:,.12g}" if low == high else f"{low:,.12g} to {high:,.12g}"
