import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from rri_metrics import ScoreTable
from rri_metrics.geometry import Mesh
from rri_metrics.geometry.protocols import dtu, gennbv, nice_slam, tanks_and_temples
from tests.geometry.shapes import MAP_FRAME, SQUARE, on_sphere, uneven_square
from tests.support import raises

SEEDS = given(st.integers(0, 1000))


def tanks(prediction, truth):
    return tanks_and_temples(prediction, truth, threshold=0.1)


def floats(row):
    return {name: value.item() for name, value in row.items()}


def clouds(seed, scale):
    """Two clouds, each with repeats."""
    generator = np.random.default_rng(seed)
    return [scale * generator.normal(size=(n, 3))[generator.integers(n, size=n)] for n in (150, 90)]


def both_ways(prediction, truth):
    distances = cdist(prediction, truth)
    return distances.min(axis=1), distances.min(axis=0)


@SEEDS
def test_nice_slam_equals_brute_force(seed):
    there, back = both_ways(*clouds(seed, 0.1))
    expected = [100 * there.mean(), 100 * back.mean(), 100 * np.mean(back < 0.02)]
    found = floats(nice_slam(*clouds(seed, 0.1), align=False, threshold=0.02))
    assert list(found) == ["accuracy", "completion", "completion_ratio"]
    assert list(found.values()) == pytest.approx(expected, rel=1e-12)


@SEEDS
def test_gennbv_equals_brute_force(seed):
    prediction, truth = clouds(seed, 0.01)
    there, back = both_ways(list(set(map(tuple, prediction.round(2)))), truth)
    expected = 100 * (np.mean(there**2) + np.mean(back**2))
    assert floats(gennbv(prediction, truth)) == pytest.approx(
        {"chamfer": expected, "chamfer_m2": expected / 100}, rel=1e-12
    )


@SEEDS
def test_tanks_and_temples_equals_brute_force(seed):
    def thinned(cloud):
        voxels = defaultdict(list)
        for point in cloud:
            voxels[tuple(np.floor((point - cloud.min(axis=0) + 0.025) / 0.05))].append(point)
        return [np.mean(points, axis=0) for points in voxels.values()]

    p, r = (np.mean(own < 0.1) for own in both_ways(*map(thinned, clouds(seed, 0.1))))
    expected = {"precision": p, "recall": r, "fscore": 2 * p * r / (p + r)}
    assert floats(tanks(*clouds(seed, 0.1))) == pytest.approx(expected, rel=1e-12)


def test_dtu_thins_the_prediction_and_drops_far_distances():
    prediction = [[0, 0, 1]] * 50 + [[0, 0.19, 1], [0, 5, 3], [0, 0, 20]]
    found = floats(dtu(prediction, [[0, 0.095, 0], [0, 0.095, 0], [0, 5, 0], [50, 0, 0]]))
    near, high = math.hypot(1, 0.095), math.hypot(20, 0.095)
    assert high > 20
    accuracy, completeness = (near + 3) / 2, (2 * near + 3) / 3
    expected = [accuracy, completeness, (accuracy + completeness) / 2]
    assert list(found) == ["accuracy", "completeness", "overall"]
    assert list(found.values()) == pytest.approx(expected)


def test_dtu_follows_its_seed():
    prediction, truth = clouds(0, 0.3)
    first, again, other = (dtu(prediction, 10 * truth, seed=seed) for seed in (0, 0, 1))
    assert first == again != other


def test_a_distance_at_the_threshold_does_not_count():
    assert nice_slam([[0, 0, 0.05]], [[0, 0, 0]], align=False)["completion_ratio"] == 0
    assert tanks([[0, 0, 0.1]], [[0, 0, 0]])["fscore"] == 0
    assert dtu([[0, 0, 20]], [[0, 0, 0], [0, 0, -10]])["overall"].isnan()


