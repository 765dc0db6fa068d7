"""How a table is read: roles, hidden factors, units and directions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rri_metrics.compare import compare_policies, final_scores, policy_table
from rri_metrics.compare._study.names import is_own_key
from rri_metrics.compare._study.study import resolve
from tests.support import raises, unchecked

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def crossed(seed=0, /, **sizes):
    """Every combination of labels, with a random score."""
    labels = [range(size) if isinstance(size, int) else size for size in sizes.values()]
    table = pd.MultiIndex.from_product(labels, names=list(sizes)).to_frame(index=False)
    return table.assign(score=np.random.default_rng(seed).random(len(table)))


def means(table, **options):
    return compare_policies(table, "score", **options).summary["mean"].tolist()


@pytest.mark.parametrize(
    "names",
    [
        {"policy": "Algo", "task": "env_id", "seed": "trial", "step": "time/total_timesteps"},
        {"policy": "METHOD", "task": "game", "seed": "run_id", "step": "_step"},
        {"policy": "Policy", "task": "environment", "seed": "Seed", "step": "TotalEnvInteracts"},
    ],
)
def test_roles_go_by_other_names(names):
    table = crossed(policy=2, task=2, seed=3, step=4)
    assert policy_table(table.rename(columns=names), "score").frame.equals(
        policy_table(table, "score").frame
    )


def test_the_usual_name_comes_first_and_two_others_are_in_doubt():
    table = crossed(policy=2, seed=3, global_step=4)
    table = table.assign(run_id=table.seed + 10, _step=table.index, algo="same")
    roles = resolve(table, "score", {}).roles
    assert (roles.policy, roles.run, roles.step) == (("policy",), ("seed",), ("global_step",))
    with raises(ValueError, "'global_step', 'env_steps' could each be the step.*`step=None`"):
        means(table.assign(env_steps=table.global_step))


def test_none_gives_a_role_up():
    table = crossed(policy=2, task=2, seed=3, step=4)
    pooled = table.groupby("policy").score.mean().tolist()
    assert means(table, task=None, step=None) == pytest.approx(pooled)
    assert means(table, policy=None, step=None) == pytest.approx([table.score.mean()])


def test_steps_count_only_if_some_run_has_several():
    table = crossed(policy=2, seed=3)
    assert means(table.assign(step=[1, 5, 900, 2, 3, 4])) == means(table)
    assert means(table.assign(step="final")) == means(table)
    with raises(ValueError, "real numbers.*`step=None`"):
        means(crossed(policy=2, seed=3, step=["first", "last"]))
    with raises(ValueError, "a column of steps among .* Name it with `step=`"):
        means(table, at=5)


def test_a_role_may_be_several_columns():
    table = crossed(policy=["ppo"], lr=[0.1, 0.01], seed=3)
    table = pd.concat([table, crossed(policy=["random"], seed=3)])
    result = compare_policies(table, "score", policy=["policy", "lr"], baseline="ppo, lr=0.1")
    assert list(result.summary.index) == ["ppo, lr=0.01", "ppo, lr=0.1", "random"]


def test_a_scene_belongs_to_its_task():
    summary = compare_policies(crossed(policy=2, task=3, scene=4), "score").summary
    assert summary.units.tolist() == [12, 12]


def test_labels_that_differ_in_form_are_one_and_in_case_an_error():
    same = ["caf\u00e9 au lait", "cafe\u0301\u00a0au lait", " caf\u00e9  au\u202flait"]
    table = crossed(policy=same, scene=3)
    assert list(compare_policies(table, "score").summary.index) == same[:1]
    for other in "Greedy", "greedy.", "\uff47reedy":
        with raises(ValueError, "differ only in case or a final dot"):
            means(crossed(policy=["greedy", other], scene=3))


def with_run_ids(table):
    return table.assign(seed=table.groupby(["lr", "seed"]).ngroup())


def at_own_steps(table):
    return table.assign(step=table.step * 100 + 1 + table.lr + 7 * table.seed)


@pytest.mark.parametrize(
    ("table", "offers"),
    [
        (crossed(policy=2, lr=2, seed=3), ["policy", "scene", "step", "repeats"]),
        (crossed(policy=2, lr=["a", "b"], seed=2), ["policy", "scene", "repeats"]),
        (crossed(policy=2, lr=2, scene=10)[1:], ["policy", "scene", "run", "step", "repeats"]),
        (crossed(policy=2, lr=2, seed=3, step=4), ["policy", "scene", "repeats"]),
        (at_own_steps(crossed(policy=2, lr=2, seed=3, step=4)), ["policy", "scene", "repeats"]),
        (with_run_ids(crossed(policy=2, lr=3, seed=2)), ["policy", "repeats"]),
        (with_run_ids(crossed(policy=2, lr=3, seed=2, scene=5)), ["policy", "repeats"]),
        (with_run_ids(crossed(policy=2, lr=3, seed=2, task=2, step=3)), ["policy", "repeats"]),
        (crossed(policy=1, lr=3, seed=5)[1:], ["policy", "scene", "step", "repeats"]),
        (with_run_ids(crossed(policy=1, lr=[0.1, 0.2], seed=5)[1:]), ["policy", "repeats"]),
        (
            crossed(policy=1, lr=["train", "test"], seed=2, step=9).query(
                "lr == 'train' or step % 3 == 2"
            ),
            ["policy", "scene", "repeats"],
        ),
        (crossed(policy=1, lr=3, row=2).drop(columns="row"), ["policy", "repeats"]),
        (crossed(policy=2, seed=2, lr=4).eval("lr = lr + 10 * seed"), ["scene", "step", "repeats"]),
    ],
)
def test_a_hidden_factor_is_refused_with_what_fits(table, offers):
    with raises(ValueError, "Column 'lr' ") as caught:
        means(table)
    assert [part.name for part in caught.value.args if not isinstance(part, str)] == offers
    assert len(means(table, repeats="lr")) == table.policy.nunique()


@pytest.mark.parametrize(
    "column",
    [
        "Unnamed: 0",
        "",
        "wall_time",
        "path_length",
        "val/regret",
        "views_to_80_percent",
        "Episode",
        "rollout",
    ],
)
def test_some_columns_are_no_factors(column):
    table = crossed(**{"policy": 2, "scene": 5, column: 3})
    assert means(table) == pytest.approx(table.groupby("policy").score.mean().tolist())


def test_episodes_are_repeats_only_beside_scenes_or_steps():
    with raises(ValueError, "Column 'episode'"):
        means(crossed(policy=2, seed=3, episode=5))
    assert len(means(crossed(policy=2, seed=3, step=2, episode=5))) == 2


def test_a_missing_policy_is_one_policy_unless_a_column_might_name_it():
    table = crossed(seed=5)
    assert means(table) == pytest.approx([table.score.mean()])
    with raises(ValueError, 'may be the policy.*`policy="agent"`'):
        means(table.assign(agent=list("aaabb")))


DESIGNS = [
    {"policy": 3, "seed": 5},
    {"policy": 2, "seed": 3, "row": 10},
    {"policy": 2, "task": 4, "seed": 4},
    {"policy": 2, "scene": 12, "row": 2},
    {"policy": 2, "scene": 12, "seed": 4},
    {"policy": 2, "seed": 4, "step": 10},
    {"policy": 2, "seed": 3, "step": 5, "row": 2},
    {"policy": 2, "scene": 6, "rollout": 2, "step": 5},
]


@pytest.mark.parametrize("design", DESIGNS, ids=" ".join)
def test_other_scores_beside_raise_no_false_alarm(design):
    for seed in range(15):
        table, rng = crossed(seed, **design), np.random.default_rng(seed)
        rows = len(table)
        beside = table.drop(columns="row", errors="ignore").assign(
            reward=rng.normal(size=rows),
            success=rng.random(rows) < 0.5,
            moves=rng.poisson(40, rows),
            sparse=np.where(rng.random(rows) < 0.5, rng.random(rows), np.nan),
            family=table.get("task", table.get("scene", table.policy)) // 2,
            size=table.policy * 10,
            path=[[1, 2]] * rows,
            host="one",
        )
        with unchecked():
            assert len(resolve(beside, "score", {}).scores) == 1


def test_rows_of_other_scores_make_no_factor():
    """Lightning's CSVLogger writes a row for each call."""
    table = crossed(policy=2, seed=3, step=4)
    mixed = pd.concat([table, table.assign(score=np.nan, lr=0.1)])
    assert means(mixed) == means(table)


