import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map, tree_map_only

from rri_metrics import EpisodeMetrics, EpisodeTracker
from rri_metrics._state import batches, recent, store
from tests import oracles
from tests.state.cases import CASES, saved
from tests.support import STORED, raises, run_ranks, unchecked

MODES = ["next_step", "same_step", "disabled", "never"]
EXTRAS = {how: how for how in ("any", "last", "max", "mean", "min", "sum")}


def numbers(result):
    return {key: value.item() for key, value in result.items()}


def rows(episodes):
    return list(
        zip(
            *(column.tolist() for column in (*episodes[:6], *episodes.extras.values())), strict=True
        )
    )


def stream(seed, steps, envs, holes=0.0):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=(steps, envs))
    rewards[rng.random(rewards.shape) < holes] = math.nan
    return rewards, *(rng.random((2, steps, envs)) < 0.25)


@given(
    st.sampled_from(MODES),
    st.sampled_from([0.0, 0.9, 1.0]),
    st.sampled_from([None, 2]),
    st.lists(st.integers(0, 9) | st.sampled_from(["compute", "reset", "restart", "mid", "resume"])),
)
def test_any_calls_against_a_plain_loop(mode, gamma, quota, calls):
    def make():
        return EpisodeMetrics(3, autoreset=mode, gamma=gamma, episodes_per_env=quota)

    metric, loop = make(), oracles.Episodes(3, mode, gamma)
    with unchecked():
        for seed, call in enumerate([*calls, 9, "compute"]):
            if call == "reset":
                metric.reset()
                loop.reset()
            elif call in ("restart", "mid"):
                for own in (metric, loop):
                    own.restart([True, seed % 2, False], mid_episode=call == "mid")
            elif call == "resume":
                checkpoint, metric = saved(metric), make()
                metric.load_state_dict(checkpoint)
            elif call == "compute":
                expected = oracles.episode_means([x for x in loop.done if x[1] < (quota or 1e9)])
                assert numbers(metric.compute()) == pytest.approx(expected, nan_ok=True)
                all_ended = mode == "never" and all(loop.skipping)
                assert metric.finished == (min(loop.numbers) >= quota if quota else all_ended)
            else:
                block = stream(seed, call, 3)
                loop.update(*block)
                given = [torch.tensor(x[0]) for x in block] if call == 1 else block
                (metric if seed % 3 == 0 else metric.update)(*given)


@given(st.sampled_from(MODES), st.lists(st.integers(0, 6), max_size=5))
def test_the_tracker_against_a_plain_loop(mode, blocks):
    tracker = EpisodeTracker(2, autoreset=mode, gamma=0.5, first_episode=[0, 40])
    loop, tracked = oracles.Episodes(2, mode, 0.5), []
    loop.numbers = [0, 40]
    for seed, steps in enumerate(blocks):
        loop.update(*(block := stream(seed, steps, 2, holes=0.03)))
        tracked += rows(tracker.update(*block))
    np.testing.assert_allclose(tracked, loop.done)
    assert (tracker.episode.tolist(), tracker.skipping.tolist()) == (loop.numbers, loop.skipping)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_long_run_of_single_steps_between_blocks(convert):
    block, loop = stream(0, 200, 3), oracles.Episodes(3, "next_step", 0.9)
    loop.update(*block)
    metric = EpisodeMetrics(3, autoreset="next_step", gamma=0.9)
    for steps in (*range(100), slice(100, 103), *range(103, 200)):
        metric.update(*(convert(x[steps]) for x in block))
    assert numbers(metric.compute()) == pytest.approx(oracles.episode_means(loop.done))


@pytest.mark.parametrize("length", [1, 7])
def test_rewards_of_agents_in_any_memory_order(length):
    rewards, *flags = stream(1, 70, 3)
    both = np.stack([rewards, -2 * rewards], 2)
    by_rows, by_columns = (
        EpisodeMetrics(3, autoreset="same_step", agent_ids=[*"ab"]) for _ in "ab"
    )
    by_rows.update(both, *flags)
    for at in range(0, 70, length):
        steps = slice(at, at + length) if length > 1 else at
        by_columns.update(*(np.asfortranarray(x[steps]) for x in (both, *flags)))
    assert numbers(by_columns.compute()) == pytest.approx(numbers(by_rows.compute()))


