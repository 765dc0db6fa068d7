"""The rules that turn the steps of a vector environment into episodes.

They are one recurrence over steps, on either NumPy arrays or tensors. NumPy is several times as
fast on the CPU; tensors give gradients, and never wait for an accelerator.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch

from rri_metrics._inputs import Array
from rri_metrics.functional._numerics import namespace, quietly
from rri_metrics.functional._reductions import Extras, having_values
from rri_metrics.functional._running import Running, StepRules, afresh, writable

# The rewards, terminated, truncated, the rewards' mask and the extras: of one step, or time first.
EnvSteps: TypeAlias = tuple[Array, Array, Array, Array | None, Extras | None]

# The next running episodes, and None or columns with a row per episode, in the order of their ends:
# the environment, number, return, discounted return, length, terminated, the blocks of the extras
# and, if the rules are `timed`, `Running.clock`. Tensors have a row for every step of every
# environment, of length 0 unless it is an end.
Outcome: TypeAlias = tuple[Running, list[Array] | None]
# The fields of a `Running` whose arrays are NumPy's.
_InNumpy: TypeAlias = tuple[object, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]


def advance(running: Running, rules: StepRules, steps: EnvSteps) -> Outcome:
    """Take one step or a block. `running` and `steps` have the same type of array."""
    rewards, terminated, truncated, valid, extras = steps
    if extras is not None and len(terminated):
        seen = having_values(extras, running.seen)
        running = running if seen is running.seen else running._replace(seen=seen)
    take = _step if terminated.ndim == 1 else _block
    return quietly(take, running, rules, rewards, terminated, truncated, valid, extras)


def _block(
    running: Running,
    rules: StepRules,
    rewards: Array,
    terminated: Array,
    truncated: Array,
    valid: Array | None,
    extras: Extras | None,
) -> Outcome:
    ends = []
    for t, step in enumerate(zip(rewards, terminated, truncated, strict=True)):
        optional = valid if valid is None else valid[t], extras and extras.at(t)
        running, ended = _step(running, rules, *step, *optional)
        if ended is not None:
            ends.append(ended)
    join = namespace(rewards).concatenate
    return running, [join(column) for column in zip(*ends, strict=True)] if ends else None


def _step(
    before: Running,
    rules: StepRules,
    reward: Array,
    terminated: Array,
    truncated: Array,
    valid: Array | None,
    extras: Extras | None,
) -> Outcome:
    returns, discounted, discount, length = before.sums[:4]
    in_numpy = type(reward) is np.ndarray
    if valid is not None:
        reward = namespace(reward).where(valid, reward, 0.0)
    # A skipped step is added like any other, and cleared afterwards.
    gamma, one = rules.operands if in_numpy else (rules.gamma, 1)
    weighted = reward * discount
    weighted += discounted
    sums = (returns + reward, weighted, discount * gamma, length + one)
    if extras is not None:
        sums += tuple(rules.extras.after(before.sums[4:], extras))  # type: ignore[assignment]
    close: Callable[..., Outcome] = _close_in_numpy if in_numpy else _close
    return close(before, rules, sums, terminated, truncated)


def end(running: Running, rules: StepRules, given: Sequence[Array]) -> Outcome:
    """End the episodes that have steps where a flag is true, without taking a step.

    `given` is terminated and truncated, and perhaps reported returns and lengths, each `[envs]`.
    Those take the place of our sums where the length is positive.
    """
    terminated, truncated, *report = given
    over = (terminated | truncated) & running.has_steps
    close: Callable[..., Outcome] = _close_in_numpy if isinstance(over, np.ndarray) else _close
    unskipped = running._replace(skipping=over ^ over)  # a pending skip waits for a real step
    after, ends = close(unskipped, rules, writable(running.sums), terminated & over, over)
    if report and ends is not None:  # columns 2 to 4 are the two returns and the length
        ends[2:5] = quietly(_as_reported, *ends[2:5], *(x[ends[0]] for x in report), rules.gamma)
    return after._replace(skipping=after.skipping | running.skipping), ends


def _as_reported(
    returns: Array, discounted: Array, length: Array, reported: Array, steps: Array, gamma: float
) -> list[Array]:
    """Rewards that do not add up to the reported return cannot give its discounted one."""
    xp, where, known = namespace(length), (length > 0) & (steps > 0), reported
    if gamma != 1:  # a monitor rounds to six decimals, or sums in float32
        agrees = xp.abs(returns - reported) <= 1e-3 * xp.abs(reported) + 1e-6 * (steps + 1)
        known = xp.where(agrees, discounted, math.nan)
    pairs = (reported, returns), (known, discounted), (steps, length)
    return [xp.where(where, theirs, ours) for theirs, ours in pairs]


def _close(
    before: Running, rules: StepRules, sums: Sequence[Array], terminated: Array, truncated: Array
) -> Outcome:
    """What follows a step with these new sums, for tensors. No value is looked at."""
    _, skipping, missed, number, seen, clock = before
    over = terminated | truncated | skipping
    ended = over ^ skipping
    counted, env = ended & ~missed, torch.arange(len(over), device=over.device)
    returns, discounted, _, length, *blocks = sums
    ends = [env, number, returns, discounted, length * counted, terminated, *blocks]
    if rules.timed:
        ends.append(torch.full_like(env, clock))
    skipping = {"next_step": ended, "never": over}.get(rules.autoreset, skipping)
    sums = afresh(sums, rules, over)
    return Running(sums, skipping, missed & ~ended, number + counted, seen, clock + 1), ends


def _close_in_numpy(
    before: Running,
    rules: StepRules,
    sums: Sequence[Array],
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> Outcome:
    """`_close`, which does only what this step needs. It writes to `sums`."""
    own: _InNumpy = before  # type: ignore[assignment]
    _, skipping, missed, number, seen, clock = own
    all_false, ends = bytes(len(number)), None  # comparing bytes costs a tenth of `any`
    skips = skipping.tobytes() != all_false
    flagged = not all_false == terminated.tobytes() == truncated.tobytes()
    if not (flagged or skips):
        return Running(sums, skipping, missed, number, seen, clock + 1), None
    ended = terminated | truncated
    if flagged:
        if skips:
            ended = ended > skipping  # for flags, `a > b` is `a & ~b` in one operation
        counted = ended
        if missed.tobytes() != all_false:
            counted, missed = ended > missed, missed > ended
        env = counted.nonzero()[0]
        if len(env):
            returns, discounted, _, length, *blocks = sums
            ends = [env, number[env], returns[env], discounted[env], length[env], terminated[env]]
            if blocks:
                ends += [block[env] for block in blocks]
            if rules.timed:
                ends.append(np.full(len(env), clock, np.int64))
            number = number.copy()
            number[env] = ends[1] + rules.operands[1]
    if rules.autoreset == "never":
        skipping = skipping | ended
    elif rules.autoreset == "next_step":  # an episode is cleared once, after its skipped step
        sums, skipping = afresh(sums, rules, skipping) if skips else sums, ended
    else:
        sums = afresh(sums, rules, ended)
    return Running(sums, skipping, missed, number, seen, clock + 1), ends
