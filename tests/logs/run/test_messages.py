import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rri_metrics.logs import RLRun
from tests.logs.run.test_run import columns
from tests.support import raises, unchecked

ORDERED, UNORDERED = "ORDERING_MODE_ABSOLUTE_ORDERED", "ORDERING_MODE_ABSOLUTE_UNORDERED"
OWN = {"treatMinorsAsFlatSteps": True}


def message(*batches, **fields):
    series = {"metricName": "x", "environmentId": "e", "scale": "ENVIRONMENT_STEP"}
    return {"rlSeries": [{**series, "ordering": ORDERED, "rlStepBatches": [*batches], **fields}]}


def batch(rl_step, first, values, **fields):
    return {"rlStep": str(rl_step), "firstMinorStep": str(first), "values": values, **fields}


def exported_batches(run):
    return [b for m in run.export() for s in m.get("rlSeries", []) for b in s["rlStepBatches"]]


def test_messages_come_out_as_they_went_in(run):
    attributes = [
        {"path": "a", "stringValue": "maze"},
        {"path": "b", "intValue": str(2**63 - 1)},
        {"path": "c", "floatValue": "NaN"},
        {"path": "d", "boolValue": False},
    ]
    time = {"timestampMillis": "1759233600000"}
    scattered = {"minorSteps": ["9", "4"], "valuesF32": [0.5, 2.0], "timestampsMillis": ["2", "1"]}
    messages = [
        {
            "envAttrUpdates": [
                {"environmentId": "e", "attributes": attributes[:1]},
                {"environmentId": "e", "episode": "0", "attributes": attributes},
            ]
        },
        message(batch(2**60 + 1, 0, ["NaN", "Infinity", "-Infinity", 0.1], episode="41", **time)),
        message({"rlStep": "3", **scattered}, scale="EPISODE", ordering=UNORDERED),
        message(batch(0, 1012, [1.0], **OWN, **time), labels={"policy": "greedy"}),
        message(batch(0, 0, [1.0], episode="0", envStepsFromOne=True, **time), metricName="y"),
    ]
    assert [run.apply(update).stored for update in messages] == [0, 4, 2, 1, 1]
    assert json.loads(json.dumps(list(run.export()), allow_nan=False)) == messages
    assert math.isnan(columns(run, scale="ENVIRONMENT_STEP")["value"][0])
    assert columns(run, "y")["env_step"] == [1]


def test_other_spellings_that_protobuf_allows(run):
    point = {"first_minor_step": 4.0, "values": [], "values_f32": [1, "2.5e0"], "episode": None}
    run.apply(message(point, scale="EPISODE", ordering=2, environmentId="a/b"))
    assert columns(run, env="a-b") == {"value": [1, 2.5], "rl_step": [0, 0], "episode": [4, 5]}


def test_duplicates_are_dropped_and_reported(run):
    run.apply(message(batch(5, 0, [1, 2])))
    report = run.apply(message(batch(4, 7, [0]), batch(5, 1, [0, 3]), batch(6, 0, [4])))
    assert (report.stored, report.duplicates) == (2, 2)
    dropped = [(b["rlStep"], b["firstMinorStep"]) for b in report.dropped[0]["rlStepBatches"]]
    assert dropped == [("4", "7"), ("5", "1")]
    assert columns(run) == {
        "value": [1, 2, 3, 4],
        "rl_step": [5, 5, 5, 6],
        "env_step": [0, 1, 2, 3],
    }


def test_unordered_steps_are_counted_in_their_own_order(run):
    run.apply(message(batch(0, 2, [3, 4]), ordering=UNORDERED))
    assert run.apply(message(batch(0, 0, [1, 2, 0]), ordering=UNORDERED)).duplicates == 1
    assert (columns(run)["value"], columns(run)["env_step"]) == ([1, 2, 3, 4], [0, 1, 2, 3])


@pytest.mark.parametrize("first", [0, 2])
def test_a_new_episode_may_go_on_with_the_minor_steps_or_start_them_again(run, first):
    run.apply(message(batch(0, 0, [1, 2], episode="0"), batch(0, first, [3], episode="1")))
    assert columns(run)["env_step"] == [0, 1, 0]


def test_a_restart_goes_before_the_duplicate_rule_but_not_before_the_rl_step(run):
    run.apply(message(batch(5, 0, [1, 2, 3], episode="0", **OWN)))
    assert run.apply(message(batch(4, 0, [0], episode="0", **OWN))).duplicates == 1
    assert columns(run)["value"] == [1, 2, 3]
    assert run.apply(message(batch(5, 0, [7], episode="0", **OWN))).duplicates == 0
    assert columns(run)["value"] == [7]