def test_the_callers_numpy_error_settings_neither_matter_nor_change():
    metric = EpisodeMetrics(1, autoreset="same_step", gamma=1e-200)
    with np.errstate(all="raise"):
        for reward, ended in (math.inf, False), (-math.inf, False), (0.0, True), (2.0, True):
            metric.update(np.array([reward]), np.array([ended]), np.array([False]))
        assert (metric.describe()["return"]["mean"], metric.compute()["length"]) == (2, 2)
        assert set(np.geterr().values()) == {"raise"}


def task_stream(seed, steps, envs):
    """Steps, a mask of the rewards, and extras of which half have gaps."""
    rng = np.random.default_rng(seed + 1000)
    values = rng.normal(size=(steps, envs)).round()
    values[rng.random(values.shape) < 0.003] = math.nan
    present, mask = rng.random((2, steps, envs)) < 0.6
    extras = {
        name: (values, present) if (i + seed) % 2 else values for i, name in enumerate(EXTRAS)
    }
    return *stream(seed, steps, envs), mask, extras


def feed(update, block, convert=np.asarray):
    *steps, mask, extras = tree_map_only(np.ndarray, convert, block)
    return update(*steps, valid_mask=mask, extras=extras)


def tracked_tensor(array):
    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


@given(
    st.sampled_from(MODES),
    st.sampled_from([None, 1, 4]),
    st.sampled_from([None, ["x", "y", "x", "7"]]),
    st.lists(
        st.integers(0, 7) | st.sampled_from(["resume", "restart", "mid", "reset"]), max_size=7
    ),
)
def test_extras_masks_windows_and_groups_against_a_plain_loop(mode, window, groups, calls):
    def make():
        options = {"gamma": 0.9, "extras": EXTRAS, "window": window, "groups": groups}
        return EpisodeMetrics(4, autoreset=mode, **options)

    metric, loop = make(), oracles.Episodes(4, mode, 0.9, EXTRAS)
    with unchecked():
        for seed, call in enumerate([*calls, 5]):
            if call == "resume":
                checkpoint, metric = saved(metric), make()
                metric.load_state_dict(checkpoint)
            elif call in ("restart", "mid"):
                for own in (metric, loop):
                    own.restart([0, 1, 1, 0], mid_episode=call == "mid")
            elif call == "reset":
                metric.reset()
                loop.reset()
            else:
                loop.update(*(block := task_stream(seed, call, 4)))
                # With gradients, the steps take the path of an accelerator's.
                feed(metric, block, tracked_tensor) if seed % 2 else feed(metric.update, block)
        expected = loop.means(window, groups)
        assert numbers(metric.compute()) == pytest.approx(expected, nan_ok=True)


def test_an_accelerators_window_keeps_padding_in_place_of_waiting(monkeypatch):
    monkeypatch.setattr(recent, "can_look_at", lambda _: False)
    options = {"extras": EXTRAS, "window": 3, "groups": [*"xyxz"]}
    metric = EpisodeMetrics(4, autoreset="same_step", **options)
    loop = oracles.Episodes(4, "same_step", 1.0, EXTRAS)
    for seed in range(12):
        loop.update(*(block := task_stream(seed, 2, 4)))
        feed(metric, block, tracked_tensor)
        expected = loop.means(3, options["groups"])
        assert numbers(metric.compute()) == pytest.approx(expected, nan_ok=True)
    assert len(metric._state.recent.samples) == 3 * 2 + 4


