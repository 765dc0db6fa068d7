import bz2
import csv
import gzip
import io
import json
import lzma
import math
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rri_metrics._results import _limits, read_results
from tests.support import raises

CLEAN = "policy,scene,rri\nNA,007,0.5\ncafé,7,-1.25\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [["NA", "007", 0.5], ["café", "7", -1.25]]
FRAME = pd.DataFrame(ROWS, columns=["policy", "scene", "rri"])
JSON = FRAME.to_json(orient="records", lines=True)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(*contents, decimal=None, note=pytest.fail):
        paths = [folder / name for name in ("first", "second")[: len(contents)]]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table = read_results(paths, "rri", labels=["policy", "scene"], decimal=decimal)
        for warning in caught:
            note(str(warning.message))
        return table[["policy", "scene", "rri"]].to_numpy().tolist()

    return read


def with_scores(*cells, separator=";"):
    rows = [("policy", "scene", "rri"), *(("a", "b", cell) for cell in cells)]
    return "\n".join(map(separator.join, rows))


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": 'policy,scene,rri\nNA,007,"0,5"\ncafé,7,"-1,25"',
    "sep line": "sep=;\r\n" + SEMICOLONS,
    "sep line of its own choice": "sep=:\n" + CLEAN.replace(",", ":"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "titles and empty rows": 'Results, "final\nscene: all\n\n' + CLEAN.replace("5\n", "5\n,,\n \n"),
    "header spelling": CLEAN.replace("policy,scene,rri", " Policy , SCENE,\u00a0Rri"),
    "padding": CLEAN.replace(",", " , ").replace("NA", "NA\x00").replace("-", "\N{MINUS SIGN}"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "pandas index": FRAME.to_csv(),
    "last column empty": CLEAN.replace("\n", ",\n"),
    "spare separator after each row": CLEAN.replace("5\n", "5,\n"),
    "wrapped header": FRAME.assign(**{"time\n(s)": 1}).iloc[:, ::-1].to_csv(index=False),
    "stray quote above quotes": '"Results\n' + FRAME.to_csv(quoting=1),
    "joined quoted files": "\ufeff".join(FRAME[i : i + 1].to_csv(quoting=1) for i in (0, 1)),
    "joined files": "policy,scene,rri\nNA,007,0.5\n\ufeffpolicy,scene,rri\ncafé,7,-1.25",
    "long cell": FRAME.assign(path="x\n" * 100_000).to_csv(index=False),
    "space before quotes": FRAME.assign(x="a, b")
    .to_csv(index=False, quoting=1)
    .replace('","', '", "'),
    "a quote within a cell": FRAME.assign(x="5 in").to_csv().replace(" in", '" disk'),
    "header again, in another order": "policy,scene,rri\nNA,007,0.5\nrri,x,scene,policy\n"
    "-1.25,1,7,café\n",
    "row of megabytes": FRAME.assign(path="x" * 2_200_000).to_csv(index=False),
    "other spaces": CLEAN.replace("NA,", "NA\u00a0,").replace("0.5", "\uff10.\uff15"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zeros at the end": CLEAN + "\0" * 99,
    "zeros in place of the last line break": CLEAN[:-1].encode("utf-16") + bytes(98),
    "markdown": "|policy|scene|rri|\n|---|:-:|--:|\n|NA|007|0.5|\n|café|7|-1.25|",
    "markdown among text and tables": "# Scores\n\npolicy | x | scene | rri\n--- | - | - | -\n"
    'NA | "a\\|b | 007 | 0.5\n\nOthers:\n\n| a | b |\n| - | - |\n| 1 | 2 |\n\n'
    "| policy | x | scene | rri |\n|-|-|-|-|\n| café | | 7 | \\-1.25 |\n\nThe end.",
    "markdown with a rule between rows": "policy|scene|rri\n-|-|-\nNA|007|0.5\n-|-|-\ncafé|7|-1.25",
    "markdown in a cell": FRAME.assign(text="|a|b|\n|-|-|\n|1|2|").to_csv(),
    "a title like a monitor's": '#{"t_start": "2026-01-01"}\n' + CLEAN,
    "a title like an empty array": "[]\n" + CLEAN,
    "json array": FRAME.to_json(orient="records"),
    "indented json array": FRAME.to_json(orient="records", indent=1),
    "json": JSON,
    "json spelling": '\n{"RRI": "0.5", "Scene": "007", "policy": "NA", "x": [1]}\n\n'
    '{"policy": "café", "scene": 7, "rri": -125e-2}',
    "json in UTF-16": JSON.encode("utf-16"),
    "parquet": FRAME.to_parquet(),
    "parquet bytes": FRAME.assign(policy=FRAME["policy"].str.encode("utf-8")).to_parquet(),
    "parquet index": FRAME.astype({"policy": "category"}).set_index("scene").to_parquet(),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
}


@pytest.mark.parametrize("name", SAME)
def test_same_rows(read, name):
    if name == "utf-32":  # Before that, it took the mark for that of UTF-16.
        pytest.importorskip("bs4", minversion="4.13")
    assert read(SAME[name]) == ROWS


def test_each_file_has_its_own_format(read):
    assert read(SEMICOLONS, JSON) == ROWS * 2


def test_a_parquet_index_that_is_saved_as_a_range(read):
    frame = FRAME.drop(columns="scene").set_index(pd.RangeIndex(3, 7, 2, name="scene"))
    assert read(frame.to_parquet()) == [["NA", "3", 0.5], ["café", "5", -1.25]]


def test_a_miscount_in_parquet_loses_no_rows(read):
    data = FRAME.to_parquet()
    # In the footer, these bytes say 2 rows or values. One at a time, they say 1.
    places = [match.start() for match in re.finditer(b"\x16\x04", data)]
    assert places
    for at in places:
        try:
            assert read(data[:at] + b"\x16\x02" + data[at + 2 :]) == ROWS
        except ValueError as error:
            assert re.search("first: it is a (cut or )?damaged Parquet file", str(error))


def test_two_spellings_of_one_column(tmp_path):
    (path := tmp_path / "scores.csv").write_text(CLEAN, encoding="utf-8")
    with raises(ValueError, "each option to name another column, got 'SCENE' twice"):
        read_results(path, "SCENE", labels=["policy", "scene"])


def test_notes(read):
    notes = []
    assert read(SEMICOLONS.encode("cp1252"), note=notes.append) == ROWS
    read(CLEAN + "NA,Average,0.5", note=notes.append)
    assert "read as Windows-1252" in notes[0] and "'Average' counts as a scene" in notes[1]


@settings(max_examples=10)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=20))
def test_scores_keep_every_bit(read, scores):
    frame = pd.DataFrame({"policy": "a", "scene": "b", "rri": scores})
    records = "\n".join(map(json.dumps, frame.to_dict("records")))
    for data in frame.to_csv(), frame.to_csv(sep=";", decimal=","), frame.to_parquet(), records:
        assert [row[2] for row in read(data)] == scores


