import io
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rri_metrics.compare import compare_policies
from rri_metrics.compare._stats.student import holm
from tests.support import raises, unchecked

pytestmark = pytest.mark.filterwarnings("error", "ignore:No interval, since")


def one_per_scene(**policies):
    rows = [(name, i, x) for name, scores in policies.items() for i, x in enumerate(scores)]
    return pd.DataFrame(rows, columns=["policy", "scene", "rri"])


@pytest.fixture
def rows():
    """Twelve scenes with one to four rows each."""
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        [
            (policy, scene, gain + 0.1 * scene + generator.normal(0, 0.2))
            for policy, gain in {"random": 0, "greedy": 0.2, "oracle": 1}.items()
            for scene in range(12)
            for _ in range(generator.integers(1, 5))
        ],
        columns=["policy", "scene", "rri"],
    )


def scene_means(rows, policy):
    own = rows[rows.policy == policy]
    return np.array([own.rri[own.scene == scene].mean() for scene in range(12)])


@pytest.mark.parametrize("confidence", [0.95, 0.8])
def test_agrees_with_scipy_on_scene_means(rows, confidence):
    result = compare_policies(rows, "rri", baseline="random", confidence=confidence, interval="t")
    assert result.notes == ()
    assert list(result.summary) == ["mean", "low", "high", "units", "rows"]
    assert list(result.differences.index) == ["greedy", "oracle"]
    baseline = scene_means(rows, "random")
    for policy in "greedy", "oracle":
        means = scene_means(rows, policy)
        interval = stats.ttest_1samp(means, 0).confidence_interval(confidence)
        expected = [means.mean(), *interval, 12, (rows.policy == policy).sum()]
        assert list(result.summary.loc[policy]) == pytest.approx(expected, rel=1e-12)
        test = stats.ttest_rel(means, baseline)
        low, high = test.confidence_interval(confidence)
        assert result.differences.loc[policy].to_dict() == pytest.approx(
            {
                "difference": (means - baseline).mean(),
                "low": low,
                "high": high,
                "p_value": test.pvalue,
                "p_adjusted": test.pvalue * (2 if policy == "oracle" else 1),
                "wins": (means > baseline).sum(),
                "ties": 0,
                "losses": (means < baseline).sum(),
                "units": 12,
            },
            rel=1e-9,
            abs=0,
        )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scores_of_any_size(rows, scale):
    plain = compare_policies(rows, "rri").summary["low"]
    scaled = compare_policies(rows.assign(rri=rows.rri * scale), "rri").summary["low"]
    np.testing.assert_allclose(scaled / scale, plain)


def test_holm_worked_example():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    np.testing.assert_allclose(adjusted, [0.03, 0.06, np.nan, 0.06, 0.02])
    assert holm(np.array([0.6, 0.7])).tolist() == [1, 1]


def test_lower_is_better_swaps_wins_and_losses_only():
    rows = one_per_scene(a=[1, 2, 3, 4], b=[0, 1, 3, 7])
    higher = compare_policies(rows, "rri", baseline="a").differences.loc["b"]
    lower = compare_policies(rows, "rri", baseline="a", higher_is_better=False).differences.loc["b"]
    assert (higher.wins, higher.ties, higher.losses) == (1, 1, 2)
    assert lower.to_dict() == {**higher, "wins": 2, "losses": 1}


def test_rounding_is_no_win():
    rows = pd.concat([one_per_scene(a=[0.1, 1], b=[0.15, 1]), one_per_scene(a=[0.2], b=[0.15])])
    with pytest.warns(UserWarning, match="do not vary"):
        row = compare_policies(rows, "rri", baseline="a").differences.loc["b"]
    assert (row.difference, row.ties, row.p_value) == (0, 2, 1)


def test_no_bit_depends_on_row_order_or_label_type(rows):
    rows["policy"] = rows.policy.map({"random": 2, "greedy": 10, "oracle": 100})
    saved = io.StringIO(rows.sample(frac=1, random_state=0).to_csv())
    text = pd.read_csv(saved, converters={"policy": str, "scene": str, "rri": float})
    first, second = (compare_policies(table, "rri", baseline=2) for table in (rows, text))
    assert list(first.summary.index) == [2, 10, 100]
    assert list(second.summary.index) == ["2", "10", "100"]
    assert np.array_equal(first.summary, second.summary)
    assert np.array_equal(first.differences, second.differences)
    assert str(first) == str(second)


def test_an_ordered_categorical_sets_the_order(rows):
    order = ["random", "unused", "oracle", "greedy"]
    rows["policy"] = pd.Categorical(rows.policy, order, ordered=True)
    result = compare_policies(rows, "rri")
    assert list(result.summary.index) == ["random", "oracle", "greedy"]
    assert result.differences.empty


@pytest.mark.parametrize("dtype", ["bool", "boolean", "Int64", "float16", "object"])
def test_scores_of_any_real_type(dtype):
    rows = one_per_scene(a=[1, 0, 1, 1]).astype({"rri": dtype})
    assert compare_policies(rows, "rri").summary["mean"].item() == 0.75


def test_one_unit_gives_no_interval_and_says_why():
    rows = pd.concat([one_per_scene(a=[1], b=[2]), one_per_scene(a=[2], b=[4])])
    with pytest.warns(UserWarning, match="No interval, which takes two"):
        result = compare_policies(rows, "rri", baseline="a")
        fraction = result.recovered_fraction("b", oracle="b")
    assert result.differences.loc["b", "difference"] == 1.5
    assert result.differences.loc["b", ["low", "high", "p_value", "p_adjusted"]].isna().all()
    assert fraction.value == 1 and math.isnan(fraction.low)