def test_a_retry_is_no_restart_even_after_reopening(tmp_path):
    update = message(batch(0, 1, [2, 3], episode="0", **OWN))
    with RLRun(tmp_path / "run.db") as run:
        run.apply(message(batch(0, 0, [1], episode="0", **OWN)))
        run.apply(update)
    with RLRun(tmp_path / "run.db") as run:
        assert run.apply(update)[:2] == (0, 2)
        assert columns(run)["value"] == [1, 2, 3]


def test_export_cuts_batches_at_10000_values(run):
    for part in np.split(np.arange(25_000.0), 5):
        run.log_env_steps("x", part, env="e", rl_step=0, episode=0)
        run.flush()
    run.log_env_steps("x", 1.0, env="e", rl_step=0, episode=1)
    cuts = [(b["firstMinorStep"], len(b["values"])) for b in exported_batches(run)]
    assert cuts == [("0", 10_000), ("10000", 10_000), ("20000", 5000), ("25000", 1)]
    with RLRun() as copy, unchecked():
        for update in run.export():
            copy.apply(update)
        assert copy.to_frame().equals(run.to_frame())


def attributes(*items):
    return {"envAttrUpdates": [{"environmentId": "e", "attributes": [*items]}]}


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        ({"series": [{}]}, "got `series`"),
        (message(points=[{}]), "got `points`"),
        (message(environmentId=None), "`environmentId`"),
        (message(environmentId="e" * 129), "128 bytes"),
        (message(scale="ML_STEP"), "`scale`"),
        (message(ordering="ORDERING_MODE_RELATIVE_ORDERED"), "`ordering`"),
        (message(rlStepBatches={}), "a list"),
        (message([]), "a JSON object"),
        (message(batch(0, 0, [1], valuesF32=[1])), "exactly one of values, valuesF32"),
        (message(batch(0, 0, [])), "exactly one of values, valuesF32"),
        (message({"values": [1]}), "exactly one of firstMinorStep"),
        (message({"values": [1], "minorSteps": ["0", "1"]}), "one for each of 1 values"),
        (message(batch(0, 0, [1], timestampMillis=1, timestampsMillis=[1])), "exactly one"),
        (message(batch(0, 0, [0.0] * 10_001)), "at most 10,000"),
        *((message(batch(0, 0, [value])), "`values`") for value in [None, True, "x", "1e999"]),
        (message({"firstMinorStep": 0, "valuesF32": [1e39]}), "fit float32"),
        *((message(batch(step, 0, [1])), "`rlStep`") for step in [-1, 1.5, 2**63, "1_0"]),
        (message(batch(0, 0, [1], episode="0"), scale="EPISODE"), "as minor steps"),
        (message(batch(0, 0, [1], treatMinorsAsFlatSteps="false")), "JSON bool"),
        (message(batch(0, 0, [1], **OWN), ordering=UNORDERED), "to be ordered"),
        (message(batch(0, 0, [1], envStepsFromOne=True)), "to have episodes"),
        (message(batch(0, 0, [1]), batch(1, 0, [1], episode="0")), "keep episodic"),
        (message(batch(0, 0, [1]), batch(1, 5, [1], **OWN)), "keep own_numbering"),
        (attributes({"path": "latest_episode", "intValue": "1"}), "reserved"),
        (attributes({"path": "a", "intValue": "1", "boolValue": True}), "exactly one"),
        (attributes({"path": "a", "stringValue": 1}), "JSON str"),
    ],
)
def test_a_refused_message_stores_nothing(run, bad, text):
    good = message(batch(0, 0, [1]), metricName="y") | attributes({"path": "b", "intValue": 1})
    with raises(ValueError, text):
        run.apply({field: good.get(field, []) + bad.get(field, []) for field in good | bad})
    assert (run.list_series(), run.environments()) == ([], [])