def test_repeats_are_averaged_first_and_then_a_scenes_runs():
    rows = [(0, 0, 0.0)] * 9 + [(0, 1, 1.0), (1, 0, 2.0)]
    table = pd.DataFrame(rows, columns=["scene", "seed", "score"])
    result = compare_policies(table, "score")
    assert result.summary["mean"].item() == (0.5 + 2) / 2
    assert "one unit per scene: 2 scenes, 1 to 10 rows each" in str(result)


@pytest.mark.parametrize(
    ("unit", "test"),
    [("scene", stats.ttest_rel), ("building", stats.ttest_rel), ("seed", stats.ttest_ind)],
)
def test_any_column_can_be_the_unit(unit, test):
    table = crossed(policy=2, scene=12, seed=3).eval("building = scene // 3")
    a, b = table.groupby(["policy", unit]).score.mean().to_numpy().reshape(2, -1)
    result = compare_policies(table, "score", baseline=0, unit=unit, interval="t")
    expected = test(b, a, **({"equal_var": False} if unit == "seed" else {}))
    assert result.differences.p_value.item() == pytest.approx(expected.pvalue)
    assert f"one unit per {unit}" in str(result)


def test_runs_are_paired_only_on_request():
    table = crossed(policy=2, seed=6)[:-1]
    a, b = (own.score.to_numpy() for _, own in table.groupby("policy"))
    for paired, test in (
        (None, stats.ttest_ind(b, a, equal_var=False)),
        (True, stats.ttest_rel(b, a[:5])),
    ):
        result = compare_policies(table, "score", baseline=0, paired=paired)
        assert result.differences.p_value.item() == pytest.approx(test.pvalue)