def test_float32_keeps_its_value(read):
    assert read(FRAME.assign(rri=np.float32(0.1)).to_parquet())[0][2] == float(np.float32(0.1))


def test_missing_scores_and_flags(read):
    rows = read(
        with_scores("", "n/a", "NaN", "-inf", "TRUE", "False"), '{"policy":1,"scene":2}\n' + JSON
    )
    nan = math.nan
    np.testing.assert_equal(
        [row[2] for row in rows], [nan, nan, nan, -math.inf, 1, 0, nan, 0.5, -1.25]
    )


@pytest.mark.parametrize(
    ("data", "decimal", "expected"),
    [
        (with_scores("1,234", "987"), None, [1.234, 987]),
        (with_scores("1.234", "0.5"), None, [1.234, 0.5]),
        (with_scores("1.234", "987"), ".", [1.234, 987]),
        (with_scores("1.234", "-1.234.567,5"), ",", [1234, -1234567.5]),
        (with_scores("1\u00a0234,5", "2"), None, [1234.5, 2]),
        (with_scores("1.234", "1.234,5"), None, [1234, 1234.5]),
        (with_scores("1,234", "1,234,567", separator="\t"), None, [1234, 1234567]),
        (with_scores("1,234.5", separator="\t"), ".", [1234.5]),
        ('{"policy": "a", "scene": "b", "rri": 1.234}', ",", [1.234]),
    ],
)
def test_decimal_marks(read, data, decimal, expected):
    assert [row[2] for row in read(data, decimal=decimal)] == expected


