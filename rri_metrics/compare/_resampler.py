"""Bootstrap estimates for a table of runs, and what the user should know about them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from rri_metrics._options import whole_number
from rri_metrics._wording import counted, some
from rri_metrics.compare._bootstrap import BOOTSTRAPS, Runs, Statistic, bootstrap
from rri_metrics.compare._student import friedman_test
from rri_metrics.compare._tidy import one_of

# From benchmarks/coverage.py.
_ENOUGH_RUNS = 10
_ENOUGH_RESCALED_RUNS = 5
_ENOUGH_RESAMPLES = 1_000
_MOVE_TOGETHER = 0.01
# Human-normalised Atari scores pass this in single games, but not in most.
_NOT_NORMALISED = 10

_NO_INTERVAL = "one run per task and so no interval: it takes two or more to see how runs vary."
_NO_WIDTH = (
    "the same score in all runs of each task, so the intervals have no width. "
    "Other runs may still differ."
)
_HELD_FIXED = "a task with one run is held fixed, so the intervals leave out its noise."
_TOGETHER = (
    "runs with the same label score high or low together across tasks (Friedman's test, p < 0.01), "
    "so the intervals are likely too narrow. If each is one model that was scored on every task, "
    'use `bootstrap="shared"`.'
)


class Resampler:
    """Collects rows of estimates, and notes.

    Scores come indexed by `task` and `run`, in order: a Series, or a column for each step.
    """

    def __init__(self, score: str, kind: str, resamples: int, seed: int) -> None:
        self._score = score
        self._kind = one_of("bootstrap", kind, BOOTSTRAPS)
        self._resamples = whole_number("resamples", resamples)
        self._seed = whole_number("seed", seed, minimum=0)
        self._rows: list[tuple[object, ...]] = []
        self._doubts: dict[str, list[str]] = {}
        self._few_runs: dict[Hashable, int] = {}
        self.notes: list[str] = []
        if resamples < _ENOUGH_RESAMPLES:
            self.notes.append(
                f"With {counted(resamples, 'resample')}, intervals are noisy and too narrow. "
                f"Set `resamples` to {_ENOUGH_RESAMPLES:,} or more."
            )

    def check_labels(self, name: Hashable, runs: pd.Index) -> None:
        if self._kind != "shared":
            return
        tasks, labels = (runs.get_level_values(level) for level in ("task", "run"))
        if len(runs) != tasks.nunique() * labels.nunique():
            task = min(tasks.unique(), key=Counter(tasks).__getitem__)
            lacking = sorted(set(labels) - set(labels[tasks == task]))
            raise ValueError(
                'Expected the same runs in every task for `bootstrap="shared"`, but '
                f"{str(name)!r} has no run {some(lacking)} of task {task!r}."
            )

    def note_missing_tasks(self, tasks: Mapping[Hashable, Iterable[str]]) -> None:
        sets = {name: set(own) for name, own in tasks.items()}
        every = set().union(*sets.values())
        self.notes += [
            f"{str(name)!r} lacks {counted(len(every - own), 'task')} that others have "
            f"({some(sorted(every - own))}), so its figures do not compare with theirs."
            for name, own in sets.items()
            if own != every
        ]

    def note_raw_scores(self, scores: Iterable[pd.Series]) -> None:
        if looks_raw(np.concatenate(list(scores))):
            self.notes.append(
                f"The optimality gap is the shortfall from a score of 1, but {self._score!r} is "
                f"mostly above {_NOT_NORMALISED} in size. Rescale it with `normalize_scores` first."
            )

    def estimate(
        self,
        names: tuple[Hashable, ...],
        keys: Sequence[Hashable],
        statistic: Callable[..., Statistic],
        *scores: pd.Series | pd.DataFrame,
    ) -> None:
        """Add a row for each of `keys`. Each starts with `names`: the policy, and maybe a task."""
        estimates = np.full((len(keys), 3), np.nan)
        if len(scores[0]):
            frames = [pd.DataFrame(own) for own in scores]
            cases = list(zip(*map(self._runs, frames), strict=True))
            rescale = self._kind != "stratified"
            estimates = bootstrap(statistic, cases, self._resamples, self._seed, rescale=rescale)
            self._doubt(names, cases, frames)
        self._rows += [(*names, key, *row) for key, row in zip(keys, estimates, strict=True)]

    def finish(self, policies: Iterable[Hashable], *keys: str) -> pd.DataFrame:
        """The rows. This also completes the notes."""
        self.notes += [f"{some(subjects)}: {doubt}" for doubt, subjects in self._doubts.items()]
        if self._few_runs:
            advice = f'are too narrow. Use {_ENOUGH_RUNS} or more, or `bootstrap="rescaled"`.'
            if self._kind != "stratified":
                advice = (
                    "are too narrow for skewed or 0-or-1 scores, even when rescaled. "
                    "The IQM holds best."
                )
            self.notes.append(
                f"{some(self._few_runs)}: with as few as "
                f"{counted(min(self._few_runs.values()), 'run')} of a task, "
                f"bootstrap intervals {advice}"
            )
        frame = pd.DataFrame(self._rows, columns=["policy", *keys, "value", "low", "high"])
        # The plots label their axes and colour the policies by these.
        frame.attrs.update(score=self._score, policies=[str(name) for name in policies])
        return frame

    def _runs(self, scores: pd.DataFrame) -> list[Runs]:
        tasks, labels = (pd.factorize(scores.index.get_level_values(k))[0] for k in ("task", "run"))
        shared = labels if self._kind == "shared" else None
        return [Runs(column, tasks, shared) for column in scores.to_numpy().T]

    def _doubt(
        self,
        names: tuple[Hashable, ...],
        cases: Sequence[Sequence[Runs]],
        frames: list[pd.DataFrame],
    ) -> None:
        sizes = np.concatenate([runs.sizes for runs in cases[0]])
        doubts = []
        if sizes.max() == 1:
            doubts.append(_NO_INTERVAL)
        elif all((runs.scores == runs.scores[runs.first]).all() for case in cases for runs in case):
            doubts.append(_NO_WIDTH)
        else:
            enough = _ENOUGH_RUNS if self._kind == "stratified" else _ENOUGH_RESCALED_RUNS
            fewest = int(sizes.min())
            if fewest == 1 and self._kind != "stratified":
                doubts.append(_HELD_FIXED)
            if fewest < enough:
                self._few_runs[names[0]] = min(fewest, self._few_runs.get(names[0], fewest))
            apart = self._kind != "shared" and len(cases[0][0].sizes) > 1
            if apart and any(_move_together(own.iloc[:, -1]) for own in frames):
                doubts.append(_TOGETHER)
        for doubt in doubts:
            self._doubts.setdefault(doubt, []).append(" on ".join(map(str, names)))


def looks_raw(scores: np.ndarray) -> bool:
    """Whether the scores are plainly not normalised."""
    return bool((abs(scores[np.isfinite(scores)]) > _NOT_NORMALISED).mean() > 0.5)


def _move_together(scores: pd.Series) -> bool:
    """Whether runs of one label rank alike in the tasks that have a run of every label."""
    labels = scores.index.get_level_values("run").nunique()
    complete = scores[scores.groupby("task", observed=True).transform("size") == labels]
    ranks = complete.groupby("task", observed=True).rank().to_numpy().reshape(-1, labels)
    return friedman_test(ranks) < _MOVE_TOGETHER