def test_steps_can_be_the_units():
    table = crossed(policy=2, step=9).assign(step=lambda rows: rows.index)
    result = compare_policies(table, "score", unit="step", paired=False)
    assert result.summary.units.tolist() == [9, 9]


def test_tasks_with_their_own_scales_are_not_pooled(tmp_path):
    table = crossed(policy=2, task=2, seed=3).eval("score = score * 10 ** task")
    with raises(ValueError, 'own scale.*`normalize=`.*`same_scale=True`.*`unit="task"`'):
        means(table)
    (tmp_path / "ends.csv").write_text("task,low,high\n0,0,1\n1,0,10\n")
    expected = means(crossed(policy=2, task=2, seed=3))
    assert means(table, normalize=tmp_path / "ends.csv") == pytest.approx(expected)
    with raises(ValueError, "one score with `normalize=`"):
        policy_table(table.assign(other=1), ["score", "other"], normalize={0: (0, 1), 1: (0, 9)})


def test_ends_that_fall_make_higher_better():
    table = pd.DataFrame({"policy": list("aabb"), "seed": [0, 1] * 2, "cost": [2, 3, 8, 9]})
    for ends, arrow in ((10, 0), "↑"), ((0, 10), "↓"):
        result = policy_table(table, "cost", normalize={"any": ends})
        assert result.frame.best.tolist() == [True, False] and arrow in str(result)


