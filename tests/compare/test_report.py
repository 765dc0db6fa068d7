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
import pandas as pd
import pytest

from rri_metrics import __version__, compare
from rri_metrics.compare import _folder, write_report
from tests.compare.test_comparison import one_per_scene
from tests.compare.test_curves import regular
from tests.support import STORED, raises

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES = ["$x_1$", "<script>alert(1)</script>", "=1+1"]
OPTIONS = {"resamples": 1_000, "bootstrap": "rescaled"}


def training():
    scores = np.random.default_rng(0).normal(np.arange(3)[:, None, None, None], 1, (3, 2, 3, 4))
    table = regular(scores)[:-2]
    return table.assign(policy=np.array(NAMES)[table.policy], task=table.task.map("<i>{}".format))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return write_report(
            training(),
            "score",
            tmp_path_factory.mktemp("report") / "new" / "folder",
            baseline=NAMES[0],
            last=2,
            resamples=1_000,
            files=[f"runs/<b>{index}.csv" for index in range(8)],
            command="rri-metrics report 'runs/*' > log",
            notes=["runs/a.csv: skipped a torn line"],
        )


def part(page, name):
    return html.unescape(
        re.search(f'<article id="{name}">.*?</article>', page.read_text(), re.S)[0]
    )


def pictures(text):
    return [base64.b64decode(x).decode() for x in re.findall(r'base64,([^"]*)"', text)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_answer_comes_first_and_every_result_has_its_files(page):
    assert re.findall("<h2>(.*)</h2>", page.read_text()) == [
        "Policies",
        "Differences from $x_1$",
        "Learning curves",
        "Learning curves by task",
        "Aggregates",
        "Performance profile",
        "Probability of improvement",
        "Method",
    ]
    links = set(re.findall(r'href="([\w-]+\.\w+)"', page.read_text()))
    assert links | {"index.html"} == {x.name for x in page.parent.glob("[!.]*")}
    endings = [link.split(".")[1] for link in links]
    assert endings.count("tex") == page.read_text().count("<table>") == 5
    assert endings.count("pdf") == page.read_text().count("<figure") == 6
    assert all(path.read_bytes().startswith(b"%PDF") for path in page.parent.glob("*.pdf"))
    assert not plt.get_fignums()


def test_the_numbers_are_those_of_the_public_functions(page):
    final = compare.final_scores(training(), "score", last=2)
    expected = {
        "policies": compare.policy_table(final, "score", unit="task").frame,
        "differences-score": compare.compare_policies(
            final, "score", unit="task", baseline=NAMES[0]
        ).differences,
        "curves-score": compare.learning_curves(training(), "score", **OPTIONS),
        "task-curves-score": compare.learning_curves(training(), "score", by_task=True, **OPTIONS),
        "aggregates-score": compare.aggregate_scores(final, "score", **OPTIONS),
        "profile-score": compare.performance_profile(final, "score", **OPTIONS),
        "improvement-score": compare.probability_of_improvement(
            final, "score", baseline=NAMES[0], **OPTIONS
        ),
        "counts": pd.DataFrame([[2, 6, 24], [2, 6, 24], [2, 6, 22]]),
    }
    for name, frame in expected.items():
        saved = pd.read_csv(page.parent / f"{name}.csv")
        np.testing.assert_allclose(saved.select_dtypes("number"), frame.select_dtypes("number"))
        assert saved.policy.iloc[-1] == "'=1+1"


def test_notes_stand_beside_their_results(page):
    assert "torn line" in part(page, "policies") and "10% early" in part(page, "policies")
    assert "is cut short" in part(page, "curves-score")
    assert "as few as 3 runs" in part(page, "aggregates-score")
    assert "cut short" not in part(page, "aggregates-score")


def test_the_method_says_what_was_done(page):
    method = " ".join(html.unescape(page.read_text().partition('<section id="method">')[2]).split())
    for words in (
        "last 2 logged steps",
        "each task counts as one",
        "1,000 bootstrap",
        "Satterthwaite",
    ):
        assert words in method
    assert "runs/<b>7.csv" in method and "report 'runs/*' > log" in method
    assert f"rri-metrics {__version__}" in method


def test_labels_stay_text_and_keep_their_colours(page):
    text = page.read_text()
    assert not re.search("<script|<i>|<b>[0-9]\\.csv|https?:", text)
    (differences,) = pictures(part(page, "differences-score"))
    assert NAMES[1] in ElementTree.fromstring(differences).itertext()
    assert (
        NAMES[0] in ElementTree.fromstring(pictures(part(page, "aggregates-score"))[0]).itertext()
    )
    blue, orange, green = "#1f77b4", "#ff7f0e", "#2ca02c"
    legend = re.findall(r'stroke="(#\w+)".*</svg>(.*)</li>', part(page, "curves-score"))
    assert legend == list(zip([blue, orange, green], NAMES, strict=True))
    for name in "differences-score", "improvement-score":
        (picture,) = pictures(part(page, name))
        assert blue not in picture and picture.index(orange) < picture.index(green)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_shows_it_at_any_width(page, tmp_path):
    # The page has no script, so one around it does the measuring.
    probe = tmp_path / "probe.html"
    probe.write_text(f"""
        <iframe width=400 src="{page.as_uri()}"></iframe>
        <iframe width=1400 src="{page.as_uri()}"></iframe>
        <script>onload = () => document.body.textContent = JSON.stringify(
          [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => ({{
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            scripts: page.scripts.length,
            fetched: page.defaultView.performance.getEntriesByType("resource").length,
            drawn: [...page.images].filter(x => x.naturalWidth && x.width > 140).length,
            policies: [...page.querySelectorAll("#policies tbody th")].map(x => x.innerText),
            bold: page.querySelector("#policies tr:has(b) th").innerText,
          }})))</script>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    expected = {"overflow": 0, "scripts": 0, "fetched": 0, "policies": NAMES, "bold": NAMES[2]}
    assert seen == [{**expected, "drawn": page.read_text().count("<img")}] * 2


def test_scores_of_views(tmp_path):
    table = one_per_scene(a=[1, 0, 1], b=[0, 0, 1]).assign(**{"../RRI": [3, 4, 5, 1, 2, 4]})
    options = {"scale": {"rri": 100}, "titles": {"rri": "success"}, "lower_is_better": "../RRI"}
    page = write_report(table, ["rri", "../RRI"], tmp_path, baseline="b", **options)
    assert re.findall("<h2>(.*)</h2>", page.read_text())[1:] == ["Differences from b", "Method"]
    assert "For success, which lies between 0 and 100" in page.read_text()
    first, second = (pd.read_csv(tmp_path / f"differences-{n}_rri.csv") for n in (1, 2))
    assert (first.difference[0], second.losses[0]) == (pytest.approx(100 / 3), 3)
    assert first.p_value[0] == 1  # One win and no loss, by the sign test.


@pytest.mark.parametrize(
    ("table", "options", "p_value"),
    [
        (one_per_scene(a=[1, 1, 1], b=[0, 0, 0], c=[0.5, 0.2, 1]), {"scale": {"rri": 0.1}}, 0.25),
        (one_per_scene(a=[1, 1, 1], b=[0, 0, 0]), {"bounds": (0, 100)}, 0.25),
        (one_per_scene(a=[100] * 3, b=[0, 0, 0]), {"bounds": (0, 100)}, 0.25),
        (one_per_scene(a=[100] * 3, b=[0, 0, 0]), {"bounds": (0, 100), "paired": False}, 0.1),
    ],
)
def test_the_table_and_the_differences_test_alike(tmp_path, table, options, p_value):
    write_report(table, "rri", tmp_path, baseline="b", **options)
    assert pd.read_csv(tmp_path / "policies.csv").tied[1]
    assert pd.read_csv(tmp_path / "differences-rri.csv").p_value[0] == pytest.approx(p_value)


def test_a_curve_over_scenes_does_not_rise_when_a_weak_seed_ends(tmp_path):
    rows = [
        ("a", scene, seed, step, seed + scene)
        for scene in range(3)
        for seed, end in enumerate([3, 8, 8])
        for step in range(1, end + 1)
    ]
    table = pd.DataFrame(rows, columns=["policy", "scene", "seed", "step", "x"])
    page = write_report(table, "x", tmp_path, resamples=50)
    assert pd.read_csv(tmp_path / "curves-x.csv").value.tolist() == pytest.approx([2] * 4)
    assert "seed '0' ends at step 3" in part(page, "curves-x")
    assert "each scene is drawn as one run" in page.read_text()


def test_a_page_without_units_or_points_says_why(tmp_path):
    rows = {"policy": ["a", "a", "b"], "step": [1, 2, 9], "x": [1, 2, np.nan]}
    page = write_report(pd.DataFrame(rows), "x", tmp_path, steps=[0])
    assert "'a' has 1 unit and so no interval" in part(page, "policies")
    assert "begins at step 1" in part(page, "curves-x") and "<img" not in part(page, "curves-x")


def test_one_task_is_compared_by_runs_and_the_best_meets_the_rest(tmp_path):
    table = one_per_scene(a=[300, 500, 700], b=[0, 10, 400]).rename(columns={"scene": "seed"})
    options = {"lower_is_better": "rri", "bounds": (0, 1000), "resamples": 200}
    page = write_report(table.assign(task="t"), "rri", tmp_path, **options)
    assert "one unit per seed" in page.read_text() and "optimality" not in page.read_text()
    chance = pd.read_csv(tmp_path / "improvement-rri.csv").iloc[0].tolist()
    assert chance[:3] == ["b", "a", pytest.approx(8 / 9)]
    assert pd.read_csv(tmp_path / "aggregates-rri.csv").low.tolist()[2:] == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "game"}, "`task` to name one of"),
        ({"unit": "room"}, "`unit` to name one of"),
        ({"baseline": "c"}, "`baseline` to be one of"),
        ({"bootstrap": "bca"}, "`bootstrap` to be one of"),
        ({"titles": {"rri": "scene"}}, "repeat a label's name"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, options, message):
    with raises(ValueError, message):
        write_report(one_per_scene(a=[1, 2], b=[3, 5]), "rri", tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_foreign_page_is_refused_before_any_work(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with raises(FileExistsError, "'index.html', which no report wrote"):
        write_report(pd.DataFrame(), "rri", tmp_path)


def test_a_new_report_replaces_only_the_files_of_the_old_one(tmp_path):
    _folder.publish(tmp_path, {"a.csv": b"1", "stale.csv": b"1", "edited.tex": b"1"})
    (tmp_path / "edited.tex").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link.pdf").symlink_to("nowhere")
    for name in "edited.tex", "notes.txt", "link.pdf":
        with raises(FileExistsError, name):
            _folder.publish(tmp_path, {"a.csv": b"2", name: b"2"})
    (tmp_path / "link.pdf").unlink()
    _folder.publish(tmp_path, {"a.csv": b"3"})
    visible = {name: data for name, data in contents(tmp_path).items() if name[0] != "."}
    assert visible == {"a.csv": b"3", "edited.tex": b"mine", "notes.txt": b"mine"}


@pytest.mark.parametrize("moves", range(4))
def test_an_interrupted_report_leaves_the_earlier_one_whole(tmp_path, monkeypatch, moves):
    _folder.publish(tmp_path, {"a.csv": b"1", "stale.csv": b"1", "index.html": b"1"})
    before, replace, calls = contents(tmp_path), os.replace, iter(range(99))

    def interrupted(source, target):
        replace(source, target)
        if next(calls) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        _folder.publish(tmp_path, {"a.csv": b"2", "new.csv": b"2", "index.html": b"2"})
    assert contents(tmp_path) == before


def test_the_list_of_files_version_1(tmp_path):
    listed = tmp_path / ".rri-metrics-report.json"
    shutil.copy(STORED / "report-files-v1.json", listed)
    (tmp_path / "index.html").write_bytes(b"page")
    assert _folder.replaceable(tmp_path, ["index.html"]) == {"index.html": b"page"}
    listed.write_text('{"version": 2}')
    with raises(FileExistsError, "newer rri-metrics"):
        _folder.replaceable(tmp_path, [])


def test_the_method_claims_no_bootstrap_where_each_task_has_one_run(tmp_path):
    table = training().query("policy == @NAMES[0] and seed == 0").drop(columns="seed")
    method = write_report(table, "score", tmp_path).read_text().partition("<h2>Method")[2]
    assert pd.read_csv(tmp_path / "curves-score.csv").low.isna().all()
    assert "one value for each task: the mean" in method
    assert "the curves have no intervals" in method
    assert "resample" not in method
