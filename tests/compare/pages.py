"""Tables for reports, and ways to read a page."""

import html
import itertools
import re

import numpy as np
import pandas as pd

LONG = "ppo_lr3e-4_gamma0.99_entropy0.01_batch2048_resnet18_pretrained_final_v"
LONG_POLICIES = [f"{LONG}2", f"{LONG}3", "次善視点計画ポリシー・事前学習あり"]
LONG_TASKS = [f"HandManipulateBlockRotateXYZ_ContinuousTouchSensors-v{n}" for n in range(2)]


def training(policies=("a", "b"), tasks=("t", "u"), seeds=3, steps=(1, 2, 3, 4)):
    """Scores between 0 and 1, and the later policy is the better one."""
    rows = list(itertools.product(policies, tasks, range(seeds), steps))
    table = pd.DataFrame(rows, columns=["policy", "task", "seed", "step"])
    skill = pd.factorize(table.policy)[0] / len(policies)
    noise = np.random.default_rng(0).uniform(0, 0.1, len(table))
    return table.assign(score=0.8 * skill + noise + 0.1 * table.step / max(steps))


def by_scene(**policies):
    rows = [(name, f"s{at}", x) for name, own in policies.items() for at, x in enumerate(own)]
    return pd.DataFrame(rows, columns=["policy", "scene", "score"])


def source(page):
    return page.read_text(encoding="utf-8")


def found(page, pattern):
    """The text of each match, with folds open."""
    matches = re.findall(pattern, source(page), re.S)
    bare = (re.sub("<summary>&nbsp;.*?</summary>|<[^>]*>", "", match) for match in matches)
    return [" ".join(html.unescape(text).split()) for text in bare]


def headings(page):
    return found(page, "<h2>.*?</h2>")


def notes(page):
    return found(page, "<li>(?!<svg).*?</li>")


def captions(page):
    return found(page, "<figcaption>.*?</figcaption>")


def method(page):
    return found(page, '<section id="method">.*')[0]


def saved(page, name):
    return pd.read_csv(page.parent / f"{name}.csv")