class Model:
    """The rules of a series, one point at a time. A point is (episode, rl_step, minor, value)."""

    def __init__(self, kind, ordered):
        self.kind, self.ordered, self.points = kind, ordered, []

    def add(self, rl_step, episode, minor, value):
        """Whether the point was stored."""
        if any(rl_step < point[1] for point in self.points):
            return False
        if self.kind == "episodes":
            episode, rivals = minor, [point[2] for point in self.points]
        else:
            same = [point for point in self.points if point[0] == episode]
            rivals = [point[2] for point in same if self.kind == "own" or point[1] == rl_step]
        is_behind = any(minor <= rival for rival in rivals)
        if self.kind == "own" and minor <= 1 and is_behind:
            self.points = [point for point in self.points if point[0] != episode]
        elif is_behind if self.ordered else minor in rivals:
            return False
        self.points.append((episode, rl_step, minor, value))
        return True

    def columns(self):
        episodes, rl_steps, minors, values = map(list, zip(*sorted(self.points), strict=True))
        result = {"value": values, "rl_step": rl_steps, "episode": episodes}
        counts = [episodes[:place].count(episode) for place, episode in enumerate(episodes)]
        return result | {"counted": {"env_step": counts}, "own": {"env_step": minors}}.get(
            self.kind, {}
        )


KINDS = [
    ("episodes", True),
    ("episodes", False),
    ("counted", True),
    ("counted", False),
    ("own", True),
]
STEPS = st.tuples(
    st.sampled_from([0, 0, 0, 1, -1]),
    st.integers(0, 2),
    st.lists(st.integers(0, 6), min_size=1, max_size=3),
)


@pytest.mark.parametrize(("kind", "ordered"), KINDS)
@given(st.lists(st.lists(STEPS, min_size=1, max_size=3), min_size=1, max_size=5))
def test_apply_follows_the_model_twice_in_a_row_and_through_export(kind, ordered, messages):
    model, rl_step, value = Model(kind, ordered), 20, 0
    scale = "EPISODE" if kind == "episodes" else "ENVIRONMENT_STEP"
    with RLRun() as run, RLRun() as copy, unchecked():
        for steps in messages:
            batches, outcomes = [], []
            for change, episode, minors in steps:
                rl_step, value = rl_step + change, value + 10
                values = [value + place for place in range(len(minors))]
                outcomes += [
                    model.add(rl_step, episode, *p) for p in zip(minors, values, strict=True)
                ]
                batches.append({"rlStep": rl_step, "minorSteps": minors, "values": values})
                batches[-1] |= {} if kind == "episodes" else {"episode": episode}
                batches[-1] |= OWN if kind == "own" else {}
            update = message(*batches, scale=scale, ordering=ORDERED if ordered else UNORDERED)
            assert run.apply(update)[:2] == (outcomes.count(True), outcomes.count(False))
            before = list(run.export())
            assert run.apply(update).stored == 0 and list(run.export()) == before
            assert columns(run) == model.columns()
        assert not any(copy.apply(update).duplicates for update in run.export())
        assert columns(copy) == model.columns() and list(copy.export()) == before


@pytest.mark.parametrize(("kind", "ordered"), KINDS)
@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0, 1, -1]),
            st.lists(st.tuples(*(st.integers(0, n) for n in (1, 2, 6))), min_size=1, max_size=3),
            st.sampled_from([False, False, True]),
        ),
        max_size=10,
    )
)
def test_vector_calls_follow_the_model_or_store_nothing(kind, ordered, calls):
    kept, rl_step, value = {0: [], 1: []}, 20, 0
    with RLRun() as run, unchecked():
        for change, points, flush in calls:
            rl_step, value, is_fine = rl_step + change, value + 10, True
            models = {env: Model(kind, ordered) for env in kept}
            for env, model in models.items():
                model.points = list(kept[env])
            for place, (env, episode, minor) in enumerate(points):
                if kind == "counted":
                    minor = value + place
                    is_fine &= not ordered or all(episode >= p[0] for p in models[env].points)
                is_fine &= models[env].add(rl_step, episode, minor, value + place)
            is_fine &= sum(p[3] >= value for m in models.values() for p in m.points) == len(points)
            envs, episodes, minors = zip(*points, strict=True)
            values = range(value, value + len(points))
            options = {"env": envs, "rl_step": rl_step, "ordered": ordered}
            try:
                if kind == "episodes":
                    run.log_episodes("x", values, episode=minors, **options)
                else:
                    own = minors if kind == "own" else None
                    run.log_env_steps("x", values, episode=episodes, env_steps=own, **options)
            except ValueError:
                assert not is_fine
            else:
                assert is_fine
                kept = {env: model.points for env, model in models.items()}
            if flush:
                run.flush()
        assert run.environments() == [str(env) for env in kept if kept[env]]
        for env in run.environments():
            model.points = kept[int(env)]
            assert columns(run, env=env) == model.columns()
