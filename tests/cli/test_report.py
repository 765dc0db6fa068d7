import os
from pathlib import Path

import pytest

from tests.compare.pages import by_scene, method, notes, saved


def test_the_page_speaks_of_flags_and_names_its_sources(run):
    by_scene(a=[1, 2], b=[4, 7]).rename(columns={"score": "length"}).to_csv("a b.csv", index=False)
    out, _ = run("report", "a b.csv", "--score", "length", "--out", "o", "--title", "Paths")
    assert out == os.path.join("o", "index.html\n")
    page = Path("o/index.html")
    assert "<h1>Paths</h1>" in page.read_text(encoding="utf-8")
    assert notes(page)[0].endswith("Give --lower-is-better or --higher-is-better.")
    assert "Files a b.csv Command rri-metrics report 'a b.csv' --score length" in method(page)
    assert saved(page, "policies")["mean"].tolist() == pytest.approx([1.5, 5.5])

    page.write_text("mine")
    err = run("report", "a b.csv", "--score", "length", "--out", "o", status=2).err
    assert "'index.html', which no report wrote or which changed since" in err