BAD = {
    ", line 6, column 'rri': expected a number, got '85%'": "Title\n"
    + with_scores("1", '"2\n"', "85%"),
    ", line 2, column 'rri': expected a number, got '1_0'": with_scores("1_0"),
    ", line 2, column 'rri': the '.' in '1.234' could mark": with_scores("1.234", "987"),
    ", line 2, column 'rri': the ',' in '1,234' could mark": with_scores("1,234", separator="\t"),
    ", line 3, column 'rri': '1.234' has another decimal mark": with_scores("0,5", "1.234"),
    ", line 3, column 'rri': expected a number with the decimal mark ',', got '0.5'": with_scores(
        "1.234,5", "0.5"
    ),
    ", line 4, column 'scene': expected a label": CLEAN + "Total,,3",
    ", line 4: expected 3 cells, as in the header, got 4": CLEAN + "a,b,0,5",
    ", line 4: expected 3 cells, as in the header, got 2": CLEAN + "a,b\n",
    ", line 3: expected 4 cells, as in line 2, got 5": "policy,scene,rri,x\na,b,1,\na,c,0,5,",
    ", line 3: expected 5 cells, as in line 2, got 4": "policy,scene,rri,x\na,c,0,5,\na,b,1,",
    ", line 3, column 'rri': expected a number, got 'x'": 'policy,scene,rri,"a\nb"\na,b,x,1',
    ", line 2: a quote is misplaced or never closed": CLEAN.replace("NA", '"NA'),
    ", line 2: expected one column 'rri', got none among 'policy', 'scene', 'x'": (
        "Title\n" + CLEAN.replace("rri", "x")
    ),
    ", line 1: expected one column 'rri', got 2": "policy,scene,rri,rri\na,b,1,2",
    ", line 3: it has a stretch of NUL": "rri,policy,scene\n-200.5,a,b\n" + "\0" * 23 + "3.5,a,c\n",
    ", line 4: it has a stretch of NUL": (CLEAN + "a,b,-20\0\0\n" + CLEAN).encode("utf-16"),
    ", line 1: it has a stretch of NUL": "\0\0" + JSON,
    "got '1\\u200b2'": with_scores("1\x002"),
    ", line 3: expected 3 cells, as in the header, got 1": "policy|scene|rri\n-|-|-\n| a |",
    ", line 1: expected one JSON document": FRAME.to_json(orient="records")[:-1],
    "item 2 of its array is not a JSON object": '[{"rri": 1}, 2]',
    ", record 2, column 'scene': expected a label": FRAME.assign(scene=[1, None]).to_json(
        orient="records"
    ),
    ": it has no rows": "policy,scene,rri\n",
    ": it is empty": " \n",
    ", line 3: expected one JSON object per line": JSON + JSON[:20] + "\n",
    ", line 1: expected one JSON object per line": "// comment\n" + JSON,
    ", line 1: expected one JSON": "// comment\n" + FRAME.to_json(orient="records", indent=1),
    "too deeply nested": JSON + "[" * 100_000,
    ", line 3: got '3', not a JSON object": JSON + "3",
    ", line 1, column 'rri': expected a number, got '1,234'": JSON.replace("0.5", '"1,234"'),
    ", line 1, column 'policy': expected a label": JSON.replace('"NA"', "null"),
    ": expected one column 'rri', got none": JSON.replace("rri", "x"),
    ", row 2, column 'scene': expected a label": FRAME.assign(scene=[1, math.nan]).to_parquet(),
    "cut or damaged Parquet": FRAME.to_parquet()[:-20],
    "compression is damaged": gzip.compress(CLEAN.encode())[:-9],
    "it is compressed with bzip2": bz2.compress(CLEAN.encode()),
    "it is compressed with xz": lzma.compress(CLEAN.encode()),
    "it is a pickle": pickle.dumps(ROWS),
    "Excel workbook": b"PK\x03\x04...",
    "UTF-16 without a byte order mark": CLEAN.encode("utf-16-le"),
    ", line 3: a quote is misplaced": CLEAN.replace("café", '"café') + "a,b,1\na,c,2",
    ", line 4: a quote is misplaced": CLEAN + 'a,"b,1\na,"c",2\n',
    ", line 7, column 'rri': expected a number": CLEAN + "\n,,\npolicy,x,scene,rri\na,1,b,?\n",
}