def test_each_mesh_gets_its_own_independent_samples():
    # Among n independent points on a unit square, the nearest is 1 / (2 sqrt(n)) away on average.
    for other in (SQUARE, uneven_square()):
        found = nice_slam(Mesh(*SQUARE), Mesh(*other), samples=10_000, align=False)
        assert [found["accuracy"], found["completion"]] == pytest.approx([0.5, 0.5], rel=0.03)
    first, again, other = (gennbv([[0, 0, 0]], Mesh(*SQUARE), samples=9, seed=s) for s in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("protocol", [nice_slam, gennbv, tanks, dtu])
def test_holes_are_left_out_and_the_result_is_a_row(protocol):
    prediction, truth = clouds(0, 3 if protocol is dtu else 0.1)
    holes = [[math.nan, 0, 0], [0, math.inf, 0]]
    row = protocol(torch.tensor([*holes, *prediction.tolist()], dtype=float), [*truth, *holes])
    assert row == protocol(prediction, truth)
    table = ScoreTable(keys=["scene"])
    table.update(row, scene="hall")
    assert table.to_frame().to_dict("records") == [{"scene": "hall", **floats(row)}]
    with raises(ValueError, "`truth` to hold a finite point"):
        protocol(prediction, holes)


@pytest.mark.parametrize("nothing", [[], Mesh([], []), Mesh(SQUARE[0], [])])
def test_a_prediction_without_points(nothing):
    rows = [protocol(nothing, 10 * SQUARE[0]) for protocol in (nice_slam, gennbv, tanks, dtu)]
    numbers = {name: value for row in rows for name, value in row.items() if not value.isnan()}
    assert numbers == {"completion_ratio": 0, "precision": 0, "recall": 0, "fscore": 0}


@SEEDS
def test_nice_slam_aligns_as_a_plain_icp_does(seed):
    moved, truth = clouds(seed, 0.15)
    before = None
    for _ in range(30):
        gaps = cdist(moved, truth)
        paired = gaps.min(axis=1) < 0.1
        quality = paired.mean(), np.sqrt(np.mean(gaps.min(axis=1)[paired] ** 2))
        if before == pytest.approx(quality, abs=1e-6):
            break
        a, b, before = moved[paired], truth[gaps.argmin(axis=1)[paired]], quality
        turn, _ = Rotation.align_vectors(b - b.mean(axis=0), a - a.mean(axis=0))
        moved = turn.apply(moved - a.mean(axis=0)) + b.mean(axis=0)
    expected = floats(nice_slam(moved, truth, align=False))
    assert floats(nice_slam(*clouds(seed, 0.15))) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("origin", [0, MAP_FRAME], ids=["near", "map frame"])
def test_a_truth_with_large_faces_is_aligned_to_by_its_samples(origin):
    vertices, faces = uneven_square(9)
    lifted = Mesh(vertices ** (1 / 4) + [0, 0, 0.07] + origin, faces)
    truth = Mesh(3 * SQUARE[0] - [1, 1, 0] + origin, SQUARE[1])  # No corner is within reach.
    found, apart = (nice_slam(lifted, truth, samples=9000, align=own) for own in (True, False))
    assert found["accuracy"].item() == pytest.approx(100 * 3 / 2 / 9000**0.5, rel=0.06)
    assert (apart["accuracy"] > 7, apart["completion_ratio"]) == (True, 0)


def test_too_few_pairs_turn_nothing():
    line = np.array([[0.0, 0, 0], [1, 1, 1], [5, 0, 0]])
    found = nice_slam(line + np.array([[0.05], [0.05], [0.55]]) * [1, 0, 0], line)
    assert found["accuracy"].item() == pytest.approx(50 / 3, rel=1e-3)


@SEEDS
def test_each_of_dtus_masks_acts_on_one_direction(seed):
    generator = np.random.default_rng(seed)
    prediction, truth = (20 * own for own in (on_sphere(20, seed), on_sphere(30, seed + 1)))
    observed, above = generator.random(20) < 0.7, truth[:, 2] > np.median(truth[:, 2])
    there, back = both_ways(prediction, truth)
    hole = [[math.nan, 0, 0]]
    found = dtu(
        [*hole, *prediction], [*hole, *truth], observed=[1, *observed], above_ground=[0, *above]
    )
    expected = [own[own < 20].mean() for own in (there[observed], back[above])]
    assert [found["accuracy"], found["completeness"]] == pytest.approx(expected)


@pytest.mark.parametrize("stray", [3.4e38, -3.4e38])
def test_one_distant_stray_costs_one_point(stray):
    points = on_sphere(2000)
    assert 0.998 < tanks([*points, [stray] * 3], points)["fscore"] < 1
    assert nice_slam([*points, [stray] * 3], points)["completion_ratio"] == 100


@pytest.mark.parametrize("protocol", [nice_slam, gennbv])
def test_another_unit_is_refused_but_a_small_part_is_not(protocol):
    points = on_sphere(1000)
    for scale, extent in ((1000, r"1\.\d+e\+03"), (0.01, r"0\.01\d+"), (3, r"5\.\d+")):
        with raises(ValueError, rf"extents of {extent} and 1\.\d+"):
            protocol(scale * points, points)
    assert all(value > 0 for value in protocol(points[0] + points / 100, points).values())


@pytest.mark.parametrize("protocol", [nice_slam, gennbv])
def test_a_wide_background_is_no_other_unit(protocol):
    points = on_sphere(1000)
    scene = np.vstack([points, points * [20, 20, 0] - [0, 0, 2]])
    assert all(value > 0 for value in protocol(scene + 0.01, points).values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dtu(Mesh(*SQUARE), SQUARE[0]), "`prediction` to be points.*sample_points"),
        (lambda: tanks(SQUARE[0], Mesh(*SQUARE)), "`truth` to be points.*sample_points"),
        (lambda: tanks_and_temples(SQUARE[0], SQUARE[0], threshold=0), "`threshold`"),
        (lambda: nice_slam(SQUARE[0], SQUARE[0], samples=0), "`samples`"),
        (lambda: nice_slam(SQUARE[0], SQUARE[0], samples=10**12), "at most 20,000,000"),
        (lambda: nice_slam(SQUARE[0], SQUARE[0], threshold=-1), "`threshold`"),
        (lambda: dtu(SQUARE[0], 9 * SQUARE[0]), "millimetres, got one that is 9 units across"),
        (lambda: dtu([[0, 0, 0]], 10 * SQUARE[0], observed=[1, 1]), r"`observed`.*\[1\]"),
        (lambda: dtu([[0, 0, 0]], 10 * SQUARE[0], above_ground=[1]), r"`above_ground`.*\[4\]"),
        (lambda: gennbv(SQUARE[0], [1, 2, 3]), "`truth` to have shape"),
    ],
)
def test_bad_calls(call, message):
    with raises(ValueError, message):
        call()
