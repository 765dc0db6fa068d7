"""JSON documents and NumPy arrays."""

import io
import json
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rri_metrics._results import read_results
from tests.results.test_paths import rows
from tests.support import raises


@pytest.fixture(params=[None, 1])
def save(request, write):
    return lambda document: write("a.json", json.dumps(document, indent=request.param))


def columns(*arguments, **options):
    return read_results(*arguments, **options).to_dict("list")


def test_nested_keys_in_lines_may_be_named_by_their_end(write):
    lines = [{"iteration": n, "runners": {"return": 10 * n, "all": [1] * n}} for n in (1, 2)]
    write("a", "\n".join(map(json.dumps, lines)))
    for name in "runners/return", "return":
        assert columns("a", name, step="iteration") == {"step": [1, 2], name: [10, 20]}


def test_an_end_must_fit_one_name_in_all_files(write):
    write("a.csv", "train/r,eval/r\n1,2\n")
    with raises(ValueError, "expected one column 'r', got 2: 'train/r', 'eval/r'"):
        read_results("a.csv", "r")
    write("a.csv", "train/r\n1\n")
    write("b.csv", "eval/r\n2\n")
    with raises(ValueError, "'train/r' in a.csv, and 'eval/r' in b.csv"):
        read_results("{policy}.csv", "r")


def test_a_flat_object_is_one_row(save):
    assert columns(save({"spl": 0.38, "episodes": 40}), "spl") == {"spl": [0.38]}


def test_lists_go_side_by_side_and_others_are_ignored(save):
    save({"won": [0.1, 0.8], "won_T": [5, 10], "loss": [3], "lr": 1})
    assert columns("a.json", "won", step="won_T") == {"step": [5, 10], "won": [0.1, 0.8]}
    assert columns("a.json", "won") == {"won": [0.1, 0.8], "won_T": [5, 10]}
    with raises(ValueError, "one length side by side, got 2 items in 'won' and 1 in 'loss'"):
        read_results("a.json", ["won", "loss"])
    with raises(ValueError, "got none among 'lr', 'won', 'won_T', 'loss'"):
        read_results("a.json", "lost")


def test_lists_in_nested_objects(save):
    save({"r": {"steps": [5, 10], "values": [1, 2]}, "loss": {"steps": [7], "values": [9]}})
    assert rows("a.json", "r/values", step="r/steps") == [[5, 1], [10, 2]]


def test_the_single_values_of_a_record_repeat(save):
    save([{"seed": seed, "xs": [1, 2], "ys": ys} for seed, ys in enumerate([[3, 4], [5, None]])])
    expected = [[1, 3, "0"], [2, 4, "0"], [1, 5, "1"], [2, np.nan, "1"]]
    np.testing.assert_equal(rows("a.json", "ys", step="xs"), expected)


def test_a_list_that_leads_to_the_score(save):
    tasks = [{"id": id, "scene": "x", "metrics": {"won": [True, id == 0]}} for id in (0, 1)]
    assert columns(save({"per_task": tasks}), "won", labels="id") == {
        "id": [*"0011"],
        "won": [1, 1, 1, 0],
        "scene": [*"xxxx"],
    }


def test_columns_as_lists(save):
    assert rows(save({"policy": ["a", "b"], "r": [1, 2]}), "r") == [[1, "a"], [2, "b"]]


@settings(max_examples=15)
@given(st.lists(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=3), min_size=1))
@pytest.mark.filterwarnings("ignore:.*with an empty list")
def test_rows_are_those_of_nested_loops(tmp_path_factory, runs):
    runs = [[[1]], *runs]
    document = [{"n": n, "log": {"at": list(range(len(x))), "r": x}} for n, x in enumerate(runs)]
    (path := tmp_path_factory.getbasetemp() / "nested").write_text(json.dumps(document))
    assert rows(path, "r", labels="n", step="at") == [
        [str(n), at, value] for n, x in enumerate(runs) for at, own in enumerate(x) for value in own
    ]


def test_a_pattern_goes_on_inside_a_document(save):
    def run(gain):
        steps = {f"step_{n}": {"step_count": 5 * n, "r": [gain * n, 0]} for n in (1, 2)}
        return steps | {"absolute_metrics": {"r": [99]}}

    save(
        {"version": 1, "ALE/Pong": {"ippo": {"seed_0": run(1), "seed_1": run(10), "best": run(7)}}}
    )
    assert columns("a.json/{task}/{policy}/seed_{seed}/step_*", "r", step="step_count") == {
        "task": ["ALE/Pong"] * 8,
        "policy": ["ippo"] * 8,
        "seed": [*"00001111"],
        "step": [5, 5, 10, 10] * 2,
        "r": [1, 0, 2, 0, 10, 0, 20, 0],
        "version": [1] * 8,
    }
    table = read_results("{name}.json/*/*/best/step_{n}", "r", step="n")
    assert table[["name", "step", "r"]].to_numpy().tolist()[::2] == [["a", 1, 7], ["a", 2, 14]]
    with raises(ValueError, "none of its keys fits 'run_{seed}', among 'seed_0', 'seed_1', 'best'"):
        read_results("a.json/*/*/run_{seed}", "r")


def test_a_pattern_may_end_at_the_values(save):
    save({"ppo": {"ant": [1, 2]}, "sac": {"ant": [3]}})
    expected = [["ppo", "ant", "0", 1], ["ppo", "ant", "1", 2], ["sac", "ant", "0", 3]]
    assert rows("a.json/{policy}/{task}/{seed}", "r") == expected
    assert rows("a.json/{policy}/{task}", "r") == [[*row[:2], row[3]] for row in expected]


