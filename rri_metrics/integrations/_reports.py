"""Count the episodes that a wrapper such as `Monitor` reports, in place of the steps' own."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rri_metrics.integrations._infos import Flags, Info, InfoValues, info_values, nested
from rri_metrics.integrations._wrappers import Reporting
from rri_metrics.metrics._episodes import EpisodeMetrics

REWARDS = ("original", "as_given")  # the choices of the hook-ups' option
_MOST_LIVES = 100  # with more, the report is taken never to come


class ReportedEpisodes:
    """Feeds steps to an `EpisodeMetrics`, and ends its episodes where and as they are reported.

    A termination without a report is the loss of a life, and the episode goes on. A truncation
    without one is a time limit outside the reporter, and ends the episode as we saw it.

    Args:
        metrics: To be fed.
        reporting: For each environment. One without a reporter ends its episodes by its flags.
        path: Where `info` holds a report's `r` and `l`, or None to heed no report.
    """

    def __init__(
        self, metrics: EpisodeMetrics, reporting: Sequence[Reporting], path: Sequence[str] | None
    ) -> None:
        self._metrics, self._reporting, self._path = metrics, reporting, path
        self._has_reporter = np.array([x.reporter is not None for x in reporting])
        self._has_changer = np.array([x.changer is not None for x in reporting])
        self._has_lives = np.array([x.has_lives for x in reporting])
        envs, self._next_step = metrics.num_envs, metrics.autoreset == "next_step"
        # Of each running episode:
        self._steps, self._lives_lost = np.zeros(envs, int), np.zeros(envs, int)
        self._sums = np.zeros(envs)  # of the rewards that we saw
        self._joined = np.zeros(envs, bool)  # it may have started before we looked
        self._disturbed = np.zeros(envs, bool)  # others may have reset or stepped it
        self._resetting = np.zeros(envs, bool)  # the next step only resets the environment

    def restart(self, mask: Flags, *, joined: bool = False, disturbed: bool = False) -> None:
        """Drop the running episodes. The next may be `joined` late, or `disturbed` by others."""
        self._metrics.restart(mask)
        self._forget(mask.nonzero()[0])
        self._joined[mask], self._disturbed[mask], self._resetting[mask] = joined, disturbed, False

    def step(
        self,
        rewards: NDArray[np.floating],
        terminated: Flags,
        truncated: Flags,
        info: Info,
        extras: Mapping[str, InfoValues],
    ) -> bool:
        """Count one step, and say whether an episode ended."""
        stepped, ended = ~self._resetting, terminated | truncated
        self._steps += stepped
        self._sums += rewards * stepped
        if self._next_step:
            self._resetting = ended
        given = {name: (x.values, x.present & stepped) for name, x in extras.items()} or None
        envs = ended.nonzero()[0]
        if not len(envs) or self._agrees(envs, info):
            self._metrics.update(rewards, terminated, truncated, extras=given)
            if len(envs):
                self._forget(envs)
            return len(envs) > 0

        returns, lengths = self._report(info)
        reported = ended & (lengths > 0)
        lost_life = terminated & self._has_reporter & ~reported
        over = ended & ~lost_life
        self._lives_lost += lost_life
        cut_short = reported & (lengths < self._steps)  # a longer one may count skipped frames
        self._refuse_outside_ends(over & ~reported, cut_short)
        left_out = over & self._seen_in_part(lengths, cut_short)
        if left_out.any():
            self._metrics.restart(left_out, mid_episode=True)
        going_on = np.zeros_like(ended)
        self._metrics.update(rewards, going_on, going_on, extras=given)
        report = {"returns": returns, "lengths": lengths} if reported.any() else {}
        self._metrics.end_episodes(terminated & over, truncated & over, **report)
        self._forget(over.nonzero()[0])
        return bool((over & ~left_out).any())

    def _agrees(self, envs: NDArray[np.intp], info: Info) -> bool:
        """Whether Gymnasium's report of these ends is just what we saw. That is the fast case."""
        report = nested(info, self._path or ())
        if not isinstance(report, Mapping) or type(report.get("r")) is not np.ndarray:
            return False
        theirs = [report["l"][envs].tolist(), report["r"][envs].tolist()]
        return theirs == [self._steps[envs].tolist(), self._sums[envs].tolist()]

    def _report(self, info: Info) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Each environment's reported return and length, or zeros."""
        envs = self._metrics.num_envs
        if self._path is None:
            return np.zeros(envs), np.zeros(envs, np.int64)
        returns, lengths = (info_values(info, [*self._path, key], envs) for key in "rl")
        return returns.values, np.where(returns.present, lengths.values, 0).astype(np.int64)

    def _seen_in_part(self, lengths: NDArray[np.int64], cut_short: Flags) -> Flags:
        """The episodes that cannot count, because we did not see just their steps."""
        unconfirmed = lengths != self._steps
        disturbed = cut_short | (self._disturbed & unconfirmed)
        if not self._metrics.extras and self._metrics.gamma == 1:  # then a report says it all
            disturbed &= lengths == 0
        left_out: Flags = disturbed | (self._joined & unconfirmed)
        return left_out

    def _refuse_outside_ends(self, unreported: Flags, cut_short: Flags) -> None:
        not_lives = (cut_short & (self._lives_lost > 0)) | (self._lives_lost > _MOST_LIVES)
        lost = (unreported & self._has_changer) | (not_lives & ~self._has_lives)
        if lost.any():
            reporter = self._reporting[int(lost.argmax())].reporter
            raise ValueError(
                f"Expected `{reporter}` to report every episode, but a wrapper outside it ends "
                f'some. Put `{reporter}` around that wrapper, or pass `rewards="as_given"`.'
            )

    def _forget(self, envs: NDArray[np.intp]) -> None:
        self._steps[envs] = self._sums[envs] = self._lives_lost[envs] = 0
        self._joined[envs] = self._disturbed[envs] = False