@given(st.sampled_from(MODES), st.integers(0, 99))
def test_the_trackers_extras_against_a_plain_loop(mode, seed):
    loop = oracles.Episodes(3, mode, 1.0, EXTRAS)
    loop.update(*(block := task_stream(seed, 9, 3)))
    done = feed(EpisodeTracker(3, autoreset=mode, extras=EXTRAS).update, block, torch.tensor)
    done = pickle.loads(pickle.dumps(done._replace(env=done.env)))
    assert (list(done._asdict()["extras"]), done.agent_ids) == ([*EXTRAS], ())
    got = rows(tree_map(torch.clone, done))
    np.testing.assert_allclose(got, np.array(loop.done, float))


def test_derivatives_after_inference_mode_and_in_forward_mode():
    metric = EpisodeMetrics(1, autoreset="same_step", gamma=0.5, extras={"x": "max"})

    def result(x, done=True):
        means = metric(x, [done], False, extras={"x": x})
        return means["discounted_return"] + means["x"]

    with torch.inference_mode():
        result(torch.zeros(1).requires_grad_(), done=False)
    result(x := torch.ones(1, requires_grad=True)).backward()
    with unchecked():
        assert (x.grad, torch.func.jvp(result, (torch.ones(1),), (torch.ones(1),))[1]) == (1.5, 2)


def test_groups_weigh_the_same():
    metric = EpisodeMetrics(3, autoreset="same_step", extras={"won": "any"}, groups=[*"abc"])
    for step in range(10):
        metric.update([0.0] * 3, [True, step < 2, False], False, extras={"won": [step > 0, 0, 1]})
    result, described = numbers(metric.compute()), metric.describe()["mean_over_groups/won"]
    assert (result["won"], result["mean_over_groups/won"]) == (0.75, pytest.approx(0.45))
    assert (result["b/episodes"], result["c/episodes"], described["count"]) == (2, 0, 2)
    assert math.isnan(result["c/won"])
    assert "mean_over_groups/episodes" not in result


def test_a_dead_agent_earns_nothing_while_time_goes_on():
    tracker = EpisodeTracker(1, autoreset="SameStep", gamma=0.5, agent_ids=["a", "b"])
    rewards = np.array([[[1.0, math.nan]], [[math.nan, 4.0]]])
    done = tracker.update(rewards, [[0], [1]], False, valid_mask=~np.isnan(rewards))
    done = tree_map(torch.clone, done)
    assert (rows(done), done.agent_ids) == ([(0, 0, [1, 4], [1, 2], 2, False)], ("a", "b"))


def test_never_ignores_an_environment_after_its_end():
    metric, steps = EpisodeMetrics(2, autoreset="never"), 0
    while not metric.finished:
        steps += 1
        metric.update([1.0, 1.0], [True, steps == 5], False)
    assert (metric.compute()["return"], metric.compute()["episodes"]) == (3, 2)
    with metric.sync_context(lambda x, group: [x], distributed_available=lambda: True):
        metric.restart()
    assert not metric.finished


def test_a_window_never_splits_a_step():
    returns = np.linspace(216.0, 0.0, 4096)  # the last 100 environments are the worst
    metric = EpisodeMetrics(4096, autoreset="same_step", window=100)
    for rewards in (returns * 0, returns):
        metric.update(rewards, np.zeros(4096, bool), np.ones(4096, bool))
    assert (metric.compute()["return"], metric.compute()["episodes"]) == (108, 4096)
    for ending, kept in ((99, 4195), (1, 100)):
        metric.update(returns, np.arange(4096) < ending, False)
        assert metric.compute()["episodes"] == kept


def test_steps_stay_apart_in_merges_and_whole_in_pieces(monkeypatch):
    monkeypatch.setattr(batches, "MAX_ROWS", 1)
    monkeypatch.setattr(store, "layout_of", batches.layout_of.__wrapped__)  # without its cache
    own, other = (EpisodeMetrics(3, autoreset="same_step", window=2) for _ in "ab")
    own.update([1.0] * 3, [1] * 3, False)
    other.update([2.0] * 3, [1] * 3, False)
    own.merge_state(other)
    assert (own.compute()["return"], own.compute()["episodes"]) == (2, 3)
    own.update([4.0] * 3, [0, 1, 1], False)
    assert (own.compute()["return"], own.compute()["episodes"]) == (4, 2)