def test_a_folder_may_be_named_like_a_document(write):
    write("a.json/ppo.csv", "r\n1\n")
    assert rows("a.json/{policy}.csv", "r") == [["ppo", 1]]


def test_one_array_is_a_curve_by_any_name():
    np.save("td_0.npy", np.array([5, 50], ">f4"))
    np.save("td_1.npy", [5, 60])
    assert rows("td_{seed}.npy", "x") == [["0", 0, 5], ["0", 1, 50], ["1", 0, 5], ["1", 1, 60]]
    with raises(ValueError, re.escape("'td_{run}.npy'")):
        read_results("td_*.npy", "x")
    with raises(ValueError, "one score without a name, so not 'x', 'y'"):
        read_results("td_0.npy", ["x", "y"])
    np.save("a.npy", np.ones((2, 3)))
    with raises(ValueError, r"one axis, got float64 of the shape \[2, 3\]"):
        read_results("a.npy", "x")
    np.save("a.npy", np.array([{}]))
    with raises(ValueError, "pickles, which are never loaded"):
        read_results("a.npy", "x")


def test_two_unnamed_columns_are_steps_and_a_score(write):
    assert columns(write("a", "0,7.5\n1,12.25\n"), "x") == {"step": [0, 1], "x": [7.5, 12.25]}
    assert rows(write("a", "# reward\n0;7,5;\n1;12;\n"), "x") == [[0, 7.5], [1, 12]]
    with raises(ValueError, "expected one column 'x', got none among 'step', 'r'"):
        read_results(write("a", "step,r\n\n0,7.5\n"), "x")
    assert rows(write("a", "0,1\n5,6\n"), "1") == [[6, 5]]


@pytest.mark.parametrize(
    "text",
    [
        "My run\n0,7.5\n1,12\n",
        "My run,\n\n0,7.5\n1,12\n",
        "sep=;\n0;7,5\n1;12\n",
        "# lr 0.1, seed 3\n# raw\n0,7.5\n1,12\n",
        "# step,x\n0,7.5\n1,12\n",
        "# x,step\n7.5,0\n12,1\n",
    ],
)
def test_what_may_stand_above_two_columns(write, text):
    assert columns(write("a", text), "x") == {"step": [0, 1], "x": [7.5, 12]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# loss,step\n7.5,0\n12,1\n", "got none among '# loss', 'step'"),
        ("0,1\n10,7.5\n20,12.0\n", "got none among '0', '1'"),  # As pandas names columns.
        ("0,5\n0,75\n", "expected a header"),  # These may be decimal commas.
        ("loss\n0,5\n1,75\n", "expected a header"),
        ("Title\n0,7.5,1\n", "line 2: expected a header, got the numbers '0', '7.5', '1'"),
        ("0,#DIV/0!\n1,7.5\n", "line 1, column 'x': expected a number"),
        ("0.0 7.5\n", "expected a header, got the numbers '0.0', '7.5'"),
        ("[[1, 7.5], [2, 12]]", "not a JSON object. Numbers need a name"),
    ],
)
def test_numbers_without_names_are_never_guessed_at(write, text, message):
    with raises(ValueError, message):
        read_results(write("a", text), "x")


def test_a_first_row_without_its_score_is_no_title(write):
    assert columns(write("a", "0,\n1,7.5\n"), "x")["step"] == [0, 1]


def test_a_run_with_an_empty_list_does_not_vanish_unsaid(write):
    write("a", '[{"seed": 0, "x": []}, {"seed": 1, "x": [5]}]')
    with pytest.warns(UserWarning, match="skipped 1 record with an empty list"):
        assert rows("a", "x") == [[5, "1"]]


def test_a_name_may_start_like_a_comment(write):
    assert columns(write("a", "# of views,x\n1,2\n"), "x") == {"x": [2], "# of views": [1]}


def test_the_named_array_of_steps_comes_before_timesteps():
    np.savez("a.npz", timesteps=[1, 2], frames=[4, 8], r=[3, 4])
    assert columns("a.npz", "r", step="frames")["step"] == [4, 8]


def test_arrays_of_one_length_are_columns():
    np.savez("a.npz", steps=[1, 2], r=[3, 4], seed=7, other=[1, 2, 3], info=np.array([{}, {}]))
    assert columns("a.npz", "r", step="steps") == {"step": [1, 2], "r": [3, 4], "seed": ["7"] * 2}
    with raises(ValueError, r"shapes \[2\] and \[3\]"):
        read_results("a.npz", "other", step="steps")
    with raises(ValueError, "got none among 'steps', 'r', 'seed', 'other', 'info'"):
        read_results("a.npz", "x")


@pytest.mark.parametrize(
    ("shape", "descr", "limit"), [((10**11,), "<f8", "rows"), ((10**6,), "<U100000", "bytes")]
)
def test_an_array_that_claims_too_much_is_refused_unread(write, shape, descr, limit):
    header = {"shape": shape, "descr": descr, "fortran_order": False}
    np.lib.format.write_array_header_1_0(data := io.BytesIO(), header)
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("r.npy", data.getvalue())
    for path in "a.npz", write("a.npy", data.getvalue()):
        with raises(ValueError, f"{path}: it passes the limit of [0-9,]+ {limit}"):
            read_results(path, "r")
