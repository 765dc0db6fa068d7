import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from rri_metrics.logs import log, logdict, spool, tap
from tests.support import raises


def f():
    for step in range(2):
        log({"reward": torch.full((3,), float(step)), "norms": {"actor": step}}, step=step)
    return "result"


def g():
    log({"loss": 0.5})
    log({"reward": torch.ones(3)}, step=7)


def test_each_call_is_one_time_entry():
    result, logs = spool(f)()
    assert result == "result"
    assert logs == logdict(
        {"reward": [[0, 0, 0], [1, 1, 1]], "norms": {"actor": [0, 1]}},
        step={"reward": [0, 1], "norms": [0, 1]},
    )


def test_spooling_f_then_g_is_the_sum_of_their_logs():
    both = spool(lambda: (f(), g()))()[1]
    assert both == spool(f)()[1] + spool(g)()[1]
    assert list(both) == ["reward", "norms", "loss"]


def test_arguments_pass_and_each_call_starts_empty():
    spooled = spool(lambda x, *, y: log({"sum": x + y}))
    assert [spooled(1, y=y)[1]["sum"].tolist() for y in (2, 3)] == [[3], [4]]
    assert spool(lambda: None)() == (None, logdict())


def test_outside_log_does_not_even_look_at_its_arguments():
    assert log({"not a number": object()}, keys="bad") is None


def test_records_are_copied_and_detached():
    buffer, array, step = torch.zeros(1, requires_grad=True), np.zeros(1), torch.tensor(0)

    def refill():
        for _ in range(3):
            log({"tensor": buffer, "array": array}, step=step)
            for changing in (buffer.detach(), array, step):
                changing += 1

    logs = spool(refill)()[1]
    assert logs["tensor"].tolist() == logs["array"].tolist() == [[0], [1], [2]]
    assert logs.step["array"].tolist() == [0, 1, 2]
    assert not logs["tensor"].requires_grad


def test_tap_hands_over_each_record_as_it_comes():
    seen = []

    def check():
        for step in range(3):
            log({"x": step * 2}, step=step)
            assert seen[-1] == logdict({"x": [step * 2]}, step={"x": [step]})
        return len(seen)

    assert tap(check, seen.append)() == 3


def test_they_nest_and_each_gets_its_own_copy():
    inner, outer = spool(lambda: spool(tap(f, lambda logs: logs["reward"].fill_(9)))()[1])()
    assert inner == outer == spool(f)()[1]


def test_what_a_callback_logs_goes_outward():
    tapped = tap(lambda: log({"x": 2}), lambda logs: log({"square": logs["x"][0] ** 2}))
    assert spool(tapped)()[1] == logdict({"square": [4], "x": [2]})


def test_a_record_that_does_not_fit_raises_at_once_and_is_left_out():
    def changing():
        log({"a": 1.0, "b": 1.0})
        with raises(ValueError, "`b` to keep its step axes"):
            log({"a": 2.0, "b": [1.0, 2.0]})

    assert spool(changing)()[1] == logdict({"a": [1.0], "b": [1.0]})


def test_an_exception_ends_the_listening():
    seen = []
    with raises(ZeroDivisionError):
        tap(lambda: 1 / 0, seen.append)()
    log({"late": 1})
    assert not seen


def test_threads_keep_apart():
    barrier = threading.Barrier(2, timeout=30)

    def work(number):
        for _ in range(3):
            barrier.wait()
            log({"x": number})

    with ThreadPoolExecutor(2) as pool:
        results, outer = spool(lambda: list(pool.map(spool(work), [1, 2])))()
    assert [logs["x"].tolist() for _, logs in results] == [[1, 1, 1], [2, 2, 2]]
    assert not outer


def test_tasks_keep_apart_and_belong_to_the_spool_that_started_them():
    async def work(number):
        for _ in range(2):
            await asyncio.sleep(0)
            log({"x": number})

    async def both():
        return await asyncio.gather(spool(work)(1), spool(work)(2))

    results, outer = asyncio.run(spool(both)())
    assert [logs["x"].tolist() for _, logs in results] == [[1, 1], [2, 2]]
    assert outer["x"].tolist() == [1, 2, 1, 2]


def test_a_task_that_outlives_the_call_is_not_heard():
    seen = []

    async def late():
        log({"x": 1})

    async def main():
        await tap(lambda: asyncio.create_task(late()), seen.append)()

    asyncio.run(main())
    assert not seen


def test_generators_are_refused():
    def generator():
        yield log({"x": 1})

    with raises(ValueError, "got a generator"):
        spool(generator)


def test_work_that_would_run_after_the_call_is_refused():
    async def work():
        log({"x": 1})

    with raises(ValueError, "got a coroutine"):
        tap(lambda: work(), print)()
    with raises(ValueError, "got a generator"):
        spool(lambda: (log({"x": x}) for x in range(2)))()


@pytest.mark.parametrize("wrap", [spool, lambda f: tap(f, print)])
@pytest.mark.parametrize(
    ("values", "steps", "message"),
    [
        ([1], {}, "map names to values"),
        ({0: 1}, {}, "map names to values"),
        ({"a": {}}, {"step": 0}, "to hold tensors"),
        ({"a": "text"}, {}, "real numbers"),
        *(({"a": 1}, {name: 0}, "named like") for name in ["data", "keys", "_step"]),
    ],
)
def test_bad_records(wrap, values, steps, message):
    with raises(ValueError, message):
        wrap(lambda: log(values, **steps))()


def test_tensors_are_joined_once(monkeypatch):
    sizes, cat = [], torch.cat
    monkeypatch.setattr(torch, "cat", lambda parts: sizes.append(len(parts)) or cat(parts))
    spool(lambda: [log({"x": step}) for step in range(100)])()
    assert sizes == [100]