def test_each_row_of_a_version_1_window_is_its_own_step():
    stored = torch.load(STORED / "checkpoints/EpisodeMetrics-window-v1.pt", weights_only=True)
    metric = CASES["EpisodeMetrics-window"].make()
    metric.load_state_dict(stored["state_dict"])
    before = metric.compute()["b/episodes"]
    ends = np.tile([False, True, False], (999, 1))
    metric.update(ends * 1.0, ends, False, extras={"cost": ends, "success": ends})
    assert (before > 1, metric.compute()["b/episodes"]) == (True, 1000)


@pytest.mark.parametrize("failure", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_flag_that_is_not_finite_shows_unless_it_is_masked(failure, call):
    metric = EpisodeMetrics(3, autoreset="same_step", extras={"won": "any"}, groups=[*"abc"])
    won = torch.tensor([[failure, failure, 0.0], [1.0, -2.0, 0.0]], requires_grad=True)
    extras = {"won": (won, [[1, 0, 1], [1, 1, 1]])}
    getattr(metric, call)(torch.ones(2, 3), [[0] * 3, [1] * 3], False, extras=extras)
    np.testing.assert_equal([metric.compute()[f"{x}/won"].item() for x in "abc"], [math.nan, 1, 0])


@pytest.mark.parametrize("window", [None, 9])
def test_an_extra_is_nan_until_a_step_has_had_it(window):
    options = {"autoreset": "same_step", "extras": {"hit": "any", "cost": "sum"}}
    metric, other = (EpisodeMetrics(2, window=window, groups=[*"ab"], **options) for _ in "ab")
    tracker = EpisodeTracker(2, **options)

    def step(own, ends, has_cost):
        extras = {"hit": ([1, 1], [0, 0]), "cost": ([5, 5], [0, has_cost])}
        return own.update([0, 0], ends, False, extras=extras)

    def means(own):
        return [own.compute()[key].item() for key in ("hit", "cost", "mean_over_groups/cost")]

    step(metric, [1, 0], False)
    step(other, [1, 0], False)
    assert np.isnan(means(metric)).all()
    assert metric.describe()["cost"]["count"] == 0
    assert step(tracker, [1, 0], False).extras["cost"].isnan()
    step(metric, [0, 0], True)  # in an episode that is still running
    other.merge_state(metric)
    np.testing.assert_equal([means(metric), means(other)], [[math.nan, 0, 0]] * 2)
    assert step(tracker, [1, 0], True).extras["cost"] == 0
    metric.reset()
    step(metric, [1, 0], False)
    np.testing.assert_equal(means(metric), [math.nan, 0, 0])


def test_episodes_whose_start_was_missed_are_left_out():
    metric = EpisodeMetrics(2, autoreset="same_step", episodes_per_env=1)
    tracker, clocks, lengths = EpisodeTracker(2, autoreset="same_step"), np.array([3, 4]), []
    for own in (metric, tracker):
        own.restart(mid_episode=True)
    assert tracker.skipping.all()
    while not metric.finished:
        clocks += 1
        metric.update([1.0, 1.0], clocks % 5 == 0, False)
        lengths += tracker.update([1.0, 1.0], clocks % 5 == 0, False).length.tolist()
    assert (metric.compute()["return"], metric.compute()["episodes"], lengths) == (5, 2, [5, 5])


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize(("gamma", "discounted"), [(1.0, [2, 70, 2]), (0.5, [1.5, math.nan, 1.5])])
def test_ending_episodes_without_a_step(gamma, discounted, tensors, monkeypatch):
    if tensors:  # as on an accelerator
        monkeypatch.setattr(EpisodeMetrics, "_placing", lambda *_: torch.as_tensor)
    metric = EpisodeMetrics(6, autoreset="next_step", gamma=gamma, groups=[*"abcdef"])
    metric.restart([0, 0, 0, 0, 0, 1], mid_episode=True)
    metric.update(np.ones((2, 6)), [[0] * 6, [0, 0, 0, 1, 0, 0]], False)
    report = {"returns": [2.000001, 70, 9, 9, 9, 9], "lengths": [2, 30, 0, 9, 9, 9]}
    metric.end_episodes([1, 0, 1, 1, 0, 1], [0, 1, 0, 0, 0, 0], **report)
    result = numbers(metric.compute())
    assert [result[f"{env}/episodes"] for env in "abcdef"] == [1, 1, 1, 1, 0, 0]
    assert [result[f"{env}/return"] for env in "abcd"] == pytest.approx([2, 70, 2, 2])
    assert [result[f"{env}/length"] for env in "abcd"] == [2, 30, 2, 2]
    got = [result[f"{env}/discounted_return"] for env in "abc"]
    assert (got, result["truncation_rate"]) == (pytest.approx(discounted, nan_ok=True), 0.25)
    metric.reset()
    metric.update(np.ones((1, 6)), [[1] * 6], False)  # all but one only reset
    assert (metric.compute()["episodes"], metric.compute()["e/length"]) == (1, 3)
    with raises(ValueError, "together"):
        metric.end_episodes([1] * 6, False, returns=[1.0] * 6)


def test_ending_and_restarting_never_wait():
    metric = EpisodeMetrics(2, autoreset="same_step", window=2).to("meta")
    ones = torch.ones(2, device="meta")
    metric.restart(ones, mid_episode=True)
    metric.update(ones, ones, False)
    metric.end_episodes(ones, False, returns=ones, lengths=ones.long())
    assert metric.compute()["return"].is_meta


def test_bad_tasks():
    for options, message in (
        ({"extras": {"x": "median"}}, "extras"),
        ({"extras": {"length": "sum"}}, "'length'"),
        ({"window": 0}, "`window`"),
        ({"groups": "ab"}, "`groups`"),
        ({"groups": ["a"]}, "`groups`"),
        ({"groups": ["a", "mean_over_groups"]}, "twice"),
        ({"groups": ["a", "b"], "extras": {"a/length": "sum"}}, "twice"),
    ):
        with raises(ValueError, message):
            EpisodeMetrics(2, autoreset="never", **options)
    metric = EpisodeMetrics(2, autoreset="never", extras={"x": "sum"}, groups=[1, 2])
    for extras, message in (
        (None, "extras"),
        ({"x": [1.0]}, "`x`"),
        ({"x": [1, 2], "y": 1}, "'y'"),
    ):
        with raises(ValueError, message):
            metric.update([0, 0], [0, 0], False, extras=extras)
    with raises(ValueError, "`truncated`"):
        metric.update([0, 0], [0, 0], True, extras={"x": (1, 2)})
    other = EpisodeMetrics(2, autoreset="never", extras={"x": "sum"}, groups=[2, 1])
    with raises(ValueError, "`groups`"):
        metric.load_state_dict(saved(other))


def own_groups(rank, world, window):
    groups = [["a", "b"], ["c", "a"], None][rank]
    metric = EpisodeMetrics(2, autoreset="same_step", groups=groups, window=window)
    metric.update([[100.0] * 2, [rank, 10.0 + rank]], [[1, 1]] * 2, False)
    return {key: x for key, x in numbers(metric.compute()).items() if "/return" in f"/{key}"}


def test_ranks_with_different_groups():
    newest = {"return": 6, "a/return": 5.5, "b/return": 10, "c/return": 1}
    newest["mean_over_groups/return"] = 5.5
    whole = {key: (x + 100) / 2 for key, x in newest.items()}
    assert run_ranks(3, both_windows) == [[pytest.approx(newest), whole]] * 3


def both_windows(rank, world):
    return [own_groups(rank, world, window) for window in (1, None)]


def test_a_dropped_episode_uses_up_its_number():
    tracker = EpisodeTracker(2, autoreset="next_step")
    tracker.update([1.0, 1.0], [False, True], [False, False])
    tracker.restart()
    done = tracker.update([2.0, 3.0], [True, True], [True, False])
    assert rows(done) == [(0, 1, 2.0, 2.0, 1, False), (1, 1, 3.0, 3.0, 1, False)]


@pytest.mark.parametrize("reward", [math.nan, math.inf, 1e30])
def test_a_wild_reward_stays_in_its_episode(reward):
    block = [[reward], [1.0], [0.25], [0.5]], [[0], [1], [0], [1]], [[0]] * 4
    assert EpisodeTracker(1, autoreset="same_step").update(*block).episode_return[1] == 0.75
    metric = EpisodeMetrics(1, autoreset="same_step")
    result, described = numbers(metric(*block)), numbers(metric.describe()["return"])
    assert (result["length"], result["episodes"], described["min"]) == (2, 2, 0.75)
    assert described["nonfinite"] == (reward != 1e30)
    assert result["return"] == pytest.approx(reward / 2, nan_ok=True)


def test_the_quota_does_not_favour_short_episodes():
    metric, steps = EpisodeMetrics(2, autoreset="same_step", episodes_per_env=1), 0
    while not metric.finished:
        steps += 1
        metric.update([1.0, 1.0], [True, steps == 9], [False, False])
    assert (metric.compute()["length"], metric.compute()["episodes"]) == (5, 2)


def test_agents_have_their_own_returns():
    metric = EpisodeMetrics(1, autoreset="same_step", gamma=0.5, agent_ids=["a", "b"])
    metric.update([[1.0, math.nan]], [False], [False])
    metric.update([[[2.0, 1.0]], [[4.0, 8.0]]], [[True], [False]], [[True], [True]])
    expected = {"return/a": 3.5, "return/b": math.nan, "discounted_return/a": 3.0}
    expected |= {"discounted_return/b": math.nan, "length": 1.5, "truncation_rate": 0.5}
    np.testing.assert_equal(numbers(metric.compute()), expected | {"episodes": 2})
    assert metric.describe()["return/b"]["mean"] == 8


def test_running_episodes_are_not_merged_and_need_the_same_environments():
    metric, other = (EpisodeMetrics(envs, autoreset="disabled") for envs in (1, 2))
    other.update([5.0, 7.0], [False, True], [False, False])
    metric.merge_state(other)
    with raises(ValueError, "`num_envs` is 1 here, but 2"):
        metric.load_state_dict(saved(other))
    metric.update([1.0], [True], [False])
    assert metric.compute()["return"] == 4


def own_environments(rank, world):
    block = [x[:, [slice(0, 1), slice(1, 5)][rank]] for x in stream(0, 40, 5)]
    metric = EpisodeMetrics(block[0].shape[1], autoreset="next_step", gamma=0.9)
    for steps in (slice(0, 17), slice(17, 40)):
        metric.update(*(x[steps] for x in block))
        result = metric.compute()
    return numbers(result)


def test_ranks_with_different_numbers_of_environments():
    loop = oracles.Episodes(5, "next_step", 0.9)
    loop.update(*stream(0, 40, 5))
    assert run_ranks(2, own_environments) == [pytest.approx(oracles.episode_means(loop.done))] * 2


@pytest.mark.parametrize("cls", [EpisodeMetrics, EpisodeTracker])
def test_bad_arguments(cls):
    with raises(TypeError, "autoreset"):
        cls(2)
    with raises(ValueError, "autoreset"):
        cls(2, autoreset="auto")
    with raises(ValueError, "num_envs"):
        cls(0, autoreset="disabled")
    episodes = cls(2, autoreset="disabled")
    with raises(ValueError, "`terminated`.*got \\[2, 3\\]"):
        episodes.update(*np.zeros((3, 2, 3)))
    with raises(ValueError, "`rewards`"):
        episodes.update(np.zeros((2, 2)), *np.zeros((2, 2)))
    with raises(ValueError, "`mask`"):
        episodes.restart([0])
