"""Ctrl-C, and a signal handler's call, at each line that a call of `RLRun` passes through.

The trials run in a process of their own, where the tests' type checks do not slow each call.
"""

import contextlib
import gc
import sys
import traceback
from functools import partial
from pathlib import Path

import pytest

import rri_metrics.logs
from rri_metrics import EpisodeTracker
from rri_metrics.logs import RLRun
from rri_metrics.logs._run import queue, store
from tests.logs.run.test_durability import started
from tests.logs.run.test_messages import batch, message

SOURCE = str(Path(rri_metrics.logs.__file__).parent)
STATEFUL = ("store.py", "queue.py", "database.py")
DONE = EpisodeTracker(1, autoreset="same_step").update([3.0], [True], [False])


def step(run, values, episode, rl_step=1, env=("a", "b")):
    run.log_env_steps("x", values, env=env, rl_step=rl_step, episode=episode)


def refused(run):
    with contextlib.suppress(ValueError):
        step(run, [0, 0], [1, 1], rl_step=0)


CALLS = {
    "like the last": lambda run: step(run, [5, 6], [0, 0]),
    "a new series": lambda run: step(run, [5, 6], [1, 0], env=["a", "c"]),
    "past the limit": lambda run: step(run, range(20), 1, env="a"),
    "refused": refused,
    "unordered": lambda run: run.log_episodes("y", 4, env=0, rl_step=0, episode=4, ordered=False),
    "finished": lambda run: run.log_finished(DONE, rl_step=1),
    "write": lambda run: run.write({"loss": 2}, 2),
    "replace": lambda run: run.write({"loss": 2}, 1),
    "flush": RLRun.flush,
    "read": lambda run: run.series("x", env="a"),
    "apply": lambda run: run.apply(message(batch(0, 0, [7]))),
    "attributes": lambda run: run.set_env_attributes("a", {"k": 1, "l": 2}),
    "rewind": lambda run: run.rewind(0),
}


def prepared(path=None):
    """A run with stored points, and with others in both queues."""
    run = RLRun(path)
    run.log_episodes("y", [5, 3], env=0, rl_step=0, episode=[5, 3], ordered=False)
    run.write({"loss": 0}, 0)
    run.write({"loss": 1}, 1)
    step(run, [1, 2], [0, 0])
    return run


def outcome(run):
    """All that the run holds after some more work, which would show a wrong cursor."""
    step(run, [8, 9], [1, 1])
    run.log_finished(DONE, rl_step=1)
    series = {}
    for info in run.list_series():
        logs = run.series(info.name, env=info.env)
        series[info.name, info.env] = [x[info.name].tolist() for x in (logs, *logs.steps.values())]
    return series, run.env_attributes("a")


def at_line(place, action, call):
    """Run `call`, with `action` before its line number `place`. Returns the lines passed."""
    lines = []

    def trace(frame, event, _):
        if event == "line":
            lines.append((frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno))
            if len(lines) - 1 == place:
                action()
        return trace if frame.f_code.co_filename.startswith(SOURCE) else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return lines


def places(call, run, covered, only=".py"):
    """The first time at each line that no earlier call passed, and the last where state is kept.

    The lines that hold or commit a call count for every call.
    """
    call(prepared())  # fills the caches, so that each trial takes the same path
    lines = at_line(None, None, lambda: call(run))
    first = {line: place for place, line in reversed(list(enumerate(lines)))}
    last = {line: place for place, line in enumerate(lines) if line[0].endswith(STATEFUL)}
    new = {line for line in first.keys() - covered if line[0].endswith(only)}
    covered |= {line for line in new if line[1] not in ("_add", "transact")}
    return sorted({times[line] for line in new for times in (first, last) if line in times})


def ctrl_c():
    raise KeyboardInterrupt


def interrupt_each_call(folder):
    trials, covered = 0, set()
    for name, call in CALLS.items():
        stops = places(call, whole := prepared(), covered)
        allowed = outcome(prepared()), outcome(whole)
        for place in stops:
            with prepared() as run:
                with pytest.raises(KeyboardInterrupt) as caught:  # which keeps the frames alive
                    at_line(place, ctrl_c, partial(call, run))
                assert outcome(run) in allowed, (name, traceback.format_tb(caught.tb))
            trials += 1
    return trials


def interrupt_closing(folder):
    whole = prepared(folder / "run.db")
    stops = places(RLRun.close, whole, covered=set(), only=STATEFUL)
    for place in stops:
        with pytest.raises(KeyboardInterrupt), prepared(folder / f"{place}.db") as run:
            at_line(place, ctrl_c, run.close)
        with RLRun(folder / f"{place}.db", read_only=True) as reader:
            assert [series.points for series in reader.list_series()] == [2, 2, 1, 1]
    return len(stops)


def call_from_a_handler(folder):
    def handler():
        try:
            run.flush()
        except RuntimeError as error:
            refusals.append(str(error))

    refusals, covered = [], set()
    for call in CALLS["past the limit"], CALLS["write"]:
        stops = places(call, whole := prepared(), covered, only=STATEFUL)
        expected = outcome(whole)
        for place in stops:
            with prepared() as run:
                at_line(place, handler, partial(call, run))
                assert outcome(run) == expected
    assert "signal handler" in refusals[0]
    return len(refusals)


def report(pipe, trials, folder):
    gc.disable()  # or an earlier run's finalizer may take the interrupt
    queue._MAX_POINTS, queue._POINTS_PER_SERIES = 20, 0
    store._UPDATE_SECONDS = store._POINT_SECONDS = 3600  # so that a slow trial takes the same path
    try:
        pipe.send(trials(folder))
    except BaseException:
        pipe.send(traceback.format_exc())


@pytest.mark.parametrize("trials", [interrupt_each_call, interrupt_closing, call_from_a_handler])
def test_finished_calls_count_once_and_an_interrupted_one_at_most_once(trials, tmp_path):
    with started(report, trials, tmp_path) as receive:
        count = receive()
    assert isinstance(count, int) and count > 100, count
