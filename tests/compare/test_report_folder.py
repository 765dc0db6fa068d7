"""A folder holds one whole report, and the user's own files are safe there."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from rri_metrics.compare import write_report
from rri_metrics.compare._show import folder
from tests.support import STORED, raises


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.suffix != ".lock"}


def visible(path):
    return {name: data for name, data in contents(path).items() if name[0] != "."}


def test_a_page_without_the_list_is_refused_with_a_remedy_before_any_work(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with raises(FileExistsError, "'index.html', but not .* copy that list too, or delete"):
        write_report(pd.DataFrame(), "rri", tmp_path)
    assert contents(tmp_path) == {"index.html": b"mine"}


def test_a_new_report_replaces_only_the_files_of_the_old_one(tmp_path):
    folder.publish(tmp_path, {"a.csv": b"1", "stale.csv": b"1", "edited.tex": b"1"})
    (tmp_path / "edited.tex").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link.pdf").symlink_to("nowhere")
    for name in "edited.tex", "notes.txt", "link.pdf":
        with raises(FileExistsError, name):
            folder.publish(tmp_path, {"a.csv": b"2", name: b"2"})
    (tmp_path / "link.pdf").unlink()
    folder.publish(tmp_path, {"a.csv": b"3"})
    assert visible(tmp_path) == {"a.csv": b"3", "edited.tex": b"mine", "notes.txt": b"mine"}


@pytest.mark.parametrize("moves", range(4))
def test_an_interrupted_report_leaves_the_earlier_one_whole(tmp_path, monkeypatch, moves):
    folder.publish(tmp_path, {"a.csv": b"1", "stale.csv": b"1", "index.html": b"1"})
    before, replace, calls = contents(tmp_path), os.replace, iter(range(99))

    def interrupted(source, target):
        replace(source, target)
        if next(calls) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folder.publish(tmp_path, {"a.csv": b"2", "new.csv": b"2", "index.html": b"2"})
    assert contents(tmp_path) == before


def test_the_list_of_files_version_1(tmp_path):
    listed = tmp_path / ".rri-metrics-report.json"
    shutil.copy(STORED / "report-files-v1.json", listed)
    (tmp_path / "index.html").write_bytes(b"page")
    assert folder.replaceable(tmp_path, ["index.html"]) == {"index.html": b"page"}
    listed.write_text('{"version": 2}')
    with raises(FileExistsError, "newer rri-metrics"):
        folder.replaceable(tmp_path, [])


@pytest.mark.timeout(60)
def test_of_two_reports_at_once_the_later_one_is_left_whole(tmp_path, monkeypatch):
    replace, midway, overtaken = os.replace, threading.Event(), threading.Event()

    def slow(source, target):
        replace(source, target)
        if not midway.is_set():
            midway.set()
            overtaken.wait(0.3)  # It would be, if the second report did not wait.

    monkeypatch.setattr(os, "replace", slow)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(folder.publish, tmp_path, {"a.csv": b"1", "index.html": b"1"})
        midway.wait()
        folder.publish(tmp_path, {"b.csv": b"2", "index.html": b"2"})
        overtaken.set()
        first.result()
    assert visible(tmp_path) == {"b.csv": b"2", "index.html": b"2"}
    assert folder.replaceable(tmp_path, ["index.html"]) == visible(tmp_path)
