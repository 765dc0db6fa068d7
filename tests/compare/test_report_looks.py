"""A whole report, as a file that is sent alone, in a browser and on paper."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

from rri_metrics.compare import policy_table, write_report
from tests.compare.pages import LONG_POLICIES, LONG_TASKS, by_scene, notes, saved, source, training

NAMES = ["$x_1$", "<script>alert(1)</script>", "=1+1", *LONG_POLICIES[1:]]
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    table = training(NAMES, [f"<i>{task}" for task in LONG_TASKS], steps=(1, 2))
    folder = tmp_path_factory.mktemp("report") / "new" / "folder"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return write_report(table, "score", folder, baseline=NAMES[0], resamples=1_000)


def part(page, name):
    return re.search(f'<article id="{name}">.*?</article>', source(page), re.S)[0]


def pictures(text):
    return [base64.b64decode(x).decode() for x in re.findall(r'xml;base64,([^"]*)"', text)]


def chromium(tmp_path, *arguments):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", *arguments]
    return subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()


def test_the_page_holds_every_file_that_it_links_to(page):
    links = re.findall(r'<a download="([^"]*)" href="data:[^,]*,([^"]*)"', source(page))
    files = {x.name: x.read_bytes() for x in page.parent.glob("[!.]*") if x != page}
    assert {name: base64.b64decode(data) for name, data in links} == files
    assert not re.search('(href|src)="(?!#|data:)', source(page))
    pdfs = [data for name, data in files.items() if name.endswith(".pdf")]
    assert len(pdfs) == source(page).count("<figure") == 6
    assert all(data.startswith(b"%PDF") for data in pdfs)
    assert not plt.get_fignums()


def test_labels_stay_text_and_keep_their_colours(page):
    assert not re.search("<script|<i>|https?:", source(page))
    assert "'=1+1" in saved(page, "runs-score").policy.tolist()
    assert notes(page)[-1] == f"The font of the PDF files lacks letters of {NAMES[-1]!r}."
    drawn = ElementTree.fromstring(pictures(part(page, "aggregates-score"))[0]).itertext()
    text = "".join("".join(drawn).split())
    assert all(name in text for name in NAMES)
    blue, orange, green = "#1f77b4", "#ff7f0e", "#2ca02c"
    legend = re.findall(r'stroke="(#\w+)".*</svg>(.*)</li>', part(page, "curves-score"))[:3]
    names = [(colour, html.unescape(name.replace("<wbr>", ""))) for colour, name in legend]
    assert names == list(zip([blue, orange, green], NAMES, strict=False))
    for name in "differences-score", "improvement-score":
        (picture,) = pictures(part(page, name))
        assert blue not in picture and picture.index(orange) < picture.index(green)


@needs_chromium
def test_a_browser_shows_it_at_any_width(page, tmp_path):
    # The page has no script, so one around it does the measuring. A figure's type is 9 points.
    probe = tmp_path / "probe.html"
    probe.write_text(f"""
        <iframe width=400 src="{page.as_uri()}"></iframe>
        <iframe width=1400 src="{page.as_uri()}"></iframe>
        <script>onload = () => document.body.textContent = JSON.stringify(
          [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => ({{
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            scripts: page.scripts.length,
            fetched: page.defaultView.performance.getEntriesByType("resource").length,
            legible: [...page.images].filter(x => 12 * x.width / x.naturalWidth >= 9.5).length,
            crowding: [...page.querySelectorAll("tbody th")].filter(x =>
              x.closest("table").offsetWidth > page.body.offsetWidth &&
              x.offsetWidth > 0.4 * page.body.offsetWidth).length,
            titles: [...page.querySelectorAll("h3")].filter(
              x => x.scrollWidth <= x.clientWidth).map(x => x.innerText),
          }})))</script>""")
    dom = chromium(tmp_path, "--dump-dom", probe.as_uri())
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    expected = {"overflow": 0, "scripts": 0, "fetched": 0, "crowding": 0}
    expected |= {"legible": source(page).count("<img"), "titles": [f"<i>{x}" for x in LONG_TASKS]}
    assert seen == [expected] * 2


@needs_chromium
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext on PATH")
def test_twelve_scores_and_a_folded_note_are_all_printed_on_a4(tmp_path, monkeypatch):
    monkeypatch.setattr("rri_metrics.compare._report.page.jobs", lambda *given: [])
    rng = np.random.default_rng(0)
    table = by_scene(frontier_exploration=range(30), ours_pretrained_large=range(10))
    scores = {f"reward_of_kind_{n}": rng.normal(-(10.0 ** (n % 6)), 1, 40) for n in range(12)}
    page = write_report(table.assign(**scores), list(scores), tmp_path / "report")
    page.write_text(source(page).replace("@page {", "@page { size: A4;"), encoding="utf-8")
    chromium(tmp_path, f"--print-to-pdf={tmp_path / 'page.pdf'}", page.as_uri())
    command = ["pdftotext", "-layout", tmp_path / "page.pdf", "-"]
    paper = subprocess.run(command, capture_output=True, timeout=60, check=True).stdout.decode()
    with pytest.warns(UserWarning, match="Left out"):
        cells = re.findall(r"\[.*?\]", str(policy_table(table.assign(**scores), list(scores))))
    assert len(cells) == 24 and [cell for cell in cells if cell not in paper] == []
    assert all(f"'s{scene}'" in paper for scene in range(10, 30))