@pytest.mark.parametrize("message", BAD)
def test_the_message_names_the_cause(read, message):
    with raises(ValueError, "first.*" + re.escape(message)):
        read(BAD[message])


@pytest.mark.parametrize(
    "data",
    [
        CLEAN + "a,b",
        CLEAN + 'a,"b, c',
        CLEAN + 'a,"b\nc',
        CLEAN + '"a",b' + "\0" * 9,
        "\n" + JSON + JSON[:20],
    ],
)
def test_a_torn_last_row_is_skipped(read, data):
    notes = []
    assert read(data, note=notes.append) == ROWS
    assert len(notes) == 1 and "first: skipped line 4, which is cut short" in notes[0]


def test_a_whole_last_row_needs_no_line_break(read):
    frame = FRAME.assign(text="one, two\nthree").iloc[:, [0, 1, 3, 2]]
    assert read(frame.to_csv(index=False).rstrip()) == ROWS


def test_a_wider_header_continues_the_table(write):
    write("a.csv", "step,r\n1,1\n2,2\nstep,r,won\n3,10,0.5\n")
    table = read_results("a.csv", ["r", "won"], step="step").to_numpy().tolist()
    np.testing.assert_equal(table, [[1, 1, math.nan], [2, 2, math.nan], [3, 10, 0.5]])


def test_valid_utf8_is_never_taken_for_anything_else(write):
    assert read_results(write("a", "PSNR↑\n1\n"), "PSNR↑")["PSNR↑"].tolist() == [1]


def test_the_limit_of_the_csv_module_is_left_alone(read):
    before = csv.field_size_limit(1_000)
    try:
        assert read(SAME["long cell"]) == ROWS and csv.field_size_limit() == 1_000
    finally:
        csv.field_size_limit(before)


@settings(max_examples=25)
@given(st.lists(st.text('ab ,;"\n', min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_cells_are_those_that_the_csv_module_wrote(read, cells):
    writer = csv.writer(text := io.StringIO())
    writer.writerows([["policy", "scene", "rri"], *([cell, cell, 1] for cell in cells)])
    expected = [cell.strip().replace("\n", " ") for cell in cells]
    assert read(text.getvalue()) == [[label, label, 1] for label in expected]


def test_a_given_mark_is_held_to(read):
    with raises(ValueError, "line 2, column 'rri': expected a number with the decimal mark ','"):
        read(CLEAN, decimal=",")


MORE = [SAME[name].encode() for name in ("markdown", "json array")]


@given(st.sampled_from([CLEAN.encode(), JSON.encode(), FRAME.to_parquet(), *MORE]), st.data())
def test_a_damaged_file_is_read_or_named(read, data, choices):
    at = choices.draw(st.integers(0, len(data) - 1))
    damaged = data[:at] + choices.draw(st.binary(max_size=3)) + data[at + 1 :]
    try:
        assert len(read(damaged, note=print)) <= 3
    except ValueError as error:
        assert "first" in str(error)


def test_limits(read, tmp_path, monkeypatch):
    huge = tmp_path / "huge.csv"
    with huge.open("wb") as file:
        file.truncate(_limits.BYTES + 1)
    with raises(ValueError, "2,000,000,001 bytes, but the limit is 2,000,000,000"):
        read_results(huge, "rri")
    monkeypatch.setattr(_limits, "BYTES", 5_000)
    with raises(ValueError, "limit of 5,000 bytes"):
        read(gzip.compress(CLEAN.encode() * 1_000))
    monkeypatch.setattr(_limits, "ROWS", 3)
    for second in CLEAN, FRAME.to_parquet():
        with raises(ValueError, "second: it passes the limit of 3 rows"):
            read(CLEAN, second)


def test_too_many_rows_are_refused_before_any_file_is_parsed(read, monkeypatch):
    monkeypatch.setattr(_limits, "ROWS", 4)
    with raises(ValueError, "second: it passes the limit of 4 rows"):
        read(CLEAN + "this, row, is, not, parsed\n", gzip.compress(CLEAN.encode()))
