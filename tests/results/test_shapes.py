"""Steps, several scores, wide tables and workbooks."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from rri_metrics._results import _limits, read_results
from tests.results.test_paths import rows
from tests.support import raises


def test_each_run_is_in_step_order_and_no_row_is_dropped(write):
    write("a.csv", "Time,seed,a,b\n20,1,1,\n10,0,2,5\n10,1,3,6\n10,1,4,7\n")
    table = read_results("a.csv", ["b", "a"], labels="seed", step="time")
    expected = {
        "seed": [*"1110"],
        "step": [10, 10, 20, 10],
        "b": [6, 7, np.nan, 5],
        "a": [3, 4, 1, 2],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected).astype({"a": float}))


def test_steps_are_checked_only_if_named(write):
    write("a.csv", "step,r\n0.5,1\nfinal,2\n")
    assert rows("a.csv", "r") == [[1, "0.5"], [2, "final"]]
    with raises(ValueError, "a.csv, line 3, column 'step': expected a number, got 'final'"):
        read_results("a.csv", "r", step="step")
    write("a.csv", "step,r\n0.5,1\n,2\n")
    with raises(ValueError, "line 3, column 'step': expected a finite number"):
        read_results("a.csv", "r", step="step")
    write("a.csv", "step,r,loss\n,,9\n0.5,1,\n")
    expected = [[0.5, 1, np.nan], [np.nan, np.nan, 9]]
    np.testing.assert_equal(rows("a.csv", "r", step="step"), expected)


def test_an_error_far_down_names_its_line(write):
    write("a.csv", "r\n" + "1\n" * 1_000 + "x\n")
    with raises(ValueError, "line 1002, column 'r'"):
        read_results("a.csv", "r")


def test_a_chart_exported_from_wandb(write):
    header = ["Step", "a - b - eval/r", "a - b - eval/r__MIN", "c - eval/r", "c - eval/r__MAX"]
    frame = pd.DataFrame([[0, 1, 0, None, None], [5, 2, 0, 3, 9]], columns=header)
    write("a.csv", frame.to_csv(quoting=1, index=False))
    table = rows("a.csv", "r", step="Step", wide="{policy} - eval/r")
    assert table == [["a - b", 0, 1], ["a - b", 5, 2], ["c", 5, 3]]


WIDE = pd.DataFrame({"scene": ["a", "b"], "slow": [1.5, 2.5], "fast": [4.5, 5.5]})


@pytest.mark.parametrize(
    "data",
    [
        WIDE.to_csv(),
        WIDE.to_csv(index_label="Unnamed: 0", sep=";", decimal=","),
        WIDE.to_json(orient="records"),
        '{"scene": "a", "slow": 1.5}\n{"scene": "a", "fast": 4.5}\n'
        + WIDE[1:].to_json(orient="records", lines=True),
    ],
)
def test_wide_takes_every_named_column_that_is_not_in_use(write, data):
    table = rows(write("a", data), "r", labels="scene", wide="{policy}")
    assert table == [["a", "slow", 1.5], ["b", "slow", 2.5], ["a", "fast", 4.5], ["b", "fast", 5.5]]


def test_wide_takes_no_scene_or_seed_for_a_policy(write):
    write("a.csv", "scene,seed,slow,fast\na,0,1,nan\nb,0,2,\n")
    expected = [["slow", 1, "0", "a"], ["slow", 2, "0", "b"], ["fast", np.nan, "0", "a"]]
    np.testing.assert_equal(rows("a.csv", "r", wide="{policy}"), expected)


def test_a_wide_table_with_nothing_else(write):
    write("a.csv", "slow;fast;new\n1,5;4,5;\n")
    with pytest.warns(UserWarning, match="the column of 'new' is empty"):
        assert rows("a.csv", "r", wide="{policy}") == [["slow", 1.5], ["fast", 4.5]]


@pytest.mark.parametrize(("cell", "value"), [("1e-05", 1e-5), ("inf", np.inf), ("True", 1)])
def test_a_score_with_letters_is_not_taken_for_a_header_of_numbers(write, cell, value):
    write("a.csv", f",0,1\n0,0.5,{cell}\n1,2,3\n")
    assert rows("a.csv", "r", wide="{seed}") == [["0", 0.5], ["0", 2], ["1", value], ["1", 3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wide": "{policy} - r"}, "expected columns like '{policy} - r', got none among 'x'"),
        ({"wide": "{policy}"}, "expected one column 'b', got 2"),
        ({"wide": "{policy}_{seed}"}, "in two ways"),
        ({"wide": "policy"}, "to have a placeholder"),
        ({"wide": "{policy}", "scores": ["r", "s"]}, "and one score"),
        ({"wide": True}, "`wide` to be a string"),
        ({"decimal": ";"}, "`decimal` to be '.' or ','"),
        ({"scores": []}, "`scores`"),
        ({"scores": "x", "labels": "x"}, "got 'x' twice"),
    ],
)
def test_bad_options(write, options, message):
    write("a.csv", "x,b,b,c_d_e\n1,2,3,4\n")
    with raises(ValueError, re.escape(message)):
        read_results("a.csv", **{"scores": "r", **options})


@pytest.mark.parametrize("header", ["r | policy", "Policy | R", "policy | r | time"])
def test_a_skipped_markdown_table_with_the_named_columns_is_noted(write, header):
    write("a.md", f"policy | r\n--|--\na | 1\n\n{header}\n--|--\n2 | 2\n")
    with pytest.warns(UserWarning, match="a.md: skipped the table in line 5"):
        assert rows("a.md", "r", labels="policy") == [["a", 1]]


@pytest.mark.parametrize(
    "text",
    [
        "<!--\n{head}a | 9\n-->\n\n{head}a | 1\n",
        "{head}a | 1\n\n<!-- before the fix\n\n{head}a | 9\n-->\n",
        "{head}<!-- a | 9 -->\na | 1\n",
    ],
)
def test_markdown_rows_that_are_commented_out_are_not_read(write, text):
    write("a.md", text.format(head="policy | r\n--|--\n"))
    assert rows("a.md", "r", labels="policy") == [["a", 1]]


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SHEET = [["Results"], [], [None, "Policy", "r"], [None, "007", 1 / 8], [], [0, 7, True], [0, "NA"]]


def test_the_sheet_with_the_columns_is_read(write):
    data = workbook(notes=[["policy", "is", "a", "word"]], scores=SHEET)
    # Some programs misstate the size of a sheet.
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile("b", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, re.sub(b'dimension ref=".*?"', b'dimension ref="A1"', old.read(name))
            )
    for path in write("a", data), "b":
        expected = [["007", 0.125], ["7", 1], ["NA", np.nan]]
        np.testing.assert_equal(rows(path, "r", labels="policy"), expected)


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"x": SHEET, "y": SHEET}, "the sheets 'x', 'y' fit equally well"),
        ({"x": [*SHEET, [0, "b", "#DIV/0!"]]}, "sheet 'x', row 8, column 'r': expected a number"),
        (
            {"x": [["a", "b"]], "y": [["c"]]},
            "expected one column 'policy', got none among 'a', 'b'",
        ),
        ({}, "it is empty"),
    ],
)
def test_bad_workbooks(write, sheets, message):
    with raises(ValueError, message):
        read_results(write("a", workbook(**sheets)), "r", labels="policy")


def test_a_formula_needs_a_saved_result(write):
    data = workbook(x=[["policy", "r", "note"], ["a", 1, "=1+1"], ["b", "=B2*2"]])
    with raises(ValueError, "sheet 'x', row 3, column 'r': its formula has no saved result"):
        read_results(write("a", data), "r")
    for saved, value in {b"><f>B2*2</f><v>2</v>": 2, b' t="str"><f>""</f><v/>': np.nan}.items():
        with zipfile.ZipFile("a") as old, zipfile.ZipFile("b", "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub(rb"><f>B2\*2</f><v ?(/|></v)>", saved, old.read(name)))
        np.testing.assert_equal(rows("b", "r"), [[1, "a"], [value, "b"]])


def test_a_styled_cell_in_the_very_last_column_costs_nothing():
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in [["r"], *([value] for value in range(200))]:
        book.active.append(row)
    for cell in "XFD1", "XFD2", "XFD50000":
        book.active[cell].font = openpyxl.styles.Font(bold=True)
    book.save("a.xlsx")
    assert rows("a.xlsx", "r") == [[value] for value in range(200)]


def test_workbooks_and_arrays_have_a_lower_limit(write, monkeypatch):
    monkeypatch.setattr(_limits, "DOCUMENT_BYTES", 10)
    for data in '[{"r": 1}, {"r": 2}]', workbook(x=SHEET):
        with raises(ValueError, "but the limit for a (JSON document|workbook, unpacked,) is 10"):
            read_results(write("a", data), "r")