def test_fieller_ends_are_where_the_t_test_turns(rows):
    fraction = compare_policies(rows, "rri", baseline="random").recovered_fraction(
        "greedy", oracle="oracle"
    )
    random, greedy, oracle = (scene_means(rows, name) for name in ("random", "greedy", "oracle"))
    assert fraction.value == pytest.approx((greedy - random).mean() / (oracle - random).mean())
    assert fraction.low < fraction.value < fraction.high
    for end in fraction.low, fraction.high:
        test = stats.ttest_rel(greedy - random, end * (oracle - random))
        assert test.pvalue == pytest.approx(0.05)
    assert str(fraction).endswith("%] of the gap, on 12 units")


@given(st.floats(-100, 100).filter(lambda scale: abs(scale) > 0.01), st.floats(-100, 100))
def test_the_fraction_has_no_scale(scale, shift):
    rows = one_per_scene(a=[1, 2, 4], b=[3, 3, 7], o=[6, 8, 9])
    with unchecked():
        plain, moved = (
            compare_policies(table, "rri", baseline="a").recovered_fraction("b", oracle="o")
            for table in (rows, rows.assign(rri=rows.rri * scale + shift))
        )
    assert (moved.value, moved.low, moved.high) == pytest.approx((0.375, plain.low, plain.high))


@pytest.mark.parametrize(("oracle", "value"), [([2, 1, 5], 6), ([2, 1, 4], math.nan)])
def test_an_uncertain_gap_has_no_bounds(oracle, value):
    result = compare_policies(
        one_per_scene(a=[1, 2, 4], b=[3, 3, 7], o=oracle), "rri", baseline="a"
    )
    with pytest.warns(UserWarning, match="too uncertain for a bounded interval"):
        fraction = result.recovered_fraction("b", oracle="o")
    assert fraction.value == pytest.approx(value, nan_ok=True)
    assert (fraction.low, fraction.high) == (-math.inf, math.inf)
    assert "too uncertain" in str(fraction)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (dict, {}, "`table` to be a DataFrame"),
        (lambda t: t[:0], {}, "to have rows"),
        (lambda t: t, {"unit": "room"}, "`unit=` to name one of the columns 'policy', 'scene'"),
        (lambda t: t, {"unit": "policy"}, "another column"),
        (lambda t: t, {"baseline": "Random"}, "one of 'greedy', 'oracle', 'random'"),
        (lambda t: t, {"confidence": 95}, "between 0 and 1, got 95"),
        (lambda t: t, {"higher_is_better": "no"}, "one of 'rri', got 'no'"),
        (lambda t: t.assign(rri="high"), {}, "real numbers.*'high'"),
        (lambda t: t.assign(rri=1j), {}, "real numbers"),
        (lambda t: t.assign(scene=t.scene.where(t.index != 3)), {}, "'scene', got none in row 3"),
    ],
)
def test_bad_arguments(rows, change, options, message):
    with raises(ValueError, message):
        compare_policies(change(rows), "rri", **options)


def test_the_fraction_needs_a_baseline_and_another_oracle(rows):
    with raises(ValueError, "pass `baseline`"):
        compare_policies(rows, "rri").recovered_fraction("greedy", oracle="oracle")
    with raises(ValueError, "`oracle=` to be another policy"):
        compare_policies(rows, "rri", baseline="random").recovered_fraction(
            "greedy", oracle="random"
        )


def test_what_is_left_out_is_reported():
    rows = one_per_scene(a=[1, 2, 4, 50], b=[2, 4, 7, math.inf, math.nan], c=[math.nan])
    with pytest.warns(UserWarning) as caught:
        result = compare_policies(rows, "rri", baseline="a", failed="drop")
    assert tuple(str(warning.message) for warning in caught) == result.notes
    assert result.notes == (
        "Left out 1 scene on which no policy has a score: scene '4'.",
        "Left out 2 failures: policy 'b', scene '3' has a NaN or infinite value; "
        "policy 'c', scene '0' has a NaN or infinite value.",
        "Left out what not all policies have (missing for 'b'): scene '3'.",
        "No result for lack of scores on some or every scene: 'c'.",
    )
    assert result.summary["rows"].tolist() == [3, 3, 0]
    assert result.summary.loc["c", ["mean", "low", "high"]].isna().all()
    b = result.differences.loc["b"]
    assert (b.difference, b.units, b.p_adjusted) == (2, 3, b.p_value)
    assert result.plot()[1].get_yticklabels()[1].get_text() == "c"


def test_the_fraction_uses_the_units_of_all_three():
    rows = one_per_scene(a=[1, 2, 4, 0], b=[3, 3, 7, 1], o=[6, 8, 9])
    with pytest.warns(UserWarning, match="missing for 'o'"):
        fraction = compare_policies(rows, "rri", baseline="a").recovered_fraction("b", oracle="o")
    assert (fraction.value, fraction.units) == (0.375, 3)


def test_a_score_without_a_direction_has_no_wins(rows):
    result = compare_policies(rows.rename(columns={"rri": "length"}), "length", baseline="random")
    assert "wins" not in result.differences and "better" not in str(result)


def test_an_unknown_option_is_a_type_error(rows):
    with raises(TypeError, "unexpected keyword argument 'faild'"):
        compare_policies(rows, "rri", faild=0)