@pytest.mark.parametrize(
    ("arrow", "names"),
    [
        ("↑", "total_reward return AverageEpRet coverage completion_ratio terror lossless f_score"),
        ("↓", "path_length val/rank Errors train/losses RMSE l2_distance loss/total numCollisions"),
        ("", "accuracy completeness episode_length steps total Overall error_removed"),
        ("", "collision_free_rate rank_correlation valid_steps views_to_80_percent"),
    ],
)
def test_a_name_says_which_way_is_better(arrow, names):
    table = crossed(policy=2, scene=3).eval("score = score + policy")
    for name in names.split():
        named = table.rename(columns={"score": name})
        result = policy_table(named, name)
        assert str(result).splitlines()[1].split() == ["policy", name, *arrow]
        assert result.frame.best.tolist() == [arrow == "↓", arrow == "↑"]
        assert policy_table(named, name, lower_is_better=name).frame.best[0]
        assert policy_table(named, name, higher_is_better=[name]).frame.best[1]


@given(st.integers(0, 999), st.sampled_from(DESIGNS))
def test_no_bit_depends_on_the_order_of_the_rows(seed, design):
    table = crossed(seed, **design).drop(columns="row", errors="ignore")
    shuffled = table.sample(frac=1, random_state=seed)
    with unchecked():
        first, second = (compare_policies(x, "score", baseline=0) for x in (table, shuffled))
    assert first.summary.equals(second.summary) and first.differences.equals(second.differences)


def test_final_scores_keep_the_columns_and_their_types():
    table = crossed(algo=["b", "a"], env=2, seed=2, step=3).assign(other=1.0)
    table["algo"] = pd.Categorical(table.algo, ["b", "a"], ordered=True)
    expected = table[table.step == 2].drop(columns="step").reset_index(drop=True)
    assert final_scores(table, ["score", "other"]).equals(expected)
    by_seed = final_scores(table, "score", labels="seed")
    assert by_seed.score.tolist() == pytest.approx(expected.groupby("seed").score.mean().tolist())


def test_every_key_of_our_metrics_is_known_by_name():
    from rri_metrics import (
        CandidateRankingMetrics,
        EpisodeMetrics,
        PathMetrics,
        SelectedRolloutMetrics,
        SelectionMetrics,
    )

    metrics = [
        SelectedRolloutMetrics(),
        CandidateRankingMetrics(),
        SelectionMetrics(),
        PathMetrics(),
    ]
    for metric in *metrics, EpisodeMetrics(1, autoreset="same_step"):
        assert [key for key in metric.compute() if not is_own_key(key)] == []


def test_a_failed_run_hides_no_sweep():
    table = crossed(policy=1, lr=[False, True], seed=5)
    with raises(ValueError, "Column 'lr'"):
        means(table.assign(score=table.score.where(table.index > 0)), failed=0)


def test_the_remedy_keeps_the_repeats_that_were_given():
    with raises(ValueError, r'`repeats=\["level", "trial_number"\]`'):
        means(crossed(policy=2, seed=3, level=2, trial_number=2), repeats="level")


def test_outcomes_with_few_values_seldom_look_like_a_sweep():
    table, rng, refused = crossed(policy=4, seed=4), np.random.default_rng(0), 0
    for _ in range(40):
        beside = {
            "collisions": rng.poisson(1, 16),
            "status": rng.choice(["ok", "timeout"], 16),
            "falls": rng.poisson(1, 16),
            "ep_len": rng.choice([500, 1000], 16, p=[0.3, 0.7]),
        }
        try:
            with unchecked():
                resolve(table.assign(**beside), "score", {})
        except ValueError:
            refused += 1
    assert refused <= 2


def test_unpaired_scenes_must_be_spread_alike_over_the_tasks():
    table = crossed(policy=2, task=2, scene=6).query("policy == task or scene < 2")
    with raises(ValueError, 'spread differently over the tasks.*`by="task"`'):
        policy_table(table, "score", paired=False)
    assert len(policy_table(table, "score", paired=False, by="task").frame) == 4
